"""The arguments that several sub-commands take, and the readers of their values."""

import argparse
import math
import re
from collections.abc import Callable

from ...common.origins import Target, parse_target
from ...seeds.urls import unquoted
from .subcommand import Argument

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def read_target(text: str) -> Target:
    try:
        target = parse_target(unquoted(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    if not target.host:
        raise argparse.ArgumentTypeError(f"{text!r} names no host")
    return target


def read_seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) ?([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 10m, 2h or 1d")
    return float(found[1]) * _UNITS[found[2]]


def read_duration(text: str) -> float:
    """Read a time that is longer than 0."""
    if not (seconds := read_seconds(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 10m, 2h or 1d")
    return seconds


def read_priority(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,15}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of up to 15 digits")
    return int(text)


def whole_number(least: int = 0, most: float = math.inf) -> Callable[[str], int]:
    """Return a reader of the whole numbers in this range."""

    def whole(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or not least <= int(text) <= most:
            bounds = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {bounds}")
        return int(text)

    return whole


JSON = Argument("--json", action="store_true", help="print JSON, for scripts")
SET = Argument("-s", "--set", metavar="NAME=VALUE", action="append", help="set a setting")
#: Every sub-command that works on a job takes these.
COMMON = [
    Argument("--jobdir", metavar="DIR", help="default: the JOBDIR setting"),
    Argument("--crawl", metavar="NAME", help="a crawl in VISITSTATE_STORE"),
    JSON,
    SET,
]
DRY_RUN = Argument("--dry-run", action="store_true", help="change nothing")
LIMIT = Argument("--limit", type=whole_number(), default=20, help="0 is all")
MATCH = Argument("--match", metavar="PATTERN", help="a whole URL, with * for any text")
ONLY_HOST = Argument("--host", type=read_target, help="only this host or origin")
OVERWRITE = Argument("--overwrite", action="store_true", help="replace the file if it exists")
TIMEOUT = Argument(
    "--timeout",
    metavar="TIME",
    type=read_duration,
    default=math.inf,
    help="how long to wait for a running crawl",
)
