"""The frontier: a request's way from arrival to its end."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from .containers import NEVER, PAST
from .events import Event
from .failures.handler import Attempts, FailureHandler, FetchResult, RetryDecision
from .failures.outage import OutageGuard
from .hosts.addresses import Addresses
from .hosts.cache import HostCache
from .hosts.visit_state import Host, VisitState
from .hosts.window import HostQueue
from .lease import Lease, Purpose, Stage
from .policy import Policy
from .records import REVISITS, Ending, Fate, Record
from .revisits.schedule import RevisitSchedule
from .scheduling.active_hosts import ActiveHosts
from .scheduling.budgets import Budgets
from .scheduling.bursts import Bursts
from .scheduling.eligibility import Eligibility, RulesCheck
from .scheduling.gate import FetchGate
from .scheduling.loader import QueueLoader
from .scheduling.selector import QueueSelector
from .scheduling.workbench import Workbench
from .status.live import describe
from .store import Store


class Frontier:
    """Drive it so: ``add`` → ``next_lease`` → ``try_start`` → ``fetched`` → ``finish``.

    After any call, and after a late answer from the store, act on ``events``. Call ``advance`` at
    ``next_event()``, and ``next_lease`` at ``next_due()``.
    """

    def __init__(
        self,
        policy: Policy,
        store: Store,
        clock: Callable[[], float],
        allows: RulesCheck,
        rng: random.Random | None = None,
    ) -> None:
        self.policy = policy
        self.store = store
        self.clock = clock
        self.events: deque[Event] = deque()
        emit = self.events.append
        self._changed_lanes: dict[HostQueue, None] = {}
        #: The leases that came from the queues, by the id of their record.
        self.leases: dict[int, Lease] = {}
        #: Counts the keys taken out of the seen set, for those who cache what is in it.
        self.forgotten = 0
        #: Whether to hand out nothing for now, for a reason that is the caller's.
        self.is_paused: Callable[[], bool] = lambda: False
        self.screen = Eligibility(policy, allows, Budgets(store))
        self.addresses = Addresses(policy, emit, store.quiet_since)
        self.guard = OutageGuard(policy.patience, policy.max_retry_wait, emit)
        self.judge = FailureHandler(policy, self.guard, emit, store.counters, store.run, clock())
        self.cache = HostCache(
            policy, store, self.addresses, self.screen, clock, self.queue_changed
        )
        self.backlog = QueueLoader(policy, store, self.cache, emit, self.queue_changed, clock())
        self.revisits = RevisitSchedule(policy.revisits, store)
        self.active_hosts = ActiveHosts(policy, self.cache, self.visit_changed)
        self.workbench = Workbench(self.screen, self.addresses, self.active_hosts)
        self.bursts = Bursts(policy.keepalive_time, self.screen, self.workbench)
        self._lineup = QueueSelector(
            policy,
            self._changed_lanes,
            self.cache,
            self.backlog,
            self.active_hosts,
            self.workbench,
            self.bursts,
        )
        self.door = FetchGate(policy, self.addresses, self.screen, emit, rng or random.Random())

    @property
    def queued(self) -> int:
        """The number of requests that have not been handed out, less revisits that are not due."""
        return self.store.unfinished - self.store.counters["dormant"] - len(self.leases)

    def add(self, record: Record) -> None:
        """Queue the record, unless a ``Duplicate`` event says otherwise."""
        self.backlog.add(record, self.clock())

    def next_lease(self) -> Lease | None:
        """Hand out a request that may start now or is refused, or a robots.txt to fetch."""
        now = self.advance()
        if self._is_held():
            return None
        while (picked := self._lineup.pick(now, leases_open=bool(self.leases))) is not None:
            lane, waiver = picked
            if not self._reprieves(lane, now):
                self.guard.probe_allowed = False
                lease = self._hand_out(lane, now)
                lease.waiver = waiver
                return lease
        return None

    def lease_direct(
        self, record: Record, then: Callable[[Lease], None], purpose: Purpose = Purpose.PAGE
    ) -> None:
        """Pass ``then`` a lease for a download that does not come through the queues."""
        record.spends = False

        def lease_on(host: Host) -> None:
            then(self._lease(record, self.cache.visit(host, record.queue.origin), purpose))

        self.cache.with_host(record.queue.host, lease_on)

    def begin_robots(self, visit: VisitState, record: Record) -> Lease:
        visit.fetching_robots = True
        return self._lease(record, visit, Purpose.ROBOTS)

    def try_start(self, lease: Lease, slot: str = "") -> bool:
        """Ask to start the download; ``slot`` is a download slot that was chosen on the way.

        Return True if it has started or now has a refusal. If not, wait for a ``GateOpened``.
        """
        if slot and lease.limiters and slot != lease.limiters[0].key:
            lease.limiters += (self.cache.limiters.acquire(slot),)
        now = self.advance()
        passed = self.door.try_start(lease, now)
        if passed:
            self._slots_changed(lease, now)
        return passed

    def fetched(
        self, lease: Lease, outcome: FetchResult, attempts: Attempts
    ) -> RetryDecision | None:
        """End the download. If it failed, return what is to become of the request."""
        now, visit = self.clock(), lease.visit
        was_healthy, was_purged = not visit.health.broken, visit.purged
        self.door.leave(lease, now)
        decision = self.judge.fetched(lease, outcome, attempts, now)
        if outcome.rule is not None or not outcome.responded:
            visit.waivers.clear()
        elif not outcome.connection_closed and self.bursts.extend(lease, now):
            self.visit_changed(visit)
        if not was_healthy or visit.purged != was_purged:
            self.visit_changed(visit)
        self._slots_changed(lease, now)
        return decision

    def refund(self, lease: Lease, *, answered: bool = False) -> None:
        """Free the slots of a lease that will not be downloaded, such as a cache hit."""
        if lease.stage is not Stage.RELEASED:
            now = self.clock()
            lease.visit.proven |= answered and not lease.exempt
            self.door.leave(lease, now)
            self._slots_changed(lease, now)

    def robots_fetched(self, lease: Lease, rules: bytes, crawl_delay: float) -> None:
        self.screen.set_rules(lease.visit, rules, crawl_delay, self.clock())
        self.cache.weigh(lease.visit.host)

    def robots_failed(self, lease: Lease, detail: str) -> None:
        if not (lease.visit.purged or lease.refusal):
            self.judge.robots_failed(lease, detail, self.clock())

    def finish(self, lease: Lease, fate: Fate | None = None) -> None:
        """Close the lease. One from a queue needs the fate of its record."""
        self.refund(lease)
        now, visit = self.clock(), lease.visit
        if lease.lane is not None and fate is not None:
            del lease.lane.leased[lease.record.id]
            del self.leases[lease.record.id]
            self._retire(lease.record, fate, visit)
            self.store.counters[fate.ending.value] += 1
            self.queue_changed(lease.lane)
        if lease.purpose is Purpose.ROBOTS:
            visit.fetching_robots = False
            self.visit_changed(visit)
        for limiter in lease.limiters:
            self.cache.limiters.release(limiter, now)
        self.cache.changed(visit.host)
        self.cache.unpin(visit.host)
        self.active_hosts.review(visit.host, now)

    def resolved(self, name: str, addresses: Sequence[str]) -> None:
        self.addresses.lookups.remove(name)
        if (host := self.cache.hosts.get(name)) is not None:
            self.addresses.resolved(host, addresses, self.clock())
            self._host_changed(host)
            self.door.recheck()

    def adapt_delay(self, lease: Lease, delay: float) -> None:
        """Take over the delay that something like AutoThrottle has set for the lease's slot."""
        limiter = lease.limiters[-1]
        limiter.delay = max(delay, limiter.limits.least_delay)
        self.workbench.place_limiter(limiter, self.clock())
        self.door.recheck()

    def adapt_concurrency(self, lease: Lease, concurrency: int) -> None:
        limiter = lease.limiters[-1]
        limiter.concurrency = min(concurrency, limiter.limits.most_concurrency or concurrency)
        self.workbench.place_limiter(limiter, self.clock())
        self.door.recheck()

    def advance(self) -> float:
        """Do all that is due but hand out requests. Return the time."""
        now = self.clock()
        self.guard.advance(now)
        for lease in self.door.advance(now):
            self._slots_changed(lease, now)
        self.backlog.promote(now)
        self._lineup.settle(now)
        return now

    def next_event(self) -> float:
        if self._changed_lanes:
            return PAST
        return min(self.guard.next_round, self.door.next_check, self.backlog.calendar_due)

    def next_due(self) -> float:
        """When ``next_lease`` may next have something. Valid after ``advance``."""
        if self._is_held():
            return NEVER
        return self._lineup.next_due(self.clock(), leases_open=bool(self.leases))

    def has_work(self) -> bool:
        self._lineup.settle(self.clock())
        backlog = self.backlog
        return bool(self._lineup or self.door or backlog.unanswered or backlog.calendar_due < NEVER)

    def save(self) -> None:
        """Give the store all that it needs for a commit."""
        now = self.clock()
        self.cache.save(now, lambda host: describe(host, self.workbench, now))

    def queue_changed(self, lane: HostQueue) -> None:
        self._changed_lanes[lane] = None

    def visit_changed(self, visit: VisitState) -> None:
        if visit.purged:
            self.backlog.hasten(visit.host.name, visit.origin)
        for lane in visit.lanes.values():
            self.queue_changed(lane)
        self._host_changed(visit.host)
        self.door.recheck()

    def _retire(self, record: Record, fate: Fate, visit: VisitState) -> None:
        if fate.ending is Ending.PURGED and fate.shelf and self.store.durable and not visit.purged:
            # It was revived while this record's errback ran, and the shelf has been emptied.
            self.store.finish(record, fate._replace(shelf=None))
            self.add(replace(record, id=self.store.new_id(), unique=False))
        else:
            self.store.finish(record, fate)

    def _host_changed(self, host: Host) -> None:
        self._changed_lanes.update(host.blocked)
        self.cache.changed(host)

    def _slots_changed(self, lease: Lease, now: float) -> None:
        for limiter in lease.limiters:
            self.workbench.place_limiter(limiter, now)
        for entry in {lease.reserved_entry, lease.entry}:
            if entry is not None:
                self.workbench.place_entry(entry)
        if lease.is_probe and lease.stage is Stage.RELEASED:
            self.visit_changed(lease.visit)
        self._host_changed(lease.visit.host)

    def _is_held(self) -> bool:
        return (self.guard.declared and not self.guard.probe_allowed) or self.is_paused()

    def _reprieves(self, lane: HostQueue, now: float) -> bool:
        """Try a purged visit state again if the lane's revisit has fallen due since the purge."""
        visit, head = lane.visit, lane.head()
        if not visit.purged or visit.health.purged_by_order or head is None:
            return False
        entry = self.revisits.get(head.key) if lane.key.group == REVISITS else None
        if entry is None or entry.due <= visit.health.purged_at:
            return False
        self.cache.reprieve(visit)
        self.visit_changed(visit)
        self._lineup.settle(now)
        return True

    def _hand_out(self, lane: HostQueue, now: float) -> Lease:
        visit, record = lane.visit, lane.head()
        assert record is not None
        self.queue_changed(lane)
        is_refused = self.screen.refusal(visit, record, now) is not None
        if visit.health.broken and not is_refused:
            probe = lane.least_tried()
            record = record if self.screen.needs_robots(visit, probe, now) else probe
        if not is_refused and self.screen.needs_robots(visit, record, now):
            lease = self.begin_robots(visit, record)
            if not lane.key.exempt:
                self.door.reserve(lease)
            return lease
        lane.take(record)
        lease = self.leases[record.id] = self._lease(record, visit, Purpose.PAGE)
        lease.lane = lane
        visit.last_dequeued = record.url
        lease.refusal = self.screen.admit(visit, record, now)
        if lease.refusal is None:
            self.door.reserve(lease)
            self.active_hosts.spend(visit.host, now)
        return lease

    def _lease(self, record: Record, visit: VisitState, purpose: Purpose) -> Lease:
        queue = record.queue
        self.cache.pin(visit.host, self.clock())
        if queue.exempt and purpose is Purpose.PAGE:
            return Lease(record, visit, (), purpose)
        limiter = self.cache.limiters.acquire(queue.slot or queue.host)
        return Lease(record, visit, (limiter,), purpose)
