"""Checks for a ban, by fetching again a page that has worked.

The frontier asks for a check when a failure may be the site's refusal of the whole crawler. That
failure is held back until the frontier's inquiry has ended.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers
from scrapy.http.request import NO_CALLBACK

from ...common.containers import RecentCache
from ...frontier.events import Judged, SendCheck
from ...frontier.lease import Lease
from ..compat.internals import Internals
from ..loop import EventLoopDriver, answer_of, in_background, sleep
from ..meta import HOME

#: What a check takes from a request's meta, so as to come from the same client.
_IDENTITY = {
    HOME,
    "cookiejar",
    "dont_merge_cookies",
    "bindaddress",
    "download_slot",
    "proxy",
    "_auth_proxy",
    "_scheme_proxy",
    "playwright",
    "zyte_api",
    "zyte_api_automap",
}
#: The origins for which a client is remembered.
_REMEMBERED = 2000


class _Client(NamedTuple):
    """The headers and meta of a site's requests. Another account may be treated differently."""

    headers: Headers
    meta: dict[str, Any]


class Checker:
    def __init__(
        self,
        crawler: Crawler,
        driver: EventLoopDriver,
        internals: Internals,
        fetch: Callable[[Request, Lease], Awaitable[None]],
    ) -> None:
        self._stats = crawler.stats
        self._driver = driver
        self._internals = internals
        self._fetch = fetch
        self._clients = RecentCache[str, _Client](_REMEMBERED)
        self._held: dict[Lease, Callable[[None], None]] = {}
        driver.on(SendCheck, lambda event: in_background(self._check(event.lease)))
        driver.on(Judged, lambda event: self._release(event.lease))
        internals.closing.add(self._on_closing)

    def note_client(self, request: Request, lease: Lease, *, has_worked: bool) -> None:
        if has_worked or self._clients.get(lease.origin) is None:
            meta = {key: request.meta[key] for key in request.meta.keys() & _IDENTITY}
            self._clients.put(lease.origin, _Client(request.headers, meta))

    async def wait_for_inquiry(self, lease: Lease) -> None:
        """Return when the failure has its decision, or when the crawl closes with it still held."""
        if not self._internals.is_closing:
            await answer_of(partial(self._hold, lease))
            await sleep(0)  # Let the frontier finish dispatching its events.

    def _hold(self, lease: Lease, then: Callable[[None], None]) -> None:
        self._held[lease] = then
        self._driver.sync()

    def _release(self, lease: Lease) -> None:
        if lease in self._held:
            self._held.pop(lease)(None)

    async def _check(self, lease: Lease) -> None:
        await sleep(0)
        client = self._clients.get(lease.origin)
        if self._internals.is_closing:
            return
        if client is not None:
            self._stats.inc_value("visitstate/ban_checks")
            await self._fetch(_request_for(lease.record.url, client), lease)
        self._driver.frontier.finish(lease)
        self._driver.attend()

    def _on_closing(self) -> None:
        for lease in list(self._held):
            self._release(lease)


def _request_for(url: str, client: _Client) -> Request:
    flags = {"dont_cache": True, "dont_retry": True, "dont_redirect": True, "allow_offsite": True}
    headers = {
        name: values
        for name, values in client.headers.items()
        if not name.startswith((b"Content-", b"If-", b"Range"))
    }
    return Request(url, NO_CALLBACK, headers=headers, meta=client.meta | flags)
