"""Follows links, and drops those that are known before a Request is built for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from parsel import Selector
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.http import Response, TextResponse
from scrapy.link import Link
from scrapy.utils.misc import load_object
from scrapy.utils.request import RequestFingerprinter
from scrapy.utils.response import get_base_url
from w3lib.html import strip_html5_whitespace

from ...core.frontier import Frontier
from ...core.origins import split_origin
from ...core.records import FILTERED, RECURRING, seen_key
from ..config.settings import Config
from ..records import fingerprint_function
from .content import is_html
from .revisit_choice import REVISIT

_ALL_LINKS = "//a/@href | //area/@href"
_SCHEMES = ("http", "https", "ftp")
_ABSOLUTE = re.compile(r"https?://\w")
#: With no host after it, "//" leaves the page's path. White space in it is not read.
_FROM_ROOT = re.compile(r"/(?![/\s])|//\w")
_ROOT = re.compile(r"[^/?#]*//[^/?#]*")
_BYTES_PER_LINK = 200
#: The share of VISITSTATE_MEMORY_MB that known links may take.
_SHARE = 0.1


class KnownLinks:
    """Links, as pages spell them, whose requests the seen set is known to have.

    This is BUbiNG's URL cache. It holds only what the store has confirmed, so a link that a depth
    limit or a middleware dropped is offered again.
    """

    def __init__(self, crawler: Crawler, config: Config, frontier: Frontier) -> None:
        settings = crawler.settings
        self._stats = crawler.stats
        self._frontier = frontier
        self._fingerprint = fingerprint_function(crawler.request_fingerprinter)
        self._patterns = config.revisit_patterns
        # Anything else might tell two requests for one URL apart, or want to see each.
        self._is_safe = (
            type(crawler.request_fingerprinter) is RequestFingerprinter
            and load_object(settings["DUPEFILTER_CLASS"]) is RFPDupeFilter
            and not settings.getbool("DUPEFILTER_DEBUG")
        )
        self._generation_size = config.memory_mb * 2**20 * _SHARE / _BYTES_PER_LINK / 2
        self._recent: set[str] = set()
        self._older: set[str] = set()
        self._forgotten = 0

    def applies_to(self, arguments: dict[str, Any]) -> bool:
        """Whether the requests that these arguments make are told apart by their URLs alone."""
        meta = arguments.get("meta") or {}
        return (
            self._is_safe
            and arguments.get("method", "GET").upper() == "GET"
            and not (arguments.get("body") or arguments.get("dont_filter"))
            and not (REVISIT in meta or meta.get("verbatim_url"))
        )

    def __contains__(self, link: str) -> bool:
        if self._forgotten != self._frontier.forgotten:
            self._recent, self._older, self._forgotten = set(), set(), self._frontier.forgotten
        if link in self._recent:
            return True
        if link in self._older:
            self._add(link)
            return True
        return False

    def learn(self, link: str, request: Request) -> bool:
        """Return whether the link's request has been seen."""
        choices = (value for regex, value in self._patterns.items() if regex.search(request.url))
        namespace = FILTERED if next(choices, False) is False else RECURRING
        key = seen_key(self._fingerprint(request), namespace)
        if is_seen := self._frontier.store.has_seen(key):
            self._add(link)
        return is_seen

    def count(self, dropped: int) -> None:
        if dropped:
            self._stats.inc_value("dupefilter/filtered", dropped)

    def _add(self, link: str) -> None:
        if len(self._recent) >= self._generation_size:
            self._recent, self._older = set(), self._recent
        self._recent.add(link)


def links_of(response: Response, urls: Any, css: str | None, xpath: str | None) -> list[str]:
    if sum(each is not None for each in (urls, css, xpath)) > 1:
        raise ValueError("Give at most one of urls, css and xpath.")
    if isinstance(urls, str | bytes):
        raise TypeError("urls must be an iterable of links, not one link.")
    if css is not None or xpath is not None:
        urls = response.css(css) if css is not None else response.xpath(xpath or "")
    if urls is not None:
        return [link for link in map(_link_text, urls) if link is not None]
    if not (isinstance(response, TextResponse) and is_html(response)):
        return []
    hrefs = response.selector.root.xpath(_ALL_LINKS, smart_strings=False)
    return list(map(strip_html5_whitespace, hrefs))


def requests_for(
    response: Response, links: Iterable[str], known: KnownLinks | None, arguments: dict[str, Any]
) -> Iterator[Request]:
    if known is None or not known.applies_to(arguments):
        yield from filter(None, (_request(response, link, arguments) for link in links))
        return
    spelling, dropped = _Spelling(response, arguments.get("encoding")), 0
    for link in links:
        key = spelling.key(link)
        if key in known:
            dropped += 1
        elif (request := _request(response, link, arguments)) is not None:
            if known.learn(key, request):
                dropped += 1
            else:
                yield request
    known.count(dropped)


class _Spelling:
    """Joins a link with as much of its page's URL as its meaning depends on, without parsing it."""

    def __init__(self, response: Response, encoding: str | None) -> None:
        base = get_base_url(response) if isinstance(response, TextResponse) else response.url
        encoding = encoding or getattr(response, "encoding", "")
        root = match[0] if (match := _ROOT.match(base)) else base
        path = re.split("[?#]", base, maxsplit=1)[0]
        self._anywhere = f"{encoding} {base.partition(':')[0]} "
        self._root = f"{encoding} {root} "
        self._folder = f"{encoding} {root if path == root else path.rpartition('/')[0]}/ "
        self._page = f"{encoding} {base} page "

    def key(self, link: str) -> str:
        first = link[:1]
        if first == "/":
            return (self._root if _FROM_ROOT.match(link) else self._page) + link
        if _ABSOLUTE.match(link):
            return self._anywhere + link
        is_path = (first.isalnum() or first == ".") and ":" not in link
        return (self._folder if is_path else self._page) + link


def _link_text(link: str | Link | Selector | None) -> str | None:
    if isinstance(link, Link):
        return link.url
    if not isinstance(link, Selector):
        return link
    root = link.root
    if not isinstance(root, str):
        root = root.get("href") if getattr(root, "tag", None) in ("a", "area", "link") else None
    return None if root is None else strip_html5_whitespace(root)


def _request(response: Response, link: str, arguments: dict[str, Any]) -> Request | None:
    try:
        request = response.follow(link, **arguments)
        scheme = split_origin(request.url)[1].partition(":")[0]
    except ValueError:
        return None
    return request if scheme in _SCHEMES or response.url.startswith(f"{scheme}:") else None
