"""The same promises, and more, while orders arrive at any moment."""

from collections import Counter
from dataclasses import dataclass, replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from scrapy_visitstate.common.origins import Target, parse_target
from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.orders.catalog import StateOrder
from scrapy_visitstate.frontier.orders.executor import DELETED, SET_ASIDE, HostOrder
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Budget, Limits, Ranking
from scrapy_visitstate.frontier.records import Place
from scrapy_visitstate.frontier.states import QueueState
from tests.frontier.awaiting import Work, wait
from tests.frontier.model import ADDRESSES
from tests.frontier.simulation import STATE_ORDERS
from tests.frontier.test_machine import ALL_SETUPS, ORIGINS, FrontierMachine, run_machine
from tests.support.runner import slow_after

BUDGET = 7

targets = st.sampled_from([parse_target(text) for text in (*ORIGINS, *ADDRESSES)])


@dataclass(frozen=True)
class Checked(HostOrder):
    """Checks an order against its transition, and notes what it forbids."""

    order: StateOrder
    machine: object

    def apply(self, host, controls):
        machine, name, origin = self.machine, self.order.name, self.target.origin
        transition = self.order.transition
        if origin:
            machine.frontier._cache.visit(host, origin)
        visits = [visit for visit in host.visits.values() if origin in (None, visit.origin)]
        before = [machine.state(visit) for visit in visits]
        # A snooze must not have run out while the store took its time.
        order = replace(self.order, until=machine.now + 6) if name == "snooze" else self.order
        order.apply(host, controls)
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

    async def run_at_owner(self, executor):
        return await type(self.order).run_at_owner(self, executor)


class OrderMachine(FrontierMachine):
    def __init__(self, store, footprint, max_active_hosts, ranking=None):
        super().__init__(store, footprint)
        self.extra_policy = {
            "max_active_hosts": max_active_hosts,
            "active_share": 2,
            "ranking": ranking,
            "budget": lambda name: Budget(BUDGET if name == "b" else 0),
        }
        self.work_under_way, self.frozen, self.forced = [], set(), False
        self.deleted, self.aside, self.spent_pages = set(), set(), Counter()
        restore = store.restore

        def watch_restore(records, now, afresh, then):
            def note(restored):
                for record in restored:
                    self.requeued(record)
                then(restored)

            restore(records, now, afresh, note)

        store.restore = watch_restore

    def state(self, visit):
        return self.frontier._live.status(visit, self.now).state

    def requeued(self, record):
        self.queued[record.id] = replace(record, not_before=0.0)
        if record.id in self.aside:
            self.aside.remove(record.id)
        else:
            self.downloaded[record.url] -= 1

    def run(self, coroutine):
        self.work_under_way.append(Work(coroutine))
        self.dispatch()

    @rule(name=st.sampled_from(list(STATE_ORDERS)), whom=targets)
    def give_order(self, name, whom):
        order = STATE_ORDERS[name](whom, *[0] * (name == "snooze"))
        self.run(self.frontier.executor(wait).steer(Checked(whom, order, self)))

    @rule(
        scope=st.none() | targets,
        endings=st.sets(st.sampled_from("0123456789"), min_size=1),
        ending=st.sampled_from([DELETED, SET_ASIDE, None]),
    )
    def edit(self, scope, endings, ending):
        def matches(record):
            return record.url[-1] in endings

        executor = self.frontier.executor(wait)
        self.run(
            executor.remove(scope, matches, ending)
            if ending
            else executor.restore(scope, matches, [Place.ASIDE])
        )

    @invariant()
    def active_hosts_are_within_the_limit(self):
        limit = self.extra_policy["max_active_hosts"]
        if limit and not self.forced:
            leases = [lease for lease in (*self.handed, *self.fetching) if lease.is_from_queue]
            assert len({lease.visit.host for lease in leases}) <= limit

    def on_event(self, event):
        if isinstance(event, events.Purged):
            self.frozen.discard(event.origin)
        if isinstance(event, events.Removed):
            for record in event.records:
                if self.queued.pop(record.id, None) is None:
                    self.downloaded[record.url] -= record.id not in self.aside  # It was kept.
                self.aside.discard(record.id)
                if event.ending is DELETED:
                    self.downloaded[record.url] += 1
                else:
                    self.aside.add(record.id)

    def dispatch(self):
        super().dispatch()
        for work in self.work_under_way:
            if not work.done:
                work.step()
        self.work_under_way = [work for work in self.work_under_way if not work.done]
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
        elif lease.refusal and lease.refusal.outcome is Outcome.OVER_BUDGET:
            assert self.spent_pages[visit.host.name] == BUDGET

    def is_excused(self, record):
        host = self.frontier._cache.hosts.get(record.queue.host)
        visit = host and host.visits.get(record.queue.origin)
        if self.extra_policy["max_active_hosts"] or not visit:
            return True
        return visit.orders.frozen or visit.orders.deferred or visit.orders.snoozed_until > self.now

    def teardown(self):
        if hasattr(self, "frontier"):
            for name in ADDRESSES:
                self.answer_all()
                self.give_order("unfreeze", Target(name))
            self.answer_all()
            self.run(self.frontier.executor(wait).restore(None, lambda record: True, [Place.ASIDE]))
            self.answer_all()
            assert not self.work_under_way
            assert not self.store.counters["frozen_visit_states"]
        super().teardown()


@pytest.mark.parametrize("ranking", [None, Ranking(aging=5)], ids=["in turn", "ranked"])
@pytest.mark.parametrize("max_active_hosts", [0, 2])
@pytest.mark.parametrize("setup", slow_after(*ALL_SETUPS))
def test_the_promises_hold_under_orders(setup, max_active_hosts, ranking):
    make = ALL_SETUPS[setup]
    run_machine(lambda: OrderMachine(*make(), max_active_hosts, ranking), examples=40)


def test_more_deactivated_hosts_than_memory_holds_are_crawled_in_the_end():
    machine, limits = OrderMachine(*ALL_SETUPS["crowded"](), 0), Limits(concurrency=1)
    machine.configure(dict.fromkeys([*ADDRESSES, "slot"], limits), limits, False, False)
    for origin in ORIGINS:
        machine.give_order("deactivate", parse_target(origin))
        machine.answer_all()
        machine.add(origin, ["0"], 0, 0, False)
    machine.teardown()
    assert len(machine.downloaded) == len(ORIGINS)
