"""``tasks``, and what ``status`` and the dashboard say of crawl tasks."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from ..common.text import plural
from ..control.cli.arguments import LIMIT
from ..control.cli.display import counts_in_words
from ..control.cli.subcommand import Argument, Call, sub_command
from ..control.job.editor import at_once, each
from ..control.job.job import Job, open_job
from ..control.job.status import StatusPart
from .progress import TaskProgress, TaskState, list_tasks, task_totals

#: The dashboard reads this many tasks, to find some that are not finished.
_TASKS_READ = 2000
_PANEL_ORDER = [TaskState.RUNNING, TaskState.WAITING, TaskState.FINISHED]


@sub_command(
    "tasks",
    "list the crawl tasks",
    arguments=[Argument("--state", choices=("waiting", "running", "finished")), LIMIT],
)
def tasks(call: Call) -> None:
    limit = call.options.limit
    with open_job(call.backend) as job:
        totals = task_totals(job.meta["counters"])
        found = list(islice(_tasks_in(job, call.options.state), limit + 1 if limit else None))
    shown = found[: limit or None]

    def show() -> None:
        call.terminal.table(
            ("Task", "URL", "State", "Open", "Downloaded", "Cached", "Failed", "Stopped by"),
            [
                (
                    t.id,
                    t.url,
                    t.state.value,
                    t.open,
                    t.downloaded,
                    t.cache_hits,
                    t.failed,
                    t.stop_reason,
                )
                for t in shown
            ],
        )
        if len(found) > len(shown):
            call.terminal.say_there_are_more()

    none = f"No task matches. The job has {plural(totals.total, 'task')}."
    result = {"totals": totals, "tasks": [_task_facts(task) for task in shown]}
    call.answer(result, show if shown else none)


def status_part(job: Job) -> StatusPart:
    totals = task_totals(job.meta["counters"])
    text = counts_in_words(
        {"waiting": totals.waiting, "running": totals.running, "finished": totals.finished}
    )
    return StatusPart("Tasks", text, {"tasks": totals})


def dashboard_panels(job: Job, rows: int) -> dict[str, Any]:
    read = islice(_tasks_in(job, None), _TASKS_READ)
    ranked = sorted(read, key=lambda task: _PANEL_ORDER.index(task.state))
    return {"tasks": [_task_facts(task) for task in ranked[:rows]]}


def _tasks_in(job: Job, state: str | None) -> Iterator[TaskProgress]:
    return (task for task in each(list_tasks(job.archive, at_once)) if state in (None, task.state))


def _task_facts(task: TaskProgress) -> dict[str, Any]:
    return {**asdict(task), "open": task.open}


COMMANDS = [tasks]
