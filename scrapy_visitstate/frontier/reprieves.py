"""Gives a visit state that was purged for its failures another try within the run."""

from dataclasses import dataclass

from .hosts.cache import HostCache
from .hosts.visit_state import Host, HostQueue, VisitState
from .orders.controls import HostControls
from .records import REVISITS
from .scheduling.loader import QueueLoader
from .scheduling.selector import QueueSelector
from .store import RowKey, Store


@dataclass(eq=False, repr=False)
class Reprieves:
    """A purged site is tried again for a request that an errback repeats, or a new revisit."""

    _store: Store
    _cache: HostCache
    _loader: QueueLoader
    _selector: QueueSelector
    _controls: HostControls

    def consider(self, queue: HostQueue, now: float) -> bool:
        """Reprieve a purged queue's visit state, if its first record is a reason to.

        Return False if that record is to be refused. Otherwise the queue will be picked again.
        """
        visit = queue.visit
        head = queue.head()
        if visit.health.purged_by_order or head is None:
            return False
        if head.is_asked_again and now >= visit.health.not_before:
            self._reprieve(visit)
            return True
        if queue.key.group != REVISITS:
            return False
        rows = self._loader.recurrence.rows_of(head.key)
        if not all(map(self._store.is_loaded, rows)):
            self._hold_until_loaded(visit.host, rows)
            return True
        opens = self._loader.recurrence.opens(head.key)
        if opens is None or opens <= visit.health.purged_at:
            return False
        self._reprieve(visit)
        return True

    def _hold_until_loaded(self, host: Host, rows: list[RowKey]) -> None:
        def loaded(_: None) -> None:
            self._store.unload_rows(rows)  # They stay at hand until the next commit.
            self._controls.release(host)

        self._controls.hold(host)
        self._store.load_rows(rows, loaded)

    def _reprieve(self, visit: VisitState) -> None:
        self._cache.reprieve(visit)
        self._selector.visit_changed(visit)
