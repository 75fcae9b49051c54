"""Answers questions about a crawl, from inside it or from its store alone."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ...common.origins import Target
from ..answers import Census, Found
from ..hosts.record import HostRecord
from ..outcomes import REPLACED
from ..records import NAMESPACES, RECURRING, Place, QueueKey, Record, seen_key
from ..store import Archive, Await
from .explanation import Explanation, explain_wait
from .history import attempts_at, chain_to
from .live import LiveState
from .snapshots import QUEUED, QueueSnapshot, is_dormant, queue_snapshots

BATCH = 256


class CrawlQueries:
    def __init__(self, archive: Archive, wait: Await, live: LiveState | None = None) -> None:
        self._archive = archive
        self._wait = wait
        self._live = live
        #: Gives the priority of what is being fetched, if priorities count across hosts.
        self.level: Callable[[], int | None] = live.level if live else lambda: None
        #: Gives what is known of a recurring page, by its key.
        self.look_up_revisit: Callable[[Archive, bytes, Await], Awaitable[Any]] | None = None
        #: Each lets a feature amend the answer to ``why``.
        self.amendments: list[Callable[[Archive, Await, Explanation], Awaitable[Explanation]]] = []

    def look(self, target: Target, then: Callable[[list[QueueSnapshot]], None]) -> None:
        self._archive.census(target.host, lambda found: then(self._snapshots(found, target)))

    async def queues(self, target: Target) -> list[QueueSnapshot]:
        return await self._wait(lambda then: self.look(target, then))

    async def standing(self, name: str) -> list[QueueSnapshot]:
        """Describe a host that the crawl has yet to meet, if orders stand for it."""
        census = await self._wait(partial(self._archive.census, name))
        record = HostRecord.from_json(census.host.saved.state)
        if not (record.trouble or record.orders.snoozed_until > self._archive.clock()):
            return []
        counts = {(QueueKey(name, name), Place.QUEUE): 0}
        return queue_snapshots(record, counts, {}, Target(name), self._archive.clock())

    def in_memory(self, target: Target | None) -> list[Record]:
        queues = self._live.queues(target) if self._live else []
        return [record for queue in queues for record in queue.window()]

    async def revisit(self, fingerprint: bytes) -> Any:
        if self.look_up_revisit is None:
            return None
        key = seen_key(fingerprint, RECURRING)
        return await self.look_up_revisit(self._archive, key, self._wait)

    async def targets(self, scope: Target | None) -> AsyncIterator[Target]:
        """Yield the scope itself, or with none, every host that may have records."""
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
        """Yield the records in these places. A queue's include those that are handed out."""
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
        for amend in self.amendments:
            explanation = await amend(self._archive, self._wait, explanation)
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
        return explain_wait(url, found, found.record, queue, self._archive.clock(), self.level())

    async def _keys(self, target: Target) -> list[QueueKey]:
        census = await self._wait(partial(self._archive.census, target.host))
        return sorted({key for key, _ in census.counts if target.covers(key.origin)})

    def _snapshots(self, census: Census, target: Target) -> list[QueueSnapshot]:
        """Describe the target from the crawl's memory if it is there, or else as last saved."""
        now = self._archive.clock()
        if self._live is not None and (record := self._live.record(target.host, now)):
            return queue_snapshots(record, census.counts, {}, target, now)
        record = HostRecord.from_json(census.host.saved.state)
        if not census.is_claimed or (self._live is not None and not self._archive.is_shared):
            record.display.live = {}
        return queue_snapshots(record, census.counts, census.host.last_queued, target, now)


def _relevance(found: Found) -> tuple[bool, bool, bool]:
    """Rank the finds for a URL that was asked for in several ways. What is to come is first."""
    is_replaced = found.ending is not None and found.ending.outcome.status == REPLACED
    return found.place is not Place.QUEUE, found.place is not Place.DELAYED, is_replaced
