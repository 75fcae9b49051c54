"""Sums up the hosts that are in memory, from a sample of bounded size."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ..frontier import Frontier
from ..hosts.limiters import WorkbenchEntry
from ..hosts.visit_state import Host, Wait
from ..states import QueueState
from .hints import ADDRESS_OPTIONS, SettingHints
from .live import standing

#: How many of the slowest hosts and addresses are named.
SLOWEST = 10
#: How many of the hosts that share a wait are asked for the setting behind it.
_WITNESSES = 15


class Constraint(NamedTuple):
    """What holds a crawl back."""

    cause: str
    setting: str | None = None

    def __str__(self) -> str:
        is_named = self.setting in (None, self.cause)
        return self.cause if is_named else f"{self.cause} ({self.setting})"


class CrowdedAddress(NamedTuple):
    """An address whose own limits keep hosts waiting."""

    address: str
    hosts: int
    queued: int
    #: Fetches per second.
    rate: float
    wait: Wait


class CrawlSummary:
    def __init__(self, frontier: Frontier, sample: int) -> None:
        now, hosts = frontier.clock(), frontier.cache.hosts
        self._stride = len(hosts) // sample + 1
        self.is_estimate = self._stride > 1
        self.states: Counter[QueueState] = Counter()
        self._waiting: defaultdict[Wait, list[Host]] = defaultdict(list)
        self._queued: Counter[Host] = Counter()
        for host in list(islice(hosts.values(), 0, None, self._stride)):
            for visit in host.visits.values():
                state, wait, _ = standing(visit, frontier.workbench, now)
                self.states[state] += self._stride
                if wait is not Wait.NOTHING and visit.lanes:
                    self._waiting[wait].append(host)
                if visit.lanes and not (visit.purged or visit.orders.frozen):
                    self._queued[host] += sum(map(len, visit.lanes.values()))

    def commonest_wait(self, hints: SettingHints) -> Constraint | None:
        # Frozen queues hold nothing else back.
        waits = [wait for wait in self._waiting if wait is not Wait.FREEZE] or self._waiting
        if not waits:
            return None
        wait = max(waits, key=lambda wait: len(self._waiting[wait]))
        witnesses = self._waiting[wait][:_WITNESSES]
        settings = Counter(hints.setting(wait, host.name, host.address) for host in witnesses)
        return Constraint(wait.value, settings.most_common(1)[0][0])

    def slow_hosts(self) -> list[str]:
        def time_left(host: Host) -> float:
            return self._queued[host] * max(host.interval, host.limiter.delay, host.crawl_delay)

        return [host.name for host in heapq.nlargest(SLOWEST, self._queued, key=time_left)]

    def crowded_addresses(self) -> list[CrowdedAddress]:
        waits = {host.entry: w for w in ADDRESS_OPTIONS for host in self._waiting.get(w, ())}
        tenants: defaultdict[WorkbenchEntry, list[Host]] = defaultdict(list)
        for host in self._queued:
            if host.entry is not None and host.entry in waits:
                tenants[host.entry].append(host)
        found = filter(None, (self._address(e, hosts, waits[e]) for e, hosts in tenants.items()))
        return heapq.nlargest(SLOWEST, found, key=lambda each: each.queued / each.rate)

    def _address(
        self, entry: WorkbenchEntry, hosts: list[Host], wait: Wait
    ) -> CrowdedAddress | None:
        scale = min(self._stride, entry.users / len(hosts))
        measured = scale * sum(1 / host.interval for host in hosts if host.interval)
        least_interval = max(entry.limits.rest / entry.concurrency, entry.delay)
        rates = [rate for rate in (measured, least_interval and 1 / least_interval) if rate]
        if not rates:
            return None
        queued = round(scale * sum(self._queued[host] for host in hosts))
        # While its slots are taken it shows as full, even if they spend most of their time at rest.
        if least_interval * min(rates) > 0.5:
            wait = Wait.ADDRESS_REST
        return CrowdedAddress(entry.key, round(scale * len(hosts)), queued, min(rates), wait)


#: The book in which a crawl tells those outside it how it is set up, and how it is doing.
SUMMARY_TABLE = "bulletin"
POINTS = 150
RECENT_STEP = 2.0


class Point(NamedTuple):
    """``fetched`` is a running total, so points can be dropped without falsifying a rate."""

    time: float
    fetched: int
    queued: int


class ProgressHistory:
    def __init__(self, first: Point) -> None:
        self._recent = deque([first], POINTS)
        self._whole = [first]
        self._step = RECENT_STEP
        self._last = first

    def add(self, point: Point) -> None:
        self._last = point
        if point.time - self._recent[-1].time >= RECENT_STEP:
            self._recent.append(point)
        if point.time - self._whole[-1].time >= self._step:
            self._whole.append(point)
            if len(self._whole) > POINTS:
                self._whole, self._step = self._whole[::2], 2 * self._step

    def points(self) -> list[Point]:
        """The whole run, with its last minutes in more detail."""
        return sorted({*self._whole, *self._recent, self._last})


def recent_rate(points: Sequence[Point], window: float) -> float | None:
    """Pages per second over at least the window, or over all the points if they span less."""
    if not points:
        return None
    last = points[-1]
    first = next((p for p in reversed(points) if p.time <= last.time - window), points[0])
    span = last.time - first.time
    return (last.fetched - first.fetched) / span if span > 0 else None
