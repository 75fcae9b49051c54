"""Runs on a schedule, and the trust in sitemaps, on a virtual clock."""

import random
import statistics
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_visitstate.features.revisits.intervals import DAY, FixedInterval, RevisitRules
from scrapy_visitstate.features.revisits.lastmod import Listing
from scrapy_visitstate.features.revisits.schedule import RevisitSchedule
from scrapy_visitstate.frontier.rounds import begin_run
from scrapy_visitstate.frontier.tables import SUMMARY_TABLE, Table
from scrapy_visitstate.stores.memory import MemoryStore

BALANCED = RevisitRules(is_balanced=True)
FIXED = RevisitRules(next_interval=FixedInterval().next_interval)
HOST = "a.test"


class Job:
    """Does what a crawl does with the schedule."""

    def __init__(self, pages, rules=BALANCED, first=None):
        self.now, self.store = DAY, MemoryStore()
        self.store.clock = self.store.date = lambda: self.now
        self.rules, self.first, self.rng = rules, first, random.Random(0)
        self.keys = [b"%d" % number for number in range(pages)]
        self.versions, self.delivered = dict.fromkeys(self.keys, 0), {}
        self.edited = dict.fromkeys(self.keys, 1.0)

    def run(self, began, lastmod=None, *, takes=0.0, reason="finished", pages=None):
        """Return the pages that it has fetched."""
        self.now, self.store.run = began, self.store.run + 1
        rules = replace(self.rules, run=begin_run(self.store))
        self.schedule = schedule = RevisitSchedule(rules, self.store, self.rng)
        doubts, fetched = [], []
        schedule.lastmods.doubted.add(doubts.append)
        for key in () if self.delivered else self.keys:
            schedule.begin(key, self.first, began)
        if lastmod is not None:
            schedule.begin_sitemap(b"map", "", began) if not self.delivered else None
            listings = [(key, Listing("map", lastmod(key), len(self.keys))) for key in self.keys]
            schedule.listed(HOST, listings, began)
        while due := [key for key in pages or self.keys if schedule.get(key).opens <= began]:
            for key in due:
                self.now += takes / len(self.keys) + 0.001
                schedule.visited(key, f"http://{HOST}/", str(self.versions[key]), [], self.now)
                self.delivered[key] = self.versions[key]
            fetched += due
            assert len(set(fetched)) == len(fetched)
            if doubts and schedule.lastmods.withdraw_trust(doubts.pop(), self.now):
                for key in self.keys:
                    schedule.recall(key)
        Table(self.store, SUMMARY_TABLE).put("summary", {"reason": reason})
        return fetched

    def nights(self, count, lastmod, share):
        """Return the fetches of each night after the first, and the mean freshness."""
        rng, fetches, freshness = random.Random(1), [], []
        for night in range(1, count + 2):
            for key in rng.sample(self.keys, round(share * len(self.keys))):
                self.versions[key] += 1
                self.edited[key] = (night - 0.5) * DAY
            fetches.append(len(self.run(night * DAY, lastmod and (lambda k: lastmod(self, k)))))
            freshness.append(
                statistics.mean(self.delivered[k] == v for k, v in self.versions.items())
            )
        return fetches[1:], statistics.mean(freshness[1:])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.sampled_from([BALANCED, FIXED]),
    st.lists(st.floats(-0.05, 0.05), min_size=10, max_size=10),
    st.floats(0, 0.85),
)
def test_every_run_takes_every_daily_page_once(rules, offsets, length):
    job = Job(8, rules)
    for night, offset in enumerate(offsets, 1):
        job.versions[b"0"] += 1
        assert job.run((night + offset) * DAY, takes=length * DAY) == job.keys


@pytest.mark.parametrize("days", [2, 3, 7])
def test_longer_interval_is_not_taken_a_run_early(days):
    job = Job(1, FIXED, first=days * DAY)
    assert [night for night in range(22) if job.run((night + 1) * DAY)] == [*range(0, 22, days)]


def test_neither_a_run_by_hand_nor_a_resumed_one_costs_a_night():
    job = Job(4)
    job.run(DAY)
    assert job.run(1.9 * DAY - 7200) == []
    assert job.run(2 * DAY, reason="shutdown", pages=job.keys[:2]) == job.keys[:2]
    assert job.run(2.3 * DAY) == job.keys[2:]
    assert job.run(3 * DAY) == job.run(4 * DAY) == job.keys


def test_trial_runs_are_not_taken_for_the_period():
    job = Job(20)
    for minutes in range(0, 15, 3):
        job.versions[b"0"] += 1
        job.run(DAY + 60 * minutes)
        for key in job.keys if minutes < 12 else ():
            job.schedule.bring_forward(key, job.now)
    assert job.run(2 * DAY) == job.keys


def test_frequent_runs_move_fetches_to_the_pages_that_change():
    job, rng, counts = Job(20, first=7 * DAY), random.Random(0), dict.fromkeys(range(20), 0)
    for night in range(1, 141):
        for key in job.keys[:5]:
            job.versions[key] += rng.random() < 0.2
        for key in job.run(night * DAY):
            counts[int(key)] += 1
    assert sum(counts.values()) == pytest.approx(20 * 20, rel=0.2)
    assert min(counts[page] for page in range(5)) > 1.5 * max(counts[p] for p in range(5, 20))


def honest(job, key):
    return job.edited[key]


def a_night_late(job, key):
    if job.edited[key] < job.now - DAY or int(key) % 10:
        job.__dict__.setdefault("told", {})[key] = job.edited[key]
    return job.__dict__.get("told", {}).get(key, 1.0)


LIES = {
    "now": lambda job, key: job.now - 1,
    "tomorrow": lambda job, key: job.now + DAY,
    "never": lambda job, key: 1.0,
    "half of them never": lambda job, key: job.edited[key] if int(key) % 2 else 1.0,
}


def test_honest_sitemap_finds_every_change_with_few_fetches():
    fetches, freshness = Job(1000).nights(12, honest, 0.01)
    assert freshness == 1
    assert 20 < statistics.mean(fetches) < 35


def test_sitemap_that_lags_a_little_keeps_its_trust():
    fetches, _ = Job(300).nights(15, a_night_late, 0.05)
    assert max(fetches) < 70


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("share", [0.01, 0.2])
def test_lying_sitemap_costs_little_freshness(lie, share):
    assert Job(200).nights(14, LIES[lie], share)[1] >= 1 - 0.02


def test_sitemap_that_says_now_leaves_the_pages_to_the_policy():
    fetches, _ = Job(100, FIXED, first=7 * DAY).nights(14, LIES["now"], 0.01)
    assert sum(fetches) <= 3 * 100


def test_trust_returns_once_a_sitemap_is_mended():
    def mended(job, key):
        return job.edited[key] if job.now > 5 * DAY else 1.0

    fetches, _ = Job(200).nights(30, mended, 0.1)
    assert (fetches[3], fetches[-1] < 60) == (200, True)


def test_chosen_maximum_bounds_the_wait():
    fetches, _ = Job(200, replace(FIXED, longest_wait=3 * DAY)).nights(3, honest, 0)
    assert fetches[0] < 30 < 200 <= sum(fetches)


def test_new_page_starts_from_what_similar_ones_have_shown():
    schedule = RevisitSchedule(replace(BALANCED, forever=True), MemoryStore())

    def visit(path, night):
        key, version = path.encode(), str(night * path.startswith("news"))
        schedule.begin(key, None, night * DAY) if schedule.get(key) is None else None
        return schedule.visited(key, f"http://{HOST}/{path}", version, [], night * DAY).interval

    for night in range(3):
        for number in range(10):
            visit(f"news/{number}", night), visit(f"docs/{number}", night)
    assert visit("news/new", 3) < visit("other/new", 3) < visit("docs/new", 3)
