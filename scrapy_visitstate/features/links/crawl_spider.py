"""Applies a CrawlSpider's rules, and drops known links as early as each rule permits."""

from collections.abc import AsyncIterator, Iterable, Iterator
from functools import cached_property
from typing import Any

from scrapy import Request, spiders
from scrapy.http import HtmlResponse, Response
from scrapy.link import Link

from ...common.logs import get_logger
from ...engine.compat.rules import RuleInternals, foreign_output_middlewares
from ...engine.runtime import OPEN
from .known import KnownLinks
from .rule_links import find_links

logger = get_logger(__name__)

_KEEP_REQUEST = spiders.Rule().process_request


class CrawlSpider(spiders.CrawlSpider):
    """Scrapy's CrawlSpider, with the same pages and callbacks, but faster where links are many."""

    async def parse_with_rules(
        self, response: Response, callback: Any, cb_kwargs: dict[str, Any], follow: bool = True
    ) -> AsyncIterator[Any]:
        follower = self.__follower
        is_taken = follow and follower.takes(response, callback)
        outputs = super().parse_with_rules(response, callback, cb_kwargs, follow and not is_taken)
        async for output in outputs:
            yield output
        if is_taken and isinstance(response, HtmlResponse):
            for output in follower.requests(response):
                yield output

    @cached_property
    def __follower(self) -> "RuleFollower":
        return RuleFollower(self)


class RuleFollower:
    """Follows the rules. It is apart from the spider, so that no subclass's names clash."""

    def __init__(self, spider: CrawlSpider) -> None:
        self._spider = spider
        self._internals = RuleInternals(spider)
        self._obstacle = self._internals.obstacle(CrawlSpider)
        if self._obstacle:
            logger.info(
                "%s is no faster than Scrapy's CrawlSpider, because %s.",
                type(spider).__name__,
                self._obstacle,
            )

    def takes(self, response: Response, callback: object) -> bool:
        """Whether to follow this page's links here. Not if the user's code gets its requests."""
        return (
            self._obstacle is None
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
        if names := foreign_output_middlewares(self._spider.crawler):
            logger.info(
                "Known links are not dropped early, since a spider middleware may want them: %s.",
                ", ".join(names),
            )
        return not names
