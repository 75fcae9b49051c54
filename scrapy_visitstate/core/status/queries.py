"""Answers questions about a crawl, from inside it or from its store alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ..containers import NEVER, PAST
from ..frontier import Frontier
from ..hosts import record as snapshots
from ..hosts.limiters import HostLimiter
from ..hosts.visit_state import Host, VisitState, Wait
from ..origins import Target
from ..policy import Limits
from ..records import NAMESPACES, RECURRING, REVISITS, Ending, Place, QueueKey, Record, seen_key
from ..revisits.schedule import read_entry
from ..states import QueueState
from ..store import Archive, Await, Census, Found, SavedHost
from .live import QueueStatus, describe, stored_status
from .views import Explanation, QueueSnapshot

QUEUED = (Place.QUEUE, Place.CALENDAR)
BATCH = 256
_DORMANT = "dormant"


class CrawlQueries:
    def __init__(self, archive: Archive, wait: Await, frontier: Frontier | None = None) -> None:
        self._archive = archive
        self._wait = wait
        self._frontier = frontier

    def look(self, target: Target, then: Callable[[list[QueueSnapshot]], None]) -> None:
        def answer(census: Census) -> None:
            then(queue_snapshots(self._freshen(census), target, self._archive.clock()))

        self._archive.census(target.host, answer)

    async def queues(self, target: Target) -> list[QueueSnapshot]:
        queues: list[QueueSnapshot] = await self._wait(partial(self.look, target))
        return queues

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
        leases = self._frontier.leases if self._frontier else {}
        heads: list[Record] = []
        for key in await self._keys(target):
            browse = partial(self._archive.browse, key, Place.QUEUE, None, len(leases) + 1)
            heads += [record for record in await self._wait(browse) if record.id not in leases]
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

    async def why(self, url: str, target: Target, fingerprint: bytes) -> Explanation:
        explanation = await self._explain(url, target, fingerprint)
        entry = read_entry(self._archive, seen_key(fingerprint, RECURRING))
        return replace(
            explanation, revisit=entry.snapshot(self._archive.clock()) if entry else None
        )

    async def _explain(self, url: str, target: Target, fingerprint: bytes) -> Explanation:
        keys = [seen_key(fingerprint, namespace) for namespace in NAMESPACES]
        finds = [await self._wait(partial(self._archive.find, key)) for key in keys]
        queue = next(iter(await self.queues(target)), None)
        found: Found | None = min(filter(None, finds), key=_relevance, default=None)
        if found is None:
            return Explanation(url, "never_seen", queue=queue)
        if found.place not in QUEUED or found.record is None or queue is None:
            assert found.fate is not None
            return Explanation(url, found.fate.ending.value, found.fate.detail, queue=queue)
        return _explain_wait(url, found, found.record, queue, self._archive.clock())

    async def _keys(self, target: Target) -> list[QueueKey]:
        census: Census = await self._wait(partial(self._archive.census, target.host))
        return sorted({key for key, _ in census.counts if target.covers(key.origin)})

    def _freshen(self, census: Census) -> Census:
        """Put what the crawl has in memory in the place of what it last saved."""
        frontier, name = self._frontier, census.host.saved.name
        if frontier is None:
            return census
        if (host := frontier.cache.hosts.get(name)) is None or host.is_foreign:
            return census if frontier.store.is_shared else census._replace(is_claimed=False)
        now = frontier.clock()
        state = {**snapshots.state_of(host, now), "live": describe(host, frontier.workbench, now)}
        fresh = census.host._replace(saved=SavedHost(name, state, {}), last_queued={})
        return Census(fresh, census.counts, is_claimed=True)


def queue_snapshots(census: Census, target: Target, now: float) -> list[QueueSnapshot]:
    state = census.host.saved.state
    host = Host(target.host, HostLimiter(target.host, Limits()), now)
    snapshots.restore(host, census.host.saved, adaptive=False)
    counts: Counter[tuple[str, Place | str]] = Counter()
    for (key, place), count in census.counts.items():
        counts[key.origin, _DORMANT if is_dormant(key, place) else place] += count
    live = state.get("live", {}) if census.is_claimed else {}
    delay, concurrency, _ = state.get("pace", (None, None, None))
    found = []
    for origin in sorted(filter(target.covers, {*host.visits, *(origin for origin, _ in counts)})):
        visit = host.visits.get(origin) or host.new_visit(origin, run=1)
        queued = sum(counts[origin, place] for place in QUEUED)
        set_aside = counts[origin, Place.ASIDE]
        standing, in_memory, in_process = _standing(visit, live.get(origin), queued, set_aside, now)
        found.append(
            QueueSnapshot(
                origin=origin,
                host=host.name,
                state=standing.state,
                waits_for=None if standing.wait is Wait.NOTHING else standing.wait.value,
                due_in=standing.until - now if PAST < standing.until < NEVER else None,
                reason=visit.orders.frozen or visit.health.reason,
                broken=visit.health.broken and not visit.purged,
                queued=max(0, queued - len(in_process)),
                in_memory=in_memory,
                set_aside=set_aside,
                revisits=counts[origin, _DORMANT],
                in_process=tuple(in_process),
                last_queued=census.host.last_queued.get(origin) or visit.last_queued or None,
                last_dequeued=visit.last_dequeued or None,
                responses=visit.health.answers,
                failures=visit.health.failures,
                address=host.address,
                delay=delay,
                concurrency=concurrency,
                pages=host.pages,
                rate=fetch_rate(state),
            )
        )
    return found


def is_dormant(queue: QueueKey, place: Place) -> bool:
    return queue.group == REVISITS and place is Place.CALENDAR


def fetch_rate(state: dict[str, Any]) -> float | None:
    """A saved host's measured rate. Its first fetches need not wait, so its limits cap that."""
    delay, concurrency, rest = state.get("pace", (0, 1, 0))
    interval = max(state.get("interval", 0.0), delay, rest / concurrency)
    return 1 / interval if interval else None


def _standing(
    visit: VisitState, live: list[Any] | None, queued: int, set_aside: int, now: float
) -> tuple[QueueStatus, int, list[str]]:
    if live is None:
        return stored_status(visit, now, queued=queued, set_aside=set_aside), 0, []
    state, wait, until, in_memory, in_process = live
    if until is not None and until <= now:  # The wait has ended since it was saved.
        is_snoozed = state == QueueState.SNOOZED
        state = (QueueState.READY if queued else QueueState.EMPTY) if is_snoozed else state
        wait, until = Wait.NOTHING, None
    standing = QueueStatus(QueueState(state), Wait(wait), NEVER if until is None else until)
    return standing, in_memory, in_process


def _relevance(found: Found) -> tuple[bool, bool, bool]:
    """One URL may have been asked for in several ways. What is still to come matters most."""
    is_replaced = found.fate is not None and found.fate.ending is Ending.REPLACED
    return found.place is not Place.QUEUE, found.place is not Place.CALENDAR, is_replaced


def _explain_wait(
    url: str, found: Found, record: Record, queue: QueueSnapshot, now: float
) -> Explanation:
    explain = partial(Explanation, url, failures=record.failures, queue=queue)
    if found.place is Place.CALENDAR:
        own_wait = "its revisit interval" if record.recurs else "a wait of its own"
        return explain("queued", waits_for=own_wait, due_in=max(0.0, record.not_before - now))
    if record.url in queue.in_process:
        return explain("under_way")
    if queue.state is QueueState.PURGED and not record.queue.exempt:
        return explain(Ending.PURGED.value, queue.reason)
    ahead = max(0, found.ahead - len(queue.in_process))
    due_in = None
    if queue.state not in (QueueState.FROZEN, QueueState.INACTIVE) and (queue.rate or not ahead):
        due_in = (queue.due_in or 0.0) + ahead / (queue.rate or 1.0)
    return explain("queued", position=ahead + 1, waits_for=queue.waits_for, due_in=due_in)
