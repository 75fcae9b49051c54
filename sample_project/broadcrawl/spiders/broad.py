from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from scrapy_visitstate.exceptions import RequestRefused
from scrapy_visitstate.seeds import BadLine, SeedFileError, read_seeds, seed_url

Item = dict[str, Any]


class BroadSpider(Spider):
    """Crawl the site of each seed, and yield one item for each URL, fetched or not."""

    name = "broad"
    link_extractor = LinkExtractor()

    # Spider arguments, given with -a.
    seeds: str | None = None  # a seed file, or "-" for standard input
    column: str | None = None  # the seed file's URL column, if it cannot be detected
    urls: str = ""  # URLs or domains, separated by commas

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> BroadSpider:
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider._adopt, signals.request_scheduled)
        return spider

    async def start(self) -> AsyncIterator[Request]:
        found = False
        try:
            for url in self._seed_urls():
                found = True
                yield self._request(url, site=None)
        except SeedFileError as error:
            self.logger.error("%s", error)
        # A job may have its seeds from an earlier run, or from `scrapy visitstate add`.
        if not found and not self.settings["JOBDIR"]:
            self.logger.error("No seeds: give -a seeds=FILE or -a urls=URL,URL")

    def parse(self, response: Response, site: str) -> Iterator[Item | Request]:
        item: Item = {"url": response.url, "status": response.status}
        if not isinstance(response, HtmlResponse):
            yield item
            return
        yield {**item, "title": response.css("title::text").get("").strip()}
        for link in self.link_extractor.extract_links(response):
            if f".{urlsplit(link.url).hostname}".endswith(f".{site}"):
                yield self._request(link.url, site)

    def on_error(self, failure: Failure) -> Iterator[Item]:
        error = failure.value
        item = {"url": failure.request.url, "error": type(error).__name__}
        if isinstance(error, HttpError):
            yield {**item, "status": error.response.status}
        elif isinstance(error, RequestRefused):
            # The frontier did not send this request, and says why.
            yield {**item, "reason": error.reason}
        else:
            yield {**item, "reason": str(error)}

    def _seed_urls(self) -> Iterator[str]:
        for text in filter(str.strip, self.urls.split(",")):
            try:
                yield seed_url(text)
            except ValueError as error:
                self.logger.warning("Skipped seed %r: %s", text, error)
        if self.seeds:
            for entry in read_seeds(self.seeds, column=self.column):
                if isinstance(entry, BadLine):
                    self.logger.warning("Skipped seed in %s, %s", self.seeds, entry)
                else:
                    yield entry.url

    def _adopt(self, request: Request) -> None:
        """The URLs of `scrapy visitstate add` come as bare requests. Treat them as seeds."""
        if request.callback is None:
            self._equip(request, site=None)

    def _request(self, url: str, site: str | None) -> Request:
        return self._equip(Request(url), site)

    def _equip(self, request: Request, site: str | None) -> Request:
        request.callback, request.errback = self.parse, self.on_error
        # Each request carries its seed's site, because allowed_domains is matched as one regular
        # expression and does not scale to a million seeds.
        host = urlsplit(request.url).hostname or ""
        request.cb_kwargs["site"] = site or host.removeprefix("www.")
        return request
