"""``dashboard``: serves the page, and runs the sub-commands that its buttons stand for."""

import sys
from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...common.masking import Unmasked
from ...feature_list import feature_modules
from ...stores.backend import Backend
from ..errors import CommandError, Misuse
from ..job.fingerprints import Fingerprints
from ..job.job import open_job
from . import orders
from .arguments import whole_number
from .subcommand import Argument, Call, sub_command
from .terminal import Terminal

DEFAULT_PORT = 6810
#: The page waits for so long. The order stands.
_TIMEOUT = "--timeout=20"


@sub_command(
    "dashboard",
    "serve a live page on 127.0.0.1, to watch and steer the crawl",
    arguments=[
        Argument("--port", type=whole_number(0, 65535), default=DEFAULT_PORT, help="0 is any")
    ],
)
def dashboard(call: Call) -> None:
    # Here, so that the other sub-commands do not wait for prometheus-client to load.
    from ..dashboard.server import Dashboard, read_metrics_token
    from ..dashboard.views import Views

    with open_job(call.backend):
        views = Views(call.backend, Fingerprints(call.settings), partial(_run, call))
    try:
        server = Dashboard(views, call.options.port, read_metrics_token())
    except OSError as error:
        raise CommandError(
            f"Port {call.options.port} cannot be used ({error.strerror}). Choose one with --port."
        ) from None
    with server, suppress(KeyboardInterrupt):
        facts = {"url": Unmasked(server.url), "token": Unmasked(server.token)}
        call.answer(facts, Unmasked(f"The dashboard is at {server.url} until Ctrl-C."))
        sys.stdout.flush()
        server.serve_forever()


@dataclass(frozen=True)
class _PageCall(Call):
    """A call on the dashboard's own job, whose answer goes to the page."""

    job: Backend
    said: list[str] = field(default_factory=list)

    @property
    def backend(self) -> Backend:
        return self.job

    def answer(self, data: Any, for_people: str | Callable[[], None]) -> None:
        self.said.append(for_people if isinstance(for_people, str) else "Done.")


def _run(call: Call, name: str, words: list[str]) -> str:
    """Run an order's sub-command, and return what it says. It takes none of the common options."""
    modules = [orders, *feature_modules("command")]
    [command] = (c for each in modules for c in getattr(each, "COMMANDS", ()) if c.name == name)
    parser = ArgumentParser(exit_on_error=False, add_help=False)
    for argument in command.arguments:
        parser.add_argument(*argument.names, **argument.details)
    try:
        options: Namespace = parser.parse_args([_TIMEOUT, *words])
    except ArgumentError as error:
        raise Misuse(f"{error.message}.") from None
    page_call = _PageCall(options, call.settings, Terminal(shows_progress=False), call.backend)
    command.handler(page_call)
    return " ".join(page_call.said)
