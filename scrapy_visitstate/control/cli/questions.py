"""The sub-commands that only look."""

import sys
from contextlib import suppress
from itertools import islice

from ...common.masking import Unmasked
from ...common.text import plural
from ...tasks.progress import task_totals
from ..errors import CommandError
from ..job.answers import Fingerprints, explained, host_detail, task_facts, tasks_in
from ..job.hosts import find_hosts, read_host_pattern, read_network, read_search
from ..job.job import open_job
from ..job.status import read_status
from ..job.wording import note_on
from . import display, log
from .terminal import Call


def status(call: Call) -> None:
    with open_job(call.backend) as job:
        found = read_status(job)
    call.answer(found, lambda: display.show_status(call.terminal, found))


def hosts(call: Call) -> None:
    options, terminal = call.options, call.terminal
    network = read_network(options.address) if options.address else None
    search, port = read_search(options.search or "")
    if options.match:
        search = search._replace(pattern=read_host_pattern(options.match))
    search = search._replace(
        states=options.state or (), network=network or search.network, sort=options.sort
    )
    limit = options.limit
    with open_job(call.backend) as job, terminal.progress("Reading hosts") as advance:
        found = find_hosts(job, search, limit and limit + 1, port=port, advance=advance)
    queues = found[: limit or None]

    def show() -> None:
        display.show_queues(terminal, queues)
        _note_more(call, len(found) > len(queues))

    call.answer(queues, show if queues else "No host matches.")


def queue(call: Call) -> None:
    terminal, limit = call.terminal, call.options.limit
    with open_job(call.backend) as job:
        detail = host_detail(job, job.resolve(call.options.host), limit)

    def show() -> None:
        for snapshot in detail["queues"]:
            display.show_queue(terminal, snapshot)
            terminal.say()
        display.show_limits(terminal, detail["limits"])
        if requests := detail["requests"]:
            display.show_requests(terminal, requests)
            _note_more(call, detail["has_more"])

    call.answer(detail, show)


def why(call: Call) -> None:
    with open_job(call.backend) as job:
        explanation = Fingerprints(call.settings).explain(job, call.options.url)
        note = note_on(job, explanation)

    def show() -> None:
        call.terminal.say(f"{explanation}. {note}".strip())
        if explanation.attempts:
            call.terminal.write_all(["", log.HEADING, *map(log.line, explanation.attempts)])
        if explanation.found_via:
            call.terminal.write_all(["", *(f"found on {url}" for url in explanation.found_via)])

    call.answer(explained(explanation, note), show)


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
    # Here, so that the other sub-commands do not wait for prometheus-client to load.
    from ..dashboard.server import Dashboard, read_metrics_token
    from ..dashboard.views import Views

    with open_job(call.backend):
        views = Views(call.backend, Fingerprints(call.settings))
    try:
        server = Dashboard(views, call.options.port, read_metrics_token())
    except OSError as error:
        raise CommandError(
            f"Port {call.options.port} cannot be used ({error.strerror}). Choose one with --port."
        ) from None
    with server, suppress(KeyboardInterrupt):
        facts = {"url": Unmasked(server.url), "token": Unmasked(server.token)}
        call.answer(facts, Unmasked(f"The dashboard is at {server.url} until Ctrl-C."))
        sys.stdout.flush()
        server.serve_forever()
