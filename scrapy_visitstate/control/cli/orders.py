"""The sub-commands that steer."""

import re
from collections.abc import Iterator
from itertools import islice

from ...common.origins import Target
from ...common.patterns import regex_of
from ...common.text import plural
from ...frontier.orders.catalog import (
    Delete,
    Forget,
    Freeze,
    KeepLimits,
    Prioritize,
    Purge,
    Revive,
    Snooze,
    StateOrder,
    Unfreeze,
    Wake,
)
from ...frontier.orders.executor import Order, OrderResult
from ...frontier.orders.pause import Pause
from ...frontier.states import QueueState
from ..errors import CommandError, Misuse
from ..job.answers import explained
from ..job.fingerprints import Fingerprints
from ..job.hosts import read_url_pattern
from ..job.job import Job, open_job
from ..job.rows import host_rows
from . import display
from .arguments import (
    DRY_RUN,
    ONLY_HOST,
    TIMEOUT,
    read_duration,
    read_priority,
    read_seconds,
    read_target,
    whole_number,
)
from .subcommand import Argument, Call, sub_command

#: The URLs that a dry run lists for people.
_EXAMPLES = 10
_TAKES_TURNS = " That priority counts only with VISITSTATE_PRIORITY_ACROSS_HOSTS."
_HOST = Argument("host", type=read_target, help="a host name, or an origin")


@sub_command("pause", "start no more requests on any host, until resume", arguments=[TIMEOUT])
def pause(call: Call) -> None:
    with open_job(call.backend) as job:
        result = give(call, job, Pause(None, is_on=True))
    call.answer(result, "The crawl is paused, in later runs too. Requests under way will end.")


@sub_command("resume", "undo a pause", arguments=[TIMEOUT])
def resume(call: Call) -> None:
    with open_job(call.backend) as job:
        result = give(call, job, Pause(None, is_on=False))
        note = "" if job.archive.is_running else " It is not running, so start it again."
    call.answer(result, f"The crawl is no longer paused.{note}")


@sub_command(
    "freeze", "fetch nothing more from a host, and keep its requests", arguments=[_HOST, TIMEOUT]
)
def freeze(call: Call) -> None:
    _steer(call, Freeze(call.options.host))


@sub_command("unfreeze", "undo a freeze", arguments=[_HOST, TIMEOUT])
def unfreeze(call: Call) -> None:
    _steer(call, Unfreeze(call.options.host))


@sub_command(
    "snooze",
    "leave a host alone for a time",
    arguments=[
        _HOST,
        Argument("seconds", metavar="TIME", type=read_duration, help="such as 90, 10m, 2h or 1d"),
        TIMEOUT,
    ],
)
def snooze(call: Call) -> None:
    with open_job(call.backend) as job:
        until = job.archive.clock() + call.options.seconds
    _steer(call, Snooze(call.options.host, until))


@sub_command("wake", "end a snooze or a backoff", arguments=[_HOST, TIMEOUT])
def wake(call: Call) -> None:
    _steer(call, Wake(call.options.host))


@sub_command(
    "purge", "refuse a host's queued and later requests", arguments=[_HOST, DRY_RUN, TIMEOUT]
)
def purge(call: Call) -> None:
    if call.options.dry_run:
        with open_job(call.backend) as job:
            _preview_purge(call, job, call.options.host)
    else:
        _steer(call, Purge(call.options.host))


@sub_command(
    "revive", "undo a purge, and queue the refused requests again", arguments=[_HOST, TIMEOUT]
)
def revive(call: Call) -> None:
    _steer(call, Revive(call.options.host))


@sub_command(
    "limit",
    "set a host's delay, concurrency or priority, for this run and later ones",
    arguments=[
        _HOST,
        Argument("--delay", metavar="TIME", type=read_seconds, help="such as 0, 0.5, 10 or 2m"),
        Argument("--concurrency", metavar="N", type=whole_number(1, 10_000)),
        Argument("--priority", metavar="N", type=read_priority, help="added to its requests' own"),
        Argument("--clear", action="store_true", help="go back to the settings"),
        TIMEOUT,
    ],
)
def limit(call: Call) -> None:
    options, host = call.options, call.options.host.host
    chosen = {
        "delay": options.delay,
        "concurrency": options.concurrency,
        "priority": options.priority,
    }
    limits = {name: value for name, value in chosen.items() if value is not None}
    if bool(limits) == options.clear:
        raise Misuse("Give any of --delay, --concurrency and --priority, or else --clear.")
    with open_job(call.backend) as job:
        if options.clear and not job.archive.has_host(host):
            job.known_queues(Target(host))
        give(call, job, KeepLimits(Target(host), limits))
    with open_job(call.backend) as job:
        kept, queues = job.host_record(host).kept_limits, job.queues(Target(host))
        note = _TAKES_TURNS if "priority" in kept and not job.setup.get("is_ranked") else ""
    wording = {
        "delay": "a delay of {:g} s",
        "concurrency": "a concurrency of {}",
        "priority": "a priority of {}",
    }
    words = " and ".join(text.format(kept[name]) for name, text in wording.items() if name in kept)
    call.answer(
        {"limits": kept, "queues": queues},
        f"{host} has {words or 'the limits of the settings'}.{note}",
    )


@sub_command(
    "delete",
    "drop the queued requests whose URLs match",
    arguments=[
        Argument("pattern", help="a whole URL, in which * stands for any text"),
        Argument("--regex", action="store_true", help="search with a regular expression"),
        ONLY_HOST,
        DRY_RUN,
        TIMEOUT,
    ],
)
def delete(call: Call) -> None:
    options = call.options
    if not options.pattern:
        raise Misuse("The pattern is empty. To delete all requests, write '*'.")
    pattern = options.pattern if options.regex else url_regex(options.pattern)
    try:
        re.compile(pattern)
    except re.error as error:
        raise Misuse(f"{pattern!r} is not a regular expression: {error}.") from None
    with open_job(call.backend) as job:
        if options.host is not None:
            job.known_queues(options.host)
        if options.dry_run:
            _preview_delete(call, job, pattern)
            return
        result = give(call, job, Delete(options.host, pattern))
    call.answer(result, f"Deleted {plural(result['deleted'], 'request')}.{_hint(call, result)}")


@sub_command(
    "forget",
    "make it as if a URL had never been seen",
    arguments=[Argument("url"), DRY_RUN, TIMEOUT],
)
def forget(call: Call) -> None:
    fingerprints = Fingerprints(call.settings)
    with open_job(call.backend) as job:
        url, fingerprint = fingerprints.of(job, call.options.url)
        if call.options.dry_run:
            found = fingerprints.explain(job, url)
            is_known = found.status != "never_seen"
            call.answer(
                {"dry_run": True, "forgotten": is_known, "why": explained(found)},
                f"{found} {'It would be forgotten' if is_known else 'Nothing would change'}.",
            )
            return
        result = give(call, job, Forget(None, fingerprint.hex()))
    call.answer(result, f"Forgot {url}." if result["forgotten"] else f"{url} had not been seen.")


@sub_command(
    "prioritize",
    "raise the priority of a queued URL",
    arguments=[Argument("url"), Argument("priority", type=read_priority), TIMEOUT],
)
def prioritize(call: Call) -> None:
    fingerprints, priority = Fingerprints(call.settings), call.options.priority
    with open_job(call.backend) as job:
        url, fingerprint = fingerprints.of(job, call.options.url)
        result = give(call, job, Prioritize(None, (fingerprint.hex(), priority)))
    text = f"{url} now has priority {priority}."
    if not result["raised"]:
        with open_job(call.backend) as job:
            found = fingerprints.explain(job, url)
        has_it = found.priority is not None
        text = f"{url} has that priority, or a higher one." if has_it else str(found)
    call.answer(result, text)


@sub_command(
    "reset",
    "empty a stopped job, so that its next run starts afresh",
    arguments=[Argument("--force", action="store_true", help="even if requests are still queued")],
)
def reset(call: Call) -> None:
    with open_job(call.backend) as job, call.terminal.progress("Resetting"):
        queued = job.meta["unfinished"]
        if queued and not (call.options.force or job.archive.is_running):
            left = plural(queued, "request")
            raise CommandError(f"The job still has {left}. To drop what is left, add --force.")
        if not job.archive.reset():
            raise CommandError("The crawl is running. Stop it, and then reset its job.")
    call.answer({"dropped": queued}, "The job is empty, and its next run starts afresh.")


@sub_command("compact", "give a stopped job's free space back")
def compact(call: Call) -> None:
    with open_job(call.backend) as job, call.terminal.progress("Compacting"):
        sizes = job.archive.compact()
    if sizes is None:
        raise CommandError("The crawl is running. Stop it, and then compact its job.")
    before, after = sizes
    result = {"bytes_before": before, "bytes_after": after}
    call.answer(
        result, f"The job took {before / 1e6:,.1f} MB, and now takes {after / 1e6:,.1f} MB."
    )


def give(call: Call, job: Job, order: Order) -> OrderResult:
    """Have the order carried out, with a progress bar meanwhile."""
    running = job.archive.is_running
    label = "Waiting for the crawl" if running else "Editing the job"
    total = job.meta["unfinished"] if not (running or order.target) else None
    with call.terminal.progress(label, total) as advance:
        return job.give(order, call.options.timeout, advance)


def _steer(call: Call, order: StateOrder) -> None:
    """Give an order for a host's state, and show the host's queues afterwards."""
    target = order.target
    with open_job(call.backend) as job:
        if not order.is_standing and not job.archive.has_host(target.host):
            job.known_queues(target)
        give(call, job, order)
    with open_job(call.backend) as job:  # The crawl may have started or stopped meanwhile.
        queues = host_rows(job, job.queues(target))
    result = {"queues": queues}
    unknown = f"The job has had nothing for {target}. The order holds for what comes."
    call.answer(result, (lambda: display.show_queues(call.terminal, queues)) if queues else unknown)


def _preview_purge(call: Call, job: Job, target: Target) -> None:
    queues = [queue for queue in job.queues(target) if queue.state is not QueueState.PURGED]
    count = sum(queue.queued for queue in queues)
    origins = ", ".join(queue.origin for queue in queues) or str(target)
    call.answer(
        {"dry_run": True, "refused": count, "queues": queues},
        f"Would purge {origins}, and refuse {plural(count, 'queued request')}.",
    )


def _preview_delete(call: Call, job: Job, pattern: str) -> None:
    matches, scope = Delete(None, pattern).matches, call.options.host
    with call.terminal.progress("Reading", None if scope else job.meta["unfinished"]) as advance:

        def urls() -> Iterator[str]:
            for batch in job.batches(scope):
                yield from (record.url for record in batch if matches(record))
                advance(len(batch))

        result = dry_run_result("deleted", urls())
    show_dry_run(
        call, result, f"delete {plural(result['deleted'], 'request')}", _hint(call, result)
    )


def dry_run_result(name: str, urls: Iterator[str]) -> OrderResult:
    """Count the URLs under this name, and keep the first as examples."""
    examples = list(islice(urls, _EXAMPLES))
    return {"dry_run": True, name: len(examples) + sum(1 for _ in urls), "examples": examples}


def show_dry_run(call: Call, result: OrderResult, what: str, hint: str = "") -> None:
    def show() -> None:
        examples = result["examples"]
        among = ", among them:" if len(examples) == _EXAMPLES else ":" if examples else "."
        call.terminal.say(f"Would {what}{among}{hint}")
        for url in examples:
            call.terminal.say(f"  {url}")

    call.answer(result, show)


def _hint(call: Call, result: OrderResult) -> str:
    return "" if result["deleted"] or call.options.regex else pattern_hint(call.options.pattern)


def pattern_hint(pattern: str | None) -> str:
    """Return a sentence on why a pattern may have matched nothing, or an empty text."""
    if not pattern or pattern.startswith(("*", "http")):
        return ""
    return f" A pattern must match the whole URL, as '*{pattern.rstrip('*')}*' would."


def url_regex(pattern: str) -> str:
    """Translate a pattern from the command line into the regular expression that an order takes."""
    return regex_of(read_url_pattern(pattern), has_masks=True)


COMMANDS = [
    pause,
    resume,
    freeze,
    unfreeze,
    snooze,
    wake,
    purge,
    revive,
    limit,
    delete,
    forget,
    prioritize,
    reset,
    compact,
]
