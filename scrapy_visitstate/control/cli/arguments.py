"""The command line."""

import argparse
import difflib
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

from ...common.origins import Target, parse_target
from ...frontier.crawl_log import parse_change, parse_outcome, parse_status
from ...frontier.orders.catalog import STATE_ORDERS
from ...stores.folders import MAX_WORKERS
from ..errors import Misuse
from ..job.hosts import SORTS, STATES

PROGRAM = "scrapy visitstate"
DEFAULT_PORT = 6810
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

_ORDERS = {name: order.summary for name, order in STATE_ORDERS.items() if order.summary}
_SUMMARIES = {
    "status": "show how the crawl is doing, and what bounds its finish",
    "hosts": "list the hosts",
    "queue": "show a host's queues and their first requests",
    "why": "say what a URL waits for, or what became of it",
    "tasks": "list the crawl tasks",
    "log": "list the attempts and refusals in the crawl log",
    "report": "sum up the crawl log",
    "traps": "list the crawler traps that were found, and clear or confirm one",
    **_ORDERS,
    "limit": "set a host's delay, concurrency or priority, for this run and later ones",
    "delete": "drop the queued requests whose URLs match",
    "forget": "make it as if a URL had never been seen",
    "prioritize": "raise the priority of a queued URL",
    "retry": "queue failed requests again",
    "revisit": "make recurring pages due now",
    "add": "add the URLs of a seed file",
    "export": "write out the queued requests, or the hosts",
    "reset": "empty a stopped job, so that its next run starts afresh",
    "compact": "give a stopped job's free space back",
    "dashboard": "serve a live, read-only page on 127.0.0.1",
    "run": "run a spider on several workers, and watch them",
    "copy": "copy a stopped job from its folder to a database",
    "drop": "remove a shared crawl from its database",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Misuse(f"{message}. See {self.prog} --help.")


def parse(words: list[str]) -> argparse.Namespace:
    parser, commands = _build()
    first = next(iter(words), "")
    if first not in (*commands, "-h", "--help"):
        if first.startswith("-"):
            parser.error(f"The sub-command comes before {first}")
        if not first:
            parser.error(f"Name a sub-command: {', '.join(commands)}")
        parser.error(f"There is no sub-command {first!r}{_suggestion(first, commands)}")
    options, unknown = parser.parse_known_args(words)
    if unknown:
        command, word = commands[first], unknown[0]
        if not word.startswith("-"):
            command.error(f"{word!r} is one argument too many; a pattern needs quotes")
        known = re.findall(r"--[\w-]+", command.format_help())
        command.error(f"There is no option {word}{_suggestion(word.partition('=')[0], known)}")
    return options


def _build() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog=PROGRAM, description="See, question and steer a crawl from outside.")
    group = parser.add_subparsers(dest="command", title="sub-commands", metavar="SUB-COMMAND")
    commands = {
        name: group.add_parser(
            name, prog=f"{PROGRAM} {name}", help=summary, description=summary, allow_abbrev=False
        )
        for name, summary in _SUMMARIES.items()
    }

    def option(names: str, *flags: str, **details: object) -> None:
        for name in names.split():
            commands[name].add_argument(*flags, **details)  # type: ignore[arg-type]

    host_orders = " ".join(_ORDERS)
    option("queue", "host", help="a host name, perhaps with a port, or an origin")
    option("hosts", "search", nargs="?", help="part of a name, perhaps with a port")
    option(f"limit {host_orders}", "host", type=_target, help="a host name, or an origin")
    option("why forget prioritize", "url")
    option("prioritize", "priority", type=_priority)
    option("snooze", "seconds", metavar="TIME", type=_duration, help="such as 90, 10m, 2h or 1d")
    option("limit", "--delay", metavar="TIME", type=_seconds, help="such as 0, 0.5, 10 or 2m")
    option("limit", "--concurrency", metavar="N", type=_up_to(10_000, least=1))
    option("limit", "--priority", metavar="N", type=_priority, help="added to its requests' own")
    option("add", "--priority", metavar="N", type=_priority, help="also for those that are queued")
    option("limit", "--clear", action="store_true", help="go back to the settings")
    option("delete", "pattern", help="a whole URL, in which * stands for any text")
    option("delete", "--regex", action="store_true", help="search with a regular expression")
    option("add", "file", help="a list or a table of URLs or domains; - is standard input")
    option("add", "--column", help="the heading or number of a table's URL column")
    option("export", "what", nargs="?", choices=("requests", "hosts"), default="requests")
    option("export", "--format", choices=("csv", "jsonl", "urls"), help="default: csv")
    option("export", "-o", "--output", metavar="FILE", help="a new file; default: standard output")
    option(
        "export report", "--overwrite", action="store_true", help="replace the file if it exists"
    )
    option(
        "delete export log report retry revisit",
        "--host",
        type=_target,
        help="only this host or origin",
    )
    option("hosts", "--state", action="append", choices=STATES, help="may be repeated")
    option("hosts", "--match", metavar="PATTERN", help="a host name, such as '*.example.org'")
    option("hosts", "--address", type=str.strip, help="an IP address or a range")
    option("hosts", "--sort", choices=SORTS, default="queued", help="default: queued")
    option("tasks", "--state", choices=("waiting", "running", "finished"))
    option(
        "hosts queue tasks report traps",
        "--limit",
        type=_up_to(math.inf),
        default=20,
        help="0 is all",
    )
    filtered, several = "log report retry", {"action": "extend", "help": "may be several"}
    option(filtered, "--status", type=_list_of(parse_status), metavar="404|4xx", **several)
    option(filtered, "--outcome", type=_list_of(parse_outcome), metavar="failed|NAME", **several)
    option(
        f"{filtered} revisit", "--match", metavar="PATTERN", help="a whole URL, with * for any text"
    )
    option(filtered, "--task", metavar="ID", help="only the pages of this crawl task")
    option(filtered, "--run", type=_run, metavar="N|last", help="only what one run has done")
    option("log report", "--change", type=_list_of(parse_change), metavar="new|gone", **several)
    for flag in ("--since", "--until"):
        option(
            filtered, flag, type=_moment, metavar="WHEN", help="such as 2h or '2026-05-01 14:00'"
        )
    option("log", "--final", action="store_true", help="only how each request has ended")
    option("log", "--follow", action="store_true", help="go on until the crawl stops")
    option("log", "--format", choices=("table", "csv", "jsonl"), help="default: table")
    option("log", "--limit", type=_up_to(math.inf), help="the last so many; 0 is all")
    option("report", "--html", metavar="FILE", help="write it as one page, with charts")
    option("reset", "--force", action="store_true", help="even if requests are still queued")
    option("traps", "--clear", metavar="RULE", help="it is no trap: fetch its URLs")
    option("traps", "--confirm", metavar="RULE", help="skip it, even if the crawl only warns")
    option("dashboard", "--port", type=_up_to(65535), default=DEFAULT_PORT, help="0 is any")
    option("run", "spider")
    option(
        "run",
        "--workers",
        metavar="N",
        type=_up_to(MAX_WORKERS, least=1),
        help="default: one a core",
    )
    repeated = {"action": "append", "default": []}
    option("run", "-a", dest="spargs", metavar="NAME=VALUE", help="a spider argument", **repeated)
    option("run", "-o", "--output", metavar="FILE", help="append items to a feed", **repeated)
    option("run", "-O", "--overwrite-output", metavar="FILE", help="overwrite a feed", **repeated)
    option("copy", "--to", metavar="URL", help="default: the VISITSTATE_STORE setting")
    option("drop", "--yes", action="store_true", help="do not ask")
    option(
        "purge delete forget add retry revisit",
        "--dry-run",
        action="store_true",
        help="change nothing",
    )
    option(
        f"{host_orders} limit delete forget prioritize retry revisit traps",
        "--timeout",
        metavar="TIME",
        type=_duration,
        default=math.inf,
        help="how long to wait for a running crawl",
    )
    everyone = " ".join(commands)
    option(everyone, "--jobdir", metavar="DIR", help="default: the JOBDIR setting")
    option(everyone, "--crawl", metavar="NAME", help="a crawl in VISITSTATE_STORE")
    option(everyone, "--json", action="store_true", help="print JSON, for scripts")
    option(everyone, "-s", "--set", metavar="NAME=VALUE", action="append", help="set a setting")
    return parser, commands


def _suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(word, known, 1))


def _target(text: str) -> Target:
    try:
        target = parse_target(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    if not target.host:
        raise argparse.ArgumentTypeError(f"{text!r} names no host")
    return target


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) ?([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 10m, 2h or 1d")
    return float(found[1]) * _UNITS[found[2]]


def _duration(text: str) -> float:
    if not (seconds := _seconds(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 10m, 2h or 1d")
    return seconds


def _moment(text: str) -> Callable[[float], float]:
    """Return a function of the present time."""
    with suppress(argparse.ArgumentTypeError):
        seconds = _seconds(text.strip().removesuffix("ago"))
        return lambda now: now - seconds
    try:
        is_start = re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text)
        iso = text.strip().replace("Z", "+00:00")
        moment = float(text) if is_start else datetime.fromisoformat(iso).timestamp()
    except (ValueError, OverflowError, OSError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time ago such as 10m or 2d, or a date such as '2026-05-01 14:00'"
        ) from None
    return lambda now: moment


def _priority(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,15}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of up to 15 digits")
    return int(text)


def _run(text: str) -> int:
    """0 is the last."""
    return 0 if text.strip().lower() == "last" else _up_to(math.inf, least=1)(text)


def _list_of(parse: Callable[[str], object]) -> Callable[[str], list[object]]:
    def parse_all(text: str) -> list[object]:
        try:
            return [parse(part) for part in text.split(",")]
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_all


def _up_to(most: float, least: int = 0) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or not least <= int(text) <= most:
            bounds = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {bounds}")
        return int(text)

    return whole
