"""``log``, ``report`` and ``retry``: list the crawl log, sum it up, and retry its failures."""

from ...common.text import plural
from ...control.cli.arguments import DRY_RUN, LIMIT, OVERWRITE, TIMEOUT, whole_number
from ...control.cli.export import new_file
from ...control.cli.orders import dry_run_result, give, pattern_hint, show_dry_run
from ...control.cli.subcommand import Argument, Call, sub_command
from ...control.job.editor import at_once, each
from ...control.job.job import Job, open_job
from ...frontier.crawl_log import LogFilter
from ...frontier.orders.catalog import Retry, failed_requests, retry_filter
from ...frontier.outcomes import Outcome
from .filters import CHANGE, FILTERS, log_filter
from .listing import list_entries
from .report import read_report
from .report_page import render_page
from .report_text import show_report


@sub_command(
    "log",
    "list the attempts and refusals in the crawl log",
    arguments=[
        *FILTERS,
        CHANGE,
        Argument("--final", action="store_true", help="only how each request has ended"),
        Argument("--follow", action="store_true", help="go on until the crawl stops"),
        Argument("--format", choices=("table", "csv", "jsonl"), help="default: table"),
        Argument("--limit", type=whole_number(), help="the last so many; 0 is all"),
    ],
)
def log(call: Call) -> None:
    list_entries(call)


@sub_command(
    "report",
    "sum up the crawl log",
    arguments=[
        *FILTERS,
        CHANGE,
        LIMIT,
        Argument("--html", metavar="FILE", help="write it as one page, with charts"),
        OVERWRITE,
    ],
)
def report(call: Call) -> None:
    options = call.options
    with open_job(call.backend) as job, call.terminal.progress("Reading the log"):
        chosen = log_filter(options, job)
        if options.html:
            with new_file(options.html, overwrite=options.overwrite) as file:
                found = read_report(job, chosen, options.limit)
                file.write(render_page(found))
        else:
            found = read_report(job, chosen, options.limit)
    if options.html:
        call.answer(found.as_data(), f"Wrote {options.html}.")
    else:
        call.answer(found.as_data(), lambda: show_report(call.terminal, found))


@sub_command("retry", "queue failed requests again", arguments=[*FILTERS, DRY_RUN, TIMEOUT])
def retry(call: Call) -> None:
    with open_job(call.backend) as job:
        asked = log_filter(call.options, job)
        chosen, is_running = retry_filter(asked, job.archive.date()), job.archive.is_running
        if call.options.dry_run:
            _preview_retry(call, job, chosen)
            return
        result = give(call, job, Retry(None, chosen))
        sentences = [f"Queued {plural(result['retried'], 'request')} again."]
        if result["retried"] and not is_running:
            sentences.append("The next run does the fetching.")
        sentences.append(job.log_gap)
        if not result["retried"]:
            sentences.append(pattern_hint(call.options.match).strip())
        errors = asked._replace(outcomes=(Outcome.HTTP_ERROR,), only_final=True)
        if not (asked.outcomes or asked.statuses) and any(job.log(errors, batch=1)):
            sentences.append("To retry errors such as 404 too, add --outcome http_error.")
    call.answer(result, " ".join(filter(None, sentences)))


def _preview_retry(call: Call, job: Job, chosen: LogFilter) -> None:
    batches = each(failed_requests(job.archive, at_once, chosen))
    result = dry_run_result("retried", (entry.url for batch in batches for entry, _ in batch))
    show_dry_run(call, result, f"retry {plural(result['retried'], 'request')}")


COMMANDS = [log, report, retry]
