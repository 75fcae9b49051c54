"""The pace that a host learns, against simulated limiters."""

from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.hosts.learning import HALF_LIFE, MAX_AGE, LearnedPace, LearnedRate
from scrapy_visitstate.frontier.lease import Purpose
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Footprint, Limits
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.limiters import GOOD, Connections, FixedWindow, LeakyBucket, Site
from tests.frontier.simulation import Simulation, failure, pages
from tests.support.runner import slow_after

#: The best delay by hand is this multiple of the limit's.
BY_HAND = 1.03
#: For a crawl of so many seconds, the least share of the speed by hand and the most refusals.
TARGETS = {60: (0.85, 0.05), 600: (0.9, 0.01)}


def crawl(site, count, *, hosts=1, **options):
    options = {"host": Limits(concurrency=4), "learns_pace": True} | options
    simulation = Simulation(
        MemoryStore(), Footprint(), server=site, dns=lambda name, time: ["one"], **options
    )
    simulation.add(*(f"http://site{number % hosts}.test/{number}" for number in range(count)))
    return simulation.run()


def assert_whole(simulation, count):
    assert list(simulation.endings().values()) == [Outcome.SUCCEEDED] * count


def assert_on_target(site, rate, seconds, **options):
    count, (speed, refused) = round(rate * seconds), TARGETS[seconds]
    simulation = crawl(site, count, **options)
    assert_whole(simulation, count)
    assert BY_HAND * seconds / simulation.time >= speed
    assert site.refusals / site.requests <= refused


def rate_between(simulation, start, end):
    return sum(start <= time < end for time in simulation.starts()) / (end - start)


@pytest.mark.parametrize("latency", [0, 0.1])
@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("burst", [0, 5])
@pytest.mark.parametrize(
    ("rate", "seconds"), [(2, 60), *slow_after((10, 60), (30, 60), (2, 600), (10, 600))]
)
def test_a_limit_on_the_rate(rate, seconds, burst, status, latency):
    assert_on_target(LeakyBucket(rate, burst, status=status, latency=latency), rate, seconds)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("seconds", slow_after(*TARGETS))
def test_a_limit_of_fifty_a_second(status, seconds):
    assert_on_target(LeakyBucket(50, status=status), 50, seconds)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("most", "seconds"), [(1, 60), (2, 60), (3, 60), (2, 600)])
def test_a_limit_on_connections(most, seconds, status):
    assert_on_target(Connections(most, status=status, latency=0.1), most / 0.1 / BY_HAND, seconds)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("seconds", slow_after(*TARGETS))
def test_one_limit_over_twenty_names(status, seconds):
    assert_on_target(LeakyBucket(10, status=status, latency=0.1), 10, seconds, hosts=20)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    rate=st.floats(0.3, 60),
    burst=st.integers(0, 30),
    status=st.sampled_from([429, 503]),
    latency=st.floats(0, 0.5),
    concurrency=st.integers(1, 16),
    hosts=st.sampled_from([1, 2, 20]),
)
def test_no_limiter_costs_a_page(rate, burst, status, latency, concurrency, hosts):
    site = LeakyBucket(rate, burst, status=status, latency=latency, jitter=0.002)
    assert_whole(crawl(site, 200, hosts=hosts, host=Limits(concurrency=concurrency)), 200)
    assert site.refusals < 100 + 15 * concurrency  # Those under way are refused together.


def test_a_limit_of_one_host_does_not_slow_its_neighbours():
    limited, free = LeakyBucket(2), Site(latency=0.1)
    simulation = crawl(lambda url, t: (limited if "site0" in url else free)(url, t), 500, hosts=5)
    assert [event.name for event in simulation.of(events.PaceLearned)] == ["site0.test"]
    assert max(simulation.starts("site1")) < 10


def test_a_limit_that_halves_and_then_doubles():
    site = LeakyBucket(lambda time: 5 if 200 <= time < 400 else 10)
    simulation = crawl(site, 6000)
    assert_whole(simulation, 6000)
    assert 4 < rate_between(simulation, 250, 400) < 5.1
    assert 9 < rate_between(simulation, 550, 650) < 10.1


def test_full_speed_returns_when_the_limit_is_lifted():
    simulation = crawl(LeakyBucket(lambda time: 5 if time < 60 else 1e9, latency=0.1), 9000)
    assert rate_between(simulation, simulation.time - 20, simulation.time) > 35


def test_a_site_that_never_refuses_is_not_slowed():
    on, off = (crawl(Site(latency=0.1), 500, learns_pace=flag) for flag in (True, False))
    assert on.starts() == off.starts()


def test_one_page_that_always_fails_does_not_slow_its_host():
    site = Site(latency=0.1)
    bad = "http://site0.test/250"
    simulation = crawl(lambda url, t: failure("unavailable") if url == bad else site(url, t), 500)
    assert (simulation.endings()[bad], simulation.urls().count(bad)) == (Outcome.GIVEN_UP, 3)
    assert simulation.of(events.PaceLearned) == []


@pytest.mark.parametrize("seed", range(3))
def test_rare_failures_do_not_slow_a_host(seed):
    on, off = (
        crawl(Site(latency=0.1, noise=0.01, seed=seed), 3000, learns_pace=flag)
        for flag in (True, False)
    )
    assert on.time < 1.1 * off.time


def test_the_users_delay_is_never_undercut():
    simulation = crawl(
        LeakyBucket(lambda time: 2 if time < 20 else 99), 600, host=Limits(4, delay=0.2)
    )
    starts = simulation.starts()
    assert simulation.of(events.PaceLearned)
    assert min(b - a for a, b in pairwise(starts)) >= 0.2 - 1e-6


def test_the_users_bound_on_retries_holds():
    simulation = crawl(LeakyBucket(2), 60, bound=0)
    assert len(simulation.fetches) == 60
    assert Outcome.GIVEN_UP in simulation.endings().values()


@pytest.mark.parametrize("kind", ["throttled", "unavailable"])
def test_a_site_that_refuses_for_good_is_left(kind):
    simulation = crawl(lambda url, time: (GOOD if time < 1 else failure(kind), 0.1), 500)
    assert len(simulation.of(events.Purged)) == 1
    sent = Counter(fetch.purpose for fetch in simulation.fetches)
    assert sent[Purpose.PAGE] < 70
    assert sent[Purpose.CHECK] <= 2 * 10  # Two for each backoff.


@pytest.mark.parametrize("latency", [0, 0.1])
def test_a_stated_quota_is_spent_with_no_refusal(latency):
    site = FixedWindow(50, 10, tells=True, latency=latency)
    simulation = crawl(site, 300)
    assert_whole(simulation, 300)
    assert (site.refusals, simulation.time < 55) == (0, True)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("quota", "window"), [(50, 10), (100, 60), (5, 1)])
def test_a_quota_that_is_not_stated_costs_no_page(quota, window, status):
    assert_whole(crawl(FixedWindow(quota, window, status=status), 600), 600)


def test_a_learned_rate_fades():
    rate = LearnedRate(0.8, 2, "HTTP 429", last_used=0, answers_left=50)
    assert [LearnedPace.recall(rate, age).delay for age in (0, HALF_LIFE)] == [0.8, 0.4]
    assert LearnedPace.recall(rate, MAX_AGE + 1) is None


def test_a_ban_holds_the_host_with_doubling_waits_and_slows_it():
    def server(url, time):
        return (failure("banned")._replace(responded=True) if 1 <= time < 60 else GOOD), 0.1

    simulation = Simulation(
        MemoryStore(), Footprint(), server=server, host=Limits(concurrency=1), learns_pace=True
    )
    simulation.add(*pages("a.test", 12))
    simulation.run(until=65)
    assert len(simulation.of(events.Banned)) == 1
    assert [round(time) for time in simulation.starts() if time >= 1] == [1, 11, 31]


@pytest.mark.parametrize("seed", range(3))
def test_two_refusals_at_a_known_limit_do_not_start_the_search_again(seed):
    site = LeakyBucket(10, 5, status=503, jitter=0.004, seed=seed)
    assert BY_HAND * 60 / crawl(site, 600).time >= 0.99
