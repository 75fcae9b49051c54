"""The options that choose entries of the crawl log."""

import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from ...common.masking import masked
from ...common.origins import target_of_url
from ...control.cli.arguments import MATCH, ONLY_HOST, read_seconds, whole_number
from ...control.cli.subcommand import Argument
from ...control.errors import CommandError
from ...control.job.hosts import read_url_pattern, read_url_search
from ...control.job.job import Job
from ...frontier.crawl_log import LogFilter, parse_change, parse_outcome, parse_status
from ...frontier.rounds import runs_of


def _moment(text: str) -> Callable[[float], float]:
    """Read a date or a time ago, as a function of the present time."""
    with suppress(ArgumentTypeError):
        seconds = read_seconds(text.strip().removesuffix("ago"))
        return lambda now: now - seconds
    try:
        is_start = re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text)
        iso = text.strip().replace("Z", "+00:00")
        moment = float(text) if is_start else datetime.fromisoformat(iso).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ArgumentTypeError(
            f"{text!r} is not a time ago such as 10m or 2d, or a date such as '2026-05-01 14:00'"
        ) from None
    return lambda now: moment


def _run(text: str) -> int:
    """Read a run's number. The last run is given as 0."""
    return 0 if text.strip().lower() == "last" else whole_number(1)(text)


def _list_of(parse: Callable[[str], object]) -> Callable[[str], list[object]]:
    def parse_all(text: str) -> list[object]:
        try:
            return [parse(part) for part in text.split(",")]
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return parse_all


_SEVERAL = {"action": "extend", "help": "may be several"}
_WHEN = {"type": _moment, "metavar": "WHEN", "help": "such as 2h or '2026-05-01 14:00'"}
FILTERS = [
    ONLY_HOST,
    Argument("--status", type=_list_of(parse_status), metavar="404|4xx", **_SEVERAL),
    Argument("--outcome", type=_list_of(parse_outcome), metavar="failed|NAME", **_SEVERAL),
    MATCH,
    Argument("--search", metavar="TEXT", help="a part of the URL, in any case"),
    Argument("--task", metavar="ID", help="only the pages of this crawl task"),
    Argument("--run", type=_run, metavar="N|last", help="only what one run has done"),
    Argument("--since", **_WHEN),
    Argument("--until", **_WHEN),
]
CHANGE = Argument("--change", type=_list_of(parse_change), metavar="new|gone", **_SEVERAL)


def log_filter(options: Namespace, job: Job) -> LogFilter:
    pattern = options.match and read_url_pattern(options.match)
    # A pattern that names its host need not be tried on the others.
    is_one_host = pattern and re.match(r"https?://[^/*@{]+/", pattern)
    since, until = (
        moment and moment(job.archive.date()) for moment in (options.since, options.until)
    )
    if options.run is not None:
        began, downloaded = _span_of_run(job, options.run)
        since = max(since or began, began)
        until = min(filter(None, (until, downloaded)), default=None)
    return LogFilter(
        host=(target_of_url(pattern).host or None) if is_one_host else None,
        statuses=tuple(options.status or ()),
        outcomes=tuple(each for named in options.outcome or () for each in named),
        pattern=pattern,
        search=read_url_search(options.search or ""),
        task=options.task and masked(options.task),
        since=since,
        until=until,
        only_final=getattr(options, "final", False),
        changes=tuple(getattr(options, "change", None) or ()),
    ).within(options.host)


def _span_of_run(job: Job, number: int) -> tuple[float, float | None]:
    """Return when the run began, and when the next one did, if there is one."""
    runs = runs_of(job.archive)
    for run, following in zip(runs, [*runs[1:], None], strict=False):
        if run.number == number or (not number and following is None):
            return run.date, following and following.date
    known = f"runs {runs[0].number} to {runs[-1].number}" if runs else "no run"
    raise CommandError(f"The job has the times of {known}.")
