import json

import pytest

from scrapy_visitstate.common.origins import parse_target
from scrapy_visitstate.frontier.orders.catalog import SetLimits, carry_out
from scrapy_visitstate.frontier.orders.pause import Pause
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Budget, Footprint, Limits
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.awaiting import complete, wait
from tests.frontier.simulation import OK, STATE_ORDERS, Simulation, failure, pages

PACED = Limits(concurrency=1, delay=10)


def steer(sim, order):
    return complete(sim.frontier.executor(wait).steer(order), sim.store)


def give(sim, name, whom, seconds=None):
    """Give an order, and return the states that it leaves."""
    until = [sim.now + seconds] if name == "snooze" else []
    return [queue.state for queue in steer(sim, STATE_ORDERS[name](parse_target(whom), *until))]


def look(sim, whom):
    return complete(sim.frontier.executor(wait).queries.queues(parse_target(whom)), sim.store)


def test_snooze_is_a_floor_that_a_later_one_replaces(simulate):
    sim = simulate(host=PACED)
    sim.add(*pages("a", 3))
    assert give(sim.run(1), "snooze", "a", 1000) == ["snoozed"]
    give(sim.run(2), "snooze", "a", 23)
    give(sim.run(26), "snooze", "a", 1)
    assert sim.run().starts() == [0, 25, 35]


def test_a_pause_starts_nothing_and_uses_up_no_patience(simulate):
    sim = simulate(server=lambda url, time: failure("unavailable") if time < 5001 else OK)
    sim.add(*pages("a", 3), *pages("b", 3))
    executor = sim.frontier.executor(wait)
    sim.run(100)
    complete(Pause(None, is_on=True).run(executor), sim.store)
    before = sim.starts()
    assert before
    assert sim.run(5000).starts() == before
    assert sim.frontier.has_work()
    complete(Pause(None, is_on=False).run(executor), sim.store)
    assert set(sim.run().endings().values()) == {Outcome.SUCCEEDED}


def test_wake_leaves_politeness_in_force(simulate):
    sim = simulate(host=PACED)
    sim.add(*pages("a", 2))
    give(sim.run(1), "snooze", "http://a", 1000)
    assert give(sim.run(2), "wake", "http://a") == ["snoozed"]
    assert sim.run().starts() == [0, 10]


@pytest.mark.parametrize(
    ("outcome", "retry"), [(failure("connect"), 1), (failure("throttled", 60), 60)]
)
def test_wake_ends_a_backoff_but_not_a_retry_after(simulate, outcome, retry):
    sim = simulate(server=lambda url, time: OK if time else outcome)
    sim.add(*pages("a", 2))
    give(sim.run(1), "wake", "a")
    assert sim.run().starts()[:2] == [0, retry]


@pytest.mark.parametrize(
    ("order", "state"), [("freeze", "frozen"), ("snooze", "snoozed"), ("deactivate", "inactive")]
)
def test_order_for_a_busy_queue_takes_effect_when_its_fetch_ends(simulate, order, state):
    sim = simulate(server=lambda url, time: (OK, 5))
    sim.add(*pages("a", 2), *pages("other", 9))
    assert give(sim.run(1), order, "a", 100) == ["busy"]
    assert [queue.state for queue in look(sim.run(6), "a")] == [state]
    assert (sim.endings()["http://a/0"], sim.starts("//a")) == (Outcome.SUCCEEDED, [0])


def test_frozen_origin_keeps_its_requests_while_its_sibling_goes_on(simulate):
    sim = simulate()
    give(sim, "freeze", "http://a")
    sim.add(*pages("a", 3), *pages("a", 1, "https"))
    assert sim.run().urls() == ["https://a/0"]
    assert (sim.frontier.has_work(), sim.frontier.queued) == (False, 3)
    assert give(sim, "unfreeze", "http://a") == ["inactive"]
    assert sim.run().urls()[1:] == pages("a", 3)


def test_deactivated_host_starts_when_the_last_other_fetch_ends(simulate):
    sim = simulate(host=PACED, server=lambda url, time: (OK, 1))
    give(sim, "deactivate", "a")
    sim.add(*pages("a", 2), *pages("b", 2))
    assert sim.run().starts("//a") == [11, 21]


@pytest.mark.parametrize("order", ["freeze", "snooze", "deactivate"])
def test_purged_name_ignores_other_orders_for_its_later_origins_too(simulate, order):
    sim = simulate()
    give(sim, "purge", "a")
    give(sim, order, "a", 100)
    sim.add("http://a/")
    assert (sim.run().endings(), sim.time) == ({"http://a/": Outcome.PURGED}, 0)


def test_frozen_name_ignores_a_snooze_for_its_later_origins_too(simulate):
    sim = simulate()
    for order in ("freeze", "snooze", "unfreeze"):
        give(sim, order, "a", 100)
    sim.add("http://a/")
    assert sim.run().starts() == [0]


def test_new_delay_counts_from_the_last_start(simulate):
    sim = simulate(host=PACED)
    sim.add(*pages("a", 3))
    steer(sim.run(1), SetLimits(parse_target("a"), {"delay": 3}))
    assert sim.run().starts() == [0, 3, 6]


def test_discarded_queue_comes_back_with_its_hosts_budget():
    sim = Simulation(MemoryStore(), Footprint(idle_hosts=0), budget=lambda name: Budget(3))
    sim.add(*pages("a", 2))
    [queue] = look(sim.run(), "a")
    assert (queue.state, queue.pages) == ("discarded", 2)
    sim.add(*pages("a", 4)[2:])
    assert sim.run().urls() == pages("a", 3)
    assert sim.endings()["http://a/3"] is Outcome.OVER_BUDGET


def test_request_that_is_refused_anyway_costs_no_robots_fetch(simulate):
    sim = simulate(
        robots=lambda origin, time: (b"", 0),
        budget=lambda name: Budget(0, "domain", 1),
        host_block=lambda name: "blocked" if name == "c" else "",
    )
    sim.add("http://a/", "http://c/")
    sim.run().add("http://b/")
    assert sim.run().urls() == ["http://a/robots.txt", "http://a/"]


def test_rate_follows_a_host_that_slows_down(simulate):
    sim = simulate(server=lambda url, time: (OK, 1 if time < 20 else 4))
    sim.add(*pages("a", 60))
    assert look(sim.run(19.5), "a")[0].rate == pytest.approx(1)
    assert look(sim.run(140), "a")[0].rate == pytest.approx(0.25, rel=0.01)


def test_crawl_delay_bounds_the_estimated_rate_whatever_the_concurrency(simulate):
    sim = simulate(host=Limits(concurrency=8), robots=lambda origin, time: (b"", 10))
    sim.add(*pages("a", 20))
    assert look(sim.run(15), "a")[0].rate == pytest.approx(0.1)


def test_questions_change_nothing(simulate):
    sim = simulate(host=PACED, dns_ttl=1, max_active_hosts=1)
    sim.add(*pages("a", 3), *pages("b", 3))
    sim.run(5)
    assert sum(sim.frontier.summary(100).states.values()) == 2
    assert [look(sim, name)[0].queued for name in "ab"] == [2, 3]
    assert not sim.frontier.events  # Though the address of a has expired.
    assert not sim.frontier._cache.changed_queues


@pytest.mark.parametrize("order", STATE_ORDERS.values())
def test_order_comes_back_from_its_stored_form(simulate, order):
    sim = simulate()
    text = order(parse_target("a"), *[sim.now + 5] * (order.name == "snooze")).to_json()
    assert json.loads(text)[:2] == [order.name, "a"]
    assert complete(carry_out(text, sim.frontier.executor(wait)), sim.store) == {}
