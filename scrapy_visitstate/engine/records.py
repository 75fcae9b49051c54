"""Turns Scrapy's requests into the frontier's records."""

import re
import sys
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha1
from typing import Any
from urllib.request import proxy_bypass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from scrapy.utils.request import RequestFingerprinter, RequestFingerprinterProtocol

from ..common.origins import slot_key, split_origin
from ..common.text import printable
from ..frontier.outcomes import Ending, Outcome
from ..frontier.records import QueueKey, Record
from .config import values
from .meta import BYPASS, DELAY, OBEY_ROBOTS, SLOT_ON_THE_WAY

#: Holds the requests whose URLs name no host, until each is refused.
MALFORMED = QueueKey("", "", exempt=True)

# Many records share one key.
_queue_key = lru_cache(maxsize=4096)(QueueKey)
_bypasses_proxy = lru_cache(maxsize=4096)(proxy_bypass)


class RecordMaker:
    def __init__(self, crawler: Crawler, *, obey_robots: bool) -> None:
        self._fingerprint = fingerprint_function(crawler.request_fingerprinter)
        self._obey_robots = obey_robots
        proxies = crawler.get_downloader_middleware(HttpProxyMiddleware)
        self._proxied_schemes = set(proxies.proxies) if proxies else set()

    def record(self, request: Request, record_id: int = 0, key: bytes = b"") -> Record:
        meta, url = request.meta, request.url
        inherited = meta.pop(SLOT_ON_THE_WAY, None)
        if inherited is not None and meta.get("download_slot") == inherited:
            del meta["download_slot"]
        queue = _queue_of(url, meta)
        scheme = queue.origin.partition(":")[0]
        if "proxy" in meta:
            proxied = bool(meta["proxy"])
        else:
            proxied = scheme in self._proxied_schemes and not _bypasses_proxy(queue.host)
        obeys = (self._obey_robots or OBEY_ROBOTS in meta) and scheme in ("http", "https")
        return Record(
            record_id,
            queue,
            # The request keeps its own, if that has a control character or half a character.
            url if url.isprintable() else printable(url, sys.maxsize),
            key,
            request,
            obeys_robots=obeys and not meta.get("dont_obey_robotstxt"),
            proxied=proxied,
        )

    def fingerprint(self, request: Request) -> bytes:
        try:
            return self._fingerprint(request)
        except ValueError:
            if request.url.isprintable() and _queue_of(request.url, request.meta) is not MALFORMED:
                raise
            return request.url.encode(errors="replace")


def is_seed(request: Request) -> bool:
    """Whether it comes straight from ``start()``, and is not a copy of one that did."""
    return bool(request.meta.get("is_start_request")) and SLOT_ON_THE_WAY not in request.meta


def take_delay(request: Request, default: float) -> float:
    """Remove the request's own wait from its meta, so that no copy inherits it."""
    delay = request.meta.pop(DELAY, None)
    return default if delay is None else values.non_negative(f"meta[{DELAY!r}]", delay)


def _queue_of(url: str, meta: dict[str, Any]) -> QueueKey:
    try:
        host, origin = split_origin(url)
    except ValueError:
        return MALFORMED
    if not host or meta.get(BYPASS):
        return _queue_key(host, origin, exempt=True)
    slot = meta.get("download_slot")
    return _queue_key(host, origin, "" if slot in (None, host) else slot_key(slot))


_CANONICAL = re.compile(
    r"https?://(?:[a-z0-9-]{1,63}\.)*[a-z][a-z0-9-]{0,62}"
    r"(?::(?!80/|443/)(?:[1-9]\d{0,3}|[1-5]\d{4}))?"
    r"(?:/(?!\.)[\w.~-]*)+(?:\?[\w.~-]+=[\w.~-]+)?",
    re.ASCII,
)
_PROBES = "http://a.test/", "https://www.a-1.test:8443//A_b/~c.html/?Q-1=_.~"


def fingerprint_function(fingerprinter: RequestFingerprinterProtocol) -> Callable[[Request], bytes]:
    """Return the fingerprinter's function, with a short cut for plain GET requests.

    Scrapy's own takes a tenth of a light crawl's time, most of it to parse the URL.
    """

    def fingerprint(request: Request) -> bytes:
        url = request.url
        if request.method == "GET" and not request.body and _CANONICAL.fullmatch(url):
            return _of_plain_get(url)
        return fingerprinter.fingerprint(request)

    # The short cut is taken only while this version of Scrapy agrees with it.
    if type(fingerprinter) is RequestFingerprinter and all(
        fingerprinter.fingerprint(Request(url)) == _of_plain_get(url) for url in _PROBES
    ):
        return fingerprint
    return fingerprinter.fingerprint


def _of_plain_get(url: str) -> bytes:
    described = f'{{"body": "", "headers": {{}}, "method": "GET", "url": "{url}"}}'
    return sha1(described.encode(), usedforsecurity=False).digest()


def refuse_malformed(record: Record) -> Ending | None:
    """Refuse a record whose URL cannot be parsed, when it is about to be handed out."""
    try:
        if not record.queue.origin:
            split_origin(record.url)
    except ValueError as error:
        return Ending(Outcome.MALFORMED, printable(str(error), limit=200))
    return None
