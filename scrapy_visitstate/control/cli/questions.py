"""The sub-commands that only look."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

from ...core.origins import Target, normalize_host
from ...core.records import Record
from ...core.status.tasks import TaskProgress, list_tasks, task_totals
from ...core.status.views import Explanation
from ..errors import Misuse
from ..job.hosts import HostFilter, find_hosts
from ..job.job import Job, each
from ..job.places import open_job
from ..job.status import read_status
from ..job.urls import Fingerprints
from . import display
from .terminal import Call, plural


def status(call: Call) -> None:
    with open_job(call.place) as job:
        found = read_status(job)
    call.answer(found, lambda: display.show_status(call.terminal, found))


def hosts(call: Call) -> None:
    options, terminal = call.options, call.terminal
    try:
        network = ipaddress.ip_network(options.address, strict=False) if options.address else None
    except ValueError:
        raise Misuse(
            f"--address takes an IP address or a range, not {options.address!r}."
        ) from None
    pattern = options.match
    with suppress(ValueError):
        pattern = pattern and normalize_host(pattern)
    chosen, limit = HostFilter(options.state or (), pattern, network), options.limit
    with (
        open_job(call.place) as job,
        terminal.progress("Reading hosts", job.archive.count_queues()) as advance,
    ):
        found = find_hosts(job, chosen, options.sort, limit and limit + 1, advance)
    queues = found[: limit or None]

    def show() -> None:
        display.show_queues(terminal, queues)
        _note_more(call, len(found) > len(queues))

    call.answer(queues, show if queues else "No host matches.")


def queue(call: Call) -> None:
    terminal, limit = call.terminal, call.options.limit
    with open_job(call.place) as job:
        detail = host_detail(job, call.options.host, limit)

    def show() -> None:
        for snapshot in detail["queues"]:
            display.show_queue(terminal, snapshot)
            terminal.say()
        if requests := detail["requests"]:
            display.show_requests(terminal, requests)
            _note_more(call, detail["has_more"])

    call.answer(detail, show)


def why(call: Call) -> None:
    with open_job(call.place) as job:
        explanation = Fingerprints(call.settings).explain(job, call.options.url)
        note = ""
        if explanation.status == "queued" and not job.archive.is_running:
            note = " The crawl is not running."
        elif explanation.status == "never_seen" and (added := job.in_inbox("urls")):
            note = f" The crawl has yet to take {plural(added, 'added URL')}."
    call.answer(explained(explanation), f"{explanation}.{note}")


def tasks(call: Call) -> None:
    limit = call.options.limit
    with open_job(call.place) as job:
        totals = task_totals(job.meta["counters"])
        found = list(islice(tasks_in(job, call.options.state), limit + 1 if limit else None))
    shown = found[: limit or None]

    def show() -> None:
        call.terminal.table(
            ("Task", "URL", "State", "Open", "Downloaded", "Cached", "Failed", "Stopped by"),
            [
                (
                    t.id,
                    t.url,
                    t.state.value,
                    t.open,
                    t.downloaded,
                    t.cache_hits,
                    t.failed,
                    t.stop_reason,
                )
                for t in shown
            ],
        )
        _note_more(call, len(found) > len(shown))

    none = f"No task matches. The job has {plural(totals.total, 'task')}."
    call.answer({"totals": totals, "tasks": [*map(task_facts, shown)]}, show if shown else none)


def host_detail(job: Job, target: Target, limit: int) -> dict[str, Any]:
    queues = job.known_queues(target)
    under_way = {url for snapshot in queues for url in snapshot.in_process}
    waiting = (r for r in chain.from_iterable(job.batches(target)) if r.url not in under_way)
    first = list(islice(waiting, limit + 1 if limit else None))
    now = job.archive.clock()
    return {
        "queues": queues,
        "requests": [request_facts(record, now) for record in first[: limit or None]],
        "has_more": 0 < limit < len(first),
    }


def request_facts(record: Record, now: float) -> dict[str, Any]:
    return {
        "url": record.url,
        "priority": record.priority,
        "due_in": round(max(0.0, record.not_before - now), 1) if record.not_before else None,
        "failures": list(record.failures),
    }


def explained(explanation: Explanation) -> dict[str, Any]:
    return {**asdict(explanation), "text": str(explanation)}


def tasks_in(job: Job, state: str | None) -> Iterator[TaskProgress]:
    return (task for task in each(list_tasks(job.archive, job.wait)) if state in (None, task.state))


def task_facts(task: TaskProgress) -> dict[str, Any]:
    return {**asdict(task), "open": task.open}


def _note_more(call: Call, has_more: bool) -> None:
    if has_more:
        call.terminal.say("There are more. --limit 0 shows all.", "dim")
