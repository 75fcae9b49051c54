"""Moves records from the store into the queues in memory, and delayed ones when they are due."""

from collections.abc import Callable
from functools import partial

from ...common.containers import NEVER, PAST
from ..answers import Found, Rejection
from ..events import Duplicate, Event, Rejected
from ..hosts.cache import HostCache
from ..hosts.visit_state import HostQueue
from ..outcomes import Ending, Outcome
from ..policy import Policy
from ..records import Place, Record, within_bounds
from ..recurrence import Recurrence
from ..store import Store

#: A window holds about this many seconds of its queue's fetches.
WINDOW_SECONDS = 10.0
PROMOTE_BATCH = 256
#: A window of at least this many records has its size checked at every so many arrivals.
_CHECK = 8


class QueueLoader:
    def __init__(
        self,
        policy: Policy,
        store: Store,
        cache: HostCache,
        emit: Callable[[Event], None],
        now: float,
    ) -> None:
        self._store = store
        self._cache = cache
        self._emit = emit
        self._footprint = policy.footprint
        self._is_bounded = policy.footprint.records_per_queue is not None
        self.recurrence = Recurrence()
        #: Recurring records that are due later are left to another run.
        self.horizon = now
        #: When the first delayed record is due, of those that recur and of those that do not.
        self._due = {True: PAST, False: PAST}
        #: Additions and promotions that the store has yet to answer.
        self.unanswered = 0

    @property
    def delayed_due(self) -> float:
        revisit = self._due[True]
        other = self._due[False]
        return revisit if revisit < other and revisit <= self.horizon else other

    def add(self, record: Record, now: float) -> None:
        is_delayed = record.not_before and not record.recurs
        if is_delayed and (record.not_before <= now or self._is_doomed(record)):
            record.not_before = 0.0
        self.unanswered += 1
        self._store.add(record, now, partial(self._added, record, now))

    def add_once_more(self, record: Record, mark: bytes, clock: Callable[[], float]) -> None:
        """Add it unless ``mark`` has been seen, or the store still has a record with its key."""

        def looked_up(found: Found | None) -> None:
            self.unanswered -= 1
            with self._store.provided_new(mark):
                self._store.mark_seen(mark, Ending(Outcome.REPLACED))
                if found is None or found.place in (None, Place.FAILED):
                    if found is not None:
                        record.spends = False  # A page counts once toward its budget.
                    self.add(record, clock())
                else:
                    self._emit(Duplicate(record))

        self.unanswered += 1
        self._store.find(record.key, looked_up)

    def raise_priority(
        self, key: bytes, priority: int, then: Callable[[bool], object] = lambda raised: None
    ) -> None:
        def raised(record: Record | None) -> None:
            if record is not None and not record.not_before:
                self._move_up(record)
            then(record is not None)

        self._store.raise_priority(key, within_bounds(priority), raised)

    def restore(self, records: list[Record], afresh: bool, then: Callable[[int], None]) -> None:
        """Queue kept records again, and answer how many. Their hosts need not be in memory."""
        now = self._store.clock()

        def restored(queued: list[Record]) -> None:
            for record in queued:
                if afresh:
                    record.failures, record.is_afresh = (), True
                self._arrive(record, now)
            then(len(queued))

        self._store.restore(records, now, afresh, restored)

    def hasten(self, host: str, origin: str) -> None:
        self._store.hasten(host, origin)
        self._due[False] = PAST

    def reschedule(self, key: bytes, due: float | None, *, in_this_run: bool = False) -> None:
        if in_this_run and due is not None:
            due = min(due, self.horizon)
        self._store.reschedule(key, due)
        self._due[True] = PAST

    def delayed_changed(self, next_revisit: float = PAST, next_other: float = PAST) -> None:
        self._due = {True: next_revisit, False: next_other}

    def promote(self, now: float) -> None:
        for recurring, until in ((False, now), (True, min(now, self.horizon))):
            if self._due[recurring] <= until:
                self._due[recurring] = NEVER
                self.unanswered += 1
                then = partial(self._promoted, now, recurring)
                self._store.promote(until, PROMOTE_BATCH, recurring, then)

    def refill(self, queue: HostQueue) -> None:
        if not queue.stored or queue.visit.host.held:
            return
        capacity = self._capacity(queue)
        if queue.wants_load(capacity):
            limit = queue.stored if capacity is None else max(1, capacity - queue.in_memory)
            self._store.load(
                queue.key, limit, queue.begin_load(), partial(self._loaded, queue, limit)
            )

    def _is_doomed(self, record: Record) -> bool:
        """Whether the record will be refused for a purge, so that delaying it is pointless."""
        host = self._cache.hosts.get(record.queue.host)
        visit = host.visits.get(record.queue.origin) if host else None
        is_purged = visit is not None and visit.purged and not record.queue.exempt
        return is_purged and not record.is_asked_again

    def _added(self, record: Record, now: float, is_new: bool | Rejection) -> None:
        self.unanswered -= 1
        if is_new is True and not record.not_before:
            self._arrive(record, now)
        elif isinstance(is_new, Rejection):
            self._emit(Rejected(record, is_new.reason))
        elif not is_new:
            self._emit(Duplicate(record))
        else:
            self._due[record.recurs] = min(self._due[record.recurs], record.not_before)

    def _promoted(self, now: float, recurring: bool, answer: tuple[list[Record], float]) -> None:
        records, next_due = answer
        self.unanswered -= 1
        self._due[recurring] = min(self._due[recurring], next_due)
        for record in records:
            self._arrive(record, now)

    def _arrive(self, record: Record, now: float) -> None:
        if (host := self._cache.owned(record.queue.host)) is None:
            self._cache.note_waiting(now)
            self._cache.waiting.last_arrival = now
            return
        queue = self._cache.queue(host, record.queue)
        queue.visit.last_queued = record.url
        is_checked = self._is_bounded and (queue.in_memory < _CHECK or not queue.in_memory % _CHECK)
        queue.arrive(record, self._capacity(queue) if is_checked else None)
        if queue in queue.limiter.ready or queue in self._cache.busy_queues:
            self._cache.records_changed(queue)
        else:
            self._cache.queue_changed(queue)

    def _move_up(self, record: Record) -> None:
        if (host := self._cache.owned(record.queue.host)) is None:
            self._cache.began_waiting(PAST)
        elif (visit := host.visits.get(record.queue.origin)) and record.queue in visit.queues:
            visit.queues[record.queue].move_up(record)
            self._cache.queue_changed(visit.queues[record.queue])

    def _loaded(self, queue: HostQueue, asked: int, records: list[Record]) -> None:
        if queue.visit.host.is_foreign:  # It was handed over while the load was under way.
            queue.loading = False
            return
        if self._store.is_shared:  # Others edit the queue, so only a short answer shows its end.
            queue.stored = max(queue.stored, len(records) + 1)
        queue.end_load(records, asked, self._capacity(queue))
        self._cache.queue_changed(queue)

    def _capacity(self, queue: HostQueue) -> int | None:
        """Size a window: about what its queue can fetch soon, within its share of memory."""
        footprint = self._footprint
        limiter = queue.limiter
        host = queue.visit.host
        if footprint.records_per_queue is None:
            return None
        capacity: float = footprint.records_per_queue
        if footprint.records is not None:
            capacity = min(capacity, footprint.records / self._cache.queue_count)
        if queue.key.exempt or queue.visit.purged:
            return max(1, int(capacity))
        interval = max(limiter.delay, host.crawl_delay, limiter.limits.rest / limiter.concurrency)
        if (entry := host.entry) is not None:
            crowding = entry.users / entry.concurrency
            interval = max(interval, entry.limits.rest * crowding)
            capacity /= max(1.0, crowding)
        if interval:
            capacity = min(capacity, WINDOW_SECONDS / interval)
        return max(1, int(capacity))
