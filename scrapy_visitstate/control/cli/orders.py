"""The sub-commands that steer."""

import re
from collections.abc import Iterator
from itertools import islice

from ...common.origins import Target
from ...common.patterns import regex_of
from ...common.text import plural
from ...frontier.crawl_log import LogFilter
from ...frontier.orders.catalog import (
    STATE_ORDERS,
    Delete,
    Forget,
    KeepLimits,
    Prioritize,
    Retry,
    Revisit,
)
from ...frontier.orders.executor import Order, OrderResult
from ...frontier.orders.retry import failed_requests, retry_filter
from ...frontier.outcomes import Outcome
from ...frontier.records import URGENT
from ...frontier.states import QueueState
from ..errors import CommandError, Misuse
from ..job.answers import Fingerprints, explained
from ..job.editor import at_once, each
from ..job.hosts import read_url_pattern
from ..job.job import Job, open_job
from . import display
from .filters import log_filter, pattern_hint
from .terminal import Call

#: The URLs that a dry run lists for people.
_EXAMPLES = 10
_TAKES_TURNS = " That priority counts only with VISITSTATE_PRIORITY_ACROSS_HOSTS."


def steer(call: Call) -> None:
    name, target = call.options.command, call.options.host
    with open_job(call.backend) as job:
        if name == "purge" and call.options.dry_run:
            _preview_purge(call, job, target)
            return
        if not STATE_ORDERS[name].is_standing and not job.archive.has_host(target.host):
            job.known_queues(target)
        until = [job.archive.clock() + call.options.seconds] if "seconds" in call.options else []
        give(call, job, STATE_ORDERS[name](target, *until))
    with open_job(call.backend) as job:  # The crawl may have started or stopped meanwhile.
        queues = job.queues(target)
    result = {"queues": queues}
    unknown = f"The job has had nothing for {target}. The order holds for what comes."
    call.answer(result, (lambda: display.show_queues(call.terminal, queues)) if queues else unknown)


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
        note = _TAKES_TURNS * ("priority" in kept and not job.setup.get("is_ranked"))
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


def forget(call: Call) -> None:
    fingerprints = Fingerprints(call.settings)
    with open_job(call.backend) as job:
        url, fingerprint = fingerprints.of(job, call.options.url)
        if call.options.dry_run:
            found = fingerprints.explain(job, url)
            is_known = found.status != "never_seen"
            call.answer(
                {"dry_run": True, "forgotten": is_known, "why": explained(found)},
                f"{found}. {'It would be forgotten' if is_known else 'Nothing would change'}.",
            )
            return
        result = give(call, job, Forget(None, fingerprint.hex()))
    call.answer(result, f"Forgot {url}." if result["forgotten"] else f"{url} had not been seen.")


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
        text = f"{url} has that priority, or a higher one." if has_it else f"{found}."
    call.answer(result, text)


def retry(call: Call) -> None:
    with open_job(call.backend) as job:
        asked = log_filter(call.options, job)
        chosen, is_running = retry_filter(asked, job.archive.date()), job.archive.is_running
        if call.options.dry_run:
            _preview_retry(call, job, chosen)
            return
        result = give(call, job, Retry(None, chosen))
        when = "" if is_running or not result["retried"] else " The next run does the fetching."
        rows = [when, job.log_gap and f" {job.log_gap}"]
        if not result["retried"]:
            rows.append(pattern_hint(call.options.match))
        errors = asked._replace(outcomes=(Outcome.HTTP_ERROR,), only_final=True)
        if not (asked.outcomes or asked.statuses) and any(job.log(errors, batch=1)):
            rows.append(" To retry errors such as 404 too, add --outcome http_error.")
    call.answer(result, f"Queued {plural(result['retried'], 'request')} again.{''.join(rows)}")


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
            result = _dry_run("due", (page.url for page in pages if order.matches(page)))
            _show_dry_run(call, result, f"make {plural(result['due'], 'page')} due")
            return
        result, note = give(call, job, order), ""
        if not result["due"]:
            note = pattern_hint(options.match) or " Only pages that recur can be revisited."
        elif not job.archive.is_running:
            note = " The next run does the fetching."
    call.answer(result, f"Made {plural(result['due'], 'page')} due.{note}")


def reset(call: Call) -> None:
    with open_job(call.backend) as job, call.terminal.progress("Resetting"):
        queued = job.meta["unfinished"]
        if queued and not (call.options.force or job.archive.is_running):
            left = plural(queued, "request")
            raise CommandError(f"The job still has {left}. To drop what is left, add --force.")
        if not job.archive.reset():
            raise CommandError("The crawl is running. Stop it, and then reset its job.")
    call.answer({"dropped": queued}, "The job is empty, and its next run starts afresh.")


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
    running = job.archive.is_running
    label = "Waiting for the crawl" if running else "Editing the job"
    total = job.meta["unfinished"] if not (running or order.target) else None
    with call.terminal.progress(label, total) as advance:
        return job.give(order, call.options.timeout, advance)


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

        result = _dry_run("deleted", urls())
    _show_dry_run(
        call, result, f"delete {plural(result['deleted'], 'request')}", _hint(call, result)
    )


def _preview_retry(call: Call, job: Job, chosen: LogFilter) -> None:
    batches = each(failed_requests(job.archive, at_once, chosen))
    result = _dry_run("retried", (entry.url for batch in batches for entry, _ in batch))
    _show_dry_run(call, result, f"retry {plural(result['retried'], 'request')}")


def _dry_run(name: str, urls: Iterator[str]) -> OrderResult:
    examples = list(islice(urls, _EXAMPLES))
    return {"dry_run": True, name: len(examples) + sum(1 for _ in urls), "examples": examples}


def _show_dry_run(call: Call, result: OrderResult, what: str, hint: str = "") -> None:
    def show() -> None:
        examples = result["examples"]
        among = ", among them:" if len(examples) == _EXAMPLES else ":" if examples else "."
        call.terminal.say(f"Would {what}{among}{hint}")
        for url in examples:
            call.terminal.say(f"  {url}")

    call.answer(result, show)


def _hint(call: Call, result: OrderResult) -> str:
    return "" if result["deleted"] or call.options.regex else pattern_hint(call.options.pattern)


def url_regex(pattern: str) -> str:
    """Translate a pattern from the command line into the regular expression that an order takes."""
    return regex_of(read_url_pattern(pattern), has_masks=True)
