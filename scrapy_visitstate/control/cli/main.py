"""Runs one sub-command, and turns what goes wrong into one line and an exit code."""

import glob
import os
import sys
from argparse import Namespace
from collections.abc import Callable

from scrapy.settings import BaseSettings

from ...frontier.orders.catalog import STATE_ORDERS
from ...seeds.reader import SeedFileError
from ...stores.backend import Backend
from ...stores.choice import PLACEHOLDER, open_backend
from ...stores.errors import STORE_ERRORS, CrawlNotNamed, explain
from ..errors import CommandError, Misuse
from . import adding, arguments, export, log, moving, orders, questions, report, run, traps
from .terminal import Call, Terminal

_HANDLERS: dict[str, Callable[[Call], None]] = {
    "status": questions.status,
    "hosts": questions.hosts,
    "queue": questions.queue,
    "why": questions.why,
    "tasks": questions.tasks,
    **dict.fromkeys(STATE_ORDERS, orders.steer),
    "log": log.log,
    "report": report.report,
    "traps": traps.traps,
    "prioritize": orders.prioritize,
    "retry": orders.retry,
    "revisit": orders.revisit,
    "reset": orders.reset,
    "compact": orders.compact,
    "limit": orders.limit,
    "delete": orders.delete,
    "forget": orders.forget,
    "add": adding.add,
    "export": export.export,
    "dashboard": questions.dashboard,
    "drop": moving.drop,
}
#: These may make the job, and so find its place by themselves.
_MAKERS: dict[str, Callable[[Namespace, BaseSettings, Terminal], None]] = {
    "run": run.run,
    "copy": moving.copy,
}


def main(words: list[str], settings: BaseSettings) -> int:
    terminal = Terminal()
    try:
        options = arguments.parse(words)
        _apply_settings(options, settings)
        if options.command in _MAKERS:
            _MAKERS[options.command](options, settings, terminal)
        else:
            backend = _find_backend(options, settings)
            terminal.tell_of_migration(backend)
            _HANDLERS[options.command](Call(options, settings, backend, terminal))
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python would try to flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as interruption:
        terminal.warn(f"Interrupted. {interruption}".strip())
        return 130
    except (CommandError, SeedFileError, *STORE_ERRORS) as error:
        terminal.warn(f"{arguments.PROGRAM}: error: {explain(error)}")
        return error.exit_code if isinstance(error, CommandError) else 1
    return 0


def _apply_settings(options: Namespace, settings: BaseSettings) -> None:
    for assignment in options.set or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise Misuse(f"-s takes NAME=VALUE, not {assignment!r}.")
        settings.set(name, value, priority="cmdline")


def _find_backend(options: Namespace, settings: BaseSettings) -> Backend:
    """As in a crawl, VISITSTATE_STORE goes before the JOBDIR setting."""
    chosen = {name: settings[name] for name in ("VISITSTATE_STORE", "VISITSTATE_CRAWL", "JOBDIR")}
    if options.jobdir is not None and options.crawl is not None:
        raise Misuse("Give either --jobdir or --crawl.")
    if options.jobdir is not None:  # An empty one, from an unset variable, names no other job.
        chosen = {"JOBDIR": options.jobdir}
    if options.crawl is not None:
        chosen["VISITSTATE_CRAWL"] = options.crawl
    if chosen.get("VISITSTATE_STORE") in (None, "None"):
        if options.crawl is not None:
            raise Misuse("--crawl needs VISITSTATE_STORE, in the settings or with -s.")
        if "://" in str(chosen["JOBDIR"]):  # It may have a password.
            raise Misuse("A job's folder cannot be a URL. That belongs in VISITSTATE_STORE.")
        if PLACEHOLDER.search(str(chosen["JOBDIR"])):
            chosen["JOBDIR"] = _only_job(str(chosen["JOBDIR"]))
    try:
        backend = open_backend(chosen)
    except CrawlNotNamed as error:
        raise Misuse(f"Name a crawl with --crawl NAME. {error}") from None
    if backend is None:
        raise Misuse("Name the job's folder with --jobdir DIR, or with JOBDIR in the settings.")
    return backend


def _only_job(template: str) -> str:
    """The command has no spider to fill a JOBDIR in from."""
    folders = sorted(glob.glob(PLACEHOLDER.sub("*", glob.escape(template))))  # noqa: PTH207
    if template in folders or len(folders) == 1:
        return template if template in folders else folders[0]
    found = f"It matches {', '.join(folders[:10])}" if folders else "No folder matches it"
    raise Misuse(f"JOBDIR is {template}. {found}. Name the job's folder with --jobdir DIR.")
