"""Limits how many hosts are crawled at once, and lets the others take turns."""

from collections import OrderedDict
from collections.abc import Callable

from ..hosts.cache import HostCache, can_unload
from ..hosts.visit_state import Host, VisitState
from ..policy import Policy
from .waits import sleep_of


class ActiveHosts:
    """Activates visit states as they get work, within the limit on active hosts.

    A host stays active until it has had its share or has nothing that it may fetch, and then
    until its last lease ends.
    """

    def __init__(
        self, policy: Policy, cache: HostCache, visit_changed: Callable[[VisitState], None]
    ) -> None:
        self._limit = policy.max_active_hosts
        self._share = policy.active_share
        self._saves_memory = policy.footprint.host_bytes is not None
        self._cache = cache
        self._visit_changed = visit_changed
        #: With a limit, what is left of the share of each active host.
        self._shares: dict[Host, int] = {}
        self._waiting: OrderedDict[Host, None] = OrderedDict()
        self._deferred: dict[VisitState, None] = {}
        cache.released.add(self._forget)

    @property
    def has_room(self) -> bool:
        return not self._limit or len(self._shares) < self._limit

    @property
    def has_waiting_hosts(self) -> bool:
        return bool(self._waiting)

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def has_turn(self, visit: VisitState) -> bool:
        if self._limit and not visit.orders.deferred:
            return self._shares.get(visit.host, 0) > 0
        return visit.active

    def enrol(self, visit: VisitState) -> None:
        """Have a visit state wait for its turn."""
        visit.active = False
        if visit.orders.deferred:
            self._deferred[visit] = None
        elif visit.host not in self._shares:
            self._waiting[visit.host] = None

    def activate_waiting(self) -> None:
        while self._waiting and self.has_room:
            host = next(iter(self._waiting))
            self.activate(*(visit for visit in host.visits.values() if not visit.orders.deferred))
            self._waiting.pop(host, None)

    def activate_deferred(self) -> None:
        for visit in self._deferred:
            visit.orders.deferred = visit.host.orders.deferred = False
            self._visit_changed(visit)
        self._deferred.clear()

    def activate(self, *visits: VisitState) -> None:
        """Make these visit states of one host active, even beyond the limit."""
        for visit in visits:
            visit.active, visit.orders.deferred = True, False
            self._deferred.pop(visit, None)
            self._waiting.pop(visit.host, None)
            if self._limit:
                self._shares[visit.host] = self._share
            self._visit_changed(visit)

    def deactivate(self, visit: VisitState) -> None:
        """Have it wait for a new turn."""
        visit.active = False
        if visit.host in self._shares:
            self._shares[visit.host] = 0
            for sibling in visit.host.visits.values():
                self._visit_changed(sibling)

    def spend(self, visit: VisitState, now: float) -> None:
        if (host := visit.host) not in self._shares:
            return
        visit.active = True
        self._shares[host] -= 1
        if self._shares[host] <= 0:
            if self._waiting or self._cache.line.line_due <= now:
                for visit in host.visits.values():
                    self._visit_changed(visit)
            else:
                self._shares[host] = self._share

    def review(self, host: Host, now: float) -> None:
        """End the host's turn if it has had its share, or has nothing that it may fetch."""
        if host not in self._shares or host.leases:
            return
        if self._shares[host] > 0 and any(_may_fetch(visit, now) for visit in host.visits.values()):
            return
        del self._shares[host]
        # Left in memory, it would pass the hosts that are in line in the store.
        has_rivals = self._saves_memory and self._cache.line.line_due <= now
        if has_rivals and host.queue_count and can_unload(host):
            self._cache.unload(host, now)
        else:
            for visit in host.visits.values():
                self._visit_changed(visit)

    def _forget(self, host: Host) -> None:
        self._shares.pop(host, None)
        self._waiting.pop(host, None)
        for visit in host.visits.values():
            self._deferred.pop(visit, None)


def _may_fetch(visit: VisitState, now: float) -> bool:
    return (
        not (visit.orders.frozen or visit.orders.deferred or visit.purged)
        and sleep_of(visit)[0] <= now
        and any(len(queue) and not queue.key.exempt for queue in visit.queues.values())
    )
