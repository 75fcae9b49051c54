import pytest

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.simulation import OK, failure, pages

PACED = Limits(concurrency=4, delay=10)


def forbidding(segment=b"private", crawl_delay=0.0):
    return lambda origin, time: (segment, crawl_delay)


def robots_failing(since=0, until=1e9):
    return lambda url, t: failure("server") if "robots" in url and since <= t < until else OK


def test_robots_comes_first_and_once_under_the_same_politeness(simulate):
    sim = simulate(host=PACED, robots=forbidding())
    sim.add(*pages("a", 2))
    assert sim.run().urls() == ["http://a/robots.txt", *pages("a", 2)]
    assert sim.starts() == [0, 10, 20]


def test_a_forbidden_url_costs_no_wait(simulate):
    sim = simulate(host=PACED, robots=forbidding())
    sim.add("http://a/private/1", "http://a/0", "http://a/private/2")
    assert sim.run().starts() == [0, 10]
    assert sim.time == 10
    assert sim.endings()["http://a/private/2"] is Outcome.FORBIDDEN


@pytest.mark.parametrize("delay", [7, 120, 3600])
def test_crawl_delay_is_a_rest_with_one_fetch_at_a_time(simulate, delay):
    sim = simulate(
        host=Limits(concurrency=4),
        robots=forbidding(crawl_delay=delay),
        server=lambda url, time: (OK, 1),
    )
    sim.add(*pages("a", 3))
    assert sim.run().starts() == [number * (delay + 1) for number in range(4)]


def test_new_rules_apply_to_queued_requests(simulate):
    sim = simulate(host=PACED, robots_ttl=25, robots=lambda origin, t: (b"3" if t else b"", 0))
    sim.add(*pages("a", 5))
    assert sim.run().starts("robots") == [0, 30]
    assert sim.endings()["http://a/3"] is Outcome.FORBIDDEN


def test_rules_that_expire_at_once_do_not_starve_the_pages(simulate):
    sim = simulate(host=PACED, robots_ttl=1, robots=forbidding())
    sim.add(*pages("a", 3))
    assert len(sim.run().fetches) == 6


def test_old_rules_stay_if_the_refresh_fails(simulate):
    sim = simulate(host=PACED, robots_ttl=15, robots=forbidding(), server=robots_failing(since=1))
    sim.add(*pages("a", 3), "http://a/private")
    assert sim.run().starts("robots") == [0, 20]
    assert sim.endings()["http://a/private"] is Outcome.FORBIDDEN
    assert len(sim.fetches) == 2 + 3


def test_unreachable_robots_refuses_and_is_tried_again_later(simulate):
    sim = simulate(robots=forbidding(), server=robots_failing(until=300))
    sim.add(*pages("a", 3))
    sim.add("http://a/soon", delay=200)
    sim.add("http://a/later", delay=400)
    assert sim.run().starts("robots") == [0, 5, 15, 35, 75, 400]
    assert list(sim.endings().values()) == [Outcome.ROBOTS_UNREACHABLE] * 4 + [Outcome.SUCCEEDED]
    assert len(sim.of(events.RobotsGivenUp)) == len(sim.of(events.Broken)) == 1


def test_unreachable_robots_can_allow(simulate):
    sim = simulate(robots=forbidding(), server=robots_failing(), allow_unreachable_robots=True)
    sim.add("http://a/private")
    assert sim.run().starts("private") == [75]


def test_a_request_that_does_not_obey_needs_no_robots(simulate):
    sim = simulate(robots=forbidding())
    sim.add("http://a/private", obeys_robots=False)
    assert sim.run().urls() == ["http://a/private"]
