"""Which hosts and addresses bound a crawl's finish, and what would bring it nearer."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...common.origins import Target
from ...frontier.hosts.pace import Pace
from ...frontier.states import Wait
from ...frontier.status.snapshots import QueueSnapshot
from ...frontier.status.summary import (
    ADDRESS_OPTIONS,
    CORE,
    HOST_OPTIONS,
    Constraint,
    CrowdedAddress,
)
from .hosts import time_left, to_fetch
from .job import Job
from .limits import hints_of, source_of

BOUNDS = 5
#: A limit explains a time if it accounts for at least this share of it.
_MOST_OF = 0.5
_SLEEPS = (Wait.SNOOZE, Wait.BACKOFF, Wait.THROTTLED, Wait.LOGIN)
_WAITS = {wait.value: wait for wait in Wait}

_HOST_LIMITS = {wait.value for wait in HOST_OPTIONS}
_ADVICE = {
    Wait.HOST_DELAY: "Lower the delay in {}",
    Wait.HOST_REST: "Lower the rest in {}",
    Wait.HOST_CONCURRENCY: "Raise the concurrency in {}",
    Wait.ADDRESS_REST: "Lower the rest in {}",
    Wait.ADDRESS_CONCURRENCY: "Raise the concurrency in {}",
    Wait.CRAWL_DELAY: "The site asks for this pace in its robots.txt",
    Wait.BACKOFF: "The site is failing; once it works, end the wait with scrapy visitstate wake",
    Wait.THROTTLED: "The site has asked the crawl to wait",
    Wait.LEARNED: "The site has refused a faster pace, and is tried again now and then",
    Wait.LOGIN: "The site's login fails; scrapy visitstate hosts has the cause",
    Wait.SNOOZE: "End the snooze with scrapy visitstate wake",
    Wait.FREEZE: "End the freeze with scrapy visitstate unfreeze",
}
_FAILURES, _UNKNOWN = Constraint("its failures"), Constraint("not known yet")
_MORE_CORES = "Share the crawl among workers, to use more cores"


@dataclass(frozen=True, slots=True)
class Bound:
    """Something that the crawl cannot finish before."""

    #: "host", "address" or "crawl".
    kind: str
    name: str
    queued: int
    #: Fetches per second.
    rate: float | None
    seconds: float | None
    cause: str
    setting: str | None
    advice: str | None
    #: The pace that a host has learned, in words.
    learned: str = ""


class BottleneckFinder:
    def __init__(self, job: Job, summary: dict[str, Any]) -> None:
        self._job = job
        self._hints = hints_of(job)
        self._limit = Constraint(*summary["limit"]) if "limit" in summary else None
        self._addresses = [CrowdedAddress(*each) for each in summary.get("addresses", ())]

    def bounds(self, queues: Iterable[QueueSnapshot]) -> list[Bound]:
        """Return the slowest of these queues' hosts and of the crowded addresses."""
        by_host: defaultdict[str, list[QueueSnapshot]] = defaultdict(list)
        for queue in queues:
            if time_left(queue) is not None:
                by_host[queue.host].append(queue)
        slowest = heapq.nlargest(BOUNDS, by_host.values(), key=_host_time_left)
        found = [self._of_address(crowded) for crowded in self._addresses]
        found += [self._of_host(queues) for queues in slowest]
        return sorted(found, key=lambda bound: -(bound.seconds or 0.0))[:BOUNDS]

    def bottleneck(self, bounds: list[Bound], queued: int, rate: float | None) -> Bound | None:
        """Return the slowest host or address, unless the crawl as a whole is far slower."""
        if not queued:
            return None
        overall = queued / rate if rate else None
        if bounds and (bounds[0].seconds or 0.0) >= _MOST_OF * (overall or 0.0):
            return bounds[0]
        if self._limit is None or self._limit.cause in ("nothing", Wait.FREEZE.value):
            return bounds[0] if bounds else None
        if bounds and bounds[0].cause == _FAILURES.cause and self._limit.cause in _HOST_LIMITS:
            return bounds[0]  # More requests for a failing site would not help.
        cause, setting = self._limit
        return Bound(
            "crawl", "all hosts", queued, rate, overall, cause, setting, _advice(self._limit)
        )

    def _of_address(self, crowded: CrowdedAddress) -> Bound:
        address, _, queued, rate, wait = crowded
        limit = Constraint(Wait(wait).value, self._hints.setting(Wait(wait), address=address))
        return Bound(
            "address",
            address,
            queued,
            rate,
            queued / rate,
            limit.cause,
            limit.setting,
            _advice(limit),
        )

    def _of_host(self, queues: list[QueueSnapshot]) -> Bound:
        first, seconds = max(queues, key=to_fetch), _host_time_left(queues)
        limit = self._limit_of(first, seconds)
        queued = _to_fetch(queues)
        return Bound(
            "host",
            first.host,
            queued,
            first.rate,
            seconds,
            limit.cause,
            limit.setting,
            _advice(limit),
            first.learned,
        )

    def _limit_of(self, queue: QueueSnapshot, seconds: float) -> Constraint:
        """Name what slows a host. Its limits decide, since its wait changes by the moment."""
        saved = self._job.host_record(queue.host)
        wait = _WAITS.get(queue.waits_for or "", Wait.NOTHING)
        interval, pace = (saved.display.pace or Pace(0.0, 1, 0.0)).slowest
        crowded = {each.address: Wait(each.wait) for each in self._addresses}
        overall = self._limit or _UNKNOWN
        if wait in _SLEEPS and (queue.broken or (queue.due_in or 0.0) >= _MOST_OF * seconds):
            pass
        elif pace is Wait.LEARNED and interval * (queue.rate or 0.0) >= _MOST_OF:
            wait = pace
        elif queue.condition in ("banned", "broken", "throttled", "failing"):
            return _FAILURES
        elif interval * (queue.rate or 0.0) >= _MOST_OF:
            wait = pace
        elif queue.learned_concurrency or wait is Wait.LEARNED:
            wait = Wait.LEARNED
        elif overall.cause == CORE:
            return overall
        elif queue.address in crowded:
            wait = crowded[queue.address]
        elif overall.setting and _WAITS.get(overall.cause) in (None, Wait.TURN, Wait.LOOKUP):
            return overall
        elif queue.learned:  # It has refused a faster pace, even if it is slower than that now.
            wait = Wait.LEARNED
        elif wait not in (*ADDRESS_OPTIONS, Wait.HOST_REST, Wait.HOST_CONCURRENCY):
            if _WAITS.get(overall.cause) in (None, Wait.NOTHING, Wait.FREEZE):
                return _UNKNOWN
            is_resting = overall.cause == Wait.HOST_REST.value  # A rest by factor is in no pace.
            wait = Wait.HOST_REST if is_resting else Wait.HOST_CONCURRENCY
        return Constraint(wait.value, source_of(self._job, saved, queue, wait))


def candidates(job: Job, summary: dict[str, Any]) -> list[Target]:
    """Return the hosts with the longest queues, and those that the crawl has found slow."""
    names = {*job.archive.longest_queues(100), *summary.get("slow_hosts", ())}
    return [Target(name) for name in sorted(names)]


def _to_fetch(queues: list[QueueSnapshot]) -> int:
    """Count what a host's origins have to fetch, within the budget that they share."""
    total, left = sum(map(to_fetch, queues)), queues[0].pages_left
    return total if left is None else min(total, left)


def _host_time_left(queues: list[QueueSnapshot]) -> float:
    """Return how long a host's origins will take, at the rate that they share."""
    wait = max(queue.due_in or 0.0 for queue in queues)
    return wait + (_to_fetch(queues) - 1) / (queues[0].rate or 1.0)


def _advice(limit: Constraint) -> str | None:
    cause, setting = limit
    if cause == CORE:
        return _MORE_CORES
    if limit == _FAILURES:
        return "Most of its requests fail; scrapy visitstate log has the causes"
    advice = _ADVICE.get(_WAITS.get(cause, Wait.NOTHING))
    if advice is None or setting == "AUTOTHROTTLE_TARGET_CONCURRENCY":
        return setting and f"Raise {setting}"
    return advice.format(setting)
