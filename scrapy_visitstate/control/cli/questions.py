"""The sub-commands that only look."""

import ipaddress
import sys
from contextlib import suppress
from itertools import islice

from ...core.origins import normalize_pattern
from ...core.status.tasks import task_totals
from ...core.text import plural
from ..dashboard.server import Answers, Dashboard
from ..errors import CommandError, Misuse
from ..job.answers import Fingerprints, explained, host_detail, task_facts, tasks_in
from ..job.hosts import HostFilter, find_hosts
from ..job.job import open_job
from ..job.status import read_status
from . import display, log
from .terminal import Call


def status(call: Call) -> None:
    with open_job(call.backend) as job:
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
    try:
        pattern = options.match and normalize_pattern(options.match)
    except ValueError as error:
        raise Misuse(f"{options.match!r} cannot match a host: {error}.") from None
    chosen, limit = HostFilter(options.state or (), pattern, network), options.limit
    with (
        open_job(call.backend) as job,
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
    with open_job(call.backend) as job:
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
    with open_job(call.backend) as job:
        explanation = Fingerprints(call.settings).explain(job, call.options.url)
        note = ""
        if explanation.status == "queued" and not job.archive.is_running:
            note = " The crawl is not running."
        elif explanation.status == "never_seen" and (added := job.archive.inbox_size("urls")):
            note = f" The crawl has yet to take {plural(added, 'added URL')}."
        elif explanation.status == "fetched" and not explanation.attempts and job.log_gap:
            note = f" {job.log_gap}"

    def show() -> None:
        call.terminal.say(f"{explanation}.{note}")
        if explanation.attempts:
            call.terminal.write_all(["", log.HEADING, *map(log.line, explanation.attempts)])
        if explanation.found_via:
            call.terminal.write_all(["", *(f"found on {url}" for url in explanation.found_via)])

    call.answer(explained(explanation), show)


def tasks(call: Call) -> None:
    limit = call.options.limit
    with open_job(call.backend) as job:
        totals = task_totals(job.meta["counters"])
        found = list(islice(tasks_in(job, call.options.state), limit + 1 if limit else None))
    shown = found[: limit or None]

    def show() -> None:
        call.terminal.table(
            ("Task", "URL", "State", "Open", "Downloaded", "Cached", "Failed", "Stopped by"),
            [
                (
                    *(t.id, t.url, t.state.value, t.open),
                    *(t.downloaded, t.cache_hits, t.failed, t.stop_reason),
                )
                for t in shown
            ],
        )
        _note_more(call, len(found) > len(shown))

    none = f"No task matches. The job has {plural(totals.total, 'task')}."
    call.answer({"totals": totals, "tasks": [*map(task_facts, shown)]}, show if shown else none)


def _note_more(call: Call, has_more: bool) -> None:
    if has_more:
        call.terminal.say("There are more. --limit 0 shows all.", "dim")


def dashboard(call: Call) -> None:
    with open_job(call.backend):
        answers = Answers(call.backend, Fingerprints(call.settings))
    try:
        server = Dashboard(answers, call.options.port)
    except OSError as error:
        raise CommandError(
            f"Port {call.options.port} cannot be used ({error.strerror}). Choose one with --port."
        ) from None
    with server, suppress(KeyboardInterrupt):
        call.answer({"url": server.url}, f"The dashboard is at {server.url} until Ctrl-C.")
        sys.stdout.flush()
        server.serve_forever()
