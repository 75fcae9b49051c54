"""Who waits after a failure, and for exactly how long."""

import pytest

from scrapy_visitstate.core import events
from scrapy_visitstate.core.policy import Limits
from scrapy_visitstate.core.records import Ending
from tests.core.simulation import OK, failure, pages

WIDE = Limits(concurrency=8)


def in_turn(*outcomes, duration=0):
    """A server that gives these answers, whatever is asked, and then only good ones."""
    left = iter(outcomes)
    return lambda url, time: (next(left, OK), duration)


def test_a_lone_request_waits_ever_longer_and_recovers(simulate):
    sim = simulate(server=in_turn(*[failure("dropped")] * 3), bound=3)
    sim.add("http://a/")
    assert sim.run().starts() == [0, 2, 6, 14]
    assert sim.endings() == {"http://a/": Ending.FETCHED}


@pytest.mark.parametrize(
    ("kind", "starts"), [("dropped", [0, 0, 0, 2, 6]), ("timeout", [0, 0, 0, 5, 15])]
)
def test_it_takes_a_second_url_to_break_the_visit_state(simulate, kind, starts):
    sim = simulate(server=in_turn(OK, *[failure(kind)] * 3))
    sim.add(*pages("a", 5))
    assert sim.run().starts()[:5] == starts
    assert [broken.reason for broken in sim.of(events.Broken)] == [f"{kind}: simulated"]
    assert sim.endings() == dict.fromkeys(pages("a", 5), Ending.FETCHED)


def test_a_success_restarts_the_doubling(simulate):
    dropped = failure("dropped")
    sim = simulate(server=in_turn(*[dropped] * 4, OK, *[dropped] * 3))
    sim.add(*pages("a", 10))
    assert sim.run().starts()[:9] == [0, 0, 2, 6, 14, 14, 14, 16, 20]


def test_probes_go_alone_and_each_is_another_url(simulate):
    sim = simulate(host=WIDE, server=in_turn(*[failure("dropped")] * 5, duration=1))
    sim.add(*pages("a", 6))
    assert sim.run().starts() == [0, 1, 4, 9, 18, 35, *[36] * 5]
    assert sim.urls()[:6] == pages("a", 6)


def test_a_url_that_hangs_holds_only_its_own_slot(simulate):
    def server(url, time):
        return (failure("timeout"), 100) if "bad" in url else (OK, 1)

    sim = simulate(host=Limits(concurrency=2), server=server)
    sim.add("http://a/first", "http://a/bad", *pages("a", 3))
    assert sim.run().starts() == [0, 1, 1, 2, 3, 106, 216]
    assert sim.endings()["http://a/bad"] is Ending.GIVEN_UP
    assert not sim.of(events.Broken)


@pytest.mark.parametrize(
    ("kind", "purged_at"),
    [("timeout", 155), ("dropped", 126), ("unavailable", 126), ("throttled", 155)],
)
def test_the_first_failure_past_the_patience_purges_and_is_named(simulate, kind, purged_at):
    sim = simulate(server=in_turn(OK, *[failure(kind)] * 100), patience=100)
    sim.add(*pages("a", 100))
    [purge] = sim.run().of(events.Purged)
    assert (purge.reason.partition(":")[0], sim.time) == (kind, purged_at)
    assert sim.endings() == dict.fromkeys(pages("a", 100), Ending.PURGED) | {
        "http://a/0": Ending.FETCHED
    }


@pytest.mark.parametrize(("retry_after", "wait"), [(3, 5), (8, 8)])
def test_retry_after_is_only_a_floor(simulate, retry_after, wait):
    sim = simulate(server=in_turn(failure("throttled", retry_after)))
    sim.add("http://a/")
    assert sim.run().starts() == [0, wait]


def test_throttling_answers_do_not_mend(simulate):
    sim = simulate(server=in_turn(*[failure("throttled")] * 3))
    sim.add(*pages("a", 5))
    assert sim.run().starts() == [0, 5, 15, *[35] * 5]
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
