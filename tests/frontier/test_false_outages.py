"""Hosts that die together while our network is up."""

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.simulation import OK, failure, pages

PACED = Limits(concurrency=1, delay=1)


def dying_at(moment):
    return lambda url, time: failure("connect") if "dead" in url and time >= moment else OK


def purged(sim):
    return sorted(url for url, ending in sim.endings().items() if ending is Outcome.PURGED)


def test_dead_links_at_the_end_of_a_crawl_end_promptly(simulate):
    links = sorted(f"http://dead{number}/" for number in range(15))
    sim = simulate(server=dying_at(0))
    sim.add("http://a/", "http://b/")
    sim.run().add(*links)
    assert purged(sim.run()) == links
    assert sim.time == 35
    assert not sim.of(events.OutageTooLong)


def test_there_is_no_outage_while_another_site_answers(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=0.5), server=dying_at(0.5), patience=20)
    sim.add(*pages("dead0", 2), *pages("dead1", 2), *pages("alive", 100))
    assert purged(sim.run()) == ["http://dead0/1", "http://dead1/1"]
    assert sim.starts("dead0") == [0, 0.5, 5.5, 15.5, 35.5]
    assert not sim.of(events.OutageBegan)


def test_one_address_going_down_is_no_outage(simulate):
    sim = simulate(
        host=PACED,
        dns=lambda name, time: ["shared" if "dead" in name else name],
        server=dying_at(1),
        patience=20,
    )
    sim.add("http://alive/", *pages("dead0", 2), *pages("dead1", 2), *pages("dead2", 2))
    assert purged(sim.run()) == [f"http://dead{number}/1" for number in range(3)]
    assert sim.starts("dead0") == [0, 1, 6, 16, 36]
    assert not sim.of(events.OutageBegan)
