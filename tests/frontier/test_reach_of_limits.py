"""Whom a limit holds back, and whom it leaves alone."""

from itertools import pairwise

from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.simulation import OK, pages


def one_second(url, time):
    return OK, 1


def one_address(name, time):
    return ["shared"]


def test_addresses_are_independent(simulate):
    sim = simulate(address=Limits(concurrency=1, rest=5), server=one_second)
    sim.add(*pages("a", 2), *pages("b", 2), *pages("c", 2))
    assert sim.run().starts() == [0, 0, 0, 6, 6, 6]


def test_a_chosen_address_concurrency_binds_a_host_that_is_alone(simulate):
    sim = simulate(host=Limits(concurrency=8), address=Limits(concurrency=2), server=one_second)
    sim.add(*pages("a", 6))
    assert sim.run().starts() == [0, 1, 1, 2, 2, 3]


def test_each_slot_of_an_address_has_its_own_rest(simulate):
    def server(url, time):
        return OK, 2 if "host0" in url else 1

    sim = simulate(address=Limits(concurrency=2, rest=3), dns=one_address, server=server)
    sim.add(*[f"http://host{number}/" for number in range(6)])
    assert sim.run().starts() == [0, 0, 4, 5, 8, 9]


def test_a_waiting_host_does_not_hold_its_address(simulate):
    sim = simulate(
        host=lambda name: Limits(concurrency=1, delay=30 if name == "a" else 0),
        address=Limits(concurrency=1),
        dns=one_address,
        server=one_second,
    )
    sim.add(*pages("a", 2), *pages("b", 3))
    assert (sim.run().starts("//a"), sim.starts("//b")) == ([0, 30], [1, 2, 3])


def test_crawl_delay_slows_only_its_own_host(simulate):
    sim = simulate(dns=one_address, robots=lambda origin, time: (b"", 30 * ("//a" in origin)))
    sim.add(*pages("a", 2), *pages("b", 2))
    assert (sim.run().starts("//a"), sim.starts("//b")) == ([0, 30, 60], [0, 0, 0])


def test_a_delay_that_is_longer_than_the_crawl_delay_wins(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=5), robots=lambda origin, time: (b"", 1))
    sim.add(*pages("a", 3))
    assert sim.run().starts() == [0, 5, 10, 15]


def test_jitter_never_goes_under_the_crawl_delay(simulate):
    host = Limits(concurrency=1, delay=2, jitter=0.5)
    sim = simulate(host=host, robots=lambda origin, time: (b"", 2))
    sim.add(*pages("a", 60))
    gaps = [round(later - earlier, 3) for earlier, later in pairwise(sim.run().starts())]
    assert (len(gaps), min(gaps)) == (60, 2)
    assert 2.7 < max(gaps) <= 3


def test_delayed_requests_leave_in_the_order_they_fall_due(simulate):
    sim = simulate()
    for delay in (15, 5, 10):
        sim.add(f"http://a/{delay}", delay=delay)
    assert sim.run().urls() == ["http://a/5", "http://a/10", "http://a/15"]
    assert sim.starts() == [5, 10, 15]
