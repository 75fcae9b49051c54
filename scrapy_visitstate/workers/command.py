"""``run``, ``copy`` and ``drop``: run workers, copy a job to a database, and remove a crawl."""

from __future__ import annotations

import os
import shlex
import sys
import time
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy.settings import BaseSettings

from ..common.text import duration, plural
from ..control.cli.arguments import whole_number
from ..control.cli.display import counts_in_words
from ..control.cli.subcommand import Argument, Call, sub_command
from ..control.cli.terminal import Terminal
from ..control.errors import CommandError, Misuse
from ..control.job.answers import to_json
from ..control.job.job import open_job
from ..frontier.outcomes import FETCHED, Outcome
from ..stores import choice
from ..stores.backend import Copied, SharedBackend
from ..stores.errors import NoSuchCrawl
from ..stores.folders import (
    MAX_WORKERS,
    WorkerFolder,
    copy_spider_state,
    has_server,
    has_undelivered_items,
)

if TYPE_CHECKING:
    from .launcher.plan import Plan
    from .launcher.progress import RunProgress
    from .launcher.supervisor import Supervisor

_REPEATED = {"action": "append", "default": []}
_RESUME = "The same command resumes the crawl."
#: A smaller difference between two clocks is not worth a word.
_CLOCK_TOLERANCE = 60.0
_RUNNING = (
    "The crawl is running. Stop its workers, and then drop it. A worker that was killed counts "
    "until its claims run out."
)


@sub_command(
    "run",
    "run a spider on several workers, and watch them",
    arguments=[
        Argument("spider"),
        Argument(
            "--workers", metavar="N", type=whole_number(1, MAX_WORKERS), help="default: one a core"
        ),
        Argument("-a", dest="spargs", metavar="NAME=VALUE", help="a spider argument", **_REPEATED),
        Argument("-o", "--output", metavar="FILE", help="append items to a feed", **_REPEATED),
        Argument("-O", "--overwrite-output", metavar="FILE", help="overwrite a feed", **_REPEATED),
    ],
)
def run(call: Call) -> None:
    options, settings, terminal = call.options, call.settings, call.terminal
    if os.name != "posix":
        raise CommandError("run needs Linux or macOS. Start each worker with scrapy crawl instead.")
    # Here, since they need POSIX, and so that the other sub-commands do not wait for them to load.
    from .launcher.plan import make_plan
    from .launcher.preparation import prepare, taking_folder
    from .launcher.progress import RunProgress
    from .launcher.supervisor import Supervisor

    plan = make_plan(options, settings)
    plan.backend.exists()  # A database that cannot be had leaves no folder behind.
    with taking_folder(plan.folder, terminal.warn) as lock:
        is_resumed = prepare(plan)
        terminal.warn(
            f"{'Resuming' if is_resumed else 'Starting'} the crawl in {plan.backend.name}, with "
            f"{plural(plan.workers, 'worker')}."
        )
        if is_resumed:
            with open_job(plan.backend) as job:
                if job.is_paused:
                    terminal.warn(f"The crawl is paused. To go on: {job.command('resume')}")
        with closing(RunProgress(plan)) as progress:
            supervisor = Supervisor(plan, lock, progress)
            supervisor.run()
            progress.read()
    totals = _totals(plan, supervisor, progress)
    if options.json:
        terminal.write(to_json(totals))
    elif totals["stats"]:
        _show_totals(terminal, plan, totals)
    if supervisor.failure is not None:
        worker, what = supervisor.failure
        for line in worker.last_words():
            terminal.warn(f"  {line}")
        raise CommandError(f"Worker {worker.folder.number} {what}. Its log is {worker.log}.")
    if supervisor.is_interrupted:
        raise KeyboardInterrupt(_RESUME)
    if is_resumed and not (totals["outcomes"] or totals["queued"] or totals["pages"]):
        terminal.warn(
            "There was nothing to do. To crawl again from the start, run scrapy visitstate reset "
            f"{shlex.join(plan.backend.options)}, or set VISITSTATE_RESTART_FINISHED."
        )


@sub_command(
    "copy",
    "copy a stopped job from its folder to a database",
    arguments=[Argument("--to", metavar="URL", help="default: the VISITSTATE_STORE setting")],
)
def copy(call: Call) -> None:
    options, settings, terminal = call.options, call.settings, call.terminal
    folder = _source_folder(options, settings)
    source = choice.open_backend({"JOBDIR": folder})
    assert source is not None
    terminal.tell_of_migration(source)
    with open_job(source) as job:
        spider = job.setup.get("spider")
        if job.archive.is_running:
            raise CommandError(f"A crawl is running on {folder}. Stop it first.")
    if has_undelivered_items(folder):
        raise CommandError(
            f"The job in {folder} has items that its feeds have yet to get. Resume it, stop it "
            "with Ctrl-C so that it delivers them, and then copy it."
        )
    place = settings["VISITSTATE_STORE"] if options.to is None else options.to
    if place in (None, "None", ""):
        raise Misuse("Name a database or a new folder with --to, or set VISITSTATE_STORE.")
    is_folder = options.to is not None and not any(mark in place for mark in ":@=")
    if is_folder:
        target = _folder_target(Path(place), options)
    elif str(place).startswith(("postgresql://", "postgres://")) or options.to is None:
        target = choice.database_backend(place, _crawl_name(options, settings, spider))
    else:  # It is not shown, since it may have a password.
        raise Misuse("--to takes a URL such as postgresql://user:password@host/database.")
    with terminal.progress("Copying") as advance:
        copied = target.copy_from(folder, advance)
    if is_folder and (folder / "spider.state").exists():
        copy_spider_state(folder, Path(place))
    if abs(copied.clock_offset) > _CLOCK_TOLERANCE:
        terminal.warn(
            f"The database's clock is {duration(abs(copied.clock_offset))} from the job's, so the "
            f"waits and revisits that are stored end that much "
            f"{'sooner' if copied.clock_offset > 0 else 'later'}."
        )
    if options.json:
        terminal.write(to_json({"job": target.name, **copied._asdict()}))
        return
    command = shlex.join(["scrapy", "visitstate", "run", spider or "SPIDER", *target.options])
    resume = "Resume" if is_folder else "With VISITSTATE_STORE set to that database, resume"
    terminal.say(f"Copied {_amounts(copied)} to {target.name}. {folder} still has the job.")
    terminal.say(f"{resume} the crawl with: {command}")


@sub_command(
    "drop",
    "remove a shared crawl from its database",
    arguments=[Argument("--yes", action="store_true", help="do not ask")],
)
def drop(call: Call) -> None:
    backend = call.backend
    if not isinstance(backend, SharedBackend):
        raise CommandError(f"{backend.name} has no shared crawl. To remove it, delete the folder.")
    if not backend.exists():
        raise CommandError(f"There is no crawl {backend.name}.")
    queued = 0
    with suppress(NoSuchCrawl), open_job(backend) as job:  # It may have had only `add` so far.
        if job.archive.is_running:
            raise CommandError(_RUNNING)
        queued = job.meta["unfinished"]
    if not call.options.yes:
        _confirm(
            call.terminal,
            f"This removes the crawl {backend.name} for good, with its "
            f"{plural(queued, 'queued request')}, its seen set and its log. Type yes to go on:",
        )
    if not backend.drop():
        raise CommandError(_RUNNING)
    call.answer({"job": backend.name, "dropped": queued}, f"Dropped the crawl {backend.name}.")


def _totals(plan: Plan, supervisor: Supervisor, progress: RunProgress) -> dict[str, Any]:
    return {
        "job": plan.backend.name,
        "finish_reason": supervisor.reason,
        "seconds": time.monotonic() - progress.began,
        "workers": plan.workers,
        "restarts": supervisor.restarts,
        "pages": progress.gain(FETCHED),
        "outcomes": {each.value: n for each in Outcome if (n := progress.gain(f"outcomes/{each}"))},
        "items": progress.stats.get("item_scraped_count", 0),
        "queued": progress.queued,
        "stats": dict(sorted(progress.stats.items())),
    }


def _show_totals(terminal: Terminal, plan: Plan, totals: dict[str, Any]) -> None:
    logged = (
        plural(count, level.lower())
        for level in ("ERROR", "WARNING")
        if (count := totals["stats"].get(f"log_count/{level}"))
    )
    restarts = f", with {plural(totals['restarts'], 'restart')}" if totals["restarts"] else ""
    log = str(plan.log(WorkerFolder(plan.folder, 1)))
    if plan.workers > 1:
        log += " and the others"
    terminal.facts(
        [
            ("Ended", f"{totals['finish_reason']}, after {duration(totals['seconds'])}"),
            ("Workers", f"{plan.workers}{restarts}"),
            ("Pages", f"{totals['pages']:,}, at {totals['pages'] / totals['seconds']:,.1f}/s"),
            ("Outcomes", counts_in_words(totals["outcomes"])),
            ("Items", totals["items"]),
            ("Queued", totals["queued"] or None),
            ("Logs", ", ".join([log, *logged])),
        ]
    )


def _source_folder(options: Namespace, settings: BaseSettings) -> Path:
    name = str((settings["JOBDIR"] if options.jobdir is None else options.jobdir) or "")
    if "://" in name:  # It may have a password.
        raise Misuse("A job's folder cannot be a URL. The database goes after --to.")
    if not name or (choice.PLACEHOLDER.search(name) and not Path(name).exists()):
        raise Misuse("Name the job's folder with --jobdir DIR.")
    if has_server(Path(name)):
        raise CommandError(f"The job in {name} is already in a database, which is in that folder.")
    return Path(name)


def _folder_target(folder: Path, options: Namespace) -> SharedBackend:
    if options.crawl is not None:
        raise Misuse("--crawl goes only with a database's URL.")
    if os.name != "posix":
        raise CommandError("A database in a folder needs Linux or macOS. Give --to a URL.")
    if choice.has_job_of_one_process(folder):
        raise CommandError(f"{folder} already has a job. Give --to a new folder.")
    return choice.private_backend(folder)


def _crawl_name(options: Namespace, settings: BaseSettings, spider: str | None) -> str:
    for name in (options.crawl, settings["VISITSTATE_CRAWL"], spider):
        if name not in (None, "None"):
            return str(name)
    raise Misuse("The job does not name its spider. Name the crawl with --crawl NAME.")


def _amounts(copied: Copied) -> str:
    return (
        f"{plural(copied.requests, 'queued request')}, {plural(copied.seen, 'seen URL')}, "
        f"{plural(copied.hosts, 'host')} and {plural(copied.log_entries, 'log row')}"
    )


def _confirm(terminal: Terminal, question: str) -> None:
    if sys.stdin is None or not sys.stdin.isatty():
        raise Misuse("There is no terminal to ask on. To drop the crawl anyway, add --yes.")
    terminal.warn(question)
    if sys.stdin.readline().strip().lower() != "yes":
        raise CommandError("Nothing was dropped.")


COMMANDS = [run, copy, drop]
