"""Tells a supervisor that a crawl has failed, and should be run again."""

from scrapy import signals
from scrapy.crawler import Crawler

from .compat.process import fail_command

#: The reasons for which the frontier closes a crawl that it could not complete.
FAILURES = (
    "disk_full",
    "feed_error",
    "hosts_purged",
    "login_failed",
    "network_outage",
    "store_error",
)


class ExitStatus:
    """Only a Scrapy command's exit code is set. A program that runs crawlers keeps its process."""

    def __init__(self, crawler: Crawler) -> None:
        self._stats = crawler.stats
        self._failure: str | None = None
        crawler.signals.connect(self._closed, signals.spider_closed)

    def fail(self, reason: str) -> None:
        """It may come while the crawl closes, when its reason has been chosen."""
        self._failure = self._failure or reason
        fail_command()
        if self._stats.get_value("finish_reason") == "finished":
            self._stats.set_value("finish_reason", self._failure)

    def _closed(self, reason: str) -> None:
        if self._failure or reason in FAILURES:
            self.fail(reason)
