"""Keeps each lane in its place, and picks the one that is next."""

from __future__ import annotations

from ..containers import NEVER, PAST
from ..hosts.cache import HostCache
from ..hosts.window import HostQueue
from ..lease import Waiver
from ..policy import Policy
from .active_hosts import ActiveHosts
from .bursts import Bursts
from .loader import QueueLoader
from .workbench import Workbench

#: ``pick`` gives up its turn after this many batches from the store, to bound its time.
CLAIMS_PER_CALL = 4


class QueueSelector:
    """Others only put a lane among the ``changed``. It is placed again before it next matters."""

    def __init__(
        self,
        policy: Policy,
        changed: dict[HostQueue, None],
        cache: HostCache,
        backlog: QueueLoader,
        active_hosts: ActiveHosts,
        workbench: Workbench,
        bursts: Bursts,
    ) -> None:
        self._policy = policy
        self._changed = changed
        self._cache = cache
        self._loader = backlog
        self._active_hosts = active_hosts
        self._workbench = workbench
        self._bursts = bursts
        #: Lanes that have records and are expected to fetch them.
        self._working: set[HostQueue] = set()
        #: Lanes that will fetch theirs when no others are left.
        self._deferred: set[HostQueue] = set()

    def __bool__(self) -> bool:
        return bool(self._working or self._deferred or self._cache.has_hosts_in_line)

    def pick(self, now: float, *, leases_open: bool) -> tuple[HostQueue, Waiver | None] | None:
        """A lane whose first record is to be fetched or refused now."""
        claims = 0
        while True:
            due, claim = self._workbench.next_due(), self._next_claim()
            if self._can_activate(now, leases_open=leases_open):
                self._activate(now)
            elif self._bursts.next_due() <= now:
                if (burst := self._bursts.step(now)) is not None:
                    return burst
            elif claim <= now and claim < due and claims < CLAIMS_PER_CALL:
                claims += 1
                self._claim(now)
            elif due > now:
                return None
            elif (lane := self._workbench.step(now)) is not None:
                return lane, None

    def next_due(self, now: float, *, leases_open: bool) -> float:
        if self._can_activate(now, leases_open=leases_open):
            return PAST
        return min(self._workbench.next_due(), self._bursts.next_due(), self._next_claim())

    def settle(self, now: float) -> None:
        """Refill the lanes that have changed, and put each where it now belongs."""
        while self._changed:
            lanes = list(self._changed)
            self._changed.clear()
            for lane in lanes:
                self._place(lane, now)
        self._cache.shed_idle(now)

    def _place(self, lane: HostQueue, now: float) -> None:
        visit = lane.visit
        in_use = visit.lanes.get(lane.key) is lane
        self._working.discard(lane)
        self._deferred.discard(lane)
        if in_use and len(lane) and not visit.orders.frozen:
            (self._deferred if visit.orders.deferred else self._working).add(lane)
            self._loader.refill(lane)
            self._changed.pop(lane, None)  # A store that answered at once has marked it.
            self._workbench.place(lane, now)
        else:
            self._workbench.remove(lane, now)
            if in_use and not (len(lane) or lane.leased or lane.loading or visit.host.held):
                self._cache.drop_queue(lane, now)
        self._bursts.place(lane, now)
        self._active_hosts.review(visit.host, now)

    def _next_claim(self) -> float:
        # Hosts that would only wait for their turn are better left in the store.
        saves_memory = self._policy.footprint.host_bytes is not None
        if (
            saves_memory
            and self._active_hosts.has_waiting_hosts
            and not self._active_hosts.has_room
        ):
            return NEVER
        return self._cache.next_claim()

    def _claim(self, now: float) -> None:
        self._cache.claim_due(now)
        if not self._policy.max_active_hosts:
            # They would get their turn at once, and this spares placing them twice.
            for lane in self._changed:
                lane.visit.active = not (lane.visit.orders.deferred or lane.visit.orders.frozen)
        self.settle(now)

    def _can_activate(self, now: float, *, leases_open: bool) -> bool:
        if self._active_hosts.has_waiting_hosts:
            return self._active_hosts.has_room
        return self._active_hosts.has_deferred and not (
            self._working
            or leases_open
            or self._loader.unanswered
            # If they fill the memory, the line may be more of them, and would never be empty.
            or (self._cache.is_claiming(now) and not self._cache.is_full(now))
        )

    def _activate(self, now: float) -> None:
        if self._active_hosts.has_waiting_hosts:
            self._active_hosts.activate_waiting()
        else:
            self._active_hosts.activate_deferred()
        self.settle(now)
