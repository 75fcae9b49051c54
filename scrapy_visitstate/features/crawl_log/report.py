"""Sums up the crawl log. It keeps only the top of each list, so its memory does not grow."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from ...control.job.editor import at_once, complete
from ...control.job.job import Job
from ...control.job.status import ReportPart
from ...feature_list import feature_modules
from ...frontier.crawl_log import LogEntry, LogFilter, PageChange, cause_of
from ...frontier.outcomes import FAILED, Outcome
from ...frontier.status.history import linking_page
from ...stores.log_sums import Fetches, LogSums, LostPages

#: The timeline has about this many steps, or fewer.
STEPS = 60
_BROKEN = Outcome.HTTP_ERROR, Outcome.GIVEN_UP, Outcome.PURGED, Outcome.MALFORMED


@dataclass(frozen=True)
class Step:
    start: float
    succeeded: int
    failed: int
    #: Redirects, retries, and downloads such as robots.txt.
    other: int


@dataclass(frozen=True)
class HostLosses:
    host: str
    lost: int
    causes: dict[str, int]
    #: An example, for the commonest cause.
    detail: str | None


@dataclass(frozen=True)
class BrokenLink:
    url: str
    cause: str
    found_on: str | None


@dataclass(frozen=True)
class Redirect:
    url: str
    status: int | None
    target: str | None


@dataclass(frozen=True)
class Difference:
    url: str
    change: str | None


@dataclass(frozen=True)
class Traffic:
    """All that was sent to one host or address. Times are seconds, and gaps are between starts."""

    name: str
    fetches: int
    mean_duration: float
    longest_duration: float
    shortest_gap: float | None
    peak_per_second: int
    peak_per_minute: int


@dataclass(frozen=True)
class Report:
    job: str
    #: What the log lacks, or empty.
    note: str
    entries: int
    bytes: int
    #: Of requests, by how they have ended.
    outcomes: dict[str, int]
    statuses: dict[str, int]
    #: Of all responses, with those that were retried and those for robots.txt.
    responses: dict[str, int]
    content_types: dict[str, int]
    #: Of visits to recurring pages, by what they have found.
    changes: dict[str, int]
    #: The seconds that each step of the timeline lasts.
    step: float
    timeline: list[Step]
    losses: list[HostLosses]
    broken_links: list[BrokenLink]
    redirects: list[Redirect]
    #: The recurring pages that are new, changed or gone.
    differences: list[Difference]
    slowest_hosts: list[Traffic]
    hosts: list[Traffic]
    addresses: list[Traffic]
    #: The names of the lists that were cut at the limit.
    cut: list[str]
    parts: list[ReportPart]

    def as_data(self) -> dict[str, Any]:
        """Return the fields for JSON, with those of the features' parts among them."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        return {part.name: part.data for part in data.pop("parts")} | data


def read_report(job: Job, chosen: LogFilter, limit: int) -> Report:
    """Sum up the chosen entries. Each list has up to ``limit`` rows, or all if that is 0."""
    sums = job.archive.log_sums(chosen)
    room = limit + 1 if limit else None
    step = _step(job, chosen)
    totals = _Totals(sums, step)
    slowest, busiest = _Top(room, attrgetter("mean_duration")), _Top(room, _load)
    for traffic in map(_traffic, sums.fetches("host")):
        slowest.add(traffic)
        busiest.add(traffic)

    def ending_in(*outcomes: Outcome) -> Iterator[LogEntry]:
        wanted = tuple(each for each in outcomes if each in (chosen.outcomes or outcomes))
        entries = job.log(chosen._replace(outcomes=wanted, only_final=True)) if wanted else ()
        return islice(entries, room)

    def differing() -> Iterator[LogEntry]:
        wanted = tuple(
            each for each in chosen.changes or PageChange if each is not PageChange.UNCHANGED
        )
        has_any = any(totals.changes[each.value] for each in wanted)
        return islice(job.log(chosen._replace(changes=wanted)) if has_any else (), room)

    def linked_from(entry: LogEntry) -> str | None:
        return complete(linking_page(job.archive, at_once, entry))

    lists: dict[str, list[Any]] = {
        "losses": _Top(room, attrgetter("lost")).of(_losses(sums.losses())),
        "broken_links": [BrokenLink(e.url, e.cause, linked_from(e)) for e in ending_in(*_BROKEN)],
        "redirects": [Redirect(e.url, e.status, e.redirect) for e in ending_in(Outcome.REDIRECTED)],
        "differences": [Difference(entry.url, entry.change) for entry in differing()],
        "slowest_hosts": slowest.of(),
        "hosts": busiest.of(),
        "addresses": _Top(room, _load).of(map(_traffic, sums.fetches("address"))),
    }
    shown: dict[str, Any] = {name: found[: limit or None] for name, found in lists.items()}
    return Report(
        job=job.name,
        note=job.log_gap,
        entries=totals.entries,
        bytes=totals.bytes,
        outcomes=dict(totals.outcomes.most_common()),
        statuses=dict(sorted(totals.statuses.items())),
        responses=dict(sorted(totals.responses.items())),
        content_types=dict(totals.content_types.most_common(limit or None)),
        changes={each.value: totals.changes[each.value] for each in PageChange if totals.changes},
        step=step,
        timeline=totals.timeline(),
        cut=[name for name, found in lists.items() if 0 < limit < len(found)],
        parts=[
            module.report_part(job, chosen.host, limit)
            for module in feature_modules("command")
            if hasattr(module, "report_part")
        ],
        **shown,
    )


class _Totals:
    def __init__(self, sums: LogSums, step: float) -> None:
        self.entries = 0
        self.bytes = 0
        self.outcomes: Counter[str] = Counter()
        self.statuses: Counter[str] = Counter()
        self.responses: Counter[str] = Counter()
        self.content_types: Counter[str] = Counter()
        self.changes: Counter[str] = Counter()
        self._step = step
        self._steps: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for total in sums.totals(step):
            self.entries += total.entries
            self.bytes += total.bytes
            if total.outcome is Outcome.SUCCEEDED:
                self._steps[total.step]["succeeded"] += total.entries
            elif total.outcome in FAILED:
                self._steps[total.step]["failed"] += total.entries
            else:
                self._steps[total.step]["other"] += total.entries
            if total.change is not None:
                self.changes[total.change] += total.entries
            if total.final:
                self.outcomes[total.outcome.value] += total.entries
            if total.status is not None:
                self.responses[str(total.status)] += total.entries
            if total.final and total.status is not None:
                self.statuses[str(total.status)] += total.entries
                self.content_types[total.content_type or "none"] += total.entries

    def timeline(self) -> list[Step]:
        return [
            Step(number * self._step, counts["succeeded"], counts["failed"], counts["other"])
            for number, counts in sorted(self._steps.items())
        ]


class _Top:
    """Keeps the items that rank highest. Of those that tie, it keeps the first."""

    def __init__(self, room: int | None, rank: Callable[[Any], object]) -> None:
        self._room = room
        self._rank = rank
        self._heap: list[tuple[object, int, Any]] = []
        self._count = 0

    def add(self, item: object) -> None:
        self._count += 1
        push = heapq.heappushpop if len(self._heap) == self._room else heapq.heappush
        push(self._heap, (self._rank(item), -self._count, item))

    def of(self, more: Iterable[object] = ()) -> list[Any]:
        for item in more:
            self.add(item)
        return [item for *_, item in sorted(self._heap, reverse=True)]


def _step(job: Job, chosen: LogFilter) -> float:
    ends = [next(job.log(chosen, newest_first=flag, batch=1), None) for flag in (False, True)]
    starts = [entry.start for entry in ends if entry is not None] or [0.0]
    return float(max(1, round((max(starts) - min(starts)) / STEPS)))


def _losses(losses: Iterable[LostPages]) -> Iterator[HostLosses]:
    for host, group in groupby(losses, attrgetter("host")):
        ranked = sorted(group, key=attrgetter("requests"), reverse=True)
        causes: Counter[str] = Counter()
        for loss in ranked:
            causes[cause_of(loss.outcome, loss.status, loss.failure)] += loss.requests
        yield HostLosses(host, causes.total(), dict(causes), ranked[0].detail)


def _load(traffic: Traffic) -> tuple[int, int, int]:
    return traffic.peak_per_second, traffic.peak_per_minute, traffic.fetches


def _traffic(fetches: Fetches) -> Traffic:
    return Traffic(
        fetches.name,
        fetches.number,
        round(fetches.total_duration / fetches.number) / 1000,
        fetches.longest_duration / 1000,
        None if fetches.shortest_gap is None else fetches.shortest_gap / 1000,
        fetches.peak_per_second,
        fetches.peak_per_minute,
    )
