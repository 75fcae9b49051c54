"""``changes``: say what is new, changed and gone on a site since the last time."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..common.text import plural
from ..control.cli.subcommand import Call, sub_command
from ..control.cli.terminal import Terminal
from .flags import SHARED, limit_flag, out_flag
from .folder import release_folder
from .plan import Plan
from .results import EARLIER, Line, whole_lines

_KINDS = "new", "changed", "gone", "template"
_LINES_SHOWN = 3


@sub_command(
    "changes",
    "list a site's pages that are new, changed or gone since the last time",
    arguments=[
        out_flag("the folder that remembers the site", required=True),
        *SHARED,
        limit_flag(),
    ],
    takes_job=False,
)
def changes(call: Call) -> None:
    from .changes import ChangesSpider
    from .harness import left_out, make_plan, run_spider

    plan = make_plan(call)
    results = call.options.out / ChangesSpider.results
    _begin_check_unless_resuming(plan, results)
    run = run_spider(call, ChangesSpider, plan, ChangesSpider.settings_for(plan))
    counts = Counter(line["change"] for line in _read(results))
    is_first = not (results.parent / EARLIER).exists()
    if plan.is_first and not counts:
        release_folder(plan)

    def show() -> None:
        say = call.terminal.say
        if is_first:
            say(f"Noted {plural(counts['new'], 'page')} in {run.took}, for the next check.")
        else:
            _list(call.terminal, results)
            found = ", ".join(f"{counts[kind]:,} {kind}" for kind in _KINDS[:3])
            say(f"{found}, checked in {run.took}. The list is in {results}.")
        for line in left_out(plan, run.spider.counts):
            say(line)

    totals = {kind: counts[kind] for kind in _KINDS} | {"failed": run.spider.counts["failed"]}
    pages = list(_read(results)) if call.options.json else []
    call.answer({"reason": run.reason, **totals, "pages": pages}, show)
    run.check(is_empty=is_first and not counts)


def _begin_check_unless_resuming(plan: Plan, results: Path) -> None:
    """After a check that has ended, put its results away and make every page due.

    The job says that it has ended until the next run commits, so a crash here does no harm.
    """
    from ..features.revisits.orders import Revisit
    from .harness import ended_job

    with ended_job(plan) as job:
        if job is None:
            return
        job.give(Revisit(None, ""), math.inf, lambda _: None)
    if results.exists() and (facts := results.stat()).st_size:
        moment = time.strftime("%Y-%m-%dT%H%M%S", time.gmtime(facts.st_mtime))
        earlier = results.parent / EARLIER
        earlier.mkdir(exist_ok=True)
        results.replace(earlier / f"{moment}.{facts.st_mtime_ns // 10**6 % 1000:03}Z.jsonl")


def _read(results: Path) -> Iterator[Line]:
    return map(json.loads, whole_lines(results))


def _list(terminal: Terminal, results: Path) -> None:
    for kind in _KINDS:
        for line in (each for each in _read(results) if each["change"] == kind):
            shown = [f"{kind:<9}{line['url']}"]
            if target := line.get("moved_to"):
                shown.append(f"{'':<9}redirects to {target}")
            shown += [f"{'':<9}+ {text}" for text in (line["added"] or ())[:_LINES_SHOWN]]
            if line["removed"]:
                shown.append(f"{'':<9}- {plural(line['removed'], 'line')}")
            terminal.write_all(shown)
