"""The private parts of Scrapy's CrawlSpider and LinkExtractor."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.link import Link
from scrapy.linkextractors.lxmlhtml import LxmlLinkExtractor, LxmlParserLinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from .shortcuts import receivers_of, uses_only

#: A page's requests pass through these on their way to the engine.
_SPIDER_METHODS = "_parse", "_callback", "parse_with_rules", "_requests_to_follow"
_EXTRACTOR_METHODS = "extract_links", "_extract_links", "_process_links", "_link_allowed"
_OPTIONS = {
    "allow_res",
    "deny_res",
    "allow_domains",
    "deny_domains",
    "deny_extensions",
    "restrict_xpaths",
    "restrict_text",
    "canonicalize",
    "link_extractor",
}
_PARSER_OPTIONS = {"scan_tag", "scan_attr", "process_attr", "unique", "strip", "link_key"}
_DEFAULT = LxmlLinkExtractor()
#: An option that a later Scrapy adds would be ignored here, so then Scrapy does all the work.
_IS_FAMILIAR = (
    vars(_DEFAULT).keys() == _OPTIONS
    and vars(_DEFAULT.link_extractor).keys() == _PARSER_OPTIONS
    and all(hasattr(LxmlLinkExtractor, name) for name in _EXTRACTOR_METHODS)
    and all(hasattr(CrawlSpider, name) for name in (*_SPIDER_METHODS, "_build_request"))
    and uses_only(
        CrawlSpider._requests_to_follow,
        """isinstance HtmlResponse set enumerate _rules link_extractor extract_links cast
        process_links add _build_request process_request""",
    )
)
_TAG = re.compile("[a-z][a-z0-9-]*")


class RuleInternals:
    """A CrawlSpider's rules. They are read at each call, since some spiders change them."""

    def __init__(self, spider: CrawlSpider) -> None:
        self._spider: Any = spider

    @property
    def rules(self) -> Sequence[Rule]:
        rules: Sequence[Rule] = self._spider._rules
        return rules

    @property
    def follows_links(self) -> bool:
        return bool(getattr(self._spider, "_follow_links", True))

    @property
    def build_request(self) -> Callable[[int, Link], Request]:
        build: Callable[[int, Link], Request] = self._spider._build_request
        return build

    @property
    def builds_plain_requests(self) -> bool:
        return _is_inherited(self._spider, CrawlSpider, "_build_request")

    def obstacle(self, ours: type) -> str | None:
        """Why the class ``ours`` must leave it to Scrapy to follow links, if it must."""
        if not _IS_FAMILIAR:
            return "this version of Scrapy follows links in a new way"
        owners = self._spider, *(set(type(self._spider).__mro__) - set(ours.__mro__))
        for name in _SPIDER_METHODS:
            if any(name in vars(owner) for owner in owners):
                return f"it overrides {name}"
        return None

    def is_called_by_engine(self, response: Response, callback: object) -> bool:
        """Whether ``parse_with_rules`` got these from Scrapy, and not from a user's method."""
        spider, request = self._spider, response.request
        if request is None:
            return False
        if request.callback is None:
            return bool(callback == spider.parse_start_url)
        is_of_rule = request.callback == spider._callback
        return bool(is_of_rule and callback == self.rules[request.meta["rule"]].callback)


class Scan(NamedTuple):
    """How a link extractor finds links, before it filters them."""

    #: No other tag can be wanted. It is "*" if any can.
    tags: tuple[str, ...]
    wants_tag: Callable[[str], bool]
    wants_attribute: Callable[[str], bool]
    strips: bool
    process_value: Callable[[Any], Any] | None
    #: Links that share it are duplicates. With None, duplicates are kept.
    key: Callable[[Link], str] | None
    #: Scrapy's own test of all the filters.
    allows: Callable[[Link], bool]


def scan_of(extractor: Any) -> Scan | None:
    """Describe how an extractor finds links. Return None if it differs from Scrapy's own."""
    if not (
        _IS_FAMILIAR
        and all(_is_inherited(extractor, LxmlLinkExtractor, name) for name in _EXTRACTOR_METHODS)
        and type(parser := extractor.link_extractor) is LxmlParserLinkExtractor
        and vars(parser).keys() == _PARSER_OPTIONS
    ):
        return None
    processes = parser.process_attr is not _DEFAULT.link_extractor.process_attr
    return Scan(
        tags=_tags_of(parser.scan_tag),
        wants_tag=parser.scan_tag,
        wants_attribute=parser.scan_attr,
        strips=parser.strip,
        process_value=parser.process_attr if processes else None,
        key=parser.link_key if parser.unique else None,
        allows=extractor._link_allowed,
    )


def _tags_of(test: Any) -> tuple[str, ...]:
    default: Any = _DEFAULT.link_extractor.scan_tag
    if isinstance(test, partial) and test.func is getattr(default, "func", None):
        tags = tuple(test.args[0])
        if tags and all(isinstance(tag, str) and _TAG.fullmatch(tag) for tag in tags):
            return tags
    return ("*",)


def _is_inherited(instance: object, base: type, name: str) -> bool:
    return getattr(getattr(instance, name, None), "__func__", None) is getattr(base, name)


def foreign_output_middlewares(crawler: Crawler) -> list[str]:
    """The names of the spider middlewares, other than Scrapy's, that see a callback's output."""
    engine: Any = crawler.engine
    return [
        type(each).__name__
        for each in engine.scraper.spidermw.middlewares
        if not type(each).__module__.startswith("scrapy.spidermiddlewares.")
        and (hasattr(each, "process_spider_output") or hasattr(each, "process_spider_output_async"))
    ]


def foreign_listeners(crawler: Crawler) -> list[str]:
    """The names of the signal handlers, other than Scrapy's, that would hear of a duplicate."""
    heard = signals.request_scheduled, signals.request_dropped
    receivers = (each for signal in heard for each in receivers_of(crawler.signals, signal))
    return sorted(
        {
            getattr(each, "__qualname__", type(each).__name__)
            for each in receivers
            if not getattr(each, "__module__", "").startswith("scrapy.")
        }
    )
