"""Puts answers in words and tables, for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...common.text import duration, plural
from ...frontier.crawl_log import LogEntry
from ..job import wording
from ..job.job import WorkerStatus
from ..job.limits import HostLimit
from ..job.rows import HostRow
from ..job.status import Status
from .terminal import Cell, Terminal, local_time

LOG_HEADING = f"{'Start':19}  {'Outcome':18}  Status  {'Seconds':>7}  {'Bytes':>9}  URL"


def show_status(terminal: Terminal, status: Status) -> None:
    hosts = counts_in_words(status.conditions)
    if status.hosts_are_estimated:
        hosts = f"about {hosts}"
    requests = {
        "under way": status.under_way,
        "in frozen queues": status.frozen,
        "to be refused": status.to_be_refused,
    }
    rate, bottleneck = status.pages_per_second, status.bottleneck
    when = "" if status.condition == "running" else " when it last ran"
    terminal.facts(
        [
            ("Job", status.jobdir + (f" (spider {status.spider})" if status.spider else "")),
            ("State", f"{wording.state_of(status)} (run {status.run})"),
            (
                "Requests",
                ", ".join(filter(None, [f"{status.queued:,} queued", counts_in_words(requests)])),
            ),
            ("Outcomes", counts_in_words(status.outcomes)),
            ("Failed", plural(status.failed, "request") if status.failed else None),
            ("Speed", None if rate is None else f"{_rate(rate)} pages/s{when}"),
            ("Hosts", hosts),
            *((part.heading, part.text) for part in status.parts),
            ("Inbox", _inbox(status)),
            ("Finish", _finish(status)),
            (
                "Limited by",
                f"{wording.cause_of_bound(bottleneck)}, on {bottleneck.name}"
                if bottleneck
                else None,
            ),
            ("To go faster", bottleneck.advice if bottleneck else None),
        ]
    )
    if status.workers:
        terminal.say()
        _show_workers(terminal, status.workers)
    if status.bounds:
        terminal.say()
        terminal.table(
            ("Slowest to finish", "Queued", "Pages/s", "Needs", "Limited by"),
            [
                (
                    bound.name if bound.kind == "host" else f"address {bound.name}",
                    bound.queued,
                    _rate(bound.rate),
                    _time(bound.seconds),
                    wording.cause_of_bound(bound),
                )
                for bound in status.bounds
            ],
        )


def show_queues(terminal: Terminal, queues: Sequence[HostRow]) -> None:
    terminal.table(
        ("Origin", "State", "Next try", "Queued", "Pages", "Failed tries", "Pages/s"),
        [
            (
                queue.origin,
                queue.condition,
                queue.next_try,
                queue.queued,
                queue.pages,
                queue.failures or None,
                _rate(queue.rate),
            )
            for queue in queues
        ],
    )
    # They are too long for a column.
    if reasons := [(queue.origin, queue.cause) for queue in queues if queue.cause]:
        terminal.say()
        terminal.table(("Origin", "Reason"), reasons)
    if learned := [(queue.origin, queue.learned) for queue in queues if queue.learned]:
        terminal.say()
        terminal.table(("Origin", "Learned pace"), learned)


def show_queue(terminal: Terminal, queue: HostRow) -> None:
    facts: list[tuple[str, Cell]] = [
        ("Origin", queue.origin),
        ("State", queue.condition),
        ("Next try", queue.next_try),
        ("Reason", queue.cause),
        ("Queued", queue.queued),
        ("Set aside", queue.set_aside or None),
        ("Revisits", queue.revisits or None),
        *(("Under way", url) for url in queue.in_process),
        ("Responses", queue.responses),
        ("Failed tries", queue.failures or None),
        ("Address", queue.address),
        ("Pages/s", _rate(queue.rate)),
    ]
    terminal.facts(facts)


def show_limits(terminal: Terminal, limits: Sequence[HostLimit]) -> None:
    if limits:
        terminal.table(("Limit", "Value", "From"), [(e.name, e.value, e.source) for e in limits])
        terminal.say()


def show_requests(terminal: Terminal, requests: Sequence[Mapping[str, Any]]) -> None:
    terminal.table(
        ("Next requests", "Priority", "Due in", "Failures"),
        [(r["url"], r["priority"], _time(r["due_in"]), ", ".join(r["failures"])) for r in requests],
    )


def log_line(entry: LogEntry) -> str:
    """Return an entry of the crawl log as a line under ``LOG_HEADING``."""
    seconds = "" if entry.duration is None else f"{entry.duration:.3f}"
    size = "" if entry.bytes is None else f"{entry.bytes:,}"
    method = "" if entry.method in ("GET", None) else f"{entry.method} "
    remarks = [
        entry.change,
        entry.redirect and f"to {entry.redirect}",
        entry.detail or entry.failure,
        (entry.attempt or 0) > 1 and f"attempt {entry.attempt}",
    ]
    remark = "; ".join(each for each in remarks if each)
    tail = f"  ({remark})" if remark else ""
    return (
        f"{local_time(entry.start)}  {entry.outcome.value:18}  {entry.status or '':>6}  "
        f"{seconds:>7}  {size:>9}  {method}{entry.url}{tail}"
    )


def _show_workers(terminal: Terminal, workers: Sequence[WorkerStatus]) -> None:
    terminal.table(
        ("Worker", "State", "Up for", "Last heard", "Addresses", "Under way", "Fetched"),
        [
            (
                each.name,
                each.state,
                duration(each.age),
                f"{duration(each.silence)} ago",
                each.addresses,
                each.under_way,
                each.fetched,
            )
            for each in workers
        ],
    )


def _finish(status: Status) -> str:
    note = wording.finish_remark(status)
    if status.finish_in is not None:
        joint = " " if note.startswith("after") else ", "
        return f"in about {duration(status.finish_in)}{joint}{note}"
    if note or not status.queued:
        return note
    return wording.without_bottleneck(status)


def _inbox(status: Status) -> str:
    waiting = (("URL", status.urls_in_inbox), ("order", status.orders_in_inbox))
    return ", ".join(plural(count, noun) for noun, count in waiting if count)


def counts_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else duration(seconds)


def _rate(rate: float | None) -> str | None:
    if rate is None:
        return None
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
