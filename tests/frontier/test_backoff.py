"""Who waits after a failure, and for exactly how long."""

import pytest

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.lease import Purpose
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.limiters import GOOD
from tests.frontier.simulation import OK, failure, pages

WIDE = Limits(concurrency=8)


def in_turn(*outcomes, duration=0):
    """A server that gives these answers, whatever is asked, and then only good ones."""
    left = iter(outcomes)
    return lambda url, time: (next(left, GOOD), duration)


def test_a_lone_request_waits_ever_longer_and_recovers(simulate):
    sim = simulate(server=in_turn(*[failure("dropped")] * 3), bound=3)
    sim.add("http://a/")
    assert sim.run().starts() == [0, 2, 6, 14]
    assert sim.endings() == {"http://a/": Outcome.SUCCEEDED}


def page_starts(sim):
    return [fetch.start for fetch in sim.fetches if fetch.purpose is Purpose.PAGE]


@pytest.mark.parametrize(("kind", "wait"), [("dropped", 2), ("server", 2), ("timeout", 5)])
def test_a_site_backs_off_once_its_checks_and_other_pages_have_failed(simulate, kind, wait):
    sim = simulate(server=in_turn(GOOD, *[failure(kind)] * 7))
    sim.add(*pages("a", 9))
    paths = [url.removeprefix("http://a") for url in sim.run().urls()]
    assert paths[:8] == ["/0", "/1", "/2", "/3", "/0", "/", "/4", "/5"]
    assert sim.starts()[:9] == [*[0] * 8, wait]
    assert [broken.reason for broken in sim.of(events.Broken)] == [f"{kind}: simulated"]
    assert sim.endings() == dict.fromkeys(pages("a", 9), Outcome.SUCCEEDED)


def test_a_success_restarts_the_doubling(simulate):
    sim = simulate(server=lambda url, t: failure("dropped") if 1 <= t < 14 or 17 < t < 30 else GOOD)
    sim.add("http://a/first")
    sim.add(*pages("a", 8), delay=1)
    sim.add(*(f"{url}/later" for url in pages("a", 8)), delay=20)
    assert sorted(set(sim.run().starts())) == [0, 1, 3, 7, 15, 20, 22, 26, 34]


def test_probes_go_alone_and_each_is_another_url(simulate):
    sim = simulate(
        host=WIDE, server=lambda url, t: (failure("dropped") if 1 <= t < 30 else GOOD, 1)
    )
    sim.add(*pages("a", 20))
    assert page_starts(sim.run())[:16] == [0, *[1] * 8, 4, 5, 8, 15, 26, 45, 46]
    probes = [f.url for f in sim.fetches if f.purpose is Purpose.PAGE and f.start <= 45]
    assert probes == pages("a", 15)


def test_a_url_that_hangs_holds_only_its_own_slot(simulate):
    def server(url, time):
        return (failure("timeout"), 100) if "bad" in url else (OK, 1)

    sim = simulate(host=Limits(concurrency=2), server=server)
    sim.add("http://a/first", "http://a/bad", *pages("a", 3))
    assert sim.run().starts() == [0, 1, 1, 2, 3, 106, 216]
    assert sim.endings()["http://a/bad"] is Outcome.GIVEN_UP
    assert not sim.of(events.Broken)


@pytest.mark.parametrize(
    ("kind", "purged_at"),
    [("timeout", 155), ("dropped", 126), ("unavailable", 126), ("throttled", 155)],
)
def test_the_first_failure_past_the_patience_purges_and_is_named(simulate, kind, purged_at):
    sim = simulate(server=in_turn(GOOD, *[failure(kind)] * 100), patience=100)
    sim.add(*pages("a", 100))
    [purge] = sim.run().of(events.Purged)
    assert (purge.reason.partition(":")[0], sim.time) == (kind, purged_at)
    assert sim.endings() == dict.fromkeys(pages("a", 100), Outcome.PURGED) | {
        "http://a/0": Outcome.SUCCEEDED
    }


@pytest.mark.parametrize(("retry_after", "wait"), [(3, 5), (8, 8)])
def test_retry_after_is_only_a_floor(simulate, retry_after, wait):
    sim = simulate(server=in_turn(failure("throttled", retry_after)))
    sim.add("http://a/")
    assert sim.run().starts() == [0, wait]


def test_throttling_answers_do_not_mend(simulate):
    sim = simulate(server=lambda url, time: failure("throttled") if 1 <= time < 30 else GOOD)
    sim.add("http://a/first")
    sim.add(*pages("a", 5), delay=1)
    assert page_starts(sim.run()) == [0, 1, 6, 16, *[36] * 5]
    assert len(sim.of(events.Broken)) == len(sim.of(events.Mended)) == 1


def test_throttling_spares_the_other_hosts_of_the_address(simulate):
    sim = simulate(
        host=Limits(concurrency=1, delay=1),
        dns=lambda name, time: ["shared"],
        server=lambda url, time: failure("throttled", 40) if "//a" in url and not time else OK,
    )
    sim.add("http://a/", priority=1)
    sim.add("https://a/", *pages("b", 3))
    assert (sim.run().starts("//a"), sim.starts("//b")) == ([0, 40, 41], [0, 1, 2])
