"""Walks the seeds' sites within the plan's bounds, for ``crawl`` and ``changes``."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from datetime import datetime, timezone
from typing import Any

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.response import get_meta_refresh
from twisted.python.failure import Failure

from .. import get_frontier, page_links
from ..exceptions import BudgetExhausted, CrawlerTrap, ForbiddenByRobots, HostPurged, URLExcluded
from .plan import Plan
from .results import Line, Repeats
from .sites import Sites

#: Keys of ``meta``, which redirects inherit: a seed's URL, and whether it is for a part of a page.
SEED = "seed"
PART = "part"
SPENDS_BUDGET = "visitstate_spends_budget"
#: What is left out on purpose, by the name under which it is counted.
_LEFT_OUT = {
    BudgetExhausted: "over_limit",
    CrawlerTrap: "traps",
    ForbiddenByRobots: "forbidden",
    URLExcluded: "excluded",
}


class SiteSpider(Spider):
    """A subclass has ``parse``, and ``parse_error`` for a response with an error status."""

    #: The name of the file for its lines.
    results: str

    def __init__(self, plan: Plan, retries: str | None = "over_budget", **arguments: Any) -> None:
        """``retries`` is the outcome to try again, and None those that may be passing troubles."""
        super().__init__(**arguments)
        self._retries = retries
        self.plan = plan
        self.sites = Sites(plan)
        assert plan.out is not None
        self._repeats = Repeats(plan.out / self.results)
        #: What has become of this run's URLs.
        self.counts = Counter[str]()

    @classmethod
    def settings_for(cls, plan: Plan) -> dict[str, Any]:
        assert plan.out is not None
        # A listed page has no depth, and a large sitemap would dwarf a crawl of a few pages.
        is_bounded = plan.depth is not None or plan.max_pages is not None
        return {
            "FEEDS": {plan.out / cls.results: {"format": "jsonlines"}},
            "VISITSTATE_MAX_PAGES_PER_HOST": plan.max_pages or 0,
            "VISITSTATE_SITEMAPS": False if is_bounded else "parse",
        }

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        spider = super().from_crawler(crawler, *args, **kwargs)
        # A middleware would be too late: by then the other site's robots.txt has been fetched.
        crawler.signals.connect(spider._admit, signals.request_scheduled)
        return spider

    async def start(self) -> AsyncIterator[Request]:
        await get_frontier(self.crawler).retry(outcome=self._retries)
        for seed in self.plan.seeds:
            yield Request(seed, self.parse, errback=self.failed, meta={SEED: seed})

    def follow_pages(self, response: Response) -> Iterator[Request]:
        if self.plan.depth is not None and response.meta.get("depth", 0) >= self.plan.depth:
            return
        urls = dict.fromkeys(
            link.url
            for link in page_links(response)
            if link.kind in ("page", "frame") and not link.nofollow
        )
        if isinstance(response, HtmlResponse) and (later := get_meta_refresh(response)[1]):
            urls[later] = None
        wanted = filter(self.wants_page, urls)
        yield from get_frontier(self.crawler).follow(response, wanted, self.parse)

    def wants_page(self, url: str) -> bool:
        return self.sites.has_page(url) and self.plan.includes(url) and not self.plan.excludes(url)

    def unless_written(self, line: Line) -> Line | None:
        return None if line in self._repeats else line

    def parse_error(self, response: Response) -> Any:
        raise NotImplementedError

    def failed(self, failure: Failure) -> Any:
        error = failure.value
        request: Request = failure.request  # type: ignore[attr-defined]
        if SEED in request.meta and not isinstance(error, HostPurged):  # A purge has its warning.
            cause = f"HTTP {error.response.status}" if isinstance(error, HttpError) else error
            self.logger.warning("%s cannot be fetched: %s", request.url, cause)
        if isinstance(error, HttpError):
            return self.parse_error(error.response)
        self.counts[_LEFT_OUT.get(type(error), "failed")] += 1  # type: ignore[arg-type]
        return None

    def _admit(self, request: Request) -> None:
        """Hold every request to the plan, also those of redirects and sitemaps."""
        url, meta = request.url, request.meta
        if url.startswith("data:"):  # The frontier's own.
            return
        is_page = request.callback == self.parse
        if is_page:
            request.errback = self.failed
        if "redirect_urls" in meta:
            meta[SPENDS_BUDGET] = False  # The page has been counted under its first URL.
        if SEED in meta:
            is_wanted = "redirect_urls" not in meta or self._follow_seed(meta[SEED], url)
        elif is_page and not meta.get(PART):
            is_wanted = self.wants_page(url)
        else:
            is_wanted = self.sites.has(url) and not self.plan.excludes(url)
        if not is_wanted:
            raise IgnoreRequest

    def _follow_seed(self, seed: str, target: str) -> bool:
        if self.sites.follow(seed, target):
            return True
        self.logger.warning(
            "%s redirects to another site. To crawl that, give its URL: %s", seed, target
        )
        return False


def title_of(response: Response) -> str | None:
    if not isinstance(response, HtmlResponse):
        return None
    title = response.xpath("string((//title[not(ancestor::svg)])[1])").get("")
    return " ".join(title.split()) or None


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
