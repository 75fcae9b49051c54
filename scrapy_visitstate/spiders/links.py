"""The spider of ``scrapy visitstate links``."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import certifi
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import Settings, default_settings
from twisted.python.failure import Failure

from .. import Task, TaskSpider
from .links_findings import Findings
from .links_folder import Folder, serve, shown
from .plan import Plan
from .sites import Sites

MAX_PAGE_SIZE = 32 * 2**20


class LinksSpider(TaskSpider):
    """Reads the pages of each site as one task, and checks all that they link to."""

    name = "links"
    custom_settings = {
        "DOWNLOAD_TIMEOUT": 20,
        "DOWNLOAD_VERIFY_CERTIFICATES": True,
        "RETRY_GIVE_UP_LOG_LEVEL": "INFO",  # The report has them.
        # A verdict is wanted soon, and "could not check" is one.
        "VISITSTATE_PATIENCE": 10,
        "VISITSTATE_FAILURES": {
            kind: {"wait": 1, "retries": 2}
            for kind in (
                *("dns", "connect", "tls", "timeout", "dropped"),
                *("unavailable", "server", "throttled", "banned", "robots"),
            )
        },
    }

    def __init__(self, plan: Plan, folders: Sequence[Folder], *, offline: bool) -> None:
        super().__init__()
        self.plan = plan
        self.folders = {folder.host: folder for folder in folders}
        self.offline = offline
        self.sites = Sites(plan)
        #: The URLs to start from, by host and port. That is also the id of their task.
        self.starts: defaultdict[str, list[str]] = defaultdict(list)
        for seed in plan.seeds:
            host = urlsplit(seed).netloc
            folder = self.folders.get(host)
            self.starts[host] += [folder.start, *folder.pages] if folder else [seed]
        #: None until there is nothing left to do.
        self.findings: Findings | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        spider = super().from_crawler(crawler, *args, **kwargs)
        _verify_certificates(crawler.settings)
        if spider.folders:
            serve(spider.folders, crawler.settings)
        return spider

    def tasks(self) -> Iterator[Task]:
        # Not task_finished, which a task that a site holds up for hours would not reach.
        self.crawler.signals.connect(self.sum_up, signals.spider_idle)
        for host, urls in self.starts.items():
            yield Task(
                urls[0],
                id=host,
                depth=self.plan.depth,
                max_pages=self.plan.max_pages,
                max_page_size=MAX_PAGE_SIZE,
                keep_links=True,
                check_resources=True,
                check_external=True,
                check_fragments=True,
                link_filters=[self.is_wanted],
                page_filters=[self.is_ours],
            )

    def is_wanted(self, link: Any) -> bool:
        if self.offline and not self.sites.has(link.url):
            return False
        name = shown(link.url, self.folders)
        return link.depth == 0 or (self.plan.includes(name) and not self.plan.excludes(name))

    def is_ours(self, page: Any) -> bool:
        """Whether to check the page's links. A page outside the seeds' folders is only a target."""
        if page.depth == 0 and (way := page.response.meta.get("redirect_urls")):
            self.sites.follow(way[0], page.url)
        return self.sites.has_page(page.url)

    def parse_page(self, response: Response, task: Task) -> None:
        self.add_other_starts(task)

    def page_failed(self, failure: Failure, task: Task) -> None:
        self.add_other_starts(task)

    def add_other_starts(self, task: Task) -> None:
        """They wait for the first, since its redirect may move the task to another host."""
        if task.queued == 1:
            for url in self.starts[task.id][1:]:
                task.add_url(url)

    def sum_up(self) -> None:
        findings = Findings(self.plan, self.sites, self.folders)
        for host, urls in self.starts.items():
            task = self.get_task(host)
            assert task is not None
            findings.add(task, urls)
        self.findings = findings


def _verify_certificates(settings: Settings) -> None:
    if not settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES"):
        return
    # OpenSSL does not find the system's authorities on macOS or Windows.
    os.environ.setdefault("SSL_CERT_FILE", certifi.where())
    if not hasattr(default_settings, "DOWNLOAD_VERIFY_CERTIFICATES"):  # As in Scrapy 2.14.
        factory = "scrapy.core.downloader.contextfactory.BrowserLikeContextFactory"
        settings.set("DOWNLOADER_CLIENTCONTEXTFACTORY", factory, "spider")
