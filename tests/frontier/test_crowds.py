"""Hosts that cannot fetch soon do not keep the others out of memory."""

import pytest

from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.policy import HOST_BYTES, Footprint, Limits
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.simulation import OK, Simulation, pages
from tests.frontier.stores import TemporarySQLiteStore
from tests.frontier.test_orders import give

ROOM, CROWD = 200, 800
SMALL = Footprint(host_bytes=ROOM * HOST_BYTES, records_per_queue=4, idle_hosts=ROOM // 4)
SITE = pages("site", 50)


def crowd(count=CROWD, each=1, first=0):
    return [url for number in range(first, first + count) for url in pages(f"blog{number}", each)]


@pytest.fixture(params=[MemoryStore, TemporarySQLiteStore])
def simulate(request):
    def simulate(kind=Simulation, **options):
        options.setdefault("dns", lambda name, time: [name.rstrip("0123456789")])
        options.setdefault("server", lambda url, time: (OK, 0.1 if "site" in url else 1))
        return kind(request.param(), SMALL, **options)

    return simulate


def assert_undisturbed(sim, queued_at, within):
    starts = sim.run(queued_at + within + 6).starts("//site")
    assert starts[0] - queued_at <= within
    assert (len(starts), starts[-1] - starts[0]) == (50, pytest.approx(4.9))
    assert len(sim.frontier._cache.hosts) <= ROOM


@pytest.mark.parametrize("queued_at", [0, 0.5, 20])
def test_site_behind_a_crowded_address_starts_at_once(simulate, queued_at):
    sim = simulate()
    sim.add(*crowd())
    sim.run(queued_at).add(*SITE)
    assert_undisturbed(sim, queued_at, within=0.5)


def test_site_in_the_midst_of_a_crowd_is_found(simulate):
    sim = simulate()
    sim.add(*crowd(), *SITE, *crowd(first=CROWD))
    assert_undisturbed(sim, 0, within=5)


def test_crowded_address_is_kept_busy_and_every_page_is_fetched(simulate):
    sim = simulate()
    sim.add(*crowd(600, each=2))
    assert sorted(sim.run().urls()) == sorted(crowd(600, each=2))
    assert sim.time <= 1200 / 8 + 2


def test_crowded_address_that_speeds_up_gets_its_hosts_back(simulate):
    sim = simulate(server=lambda url, time: (OK, 60 if time < 100 else 0.1))
    sim.add(*crowd())
    assert len(sim.run().fetches) == CROWD
    assert sim.time < 120 + 2 * CROWD / 80


def test_hosts_that_wait_out_a_delay_give_way(simulate):
    sim = simulate(
        host=lambda name: Limits(concurrency=1, delay=0 if name == "site" else 25),
        dns=lambda name, time: [name],
    )
    sim.add(*crowd(ROOM, each=5))
    sim.run(2).add(*SITE)
    assert_undisturbed(sim, 2, within=1)


def test_frozen_hosts_give_way(simulate):
    sim = simulate(dns=lambda name, time: [name])
    for number in range(ROOM):
        give(sim, "freeze", f"blog{number}")
    sim.add(*crowd(ROOM))
    sim.run(1).add(*SITE)
    assert_undisturbed(sim, sim.time, within=1)


class HangingLookups(Simulation):
    def _look_up(self, name):
        if name == "site":
            super()._look_up(name)


def test_hosts_whose_lookups_hang_give_way(simulate):
    sim = simulate(HangingLookups)
    sim.add(*crowd())
    sim.run(20).add(*SITE)
    assert_undisturbed(sim, 20, within=5)
    assert len(sim.of(events.LookUp)) > ROOM
