"""The spider of ``scrapy visitstate crawl``: a line for each page, and an archive of it all."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

import trafilatura
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.settings.default_settings import DEFAULT_REQUEST_HEADERS

from .. import get_frontier, page_links
from .folder import RESULTS
from .plan import Plan
from .results import Line
from .site_spider import PART, SPENDS_BUDGET, SiteSpider, now, title_of
from .terms import robots_directives
from .terms_fetcher import TermsFetcher

WARC = "warc"
#: The kinds of link that a browser needs to show a page.
_PARTS = ("stylesheet", "script", "image", "font", "media", "object")


class ArchiveSpider(SiteSpider):
    name = "crawl"
    results = RESULTS[name]
    _terms: TermsFetcher

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider._terms = TermsFetcher(spider, spider.sites)
        return spider

    @classmethod
    def settings_for(cls, plan: Plan) -> dict[str, Any]:
        assert plan.out is not None
        return super().settings_for(plan) | {
            # Bodies are archived packed, and gzip is what every replay tool can unpack.
            "DEFAULT_REQUEST_HEADERS": {**DEFAULT_REQUEST_HEADERS, "Accept-Encoding": "gzip"},
            "VISITSTATE_WARC": str(plan.out / WARC),
            "VISITSTATE_REVISIT_PATTERNS": {".": False},  # Or the pages of a sitemap would recur.
        }

    async def parse(self, response: Response) -> AsyncIterator[Request | Line]:
        is_page = self._is_page(response)
        line = await self._line(response) if is_page else None
        # The page that some sites send in place of a missing image would lead on without end.
        if is_page or not isinstance(response, HtmlResponse):
            for request in self._follow_parts(response):
                yield request
        if is_page and "nofollow" not in robots_directives(response):
            for request in self.follow_pages(response):
                yield request
        self.counts["pages" if is_page else "parts"] += 1
        if line:
            yield line

    async def parse_error(self, response: Response) -> Line | None:
        self.counts["errors"] += 1
        return None if response.meta.get(PART) else await self._line(response)

    def _is_page(self, response: Response) -> bool:
        """A page may be met first as a part of another, as in an <object>."""
        if response.meta.get(PART):
            return isinstance(response, HtmlResponse) and self.wants_page(response.url)
        return True

    def _follow_parts(self, response: Response) -> Iterator[Request]:
        urls = dict.fromkeys(link.url for link in page_links(response) if link.kind in _PARTS)
        meta = {PART: True, SPENDS_BUDGET: False}
        # They go first, so that a crawl that is cut short has whole pages.
        yield from get_frontier(self.crawler).follow(
            response,
            [url for url in urls if self.sites.has(url)],
            self.parse,
            meta=meta,
            priority=1,
        )

    async def _line(self, response: Response) -> Line | None:
        header = (response.headers.get("Content-Type") or b"").decode("latin-1")
        media_type = header.partition(";")[0].strip().lower() or None
        line = {
            "url": response.url,
            "status": response.status,
            "type": media_type,
            "title": title_of(response),
            "text": _text_of(response, media_type) if response.status < 300 else None,
            "time": now(),
        }
        terms = await self._terms.of_site(response.url)
        return self.unless_written(line | terms.of(response))


def _text_of(response: Response, media_type: str | None) -> str | None:
    if isinstance(response, HtmlResponse):
        return trafilatura.extract(response.text, include_comments=False, favor_recall=True)
    is_prose = media_type in ("text/plain", "text/markdown")
    return response.text if is_prose and isinstance(response, TextResponse) else None
