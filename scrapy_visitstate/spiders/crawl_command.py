"""``crawl``: archive sites, and write the text of their pages."""

import logging

from ..common.logs import get_logger
from ..common.text import plural
from ..control.cli.subcommand import Call, sub_command
from ..frontier.shortfall import RUN_OUT
from .flags import SHARED, limit_flag, out_flag
from .folder import release_folder
from .results import whole_lines


@sub_command(
    "crawl",
    "archive a site as WARC files, and write its pages' text",
    arguments=[out_flag("the folder for the results", required=True), *SHARED, limit_flag()],
    takes_job=False,
)
def crawl(call: Call) -> None:
    from .harness import ended_job, left_out, make_plan, require, run_spider

    require("crawl", "filelock", "isal", "trafilatura", "warcio")
    from .crawl import WARC, ArchiveSpider

    get_logger("trafilatura").setLevel(logging.CRITICAL)  # It logs each page that has no text.
    plan = make_plan(call)
    with ended_job(plan) as job:
        last = job.summary["reason"] if job else None
        had_pages = job is not None and bool(job.meta["counters"].get("outcomes/succeeded"))
    # A run after the end tries again what may work now. That is any seed, if none has worked.
    retries = None if had_pages else "failed" if last else "over_budget"
    run = run_spider(call, ArchiveSpider, plan, ArchiveSpider.settings_for(plan), retries=retries)
    counts, out = run.spider.counts, call.options.out
    results = out / ArchiveSpider.results
    lines = sum(1 for _ in whole_lines(results))
    if plan.is_first and not counts["pages"]:
        release_folder(plan)

    def show() -> None:
        say = call.terminal.say
        saved = f"{plural(counts['pages'], 'page')} and {plural(counts['parts'], 'other file')}"
        if had_pages and run.reason in RUN_OUT and not (counts["pages"] or counts["parts"]):
            say("This crawl had finished. To crawl the site again, give --out a new folder.")
        else:
            say(f"Saved {saved} in {run.took}.")
        for line in left_out(run.plan, counts):
            say(line)
        if lines:
            say(f"{results} has {plural(lines, 'line')}, and the archive is in {out / WARC}.")

    names = "pages", "parts", "errors", "failed", "forbidden", "over_limit", "traps"
    call.answer({"reason": run.reason, "lines": lines, **{n: counts[n] for n in names}}, show)
    if not (had_pages and run.reason == "nothing_fetched"):  # Its retries have failed again.
        run.check(is_empty=not lines)
