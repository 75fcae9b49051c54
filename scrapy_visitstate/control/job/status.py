"""How a crawl is doing, at a cost that hardly grows with its size."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from random import Random
from typing import Any

from ...common.origins import Target
from ...feature_list import feature_modules
from ...frontier.crawl_log import LogFilter
from ...frontier.outcomes import FAILED, FETCHED, REPLACED, Outcome
from ...frontier.states import QueueState
from ...frontier.status.live import CONDITIONS, TROUBLES
from ...frontier.status.snapshots import QueueSnapshot
from ...frontier.status.summary import PAUSE, Point, recent_rate
from .bottleneck import BottleneckFinder, Bound, candidates
from .hosts import to_fetch
from .job import Job, WorkerStatus
from .limits import domain_pages_left

#: With more queues than this, the states of those on disk are estimated.
SAMPLE = 600
RATE_WINDOW = 30.0
#: A request that has ended in one of these may be queued again.
_UNDONE = (*FAILED, Outcome.TRAP, Outcome.EXCLUDED)


@dataclass(frozen=True, slots=True)
class StatusPart:
    """What a feature adds to the status, through ``status_part`` in its ``command.py``."""

    heading: str
    #: If it is empty, the line is left out.
    text: str
    #: The fields for JSON, which go beside those of ``Status``.
    data: dict[str, Any]
    #: The queued requests that may well never be fetched, and what to do if most are such.
    doubtful: int = 0
    advice: str = ""


@dataclass(frozen=True, slots=True)
class ReportPart:
    """A feature's table in the report, through ``report_part`` in its ``command.py``."""

    #: Its field in JSON, and that field's value.
    name: str
    data: Any
    title: str
    headings: tuple[str, ...]
    rows: Sequence[tuple[Any, ...]]
    is_cut: bool


@dataclass(frozen=True, slots=True)
class Status:
    #: For a shared crawl, its name and database.
    jobdir: str
    spider: str | None
    #: "running", "stopped" or "crashed".
    state: str
    #: The state, or "unresponsive" if it is running but has been silent for long.
    condition: str
    #: Seconds since a running crawl last showed that it is alive.
    silence: float
    finish_reason: str | None
    run: int
    #: Whether an order has paused it. That holds for later runs too.
    is_paused: bool
    #: Seconds since it crashed, or else since the last commit. A crawl that only waits makes none.
    age: float
    queued: int
    under_way: int
    #: Of the queued requests, those in frozen queues.
    frozen: int
    #: Of the queued requests, about how many a budget or a purge will refuse.
    to_be_refused: int
    #: How many responses have gone to the spider, whatever came of them.
    fetched: int
    #: How many requests have ended in each ``Outcome``, less those that were queued again since.
    outcomes: dict[str, int]
    #: Of those, how many have failed.
    failed: int
    #: How many attempts and refusals have ever had each ``Outcome``.
    attempts: dict[str, int]
    pages_per_second: float | None
    #: How many hosts are in each of the ``CONDITIONS``.
    conditions: dict[str, int]
    hosts_are_estimated: bool
    #: Seconds of crawling that the queued requests need, with no links that they bring.
    finish_in: float | None
    bottleneck: Bound | None
    bounds: list[Bound]
    dormant: int
    urls_in_inbox: int
    orders_in_inbox: int
    #: Empty unless the crawl is shared.
    workers: list[WorkerStatus]
    parts: list[StatusPart]

    def as_data(self) -> dict[str, Any]:
        """Return the fields for JSON, with those of the features' parts among them."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        for part in data.pop("parts"):
            data.update(part.data)
        return data


def read_status(job: Job) -> Status:
    archive, meta = job.archive, job.meta
    running, counters = archive.is_running, Counter(meta["counters"])
    summary = job.summary
    under_way = summary.get("under_way", 0) if running else 0
    queued = max(0, meta["unfinished"] - counters["dormant"] - under_way)
    rate = recent_rate(history(job), RATE_WINDOW)

    hosts = _Hosts(job)
    frozen = min(queued, hosts.frozen_requests())
    finder = BottleneckFinder(job, summary)
    slow = hosts.likely_slow(summary) if queued > frozen else []
    refused = min(
        queued - frozen, sum(q.queued - to_fetch(q) for q in slow if q.condition != "frozen")
    )
    bounds = finder.bounds(slow)
    bottleneck = finder.bottleneck(bounds, queued - frozen - refused, rate)
    parts = [
        module.status_part(job)
        for module in feature_modules("command")
        if hasattr(module, "status_part")
    ]
    if job.is_paused and queued:
        advice = f"To go on, run {job.command('resume')}"
        bottleneck = Bound("crawl", "all hosts", queued, rate, None, PAUSE, None, advice)
        bounds = []
    elif doubt := next((part for part in parts if 0 < queued < 2 * part.doubtful), None):
        # No time can be told, and more speed would only be wasted.
        cause = "URLs that bring nothing new"
        bottleneck = Bound("crawl", "all hosts", queued, rate, None, cause, None, doubt.advice)
        bounds = []
    attempts = _attempts(counters)
    outcomes = _standing(job, attempts)
    age = archive.clock() - meta["clock"][0]
    if job.condition == "crashed":
        age = min(age, archive.silence())
    return Status(
        jobdir=job.name,
        spider=job.setup.get("spider"),
        state="running" if running else "crashed" if meta["running"] else "stopped",
        condition=job.condition,
        silence=job.silence,
        finish_reason=summary.get("reason"),
        run=meta["run"],
        is_paused=job.is_paused,
        age=max(0.0, age),
        queued=queued,
        under_way=under_way,
        frozen=frozen,
        to_be_refused=refused,
        fetched=counters[FETCHED],
        outcomes=outcomes,
        failed=sum(outcomes.get(each.value, 0) for each in FAILED),
        attempts=attempts,
        pages_per_second=rate,
        conditions=hosts.conditions(summary),
        hosts_are_estimated=hosts.is_sample or bool(running and summary.get("is_estimate")),
        finish_in=bottleneck.seconds if bottleneck else None,
        bottleneck=bottleneck,
        bounds=bounds,
        dormant=counters["dormant"],
        urls_in_inbox=job.archive.inbox_size("urls"),
        orders_in_inbox=job.archive.inbox_size("orders"),
        workers=job.workers(),
        parts=parts,
    )


def history(job: Job) -> list[Point]:
    """Return the last run's progress, up to now if it is still going."""
    points = [Point(*point) for point in job.summary.get("history", ())]
    now = job.archive.clock()
    if points and job.archive.is_running and now > points[-1].time + 3:
        points.append(points[-1]._replace(time=now))
    return points


def _standing(job: Job, attempts: dict[str, int]) -> dict[str, int]:
    """Take from the log the outcomes that a retry can undo, if the log has them all."""
    if job.log_gap or attempts.keys().isdisjoint(_UNDONE):
        return attempts
    found = job.archive.log_sums(LogFilter()).endings(_UNDONE)
    counts = {
        each: found.get(each, 0) if each in _UNDONE else attempts.get(each) for each in Outcome
    }
    return {outcome.value: count for outcome, count in counts.items() if count}


def _attempts(counters: Counter[str]) -> dict[str, int]:
    """Count the outcomes, without those that nothing has had."""
    counts = {}
    for outcome in Outcome:
        count = counters[f"outcomes/{outcome}"]
        if outcome.status not in (FETCHED, REPLACED):
            # The store also counts what ends outside a crawl, such as a request lost in a copy.
            count = max(count, counters[outcome.status])
        if count:
            counts[outcome.value] = count
    return counts


class _Hosts:
    """Takes a census of a bounded number of hosts, each once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._queues = cache(job.listed)
        total = job.archive.count_queues()
        self.is_sample = total > SAMPLE
        self._scale = max(1.0, total / SAMPLE)
        # The same sample each time, or the figures of an unchanged job would vary.
        ids = Random(0).sample(range(1, total + 1), min(total, SAMPLE))
        self._sample = job.archive.hosts_of_queues(ids)

    def conditions(self, summary: dict[str, Any]) -> dict[str, int]:
        """Count the hosts in each condition, or estimate that from the sample."""
        archive = self._job.archive
        # The hosts in a crawl's memory are few among many, so the crawl counts those itself.
        from_summary = self.is_sample and archive.is_running and "conditions" in summary
        counts = defaultdict[str, float](float, summary["conditions"] if from_summary else {})
        for host, share, is_claimed in self._sample:
            if not (from_summary and is_claimed):
                for queue in self._queues(Target(host)):
                    counts[queue.condition] += self._scale * share
        if self.is_sample:
            counts.update({trouble: archive.count_troubled(trouble) for trouble in TROUBLES})
        return {condition: round(counts[condition]) for condition in CONDITIONS}

    def frozen_requests(self) -> int:
        archive = self._job.archive
        names = archive.newest_troubled("frozen", SAMPLE)
        scale = archive.count_troubled("frozen") / max(1, len(names))
        queues = (queue for name in names for queue in self._queues(Target(name)))
        return round(scale * sum(q.queued for q in queues if q.state is QueueState.FROZEN))

    def likely_slow(self, summary: dict[str, Any]) -> list[QueueSnapshot]:
        targets = set(candidates(self._job, summary))
        targets.update(Target(name) for name, _, _ in self._sample)
        queues = [queue for target in sorted(targets) for queue in self._queues(target)]
        return [self._within_domain_budget(queue) for queue in queues]

    def _within_domain_budget(self, queue: QueueSnapshot) -> QueueSnapshot:
        if not queue.queued:
            return queue
        left = domain_pages_left(self._job, self._job.host_record(queue.host))
        limits = [each for each in (left, queue.pages_left) if each is not None]
        return replace(queue, pages_left=min(limits, default=None))
