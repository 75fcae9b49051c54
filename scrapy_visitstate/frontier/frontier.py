"""The frontier: a request's way from arrival to its end."""

import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..common.containers import NEVER, PAST
from ..common.origins import Target
from .crawl_log import LogEntry
from .events import Event, LookUp, PauseChanged, SendCheck
from .failures.handler import FailureHandler
from .failures.inquiries import Inquiries
from .failures.outage import OutageGuard
from .failures.stated import StatedWaits
from .hosts.addresses import Addresses
from .hosts.cache import HostCache, can_unload
from .hosts.limiters import Waiver
from .hosts.visit_state import Host, HostQueue, VisitState
from .hosts.window import PROBE_CANDIDATES
from .lease import Attempts, FetchResult, Lease, Purpose, Stage
from .orders.controls import HostControls
from .orders.executor import OrderExecutor
from .orders.pause import is_paused
from .outcomes import SENT_BACK, Ending, Outcome
from .policy import Policy
from .records import FILES, Record
from .recurrence import Recurrence
from .reprieves import Reprieves
from .scheduling.eligibility import Budgets, Eligibility, HandOutFilter, RulesCheck
from .scheduling.gate import FetchGate
from .scheduling.loader import QueueLoader
from .scheduling.logins import LoginHolds
from .scheduling.selector import QueueSelector
from .scheduling.waits import Ownership, earliest_start
from .status.live import LiveState
from .status.summary import CrawlSummary
from .store import Await, Store

_STATUSES = {outcome: outcome.status for outcome in Outcome}
#: After so many, ``next_lease`` lets the event loop have a turn.
_POSTPONED_PER_CALL = 100


class Progress(NamedTuple):
    """How far one site has come, as far as this process knows."""

    #: How many pages its host has had.
    pages: int = 0
    #: Its requests that wait for a first visit and will get one. Frozen ones, for example, may not.
    backlog: int = 0


class Frontier:
    """Takes requests in, and hands each out as a lease when its host's limits allow.

    A request goes through ``add``, ``next_lease``, ``try_start``, ``fetched``, ``confirm`` and
    ``finish``. After any call, and after a late answer from the store, act on ``events``. Call
    ``advance`` at ``next_event()``, and ``next_lease`` at ``next_due()``.
    """

    _executor_class: Callable[..., OrderExecutor] = OrderExecutor

    def __init__(
        self,
        policy: Policy,
        store: Store,
        allows: RulesCheck,
        *,
        filters: Sequence[HandOutFilter] = (),
        postponers: Sequence[Callable[[Record], Record | None]] = (),
        expects_work: Callable[[], bool] = lambda: False,
        ownership: Ownership | None = None,
        rng: random.Random | None = None,
    ) -> None:
        """``expects_work`` says whether requests are on their way, as from ``start()``.

        When a record's turn has come, any of ``postponers`` may give one to queue in its place.
        """
        self.store = store
        self.clock = clock = store.clock
        self.events: deque[Event] = deque()
        self._leases: dict[int, Lease] = {}
        #: The leases that came from the queues, by the id of their record.
        self.leases: Mapping[int, Lease] = self._leases
        #: How many have been finished.
        self.downloaded = 0
        #: How many wait for the store to count their page.
        self._uncounted = 0
        #: Those that ``next_lease`` has yet to return.
        self._ready: deque[Lease] = deque()
        self._postponers = postponers
        #: Whether an order has paused the whole crawl.
        self.is_paused = False
        self.is_ranked = policy.ranking is not None
        self._ownership = ownership = ownership or Ownership()
        emit = self.events.append
        now = clock()
        self._budgets = Budgets(store)
        self._stated = stated = StatedWaits(policy, emit, now)
        eligibility = Eligibility(policy, allows, self._budgets, filters, stated)
        self._eligibility = eligibility
        self._addresses = addresses = Addresses(
            policy, lambda name, again: emit(LookUp(name, again)), store.quiet_since
        )
        self._cache = cache = HostCache(policy, store, addresses, clock, self._returns_at)
        self._loader = QueueLoader(policy, store, cache, emit, now)
        self._gate = FetchGate(policy, addresses, eligibility, stated, emit, rng or random.Random())
        self._selector = selector = QueueSelector(
            policy,
            store,
            cache,
            addresses,
            self._loader,
            eligibility,
            self._gate,
            ownership,
            expects_work,
            stated,
        )
        cache.claimed.add(lambda host, _: stated.warn_again(host, clock()))
        self._outage = OutageGuard(policy.patience, policy.max_retry_wait, emit)
        self._inquiries = Inquiries(
            cache.pin,
            self._unpin,
            eligibility.refusal,
            self._lease_check,
            selector.visit_changed,
            policy.patience,
        )
        self._failures = FailureHandler(
            policy, self._outage, stated, self._inquiries, emit, cache, store.run, now
        )
        self._backoffs = self._failures.backoffs
        self.logins = LoginHolds(cache, selector, self._backoffs, clock)
        self._live = LiveState(cache, selector.waits, self._leases, lambda: selector.level)
        self._controls = HostControls(
            store, cache, selector, self._backoffs, self._live, clock, emit
        )
        self._reprieves = Reprieves(store, cache, self._loader, selector, self._controls)
        if store.run > 1 or store.is_shared:
            selector.parking.recall()

    # A request's way, step by step.

    def add(self, record: Record) -> None:
        """Queue the record, unless a ``Duplicate`` event says otherwise.

        The loader gives it to ``Store.add``. It joins its host's queue in memory when the store has
        answered, or if the host is not in memory, when the host's turn brings it there.
        """
        self._loader.add(record, self.clock())

    def next_lease(self) -> Lease | None:
        """Hand out a request that may start now or is refused, or a robots.txt to fetch.

        The selector picks the queue that has been due longest, and the gate reserves a slot of its
        host and of its address for it.
        """
        now = self.advance()
        postponed = 0
        while not (self._ready or self._is_held()) and postponed < _POSTPONED_PER_CALL:
            picked = self._selector.pick(now, leases_open=bool(self._leases))
            if picked is None:
                break
            queue, waiver = picked
            is_put_back = queue.visit.purged and self._reprieves.consider(queue, now)
            if self._postponers and not is_put_back and self._postpone(queue):
                postponed += 1
            elif not is_put_back:
                self._outage.probe_allowed = False
                self._hand_out(queue, waiver, now)
            if not self._ready:
                self._selector.settle(now)
        return self._ready.popleft() if self._ready else None

    def try_start(self, lease: Lease, slot: str = "") -> bool:
        """Ask to start the download; ``slot`` is a download slot that was chosen on the way.

        The gate checks the limits again, and starts the delays. Return False if the download must
        wait for ``GateOpened``. Otherwise it has started, or the lease has a refusal.
        """
        if slot and lease.limiters and slot != lease.slot:
            lease.limiters += (self._cache.limiters.acquire(slot),)
        now = self.advance()
        passed = self._gate.try_start(lease, now)
        if passed:
            self._slots_changed(lease, now)
        return passed

    def fetched(self, lease: Lease, result: FetchResult, attempts: Attempts) -> None:
        """End the download. If it failed, the lease gets a ``decision`` on its request.

        While ``lease.is_held``, wait for ``Judged``. Call this again if the response turns out to
        be a refusal.
        """
        now = self.clock()
        visit = lease.visit
        has_changed = visit.health.broken  # Any answer of a broken site moves its wait.
        was_purged = visit.purged
        self._gate.leave(lease, now)
        self._failures.fetched(lease, result, attempts, now)
        if result.rule is not None or not result.responded:
            visit.waivers.clear()
        elif not result.connection_closed and self._selector.bursts.extend(lease, now):
            has_changed = True
        if has_changed or visit.purged != was_purged:
            self._selector.visit_changed(visit)
        self._slots_changed(lease, now)

    def confirm(self, lease: Lease) -> None:
        """Count the response as a success, once it has been read and is not a refusal."""
        if lease.unjudged is not None:
            self._failures.confirm(lease, self.clock())
            if lease.is_probe or lease.visit.evidence or lease.visit.host.learned:
                self._selector.visit_changed(lease.visit)

    def finish(
        self, lease: Lease, ending: Ending | None = None, entry: LogEntry | None = None
    ) -> None:
        """Close the lease. One from a queue needs an ending, which goes to ``Store.finish``."""
        if lease.stage is not Stage.RELEASED:
            self.free_slots(lease)
        now = self.clock()
        visit = lease.visit
        has_loose_ends = (
            lease.unjudged is not None or lease.is_held or lease.purpose is not Purpose.PAGE
        )
        if has_loose_ends:
            self._failures.finished(lease, now)
        if lease.queue is not None and ending is not None:
            del lease.queue.leased[lease.record.id]
            del self._leases[lease.record.id]
            self._retire(lease, ending, entry)
            self.downloaded += 1
            if ending is not SENT_BACK:
                self.store.counters[_STATUSES[ending.outcome]] += 1
            if not len(lease.queue):  # It may be dropped now.
                self._cache.queue_changed(lease.queue)
            elif lease.queue.key.group == FILES:  # The next may go now.
                self._selector.host_changed(visit.host)
        if has_loose_ends:
            if lease.purpose is Purpose.ROBOTS:
                visit.fetching_robots = False
            self._selector.visit_changed(visit)
        for limiter in lease.limiters:
            self._cache.limiters.release(limiter, now)
        self._cache.changed(visit.host)
        self._unpin(visit.host, now)

    # Other things that can happen to a lease.

    def may_fetch(self, lease: Lease) -> bool:
        """Whether a lease that has started is still covered by this process's claim on its host."""
        return self._ownership.may_fetch(lease)

    def free_slots(self, lease: Lease, *, answered: bool = False) -> None:
        """Free the lease's slots if it still has them, as after a cache hit or a refusal."""
        if lease.stage is not Stage.RELEASED:
            now = self.clock()
            if answered and not lease.exempt:
                lease.visit.proven = True
            self._gate.leave(lease, now)
            self._slots_changed(lease, now)

    def uncount(self, lease: Lease) -> None:
        """Give a page that will not be fetched back to its host's budget."""
        if lease.is_counted:
            lease.visit.host.pages -= 1
            lease.is_counted = False

    def adapt(self, lease: Lease, delay: float | None, concurrency: int | None) -> None:
        """Take over what AutoThrottle or the project has set for the lease's slot, unless None."""
        limiter = lease.limiters[-1]
        adapted = limiter.adapted
        if delay not in (None, limiter.delay):
            adapted = adapted._replace(delay=delay)
        if concurrency not in (None, limiter.concurrency):
            adapted = adapted._replace(concurrency=concurrency)
        if adapted is not limiter.adapted:
            limiter.adapt(adapted)
            self._selector.limiters_changed([limiter], (), self.clock())
            self._gate.recheck()

    def wait_after_refusal(self, lease: Lease) -> float:
        """How long a refused request waits if its errback asks for it again."""
        return self._backoffs.wait_after_refusal(lease, self.clock())

    # Downloads that bypass the queues, robots.txt and look-ups.

    def lease_direct(
        self, record: Record, then: Callable[[Lease], None], purpose: Purpose = Purpose.PAGE
    ) -> None:
        """Pass ``then`` a lease for a download that does not come through the queues."""
        record.spends = False

        def lease_on(host: Host) -> None:
            then(self._lease(record, self._cache.visit(host, record.queue.origin), purpose))

        self._cache.with_host(record.queue.host, lease_on)

    def check_direct(self, lease: Lease) -> bool:
        """Set a direct lease's refusal, if any. False means that robots.txt must come first."""
        visit = lease.visit
        now = self.clock()
        too_long = self._stated.refusal(visit.host, lease.record.queue, now)
        lease.refusal = self._eligibility.refusal(visit, lease.record, now) or too_long
        if lease.refusal is None and self._eligibility.needs_robots(visit, lease.record, now):
            return False
        self._eligibility.note_use(lease)
        return True

    def lease_robots(self, direct: Lease) -> Lease | None:
        """Return a lease for the robots.txt that a direct one needs, unless one is out."""
        visit = direct.visit
        return None if visit.fetching_robots else self._lease_robots(visit, direct.record)

    def robots_routes(self, lease: Lease) -> tuple[int, list[Record]]:
        """Return how often robots.txt has failed, and the records whose proxies to try."""
        failures = lease.visit.robots.failures
        queue = lease.visit.queues.get(lease.record.queue)
        records = [lease.record]
        if failures and lease.record.proxied and queue:
            records += queue.window()[:PROBE_CANDIDATES]
        return failures, records

    def robots_fetched(self, lease: Lease, rules: bytes, crawl_delay: float) -> bool:
        """Keep the rules. Return whether a new Crawl-delay exceeds the host's own limits."""
        limiter = lease.limiters[0]
        is_new = crawl_delay != lease.visit.robots.crawl_delay
        self._eligibility.set_rules(lease.visit, rules, crawl_delay, self.clock())
        self._cache.weigh(lease.visit.host)
        return is_new and crawl_delay > max(limiter.delay, limiter.limits.rest)

    def robots_failed(self, lease: Lease, detail: str) -> None:
        if not (lease.visit.purged or lease.refusal):
            self._backoffs.robots_failed(lease, detail, self.clock())

    def wants_lookup(self, name: str) -> bool:
        """Whether a look-up is still needed. It is not once its host has left memory."""
        return name in self._addresses.lookups

    def resolved(self, name: str, addresses: Sequence[str]) -> None:
        self._addresses.lookups.discard(name)
        if (host := self._cache.hosts.get(name)) is not None:
            self._addresses.resolved(host, addresses, self.clock())
            self._selector.host_changed(host)
            self._gate.recheck()

    # Time, commits and the end of a run.

    def advance(self) -> float:
        """Do all that is due but hand out requests. Return the time."""
        now = self.clock()
        if is_paused(self.store.counters) != self.is_paused:
            self.is_paused = not self.is_paused
            self._outage.recovered_at = now  # A pause uses up no site's patience.
            self.events.append(PauseChanged(self.is_paused))
        if now >= self._outage.next_round:
            self._outage.advance(now)
        if self._inquiries.waiting:
            self._inquiries.advance(now)
        if now >= self._gate.next_check:
            for lease in self._gate.advance(now):
                self._slots_changed(lease, now)
        if now >= self._loader.delayed_due:
            self._loader.promote(now)
        self._selector.advance(now)
        return now

    def next_event(self) -> float:
        """When ``advance`` next has something to do."""
        if self._cache.changed_queues:
            return PAST
        return min(
            self._outage.next_round,
            self._gate.next_check,
            self._loader.delayed_due,
            self._selector.next_event(),
            self._inquiries.waiting.first_time(),
        )

    def next_due(self) -> float:
        """When ``next_lease`` may next have something. Valid after ``advance``."""
        if self._ready:
            return PAST
        if self._is_held():
            return NEVER
        return self._selector.next_due(self.clock(), leases_open=bool(self._leases))

    def save(self) -> None:
        """Give the store all that it needs for a commit."""
        self._cache.save(self.clock(), self._live.describe)

    def has_work(self) -> bool:
        self._selector.settle(self.clock())
        is_asking = self._uncounted or self._loader.unanswered or self._loader.delayed_due < NEVER
        is_asking = is_asking or self._selector.parking.has_work(self.clock())
        return bool(self._selector or self._gate or self._ready or is_asking)

    def refuse_parked(self) -> bool:
        """Have the parked requests refused, and return whether there were any.

        Call it when nothing else is left, and no later run can fetch them.
        """
        parking = self._selector.parking
        if self._stated.has_run_out or not parking.hosts:
            return False
        self._stated.has_run_out = True
        parking.look_at_all()
        return True

    # Changes to the queues and to what is in memory.

    def add_once_more(self, record: Record, mark: bytes) -> None:
        """Queue a record again, unless ``mark`` has been seen or its key is still queued."""
        self._loader.add_once_more(record, mark, self.clock)

    def raise_priority(self, key: bytes, priority: int) -> None:
        self._loader.raise_priority(key, priority)

    def let_recur(self, recurrence: Recurrence, until: float) -> None:
        """Turn on recurring records. Those due after ``until`` are left to another run."""
        self._loader.recurrence = recurrence
        self._loader.horizon = until

    def reschedule(self, key: bytes, due: float | None) -> None:
        """Change when a recurring record is due. None deletes it."""
        self._loader.reschedule(key, due)

    def keep_in_memory(self, name: str) -> None:
        self._cache.with_host(name, lambda host: self._cache.pin(host, self.clock()))

    def shed_hosts(self, most: int) -> None:
        """If more hosts than this are in memory, give back all that are not in use."""
        if len(self._cache.hosts) > most:
            for host in list(filter(can_unload, self._cache.hosts.values())):
                self._cache.unload(host, self.clock())
            self.advance()

    # Questions and orders.

    @property
    def queued(self) -> int:
        """The number of requests that have not been handed out, less revisits that are not due."""
        return self.store.unfinished - self.store.counters["dormant"] - len(self._leases)

    @property
    def working_queues(self) -> int:
        """How many queues in memory have requests that they are expected to fetch."""
        return self._selector.working_queues

    @property
    def has_delayed_requests(self) -> bool:
        return self.clock() < self._loader.delayed_due < NEVER

    @property
    def in_outage(self) -> bool:
        return self._outage.declared

    @property
    def waits_for_store(self) -> bool:
        return self._ownership.waits_for_store

    @property
    def has_changes(self) -> bool:
        return self._cache.has_changes

    @property
    def parked_hosts(self) -> int:
        """How many hosts have requests that wait for longer than the run stays open for them."""
        return len(self._selector.parking.hosts)

    def is_under_way(self, record: Record) -> bool:
        """Whether a request for the record's URL has been handed out."""
        queues = self._live.queues(Target(record.queue.host, record.queue.origin))
        return any(other.url == record.url for queue in queues for other in queue.leased.values())

    def progress(self, site: Target) -> Progress:
        if (host := self._cache.owned(site.host)) is None:
            return Progress()
        queues = (queue for queue in self._live.queues(site) if not queue.key.group)
        queued = sum(len(queue) for queue in queues if self._selector.is_served(queue))
        # Those that the store has yet to take in may all be the site's.
        return Progress(host.pages, queued + self._loader.unanswered)

    def summary(self, sample: int) -> CrawlSummary:
        return CrawlSummary(self._live, sample, self.clock())

    def executor(self, wait: Await) -> OrderExecutor:
        """Return an executor, which takes orders and answers questions."""
        return self._executor_class(
            self.store,
            self._cache,
            self._loader,
            self._controls,
            self._live,
            self.events.append,
            wait,
        )

    # Helpers, in the order of a request's way.

    def _is_held(self) -> bool:
        is_cut_off = self._outage.declared and not self._outage.probe_allowed
        return is_cut_off or self.is_paused or self._ownership.waits_for_store

    def _postpone(self, queue: HostQueue) -> bool:
        """Return whether the queue's next record has been put further back. That costs no turn."""
        record = queue.head()
        assert record is not None
        for postponer in self._postponers:
            if (later := postponer(record)) is not None:
                queue.discard(record)
                self.store.finish(record, SENT_BACK, None)
                later.unique, later.not_before = False, 0.0
                self.add(later)
                self._cache.queue_changed(queue)
                return True
        return False

    def _hand_out(self, queue: HostQueue, waiver: Waiver | None, now: float) -> None:
        """Make a lease for the queue's next record, or for the robots.txt or login it needs."""
        visit = queue.visit
        record = queue.head()
        assert record is not None
        refusal = self._eligibility.refusal(visit, record, now)
        if refusal is None and (visit.health.broken or visit.is_probed):
            # A site in doubt is tried with the record that is likeliest to work.
            probe = queue.best_probe(visit.evidence.failing if visit.evidence else ())
            if not self._eligibility.needs_robots(visit, probe, now):
                record = probe
                refusal = self._eligibility.refusal(visit, probe, now)

        if refusal is not None:
            self._ready.append(self._take(queue, record, waiver, refusal))
            self._cache.queue_changed(queue)
        elif record.obeys_robots and self._eligibility.needs_robots(visit, record, now):
            self._hand_out_robots(queue, record, waiver)
        elif visit.host.needs_login and not queue.key.exempt:
            if self.logins.begin(visit.host):
                self._ready.append(self._lease(record, visit, Purpose.LOGIN))
        else:
            lease = self._take(queue, record, waiver, None)
            self._cache.records_changed(queue)
            self._gate.reserve(lease)
            self._selector.active_hosts.spend(visit, now)
            if record.spends:  # It is ready once the budgets have counted it.
                self._uncounted += 1
                self._cache.changed(visit.host)
                self._budgets.spend(lease, self._counted)
            else:
                self._ready.append(lease)

    def _take(
        self, queue: HostQueue, record: Record, waiver: Waiver | None, refusal: Ending | None
    ) -> Lease:
        """Take the record from its queue, and lease it."""
        queue.take(record)
        lease = self._leases[record.id] = self._lease(record, queue.visit, Purpose.PAGE)
        lease.queue = queue
        lease.refusal = refusal
        lease.waiver = waiver
        queue.visit.last_dequeued = record.url
        self._eligibility.note_use(lease)
        return lease

    def _hand_out_robots(self, queue: HostQueue, record: Record, waiver: Waiver | None) -> None:
        self._cache.queue_changed(queue)
        lease = self._lease_robots(queue.visit, record)
        if not queue.key.exempt:
            self._gate.reserve(lease)
        lease.waiver = waiver
        self._ready.append(lease)

    def _counted(self, lease: Lease) -> None:
        self._uncounted -= 1
        if lease.refusal is not None:
            self.free_slots(lease)
        self._ready.append(lease)

    def _lease(self, record: Record, visit: VisitState, purpose: Purpose) -> Lease:
        queue = record.queue
        self._cache.pin(visit.host, self.clock())
        if queue.exempt and purpose is Purpose.PAGE:
            return Lease(record, visit, (), purpose)
        limiter = self._cache.limiters.acquire(queue.slot or queue.host)
        return Lease(record, visit, (limiter,), purpose)

    def _lease_robots(self, visit: VisitState, record: Record) -> Lease:
        visit.fetching_robots = True
        return self._lease(record, visit, Purpose.ROBOTS)

    def _lease_check(self, record: Record, visit: VisitState) -> Lease:
        lease = self._lease(record, visit, Purpose.CHECK)
        self.events.append(SendCheck(lease))
        return lease

    def _slots_changed(self, lease: Lease, now: float) -> None:
        """Tell the selector that the lease has taken or freed its slots."""
        self._selector.limiters_changed(lease.limiters, (lease.reserved_entry, lease.entry), now)
        if lease.is_probe and lease.stage is Stage.RELEASED:
            self._selector.visit_changed(lease.visit)
        host = lease.visit.host
        self._selector.host_changed(host)
        if self._stated.host_parked_until(host) > now:
            for visit in host.visits.values():
                self._selector.visit_changed(visit)

    def _retire(self, lease: Lease, ending: Ending, entry: LogEntry | None) -> None:
        """Tell the store how the lease's record has ended."""
        record, store = lease.record, self.store
        if (
            ending.kept_in
            and ending.outcome is Outcome.PURGED
            and not lease.visit.purged
            and store.durable
        ):
            # It was revived while this record's errback ran, and the kept ones have been queued.
            if entry is not None:
                entry = replace(entry, final=False)
            store.finish(record, ending._replace(kept_in=None), entry)
            spends = record.spends and not lease.is_counted
            self.add(replace(record, id=store.new_id(), unique=False, spends=spends))
        else:
            if lease.is_counted and not store.durable:
                record.spends = False  # If it is kept and queued again, it must not count twice.
            store.finish(record, ending, entry)

    def _unpin(self, host: Host, now: float) -> None:
        self._cache.unpin(host)
        self._selector.active_hosts.review(host, now)

    def _returns_at(self, queue: HostQueue) -> float:
        """When a queue that leaves memory is due again."""
        is_parked = self._selector.parking.is_parked(queue, self.clock())
        return NEVER if is_parked else earliest_start(queue)
