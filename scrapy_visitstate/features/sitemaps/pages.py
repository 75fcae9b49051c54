"""Makes the request for a page that a sitemap lists, with the callback that is to get it."""

from collections.abc import Callable
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, SitemapSpider
from scrapy.utils.url import url_has_any_extension

from ...common.logs import get_logger
from ...engine.compat.rules import RuleInternals
from ...exceptions import ConfigurationError

logger = get_logger(__name__)

#: Takes the sitemap's response and a page's URL. None leaves the page out.
PageRequests = Callable[[Response, str], Request | None]


def page_requests(spider: Spider, setting: bool | str) -> PageRequests | None:
    """Choose how listed pages become requests. Return None if sitemaps are off."""
    if not setting:
        return None
    if isinstance(spider, SitemapSpider):
        logger.info("VISITSTATE_SITEMAPS is ignored, since a SitemapSpider reads them by itself")
        return None
    if isinstance(setting, bool):
        is_ruled = isinstance(spider, CrawlSpider) and spider.rules
        return _ByRules(spider) if is_ruled else lambda _, url: Request(url)
    if not callable(method := getattr(spider, setting, None)):
        raise ConfigurationError(
            f"VISITSTATE_SITEMAPS is {setting!r}, but {type(spider).__name__} has no such method."
        )
    return lambda _, url: Request(url, method)


class _ByRules:
    """Applies a CrawlSpider's rules to a listed URL, as to a link with no text and no place."""

    def __init__(self, spider: Any) -> None:
        self._internals = RuleInternals(spider)
        if not all(_goes_by_url(rule.link_extractor) for rule in self._internals.rules):
            logger.warning(
                "A rule of %s takes links by where they stand or what they say, so it gets no page "
                "from a sitemap. Give it an allow pattern, or name a callback in "
                "VISITSTATE_SITEMAPS.",
                type(spider).__name__,
            )

    def __call__(self, response: Response, url: str) -> Request | None:
        rules: Any = self._internals.rules
        for number, rule in enumerate(rules):
            extractor = rule.link_extractor
            if not (_goes_by_url(extractor) and extractor.matches(url)):
                continue
            if not url_has_any_extension(url, extractor.deny_extensions):
                for link in rule.process_links([Link(url)]):
                    request = self._internals.build_request(number, link)
                    return rule.process_request(request, response)  # type: ignore[no-any-return]
        return None


def _goes_by_url(extractor: object) -> bool:
    if not isinstance(extractor, LinkExtractor):
        return False
    return bool(extractor.allow_res) or not (extractor.restrict_xpaths or extractor.restrict_text)
