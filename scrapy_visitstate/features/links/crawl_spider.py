"""Applies a CrawlSpider's rules, and drops known links as early as each rule permits."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from scrapy import Request, Spider, spiders
from scrapy.http import HtmlResponse, Response
from scrapy.link import Link

from ...common.logs import get_logger
from ...engine.compat.rules import RuleInternals, foreign_listeners, foreign_output_middlewares
from ...engine.runtime import OPEN
from .known import KnownLinks
from .rule_links import find_links

logger = get_logger(__name__)

_KEEP_REQUEST = spiders.Rule().process_request


class CrawlSpider(spiders.CrawlSpider):
    """Scrapy's CrawlSpider, with the same pages and callbacks, but faster where links are many."""

    def parse_with_rules(
        self, response: Response, callback: Any, cb_kwargs: dict[str, Any], follow: bool = True
    ) -> AsyncIterator[Any]:
        return self.__follower.parse(
            super().parse_with_rules, response, callback, cb_kwargs, follow
        )

    @cached_property
    def __follower(self) -> "RuleFollower":
        return RuleFollower(self)


def speed_up(spider: Spider) -> None:
    """Give a spider of Scrapy's own class the same way of following its rules."""
    if isinstance(spider, spiders.CrawlSpider) and not isinstance(spider, CrawlSpider):
        follower = RuleFollower(spider)
        if follower.obstacle is None:
            vars(spider)["parse_with_rules"] = partial(follower.parse, spider.parse_with_rules)


class RuleFollower:
    """Follows the rules. It is apart from the spider, so that no subclass's names clash."""

    def __init__(self, spider: spiders.CrawlSpider) -> None:
        self._spider = spider
        self._internals = RuleInternals(spider)
        self.obstacle = self._internals.obstacle(CrawlSpider)
        if self.obstacle:
            name = type(spider).__name__
            logger.info(
                "%s is no faster than Scrapy's CrawlSpider, because %s.", name, self.obstacle
            )

    async def parse(
        self,
        scrapys: Callable[..., AsyncIterator[Any]],
        response: Response,
        callback: Any,
        cb_kwargs: dict[str, Any],
        follow: bool = True,
    ) -> AsyncIterator[Any]:
        """Stand in for ``parse_with_rules``. Scrapy's own still calls the callback."""
        is_taken = follow and self.takes(response, callback)
        async for output in scrapys(response, callback, cb_kwargs, follow and not is_taken):
            yield output
        if is_taken and isinstance(response, HtmlResponse):
            for output in self.requests(response):
                yield output

    def takes(self, response: Response, callback: object) -> bool:
        """Whether to follow this page's links here. Not if the user's code gets its requests."""
        return (
            self.obstacle is None
            and self._internals.follows_links
            and self._internals.is_called_by_engine(response, callback)
        )

    def requests(self, response: HtmlResponse) -> Iterator[Any]:
        known = self._known_links()
        dropped = 0
        build = self._internals.build_request
        builds_plain_requests = self._internals.builds_plain_requests
        try:
            for number, rule, links in self._links_by_rule(response):
                is_plain = builds_plain_requests and rule.process_request is _KEEP_REQUEST
                for link in links:
                    if known and is_plain and known.has_url(link.url):
                        dropped += 1
                        continue
                    request = rule.process_request(build(number, link), response)
                    if known and isinstance(request, Request) and known.has_request(request):
                        dropped += 1
                    elif request is not None:
                        yield request
        finally:
            if known:
                known.count(dropped)

    def _links_by_rule(self, response: HtmlResponse) -> Iterator[tuple[int, Any, Iterable[Link]]]:
        """Yield each rule's links. A link belongs to the first rule that keeps it."""
        taken: set[Link] = set()

        def taking(links: Iterable[Link]) -> Iterator[Link]:
            for link in links:
                taken.add(link)
                yield link

        rules: Any = self._internals.rules
        for number, rule in enumerate(rules):
            found = find_links(rule.link_extractor, response)
            links = rule.process_links([link for link in found if not taken or link not in taken])
            yield number, rule, links if number == len(rules) - 1 else taking(links)

    def _known_links(self) -> KnownLinks | None:
        runtime = OPEN.get(self._spider.crawler) if hasattr(self._spider, "crawler") else None
        return runtime.find(KnownLinks) if runtime and self._goes_straight_to_engine else None

    @cached_property
    def _goes_straight_to_engine(self) -> bool:
        crawler = self._spider.crawler
        names = foreign_output_middlewares(crawler)
        # A project that uses Scrapy's own class has not asked for fewer signals.
        if not isinstance(self._spider, CrawlSpider):
            names += foreign_listeners(crawler)
        if names:
            logger.info(
                "Known links are not dropped early, since these may want them: %s.",
                ", ".join(names),
            )
        return not names
