"""Finds the links that Scrapy's LinkExtractor would, in less time."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from scrapy.http import HtmlResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.utils.misc import rel_has_nofollow
from w3lib.html import HTML5_WHITESPACE
from w3lib.url import canonicalize_url

from ...engine.compat.rules import Scan, scan_of
from .urls import Resolver, resolver

#: The host and the path. A path with a ";" is left to Scrapy, as part of it may not count.
_HOST_AND_PATH = re.compile(r"https?://([^/?#]+)(/[^?#;]*|)(?![^?#])")
#: A longer URL is not cached, so that the cache is bounded in bytes too.
_LONGEST_CACHED = 300
_cached_canonical = lru_cache(maxsize=4096)(canonicalize_url)


def find_links(extractor: LinkExtractor, response: HtmlResponse) -> Iterable[Link]:
    """Extract a page's links. The options are read each time, since some spiders change them."""
    scan = scan_of(extractor)
    if scan is None or response.selector.type != "html":
        return extractor.extract_links(response)
    paths = extractor.restrict_xpaths
    regions = [each for path in paths for each in response.xpath(path)]
    resolve = resolver(response, scan.process_value)
    allows = _filter(extractor, scan)
    links: list[Link] = []
    for region in regions if paths else [response.selector]:
        # Duplicates go first, so a link's first text is the one that restrict_text judges.
        links += filter(allows, _distinct(_links_in(region.root, scan, resolve), scan))
    if extractor.canonicalize:
        for link in links:
            is_short = len(link.url) <= _LONGEST_CACHED
            link.url = (_cached_canonical if is_short else canonicalize_url)(link.url)
    return _distinct(links, scan) if extractor.canonicalize or len(regions) > 1 else links


def _links_in(root: Any, scan: Scan, resolve: Resolver) -> Iterator[Link]:
    wants_tag, wants_attribute = cache(scan.wants_tag), cache(scan.wants_attribute)
    white_space = HTML5_WHITESPACE if scan.strips else ""
    for element in root.iter(*scan.tags):
        if not wants_tag(element.tag):
            continue
        for name, value in element.items():
            if wants_attribute(name) and (url := resolve(value.strip(white_space))) is not None:
                text = str(element.text_content()) if len(element) else element.text or ""
                yield Link(url, text, "", rel_has_nofollow(element.get("rel")))


def _distinct(links: Iterable[Link], scan: Scan) -> Iterable[Link]:
    if (key := scan.key) is None:
        return links
    firsts: dict[str, Link] = {}
    for link in links:
        firsts.setdefault(key(link), link)
    return firsts.values()


def _filter(extractor: LinkExtractor, scan: Scan) -> Callable[[Link], bool]:
    allow, deny, texts = extractor.allow_res, extractor.deny_res, extractor.restrict_text
    inside, outside = _endings(extractor.allow_domains), _endings(extractor.deny_domains)
    extensions = tuple(extractor.deny_extensions)

    def allows(link: Link) -> bool:
        url = link.url
        if (match := _HOST_AND_PATH.match(url)) is None:
            return scan.allows(link)
        host = f".{match[1].lower()}"
        path = match[2]
        return not (
            (allow and not _any_finds(allow, url))
            or (deny and _any_finds(deny, url))
            or (inside and not host.endswith(inside))
            or host.endswith(outside)
            or path.lower().endswith(extensions)
            or (texts and not _any_finds(texts, link.text))
        )

    return allows


def _endings(domains: Iterable[str]) -> tuple[str, ...]:
    return tuple(f".{domain.lower()}" for domain in domains)


def _any_finds(patterns: Iterable[re.Pattern[str]], text: str) -> bool:
    return any(pattern.search(text) for pattern in patterns)
