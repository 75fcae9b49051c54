"""Which visit states are active, and whose turn it is next."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

from ..hosts.cache import HostCache, can_unload
from ..hosts.visit_state import Host, VisitState
from ..policy import Policy


class ActiveHosts:
    """Activates visit states as they get work, within the limit on active hosts.

    A host keeps its place until it has had its share or has nothing that it may fetch, and then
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
        #: With a limit, what is left of the share of each host that has a place.
        self._places: dict[Host, int] = {}
        self._waiting: OrderedDict[Host, None] = OrderedDict()
        self._deferred: dict[VisitState, None] = {}
        #: Whether more work is on its way, which deferred visit states must wait for too.
        self.expects_work: Callable[[], bool] = lambda: False
        cache.on_release.append(self._forget)

    @property
    def has_room(self) -> bool:
        return not self._limit or len(self._places) < self._limit

    @property
    def has_waiting_hosts(self) -> bool:
        return bool(self._waiting)

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred) and not self.expects_work()

    def admits(self, visit: VisitState) -> bool:
        """Whether the visit state is active. If not, it waits for its turn from now on."""
        host = visit.host
        if visit.orders.deferred:
            self._deferred[visit] = None
        elif self._places.get(host, 0) > 0:
            visit.active = True
        elif self._limit or not visit.active:
            visit.active = False
            if host not in self._places:
                self._waiting[host] = None
        return visit.active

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
        """Give these visit states of one host a place, even if none is free."""
        for visit in visits:
            visit.active, visit.orders.deferred = True, False
            self._deferred.pop(visit, None)
            self._waiting.pop(visit.host, None)
            if self._limit:
                self._places[visit.host] = self._share
            self._visit_changed(visit)

    def deactivate(self, visit: VisitState) -> None:
        """Have it wait for a new turn."""
        visit.active = False
        if visit.host in self._places:
            self._places[visit.host] = 0
            for sibling in visit.host.visits.values():
                self._visit_changed(sibling)

    def spend(self, host: Host, now: float) -> None:
        if host not in self._places:
            return
        self._places[host] -= 1
        if self._places[host] <= 0:
            if self._waiting or self._cache.line_due <= now:
                for visit in host.visits.values():
                    self._visit_changed(visit)
            else:
                self._places[host] = self._share

    def review(self, host: Host, now: float) -> None:
        """Take the host's place back if it has no more use for it, or no more right to it."""
        if host not in self._places or host.leases:
            return
        if self._places[host] > 0 and any(_may_fetch(visit, now) for visit in host.visits.values()):
            return
        del self._places[host]
        # Left in memory, it would pass the hosts that are in line in the store.
        if self._saves_memory and host.lanes and self._cache.line_due <= now and can_unload(host):
            self._cache.unload(host, now)
        else:
            for visit in host.visits.values():
                self._visit_changed(visit)

    def _forget(self, host: Host) -> None:
        self._places.pop(host, None)
        self._waiting.pop(host, None)
        for visit in host.visits.values():
            self._deferred.pop(visit, None)


def _may_fetch(visit: VisitState, now: float) -> bool:
    return (
        not (visit.orders.frozen or visit.orders.deferred or visit.purged)
        and visit.asleep_until()[0] <= now
        and any(len(lane) and not lane.key.exempt for lane in visit.lanes.values())
    )
