"""Brings back the hosts that have parked queues, when their waits end and in each new run."""

from collections.abc import Callable

from ...common.containers import PAST, KeyedHeap
from ..failures.stated import StatedWaits
from ..hosts.cache import HostCache
from ..hosts.visit_state import Host, HostQueue, VisitState
from ..hosts.waiting import CLAIM_BATCH
from ..store import Store

#: Names the parked hosts that are in the store. They are never due there, or no run could end.
TABLE = "parked_hosts"


class Parking:
    def __init__(
        self,
        waits: StatedWaits,
        store: Store,
        cache: HostCache,
        visit_changed: Callable[[VisitState], None],
    ) -> None:
        self._waits = waits
        self._store = store
        self._cache = cache
        self._visit_changed = visit_changed
        #: The names of hosts, by when they are to be looked at again.
        self.hosts: KeyedHeap[str] = KeyedHeap()
        self._is_reading = False
        cache.released.add(self._released)

    def is_parked(self, queue: HostQueue, now: float) -> bool:
        """Return whether the queue is parked, and if so, schedule its host's return."""
        until = self._waits.parked_until(queue)
        name = queue.visit.host.name
        if until <= now or self._waits.has_run_out:
            return False
        self.hosts.put(name, min(until, self.hosts.key(name)) if name in self.hosts else until)
        return True

    def has_work(self, now: float) -> bool:
        return self._is_reading or self.hosts.first_time() <= now

    def recall(self, start: str = "") -> None:
        """Look at the hosts that earlier runs have left."""

        def read(rows: list[tuple[str, str]]) -> None:
            self._is_reading = False
            for name, _ in rows:
                self.hosts.put(name, PAST)
            if rows:
                self.recall(rows[-1][0] + "\0")

        self._is_reading = True
        self._store.list_rows(TABLE, start, 10_000, read)

    def look_at_all(self) -> None:
        for name in list(self.hosts):
            self.hosts.put(name, PAST)

    def advance(self, now: float) -> None:
        for _ in range(CLAIM_BATCH):
            if self.hosts.first_time() > now:
                return
            name = self.hosts.first()
            self.hosts.discard(name)
            self._cache.with_host(name, self._look_at)

    def _look_at(self, host: Host) -> None:
        if not host.is_foreign:
            self._store.write_row(TABLE, host.name, None)
            for visit in host.visits.values():
                self._visit_changed(visit)

    def _released(self, host: Host) -> None:
        if host.name in self.hosts:
            self._store.write_row(TABLE, host.name, "true")
