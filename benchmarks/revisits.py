"""How fresh each revisit policy keeps pages, for the same number of fetches, on a virtual clock.

python -m benchmarks.revisits --pages 10000 --days 90

Each page changes at random (Poisson) times, at a rate drawn log-uniformly between once in 200 days
and five times a day. All policies meet the same changes, and keep to the default bounds on
intervals. Heritrix's rule runs first, and the others are tuned to its number of fetches. All but
the oracles run the frontier's own code, and learn only what a crawl would.

Freshness is the share of time that a copy is up to date. Staleness is harmonic: a copy that has
missed n changes costs 1 + 1/2 + ... + 1/n. There is an oracle for each, since no one policy is the
best at both.
"""

from __future__ import annotations

import argparse
import bisect
import heapq
import json
import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from scrapy_visitstate.features.revisits.intervals import (
    DAY,
    RevisitRules,
    bisect_log,
    worth_of_a_visit,
)
from scrapy_visitstate.features.revisits.schedule import RevisitSchedule
from scrapy_visitstate.stores.memory import MemoryStore

RULES = RevisitRules()
#: For each page, the times at which it is fetched.
Visits = list[list[float]]


class Web(NamedTuple):
    rates: list[float]
    changes: list[list[float]]
    #: When each page is first fetched, which no policy is charged for.
    found: list[float]
    end: float


def make_web(pages: int, days: float, seed: int) -> Web:
    rng, end = random.Random(seed), days * DAY
    rates = [math.exp(rng.uniform(math.log(1 / 200), math.log(5))) / DAY for _ in range(pages)]
    changes = []
    for rate in rates:
        times = [rng.expovariate(rate)]
        while times[-1] < end:
            times.append(times[-1] + rng.expovariate(rate))
        changes.append(times[:-1])
    return Web(rates, changes, [rng.uniform(0, DAY) for _ in rates], end)


def crawl(web: Web, rules: RevisitRules) -> Visits:
    revisits = RevisitSchedule(rules, MemoryStore())
    visits: Visits = [[] for _ in web.rates]
    calendar = sorted((time, page) for page, time in enumerate(web.found))
    for time, page in calendar:
        revisits.begin(b"%d" % page, None, time)
    while calendar[0][0] < web.end:
        time, page = calendar[0]
        visits[page].append(time)
        version = str(bisect.bisect(web.changes[page], time))
        entry = revisits.visited(b"%d" % page, f"http://a.test/{page}", version, [], time)
        heapq.heapreplace(calendar, (entry.due, page))
    return visits


def periodic(web: Web, intervals: list[float]) -> Visits:
    return [
        [found + number * interval for number in range(math.ceil((web.end - found) / interval))]
        for found, interval in zip(web.found, intervals, strict=True)
    ]


def oracle(web: Web, staleness_weight: float, worth: float) -> Visits:
    def interval(rate: float) -> float:
        def is_enough(time: float) -> bool:
            return worth_of_a_visit(rate, time, staleness_weight) >= worth

        return bisect_log(is_enough, RULES.least, RULES.most, steps=14)

    return periodic(web, [interval(rate) for rate in web.rates])


def fetches(visits: Visits) -> int:
    return sum(len(times) - 1 for times in visits)


def tuned(run: Callable[[float], Visits], wanted: int, low: float, high: float) -> Visits:
    """For a run whose fetches fall as its argument rises."""
    return run(bisect_log(lambda value: fetches(run(value)) <= wanted, low, high, steps=14))


def score(web: Web, visits: Visits) -> dict[str, float]:
    out_of_date = staleness = watched = 0.0
    for changes, times in zip(web.changes, visits, strict=True):
        watched += web.end - times[0]
        following, missed = 0, 0
        for change in changes[bisect.bisect(changes, times[0]) :]:
            index = bisect.bisect(times, change)
            missed = missed + 1 if index == following else 1
            following = index
            unseen_for = (times[index] if index < len(times) else web.end) - change
            out_of_date += unseen_for * (missed == 1)
            staleness += unseen_for / missed
    return {
        "fetches": fetches(visits),
        "freshness": round(1 - out_of_date / watched, 4),
        "staleness": round(staleness / watched, 4),
    }


def measure(pages: int, days: float, seed: int) -> dict[str, dict[str, float]]:
    web = make_web(pages, days, seed)
    adaptive = crawl(web, RULES)
    wanted = fetches(adaptive)
    budget = wanted / (days - 1)
    budgeted = crawl(web, replace(RULES, budget=budget))
    while fetches(budgeted) > wanted:  # It must not win by fetching more.
        budget *= 0.998 * wanted / fetches(budgeted)
        budgeted = crawl(web, replace(RULES, budget=budget))
    runs = {
        "fixed interval": tuned(
            lambda time: periodic(web, [time] * pages), wanted, DAY / 8, 8 * DAY
        ),
        "Heritrix's rule": adaptive,
        "budget": budgeted,
        "oracle for freshness": tuned(lambda worth: oracle(web, 0, worth), wanted, 100, 1e6),
        "oracle for staleness": tuned(lambda worth: oracle(web, 1e6, worth), wanted, 1e8, 1e12),
    }
    # With nothing to tune its number of fetches is its own, so it has rivals of its own.
    runs["balanced"] = crawl(web, replace(RULES, is_balanced=True))
    its_own = fetches(runs["balanced"])
    runs["fixed interval, as balanced"] = periodic(web, [RULES.interval] * pages)
    runs["oracle, as balanced"] = tuned(lambda worth: oracle(web, 0, worth), its_own, 100, 1e6)
    return {name: score(web, visits) for name, visits in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, default=10_000)
    parser.add_argument("--days", type=float, default=90)
    parser.add_argument("--seed", type=int, default=0)
    job = parser.parse_args()
    print(json.dumps(measure(job.pages, job.days, job.seed), indent=2))


if __name__ == "__main__":
    main()
