"""Keeps track of a job's runs and rounds.

A run lasts from one start of the crawl to its stop. A round is one crawl of the job's sites, in
however many runs.
"""

import json
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from .shortfall import COUNTERS, INCOMPLETE, NOTHING_FETCHED
from .store import Archive, Store
from .tables import ROUND, SUMMARY_TABLE, ReadOnlyTable, Table

#: A round that ends incomplete is resumed, but for no longer than this.
LONGEST_SETBACK = 12 * 3600.0
#: Nor after so many incomplete runs in a row, and then twice as many, and so on.
MOST_SETBACKS = 3
#: How many runs are remembered.
_REMEMBERED_RUNS = 400
#: How many of the latest runs the job's period is taken from.
_RECENT_RUNS = 6
# Keys in the summary table.
_RUNS = "runs"
_SETBACKS = "setbacks"


class Run(NamedTuple):
    """One run of a job. The order of the fields is stored. Times are on the crawl's clock."""

    number: int
    began: float
    #: The same moment, as the crawl log has it.
    date: float = 0.0
    #: When the run before began, if this one goes on with its round.
    resumes: float | None = None
    #: The longest recent time between two runs, which those made by hand do not hide. 0 is unknown.
    period: float = 0.0
    #: The time since the first run.
    age: float = 0.0


class Round(NamedTuple):
    """One round of a job. The order of the fields is stored."""

    #: From 0, in a new job and after a fresh start.
    number: int
    #: The date of its first run.
    began: float
    #: Its latest run, and the ``scrapy visitstate run`` that has started that, if any.
    run: int
    launch: str
    #: The job's counters when the round began, and when that run did.
    before_round: dict[str, int]
    before_run: dict[str, int]

    def in_round(self, counters: Counter[str]) -> Counter[str]:
        return _counts(counters) - Counter(self.before_round)

    def in_run(self, counters: Counter[str]) -> Counter[str]:
        return _counts(counters) - Counter(self.before_run)


def runs_of(archive: Archive) -> list[Run]:
    return [Run(*each) for each in ReadOnlyTable(archive, SUMMARY_TABLE).get(_RUNS, [])]


def begin_run(store: Store) -> Run:
    """Record this run and return it. All its workers get the same.

    Call it before the last run's summary is replaced.
    """
    runs = runs_of(store)
    now = store.clock()
    if runs and runs[-1].number == store.run:
        return runs[-1]
    began = store.run_began or now
    starts = [*(run.began for run in runs[-_RECENT_RUNS:]), began]
    summary = store.read_row(SUMMARY_TABLE, "summary")
    is_resumed = runs and not is_round_over(summary, store.date())
    run = Run(
        store.run,
        began,
        round(store.date() - (now - began), 3),
        runs[-1].began if is_resumed else None,
        max((later - earlier for earlier, later in pairwise(starts)), default=0.0),
        runs[-1].age + began - runs[-1].began if runs else 0.0,
    )
    Table(store, SUMMARY_TABLE).put(_RUNS, [*runs[1 - _REMEMBERED_RUNS :], run])
    return run


def is_round_over(summary: str | None, date: float) -> bool:
    """Whether the next run begins a new round, by the last run's summary row."""
    facts = json.loads(summary or "{}")
    if facts.get("reason") in ("finished", NOTHING_FETCHED):
        return True
    return "round_ends" in facts and date >= facts["round_ends"]


def join_round(store: Store, launch: str = "") -> Round:
    """Return this run's round, which is a new one if the last is over. All workers get the same.

    Call it before the last run's summary is replaced.
    """
    is_over = is_round_over(store.read_row(SUMMARY_TABLE, "summary"), store.date())
    table = Table(store, SUMMARY_TABLE)
    counts = _counts(store.counters)
    last = Round(*table.get(ROUND, [0, store.date(), 0, "", {}, {}]))
    # A launcher's last worker may start when its first has already done all there was.
    if last.run == store.run or (launch and launch == last.launch):
        return last
    joined = last._replace(run=store.run, launch=launch, before_run=counts)
    if is_over:
        joined = joined._replace(number=last.number + 1, began=store.date(), before_round=counts)
    table.put(ROUND, joined)
    return joined


def end_of_round(store: Store, current: Round, reason: str) -> dict[str, object]:
    """Record how a run has ended, and return what its summary is to say of that.

    An incomplete round is resumed, as by a supervisor's restart. But it must end some time, or one
    broken site would keep the others from being crawled again.
    """
    if reason not in INCOMPLETE:
        return {"reason": reason}
    table = Table(store, SUMMARY_TABLE)
    now = store.date()
    run, count, most, ends = table.get(_SETBACKS, [0, 0, MOST_SETBACKS, 0.0])
    if run != current.run:  # Each worker of a shared crawl comes here.
        if ends + LONGEST_SETBACK < current.began:  # Those were of another day.
            count = 0
            most = MOST_SETBACKS
        count += 1
        if ends <= current.began:  # It is the first of this round.
            ends = now + LONGEST_SETBACK
        if count >= most:
            most = 2 * most
            ends = now
        table.put(_SETBACKS, [current.run, count, most, ends])
    return {"reason": reason, "round_ends": ends}


def _counts(counters: Counter[str]) -> Counter[str]:
    return Counter({name: counters[name] for name in COUNTERS})
