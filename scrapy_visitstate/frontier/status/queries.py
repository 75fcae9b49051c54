"""Answers questions about a crawl, from inside it or from its store alone."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...common.containers import NEVER, PAST
from ...common.origins import Target
from ...common.text import duration
from ..answers import Census, Found
from ..crawl_log import LogEntry
from ..hosts.record import HostRecord, LiveQueue
from ..hosts.visit_state import Host, HostLimiter, VisitState
from ..outcomes import REPLACED, Outcome
from ..policy import Limits
from ..records import NAMESPACES, RECURRING, REVISITS, Place, QueueKey, Record, seen_key
from ..states import QueueState, Wait
from ..store import Archive, Await
from .conditions import condition_of
from .history import attempts_at, chain_to
from .live import LiveState, QueueStatus, stored_status

QUEUED = (Place.QUEUE, Place.DELAYED)
BATCH = 256
#: A host is saved up to so many seconds late. By then, one of these waits may have begun again.
_SAVE_LAG = 2.0
_RECURRING = Wait.HOST_DELAY, Wait.HOST_REST, Wait.CRAWL_DELAY, Wait.LEARNED, Wait.ADDRESS_REST
_DORMANT = "dormant"


@dataclass(frozen=True, slots=True)
class QueueSnapshot:
    """One visit state at one moment. Times are seconds from that moment."""

    origin: str
    host: str
    state: QueueState
    #: What holds its next request back, or None.
    waits_for: str | None
    #: How long that wait has left, or None if it ends with an event.
    due_in: float | None
    #: Why it is broken, frozen or purged, or empty.
    reason: str
    broken: bool
    queued: int
    in_memory: int
    set_aside: int
    #: Recurring pages that are not due. They do not count as queued.
    revisits: int
    #: The URLs that have been handed out and whose callbacks have not ended.
    in_process: tuple[str, ...]
    last_queued: str | None
    last_dequeued: str | None
    responses: int
    failures: int
    #: The rest are its host's. None is not known yet.
    address: str | None
    delay: float | None
    concurrency: int | None
    pages: int
    #: Fetches per second, as a moving average.
    rate: float | None
    #: The pace that it or its address has learned from refusals, in words, and its two limits.
    learned: str = ""
    learned_delay: float | None = None
    learned_concurrency: int | None = None
    banned: bool = False
    #: What is left of its host's own budget, if it has one.
    pages_left: int | None = None
    #: One word for how it is doing: its trouble if it has any, and else its state.
    condition: str = ""
    #: What its host adds to the priorities of its requests.
    priority: int = 0


@dataclass(frozen=True, slots=True)
class Explanation:
    """What a URL waits for, or what became of it. ``str()`` puts it in words."""

    url: str
    status: str
    detail: str = ""
    #: 1 for the next request to leave its queue.
    position: int | None = None
    waits_for: str | None = None
    #: An estimate, in seconds.
    due_in: float | None = None
    #: The kinds of failure that the attempts of a queued request have met.
    failures: tuple[str, ...] = ()
    queue: QueueSnapshot | None = None
    #: A ``RevisitSnapshot``, if the page recurs.
    revisit: Any = None
    #: From the crawl log: its latest entries, and the pages that led to it, nearest first.
    attempts: tuple[LogEntry, ...] = ()
    found_via: tuple[str, ...] = ()
    #: That of a queued request, its host's included, and that of the better ones that it waits for.
    priority: int | None = None
    behind: int | None = None

    def __str__(self) -> str:
        status = "skipped as a trap" if self.status == "trap" else self.status.replace("_", " ")
        parts = [status + (f": {self.detail}" if self.detail else "")]
        if self.position is not None:
            parts.append(f"at about position {self.position}")
        if self.failures:
            parts.append(f"after these failures: {', '.join(self.failures)}")
        if self.behind is not None:
            own = f"{self.priority}, and those that are being fetched have {self.behind}"
            parts.append(f"behind better requests: its priority is {own}")
        elif self.waits_for:
            parts.append(f"held back by {self.waits_for}")
        if self.due_in is not None:
            parts.append(f"due in about {duration(self.due_in)}")
        notes = [str(self.revisit)] if self.revisit else []
        fetches = [each for each in self.attempts if each.outcome is not Outcome.CHECK]
        last = fetches[-1] if fetches and self.status == "fetched" else None
        if last is not None and last.outcome in (Outcome.CALLBACK_ERROR, Outcome.PIPELINE_ERROR):
            notes.append(f"its {last.outcome.value.partition('_')[0]} raised {last.detail}")
        if self.status == "never_seen" and self.attempts:
            notes.append("the log has it as another kind of request, such as a POST")
        if self.status == "queued" and self.queue is not None and self.queue.learned:
            notes.append(f"its host is slowed to {self.queue.learned}")
        return "; ".join([f"{self.url} is {', '.join(parts)}", *notes])


class CrawlQueries:
    def __init__(self, archive: Archive, wait: Await, live: LiveState | None = None) -> None:
        self._archive = archive
        self._wait = wait
        self._live = live
        #: Gives the priority of what is being fetched, if priorities count across hosts.
        self.level: Callable[[], int | None] = live.level if live else lambda: None
        #: Gives what is known of a recurring page, by its key.
        self.look_up_revisit: Callable[[Archive, bytes, Await], Awaitable[Any]] | None = None

    def look(self, target: Target, then: Callable[[list[QueueSnapshot]], None]) -> None:
        self._archive.census(target.host, lambda found: then(self._snapshots(found, target)))

    async def queues(self, target: Target) -> list[QueueSnapshot]:
        return await self._wait(lambda then: self.look(target, then))

    async def standing(self, name: str) -> list[QueueSnapshot]:
        """For a host that the crawl has yet to meet, what its orders will make of its origins."""
        census = await self._wait(partial(self._archive.census, name))
        record = HostRecord.from_json(census.host.saved.state)
        if not (record.trouble or record.orders.snoozed_until > self._archive.clock()):
            return []
        counts = {(QueueKey(name, name), Place.QUEUE): 0}
        return _queue_snapshots(record, counts, {}, Target(name), self._archive.clock())

    def in_memory(self, target: Target | None) -> list[Record]:
        queues = self._live.queues(target) if self._live else []
        return [record for queue in queues for record in queue.window()]

    async def revisit(self, fingerprint: bytes) -> Any:
        if self.look_up_revisit is None:
            return None
        key = seen_key(fingerprint, RECURRING)
        return await self.look_up_revisit(self._archive, key, self._wait)

    async def targets(self, scope: Target | None) -> AsyncIterator[Target]:
        """The scope itself, or with none, every host that may have records."""
        if scope is not None:
            yield scope
            return
        start = ""
        while names := await self._wait(partial(self._archive.list_hosts, start, BATCH)):
            start = names[-1] + "\0"
            for name in names:
                yield Target(name)

    async def first(self, target: Target) -> Record | None:
        """The record that ranks first, of those that are due and not handed out."""
        leases = self._live.leases if self._live else {}
        heads: list[Record] = []
        for key in await self._keys(target):
            browse = partial(self._archive.browse, key, Place.QUEUE, None, len(leases) + 1)
            found: list[Record] = await self._wait(browse)
            heads += [record for record in found if record.id not in leases]
        return min(heads, key=lambda record: record.rank, default=None)

    async def batches(
        self, target: Target, places: Iterable[Place], *, dormant: bool = True
    ) -> AsyncIterator[list[Record]]:
        """The records in these places. A queue's include those that are handed out."""
        keys = await self._keys(target)
        for place in places:
            for key in keys:
                if not dormant and is_dormant(key, place):
                    continue
                last = None
                while batch := await self._wait(
                    partial(self._archive.browse, key, place, last, BATCH)
                ):
                    last = batch[-1]
                    yield batch

    async def dormant(self, scope: Target | None) -> AsyncIterator[list[Record]]:
        """The recurring records that wait for their time."""
        async for target in self.targets(scope):
            async for batch in self.batches(target, [Place.DELAYED]):
                if recurring := [record for record in batch if record.recurs]:
                    yield recurring

    async def why(self, url: str, target: Target, fingerprint: bytes) -> Explanation:
        explanation = await self._explain(url, target, fingerprint)
        attempts = await attempts_at(self._archive, self._wait, url)
        chain = await chain_to(self._archive, self._wait, attempts[-1]) if attempts else ()
        revisit = await self.revisit(fingerprint)
        return replace(explanation, revisit=revisit, attempts=attempts, found_via=chain)

    async def _explain(self, url: str, target: Target, fingerprint: bytes) -> Explanation:
        keys = [seen_key(fingerprint, namespace) for namespace in NAMESPACES]
        finds = [await self._wait(partial(self._archive.find, key)) for key in keys]
        queue = next(iter(await self.queues(target)), None)
        found: Found | None = min(filter(None, finds), key=_relevance, default=None)
        if found is None:
            return Explanation(url, "never_seen", queue=queue)
        if found.place not in QUEUED or found.record is None or queue is None:
            assert found.ending is not None
            return Explanation(url, found.ending.outcome.status, found.ending.detail, queue=queue)
        return _explain_wait(url, found, found.record, queue, self._archive.clock(), self.level())

    async def _keys(self, target: Target) -> list[QueueKey]:
        census = await self._wait(partial(self._archive.census, target.host))
        return sorted({key for key, _ in census.counts if target.covers(key.origin)})

    def _snapshots(self, census: Census, target: Target) -> list[QueueSnapshot]:
        """What the crawl has in memory takes the place of what it last saved."""
        now = self._archive.clock()
        if self._live is not None and (record := self._live.record(target.host, now)):
            return _queue_snapshots(record, census.counts, {}, target, now)
        record = HostRecord.from_json(census.host.saved.state)
        if not census.is_claimed or (self._live is not None and not self._archive.is_shared):
            record.display.live = {}
        return _queue_snapshots(record, census.counts, census.host.last_queued, target, now)


def _queue_snapshots(
    record: HostRecord,
    census: Mapping[tuple[QueueKey, Place], int],
    last_queued: Mapping[str, str],
    target: Target,
    now: float,
) -> list[QueueSnapshot]:
    host = Host(target.host, HostLimiter(target.host, Limits()), now)
    host.restore(record, {})
    counts: Counter[tuple[str, Place | str]] = Counter()
    for (key, place), count in census.items():
        counts[key.origin, _DORMANT if is_dormant(key, place) else place] += count
    live, pace = record.display.live, record.display.pace
    own, shared = (each and each.faded(now) for each in (record.lesson, record.address_lesson))
    lesson = max(filter(None, (own, shared)), default=None)
    found = []
    for origin in sorted(filter(target.covers, {*host.visits, *(origin for origin, _ in counts)})):
        visit = host.visits.get(origin) or host.new_visit(origin, run=1)
        queued = sum(counts[origin, place] for place in QUEUED)
        set_aside = counts[origin, Place.ASIDE]
        status = _status(visit, live.get(origin), queued, set_aside, now)
        in_memory, in_process = live[origin][3:] if origin in live else (0, [])
        found.append(
            QueueSnapshot(
                origin=origin,
                host=host.name,
                state=status.state,
                waits_for=None if status.wait is Wait.NOTHING else status.wait.value,
                due_in=status.until - now if PAST < status.until < NEVER else None,
                reason=visit.orders.frozen or visit.health.reason or visit.health.last_error,
                broken=visit.health.broken and not visit.purged,
                queued=max(0, queued - len(in_process)),
                in_memory=in_memory,
                set_aside=set_aside,
                revisits=counts[origin, _DORMANT],
                in_process=tuple(in_process),
                last_queued=last_queued.get(origin) or visit.last_queued or None,
                last_dequeued=visit.last_dequeued or None,
                responses=visit.health.answers,
                failures=visit.health.failures,
                address=host.address,
                delay=pace.delay if pace else None,
                concurrency=pace.concurrency if pace else None,
                pages=host.pages,
                rate=record.rate,
                learned=f"{lesson}{' for its address' * (lesson is not own)}" if lesson else "",
                learned_delay=(lesson.delay or None) if lesson else None,
                learned_concurrency=(lesson.concurrency or None) if lesson else None,
                banned=visit.health.banned,
                pages_left=max(0, host.budget.pages - host.pages) if host.budget.pages else None,
                priority=host.priority,
                condition=condition_of(visit, status.state, has_requests=queued > 0),
            )
        )
    return found


def is_dormant(queue: QueueKey, place: Place) -> bool:
    return queue.group == REVISITS and place is Place.DELAYED


def _status(
    visit: VisitState, live: LiveQueue | None, queued: int, set_aside: int, now: float
) -> QueueStatus:
    if live is None:
        return stored_status(visit, now, queued=queued, set_aside=set_aside)
    if live.until is None or live.until > now:
        return QueueStatus(live.state, live.wait, NEVER if live.until is None else live.until)
    if live.until > now - _SAVE_LAG and live.wait in _RECURRING:
        return QueueStatus(live.state, live.wait, now)
    if live.state is QueueState.SNOOZED:  # The wait has ended since it was saved.
        return QueueStatus(QueueState.READY if queued else QueueState.EMPTY)
    return QueueStatus(live.state)


def _relevance(found: Found) -> tuple[bool, bool, bool]:
    """One URL may have been asked for in several ways. What is still to come matters most."""
    is_replaced = found.ending is not None and found.ending.outcome.status == REPLACED
    return found.place is not Place.QUEUE, found.place is not Place.DELAYED, is_replaced


def _explain_wait(
    url: str, found: Found, record: Record, queue: QueueSnapshot, now: float, level: int | None
) -> Explanation:
    priority = record.priority + queue.priority
    explain = partial(Explanation, url, failures=record.failures, queue=queue, priority=priority)
    if found.place is Place.DELAYED:
        own_wait = "its revisit interval" if record.recurs else "a wait of its own"
        return explain("queued", waits_for=own_wait, due_in=max(0.0, record.not_before - now))
    if record.url in queue.in_process:
        return explain("under_way")
    if queue.state is QueueState.PURGED and not record.queue.exempt:
        return explain(Outcome.PURGED.value, queue.reason)
    ahead = max(0, found.ahead - len(queue.in_process))
    could_go = queue.state is QueueState.READY or queue.waits_for == Wait.TURN.value
    if could_go and level is not None and priority < level:
        return explain("queued", position=ahead + 1, waits_for="better requests", behind=level)
    due_in = None
    if queue.state not in (QueueState.FROZEN, QueueState.INACTIVE) and (queue.rate or not ahead):
        due_in = (queue.due_in or 0.0) + ahead / (queue.rate or 1.0)
    return explain("queued", position=ahead + 1, waits_for=queue.waits_for, due_in=due_in)
