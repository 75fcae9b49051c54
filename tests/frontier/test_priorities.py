"""Priorities across hosts, against a plain model."""

import heapq
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_visitstate.common.containers import NEVER, PAST
from scrapy_visitstate.frontier.policy import HOST_BYTES, Footprint, Limits, Ranking
from tests.frontier.simulation import OK, START, Simulation, pages
from tests.frontier.stores import SETUPS, TemporarySQLiteStore

FEW_HOSTS = Footprint(8 * HOST_BYTES, records_per_queue=2, idle_hosts=0)


class Narrow(Simulation):
    """Has a downloader with few places, and calls ``check`` before each fetch."""

    def __init__(self, *parts, places=1, **options):
        super().__init__(*parts, **{"ranking": Ranking(epoch=START), **options})
        self.places, self.check = places, lambda lease: None
        next_lease, next_due = self.frontier.next_lease, self.frontier.next_due
        self.frontier.next_due = lambda: next_due() if len(self._timers) < places else NEVER
        self.frontier.next_lease = lambda: self._next(next_lease)

    def _next(self, next_lease):
        for _ in range(6):  # Look-ups and the store take no time here.
            self.frontier.advance()
            self._settle()
        lease = next_lease() if len(self._timers) < self.places else None
        if lease is not None:
            self.check(lease)
        return lease

    def raise_priority(self, url, priority):
        self.frontier.raise_priority(url.encode(), priority)


def one_second(url, time):
    return OK, 1.0


def hosts_of(simulation):
    return [url.split("/")[2] for url in simulation.urls()]


requests = st.lists(st.tuples(st.integers(0, 11), st.integers(-3, 9)), min_size=1, max_size=25)


@pytest.mark.parametrize("setup", [*SETUPS, "few hosts in memory"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    waves=st.lists(requests, min_size=1, max_size=3),
    raises=st.lists(st.tuples(st.integers(0, 24), st.integers(0, 12)), max_size=6),
    delays=st.lists(st.sampled_from([0, 0, 2.5, 7.5]), min_size=12, max_size=12),
    bonuses=st.lists(st.sampled_from([0, 0, 0, 4, -4]), min_size=12, max_size=12),
    places=st.integers(1, 3),
)
def test_best_allowed_request_goes_first(setup, waves, raises, delays, bonuses, places):
    parts = SETUPS[setup]() if setup in SETUPS else (TemporarySQLiteStore(), FEW_HOSTS)
    simulation = Narrow(
        *parts,
        places=places,
        server=one_second,
        host=lambda name: Limits(1, delays[int(name[1:])]),
        address=Limits(1),
        dns=lambda name, time: [f"address {int(name[1:]) % 8}"],
        ranking=Ranking(lambda name: bonuses[int(name[1:])]),
    )
    frontier, queued, started, busy_until = simulation.frontier, {}, {}, {}

    def is_allowed(host):
        now = simulation.time
        return started.get(host, PAST) + delays[host] <= now >= busy_until.get(host % 8, PAST)

    def check(lease):
        known = (each for each in queued.values() if not frontier.wants_lookup(f"h{each[0]}"))
        best = max(rank for host, rank in known if is_allowed(host))
        host, rank = queued.pop(lease.record.url)
        assert (is_allowed(host), rank) == (True, best)
        started[host], busy_until[host % 8] = simulation.time, simulation.time + 1

    simulation.check = check
    for number, wave in enumerate(waves):
        for index, (host, priority) in enumerate(wave):
            queued[url := f"http://h{host}/{number}/{index}"] = host, priority + bonuses[host]
            simulation.add(url, priority=priority)
        for index, priority in raises if number else ():
            if index < len(waves[0]):
                url = f"http://h{(host := waves[0][index][0])}/0/{index}"
                simulation.raise_priority(url, priority)
                if url in queued:
                    queued[url] = host, max(queued[url][1], priority + bonuses[host])
        simulation.run(until=simulation.time + 3.25)
    simulation.run()
    assert (queued, simulation.store.unfinished) == ({}, 0)


@pytest.fixture(params=SETUPS)
def narrow(request):
    return lambda **options: Narrow(*SETUPS[request.param](), server=one_second, **options)


def test_equals_take_turns_and_with_no_ranking_all_do(narrow):
    for ranking, priorities in ((Ranking(), (5, 5, 5)), (None, (1, 9, 5))):
        simulation = narrow(ranking=ranking, group_by_address=False)
        for host, priority in zip("abc", priorities, strict=True):
            simulation.add(*pages(host, 3), priority=priority)
        assert hosts_of(simulation.run()) == [*"abcabcabc"]


def test_urgent_host_on_disk_displaces_a_lesser_one():
    simulation = Narrow(TemporarySQLiteStore(), FEW_HOSTS, server=one_second)
    for number in range(300):
        simulation.add(*pages(f"h{number}", 3))
    simulation.run(until=20.5).add("http://urgent/", priority=1)
    assert simulation.run(until=22).starts("urgent") == [21]
    assert len(simulation.frontier._cache.hosts) <= 8
    assert len(simulation.run().fetches) == 901


def test_crowd_of_better_hosts_on_one_address_holds_up_nobody():
    simulation = Narrow(
        TemporarySQLiteStore(),
        Footprint(100 * HOST_BYTES, records_per_queue=2),
        places=4,
        server=one_second,
        address=Limits(1),
        dns=lambda name, time: ["crowded" if name.startswith("h") else name],
    )
    simulation.add(*(f"http://h{number}/" for number in range(400)), priority=5)
    simulation.add(*pages("other", 30))
    assert len(simulation.run(until=60).starts("other")) == 30
    assert len(simulation.starts("//h")) >= 59


def test_rotation_takes_the_best_hosts_and_gives_way_to_a_better(narrow):
    simulation = narrow(max_active_hosts=1, active_share=100)
    for host, priority in zip("abc", (1, 3, 2), strict=True):
        simulation.add(*pages(host, 4), priority=priority)
    simulation.run(until=1.5).add("http://urgent/", priority=9)
    assert hosts_of(simulation.run()) == [*"bb", "urgent", *"bbccccaaaa"]


@pytest.mark.parametrize("options", [{}, {"max_active_hosts": 1}], ids=["all active", "rotation"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_aging_bounds_the_wait_of_a_lesser_host(on_disk, options):
    waits = []
    for aging in (0, 2):
        parts = (TemporarySQLiteStore(), FEW_HOSTS) if on_disk else SETUPS["memory"]()
        simulation = Narrow(
            *parts, server=one_second, ranking=Ranking(aging=aging, epoch=START), **options
        )
        simulation.add("http://lesser/")
        for host in "ab":
            simulation.add(*pages(host, 50), priority=10)
        waits += simulation.run().starts("lesser")
    assert (waits[0], 19 <= waits[1] <= 25) == (100, True)


def test_budget_of_a_tenth_is_spent_on_the_best(narrow):
    priorities = {f"http://h{n % 50}/{n}": n * 7919 % 500 for n in range(500)}
    simulation = narrow()
    for url, priority in priorities.items():
        simulation.add(url, priority=priority)
    best = heapq.nlargest(50, priorities, key=priorities.get)
    assert Counter(simulation.run(until=49.5).urls()) == Counter(best)
