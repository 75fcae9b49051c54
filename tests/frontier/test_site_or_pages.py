"""Finding out whether it is the site or its pages that fail, with the default waits."""

from itertools import cycle

import pytest

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.lease import Purpose
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Footprint, Limits
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.limiters import GOOD, LeakyBucket
from tests.frontier.simulation import FORBIDDEN, Simulation, failure, pages

HOME = "http://a/"
HOUR = 3600
in_both_orders = pytest.mark.parametrize("lifo", [False, True])


def crawl(server, *rounds, **options):
    """The home page and then each round of URLs, to its end. An answer takes 10 ms."""
    options = {"host": Limits(concurrency=8), "learns_pace": True} | options
    sim = Simulation(MemoryStore(), Footprint(), server=lambda *a: (server(*a), 0.01), **options)
    for urls in ([HOME], *rounds):
        sim.add(*urls)
        sim.run()
    return sim


def bad_pages(outcome):
    return lambda url, time: outcome if "/bad/" in url else GOOD


def served(sim):
    """When each page was served."""
    return {f.url: f.end for f in sim.fetches if f.outcome is GOOD and f.purpose is Purpose.PAGE}


@in_both_orders
@pytest.mark.parametrize("kind", ["unavailable", "throttled", "server", "dropped"])
def test_good_pages_come_at_once_and_bad_ones_are_given_up(kind, lifo):
    good, bad = pages("a/good", 30), pages("a/bad", 60)
    sim = crawl(bad_pages(failure(kind)), good + bad, lifo=lifo)
    assert max(served(sim)[url] for url in good) < 2
    assert {sim.endings()[url] for url in bad} == {Outcome.GIVEN_UP}
    assert not sim.of(events.Broken)


@in_both_orders
def test_pages_that_are_always_refused_leave_their_host_at_full_speed(lifo):
    good, bad, later = pages("a/good", 38), pages("a/bad", 2), pages("a/later", 80)
    sim = crawl(bad_pages(failure("throttled")), [*good[:9], *bad, *good[9:]], later, lifo=lifo)
    assert not sim.of(events.Broken)
    assert max(sim.starts("later")) - min(sim.starts("later")) < 0.1


@in_both_orders
def test_one_request_settles_that_a_long_wait_is_for_one_page(lifo):
    good = pages("a/good", 100)
    sim = crawl(
        bad_pages(failure("throttled", HOUR)), [*good[:50], "http://a/bad/", *good[50:]], lifo=lifo
    )
    assert served(sim).keys() == {HOME, *good}
    assert [fetch.purpose for fetch in sim.fetches].count(Purpose.CHECK) == 1
    assert (len(sim.starts("bad")), sim.time < 10) == (1, True)


def test_a_wait_of_an_hour_for_the_site_is_sat_out_with_a_warning():
    sim = crawl(
        lambda url, t: failure("throttled", HOUR - t) if 0 < t < HOUR else GOOD, pages("a", 20)
    )
    assert len(served(sim)) == 21
    assert len([start for start in sim.starts() if 0.1 < start < HOUR]) == 1
    assert [warning.is_sat_out for warning in sim.of(events.LongWait)] == [True]


def test_waits_are_sat_out_for_two_hours_without_progress():
    sim = crawl(lambda url, time: failure("throttled", 1000) if time else GOOD, pages("a", 20))
    assert 2 * HOUR - 1000 < sim.time <= 2 * HOUR
    assert not sim.of(events.Purged)


@pytest.mark.parametrize("kind", ["server", "unavailable", "dropped"])
@pytest.mark.parametrize("count", [1, 300])
def test_an_outage_of_fifteen_seconds_costs_no_page(kind, count):
    sim = crawl(lambda url, time: failure(kind) if 0 < time < 15 else GOOD, pages("a", count))
    assert len(served(sim)) == count + 1
    assert sum(fetch.outcome is not GOOD for fetch in sim.fetches) < 25


def test_pages_that_have_worked_and_are_withdrawn_are_no_ban():
    def server(url, time):
        return FORBIDDEN if time > 1 and url != HOME and url not in kept else GOOD

    watched, kept = pages("a/page", 40), pages("a/page", 40)[10:14]
    sim = crawl(server, watched)
    sim.fates.clear()
    sim.add(*watched, delay=2, unique=False)
    assert (sim.run().time < 4, sim.of(events.Banned)) == (True, [])
    assert {url for url, time in served(sim).items() if time > 1} == set(kept)


@pytest.mark.parametrize("rate", [0.1, 1])
@pytest.mark.parametrize("status", [429, 503])
def test_with_no_learning_a_limit_costs_no_page(rate, status):
    limit = LeakyBucket(rate, status=status)
    sim = crawl(lambda url, time: limit(url, time)[0], pages("a", 20), learns_pace=False)
    assert len(served(sim)) == 21


def test_a_site_that_is_down_is_purged_however_long_its_delay():
    slow = Limits(concurrency=1, delay=HOUR)
    sim = crawl(lambda url, time: failure("server") if time else GOOD, pages("a", 20), host=slow)
    assert len(sim.of(events.Purged)) == 1


@pytest.mark.slow
@in_both_orders
@pytest.mark.parametrize("kind", ["server", "unavailable", "dropped"])
@pytest.mark.parametrize("length", [15, 200])
@pytest.mark.parametrize("shape", ["item.php?id=", "p/", ""])
@pytest.mark.parametrize("survivors", [("/static/",), ("/static/", "home"), ("home",)])
def test_an_outage_costs_no_page_though_parts_of_the_site_stay_up(
    survivors, shape, length, kind, lifo
):
    def server(url, time):
        stays = any(part in url for part in survivors) or (url == HOME and "home" in survivors)
        return failure(kind) if 0.05 < time < length and not stays else GOOD

    urls = [f"{HOME}{'static/' if n % 20 == 19 else shape}{n}" for n in range(200)]
    assert served(crawl(server, urls, lifo=lifo)).keys() == {HOME, *urls}


def test_a_section_that_stays_down_is_given_up_in_the_end():
    urls = [
        url for pair in zip(pages("a/bad", 40), pages("a/good", 40), strict=True) for url in pair
    ]
    sim = crawl(lambda url, t: failure("server") if "bad" in url and t > 0.04 else GOOD, urls)
    assert max(served(sim)[url] for url in pages("a/good", 40)) < 10
    assert (sim.endings()[urls[-2]], sim.time < 1500) == (Outcome.GIVEN_UP, True)


def bare_crawl(server, urls):
    """With no home page first."""
    options = {"host": Limits(concurrency=8), "learns_pace": True}
    sim = Simulation(MemoryStore(), Footprint(), server=lambda *a: (server(*a), 0.01), **options)
    sim.add(*urls)
    return sim.run()


def test_a_home_page_does_not_settle_the_wait_of_an_api_that_has_served_nothing():
    def server(url, time):
        return failure("throttled", HOUR - time) if url != HOME and time < HOUR else GOOD

    sim = bare_crawl(server, pages("a/api", 100))
    assert (len(served(sim)), sum(start < HOUR for start in sim.starts())) == (100, 2)


def test_one_forbidden_url_among_those_that_work_once_is_no_ban():
    spent, urls = set(), [f"{HOME}file{n}?signature=x" for n in range(20)]

    def server(url, time):
        is_forbidden = url in spent or url in (HOME, urls[-1])
        spent.add(url)
        return FORBIDDEN if is_forbidden else GOOD

    sim = bare_crawl(server, urls)
    assert (sim.of(events.Banned), sim.time < 5) == ([], True)


@pytest.mark.parametrize("period", [2, 3, 4])
def test_bad_pages_are_given_up_though_the_checks_come_and_go(period):
    answers = cycle([failure("server")] * (period - 1) + [GOOD])
    flaky = "http://a/flaky"

    def server(url, time):
        return next(answers) if url == flaky else failure("server") if "bad" in url else GOOD

    bad = ["http://a/bad1", "http://a/bad2"]
    sim = crawl(server, [flaky], bad)
    assert {sim.endings()[url] for url in bad} == {Outcome.GIVEN_UP}
