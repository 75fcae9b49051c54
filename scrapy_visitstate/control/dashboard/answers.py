"""The data behind the page."""

from __future__ import annotations

import threading
import time
from itertools import islice
from pathlib import Path
from typing import Any

from ...core.origins import Target, parse_target
from ...core.status.tasks import TaskState
from ...stores.postgres.location import Location
from ..cli.questions import explained, host_detail, task_facts, tasks_in
from ..errors import Misuse
from ..job.job import Job
from ..job.places import open_job
from ..job.status import history, read_status
from ..job.urls import Fingerprints

_ROWS = 8
#: The tasks that are read to find some that are not finished.
_TASKS_READ = 2000
#: However many pages are open, overviews take at most this share of the time.
_SHARE = 0.1
_LONGEST_PAUSE = 60.0


class Answers:
    def __init__(self, place: Path | Location, fingerprints: Fingerprints) -> None:
        self._place = place
        self._fingerprints = fingerprints
        self._lock = threading.Lock()
        self._overview: dict[str, Any] = {}
        self._expires = 0.0

    def overview(self, _: str) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() >= self._expires:
                began = time.monotonic()  # Not this thread's time: a database may do the work.
                with open_job(self._place) as job:
                    self._overview = _overview(job)
                self._expires = began + min((time.monotonic() - began) / _SHARE, _LONGEST_PAUSE)
            return self._overview

    def host(self, name: str) -> dict[str, Any]:
        try:
            target = parse_target(name)
        except ValueError as error:
            raise Misuse(str(error)) from None
        with open_job(self._place) as job:
            return host_detail(job, target, _ROWS)

    def why(self, url: str) -> dict[str, Any]:
        with open_job(self._place) as job:
            return explained(self._fingerprints.explain(job, url))


def _overview(job: Job) -> dict[str, Any]:
    now = job.archive.clock()
    troubled = [
        queue
        for trouble in ("broken", "purged", "frozen")
        for name in job.archive.newest_troubled(trouble, _ROWS)
        for queue in job.queues(Target(name))
        if queue.reason
    ]
    order = {TaskState.RUNNING: 0, TaskState.WAITING: 1, TaskState.FINISHED: 2}
    tasks = sorted(islice(tasks_in(job, None), _TASKS_READ), key=lambda task: order[task.state])
    return {
        "status": read_status(job),
        "history": [point._replace(time=round(point.time - now, 2)) for point in history(job)],
        "troubled": troubled,
        "tasks": [task_facts(task) for task in tasks[:_ROWS]],
    }
