"""Picks the queue to fetch from next, and keeps the workbench up to date as things change."""

from collections.abc import Callable, Iterable

from ...common.containers import NEVER, PAST
from ..failures.stated import StatedWaits
from ..hosts.addresses import Addresses
from ..hosts.cache import HostCache
from ..hosts.limiters import Waiver
from ..hosts.visit_state import Host, HostLimiter, HostQueue, VisitState, WorkbenchEntry
from ..policy import Policy
from ..records import URGENT
from ..states import Wait
from ..store import Store
from .active_hosts import ActiveHosts
from .best_first import BestFirstClaims
from .bursts import Bursts
from .eligibility import Eligibility
from .gate import FetchGate
from .loader import QueueLoader
from .parking import Parking
from .waits import Ownership, Waits
from .workbench import Workbench

#: ``pick`` gives up its turn after this many batches from the store, to bound its time.
CLAIMS_PER_CALL = 4


class QueueSelector:
    """Picks queues from the workbench.

    The other parts only say what has changed. Those queues are placed again before it next matters.
    """

    def __init__(
        self,
        policy: Policy,
        store: Store,
        cache: HostCache,
        addresses: Addresses,
        loader: QueueLoader,
        eligibility: Eligibility,
        gate: FetchGate,
        ownership: Ownership,
        expects_work: Callable[[], bool],
        stated: StatedWaits,
    ) -> None:
        self._policy = policy
        self._cache = cache
        self._addresses = addresses
        self._loader = loader
        self._gate = gate
        self._ownership = ownership
        self._expects_work = expects_work
        self._changed = cache.changed_queues
        ranking = policy.ranking
        self.active_hosts = ActiveHosts(policy, cache, self.visit_changed)
        self.parking = Parking(stated, store, cache, self.visit_changed)
        self._busy = cache.busy_queues
        self.waits = Waits(self.active_hosts.has_turn, eligibility, addresses, ownership)
        self.bursts = Bursts(policy.keepalive_time, eligibility, self.waits)
        self._workbench = Workbench(eligibility, self.waits, self._prepare, cache.waiting, ranking)
        self.best_first: BestFirstClaims | None = None
        if ranking is not None:
            self.best_first = BestFirstClaims(ranking, store, cache, self._best_score)
        #: With a ranking, the priority of the request that was picked last.
        self.level: int | None = None
        #: Queues that have records and are expected to fetch them.
        self._working: set[HostQueue] = set()
        #: Queues that will fetch theirs when no others are left.
        self._deferred: set[HostQueue] = set()

    def __bool__(self) -> bool:
        return bool(self._working or self._deferred or self._cache.has_waiting_hosts)

    @property
    def working_queues(self) -> int:
        return len(self._working)

    def is_served(self, queue: HostQueue) -> bool:
        """Whether the queue will be fetched from, and waits for no order and no turn."""
        return queue in self._working and self.active_hosts.has_turn(queue.visit)

    def pick(self, now: float, *, leases_open: bool) -> tuple[HostQueue, Waiver | None] | None:
        """Return a queue whose first record is to be fetched or refused now."""
        claims = 0
        if self._busy:
            self._place_busy(now)
        while True:
            if self.best_first:
                self._workbench.best_score(now)
            due = self._workbench.next_due()
            claim = self._next_claim(now)
            if self.active_hosts.has_inactive and self._can_activate(now, leases_open=leases_open):
                self._activate(now)
            elif self._policy.keepalive_time and self.bursts.next_due() <= now:
                if (burst := self.bursts.step(now)) is not None:
                    self._workbench.remove(burst[0], now)
                    return burst
            elif claim <= now and claim < due and claims < CLAIMS_PER_CALL:
                claims += 1
                self._claim(now)
            elif due > now:
                return None
            elif (queue := self._workbench.step(now)) is not None:
                if self.best_first and (best := queue.best_priority()) < URGENT:
                    self.level = int(best) + queue.visit.host.priority
                return queue, None

    def next_due(self, now: float, *, leases_open: bool) -> float:
        if self._busy or self._can_activate(now, leases_open=leases_open):
            return PAST
        return min(self._workbench.next_due(), self.bursts.next_due(), self._next_claim(now))

    def settle(self, now: float) -> None:
        """Refill the queues that have changed, and put each where it now belongs."""
        while self._changed:
            queues = list(self._changed)
            self._changed.clear()
            for queue in queues:
                self._place(queue, now)
        self._cache.shed_idle(now)

    def advance(self, now: float) -> None:
        """Place the changed queues, and bring in parked and better hosts that are due.

        A better host is claimed and looked up even while nobody asks for a request.
        """
        if self.parking.hosts:
            self.parking.advance(now)
        self.settle(now)
        if self.best_first:
            self.best_first.advance(now)
            self.settle(now)
            while self.active_hosts.has_hosts_awaiting_turn and self.active_hosts.has_room:
                self._activate(now)

    def next_event(self) -> float:
        better_host = self.best_first.next_event() if self.best_first else NEVER
        return min(better_host, self.parking.hosts.first_time())

    def visit_changed(self, visit: VisitState) -> None:
        if visit.purged:
            self._loader.hasten(visit.host.name, visit.origin)
        self._changed.update(dict.fromkeys(visit.queues.values()))
        self.host_changed(visit.host)
        self._gate.recheck()

    def host_changed(self, host: Host) -> None:
        """Have the host's blocked queues placed again, after an event that may free them."""
        if host.blocked:
            self._changed |= host.blocked
        self._cache.changed(host)

    def limiters_changed(
        self, limiters: Iterable[HostLimiter], entries: Iterable[WorkbenchEntry | None], now: float
    ) -> None:
        for limiter in limiters:
            self._workbench.review_limiter(limiter, now)
        for entry in entries:
            if entry is not None and entry.parked:
                self._workbench.place_entry(entry)

    def _prepare(self, queue: HostQueue, now: float) -> float:
        """Ask for the turn, look-up or claim that the queue lacks. Return when its waits end."""
        host = queue.visit.host
        head = queue.head()
        assert head is not None
        while True:
            until, wait = self.waits.own_wait(queue, now)
            if until < NEVER:
                return until
            if wait is Wait.TURN:
                self.active_hosts.enrol(queue.visit)
            if not (
                (wait is Wait.LOOKUP and self._addresses.settle(host, now, proxied=head.proxied))
                or (wait is Wait.HANDOVER and self._ownership.settle(host))
            ):
                return until

    def _place_busy(self, now: float) -> None:
        """Keep the busy queues ready, with few checks. A new wait is noticed at their turn."""
        for queue in self._busy:
            if not self._workbench.keep_ready(queue, now):
                self._changed[queue] = None
            elif queue.stored:
                self._loader.refill(queue)
        self._busy.clear()
        if self._changed:
            self.settle(now)

    def _place(self, queue: HostQueue, now: float) -> None:
        visit = queue.visit
        in_use = visit.queues.get(queue.key) is queue
        self._busy.pop(queue, None)
        self._working.discard(queue)
        self._deferred.discard(queue)
        if in_use and len(queue) and not visit.orders.frozen:
            if not self.parking.is_parked(queue, now):
                if visit.orders.deferred:
                    self._deferred.add(queue)
                else:
                    self._working.add(queue)
            self._loader.refill(queue)
            self._changed.pop(queue, None)  # A store that answered at once has marked it.
            self._workbench.place(queue, now)
        else:
            self._workbench.remove(queue, now)
            if in_use and not (len(queue) or queue.leased or queue.loading or visit.host.held):
                self._cache.drop_queue(queue, now)
        self.bursts.place(queue, now)
        self.active_hosts.review(visit.host, now)

    def _next_claim(self, now: float) -> float:
        if self._cache.waiting.first_due == NEVER:
            return NEVER
        # Hosts that would only wait for their turn are better left in the store.
        saves_memory = self._policy.footprint.host_bytes is not None
        if (
            saves_memory
            and self.active_hosts.has_hosts_awaiting_turn
            and not self.active_hosts.has_room
        ):
            return NEVER
        claim = self._cache.next_claim(now)
        if claim <= now and self.best_first and not self.best_first.allows_claim(now):
            return NEVER
        return claim

    def _best_score(self, now: float) -> float:
        if self.active_hosts.has_hosts_awaiting_turn and not self.active_hosts.has_room:
            return self.active_hosts.best_awaiting_turn()
        return self._workbench.best_score(now)

    def _claim(self, now: float) -> None:
        self._cache.claim_due(now, self.best_first.claim if self.best_first else None)
        if not self._policy.max_active_hosts:
            # They would get their turn at once, and this spares placing them twice.
            for queue in self._changed:
                queue.visit.active = not (queue.visit.orders.deferred or queue.visit.orders.frozen)
        self.settle(now)

    def _can_activate(self, now: float, *, leases_open: bool) -> bool:
        if self.active_hosts.has_hosts_awaiting_turn:
            return self.active_hosts.has_room
        return self.active_hosts.has_deferred and not (
            self._working
            or leases_open
            or self._expects_work()
            or self._loader.unanswered
            # If they fill the memory, the waiting hosts may be more of them, and never run out.
            or (self._cache.is_claiming(now) and not self._cache.waiting.is_full(now))
        )

    def _activate(self, now: float) -> None:
        if self.active_hosts.has_hosts_awaiting_turn:
            self.active_hosts.give_turns()
        else:
            self.active_hosts.activate_deferred()
        self.settle(now)
