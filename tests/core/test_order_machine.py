"""The same promises, and more, while orders arrive at any moment."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from scrapy_visitstate.core import events
from scrapy_visitstate.core.orders.controls import HostControls
from scrapy_visitstate.core.orders.executor import DELETED, SET_ASIDE, OrderExecutor
from scrapy_visitstate.core.origins import Target, parse_target
from scrapy_visitstate.core.policy import Budget, Limits
from scrapy_visitstate.core.records import Ending, Place
from scrapy_visitstate.core.states import TRANSITIONS, QueueState
from scrapy_visitstate.core.status.live import standing
from tests.core.awaiting import Errand, wait
from tests.core.model import ADDRESSES
from tests.core.test_machine import ALL_SETUPS, ORIGINS, FrontierMachine, run_machine

ARGUMENTS = {"freeze": "frozen", "purge": "purged", "snooze": 6}
ORDERS = [*ARGUMENTS, "unfreeze", "wake", "activate", "deactivate", "revive"]
BUDGET = 7

targets = st.sampled_from([parse_target(text) for text in (*ORIGINS, *ADDRESSES)])


class CheckedSteering(HostControls):
    """Checks each order against the table, and notes what it forbids."""

    def __init__(self, machine):
        super().__init__(machine.frontier)
        self.machine = machine

    def order(self, name, host, origin, argument=None):
        machine, transition = self.machine, TRANSITIONS[name]
        if origin:
            machine.frontier.cache.visit(host, origin)
        visits = [visit for visit in host.visits.values() if origin in (None, visit.origin)]
        before = [machine.state(visit) for visit in visits]
        super().order(name, host, origin, argument)
        for visit, old in zip(visits, before, strict=True):
            new = machine.state(visit)
            if QueueState.BUSY not in (old, new):
                allowed = transition.targets if old in transition.sources else (old,)
                if len(visits) > 1 and machine.extra_policy["max_active_hosts"]:
                    allowed += (QueueState.INACTIVE,)  # A sibling may have cost it its turn.
                assert new in allowed, (name, old, new)
            if name == "freeze" and not visit.purged:
                machine.frozen.add(visit.origin)
            elif name in ("unfreeze", "purge"):
                machine.frozen.discard(visit.origin)
        machine.forced |= name == "activate"


class OrderMachine(FrontierMachine):
    def __init__(self, store, footprint, max_active_hosts):
        super().__init__(store, footprint)
        self.extra_policy = {
            "max_active_hosts": max_active_hosts,
            "active_share": 2,
            "budget": lambda name: Budget(BUDGET if name == "b" else 0),
        }
        self.errands, self.frozen, self.forced = [], set(), False
        self.deleted, self.aside, self.spent_pages = set(), set(), Counter()
        restore = store.restore

        def watch_restore(records, now, then):
            def note(restored):
                for record in restored:
                    self.requeued(record)
                then(restored)

            restore(records, now, note)

        store.restore = watch_restore

    @property
    def desk(self):
        desk = OrderExecutor(self.frontier, wait)
        desk._steering = CheckedSteering(self)
        return desk

    def state(self, visit):
        return standing(visit, self.frontier.workbench, self.now).state

    def requeued(self, record):
        self.queued[record.id] = replace(record, not_before=0.0)
        if record.id in self.aside:
            self.aside.remove(record.id)
        else:
            self.ended[record.url] -= 1

    def run(self, coroutine):
        self.errands.append(Errand(coroutine))
        self.dispatch()

    @rule(name=st.sampled_from(ORDERS), whom=targets)
    def give_order(self, name, whom):
        self.run(self.desk.order(name, whom, ARGUMENTS.get(name)))

    @rule(
        scope=st.none() | targets,
        endings=st.sets(st.sampled_from("0123456789"), min_size=1),
        fate=st.sampled_from([DELETED, SET_ASIDE, None]),
    )
    def edit(self, scope, endings, fate):
        def matches(record):
            return record.url[-1] in endings

        desk = self.desk
        self.run(
            desk.remove(scope, matches, fate)
            if fate
            else desk.restore(scope, matches, [Place.ASIDE])
        )

    @invariant()
    def active_hosts_are_within_the_limit(self):
        limit = self.extra_policy["max_active_hosts"]
        if limit and not self.forced:
            leases = [lease for lease in (*self.handed, *self.fetching) if lease.lane]
            assert len({lease.visit.host for lease in leases}) <= limit

    def on_event(self, event):
        if isinstance(event, events.Purged):
            self.frozen.discard(event.origin)
        if isinstance(event, events.Removed):
            for record in event.records:
                if self.queued.pop(record.id, None) is None:
                    self.ended[record.url] -= record.id not in self.aside  # It was on a shelf.
                self.aside.discard(record.id)
                if event.fate is DELETED:
                    self.ended[record.url] += 1
                else:
                    self.aside.add(record.id)

    def dispatch(self):
        super().dispatch()
        for errand in self.errands:
            if not errand.done:
                errand.step()
        self.errands = [errand for errand in self.errands if not errand.done]
        super().dispatch()

    def check_order(self, lease):
        record, visit = lease.record, lease.visit
        assert visit.origin not in self.frozen
        assert lease.refusal or visit.orders.snoozed_until <= self.now  # A refusal sends nothing.
        if record.id not in self.queued:  # It was revived while its errback ran.
            assert self.store.durable
            self.requeued(record)
        self.queued.pop(record.id)
        if lease.refusal is None and record.spends and visit.host.name == "b":
            self.spent_pages["b"] += 1
            assert self.spent_pages["b"] <= BUDGET
        elif lease.refusal and lease.refusal.ending is Ending.OVER_BUDGET:
            assert self.spent_pages[visit.host.name] == BUDGET

    def is_excused(self, record):
        host = self.frontier.cache.hosts.get(record.queue.host)
        visit = host and host.visits.get(record.queue.origin)
        if self.extra_policy["max_active_hosts"] or not visit:
            return True
        return visit.orders.frozen or visit.orders.deferred or visit.orders.snoozed_until > self.now

    def teardown(self):
        if hasattr(self, "frontier"):
            for name in ADDRESSES:
                self.answer_all()
                self.run(self.desk.order("unfreeze", Target(name)))
            self.answer_all()
            self.run(self.desk.restore(None, lambda record: True, [Place.ASIDE]))
            self.answer_all()
            assert not self.errands
            assert not self.store.counters["frozen_visit_states"]
        super().teardown()


@pytest.mark.parametrize("max_active_hosts", [0, 2])
@pytest.mark.parametrize("setup", ALL_SETUPS)
def test_the_promises_hold_under_orders(setup, max_active_hosts):
    run_machine(lambda: OrderMachine(*ALL_SETUPS[setup](), max_active_hosts), examples=150)


def test_more_deactivated_hosts_than_memory_holds_are_crawled_in_the_end():
    machine, limits = OrderMachine(*ALL_SETUPS["crowded"](), 0), Limits(concurrency=1)
    machine.configure(dict.fromkeys([*ADDRESSES, "slot"], limits), limits, False, False)
    for origin in ORIGINS:
        machine.give_order("deactivate", parse_target(origin))
        machine.answer_all()
        machine.add(origin, ["0"], 0, 0, False)
    machine.teardown()
    assert len(machine.ended) == len(ORIGINS)
