"""Runs one sub-command, and turns what goes wrong into one line and an exit code."""

from __future__ import annotations

import os
import sqlite3
import sys
from argparse import Namespace
from collections.abc import Callable

from scrapy.settings import BaseSettings

from ...seeds.reader import SeedFileError
from ...stores.errors import StoreFailed, StoreRefused
from ..dashboard import server
from ..errors import CommandError, Misuse
from ..job.places import find_place
from . import adding, arguments, export, orders, questions
from .terminal import Call, Terminal

_HANDLERS: dict[str, Callable[[Call], None]] = {
    "status": questions.status,
    "hosts": questions.hosts,
    "queue": questions.queue,
    "why": questions.why,
    "tasks": questions.tasks,
    **dict.fromkeys(("freeze", "unfreeze", "snooze", "wake", "purge", "revive"), orders.steer),
    "delete": orders.delete,
    "forget": orders.forget,
    "add": adding.add,
    "export": export.export,
    "dashboard": server.serve,
}


def main(words: list[str], settings: BaseSettings) -> int:
    terminal = Terminal()
    try:
        options = arguments.parse(words)
        _apply_settings(options, settings)
        place = find_place(options, settings)
        _HANDLERS[options.command](Call(options, settings, place, terminal))
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python would try to flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as interruption:
        terminal.warn(f"Interrupted. {interruption}".strip())
        return 130
    except (CommandError, StoreRefused, SeedFileError, OSError) as error:
        terminal.warn(f"{arguments.PROGRAM}: error: {error}")
        return error.exit_code if isinstance(error, CommandError) else 1
    except StoreFailed as error:
        terminal.warn(f"{arguments.PROGRAM}: error: The database cannot be used: {error}")
        return 1
    except sqlite3.Error as error:
        terminal.warn(f"{arguments.PROGRAM}: error: The job's files cannot be used: {error}.")
        return 1
    return 0


def _apply_settings(options: Namespace, settings: BaseSettings) -> None:
    for assignment in options.set or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise Misuse(f"-s takes NAME=VALUE, not {assignment!r}.")
        settings.set(name, value, priority="cmdline")
