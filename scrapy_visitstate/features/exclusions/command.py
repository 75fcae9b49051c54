"""``exclude``: adds a rule, undoes one, or lists them."""

from typing import Any

from ...common.text import plural
from ...control.cli.arguments import DRY_RUN, TIMEOUT
from ...control.cli.orders import dry_run_result, give, show_dry_run
from ...control.cli.subcommand import Argument, Call, sub_command
from ...control.errors import CommandError, Misuse
from ...control.job.editor import at_once, complete
from ...control.job.job import Job, open_job
from .orders import Exclude, UndoExclude
from .rules import Rules, read_pattern, read_rules


@sub_command(
    "exclude",
    "keep queued and later URLs from being fetched, or list the rules that do",
    arguments=[
        Argument("pattern", nargs="?", help="a whole URL with * for any text, or a shape"),
        Argument("--undo", action="store_true", help="drop the rule, and queue its URLs again"),
        DRY_RUN,
        TIMEOUT,
    ],
)
def exclude(call: Call) -> None:
    options = call.options
    if options.undo and options.dry_run:
        raise Misuse("Give either --undo or --dry-run.")
    if options.pattern is None:
        if options.undo or options.dry_run:
            raise Misuse("Give a pattern. With no option, scrapy visitstate exclude lists them.")
        _list(call)
        return
    try:
        pattern = read_pattern(options.pattern)
    except ValueError as error:
        raise Misuse(str(error)) from None
    if options.undo:
        _undo(call, pattern)
    elif options.dry_run:
        _preview(call, pattern)
    else:
        _add(call, pattern)


def _list(call: Call) -> None:
    with open_job(call.backend) as job:
        patterns = complete(read_rules(job.archive, at_once)).patterns
    call.answer(
        [{"pattern": pattern} for pattern in patterns],
        (lambda: call.terminal.write_all(patterns)) if patterns else "No URL is excluded.",
    )


def _add(call: Call, pattern: str) -> None:
    with open_job(call.backend) as job:
        result = give(call, job, Exclude(None, pattern))
    matching = plural(result["excluded"], "queued request")
    call.answer({"pattern": pattern, **result}, f"Excluded {pattern}, which matches {matching}.")


def _preview(call: Call, pattern: str) -> None:
    excludes = Rules([pattern]).excludes
    with open_job(call.backend) as job, call.terminal.progress("Reading"):
        urls = (record.url for batch in job.batches(None) for record in batch if excludes(record))
        result = dry_run_result("excluded", urls)
    show_dry_run(call, result, f"exclude {plural(result['excluded'], 'queued request')}")


def _undo(call: Call, pattern: str) -> None:
    with open_job(call.backend) as job:
        if not (meant := complete(read_rules(job.archive, at_once)).meant_by(pattern)):
            raise CommandError(f"There is no rule {pattern}. scrapy visitstate exclude lists them.")
        result = give(call, job, UndoExclude(None, meant))
        is_left = result["restored"] and not job.archive.is_running
    text = f"Undid {pattern}, and queued {plural(result['restored'], 'request')} again."
    note = " The next run does the fetching." if is_left else ""
    call.answer({"pattern": pattern, **result}, text + note)


def dashboard_panels(job: Job, rows: int) -> dict[str, Any]:
    patterns = complete(read_rules(job.archive, at_once)).patterns
    return {"exclusions": {"rows": patterns[:rows], "has_more": len(patterns) > rows}}


COMMANDS = [exclude]
