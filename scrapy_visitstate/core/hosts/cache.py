"""Which hosts are in memory."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..containers import NEVER, PAST
from ..origins import Target
from ..policy import Limits, Policy
from ..records import QueueKey
from ..scheduling.eligibility import Eligibility
from ..store import ClaimedHost, Store
from . import record as snapshots
from .addresses import Addresses
from .limiters import HostLimiter, LimiterPool
from .visit_state import Host, VisitState
from .window import HostQueue

#: Hosts are claimed from the store this many at a time, and no more while as many await a look-up.
CLAIM_BATCH = 64
#: About what a host takes in memory with its visit state, lane and gates, as measured.
HOST_BYTES = 5000
#: When memory is full, a host that has fetched nothing for this long gives way to one in line.
STALE_AFTER = 30.0
#: A host whose guest is still in use goes back in line for this long.
GUEST_WAIT = 0.5


class HostCache:
    """Claims hosts from the store as they are needed, and gives them back to stay in bounds."""

    def __init__(
        self,
        policy: Policy,
        store: Store,
        addresses: Addresses,
        screen: Eligibility,
        clock: Callable[[], float],
        queue_changed: Callable[[HostQueue], None],
    ) -> None:
        self._policy = policy
        self._store = store
        self._addresses = addresses
        self._eligibility = screen
        self._clock = clock
        self._queue_changed = queue_changed
        #: Least recently used first.
        self.hosts: OrderedDict[str, Host] = OrderedDict()
        self.limiters = LimiterPool(
            lambda key: HostLimiter(key, policy.slot_limits(key)), store.quiet_since
        )
        self._no_limiter = HostLimiter("", Limits(concurrency=2**31))
        self._idle: OrderedDict[Host, None] = OrderedDict()
        self._unsaved: set[Host] = set()
        self._wanted: dict[str, list[Callable[[Host], None]]] = {}
        self._weights: dict[Host, int] = {}
        self._bytes = 0
        #: When the first of the hosts in line is due.
        self.line_due = PAST
        self._last_claim = PAST
        self._full_until = PAST
        self._claiming = False
        self.lanes = 0
        self.on_claim: list[Callable[[Host, ClaimedHost], None]] = []
        self.on_release: list[Callable[[Host], None]] = []

    @property
    def has_hosts_in_line(self) -> bool:
        return self.line_due < NEVER or self._claiming or bool(self._wanted)

    def is_claiming(self, now: float) -> bool:
        """Whether hosts are on their way into memory, or are due to be."""
        return self._claiming or self.line_due <= now

    def is_full(self, now: float) -> bool:
        """Whether a host in line has lately found no room."""
        return now < self._full_until + 1.0

    @property
    def has_changes(self) -> bool:
        return bool(self._unsaved)

    def queues_of(self, target: Target | None = None) -> list[HostQueue]:
        """The lanes in memory."""
        hosts = self.hosts
        chosen = hosts.values() if target is None else filter(None, [hosts.get(target.host)])
        visits = (visit for host in chosen for visit in host.visits.values())
        return [
            lane
            for visit in visits
            if target is None or target.covers(visit.origin)
            for lane in visit.lanes.values()
        ]

    def note_in_line(self, due: float) -> None:
        self.line_due = min(self.line_due, due)

    def next_claim(self) -> float:
        """When the hosts in line are due, to be compared with the hosts in memory."""
        if self._claiming or self._wanted or len(self._addresses.lookups) >= CLAIM_BATCH:
            return NEVER
        if self._policy.footprint.host_bytes is None:
            return self.line_due
        # With memory to save, the line gets one turn for each round of the hosts in memory.
        return max(self.line_due, self._last_claim, self._full_until)

    def claim_due(self, now: float) -> None:
        self._last_claim = now
        room = self._make_room(now)
        if room:
            self._claiming = True
            self.line_due = NEVER
            self._store.claim_due(now, room, self._claimed_due)
        else:
            self._full_until = now + 1.0

    def with_host(self, name: str, then: Callable[[Host], None]) -> None:
        """Pass the host to ``then``, once it is in memory."""
        if name in self.hosts:
            then(self.hosts[name])
        elif name in self._wanted:
            self._wanted[name].append(then)
        else:
            self._wanted[name] = [then]
            # A claim under way may bring it, and no host may be claimed twice.
            if not self._claiming:
                self._store.claim(name, self._clock(), self._admit)

    def visit(self, host: Host, origin: str) -> VisitState:
        visit = host.visits.get(origin)
        if visit is None:
            visit = host.new_visit(origin, self._store.run)
            counters = Counter[str]() if host.is_foreign else self._store.counters
            counters["visit_states"] += 1
            counters["frozen_visit_states"] += bool(visit.orders.frozen)
            counters["purged_visit_states"] += visit.purged
            self.changed(host)
        return visit

    def lane(self, host: Host, key: QueueKey, stored: int = 0) -> HostQueue:
        visit = self.visit(host, key.origin)
        lane = visit.lanes.get(key)
        if lane is None:
            limiter = (
                self._no_limiter if key.exempt else self.limiters.acquire(key.slot or host.name)
            )
            lane = visit.lanes[key] = HostQueue(key, visit, limiter, stored)
            if not host.lanes:
                host.working_since = self._clock()
            self.lanes += 1
            host.lanes += 1
            self._idle.pop(host, None)
        return lane

    def drop_queue(self, lane: HostQueue, now: float) -> None:
        host = lane.visit.host
        del lane.visit.lanes[lane.key]
        if not lane.key.exempt:
            self.limiters.release(lane.limiter, now)
        self.lanes -= 1
        host.lanes -= 1
        self._note_if_idle(host)

    def pin(self, host: Host, now: float) -> None:
        """Keep the host in memory for a lease."""
        host.leases += 1
        host.used_at = now
        self.hosts.move_to_end(host.name)
        self._idle.pop(host, None)

    def unpin(self, host: Host) -> None:
        host.leases -= 1
        self._note_if_idle(host)

    def changed(self, host: Host) -> None:
        if self._store.durable and not host.is_foreign:
            self._unsaved.add(host)

    def weigh(self, host: Host) -> None:
        weight = HOST_BYTES + sum(len(visit.rules or b"") for visit in host.visits.values())
        self._bytes += weight - self._weights.get(host, 0)
        self._weights[host] = weight

    def save(self, now: float, describe: Callable[[Host], Any]) -> None:
        """``describe`` tells those who look from outside what only the crawl's memory knows."""
        saved = []
        for host in list(self._unsaved):
            saved.append(snapshots.save(host, now))
            saved[-1].state["live"] = describe(host)
        self._store.save(saved)
        self._unsaved.clear()

    def apply_limits(self, host: Host) -> None:
        limits = self._policy.host_limits(host.name)
        if host.overrides.get("run") == self._store.run:
            delay = host.overrides.get("delay")
            if delay is not None:
                limits = replace(limits, delay=delay, least_delay=delay)
            if concurrency := host.overrides.get("concurrency"):
                limits = replace(
                    limits, concurrency=int(concurrency), most_concurrency=int(concurrency)
                )
        if host.limiter.limits != limits:
            host.limiter.set_limits(limits)

    def shed_idle(self, now: float) -> None:
        while len(self._idle) > self._policy.footprint.idle_hosts:
            self.unload(next(iter(self._idle)), now)

    def unload(self, host: Host, now: float) -> None:
        was_foreign = host.is_foreign
        if not was_foreign:
            self.release(host, now)
        del self.hosts[host.name]
        self._idle.pop(host, None)
        self._bytes -= self._weights.pop(host)
        self._addresses.leave(host, now)
        self.limiters.release(host.limiter, now, saved=not was_foreign)

    def release(self, host: Host, now: float) -> None:
        """Give the host back to the store. What still refers to it has a guest from now on."""
        lanes = [lane for visit in host.visits.values() for lane in visit.lanes.values()]
        due = max(now, min((_earliest_start(lane) for lane in lanes), default=now))
        self._store.save([snapshots.save(host, now)])
        self._store.release(host.name, due)
        for lane in lanes:
            self.drop_queue(lane, now)
            self._queue_changed(lane)
        if lanes:
            self.note_in_line(due)
        self._unsaved.discard(host)
        host.is_foreign = True
        for released in self.on_release:
            released(host)

    def _note_if_idle(self, host: Host) -> None:
        if not host.lanes and not host.leases:
            self._idle[host] = None

    def _make_room(self, now: float) -> int:
        """Return how many hosts may be claimed."""
        budget = self._policy.footprint.host_bytes
        if budget is None:
            return CLAIM_BATCH
        wanted = max(1, min(CLAIM_BATCH, budget // HOST_BYTES // 4))
        for _ in range(2 * CLAIM_BATCH):
            if self._bytes + wanted * HOST_BYTES <= budget or not self.hosts:
                break
            host = next(iter(self._idle or self.hosts.values()))
            if host not in self._idle and now - host.used_at < STALE_AFTER:
                break
            if can_unload(host):
                self.unload(host, now)
            else:
                self.hosts.move_to_end(host.name)
        return max(0 if self.hosts else 1, min(wanted, (budget - self._bytes) // HOST_BYTES))

    def _claimed_due(self, claimed: list[ClaimedHost], next_due: float) -> None:
        self._claiming = False
        self.note_in_line(next_due)
        for host in claimed:
            self._admit(host)
        for name in list(self._wanted):
            self._store.claim(name, self._clock(), self._admit)

    def _admit(self, claimed: ClaimedHost) -> None:
        name, store = claimed.saved.name, self._store
        if (guest := self.hosts.get(name)) is not None:
            if not can_unload(guest):
                store.release(name, self._clock() + GUEST_WAIT)
                return
            self.unload(guest, self._clock())
        limiter = self.limiters.acquire(name, resumed=False)
        host = self.hosts[name] = Host(name, limiter, self._clock())
        host.is_foreign = store.is_shared and claimed.claim is None
        host.overrides = claimed.saved.state.get("overrides", {})
        self.apply_limits(host)
        if name:
            host.ban, host.budget = self._policy.host_ban(name), self._policy.budget(name)
        snapshots.restore(host, claimed.saved, adaptive=self._policy.adaptive_delay)
        self._addresses.admit(host)
        quiet_since = store.quiet_since if store.crashed else claimed.quiet_since
        if quiet_since > PAST:
            # Its last fetches may be missing from the store.
            limiter.assume_fetches_until(quiet_since)
            host.last_end = max(host.last_end, quiet_since)
        for visit in host.visits.values():
            self._eligibility.apply_crawl_delay(visit)
            if 0 < visit.health.purged_in < store.run and visit.deserves_another_run:
                self.reprieve(visit)
        host.seniority = claimed.since
        self.weigh(host)
        for key, length in claimed.queues.items():
            self._queue_changed(self.lane(host, key, length))
        for origin, url in claimed.last_queued.items():
            self.visit(host, origin).last_queued = url
        self._note_if_idle(host)
        for admitted in self.on_claim:
            admitted(host, claimed)
        for then in self._wanted.pop(name, ()):
            then(host)

    def reprieve(self, visit: VisitState) -> None:
        """Revive it, with its patience already spent."""
        self.revive(visit)
        visit.health.reprieved = True

    def revive(self, visit: VisitState) -> None:
        visit.health.mend()
        visit.health.purged_in = 0
        visit.proven = False
        self._store.counters["purged_visit_states"] -= not visit.host.is_foreign
        self.changed(visit.host)


def can_unload(host: Host) -> bool:
    """Whether nothing that is under way refers to the host."""
    loading = any(lane.loading for visit in host.visits.values() for lane in visit.lanes.values())
    return not (host.leases or loading)


def _earliest_start(lane: HostQueue) -> float:
    visit = lane.visit
    if visit.orders.frozen:
        return NEVER
    if lane.key.exempt or visit.purged:
        return visit.orders.snoozed_until
    times = (
        visit.orders.snoozed_until,
        visit.health.not_before,
        visit.host.opens_at(planning=False)[0],
        lane.limiter.opens_at(planning=False),
    )
    return max(time for time in times if time < NEVER)
