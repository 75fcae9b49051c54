"""``run``: runs a spider on several workers, and sums up what they did."""

from __future__ import annotations

import os
import shlex
import time
from argparse import Namespace
from contextlib import closing
from typing import TYPE_CHECKING, Any

from scrapy.settings import BaseSettings

from ...common.text import duration, plural
from ...frontier.outcomes import FETCHED, Outcome
from ...stores.folders import WorkerFolder
from ..errors import CommandError
from ..job.answers import to_json
from .terminal import Terminal

if TYPE_CHECKING:
    from ...workers.launcher.plan import Plan
    from ...workers.launcher.progress import RunProgress
    from ...workers.launcher.supervisor import Supervisor

_RESUME = "The same command resumes the crawl."


def run(options: Namespace, settings: BaseSettings, terminal: Terminal) -> None:
    if os.name != "posix":
        raise CommandError("run needs Linux or macOS. Start each worker with scrapy crawl instead.")
    # Here, since they need POSIX, and so that the other sub-commands do not wait for them to load.
    from ...workers.launcher.plan import make_plan
    from ...workers.launcher.preparation import prepare, taking_folder
    from ...workers.launcher.progress import RunProgress
    from ...workers.launcher.supervisor import Supervisor

    plan = make_plan(options, settings)
    plan.backend.exists()  # A database that cannot be had leaves no folder behind.
    with taking_folder(plan.folder, terminal.warn) as lock:
        is_resumed = prepare(plan)
        terminal.warn(
            f"{'Resuming' if is_resumed else 'Starting'} the crawl in {plan.backend.name}, with "
            f"{plural(plan.workers, 'worker')}."
        )
        with closing(RunProgress(plan)) as progress:
            supervisor = Supervisor(plan, lock, progress)
            supervisor.run()
            progress.read()
    totals = _totals(plan, supervisor, progress)
    if options.json:
        terminal.write(to_json(totals))
    elif totals["stats"]:
        _show(terminal, plan, totals)
    if supervisor.failure is not None:
        worker, what = supervisor.failure
        for line in worker.last_words():
            terminal.warn(f"  {line}")
        raise CommandError(f"Worker {worker.folder.number} {what}. Its log is {worker.log}.")
    if supervisor.is_interrupted:
        raise KeyboardInterrupt(_RESUME)
    if is_resumed and not (totals["outcomes"] or totals["queued"] or totals["pages"]):
        terminal.warn(
            "There was nothing to do. To crawl again from the start, run scrapy visitstate reset "
            f"{shlex.join(plan.backend.options)}, or set VISITSTATE_RESTART_FINISHED."
        )


def _totals(plan: Plan, supervisor: Supervisor, progress: RunProgress) -> dict[str, Any]:
    return {
        "job": plan.backend.name,
        "finish_reason": supervisor.reason,
        "seconds": time.monotonic() - progress.began,
        "workers": plan.workers,
        "restarts": supervisor.restarts,
        "pages": progress.gain(FETCHED),
        "outcomes": {each.value: n for each in Outcome if (n := progress.gain(f"outcomes/{each}"))},
        "items": progress.stats.get("item_scraped_count", 0),
        "queued": progress.queued,
        "stats": dict(sorted(progress.stats.items())),
    }


def _show(terminal: Terminal, plan: Plan, totals: dict[str, Any]) -> None:
    outcomes = (f"{n:,} {name.replace('_', ' ')}" for name, n in totals["outcomes"].items())
    logged = (
        plural(count, level.lower())
        for level in ("ERROR", "WARNING")
        if (count := totals["stats"].get(f"log_count/{level}"))
    )
    restarts = f", with {plural(totals['restarts'], 'restart')}" * bool(totals["restarts"])
    log = str(plan.log(WorkerFolder(plan.folder, 1))) + " and the others" * (plan.workers > 1)
    terminal.facts(
        [
            ("Ended", f"{totals['finish_reason']}, after {duration(totals['seconds'])}"),
            ("Workers", f"{plan.workers}{restarts}"),
            ("Pages", f"{totals['pages']:,}, at {totals['pages'] / totals['seconds']:,.1f}/s"),
            ("Outcomes", ", ".join(outcomes)),
            ("Items", totals["items"]),
            ("Queued", totals["queued"] or None),
            ("Logs", ", ".join([log, *logged])),
        ]
    )
