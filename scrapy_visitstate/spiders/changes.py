"""The spider of ``scrapy visitstate changes``: a line for each new, changed or gone page."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from .folder import RESULTS
from .plan import Plan
from .results import EARLIER, Line, whole_lines
from .site_spider import SPENDS_BUDGET, SiteSpider, now, title_of

_CENTURY = 100 * 365 * 86400


class ChangesSpider(SiteSpider):
    name = "changes"
    results = RESULTS[name]

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider._notice_move, signals.request_scheduled)
        crawler.signals.connect(spider._notice_return, signals.response_received)
        return spider

    @classmethod
    def settings_for(cls, plan: Plan) -> dict[str, Any]:
        return super().settings_for(plan) | {
            "VISITSTATE_REVISIT_PATTERNS": {".": True},
            # No page falls due by itself, so a run that resumes has only the rest to fetch. The
            # command makes them all due when it begins a check.
            "VISITSTATE_REVISIT_POLICY": "scrapy_visitstate.revisits.FixedInterval",
            "VISITSTATE_REVISIT_INTERVAL": _CENTURY,
            "VISITSTATE_REVISIT_MAX": _CENTURY,
            "VISITSTATE_REVISIT_MIN": 0.001,  # Sitemaps are read in every run.
            # A link to a page that is missing is known, and would not lead to it once it is there.
            "VISITSTATE_REVISIT_MISSES": 0,
        }

    def parse(self, response: Response) -> Iterator[Request | Line | None]:
        yield from self.follow_pages(response)
        difference = response.meta.get("visitstate_difference") or {}
        is_back = response.meta.get("visitstate_was_gone") or self._has_moved.get(response.url)
        if response.meta.get("visitstate_new") or is_back:
            change = "new"
        else:
            change = "template" if difference.get("boilerplate") else "changed"
        yield self.unless_written(_line(change, response.url, title_of(response), difference))

    def parse_error(self, response: Response) -> Line | None:
        if response.meta.get("visitstate_gone"):
            url = response.meta.get("redirect_urls", [response.url])[0]
            return self.unless_written(_line("gone", url, None, {}))
        if response.status not in (404, 410):
            self.counts["failed"] += 1
        return None

    def write(self, response: Response, line: Line) -> Line | None:
        return self.unless_written(line)

    @cached_property
    def _has_moved(self) -> dict[str, bool]:
        """For each page that has been listed, whether its last line says that it redirects.

        A page that is gone for another reason is left out.
        """
        assert self.plan.out is not None
        pages: dict[str, bool] = {}
        for path in sorted((self.plan.out / EARLIER).glob("*.jsonl")):
            for line in map(json.loads, whole_lines(path)):
                pages[line["url"]] = bool(line.get("moved_to"))
                if line["change"] == "gone" and not line.get("moved_to"):
                    del pages[line["url"]]
        return pages

    def _notice_move(self, request: Request) -> None:
        """List a known page that has begun to redirect, whether or not that is followed."""
        url = request.meta.get("redirect_urls", [None])[-1]
        if url not in (None, request.url) and self._has_moved.get(url) is False:
            self._has_moved[url] = True
            self._queue(_line("gone", url, None, {}) | {"moved_to": request.url})

    def _notice_return(self, response: Response, request: Request) -> None:
        """List a page that is back just as it was, and so does not come to ``parse``."""
        if request.meta.get("visitstate_changed") is False and self._has_moved.get(request.url):
            self._has_moved[request.url] = False
            self._queue(_line("new", request.url, title_of(response), {}))

    def _queue(self, line: Line) -> None:
        """Only a callback can yield a line. This one's request is committed with the page."""
        request = Request(
            "data:,",
            self.write,
            cb_kwargs={"line": line},
            meta={"visitstate_revisit": False, SPENDS_BUDGET: False},
            dont_filter=True,
        )
        self.crawler.engine.crawl(request)


def _line(change: str, url: str, title: str | None, difference: dict[str, Any]) -> Line:
    return {
        "change": change,
        "url": url,
        "title": title,
        "moved_to": None,
        "added": difference.get("added"),
        "removed": difference.get("removed"),
        "time": now(),
    }
