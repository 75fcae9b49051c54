"""Moves records between the store and the lanes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..containers import NEVER, PAST
from ..events import Duplicate, Event
from ..hosts.cache import HostCache
from ..hosts.window import HostQueue
from ..policy import Policy
from ..records import Record
from ..store import Store

#: A window holds about this many seconds of its lane's fetches.
WINDOW_SECONDS = 10.0
PROMOTE_BATCH = 256


class QueueLoader:
    def __init__(
        self,
        policy: Policy,
        store: Store,
        cache: HostCache,
        emit: Callable[[Event], None],
        queue_changed: Callable[[HostQueue], None],
        now: float,
    ) -> None:
        self._footprint = policy.footprint
        #: Revisits that are due later are left to another run.
        self._horizon = NEVER if policy.revisits.forever else store.run_began or now
        self._store = store
        self._cache = cache
        self._emit = emit
        self._queue_changed = queue_changed
        #: When the calendar's first record is due, of those that recur and of those that do not.
        self._due = {True: PAST, False: PAST}
        #: Additions and promotions that the store has yet to answer.
        self.unanswered = 0

    @property
    def calendar_due(self) -> float:
        revisit = self._due[True]
        return min(self._due[False], revisit if revisit <= self._horizon else NEVER)

    @property
    def next_revisit(self) -> float:
        return self._due[True]

    def add(self, record: Record, now: float) -> None:
        host = self._cache.hosts.get(record.queue.host)
        visit = host.visits.get(record.queue.origin) if host else None
        is_doomed = visit and visit.purged and not record.queue.exempt
        if not record.recurs and (record.not_before <= now or is_doomed):
            record.not_before = 0.0
        self.unanswered += 1
        self._store.add(record, now, partial(self._added, record, now))

    def hasten(self, host: str, origin: str) -> None:
        self._store.hasten(host, origin)
        self._due[False] = PAST

    def reschedule(self, key: bytes, due: float | None, *, in_this_run: bool = False) -> None:
        if in_this_run and due is not None:
            due = min(due, self._horizon)
        self._store.reschedule(key, due)
        self._due[True] = PAST

    def calendar_changed(self, next_revisit: float = PAST, next_other: float = PAST) -> None:
        self._due = {True: next_revisit, False: next_other}

    def promote(self, now: float) -> None:
        if self.calendar_due > now:
            return
        for recurring, until in ((False, now), (True, min(now, self._horizon))):
            if self._due[recurring] <= until:
                self._due[recurring] = NEVER
                self.unanswered += 1
                then = partial(self._promoted, now, recurring)
                self._store.promote(until, PROMOTE_BATCH, recurring, then)

    def refill(self, lane: HostQueue) -> None:
        if not lane.stored:
            return
        capacity = self._capacity(lane)
        if lane.wants_load(capacity):
            limit = lane.stored if capacity is None else max(1, capacity - lane.in_memory)
            self._store.load(lane.key, limit, lane.begin_load(), partial(self._loaded, lane, limit))

    def _added(self, record: Record, now: float, is_new: bool) -> None:
        self.unanswered -= 1
        if not is_new:
            self._emit(Duplicate(record))
        elif record.not_before:
            self._due[record.recurs] = min(self._due[record.recurs], record.not_before)
        else:
            self._arrive(record, now)

    def _promoted(
        self, now: float, recurring: bool, records: list[Record], next_due: float
    ) -> None:
        self.unanswered -= 1
        self._due[recurring] = min(self._due[recurring], next_due)
        for record in records:
            self._arrive(record, now)

    def _arrive(self, record: Record, now: float) -> None:
        host = self._cache.hosts.get(record.queue.host)
        if host is None or host.is_foreign:
            self._cache.note_in_line(now)
            return
        lane = self._cache.lane(host, record.queue)
        lane.visit.last_queued = record.url
        lane.arrive(record, self._capacity(lane))
        self._queue_changed(lane)

    def _loaded(self, lane: HostQueue, asked: int, records: list[Record]) -> None:
        if lane.visit.host.is_foreign:  # It was handed over while the load was under way.
            lane.loading = False
            return
        if self._store.is_shared:  # Others edit the queue, so only a short answer shows its end.
            lane.stored = max(lane.stored, len(records) + 1)
        lane.end_load(records, asked, self._capacity(lane))
        self._queue_changed(lane)

    def _capacity(self, lane: HostQueue) -> int | None:
        """About what the lane can fetch soon, within its share of memory, and at least one."""
        footprint, limiter, host = self._footprint, lane.limiter, lane.visit.host
        if footprint.records_per_queue is None:
            return None
        capacity: float = footprint.records_per_queue
        if footprint.records is not None:
            capacity = min(capacity, footprint.records / self._cache.lanes)
        if lane.key.exempt or lane.visit.purged:
            return max(1, int(capacity))
        interval = max(limiter.delay, limiter.limits.rest / limiter.concurrency, host.crawl_delay)
        if (entry := host.entry) is not None:
            crowding = entry.users / entry.concurrency
            interval = max(interval, entry.limits.rest * crowding)
            capacity /= max(1.0, crowding)
        if interval:
            capacity = min(capacity, WINDOW_SECONDS / interval)
        return max(1, int(capacity))
