"""``revisit``, and what ``status`` says of recurring pages."""

from collections import Counter

from ...common.text import plural
from ...control.cli.arguments import DRY_RUN, MATCH, ONLY_HOST, TIMEOUT
from ...control.cli.orders import dry_run_result, give, pattern_hint, show_dry_run, url_regex
from ...control.cli.subcommand import Call, sub_command
from ...control.job.editor import each
from ...control.job.job import Job, open_job
from ...control.job.status import StatusPart
from ...frontier.records import URGENT
from .orders import Revisit


@sub_command(
    "revisit", "make recurring pages due now", arguments=[ONLY_HOST, MATCH, DRY_RUN, TIMEOUT]
)
def revisit(call: Call) -> None:
    options = call.options
    order = Revisit(options.host, url_regex(options.match) if options.match else "")
    with open_job(call.backend) as job:
        if options.host is not None:
            job.known_queues(options.host)
        if options.dry_run:
            records = (
                record for batch in each(job.queries.dormant(options.host)) for record in batch
            )
            pages = (record for record in records if record.priority < URGENT)  # Not the sitemaps.
            result = dry_run_result("due", (page.url for page in pages if order.matches(page)))
            show_dry_run(call, result, f"make {plural(result['due'], 'page')} due")
            return
        result, note = give(call, job, order), ""
        if not result["due"]:
            note = pattern_hint(options.match) or " Only pages that recur can be revisited."
        elif not job.archive.is_running:
            note = " The next run does the fetching."
    call.answer(result, f"Made {plural(result['due'], 'page')} due.{note}")


def status_part(job: Job) -> StatusPart:
    counters = Counter(job.meta["counters"])
    pages, per_day = counters["revisit_pages"], counters["revisit_per_day"]
    text = ""
    if pages or counters["dormant"]:
        text = (
            f"{plural(pages, 'page')}, {counters['dormant']:,} not due, "
            f"about {per_day:,.0f} fetches a day"
        )
    return StatusPart("Revisits", text, {"revisit_pages": pages, "revisit_per_day": per_day})


COMMANDS = [revisit]
