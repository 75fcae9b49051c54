"""Knows the links whose requests have been seen, by how pages spell them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.http import Response, TextResponse
from scrapy.utils.misc import load_object
from scrapy.utils.request import RequestFingerprinter
from scrapy.utils.response import get_base_url

from ...common.containers import RecentCache
from ...common.origins import split_origin
from ...engine.config.settings import Config
from ...engine.intake.requests import Intake
from ...engine.records import fingerprint_function
from ...engine.runtime import OPEN
from ...frontier.records import FILTERED, seen_key
from ...frontier.store import Store

_ABSOLUTE = re.compile(r"https?://\w")
#: With no host after it, "//" leaves the page's path. White space in it is not read.
_FROM_ROOT = re.compile(r"/(?![/\s])|//\w")
_ROOT = re.compile(r"[^/?#]*//[^/?#]*")
_SCHEMES = ("http", "https", "ftp")
_BYTES_PER_LINK = 200
#: The share of VISITSTATE_MEMORY_MB that known links may take.
_SHARE = 0.1


class Spelling:
    """Joins a link with as much of its page's URL as its meaning depends on, without parsing it."""

    def __init__(self, base: str, encoding: str) -> None:
        root = match[0] if (match := _ROOT.match(base)) else base
        path = re.split("[?#]", base, maxsplit=1)[0]
        self._anywhere = f"{encoding} {base.partition(':')[0]} "
        self._root = f"{encoding} {root} "
        self._folder = f"{encoding} {root if path == root else path.rpartition('/')[0]}/ "
        self._page = f"{encoding} {base} page "

    def key(self, link: str) -> str:
        link = link.partition("#")[0] or link[:1]  # No fingerprint has the fragment.
        first = link[:1]
        if first == "/":
            return (self._root if _FROM_ROOT.match(link) else self._page) + link
        if _ABSOLUTE.match(link):
            return self._anywhere + link
        is_path = (first.isalnum() or first == ".") and ":" not in link
        return (self._folder if is_path else self._page) + link


class KnownLinks:
    """Links, as pages spell them, whose requests the seen set is known to have.

    This is BUbiNG's URL cache. It holds only what the store has confirmed, so a link that a depth
    limit or a middleware dropped is offered again.
    """

    def __init__(self, crawler: Crawler, config: Config, store: Store, intake: Intake) -> None:
        settings = crawler.settings
        self._stats = crawler.stats
        self._store = store
        self._fingerprint = fingerprint_function(crawler.request_fingerprinter)
        self._namespace_of = intake.namespace_of
        self._special_meta = {"verbatim_url", *intake.special_meta}
        # Anything else might tell two requests for one URL apart, or want to see each.
        self._may_drop = (
            type(crawler.request_fingerprinter) is RequestFingerprinter
            and load_object(settings["DUPEFILTER_CLASS"]) is RFPDupeFilter
            and not (settings.getbool("DUPEFILTER_DEBUG") or config.raise_priority)
        )
        self.links = RecentCache[str, bool](config.memory_mb * 2**20 * _SHARE / _BYTES_PER_LINK / 2)
        store.key_forgotten.add(self.links.clear)

    def applies_to(self, method: str, body: object, dont_filter: object, meta: Any) -> bool:
        """Whether such requests are told apart by their URLs alone. If not, none is learned."""
        return (
            self._may_drop
            and method.upper() == "GET"
            and not (body or dont_filter)
            and (not meta or self._special_meta.isdisjoint(meta))
        )

    def fragment_of(self, link: str) -> str:
        """What a key needs of the fragment. No fingerprint has it, but revisit patterns see it."""
        return "".join(link.partition("#")[1:]) if self._namespace_of else ""

    def has_url(self, url: str) -> bool:
        """Whether ``has_request`` has lately been true of a plain request for it."""
        return bool(self.links.get(self._key_of(url)))

    def has_request(self, request: Request) -> bool:
        """Whether the scheduler is sure to drop it as a duplicate."""
        if not self.applies_to(request.method, request.body, request.dont_filter, request.meta):
            return False
        key = self._key_of(request.url)
        return self.links.get(key) or self.learn(key, request)

    def _key_of(self, url: str) -> str:
        return url if self._namespace_of else url.partition("#")[0]

    def learn(self, link: str, request: Request) -> bool:
        """Return whether the link's request has been seen."""
        namespace = self._namespace_of(request.url) if self._namespace_of else FILTERED
        try:
            key = seen_key(self._fingerprint(request), namespace)
        except ValueError:
            return False  # The scheduler reports a malformed URL.
        if is_seen := self._store.has_seen(key):
            self.links.put(link, True)
        return is_seen

    def count(self, dropped: int) -> None:
        if dropped:
            self._stats.inc_value("dupefilter/filtered", dropped)


def requests_for(
    response: Response, links: Iterable[str], known: KnownLinks | None, arguments: dict[str, Any]
) -> Iterator[Request]:
    if known is None or not known.applies_to(
        arguments.get("method", "GET"),
        arguments.get("body"),
        arguments.get("dont_filter"),
        arguments.get("meta"),
    ):
        yield from filter(None, (_request(response, link, arguments) for link in links))
        return
    base = get_base_url(response) if isinstance(response, TextResponse) else response.url
    encoding = arguments.get("encoding") or getattr(response, "encoding", "")
    spelling = Spelling(base, str(encoding))
    dropped = 0
    for link in links:
        key = spelling.key(link) + known.fragment_of(link)
        if known.links.get(key):
            dropped += 1
        elif (request := _request(response, link, arguments)) is not None:
            if known.learn(key, request):
                dropped += 1
            else:
                yield request
    known.count(dropped)


def _request(response: Response, link: str, arguments: dict[str, Any]) -> Request | None:
    try:
        request = response.follow(link, **arguments)
        scheme = split_origin(request.url)[1].partition(":")[0]
    except ValueError:
        return None
    return request if scheme in _SCHEMES or response.url.startswith(f"{scheme}:") else None


def follow(
    crawler: Crawler, response: Response, links: Iterable[str], arguments: dict[str, Any]
) -> Iterator[Request]:
    """Yield a request for each link that the crawl does not know yet."""
    known = OPEN[crawler].find(KnownLinks) if crawler in OPEN else None
    return requests_for(response, links, known, arguments)
