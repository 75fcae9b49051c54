"""Takes orders, from inside a crawl or from the command line, and sees them through."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from ..events import Removed
from ..frontier import Frontier
from ..hosts.visit_state import Host
from ..origins import Target
from ..records import NAMESPACES, RECURRING, Ending, Fate, Place, Record, seen_key
from ..status.queries import CrawlQueries
from ..status.views import QueueSnapshot, RevisitSnapshot
from ..store import Await, Found
from .controls import HostControls

Match = Callable[[Record], bool]

DELETED = Fate(Ending.DELETED)
SET_ASIDE = Fate(Ending.SET_ASIDE, "by order", Place.ASIDE)


class OrderExecutor:
    """Long work goes in batches, and ``wait`` gives the event loop a turn between them."""

    def __init__(self, frontier: Frontier, wait: Await) -> None:
        self._frontier = frontier
        self._store = frontier.store
        self._wait = wait
        self._steering = HostControls(frontier)
        self.queries = CrawlQueries(frontier.store, wait, frontier)

    async def order(self, name: str, target: Target, argument: Any = None) -> list[QueueSnapshot]:
        """Give one of the orders in ``TRANSITIONS``. Return the queues as it leaves them."""
        if name == "revive":
            async with self._holding(target.host) as host:
                self._steering.order(name, host, target.origin)
                await self.restore(target, lambda _: True, (Place.PURGED, Place.NEXT_RUN))
            return await self.queries.queues(target)

        def apply(host: Host) -> None:
            self._steering.order(name, host, target.origin, argument)

        return await self._with_host(target, apply)

    async def set_limits(self, target: Target, **limits: float) -> list[QueueSnapshot]:
        return await self._with_host(target, partial(self._steering.set_limits, limits=limits))

    async def remove(self, scope: Target | None, matches: Match, fate: Fate = DELETED) -> int:
        """End the queued records that match, but for those that are handed out."""
        # The calendar comes first, because records move from it to the queue meanwhile.
        places = (Place.CALENDAR, Place.QUEUE)
        return await self._edit(scope, places, matches, partial(self._remove, fate=fate))

    async def restore(self, scope: Target | None, matches: Match, shelves: Iterable[Place]) -> int:
        return await self._edit(scope, shelves, matches, self._restore)

    async def revisit_within(self, fingerprint: bytes, seconds: float) -> RevisitSnapshot | None:
        frontier, key = self._frontier, seen_key(fingerprint, RECURRING)
        now = frontier.clock()
        if (entry := frontier.revisits.bring_forward(key, now + seconds)) is None:
            return None
        frontier.backlog.reschedule(key, entry.due, in_this_run=not seconds)
        await self._wait(partial(self._store.find, key))
        return entry.snapshot(now)

    async def forget(self, fingerprint: bytes) -> bool:
        """Make it as if the request had never been seen. Return whether it had been."""
        known = False
        for key in (seen_key(fingerprint, namespace) for namespace in NAMESPACES):
            known |= await self.forget_key(key)
        return known

    async def forget_key(self, key: bytes) -> bool:
        found: Found | None = await self._wait(partial(self._store.find, key))
        if found is not None and found.record is not None:
            async with self._holding(found.record.queue.host):
                await self._remove([found.record], DELETED)
        self._store.mark(key, None)
        self._frontier.forgotten += 1
        self._frontier.revisits.end(key)
        return found is not None

    async def _with_host(
        self, target: Target, apply: Callable[[Host], None]
    ) -> list[QueueSnapshot]:
        def ask(then: Callable[[list[QueueSnapshot]], None]) -> None:
            def apply_and_look(host: Host) -> None:
                apply(host)
                self.queries.look(target, then)

            self._frontier.cache.with_host(target.host, apply_and_look)

        queues: list[QueueSnapshot] = await self._wait(ask)
        return queues

    async def _edit(
        self,
        scope: Target | None,
        places: Iterable[Place],
        matches: Match,
        change: Callable[[list[Record]], Awaitable[int]],
    ) -> int:
        count = 0
        async for target in self.queries.targets(scope):
            async with AsyncExitStack() as stack:
                is_held = False
                async for batch in self.queries.batches(target, places):
                    if chosen := [record for record in batch if matches(record)]:
                        if not is_held:  # Hosts with no match stay out of memory.
                            await stack.enter_async_context(self._holding(target.host))
                            is_held = True
                        count += await change(chosen)
        return count

    @asynccontextmanager
    async def _holding(self, name: str) -> AsyncIterator[Host]:
        def ask(then: Callable[[Host], None]) -> None:
            def hold(host: Host) -> None:
                self._steering.hold(host)
                then(host)

            self._frontier.cache.with_host(name, hold)

        host = await self._wait(ask)
        try:
            yield host
        finally:
            await self._wait(partial(self._steering.release, host))

    async def _remove(self, records: Iterable[Record], fate: Fate) -> int:
        def ask(then: Callable[[int], None]) -> None:
            def announce(removed: list[Record]) -> None:
                self._store.counters[fate.ending.value] += len(removed)
                for record in removed:
                    if record.recurs and fate.shelf is None:
                        self._frontier.revisits.end(record.key)
                self._frontier.events.append(Removed(removed, fate))
                then(len(removed))

            self._store.remove(idle, fate, announce)

        idle = [record for record in records if record.id not in self._frontier.leases]
        return int(await self._wait(ask)) if idle else 0

    async def _restore(self, records: list[Record]) -> int:
        restore = partial(self._store.restore, records, self._frontier.clock())
        return len(await self._wait(restore))
