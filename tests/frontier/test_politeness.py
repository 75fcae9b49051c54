from itertools import pairwise

import pytest

from scrapy_visitstate.frontier.events import LookUp
from scrapy_visitstate.frontier.hosts.pace import Adjustment, effective_limits
from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.simulation import OK, failure, pages


def taking(seconds):
    return lambda url, time: (OK, seconds)


def one_address(name, time):
    return ["shared"]


def test_delay_runs_from_start_to_start(simulate):
    sim = simulate(host=Limits(concurrency=4, delay=2), server=taking(1.5))
    sim.add(*pages("a", 4))
    assert sim.run().starts() == [0, 2, 4, 6]


def test_rest_runs_from_the_end_and_each_slot_has_its_own(simulate):
    sim = simulate(host=Limits(concurrency=2, rest=3), server=taking(1))
    sim.add(*pages("a", 5))
    assert sim.run().starts() == [0, 1, 4, 5, 8]


def test_limits_combine_as_a_maximum(simulate):
    host = Limits(concurrency=1, delay=5, rest=3)
    sim = simulate(host=host, address=Limits(concurrency=1, rest=2), server=taking(1))
    sim.add(*pages("a", 3))
    assert sim.run().starts() == [0, 5, 10]


def test_rest_factor_is_capped(simulate):
    sim = simulate(rest_factor=5, max_rest=12, server=lambda url, time: (OK, 2 + int(url[-1])))
    sim.add(*pages("a", 3))
    assert sim.run().starts() == [0, 2 + 10, 12 + 3 + 12]


def test_jitter_stays_in_its_bounds(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=2, jitter=0.5))
    sim.add(*pages("a", 60))
    gaps = [later - earlier for earlier, later in pairwise(sim.run().starts())]
    assert 1 <= min(gaps) < 1.3
    assert 2.7 < max(gaps) <= 3


def test_origins_of_a_host_share_its_delay_and_its_priority_order(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=1))
    sim.add("http://a/first", priority=9)
    sim.run(until=0.5)
    sim.add("http://a/low")
    sim.add("https://a/high", priority=2)
    sim.add("http://a:81/middle", priority=1)
    assert sim.run().urls()[1:] == ["https://a/high", "http://a:81/middle", "http://a/low"]
    assert sim.starts() == [0, 1, 2, 3]


def test_newer_requests_displace_older_ones_in_lifo_order(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=1))
    for number in range(12):
        sim.add(f"http://a/{number}", sequence=-number)
        if number == 5:
            sim.run(until=1.5)
    order = [int(url.rpartition("/")[2]) for url in sim.run().urls()]
    assert order == [5, 4, 11, 10, 9, 8, 7, 6, 3, 2, 1, 0]


def test_hosts_on_one_address_take_turns(simulate):
    sim = simulate(address=Limits(concurrency=1, rest=1), dns=one_address, server=taking(1))
    sim.add(*pages("a", 3), *pages("b", 3), *pages("c", 3))
    assert [url[7] for url in sim.run().urls()] == list("abcabcabc")
    assert sim.starts() == list(range(0, 18, 2))


def test_default_address_limit_is_eight_but_never_slows_a_lone_host(simulate):
    sim = simulate(dns=one_address, server=taking(1))
    sim.add(*[f"http://host{number}/" for number in range(20)])
    assert sim.run().starts() == [0] * 8 + [1] * 8 + [2] * 4

    sim = simulate(host=Limits(concurrency=20), server=taking(1))
    sim.add(*pages("a", 21))
    assert sim.run().starts() == [0] + [1] * 20


def test_a_slot_replaces_the_host_for_delay_but_not_for_the_address(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=3))
    sim.add("http://a/", "http://b/", slot="shared")
    sim.add("http://a/own")
    assert sorted(sim.run().starts()) == [0, 0, 3]
    assert {event.name for event in sim.of(LookUp)} == {"a", "b"}


def test_a_request_delay_holds_only_that_request(simulate):
    sim = simulate()
    sim.add("http://a/late", delay=30, priority=5)
    sim.add(*pages("a", 2))
    assert sim.run().starts() == [0, 0, 30]


def test_exempt_requests_pass_a_delay_and_a_purge(simulate):
    def server(url, time):
        return OK if "free" in url else failure("tls")

    sim = simulate(host=Limits(concurrency=1, delay=100), server=server)
    sim.add("http://a/")
    sim.run()
    sim.add("http://a/free1", "http://a/free2", exempt=True)
    assert sim.run().starts("free") == [100, 100]


def test_a_host_keeps_its_address_while_dns_returns_it(simulate):
    def dns(name, time):
        return ["x"] if name == "b" or time < 10 else ["y", "x"] if time < 30 else ["y"]

    sim = simulate(address=Limits(concurrency=1, rest=4), dns=dns, dns_ttl=10)
    sim.add(*pages("a", 12), *pages("b", 12))
    starts = sim.run().starts()
    assert [start for start in starts if start < 30] == list(range(0, 30, 4))
    assert starts[-1] < 23 * 4


def test_a_delay_is_remembered_while_the_host_has_no_work(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=50))
    sim.add("http://a/0")
    sim.run()
    sim.add("http://a/1")
    assert sim.run().starts() == [0, 50]


@pytest.mark.parametrize(
    ("ordered", "adapted", "expected"),
    [
        ((None, None), (None, None), (2, 4)),
        ((5, 1), (None, None), (5, 1)),
        ((None, None), (0.5, 9), (0.5, 9)),
        ((1, 2), (0.5, 9), (1, 2)),
        ((1, 2), (3, 1), (3, 1)),
    ],
)
def test_an_order_beats_the_settings_and_can_only_be_slowed(ordered, adapted, expected):
    configured = Limits(concurrency=4, delay=2)
    assert effective_limits(configured, Adjustment(*ordered), Adjustment(*adapted)) == expected
