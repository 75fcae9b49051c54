"""Crawls that share a JOBDIR, and the spiders that several of their tests use."""

import json
import os
import signal
from time import monotonic

from scrapy import signals
from scrapy.exceptions import CloseSpider

from scrapy_visitstate import Scheduler
from scrapy_visitstate.engine import commits
from tests.support.behaviours import page
from tests.support.spiders import LinkSpider

#: A crawl has committed all that it did this long ago, even on a loaded machine.
COMMITTED = 2.5
#: Some of these crawls are large.
TIMEOUT = 450
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
#: For crawls of many pages.
LIGHT = {"LOG_LEVEL": "INFO", "CONCURRENT_ITEMS": 2}


class Job:
    """Like the ``crawl`` fixture, with one JOBDIR and one feed for all runs."""

    def __init__(self, crawl, directory):
        self.folder = directory / "job"
        self.feed = directory / "items.jsonl"
        self._crawl = crawl

    def __call__(self, seeds=(), *, check=True, **options):
        return self.start(seeds, **options).wait(TIMEOUT, check=check)

    def start(self, seeds=(), **options):
        settings = {"JOBDIR": str(self.folder), "FEEDS": {str(self.feed): {"format": "jsonlines"}}}
        return self._crawl.start(seeds, **settings | options)

    def queue(self, seeds, **options):
        """Store the seeds, and stop with none fetched."""
        result = self(seeds, **options, EXTENSIONS={QueueOnly: 0})
        assert (result.reason, result.fetched) == ("queued", [])
        return result

    def crash(self, seeds=(), **options):
        """Run a crawl that kills itself."""
        result = self(seeds, check=False, **options)
        assert result.exit_code == -signal.SIGKILL
        return result

    @property
    def delivered(self):
        """The URLs in the feed, sorted, with any repeats. Every line must be whole."""
        return sorted(json.loads(line)["url"] for line in self.feed.read_bytes().splitlines())

    def contents(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths}


class QueueOnly:
    """An extension that holds every request back, and closes the crawl when ``start()`` ends."""

    @classmethod
    def from_crawler(cls, crawler):
        Scheduler.next_request = lambda self: None
        Scheduler.has_pending_requests = lambda self: False
        extension = cls()
        crawler.signals.connect(extension.spider_idle, signals.spider_idle)
        return extension

    def spider_idle(self):
        raise CloseSpider("queued")


class QuickCommits:
    """An extension that makes a short crawl pass through many commits."""

    def __init__(self):
        commits.INTERVAL = 0.03


class StoppingSpider(LinkSpider):
    """Closes the crawl in the callback of ``/stop``."""

    def parse(self, response):
        yield from super().parse(response)
        if response.url.endswith("/stop"):
            raise CloseSpider("stopped")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_commit(running):
    deadline = monotonic() + COMMITTED
    running.wait_until(lambda: monotonic() > deadline)


def plant_tree(sites, size, branches=3):
    """Make pages that are each linked from just one other, and return their URLs, root first."""
    urls = [sites[number % len(sites)].url(f"/{number}") for number in range(size)]
    for number in range(size):
        children = urls[number * branches + 1 : (number + 1) * branches + 1]
        sites[number % len(sites)].routes[f"/{number}"] = page(*children)
    return urls
