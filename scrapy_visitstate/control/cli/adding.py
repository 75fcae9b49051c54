"""``add``: streams a seed file into the job's inbox."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from ...common.text import plural
from ...seeds.reader import BadLine, SeedFileError, read_seeds
from ...stores.backend import Backend
from ...stores.errors import NoSuchCrawl
from ..errors import CommandError
from ..job.job import open_job
from .arguments import DRY_RUN, read_priority
from .subcommand import Argument, Call, sub_command

_BATCH = 10_000
#: URLs that trickle in, as from a pipe, are sent on with the first that comes after this long.
_PATIENCE = 0.5
#: How many bad lines the JSON lists. Standard error has them all.
_BAD_LINES_KEPT = 100
_NEXT_RUN = "The next run will take them"


@sub_command(
    "add",
    "add the URLs of a seed file",
    arguments=[
        Argument("file", help="a list or a table of URLs or domains; - is standard input"),
        Argument(
            "--priority", metavar="N", type=read_priority, help="also for those that are queued"
        ),
        Argument("--column", help="the heading or number of a table's URL column"),
        DRY_RUN,
    ],
)
def add(call: Call) -> None:
    backend = call.backend  # A job that is not named is reported before any input is read.
    reading, count = _SeedBatches(call), 0
    priority = None if call.options.dry_run else call.options.priority
    with ExitStack() as stack:
        advance = stack.enter_context(call.terminal.progress("Adding URLs"))
        send: Callable[[list[str]], None] | None = None
        try:
            for batch in reading.batches():
                # It is opened late, so that a file that cannot be read leaves no folder.
                send = send or _sender(call, backend, stack)
                send(batch if priority is None else [json.dumps([url, priority]) for url in batch])
                count += len(batch)
                advance(len(batch))
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_so_far(call, count)) from None
        except SeedFileError as error:
            raise CommandError(f"{error}. {_so_far(call, count)}") from None
    if not count:
        raise CommandError(f"There is no URL in {call.options.file}.")
    taker = _tidy_and_name_taker(call)
    result = {"added": count, "skipped": reading.skipped, "bad_lines": reading.bad_lines}
    summary = plural(count, "URL")
    if reading.skipped:
        verb = "skip" if call.options.dry_run else "skipped"
        summary += f", and {verb} {plural(reading.skipped, 'line')}"
    if call.options.dry_run:
        call.answer({"dry_run": True, **result}, f"Would add {summary}.")
    else:
        call.answer(result, f"Added {summary}. {taker}, but for duplicate and offsite ones.")


class _SeedBatches:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.skipped = 0
        self.bad_lines: list[BadLine] = []

    def batches(self) -> Iterator[list[str]]:
        options = self._call.options
        batch: list[str] = []
        due = time.monotonic() + _PATIENCE
        failure = None
        try:
            for entry in read_seeds(options.file, column=options.column):
                if isinstance(entry, BadLine):
                    self._skip(entry)
                    continue
                batch.append(entry.url)
                if len(batch) >= _BATCH or time.monotonic() > due:
                    yield batch
                    batch, due = [], time.monotonic() + _PATIENCE
        except SeedFileError as error:
            failure = error
        if batch:
            yield batch
        if failure is not None:
            raise failure

    def _skip(self, line: BadLine) -> None:
        self.skipped += 1
        self._call.terminal.warn(f"Skipped {line}")
        if len(self.bad_lines) < _BAD_LINES_KEPT:
            self.bad_lines.append(line)


def _sender(call: Call, backend: Backend, stack: ExitStack) -> Callable[[list[str]], None]:
    def show(urls: list[str]) -> None:
        if not call.options.json:
            call.terminal.write_all(urls)

    if call.options.dry_run:
        return show
    return stack.enter_context(backend.url_sender())


def _tidy_and_name_taker(call: Call) -> str:
    with suppress(NoSuchCrawl), open_job(call.backend) as job:
        if not call.options.dry_run:  # A crawl that never ends would never do it.
            job.archive.tidy_inbox()
        return "The crawl is taking them" if job.archive.is_running else _NEXT_RUN
    if call.backend.is_shared:
        return f"The crawl {call.backend.name} is new. Its first worker will take them"
    return _NEXT_RUN


def _so_far(call: Call, count: int) -> str:
    added = 0 if call.options.dry_run else count
    return f"Added until then: {plural(added, 'URL')}." if added else "Nothing was added."


COMMANDS = [add]
