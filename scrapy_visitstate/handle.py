"""What ``get_frontier`` returns: orders and questions from inside a crawl.

A method that belongs to a feature imports it when it is called, so the others work without it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from parsel import Selector
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.link import Link
from scrapy.utils.misc import arg_to_iter

from .common.origins import Target, parse_target, target_of_url
from .common.patterns import spell_url_pattern
from .engine.config import values
from .engine.config.settings import require_our_scheduler
from .engine.runtime import Runtime, runtime_of
from .frontier.crawl_log import LogFilter, parse_outcome, parse_status
from .frontier.frontier import Frontier
from .frontier.orders import catalog
from .frontier.orders.catalog import failed_requests, retry_filter
from .frontier.orders.executor import DELETED, SET_ASIDE, HostOrder, Match, OrderExecutor
from .frontier.records import Place, Record
from .frontier.status.explanation import Explanation
from .frontier.status.snapshots import QUEUED, QueueSnapshot

if TYPE_CHECKING:
    from .features.revisits.record import RevisitSnapshot

Predicate = Callable[[Request], object]
Queues = tuple[QueueSnapshot, ...]


def get_frontier(crawler: Crawler) -> FrontierHandle:
    """Return a handle on the crawl's frontier.

    It can be had at any time, and used from ``spider_opened`` until the crawl closes. At other
    times its methods raise ``FrontierClosed``.
    """
    require_our_scheduler(crawler, "get_frontier()")
    return FrontierHandle(crawler)


class FrontierHandle:
    """Steers and questions a running crawl.

    Await its methods, except ``follow`` and ``refused``, and ``iterate``, which is for
    ``async for``.

    A ``host`` is an origin or any URL of it, or a bare name, which stands for all its origins but
    not its subdomains. An order for a host returns a ``QueueSnapshot`` for each origin. A
    ``predicate`` is a plain function of a request. With a job, orders such as ``freeze`` and
    ``purge`` hold in later runs too. Delays and concurrencies that are set here hold for this run.
    """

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
        """Like ``response.follow_all``, but it leaves out the links that the crawl knows.

        By default it follows every ``<a>`` and ``<area>``. It skips malformed links, and schemes
        other than HTTP, FTP and the page's own. Yield its requests as they are.
        """
        from .features.links.known import follow
        from .features.links.page_links import links_of

        links = links_of(response, urls, css, xpath)
        return follow(self._crawler, response, links, {"callback": callback, **arguments})

    def refused(self, response: Response) -> bool:
        """Declare, in its callback, that a response is a ban. Return whether it is queued again.

        For a site that redirects to its captcha, use ``VISITSTATE_IS_REFUSAL`` instead.
        """
        return self._runtime.downloads.declare_refusal(response)

    async def freeze(self, host: str) -> Queues:
        """Fetch nothing more from the host, and keep its requests.

        They do not keep the crawl open, so with no job they end with it.
        """
        return await self._steer(catalog.Freeze(parse_target(host)))

    async def unfreeze(self, host: str) -> Queues:
        """Undo a freeze."""
        return await self._steer(catalog.Unfreeze(parse_target(host)))

    async def snooze(self, host: str, seconds: float) -> Queues:
        """Leave the host alone for so many seconds, in place of any earlier snooze."""
        until = self._frontier.clock() + values.argument(values.positive, "seconds", seconds)
        return await self._steer(catalog.Snooze(parse_target(host), until))

    async def wake(self, host: str) -> Queues:
        """End a snooze or a backoff. Politeness, and what the server has asked for, still hold."""
        return await self._steer(catalog.Wake(parse_target(host)))

    async def activate(self, host: str) -> Queues:
        """Give the host a turn now, even beyond ``VISITSTATE_MAX_ACTIVE_HOSTS``."""
        return await self._steer(catalog.Activate(parse_target(host)))

    async def deactivate(self, host: str) -> Queues:
        """Leave the host until all other work is done."""
        return await self._steer(catalog.Deactivate(parse_target(host)))

    async def purge(self, host: str) -> Queues:
        """Send the host's queued and later requests to their errbacks with ``HostPurged``."""
        return await self._steer(catalog.Purge(parse_target(host)))

    async def revive(self, host: str) -> Queues:
        """Undo a purge. A job queues again what a purge or a budget has refused."""
        return await self._steer(catalog.Revive(parse_target(host)))

    async def set_delay(self, host: str, seconds: float) -> Queues:
        """Replace the host's ``DOWNLOAD_DELAY`` for the rest of the run."""
        delay = values.argument(values.non_negative, "seconds", seconds)
        return await self._steer(catalog.SetLimits(parse_target(host), {"delay": delay}))

    async def set_concurrency(self, host: str, concurrency: int) -> Queues:
        """Replace the host's ``CONCURRENT_REQUESTS_PER_DOMAIN`` for the rest of the run."""
        concurrency = values.argument(values.whole(1), "concurrency", concurrency)
        return await self._steer(
            catalog.SetLimits(parse_target(host), {"concurrency": concurrency})
        )

    async def set_total_concurrency(self, concurrency: int) -> None:
        """Replace ``CONCURRENT_REQUESTS`` for the rest of the run."""
        total = values.argument(values.whole(1), "concurrency", concurrency)
        self._runtime.internals.set_total_concurrency(total)

    async def queues(self, host: str) -> Queues:
        """Return a snapshot of each of the host's origins, or none if it is not known."""
        return tuple(await self._executor.queries.queues(parse_target(host)))

    async def count(self, host: str | None = None, *, in_memory: bool = False) -> int:
        """Return the number of queued requests, of one host or of all.

        With ``in_memory``, count only the front of each queue, and read nothing from disk.
        """
        if host is not None:
            return sum(q.in_memory if in_memory else q.queued for q in await self.queues(host))
        return len(self._executor.queries.in_memory(None)) if in_memory else self._frontier.queued

    async def in_process(self, host: str | None = None) -> tuple[str, ...]:
        """Return the URLs that have left their queues and whose callbacks have not ended."""
        if host is not None:
            return tuple(url for queue in await self.queues(host) for url in queue.in_process)
        return tuple(lease.record.url for lease in self._frontier.leases.values())

    async def peek(self, host: str) -> Request | None:
        """Return a copy of the host's next request, or None."""
        record = await self._executor.queries.first(parse_target(host))
        return None if record is None else self._request(record).copy()

    async def iterate(self, host: str, *, in_memory: bool = False) -> AsyncIterator[Request]:
        """Yield copies of the host's queued requests, each origin's in order, for ``async for``."""
        queries = self._executor.queries
        target = parse_target(host)
        if in_memory:
            for record in queries.in_memory(target):
                yield self._request(record).copy()
            return
        async for batch in queries.batches(target, QUEUED, dormant=False):
            for record in [each for each in batch if each.id not in self._frontier.leases]:
                yield self._request(record).copy()

    async def delete(self, predicate: Predicate, host: str | None = None) -> int:
        """Drop the queued requests that match, and return their number.

        No errback is called, and they still count as seen.
        """
        return await self._executor.remove(_scope(host), self._match(predicate), DELETED)

    async def set_aside(self, predicate: Predicate, host: str | None = None) -> int:
        """Keep the queued requests that match out of the queues, until they are restored."""
        return await self._executor.remove(_scope(host), self._match(predicate), SET_ASIDE)

    async def restore(self, predicate: Predicate | None = None, host: str | None = None) -> int:
        """Queue again the requests that were set aside, and return their number."""
        matches = self._match(predicate) if predicate else lambda _: True
        with self._runtime.kept_open():
            return await self._executor.restore(_scope(host), matches, (Place.ASIDE,))

    async def exclude(self, pattern: str) -> int:
        """Refuse the URLs that match from now on. Return how many queued requests do."""
        from .features.exclusions.orders import Exclude
        from .features.exclusions.rules import read_pattern

        with self._runtime.kept_open():
            return int((await Exclude(None, read_pattern(pattern)).run(self._executor))["excluded"])

    async def undo_exclude(self, pattern: str) -> int:
        """Drop a rule, and queue again what only it has kept out. Return how many that is."""
        from .features.exclusions.orders import UndoExclude
        from .features.exclusions.rules import read_pattern

        order = UndoExclude(None, [read_pattern(pattern)])
        with self._runtime.kept_open():
            return int((await order.run(self._executor))["restored"])

    async def exclusions(self) -> tuple[str, ...]:
        """Return the patterns of the rules that ``exclude`` has made."""
        from .features.exclusions.rules import read_rules

        return (await read_rules(*self._executor.reader)).patterns

    async def retry(
        self,
        host: str | None = None,
        *,
        status: int | str | Iterable[int | str] | None = None,
        outcome: str | Iterable[str] | None = None,
        match: str | None = None,
        task: str | None = None,
        since: datetime | float | None = None,
        until: datetime | float | None = None,
        dry_run: bool = False,
    ) -> int:
        """Queue the failed requests that pass the filters again. Return their number."""
        wanted = LogFilter(
            statuses=tuple(parse_status(str(each)) for each in arg_to_iter(status)),
            outcomes=tuple(one for each in arg_to_iter(outcome) for one in parse_outcome(each)),
            pattern=None if match is None else spell_url_pattern(match),
            task=None if task is None else str(task),
            since=_timestamp("since", since),
            until=_timestamp("until", until),
        )
        store, wait = self._executor.reader
        chosen = retry_filter(wanted.within(_scope(host)), store.date())
        with self._runtime.kept_open():
            if dry_run:
                return sum([len(batch) async for batch in failed_requests(store, wait, chosen)])
            return int((await catalog.Retry(None, chosen).run(self._executor))["retried"])

    async def forget(self, url: str | Request) -> bool:
        """Make it as if the URL had never been seen. Return whether it had been."""
        return await self._executor.forget(self._fingerprint(url))

    async def prioritize(self, url: str | Request, priority: int) -> bool:
        """Raise a queued request's priority. Return whether it had a lower one."""
        wanted = values.argument(values.integer, "priority", priority)
        return await self._executor.raise_priority(self._fingerprint(url), wanted)

    async def why(self, url: str | Request) -> Explanation:
        """Return an ``Explanation`` of a URL. For a POST, pass the request."""
        address = _as_request(url).url
        return await self._executor.queries.why(
            address, target_of_url(address), self._fingerprint(url)
        )

    async def revisit(self, url: str | Request) -> RevisitSnapshot | None:
        """Return the ``RevisitSnapshot`` of a recurring page, or None."""
        found: RevisitSnapshot | None = await self._executor.queries.revisit(self._fingerprint(url))
        return found

    async def revisit_within(
        self, url: str | Request, seconds: float = 0
    ) -> RevisitSnapshot | None:
        """Bring a recurring page's next visit forward, unless it is due sooner."""
        from .features.revisits.orders import revisit_within

        within = values.argument(values.non_negative, "seconds", seconds)
        with self._runtime.kept_open():
            return await revisit_within(self._executor, self._fingerprint(url), within)

    async def wait_for_room(self, queued: int = 1000) -> None:
        """Return when fewer than this many requests are queued, or the rest are all frozen."""
        await self._runtime.backpressure.wait(values.argument(values.whole(1), "queued", queued))

    @property
    def _runtime(self) -> Runtime:
        return runtime_of(self._crawler)

    @property
    def _frontier(self) -> Frontier:
        return self._runtime.frontier

    @property
    def _executor(self) -> OrderExecutor:
        return self._runtime.executor

    async def _steer(self, order: HostOrder) -> Queues:
        with self._runtime.kept_open():
            return tuple(await self._executor.steer(order))

    def _fingerprint(self, url: str | Request) -> bytes:
        return self._runtime.maker.fingerprint(_as_request(url))

    def _request(self, record: Record) -> Request:
        return self._runtime.storage.peek(record) or Request(record.url, priority=record.priority)

    def _match(self, predicate: Predicate) -> Match:
        if not callable(predicate):
            raise TypeError(f"The predicate must be a function of a request, not {predicate!r}.")
        return lambda record: bool(predicate(self._request(record)))


def _scope(host: str | None) -> Target | None:
    return None if host is None else parse_target(host)


def _as_request(url: str | Request) -> Request:
    return url if isinstance(url, Request) else Request(url)


def _timestamp(name: str, moment: datetime | float | None) -> float | None:
    if isinstance(moment, datetime):
        return moment.timestamp()
    return None if moment is None else float(values.argument(values.non_negative, name, moment))
