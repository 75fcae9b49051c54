import pytest

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.simulation import OK, failure, pages
from tests.frontier.test_failures import down

PACED = Limits(concurrency=1, delay=1)


def add_sites(sim, names="abc", count=20):
    for name in names:
        sim.add(*pages(name, count))


@pytest.mark.parametrize("kind", ["dns", "connect", "timeout", "dropped", "proxy"])
def test_nothing_is_purged_or_given_up_in_an_outage(simulate, kind):
    sim = simulate(host=PACED, server=down(kind, 5, 500, duration=0.1))
    add_sites(sim)
    sim.add("http://new-host/", delay=10)
    assert set(sim.run().endings().values()) == {Outcome.SUCCEEDED}
    assert len(sim.of(events.OutageBegan)) == len(sim.of(events.OutageEnded)) == 1
    assert len([start for start in sim.starts() if 5 <= start < 500]) < 50


def test_an_outage_is_noticed_when_each_host_has_one_page(simulate):
    sim = simulate(server=down("dns", 10, 300))
    for number in range(100):
        sim.add(f"http://host{number}/", delay=number / 4)
    assert set(sim.run().endings().values()) == {Outcome.SUCCEEDED}


def test_an_outage_longer_than_the_patience_is_reported(simulate):
    sim = simulate(host=PACED, server=down("connect", 5, 1e9), patience=100)
    add_sites(sim)
    assert sim.run().of(events.OutageTooLong)
    assert sim.time == 105
    assert not sim.of(events.Purged)


def test_seeds_that_are_all_dead_end_promptly(simulate):
    sim = simulate(server=down("connect", 0, 1e9))
    add_sites(sim, [f"host{number}" for number in range(30)], 2)
    assert set(sim.run().endings().values()) == {Outcome.PURGED}
    assert sim.time == 35


def test_urls_that_hang_at_the_end_of_a_crawl_are_no_outage(simulate):
    sim = simulate(server=lambda url, time: (failure("timeout"), 30) if "bad" in url else OK)
    add_sites(sim, count=1)
    sim.add("http://a/bad", "http://b/bad", "http://c/bad")
    sim.run()
    assert not sim.of(events.OutageTooLong)
    assert sim.endings()["http://b/bad"] is Outcome.GIVEN_UP
    assert sim.time < 200


def test_sites_that_die_beside_a_live_one_are_purged(simulate):
    def server(url, time):
        return OK if time < 5 or "//c" in url else failure("connect")

    sim = simulate(host=PACED, server=server, patience=100)
    add_sites(sim, "ab")
    sim.add("http://c/")
    assert len(sim.run().of(events.Purged)) == 2
    assert not sim.of(events.OutageTooLong)
