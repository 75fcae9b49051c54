"""When a job's runs began, which tells how often it is run."""

from itertools import pairwise
from typing import NamedTuple

from .rounds import is_round_over
from .store import Archive, Store
from .tables import SUMMARY_TABLE, ReadOnlyTable, Table

#: The runs that are remembered, and those that the period is taken from.
_REMEMBERED, _RECENT = 400, 6
_KEY = "runs"


class Run(NamedTuple):
    """The order of the fields is stored. Times are on the crawl's clock."""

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


def runs_of(archive: Archive) -> list[Run]:
    return [Run(*each) for each in ReadOnlyTable(archive, SUMMARY_TABLE).get(_KEY, [])]


def begin_run(store: Store) -> Run:
    """Call before the last run's summary is replaced. All workers of a run get the same."""
    runs, now = runs_of(store), store.clock()
    if runs and runs[-1].number == store.run:
        return runs[-1]
    began = store.run_began or now
    starts = [*(run.began for run in runs[-_RECENT:]), began]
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
    Table(store, SUMMARY_TABLE).put(_KEY, [*runs[1 - _REMEMBERED :], run])
    return run
