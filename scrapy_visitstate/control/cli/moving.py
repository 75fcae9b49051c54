"""``copy`` and ``drop``: a job's way into a database, and a crawl's way out of one."""

import os
import shlex
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from scrapy.settings import BaseSettings

from ...common.text import duration, plural
from ...stores import choice
from ...stores.backend import Copied, SharedBackend
from ...stores.errors import NoSuchCrawl
from ...stores.folders import copy_spider_state, has_server, has_undelivered_items
from ..errors import CommandError, Misuse
from ..job.answers import to_json
from ..job.job import open_job
from .terminal import Call, Terminal

#: A smaller difference between two clocks is not worth a word.
_CLOCK_TOLERANCE = 60.0
_RUNNING = (
    "The crawl is running. Stop its workers, and then drop it. A worker that was killed counts "
    "until its claims run out."
)


def copy(options: Namespace, settings: BaseSettings, terminal: Terminal) -> None:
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
    is_folder = options.to is not None and not {*":@="} & {*place}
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
    condition = "R" if is_folder else "With VISITSTATE_STORE set to that database, r"
    terminal.say(f"Copied {_amounts(copied)} to {target.name}. {folder} still has the job.")
    terminal.say(f"{condition}esume the crawl with: {command}")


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
