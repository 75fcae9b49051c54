"""What ``get_frontier`` returns: orders and questions from inside a crawl."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from parsel import Selector
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.link import Link

from ..core.orders.executor import DELETED, SET_ASIDE, Match
from ..core.origins import Target, parse_target, target_of_url
from ..core.records import RECURRING, Place, Record, seen_key
from ..core.status.queries import QUEUED
from ..core.status.views import Explanation, QueueSnapshot, RevisitSnapshot
from .config import values
from .features.follow import links_of, requests_for
from .runtime import OPEN, parts_of, require_our_scheduler

if TYPE_CHECKING:
    from .builder import Assembly

Predicate = Callable[[Request], object]
Queues = tuple[QueueSnapshot, ...]


def get_frontier(crawler: Crawler) -> FrontierHandle:
    """It can be had at any time, and used from ``spider_opened`` until the crawl closes."""
    require_our_scheduler(crawler, "get_frontier()")
    return FrontierHandle(crawler)


class FrontierHandle:
    """A ``host`` is an origin, or a bare name, which stands for all its origins."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    def follow(
        self,
        response: Response,
        urls: Iterable[str | Link | Selector] | None = None,
        callback: Callable[..., Any] | None = None,
        *,
        css: str | None = None,
        xpath: str | None = None,
        **arguments: Any,
    ) -> Iterator[Request]:
        """Like ``response.follow_all``, of all links by default, less those that are known."""
        links = links_of(response, urls, css, xpath)
        parts = OPEN.get(self._crawler)
        known = parts.known_links if parts else None
        return requests_for(response, links, known, {"callback": callback, **arguments})

    async def freeze(self, host: str) -> Queues:
        """Fetch nothing more from it, and keep its requests."""
        return await self._order("freeze", host, "frozen by order")

    async def unfreeze(self, host: str) -> Queues:
        return await self._order("unfreeze", host)

    async def snooze(self, host: str, seconds: float) -> Queues:
        return await self._order("snooze", host, _argument(values.positive, "seconds", seconds))

    async def wake(self, host: str) -> Queues:
        """End a snooze or a backoff. Politeness, and what the server has asked for, still hold."""
        return await self._order("wake", host)

    async def activate(self, host: str) -> Queues:
        """Give it its turn now."""
        return await self._order("activate", host)

    async def deactivate(self, host: str) -> Queues:
        """Leave it until all other work is done."""
        return await self._order("deactivate", host)

    async def purge(self, host: str) -> Queues:
        return await self._order("purge", host, "purged by order")

    async def revive(self, host: str) -> Queues:
        """Undo a purge. A store on disk queues the requests that were refused again."""
        return await self._order("revive", host)

    async def set_delay(self, host: str, seconds: float) -> Queues:
        delay = _argument(values.non_negative, "seconds", seconds)
        return tuple(await self._parts.desk.set_limits(parse_target(host), delay=delay))

    async def set_concurrency(self, host: str, concurrency: int) -> Queues:
        concurrency = _argument(values.whole(1), "concurrency", concurrency)
        return tuple(await self._parts.desk.set_limits(parse_target(host), concurrency=concurrency))

    async def set_total_concurrency(self, concurrency: int) -> None:
        total = _argument(values.whole(1), "concurrency", concurrency)
        self._parts.internals.set_total_concurrency(total)

    async def queues(self, host: str) -> Queues:
        return tuple(await self._parts.desk.queries.queues(parse_target(host)))

    async def count(self, host: str | None = None, *, in_memory: bool = False) -> int:
        """The number of queued requests, of one host or of all."""
        frontier = self._parts.frontier
        if host is not None:
            return sum(q.in_memory if in_memory else q.queued for q in await self.queues(host))
        if in_memory:
            return sum(lane.in_memory for lane in frontier.cache.queues_of())
        return frontier.queued

    async def in_process(self, host: str | None = None) -> tuple[str, ...]:
        """The URLs that have been handed out and whose callbacks have not ended."""
        if host is not None:
            return tuple(url for queue in await self.queues(host) for url in queue.in_process)
        return tuple(lease.record.url for lease in self._parts.frontier.leases.values())

    async def peek(self, host: str) -> Request | None:
        """A copy of the request that is first in line."""
        record = await self._parts.desk.queries.first(parse_target(host))
        return None if record is None else self._request(record).copy()

    async def iterate(self, host: str, *, in_memory: bool = False) -> AsyncIterator[Request]:
        """PageCache of the queued requests, each queue's in order."""
        parts, target = self._parts, parse_target(host)
        if in_memory:
            lanes = parts.frontier.cache.queues_of(target)
            for record in [record for lane in lanes for record in lane.window()]:
                yield self._request(record).copy()
            return
        async for batch in parts.desk.queries.batches(target, QUEUED, dormant=False):
            for record in [each for each in batch if each.id not in parts.frontier.leases]:
                yield self._request(record).copy()

    async def delete(self, predicate: Predicate, host: str | None = None) -> int:
        """Drop the queued requests that match, with no errback. Return their number."""
        return await self._parts.desk.remove(_scope(host), self._match(predicate), DELETED)

    async def set_aside(self, predicate: Predicate, host: str | None = None) -> int:
        """Keep the queued requests that match out of the queues, until they are restored."""
        return await self._parts.desk.remove(_scope(host), self._match(predicate), SET_ASIDE)

    async def restore(self, predicate: Predicate | None = None, host: str | None = None) -> int:
        matches = self._match(predicate) if predicate else lambda _: True
        return await self._parts.desk.restore(_scope(host), matches, (Place.ASIDE,))

    async def forget(self, url: str | Request) -> bool:
        """Make it as if the URL had never been seen. Return whether it had been."""
        return await self._parts.desk.forget(self._fingerprint(url))

    async def why(self, url: str | Request) -> Explanation:
        """Pass a request if it takes more than a URL to tell it, as for a POST."""
        parts, request = self._parts, _as_request(url)
        target = target_of_url(request.url)
        return await parts.desk.queries.why(request.url, target, parts.maker.fingerprint(request))

    async def revisit(self, url: str | Request) -> RevisitSnapshot | None:
        """Look up a recurring page."""
        frontier, fingerprint = self._parts.frontier, self._fingerprint(url)
        entry = frontier.revisits.get(seen_key(fingerprint, RECURRING))
        return entry.snapshot(frontier.clock()) if entry else None

    async def revisit_within(
        self, url: str | Request, seconds: float = 0
    ) -> RevisitSnapshot | None:
        """Bring a recurring page's next visit forward, unless it is due sooner."""
        within = _argument(values.non_negative, "seconds", seconds)
        return await self._parts.desk.revisit_within(self._fingerprint(url), within)

    async def wait_for_room(self, queued: int = 1000) -> None:
        """Return when fewer than this many requests are queued, or the rest are all frozen."""
        await self._parts.room.wait(_argument(values.whole(1), "queued", queued))

    @property
    def _parts(self) -> Assembly:
        return parts_of(self._crawler)

    async def _order(self, name: str, host: str, argument: Any = None) -> Queues:
        return tuple(await self._parts.desk.order(name, parse_target(host), argument))

    def _fingerprint(self, url: str | Request) -> bytes:
        return self._parts.maker.fingerprint(_as_request(url))

    def _request(self, record: Record) -> Request:
        return self._parts.storage.peek(record) or Request(record.url, priority=record.priority)

    def _match(self, predicate: Predicate) -> Match:
        if not callable(predicate):
            raise TypeError(f"The predicate must be a function of a request, not {predicate!r}.")
        return lambda record: bool(predicate(self._request(record)))


def _scope(host: str | None) -> Target | None:
    return None if host is None else parse_target(host)


def _as_request(url: str | Request) -> Request:
    return url if isinstance(url, Request) else Request(url)


def _argument(parser: values.Parser, name: str, value: Any) -> Any:
    try:
        return parser(name, value)
    except ValueError as error:  # Not a ConfigurationError, which is for start-up.
        raise ValueError(str(error)) from None
