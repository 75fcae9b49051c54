"""Streams the crawl log as a table, CSV or JSON lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields
from datetime import datetime, timezone
from itertools import islice

from ...control.cli.display import LOG_HEADING, log_line
from ...control.cli.export import writer
from ...control.cli.orders import pattern_hint
from ...control.cli.subcommand import Call
from ...control.job.job import Job, open_job
from ...frontier.crawl_log import LogEntry, LogFilter
from .filters import log_filter

#: The entries that a table has, unless it is given a limit.
TABLE_ROWS = 50
FOLLOW_INTERVAL = 0.5
_FIELDS = [field.name for field in fields(LogEntry)]


def list_entries(call: Call) -> None:
    options, terminal = call.options, call.terminal
    form = options.format or ("jsonl" if options.json else "table")
    limit = options.limit
    if limit is None:
        limit = TABLE_ROWS if form == "table" else 0
    with open_job(call.backend) as job:
        chosen = log_filter(options, job)
        write = _writer(call, form)
        count = 0
        if job.log_gap:
            terminal.warn(job.log_gap)
        last = job.archive.settled_log_id() if options.follow else sys.maxsize - 1
        after = _before_last(job, chosen, limit, last) if limit else None
        for entry in _between(job, chosen, after, last):
            write(entry)
            count += 1
            if count == limit:
                break
    if options.follow:
        with suppress(KeyboardInterrupt):
            _follow(call, chosen, last, write)
    elif form == "table" and not count:
        terminal.warn(f"No entry matches.{pattern_hint(options.match)}")
    elif form == "table" and after is not None:
        terminal.warn("There are earlier ones. --limit 0 shows all.")


def _before_last(job: Job, chosen: LogFilter, count: int, last: int) -> int | None:
    """Return the id of the entry before the last ``count``, if there is one."""
    newest = job.log(chosen, after=last + 1, newest_first=True, batch=count + 1)
    return next((entry.id for entry in islice(newest, count, None)), None)


def _between(job: Job, chosen: LogFilter, after: int | None, last: int) -> Iterator[LogEntry]:
    for entry in job.log(chosen, after=after):
        if entry.id > last:
            return
        yield entry


def _follow(call: Call, chosen: LogFilter, after: int, write: Callable[[LogEntry], object]) -> None:
    """Write new entries as they come, until no crawl is running and all have been shown."""
    is_running = True
    while is_running:
        sys.stdout.flush()
        time.sleep(FOLLOW_INTERVAL)
        with open_job(call.backend) as job:
            is_running = job.archive.is_running
            last = job.archive.settled_log_id()
            for entry in _between(job, chosen, after, last):
                write(entry)
        after = max(after, last)


def _writer(call: Call, form: str) -> Callable[[LogEntry], object]:
    if form == "table":
        call.terminal.write(LOG_HEADING)
        return lambda entry: call.terminal.write_all([log_line(entry)])
    write = writer(sys.stdout, form, _FIELDS)

    def write_entry(entry: LogEntry) -> None:
        row = {name: getattr(entry, name) for name in _FIELDS}
        if form == "csv":  # A spreadsheet makes nothing of seconds since 1970.
            moment = datetime.fromtimestamp(entry.start, timezone.utc)
            row["start"] = moment.isoformat(timespec="milliseconds")
        write(row)

    return write_entry
