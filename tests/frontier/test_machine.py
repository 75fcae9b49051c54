"""Hypothesis drives the frontier through any order of events, against the promises."""

import random
from collections import Counter
from dataclasses import replace
from itertools import filterfalse

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from scrapy_visitstate.common.containers import NEVER
from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.frontier import Frontier
from scrapy_visitstate.frontier.lease import Attempts, Purpose
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.frontier.policy import HOST_BYTES, Limits, Policy
from scrapy_visitstate.frontier.scheduling.waits import _health_wait
from tests.frontier.limiters import GOOD
from tests.frontier.model import ADDRESSES, Model, Use
from tests.frontier.simulation import FORBIDDEN, OK, START, allows, failure, make_record, retry_of
from tests.frontier.stores import SETUPS
from tests.support.runner import slow_after

ORIGINS = ["http://a", "https://a", "http://b", "http://c", "http://d"]
KINDS = ["dns", "connect", "tls", "timeout", "dropped", "unavailable", "server", "proxy"]
REFUSALS = [failure("throttled"), failure("throttled", 9), FORBIDDEN]
OUTCOMES = [*[OK, GOOD] * 6, *map(failure, KINDS), *REFUSALS]

seconds = st.sampled_from([0, 0, 1, 3])
limits = st.builds(Limits, concurrency=st.integers(1, 3), delay=seconds, rest=seconds)
any_index = st.integers(0, 50)


def take(items, index):
    return items.pop(index % len(items))


class FrontierMachine(RuleBasedStateMachine):
    extra_policy = {}

    def __init__(self, store, footprint):
        super().__init__()
        self.store, self.footprint = store, footprint
        self.now = START
        self.queued, self.accepted, self.downloaded = {}, set(), Counter()
        self.lookups, self.handed, self.fetching, self.in_callback = [], [], [], []
        self.uses, self.spent, self.held = {}, Counter(), set()

    @initialize(
        limiters=st.fixed_dictionaries(dict.fromkeys([*ADDRESSES, "slot"], limits)),
        address=st.builds(Limits, concurrency=st.integers(1, 3), rest=seconds),
        obey_robots=st.booleans(),
        lifo=st.booleans(),
    )
    def configure(self, limiters, address, obey_robots, lifo):
        self.model = Model(limiters, address)
        self.obey_robots, self.direction = obey_robots, -1 if lifo else 1
        policy = Policy(
            host_limits=limiters.get,
            slot_limits=limiters.get,
            address_limits=lambda key: address,
            patience=40,
            robots_ttl=50,
            dns_ttl=30,
            footprint=self.footprint,
            **self.extra_policy,
        )
        self.store.clock = lambda: self.now
        self.frontier = Frontier(policy, self.store, allows, rng=random.Random(0))

    @rule(
        origin=st.sampled_from(ORIGINS),
        paths=st.lists(st.sampled_from([*"0123456789", "private"]), min_size=1, max_size=5),
        priority=st.integers(0, 2),
        delay=st.sampled_from([0, 0, 0, 4]),
        slotted=st.sampled_from([False, False, True]),
    )
    def add(self, origin, paths, priority, delay, slotted):
        # A slot keeps its priority order, so it may wait for one address while another is free.
        slot = "slot" if slotted and origin != "http://d" else ""
        for path in paths:
            record = make_record(
                self.store,
                f"{origin}/{path}",
                slot=slot,
                priority=priority,
                not_before=self.now + delay,
                obeys_robots=self.obey_robots,
            )
            record.sequence *= self.direction
            if record.url not in self.accepted:
                self.accepted.add(record.url)
                self.queued[record.id] = replace(record)
            self.frontier.add(record)
        self.dispatch()

    @rule(origin=st.sampled_from(ORIGINS))
    def lease_direct(self, origin):
        self.frontier.lease_direct(make_record(self.store, f"{origin}/media"), self.handed.append)

    @precondition(lambda self: getattr(self.store, "backlog", None))
    @rule(count=st.integers(1, 6))
    def store_answers(self, count):
        for _ in range(min(count, len(self.store.backlog))):
            self.store.answer()
        self.dispatch()

    @precondition(lambda self: self.lookups)
    @rule(index=any_index)
    def resolve(self, index):
        name = take(self.lookups, index)
        self.frontier.resolved(name, [ADDRESSES[name]])

    @rule(step=st.sampled_from([0.5, 1, 3, 7, 20]))
    def pass_time(self, step):
        self.now += step

    @rule()
    def hand_out_one(self):
        self.hand_out()

    def hand_out(self):
        lease = self.frontier.next_lease()
        self.dispatch()
        if lease is None:
            return False
        if lease.is_from_queue:
            self.check_order(lease)
        if lease.refusal:
            self.in_callback.append((lease, lease.refusal))
            return True
        use = self.use_of(lease)
        assert self.model.opens_at(use.host, use.limiter, planning=True) <= self.now
        self.model.uses.append(use)
        self.handed.append(lease)
        return True

    @rule()
    def hand_out_all(self):
        for _ in range(1000):
            if not (self.hand_out() or self.answer_all() or self.wake_time() <= self.now):
                break
        else:
            raise AssertionError("The frontier is always due, so its driver would spin")
        self.check_nothing_is_held_back()

    @precondition(lambda self: self.handed)
    @rule(index=any_index, cached=st.sampled_from([False] * 5 + [True]))
    def reach_downloader(self, index, cached):
        lease = take(self.handed, index)
        if cached and lease.purpose is Purpose.PAGE:
            self.never_started(lease, Ending(Outcome.SUCCEEDED))
            return
        passed = self.frontier.try_start(lease)
        self.dispatch()
        if passed:
            self.start(lease)

    @precondition(lambda self: self.fetching)
    @rule(index=any_index, outcome=st.sampled_from(OUTCOMES), crawl_delay=seconds)
    def end_fetch(self, index, outcome, crawl_delay):
        lease = take(self.fetching, index)
        use, record = self.uses[lease], lease.record
        use.end = self.now
        evidence, was_purged = lease.visit.evidence, lease.visit.purged
        is_own_wait = evidence and evidence.own_wait and lease.purpose is Purpose.PAGE
        self.frontier.fetched(lease, outcome, Attempts(self.spent[record.url]))
        if outcome.retry_after and not (was_purged or is_own_wait):
            self.model.throttled_until[use.host] = self.now + outcome.retry_after
        if lease.is_held:
            self.held.add(lease)
        else:
            self.follow(lease, crawl_delay)
        self.dispatch()

    def follow(self, lease, crawl_delay=0):
        use, record, decision = self.uses[lease], lease.record, lease.decision
        self.frontier.confirm(lease)
        if lease.purpose is Purpose.ROBOTS:
            if decision is None:
                self.frontier.robots_fetched(lease, b"private", crawl_delay)
                self.model.crawl_delays[use.host, use.origin] = crawl_delay
            elif not decision.serious:
                self.frontier.robots_failed(lease, "simulated")
            self.frontier.finish(lease)
        elif lease.is_from_queue and decision and decision.retry:
            self.spent[record.url] += not decision.free
            retry = retry_of(record, decision, self.store, self.now)
            self.queued[retry.id] = replace(retry)
            self.frontier.add(retry)
            self.frontier.finish(lease, Ending(Outcome.REPLACED))
        else:
            self.in_callback.append((lease, Ending(Outcome.SUCCEEDED)))

    @precondition(lambda self: self.in_callback)
    @rule(index=any_index)
    def finish(self, index):
        lease, ending = take(self.in_callback, index)
        self.frontier.finish(lease, ending)
        if lease.is_from_queue:
            self.downloaded[lease.record.url] += 1
        self.dispatch()

    @rule(outcome=st.sampled_from(OUTCOMES))
    def work_for_a_while(self, outcome):
        """Single steps alone would seldom get far."""
        self.hand_out_all()
        while self.handed:
            self.reach_downloader(0, cached=False)
        self.now += 1
        for _ in range(len(self.fetching)):
            self.end_fetch(0, outcome, 0)
        while self.in_callback:
            self.finish(0)
        self.hand_out_all()

    def teardown(self):
        if not hasattr(self, "frontier"):
            return
        for _ in range(2000):
            self.work_for_a_while(OK)
            if not (self.handed or self.fetching or self.in_callback):
                if not (self.frontier.has_work() or self.held):
                    break
                wake = self.wake_time()
                if wake == NEVER and self.frontier.in_outage:
                    return  # The outage has outlasted the patience, which closes the crawl.
                assert wake < NEVER
                self.now = max(self.now, wake)
        assert self.downloaded == Counter(self.accepted)
        assert self.store.unfinished == 0
        assert not any(
            host.leases or host.queue_count for host in self.frontier._cache.hosts.values()
        )

    def wake_time(self):
        return min(self.frontier.next_due(), self.frontier.next_event())

    def dispatch(self):
        while self.frontier.events:
            event = self.frontier.events.popleft()
            if isinstance(event, events.LookUp):
                self.lookups.append(event.name)
            elif isinstance(event, events.GateOpened):
                self.start(event.lease)
            elif isinstance(event, events.SendCheck):
                self.handed.append(event.lease)
            elif isinstance(event, events.Judged) and event.lease in self.held:
                self.held.remove(event.lease)
                self.follow(event.lease)
            elif isinstance(event, events.SendProbe):
                record = make_record(self.store, f"{event.queue.origin}/probe")
                self.frontier.lease_direct(record, self.handed.append, Purpose.NETWORK_PROBE)
            else:
                self.on_event(event)

    def on_event(self, event):
        pass

    def is_excused(self, record):
        """Whether something that the model does not know of may hold the record back."""
        return False

    def answer_all(self):
        any_asked = bool(self.lookups or getattr(self.store, "backlog", None))
        while self.lookups:
            self.resolve(0)
        while getattr(self.store, "backlog", None):
            self.store_answers(1)
        return any_asked

    def use_of(self, lease):
        queue = lease.record.queue
        return self.uses.setdefault(lease, Use(queue.host, queue.origin, queue.slot or queue.host))

    def start(self, lease):
        if lease.refusal:
            self.never_started(lease, lease.refusal)
            return
        use = self.use_of(lease)
        assert self.model.opens_at(use.host, use.limiter, planning=False) <= self.now
        if lease.is_from_queue and lease.record.url.endswith("private"):
            assert not self.obey_robots
        use.start = self.now
        if use not in self.model.uses:
            self.model.uses.append(use)
        self.fetching.append(lease)

    def never_started(self, lease, ending):
        self.frontier.free_slots(lease, answered=ending.outcome is Outcome.SUCCEEDED)
        if (use := self.uses.get(lease)) in self.model.uses:
            self.model.uses.remove(use)
        self.in_callback.append((lease, ending))

    def check_order(self, lease):
        record = self.queued.pop(lease.record.id)
        assert record.not_before <= self.now or lease.visit.purged
        is_probe = lease.visit.health.broken or lease.visit.is_probed
        if is_probe or getattr(self.store, "backlog", None):
            return
        rivals = [
            other
            for other in self.queued.values()
            if other.queue == record.queue and other.not_before <= self.now
        ]
        assert all(record.rank < other.rank for other in rivals)

    def check_nothing_is_held_back(self):
        """The frontier must wake no later than the first time that the model allows a fetch."""
        frontier = self.frontier
        if frontier.in_outage or self.footprint.host_bytes:
            return
        wake = self.wake_time()
        for record in filterfalse(self.is_excused, self.queued.values()):
            queue = record.queue
            due = self.model.opens_at(queue.host, queue.slot or queue.host, planning=True)
            if host := frontier._cache.hosts.get(queue.host):
                # The waits that failures earn have tests of their own.
                due = max(due, host.throttled_until)
                if visit := host.visits.get(queue.origin):
                    due = max(due, _health_wait(visit, planning=True)[0])
                    goes_alone = visit.evidence and visit.evidence.pages_refuse
                    is_busy = host.fetching or host.reserved
                    due = NEVER if visit.fetching_robots or (goes_alone and is_busy) else due
            assert wake <= max(due, record.not_before), record


def crowded():
    """Memory has room for two of the four hosts."""
    store, footprint = SETUPS["late"]()
    return store, replace(footprint, host_bytes=2 * HOST_BYTES + 100)


ALL_SETUPS = {**SETUPS, "crowded": crowded}


def run_machine(make, examples):
    run_state_machine_as_test(
        make,
        settings=settings(
            max_examples=examples,
            stateful_step_count=60,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],  # Shrinking a failure takes many minutes.
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize("setup", slow_after(*ALL_SETUPS))
def test_the_promises_hold(setup):
    run_machine(lambda: FrontierMachine(*ALL_SETUPS[setup]()), examples=100)
