"""One crawl, in a process of its own. It takes a plan as JSON, and prints the stats."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from typing import Any
from urllib.parse import urlencode

from scrapy import Request, signals
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.settings import Settings
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils.defer import deferred_from_coro

from benchmarks.real_sites.site import PASSWORD, USER

#: Without a project, Scrapy has no delay and ignores robots.txt, so no limit needs lifting.
QUIET = {
    "HTTPPROXY_ENABLED": False,
    "LOG_LEVEL": "ERROR",
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}


class Everything(CrawlSpider):
    name = "everything"

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.start_urls = [plan["origin"] + plan["start"]]
        links = LinkExtractor(
            allow=f"^{re.escape(plan['origin'])}(/|$)", deny="/logout/" if plan["logs_in"] else ()
        )
        self.rules = (Rule(links, callback="parse_page", follow=True),)
        super().__init__()

    def parse_page(self, response):
        item = {"url": response.url}
        if self.plan["titles"]:
            is_html = isinstance(response, HtmlResponse)
            item["title"] = response.css("title::text").get() if is_html else None
        yield item


class EverythingAfterLogin(Everything):
    async def start(self):
        yield Request(self.start_urls[0], self.log_in)

    def log_in(self, response):
        hidden = response.css("form input[type=hidden]")
        form = {field.attrib["name"]: field.attrib.get("value", "") for field in hidden}
        yield Request(
            response.url,
            method="POST",
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            body=urlencode(form | {"username": USER, "password": PASSWORD}),
        )


class Bounds:
    """Keeps a crawl to its origin and its cap. `allowed_domains` cannot name a port."""

    def __init__(self, crawler: Any) -> None:
        self._crawler = crawler
        self._fetches = 0
        # A redirect is refused before it is queued, or its host's name would be looked up.
        crawler.signals.connect(self.process_request, signals.request_scheduled)
        crawler.signals.connect(self._count, signals.request_reached_downloader)

    @classmethod
    def from_crawler(cls, crawler: Any) -> Bounds:
        return cls(crawler)

    def process_request(self, request: Request) -> None:
        if not f"{request.url}/".startswith(f"{self._crawler.spider.plan['origin']}/"):
            raise IgnoreRequest(f"{request.url} is not on the site")

    def _count(self) -> None:
        self._fetches += 1
        if self._fetches == self._crawler.spider.plan["cap"]:
            deferred_from_coro(self._crawler.engine.close_spider_async(reason="cap"))


def crawl(plan: dict[str, Any]) -> dict[str, Any]:
    settings = Settings(QUIET | plan["settings"])
    settings["DOWNLOADER_MIDDLEWARES"] = settings.getdict("DOWNLOADER_MIDDLEWARES") | {Bounds: 1}
    process = AsyncCrawlerProcess(settings)
    crawler = process.create_crawler(EverythingAfterLogin if plan["logs_in"] else Everything)
    process.crawl(crawler, plan=plan)
    process.start()
    stats = crawler.stats.get_stats()
    if "finish_reason" not in stats:
        sys.exit("The crawl did not start")
    return stats


if __name__ == "__main__":
    # A relative JOBDIR is then new for each crawl.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(json.dumps(crawl(json.loads(sys.argv[1])), default=str))
