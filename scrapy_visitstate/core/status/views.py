"""Immutable answers to questions about a crawl."""

from __future__ import annotations

from dataclasses import dataclass

from ..states import QueueState


@dataclass(frozen=True, slots=True)
class QueueSnapshot:
    """One visit state at one moment. Times are seconds from that moment."""

    origin: str
    host: str
    state: QueueState
    #: What holds its next request back, or None.
    waits_for: str | None
    #: How long that wait has left, or None if it ends with an event.
    due_in: float | None
    #: Why it is broken, frozen or purged, or empty.
    reason: str
    broken: bool
    queued: int
    in_memory: int
    set_aside: int
    #: Recurring pages that are not due. They do not count as queued.
    revisits: int
    #: The URLs that have been handed out and whose callbacks have not ended.
    in_process: tuple[str, ...]
    last_queued: str | None
    last_dequeued: str | None
    responses: int
    failures: int
    #: The rest are its host's. None is not known yet.
    address: str | None
    delay: float | None
    concurrency: int | None
    pages: int
    #: Fetches per second, as a moving average.
    rate: float | None


@dataclass(frozen=True, slots=True)
class RevisitSnapshot:
    """One recurring page at one moment. Times are seconds from that moment."""

    interval: float
    due_in: float
    #: None if it has not answered yet, or has not been seen to change.
    since_visit: float | None
    since_change: float | None
    visits: int
    changes: int
    fetches_per_day: float

    def __str__(self) -> str:
        change = "no change seen"
        if self.since_change is not None:
            change = f"last changed {duration(self.since_change)} ago"
        return (
            f"revisited every {duration(self.interval)} "
            f"({self.fetches_per_day:,.2f} fetches a day), {change}, "
            f"next visit in {duration(self.due_in)}"
        )


@dataclass(frozen=True, slots=True)
class Explanation:
    """What a URL waits for, or what became of it. ``str()`` puts it in words."""

    url: str
    status: str
    detail: str = ""
    #: 1 for the next request to leave its queue.
    position: int | None = None
    waits_for: str | None = None
    #: An estimate, in seconds.
    due_in: float | None = None
    #: The kinds of failure that the attempts of a queued request have met.
    failures: tuple[str, ...] = ()
    queue: QueueSnapshot | None = None
    revisit: RevisitSnapshot | None = None

    def __str__(self) -> str:
        parts = [self.status.replace("_", " ") + (f": {self.detail}" if self.detail else "")]
        if self.position is not None:
            parts.append(f"at about position {self.position}")
        if self.failures:
            parts.append(f"after these failures: {', '.join(self.failures)}")
        if self.waits_for:
            parts.append(f"held back by {self.waits_for}")
        if self.due_in is not None:
            parts.append(f"due in about {duration(self.due_in)}")
        recurs = f"; {self.revisit}" if self.revisit else ""
        return f"{self.url} is {', '.join(parts)}{recurs}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
