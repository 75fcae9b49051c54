"""``export``: streams the queued requests, or the hosts, as CSV, JSON lines or a list."""

import csv
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TextIO

from ...common.masking import Unmasked, masked, masked_data
from ...common.origins import Target
from ...common.text import defuse_formula, plural, printable
from ...frontier.status.snapshots import QueueSnapshot
from ...stores.folders import private
from ..errors import CommandError, Misuse
from ..job.answers import request_facts, to_json
from ..job.job import Job, open_job
from .arguments import ONLY_HOST, OVERWRITE
from .subcommand import Argument, Call, sub_command

Row = dict[str, Any]

_COLUMNS = {
    "requests": ["url", "priority", "due_in", "failures"],
    "hosts": [field.name for field in fields(QueueSnapshot)],
}
_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".jl": "jsonl", ".ndjson": "jsonl", ".txt": "urls"}


@sub_command(
    "export",
    "write out the queued requests, or the hosts",
    arguments=[
        Argument("what", nargs="?", choices=("requests", "hosts"), default="requests"),
        Argument("--format", choices=("csv", "jsonl", "urls"), help="default: csv"),
        Argument("-o", "--output", metavar="FILE", help="a new file; default: standard output"),
        OVERWRITE,
        ONLY_HOST,
    ],
)
def export(call: Call) -> None:
    options, count = call.options, 0
    form = _format(call)
    with open_job(call.backend) as job:
        if options.host is not None:
            job.known_queues(options.host)
        is_hosts = options.what == "hosts"
        total = job.archive.count_queues() if is_hosts else job.meta["unfinished"]
        # On one screen, a bar and the rows would overwrite each other.
        is_quiet = not options.output and sys.stdout.isatty()
        bar = call.terminal.progress("Exporting", None if options.host else total)
        with _output(call) as file, nullcontext(lambda _: None) if is_quiet else bar as advance:
            write = writer(file, form, _COLUMNS[options.what])
            batches = _hosts(job, options.host) if is_hosts else _requests(job, options.host)
            for rows in batches:
                for row in rows:
                    write(row)
                count += len(rows)
                advance(len(rows))
    if options.output:
        call.answer({"exported": count}, f"Wrote {plural(count, 'row')} to {options.output}.")


def _format(call: Call) -> str:
    options = call.options
    suffix = Path(options.output or "").suffix.lower()
    if suffix == ".json" and not options.format:
        raise Misuse("JSON is written one object a line: name the file .jsonl, or give --format.")
    usual = "jsonl" if options.json and not options.output else "csv"
    return options.format or _FORMAT_OF_SUFFIX.get(suffix, usual)


def new_file(path: str, *, overwrite: bool) -> TextIO:
    try:
        return open(path, "w" if overwrite else "x", encoding="utf-8", newline="", opener=private)
    except FileExistsError:
        raise CommandError(f"{path} exists. Add --overwrite to replace it.") from None


def _output(call: Call) -> AbstractContextManager[TextIO]:
    path, overwrite = call.options.output, call.options.overwrite
    return new_file(path, overwrite=overwrite) if path else nullcontext(sys.stdout)


def _requests(job: Job, scope: Target | None) -> Iterator[list[Row]]:
    """Yield the requests in batches. Their URLs are whole, so that another job can add them."""
    for batch in job.batches(scope):
        now = job.archive.clock()
        yield [request_facts(record, now) | {"url": Unmasked(record.url)} for record in batch]


def _hosts(job: Job, scope: Target | None) -> Iterator[list[Row]]:
    for target in [scope] if scope else map(Target, job.archive.host_names()):
        yield [asdict(queue) for queue in job.queues(target)]


def writer(file: TextIO, form: str, columns: list[str]) -> Callable[[Row], object]:
    if form == "jsonl":
        return lambda row: file.write(f"{to_json(row)}\n")
    if form == "urls":
        return lambda row: file.write(f"{printable(masked(row[columns[0]]), sys.maxsize)}\n")
    table = csv.writer(file, lineterminator="\n")
    table.writerow(columns)
    return lambda row: table.writerow([_cell(masked_data(row[column])) for column in columns])


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    return defuse_formula(printable(str(value), sys.maxsize))


COMMANDS = [export]
