"""The sub-commands that only look."""

from ..job.answers import explained, host_detail
from ..job.fingerprints import Fingerprints
from ..job.hosts import SORTS, STATES, find_hosts, read_host_pattern, read_network, read_search
from ..job.job import open_job
from ..job.remedies import remark_on
from ..job.status import read_status
from . import display
from .arguments import LIMIT
from .dashboard import dashboard
from .subcommand import Argument, Call, sub_command


@sub_command("status", "show how the crawl is doing, and what bounds its finish")
def status(call: Call) -> None:
    with open_job(call.backend) as job:
        found = read_status(job)
    call.answer(found.as_data(), lambda: display.show_status(call.terminal, found))


@sub_command(
    "hosts",
    "list the hosts",
    arguments=[
        Argument("search", nargs="?", help="part of a name, perhaps with a port, or an address"),
        Argument("--state", action="append", choices=STATES, help="may be repeated"),
        Argument("--match", metavar="PATTERN", help="a host name, such as '*.example.org'"),
        Argument("--address", type=str.strip, help="an IP address or a range"),
        Argument("--sort", choices=SORTS, default="queued", help="default: queued"),
        LIMIT,
    ],
)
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
        if len(found) > len(queues):
            terminal.say_there_are_more()

    call.answer(queues, show if queues else "No host matches.")


@sub_command(
    "queue",
    "show a host's queues and their first requests",
    arguments=[Argument("host", help="a host name, perhaps with a port, or an origin"), LIMIT],
)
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
            if detail["has_more"]:
                terminal.say_there_are_more()

    call.answer(detail, show)


@sub_command("why", "say what a URL waits for, or what became of it", arguments=[Argument("url")])
def why(call: Call) -> None:
    with open_job(call.backend) as job:
        explanation = Fingerprints(call.settings).explain(job, call.options.url)
        note = remark_on(job, explanation)

    def show() -> None:
        call.terminal.say(f"{explanation} {note}".strip())
        if explanation.attempts:
            call.terminal.write_all(["", display.LOG_HEADING])
            call.terminal.write_all(map(display.log_line, explanation.attempts))
        if explanation.found_via:
            call.terminal.write_all(["", *(f"found on {url}" for url in explanation.found_via)])

    call.answer(explained(explanation, note), show)


COMMANDS = [status, hosts, queue, why, dashboard]
