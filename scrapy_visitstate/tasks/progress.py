"""How far each task has come, as a crawl stores it and as anyone may read it."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any

from ..frontier.store import Archive, Await
from ..frontier.tables import ReadOnlyTable

#: The table of tasks, by id.
TASKS = "tasks"
#: Among the store's counters, the fields of ``TaskTotals`` have this before their names.
COUNTER = "tasks/"


class TaskState(str, Enum):
    """How far a task has come. The values are stored."""

    #: None of its requests has been sent.
    WAITING = "waiting"
    RUNNING = "running"
    FINISHED = "finished"


@dataclass(frozen=True, slots=True)
class TaskProgress:
    """One task's state and counters. Times are seconds since the epoch."""

    id: str
    url: str
    state: TaskState
    #: Why it was cut short, or None.
    stop_reason: str | None
    arrived_at: float
    started_at: float | None
    ended_at: float | None
    checked: int
    filtered: int
    queued: int
    met_before: int
    downloaded: int
    cache_hits: int
    failed: int
    cancelled: int
    reachable: int = 0
    redirected: int = 0

    @property
    def open(self) -> int:
        """The number of URLs that are queued or under way."""
        downloaded = (
            self.downloaded + self.cache_hits + self.reachable + self.failed + self.cancelled
        )
        return self.queued - downloaded


@dataclass(frozen=True, slots=True)
class TaskTotals:
    """Numbers of tasks."""

    waiting: int = 0
    running: int = 0
    finished: int = 0
    #: Those of the finished tasks that were cut short.
    stopped: int = 0

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.finished


async def list_tasks(archive: Archive, wait: Await) -> AsyncIterator[TaskProgress]:
    """Yield each task's progress, in the order of their ids."""
    async for task_id, row in ReadOnlyTable(archive, TASKS).items(wait):
        yield _progress(task_id, row)


def task_totals(counters: Mapping[str, int]) -> TaskTotals:
    return TaskTotals(*(counters.get(COUNTER + each.name, 0) for each in fields(TaskTotals)))


def _progress(task_id: str, row: dict[str, Any]) -> TaskProgress:
    return TaskProgress(
        id=task_id,
        url=row["url"],
        state=TaskState(row["state"]),
        stop_reason=row["stop_reason"],
        arrived_at=row["arrived_at"],
        started_at=row["started_at"],
        ended_at=row["ended_at"],
        **row["counters"],
    )
