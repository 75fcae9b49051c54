"""Takes a job's folder for a launcher, and makes the job ready for its workers."""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...control.errors import CommandError
from ...control.job.job import Job, open_job
from ...frontier.outcomes import STATUSES
from ...frontier.rounds import is_round_over
from ...frontier.tables import SUMMARY_TABLE
from ...stores.errors import NoSuchCrawl
from ...stores.folders import (
    BEGUN_FEEDS,
    WORKERS,
    WorkerFolder,
    copy_spider_state,
    make_private_folder,
    private,
)
from .plan import Plan

_STATE = "spider.state"


@contextmanager
def taking_folder(folder: Path, tell: Callable[[str], None]) -> Iterator[int]:
    """Lock the folder, and yield a lock for the workers, which may outlive a killed launcher."""
    make_private_folder(folder / WORKERS)
    with (
        open(folder / WORKERS / "launcher.lock", "ab", opener=private) as own,
        open(folder / WORKERS / "workers.lock", "ab", opener=private) as inherited,
    ):
        if not _try_lock(own.fileno()):
            raise CommandError(f"Another scrapy visitstate run is using {folder}.")
        if not _try_lock(inherited.fileno()):
            tell("Waiting for the workers of the last run to stop.")
            fcntl.flock(inherited, fcntl.LOCK_EX)
        yield inherited.fileno()


def prepare(plan: Plan) -> bool:
    """Make the job ready for its workers. Return whether they will resume it."""
    plan.backend.prepare_launch()
    is_resumed = _restart_or_resume(plan)
    if not is_resumed or _begins_revisits(plan):
        shutil.rmtree(plan.folder / WORKERS / BEGUN_FEEDS, ignore_errors=True)
    if is_resumed:
        first = WorkerFolder(plan.folder, 1).path
        if not first.exists() and (plan.folder / _STATE).exists():  # It ran in one process before.
            make_private_folder(first)
            copy_spider_state(plan.folder, first)
    else:
        for path in (plan.folder / WORKERS).glob(f"*/{_STATE}*"):
            path.unlink()
    return is_resumed


def _restart_or_resume(plan: Plan) -> bool:
    with suppress(NoSuchCrawl), open_job(plan.backend) as job:
        archive, counters = job.archive, job.meta["counters"]
        spiders = [plan.spider, plan.settings["VISITSTATE_RENAMED_FROM"]]
        plan.backend.check_spider(archive.read_row(SUMMARY_TABLE, "setup"), spiders)
        is_done = _is_round_over(job)
        if plan.restarts and is_done and not job.meta["running"] and archive.reset():
            return False
        return bool(job.meta["unfinished"] or any(counters[status] for status in STATUSES))
    return False


def _begins_revisits(plan: Plan) -> bool:
    with open_job(plan.backend) as job:
        is_done = _is_round_over(job)
        return is_done and not job.meta["running"] and job.meta["counters"]["revisit_pages"] > 0


def _is_round_over(job: Job) -> bool:
    return is_round_over(job.archive.read_row(SUMMARY_TABLE, "summary"), job.archive.date())


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
