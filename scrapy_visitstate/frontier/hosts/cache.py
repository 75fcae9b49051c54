"""Keeps a bounded number of hosts in memory, and the others in the store."""

from collections import OrderedDict
from collections.abc import Callable

from ...common.containers import NEVER, PAST, Hook
from ..answers import ClaimedHost, SavedHost
from ..policy import HOST_BYTES, Limits, Policy
from ..records import QueueKey
from ..store import Store
from .addresses import Addresses
from .learning import LearnedPace
from .limiters import LimiterPool
from .pace import Adjustment
from .record import HostRecord, LiveQueue, Robots
from .visit_state import Host, HostLimiter, HostQueue, VisitState
from .waiting import BACK_BATCH, CLAIM_BATCH, SOON, WaitingHosts

#: When memory is full, a host that has fetched nothing for this long gives way to a waiting one.
STALE_AFTER = 30.0
#: A host whose foreign copy is still in use waits in the store for this long again.
FOREIGN_WAIT = 0.5
_FAR_AHEAD = 1e15
_NEW_HOST = HostRecord()


class HostCache:
    """Claims hosts from the store as they are needed, and gives them back to stay in bounds."""

    def __init__(
        self,
        policy: Policy,
        store: Store,
        addresses: Addresses,
        clock: Callable[[], float],
        earliest_start: Callable[[HostQueue], float],
    ) -> None:
        self._policy = policy
        self._store = store
        self._addresses = addresses
        self._clock = clock
        self._earliest_start = earliest_start
        #: Least recently used first.
        self.hosts: OrderedDict[str, Host] = OrderedDict()
        #: Those whose queues wait for a login.
        self.login_hosts: frozenset[str] = frozenset()
        self.limiters = LimiterPool(
            lambda key: HostLimiter(key, policy.slot_limits(key)), store.quiet_since
        )
        self._no_limiter = HostLimiter("", Limits(concurrency=2**31))
        #: The queues that the selector has to look at again, and those that can wait for its next
        #: pick, since they were ready to fetch and only their records have changed.
        self.changed_queues: dict[HostQueue, None] = {}
        self.busy_queues: dict[HostQueue, None] = {}
        self._are_turns_plain = not (
            policy.ranking or policy.max_active_hosts or policy.keepalive_time
        )
        self._idle: OrderedDict[Host, None] = OrderedDict()
        self._unsaved: set[Host] = set()
        self._wanted: dict[str, list[Callable[[Host], None]]] = {}
        self._weights: dict[Host, int] = {}
        self._bytes = 0
        self.waiting = WaitingHosts()
        self._claiming = False
        self.queue_count = 0
        self._opened = PAST if policy.is_editor else clock()
        self.claimed: Hook[[Host, ClaimedHost]] = Hook()
        self.released: Hook[[Host]] = Hook()
        #: Called with the due time of a host that has begun to wait, or has more work in the store.
        self.began_waiting: Hook[[float]] = Hook()

    @property
    def has_waiting_hosts(self) -> bool:
        return self.waiting.first_due < NEVER or self.has_claims_under_way

    @property
    def has_claims_under_way(self) -> bool:
        return self._claiming or bool(self._wanted)

    @property
    def is_backed_up(self) -> bool:
        return len(self._addresses.lookups) >= CLAIM_BATCH

    def is_claiming(self, now: float) -> bool:
        """Whether hosts are on their way into memory, or are due to be."""
        return self._claiming or self.waiting.first_due <= now

    @property
    def has_changes(self) -> bool:
        return bool(self._unsaved)

    def owned(self, name: str) -> Host | None:
        """The host, if it is in memory and is not another worker's."""
        host = self.hosts.get(name)
        return None if host is None or host.is_foreign else host

    def configured(self, name: str) -> Limits:
        """The limits that the settings give a host. An editor does not know them."""
        return Limits() if self._policy.is_editor else self._policy.host_limits(name)

    def queue_changed(self, queue: HostQueue) -> None:
        self.changed_queues[queue] = None

    def records_changed(self, queue: HostQueue) -> None:
        """Mark a queue that was ready to fetch, and of which only the records have changed."""
        can_wait = self._are_turns_plain and queue.visit.proven and queue.head() is not None
        if can_wait:
            self.busy_queues[queue] = None
        else:
            self.changed_queues[queue] = None

    def count(self, host: Host, **changes: int) -> None:
        """Change the store's counters, unless the host's owner does that."""
        if not host.is_foreign:
            self._store.counters.update(changes)

    def note_waiting(self, due: float) -> None:
        """Record that a host in the store has work from this time on."""
        self.waiting.first_due = min(self.waiting.first_due, due)
        self.began_waiting(due)

    def next_claim(self, now: float) -> float:
        """When the waiting hosts are due, to be compared with the hosts in memory."""
        if self._claiming or self._wanted or self.waiting.first_due == NEVER:
            return NEVER
        is_bounded = self._policy.footprint.host_bytes is not None
        backed_up = self.is_backed_up
        ahead = self._claims_ahead()
        return self.waiting.next_claim(now, bounded=is_bounded, backed_up=backed_up, ahead=ahead)

    def claim_due(self, now: float, claim_best: Callable[[float, int], None] | None = None) -> None:
        """Make room for a batch of waiting hosts, and claim it.

        ``claim_best`` takes the place of a claim of those that have waited longest.
        """
        waiting, backed_up = self.waiting, self.is_backed_up
        back = waiting.takes_the_back(now, backed_up=backed_up)
        until = _FAR_AHEAD if self._claims_ahead() else now
        if back:  # Hosts that have fallen due since the last arrival are no newcomers.
            until = min(now, waiting.last_arrival or now)
        room, unused = self.make_room(BACK_BATCH if back else CLAIM_BATCH, now)
        waiting.note_claim(now, back=back, backed_up=backed_up, room=room, unused=unused)
        if self._store.is_shared:  # Other workers do not tell of their arrivals.
            waiting.last_arrival = NEVER
        if room and claim_best is not None and until == now and not back:
            claim_best(now, room)
        elif room:
            self._store.claim_due(until, room, back, self.begin_claim())

    def begin_claim(self) -> Callable[[tuple[list[ClaimedHost], float]], None]:
        """Mark a claim as under way, and return the callback for the store's answer."""
        self._claiming = True
        self.waiting.first_due = NEVER
        return self._claimed_due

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
            frozen = 1 if visit.orders.frozen else 0
            purged = 1 if visit.purged else 0
            self.count(host, visit_states=1, frozen_visit_states=frozen, purged_visit_states=purged)
            self.changed(host)
        return visit

    def queue(self, host: Host, key: QueueKey, stored: int = 0) -> HostQueue:
        visit = host.visits.get(key.origin) or self.visit(host, key.origin)
        queue = visit.queues.get(key)
        if queue is None:
            limiter = (
                self._no_limiter if key.exempt else self.limiters.acquire(key.slot or host.name)
            )
            queue = visit.queues[key] = HostQueue(key, visit, limiter, stored)
            if not host.queue_count:
                host.working_since = self._clock()
            self.queue_count += 1
            host.queue_count += 1
            self._idle.pop(host, None)
        return queue

    def drop_queue(self, queue: HostQueue, now: float) -> None:
        host = queue.visit.host
        del queue.visit.queues[queue.key]
        if not queue.key.exempt:
            self.limiters.release(queue.limiter, now)
        self.queue_count -= 1
        host.queue_count -= 1
        self._note_if_idle(host)

    def pin(self, host: Host, now: float) -> None:
        """Keep the host in memory for a lease."""
        self.waiting.leases_since_claim += 1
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

    def save(self, now: float, describe: Callable[[Host, float], dict[str, LiveQueue]]) -> None:
        """Save the changed hosts. ``describe`` adds their live state, for those outside."""
        self._store.save([_saved(h, now, describe(h, now)) for h in self._unsaved])
        self._unsaved.clear()

    def shed_idle(self, now: float) -> None:
        while len(self._idle) > self._policy.footprint.idle_hosts:
            self.unload(next(iter(self._idle)), now)

    def unload(self, host: Host, now: float, not_before: float = PAST) -> None:
        was_foreign = host.is_foreign
        if not was_foreign:
            self.release(host, now, not_before)
        del self.hosts[host.name]
        self._idle.pop(host, None)
        self._bytes -= self._weights.pop(host)
        self._addresses.leave(host, now)
        self._addresses.lookups.discard(host.name)
        self.limiters.release(host.limiter, now, saved=not was_foreign)

    def release(self, host: Host, now: float, not_before: float = PAST) -> None:
        """Give the host back to the store. For what still refers to it, it is foreign."""
        queues = host.all_queues()
        due = max(now, not_before, self._first_start(host))
        self._store.save([_saved(host, now, {})])
        self._store.release(host.name, due)
        for queue in queues:
            self.drop_queue(queue, now)
            self.queue_changed(queue)
        if queues:
            self.note_waiting(due)
        self._unsaved.discard(host)
        host.is_foreign = True
        self.released(host)

    def _note_if_idle(self, host: Host) -> None:
        if not host.queue_count and not host.leases:
            self._idle[host] = None

    def _claims_ahead(self) -> bool:
        """Whether to claim hosts before they are due: a crowded address may speed up."""
        budget = self._policy.footprint.host_bytes or 0
        return 2 * self._bytes < budget and self._store.counters["crowded_out"] > 0

    def make_room(
        self, wanted: int, now: float, is_lesser: Callable[[Host], bool] = lambda host: False
    ) -> tuple[int, int]:
        """Unload hosts to make room for others.

        Return how many may be claimed, and how many have left without a fetch.
        """
        budget = self._policy.footprint.host_bytes
        unused = 0
        if budget is None:
            return wanted, 0
        wanted = max(1, min(wanted, budget // HOST_BYTES // 4))
        for _ in range(min(2 * CLAIM_BATCH, len(self.hosts))):
            if self._bytes + wanted * HOST_BYTES <= budget:
                break
            host = next(iter(self._idle or self.hosts.values()))
            returns = self._return_time(host, now) if can_unload(host) else None
            if returns is None and can_unload(host) and is_lesser(host):
                returns = PAST
            if returns is not None:
                if host.queue_count and not any(visit.proven for visit in host.visits.values()):
                    unused += 1
                self.unload(host, now, returns)
            else:
                self.hosts.move_to_end(host.name)
        room = min(wanted, (budget - self._bytes) // HOST_BYTES)
        return max(0 if self.hosts else 1, room), unused

    def _return_time(self, host: Host, now: float) -> float | None:
        """When the host should be claimed again at the earliest, or None if it should stay."""
        if (entry := host.limiter.parked_at) is not None and entry.backlog > SOON:
            self.waiting.crowded_at = now
            self._store.counters["crowded_out"] += 1
            return entry.schedule_return(now + SOON)
        if host.name in self._addresses.lookups and now - host.used_at > SOON:
            return now + SOON
        is_stale = host in self._idle or now - host.used_at >= STALE_AFTER
        return PAST if is_stale or self._first_start(host) > now + SOON else None

    def _first_start(self, host: Host) -> float:
        return min(map(self._earliest_start, host.all_queues()), default=PAST)

    def _claimed_due(self, answer: tuple[list[ClaimedHost], float]) -> None:
        claimed, next_due = answer
        self._claiming = False
        self.waiting.first_due = min(self.waiting.first_due, next_due)
        for host in claimed:
            self._admit(host)
        for name in list(self._wanted):
            self._store.claim(name, self._clock(), self._admit)

    def _admit(self, claimed: ClaimedHost) -> None:
        name = claimed.saved.name
        store = self._store
        now = self._clock()
        if (foreign := self.hosts.get(name)) is not None:
            if not can_unload(foreign):
                store.release(name, now + FOREIGN_WAIT)
                return
            self.unload(foreign, now)
        host = self.hosts[name] = self._restore(claimed, now)
        host.is_foreign = store.is_shared and claimed.claim is None
        self._addresses.admit(host)
        quiet_since = store.quiet_since if store.crashed else claimed.quiet_since
        if quiet_since > PAST:
            # Its last fetches may be missing from the store.
            host.limiter.assume_fetches_until(quiet_since)
            host.last_end = max(host.last_end, quiet_since)
        for visit in host.visits.values():
            if 0 < visit.health.purged_in < store.run and not visit.health.purged_by_order:
                self.reprieve(visit)
            if visit.robots.unreachable and host.last_end <= self._opened:
                visit.robots = Robots(failures=self._policy.rules["robots"].retries)
        host.seniority = claimed.since
        self.weigh(host)
        for key, length in claimed.queues.items():
            self.queue_changed(self.queue(host, key, length))
        for origin, url in claimed.last_queued.items():
            self.visit(host, origin).last_queued = url
        self._note_if_idle(host)
        self.claimed(host, claimed)
        for then in self._wanted.pop(name, ()):
            then(host)

    def _restore(self, claimed: ClaimedHost, now: float) -> Host:
        policy = self._policy
        name, state, rules = claimed.saved
        record = HostRecord.from_json(state) if state else _NEW_HOST
        host = Host(name, self.limiters.acquire(name, resumed=False), now)
        if state:
            host.restore(record, rules)
        limits = self.configured(name)
        if not policy.is_editor:
            host.obey_crawl_delays()
        elif (pace := record.display.pace) is not None:
            limits = Limits(pace.concurrency, pace.delay, rest=pace.rest)
        host.limiter.configure(limits, record.ordered_limits(self._store.run))
        if record.delay is not None and (policy.adaptive_delay or policy.is_editor):
            host.limiter.adapt(Adjustment(record.delay))
        if policy.learns_pace or policy.is_editor:
            host.learned = (
                LearnedPace.recall(record.learned_rate, now) if record.learned_rate else None
            )
            host.address_learned_rate = record.address_learned_rate
        if name and not policy.is_editor:
            host.block = policy.host_block(name)
            host.budget = policy.budget(name)
            host.needs_login = name in self.login_hosts
        self.set_priority(host)
        return host

    def set_priority(self, host: Host) -> None:
        ranking = self._policy.ranking
        ordered = host.kept_limits.get("priority")
        if ranking is not None:
            host.priority = ranking.priority_of(host.name, ordered)
        elif not self._policy.is_editor:
            host.priority = 0
        elif ordered is not None:  # An editor has no ranking, but saves the priority for display.
            host.priority = ordered

    def reprieve(self, visit: VisitState) -> None:
        """Try a purged visit state once more: if it fails again, it is soon purged again."""
        health = visit.health
        kind, streak = health.kind, health.streak
        self.revive(visit)
        health.reprieved = True
        if not health.answers:  # One probe is enough, and the backoff goes on doubling.
            health.kind = kind
            health.streak = streak

    def revive(self, visit: VisitState) -> None:
        visit.health.mend()
        visit.health.purged_in = 0
        visit.proven = False
        self.count(visit.host, purged_visit_states=-1)
        self.changed(visit.host)


def can_unload(host: Host) -> bool:
    """Whether nothing that is under way refers to the host."""
    return not (host.leases or any(queue.loading for queue in host.all_queues()))


def _saved(host: Host, now: float, live: dict[str, LiveQueue]) -> SavedHost:
    rules = {}
    for origin, visit in host.visits.items():
        if visit.rules_changed and visit.rules is not None:
            rules[origin] = visit.rules
            visit.rules_changed = False
    record = host.record(now)
    record.display.live = live
    return SavedHost(host.name, record.to_json(), rules)
