import pytest

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.lease import Purpose
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.limiters import GOOD
from tests.frontier.simulation import OK, failure, pages

WIDE = Limits(concurrency=8)


def down(kind, since, until, duration=0.0, good=OK):
    return lambda url, time: (failure(kind) if since <= time < until else good, duration)


@pytest.mark.parametrize(
    ("kind", "starts"),
    [
        ("dns", [0, 5, 15]),
        ("connect", [0, 5, 15, 35]),
        ("tls", [0, 5]),
        ("timeout", [0, 5, 15, 35, 35]),  # The last is for its home page.
    ],
)
def test_a_dead_host_is_probed_alone_and_purged(simulate, kind, starts):
    sim = simulate(host=WIDE, server=down(kind, 0, 1e9))
    sim.add(*pages("a", 50))
    sim.add("http://a/much-later", delay=1e6)
    assert sim.run().starts() == starts
    assert list(sim.endings().values()) == [Outcome.PURGED] * 51
    assert sim.time == starts[-1]
    assert len(sim.of(events.Purged)) == 1


def test_a_silent_host_costs_no_more_connections_for_its_second_opinion(simulate):
    sim = simulate(host=WIDE, server=down("timeout", 0, 1e9, duration=100))
    sim.add(*pages("a", 50))
    assert sim.run().starts() == [0, 5, 115, 235, 335]


def test_a_purge_spares_the_other_origins_of_the_host(simulate):
    sim = simulate(server=lambda url, time: failure("tls") if "https" in url else OK)
    sim.add("https://a/", "http://a/")
    sim.run()
    sim.add("https://a/later", "http://a/later")
    endings = sim.run().endings()
    assert {url for url in endings if endings[url] is Outcome.PURGED} == {
        "https://a/",
        "https://a/later",
    }


def test_a_site_that_restarts_loses_nothing(simulate):
    sim = simulate(host=WIDE, server=down("connect", 1, 400, duration=1))
    sim.add(*pages("a", 20))
    starts = sim.run().starts()
    # The eight that failed together count once.
    assert starts[:16] == [0, *[1] * 8, 7, 18, 39, 80, 161, 322, 623]
    assert set(sim.endings().values()) == {Outcome.SUCCEEDED}
    assert len(sim.of(events.Broken)) == len(sim.of(events.Mended)) == 1


@pytest.mark.parametrize("kind", ["connect", "timeout", "dropped", "unavailable", "throttled"])
def test_a_site_that_stays_down_is_purged_after_its_patience(simulate, kind):
    sim = simulate(server=down(kind, 1, 1e9, duration=1, good=GOOD), patience=100)
    sim.add(*pages("a", 500))
    sim.run()
    assert "VISITSTATE_PATIENCE" in sim.of(events.Purged)[0].reason
    assert 100 < sim.time < 200
    assert len([fetch for fetch in sim.fetches if fetch.purpose is Purpose.PAGE]) <= 12
    assert len([fetch for fetch in sim.fetches if fetch.purpose is Purpose.CHECK]) <= 14


@pytest.mark.parametrize("learns_pace", [True, False])
@pytest.mark.parametrize(
    ("kind", "duration"), [("timeout", 180), ("server", 1), ("unavailable", 1), ("throttled", 1)]
)
def test_so_is_one_that_has_answered_but_served_no_page(simulate, kind, duration, learns_pace):
    sim = simulate(server=down(kind, 1, 1e9, duration), learns_pace=learns_pace)
    sim.add(*pages("a", 500))
    assert len(sim.run(until=3600).of(events.Purged)) == 1


@pytest.mark.parametrize("kind", ["timeout", "dropped", "unavailable", "server"])
def test_one_bad_url_is_given_up_without_holding_its_site(simulate, kind):
    sim = simulate(server=lambda url, time: failure(kind) if "bad" in url else OK)
    sim.add("http://a/first", "http://a/bad", *pages("a", 5))
    wait = 5 if kind == "timeout" else 2
    assert sim.run().starts("bad") == [0, wait, 3 * wait]
    assert sim.starts()[:7] == [0] * 7
    assert sim.endings()["http://a/bad"] is Outcome.GIVEN_UP
    assert not sim.of(events.Broken)


def test_a_first_url_that_hangs_holds_its_site_only_briefly(simulate):
    sim = simulate(
        host=WIDE, server=lambda url, t: (failure("timeout"), 180) if "bad" in url else OK
    )
    sim.add("http://a/bad", *pages("a", 5))
    assert sim.run().starts()[:6] == [0, 5, 5, 5, 5, 5]
    assert not sim.of(events.Purged)


def test_the_least_tried_request_probes(simulate):
    sim = simulate(server=down("connect", 0, 30))
    sim.add("http://a/urgent", priority=9)
    sim.add(*pages("a", 1))
    assert sim.run().urls()[:3] == ["http://a/urgent", "http://a/0", "http://a/urgent"]


def test_another_kind_restarts_the_doubling(simulate):
    sim = simulate(server=lambda url, t: failure("connect" if t < 10 else "dns") if t < 25 else OK)
    sim.add("http://a/")
    assert sim.run().starts() == [0, 5, 15, 20, 30]


def test_alternating_kinds_cannot_loop(simulate):
    kinds = iter(["server", "dropped"] * 50)
    sim = simulate(server=lambda url, time: failure(next(kinds)))
    sim.add("http://a/")
    assert len(sim.run().fetches) == 3


def test_throttling_holds_the_whole_host_for_at_least_retry_after(simulate):
    sim = simulate(server=lambda url, time: failure("throttled", 40) if time < 1 else OK)
    sim.add("http://a/", priority=1)
    sim.add("https://a/")
    assert sim.run().starts() == [0, 40, 40]


@pytest.mark.parametrize(("bound", "sends"), [(0, 1), (1, 2), (6, 7)])
def test_the_users_bound_replaces_the_default_retries(simulate, bound, sends):
    sim = simulate(server=lambda url, time: failure("server"), bound=bound)
    sim.add("http://a/")
    assert len(sim.run().fetches) == sends


def test_with_no_retries_the_visit_state_still_backs_off(simulate):
    sim = simulate(server=down("connect", 0, 10), bound=0)
    sim.add(*pages("a", 3))
    assert sim.run().starts() == [0, 5, 15]
    assert list(sim.endings().values()) == [Outcome.GIVEN_UP, Outcome.GIVEN_UP, Outcome.SUCCEEDED]


def test_a_dead_proxy_is_not_held_against_the_target(simulate):
    sim = simulate(server=down("proxy", 0, 1e9), patience=1)
    sim.add(*pages("a", 5))
    assert set(sim.run().endings().values()) == {Outcome.GIVEN_UP}
    assert not sim.of(events.Broken)
