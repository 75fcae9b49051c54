"""The spider of ``scrapy visitstate changes``: a line for each new, changed or gone page."""

from collections.abc import Iterator
from typing import Any

from scrapy import Request
from scrapy.http import Response

from .plan import Plan
from .results import Line
from .site_spider import SiteSpider, now, title_of

_CENTURY = 100 * 365 * 86400


class ChangesSpider(SiteSpider):
    name = "changes"
    results = "changes.jsonl"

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
        if response.meta.get("visitstate_new") or response.meta.get("visitstate_was_gone"):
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


def _line(change: str, url: str, title: str | None, difference: dict[str, Any]) -> Line:
    return {
        "change": change,
        "url": url,
        "title": title,
        "added": difference.get("added"),
        "removed": difference.get("removed"),
        "time": now(),
    }
