"""How a module declares a sub-command, and what its handler is given.

::

    @sub_command("traps", "list the crawler traps", arguments=[LIMIT, Argument("--clear")])
    def traps(call: Call) -> None: ...


    COMMANDS = [traps]

A feature does this in its ``command.py``. That module may also have a ``status_part(job)``, which
returns a ``StatusPart`` for ``status``, a ``report_part(job, host, limit)``, which returns a
``ReportPart``, and a ``dashboard_panels(job, rows)``, which returns more fields for the dashboard's
overview.
"""

import glob
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scrapy.settings import BaseSettings

from ...stores.backend import Backend
from ...stores.choice import PLACEHOLDER, open_backend
from ...stores.errors import CrawlNotNamed
from ..errors import Misuse
from ..job.answers import to_json
from .terminal import Terminal


@dataclass(frozen=True)
class Call:
    """One use of a sub-command."""

    options: Namespace
    settings: BaseSettings
    terminal: Terminal

    @cached_property
    def backend(self) -> Backend:
        """The place of the job that the options or the settings name."""
        backend = _find_backend(self.options, self.settings)
        self.terminal.tell_of_migration(backend)
        return backend

    def answer(self, data: Any, for_people: str | Callable[[], None]) -> None:
        """Print the data if JSON is wanted. Otherwise say the text, or call the function."""
        if self.options.json:
            self.terminal.write(to_json(data))
        elif isinstance(for_people, str):
            self.terminal.say(for_people)
        else:
            for_people()


#: It may return an exit code.
Handler = Callable[[Call], int | None]


class Argument:
    """A positional argument or an option, described as for argparse's ``add_argument``."""

    def __init__(self, *names: str, **details: Any) -> None:
        self.names = names
        self.details = details


@dataclass(frozen=True)
class SubCommand:
    name: str
    summary: str
    arguments: Sequence[Argument]
    handler: Handler
    #: Whether it works on a job that the common arguments name.
    takes_job: bool = True


def sub_command(
    name: str, summary: str, arguments: Sequence[Argument] = (), *, takes_job: bool = True
) -> Callable[[Handler], SubCommand]:
    """Return a decorator that turns a handler into a sub-command."""
    return lambda handler: SubCommand(name, summary, arguments, handler, takes_job)


def _find_backend(options: Namespace, settings: BaseSettings) -> Backend:
    """Choose the job's place. As in a crawl, VISITSTATE_STORE goes before the JOBDIR setting."""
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
    """Find the one folder that fits a JOBDIR with placeholders, which only a spider could fill."""
    folders = sorted(glob.glob(PLACEHOLDER.sub("*", glob.escape(template))))  # noqa: PTH207
    if template in folders or len(folders) == 1:
        return template if template in folders else folders[0]
    found = f"It matches {', '.join(folders[:10])}" if folders else "No folder matches it"
    raise Misuse(f"JOBDIR is {template}. {found}. Name the job's folder with --jobdir DIR.")
