"""The base classes of orders, and their executor. They refer to each other, so share a module."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ...common.containers import Hook
from ...common.origins import Target
from ..answers import Census
from ..events import Event, Removed
from ..hosts.cache import HostCache
from ..hosts.record import HostRecord
from ..hosts.visit_state import Host
from ..outcomes import Ending, Outcome
from ..records import NAMESPACES, RECURRING, Place, Record, seen_key
from ..recurrence import Recurrence
from ..scheduling.loader import QueueLoader
from ..status.live import LiveState
from ..status.queries import CrawlQueries
from ..status.snapshots import QueueSnapshot
from ..store import Await, Store
from .controls import HostControls

Match = Callable[[Record], bool]
OrderResult = dict[str, Any]
DELETED = Ending(Outcome.DELETED)
SET_ASIDE = Ending(Outcome.SET_ASIDE, "by order", Place.ASIDE)


@dataclass(frozen=True)
class Order(ABC):
    """Something that a crawl is told to do. Its name is stored, and its one further field if any.

    An order that a crash cuts short is begun again, so doing it twice must be like doing it once.
    """

    by_name: ClassVar[dict[str, type[Order]]] = {}
    name: ClassVar[str]
    target: Target | None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Order.by_name[cls.name] = cls

    @abstractmethod
    async def run(self, executor: OrderExecutor) -> OrderResult: ...

    def to_json(self) -> str:
        further = [value for name, value in vars(self).items() if name != "target"]
        argument = further[0] if further else None
        return json.dumps([self.name, str(self.target or ""), argument])


@dataclass(frozen=True)
class HostOrder(Order):
    """An order that needs its host in memory, and so runs where the host's owner is."""

    target: Target

    @abstractmethod
    def apply(self, host: Host, controls: HostControls) -> None: ...

    async def run(self, executor: OrderExecutor) -> OrderResult:
        await executor.steer(self)
        return {}

    async def run_at_owner(self, executor: OrderExecutor) -> list[QueueSnapshot]:
        return await executor.apply_and_look(self)


class OrderExecutor:
    """Carries out orders. Long work goes in batches, between which the event loop has a turn."""

    def __init__(
        self,
        store: Store,
        cache: HostCache,
        loader: QueueLoader,
        controls: HostControls,
        live: LiveState,
        emit: Callable[[Event], None],
        wait: Await,
    ) -> None:
        self._store = store
        self._cache = cache
        self._loader = loader
        self._controls = controls
        self._emit = emit
        self._wait = wait
        self._live = live
        self._leases = live.leases
        self.queries = CrawlQueries(store, wait, live)
        self.reader = store, wait
        self.reschedule = loader.reschedule
        #: An order calls it with a table that it has changed, for those who keep that in memory.
        self.table_changed: Hook[[str]] = Hook()

    @property
    def recurrence(self) -> Recurrence:
        return self._loader.recurrence

    async def steer(self, order: HostOrder) -> list[QueueSnapshot]:
        """Carry out the order, and return the target's queues as it leaves them."""
        return await order.run_at_owner(self)

    def apply(self, order: HostOrder, then: Callable[[], None] = lambda: None) -> None:
        """Apply the order to its host: at once if that is in memory, or else once it is."""

        def apply_to(host: Host) -> None:
            order.apply(host, self._controls)
            then()

        self._cache.with_host(order.target.host, apply_to)

    async def apply_and_look(self, order: HostOrder) -> list[QueueSnapshot]:
        look = self.queries.look
        return await self._wait(lambda then: self.apply(order, partial(look, order.target, then)))

    async def purged_for_failures(self, origins: list[Target]) -> list[Target]:
        """Return those that their failures have purged. No host is brought into memory."""
        found: list[Target] = []
        unanswered = set(origins)

        def ask(then: Callable[[None], None]) -> None:
            def note(target: Target, census: Census) -> None:
                record = self._live.record(target.host, self._store.clock())
                visits = (record or HostRecord.from_json(census.host.saved.state)).visits
                health = visits[target.origin].health if target.origin in visits else None
                if health and health.purged_in and not health.purged_by_order:
                    found.append(target)
                unanswered.remove(target)
                if not unanswered:
                    then(None)

            for target in sorted(unanswered):  # A shared store answers them all with one commit.
                self._store.census(target.host, partial(note, target))

        if origins:
            await self._wait(ask)
        return found

    async def remove(self, scope: Target | None, matches: Match, ending: Ending = DELETED) -> int:
        """End the queued records that match, except those that are handed out."""
        # The delayed ones come first, because they move to the queue meanwhile.
        places = (Place.DELAYED, Place.QUEUE)
        return await self._edit(scope, places, matches, partial(self._remove, ending=ending))

    async def review(self, matches: Match) -> int:
        """Count the queued records that match, and see afresh what their queues wait for."""

        async def count(records: list[Record]) -> int:
            return sum(record.id not in self._leases for record in records)

        return await self._edit(None, (Place.DELAYED, Place.QUEUE), matches, count)

    async def restore(self, scope: Target | None, matches: Match, places: Iterable[Place]) -> int:
        count = 0
        async for target in self.queries.targets(scope):
            async for batch in self.queries.batches(target, places):
                count += await self.queue_again(list(filter(matches, batch)), afresh=False)
        return count

    async def queue_again(self, records: list[Record], *, afresh: bool) -> int:
        """Queue kept records, which may be of any hosts."""
        return await self._wait(partial(self._loader.restore, records, afresh)) if records else 0

    async def raise_priority(self, fingerprint: bytes, priority: int) -> bool:
        """Raise an unfinished request's priority, and return whether it was lower."""
        is_raised = False
        for namespace in NAMESPACES:
            key = seen_key(fingerprint, namespace)
            if await self._wait(partial(self._loader.raise_priority, key, priority)):
                is_raised = True
        return is_raised

    async def forget(self, fingerprint: bytes) -> bool:
        """Make it as if the request had never been seen. Return whether it had been."""
        known = False
        for namespace in NAMESPACES:
            key = seen_key(fingerprint, namespace)
            found = await self._wait(partial(self._store.find, key))
            if found is not None:
                known = True
            if found is not None and found.record is not None:
                async with self.holding(found.record.queue.host):
                    await self._remove([found.record], DELETED)
            if namespace == RECURRING:
                async with self._store.rows_loaded(self.recurrence.rows_of(key), self._wait):
                    self.recurrence.end(key)
            self._store.mark_unseen(key)
            self._store.key_forgotten()
        return known

    @asynccontextmanager
    async def holding(self, name: str) -> AsyncIterator[None]:
        """Hold the host, so that its queues may be edited in the store within the block."""

        def ask(then: Callable[[Host], None]) -> None:
            def hold(host: Host) -> None:
                self._controls.hold(host)
                then(host)

            self._cache.with_host(name, hold)

        host = await self._wait(ask)
        try:
            yield
        finally:
            self._loader.delayed_changed()
            await self._wait(partial(self._controls.recount, host))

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
                            await stack.enter_async_context(self.holding(target.host))
                            is_held = True
                        count += await change(chosen)
        return count

    async def _remove(self, records: list[Record], ending: Ending) -> int:
        def ask(then: Callable[[int], None]) -> None:
            def announce(removed: list[Record]) -> None:
                self._store.counters[ending.outcome.status] += len(removed)
                for record in removed:
                    if record.recurs and ending.kept_in is None:
                        self.recurrence.end(record.key)
                self._emit(Removed(removed, ending))
                then(len(removed))

            idle = [record for record in records if record.id not in self._leases]
            logged_at = self._store.date() if self._store.keeps_log else None
            self._store.remove(idle, ending, logged_at, announce)

        recurring = [record.key for record in records if record.recurs]
        rows = [row for key in recurring for row in self.recurrence.rows_of(key)]
        async with self._store.rows_loaded(rows, self._wait):
            return await self._wait(ask)
