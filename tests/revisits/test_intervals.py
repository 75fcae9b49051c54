"""Entries and their intervals, on a virtual clock."""

import math
import random
from bisect import bisect
from itertools import accumulate, pairwise

import pytest

from benchmarks.revisits import crawl, fetches, make_web, measure
from scrapy_visitstate.features.revisits.intervals import DAY, RevisitRules, change_rate
from scrapy_visitstate.features.revisits.schedule import RevisitSchedule
from scrapy_visitstate.revisits import FixedInterval
from scrapy_visitstate.stores.memory import MemoryStore


def intervals(versions, first=None, **rules):
    revisits, now, found = RevisitSchedule(RevisitRules(**rules), MemoryStore()), 0.0, []
    revisits.begin(b"key", first, now)
    for version in versions:
        entry = revisits.visited(b"key", "url", version, [], now)
        found.append(entry.due - now)
        now = entry.due
    return found


def test_change_divides_the_interval_and_none_multiplies_it():
    assert intervals(["a", "b", "c", "c", None]) == pytest.approx(
        [DAY, DAY / 1.5, DAY / 2.25, DAY / 1.5, DAY]
    )


def test_intervals_stay_within_bounds():
    assert intervals("abcdefghijkl")[-2:] == pytest.approx([3600, 3600])
    assert intervals("a" * 12)[-2:] == pytest.approx([28 * DAY] * 2)
    assert intervals("a", first=1) == [3600]


def test_fixed_interval_keeps_the_first():
    assert intervals("aabb", 7200, next_interval=FixedInterval().next_interval) == [7200] * 4


def test_totals_follow_the_entries():
    store = MemoryStore()
    revisits = RevisitSchedule(RevisitRules(), store)
    revisits.begin(b"a", DAY / 4, 0.0)
    revisits.begin(b"b", None, 0.0)
    revisits.visited(b"b", "url", "one", [], 0.0)
    revisits.visited(b"b", "url", "two", [], DAY)
    assert (store.counters["revisit_pages"], store.counters["revisit_per_day"]) == (2, 5.5)
    revisits.end(b"a")
    assert (store.counters["revisit_pages"], store.counters["revisit_per_day"]) == (1, 1.5)


@pytest.mark.parametrize("changes", [0, 3, 10])
def test_rate_at_regular_visits_is_the_closed_form(changes):
    revisits = [(DAY, number < changes) for number in range(10)]
    expected = -math.log((10 - changes + 0.5) / 11) / DAY
    assert change_rate(revisits, prior=1) == pytest.approx(expected, rel=0.02)


def test_rate_counts_the_changes_that_fell_between_two_visits():
    rng = random.Random(0)
    changes = list(accumulate(rng.expovariate(2) for _ in range(9000)))
    visits = accumulate(rng.uniform(0.1, 2) for _ in range(3000))
    revisits = [(b - a, bisect(changes, a) != bisect(changes, b)) for a, b in pairwise(visits)]
    assert change_rate(revisits, prior=1) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("per_day", [10, 60])
def test_fetches_keep_to_the_budget(per_day):
    visits = crawl(make_web(pages=30, days=60, seed=0), RevisitRules(budget=per_day))
    assert fetches(visits) == pytest.approx(per_day * 59, rel=0.1)


def test_budget_keeps_pages_fresher_than_the_other_policies():
    results = measure(pages=60, days=40, seed=0)
    budget, others = results["budget"], [results["fixed interval"], results["Heritrix's rule"]]
    assert budget["fetches"] <= results["Heritrix's rule"]["fetches"]
    assert budget["freshness"] > max(other["freshness"] for other in others)
    assert budget["staleness"] < min(other["staleness"] for other in others)
