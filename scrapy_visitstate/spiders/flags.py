"""The arguments that the crawling sub-commands share."""

import re
from argparse import ArgumentTypeError
from pathlib import Path

from ..control.cli.arguments import JSON, SET, read_seconds, whole_number
from ..control.cli.subcommand import Argument


def _read_regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(
            f"{text!r} is not a regular expression ({error.msg}); for any text, write .*"
        ) from None


def _read_folder(text: str) -> Path:
    if not text or "%" in text or "://" in text:  # Scrapy reads a % in a path as a placeholder.
        raise ArgumentTypeError(f"{text!r} is not the path of a local folder with no % in it")
    return Path(text).expanduser()


def out_flag(summary: str, *, required: bool) -> Argument:
    return Argument("--out", metavar="DIR", type=_read_folder, required=required, help=summary)


def limit_flag(summary: str = "the most pages of each host, not counting their parts") -> Argument:
    return Argument("--max-pages", metavar="N", type=whole_number(1), help=summary)


_PATTERNS = {"metavar": "REGEX", "type": _read_regex, "action": "append", "default": []}

#: They take the place of the arguments that name a job. Each command adds the two above.
SHARED = [
    Argument("urls", metavar="URL", nargs="*", help="a seed: its site is crawled, from its folder"),
    Argument("--seeds", metavar="FILE", help="a list or a table of URLs, or - for standard input"),
    Argument("--column", help="the heading or number of the table's column of URLs"),
    Argument("--depth", metavar="N", type=whole_number(), help="the most links from a seed"),
    Argument("--include", help="follow only links that match; may be repeated", **_PATTERNS),
    Argument("--exclude", help="fetch no URL that matches; may be repeated", **_PATTERNS),
    Argument("--delay", metavar="TIME", type=read_seconds, help="seconds between two requests"),
    JSON,
    SET,
]
