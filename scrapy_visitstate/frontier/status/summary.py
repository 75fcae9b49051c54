"""Sums a crawl up: its hosts' states, the settings behind their waits, and its progress."""

import heapq
import ipaddress
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from ...common.patterns import matches
from ..hosts.learning import LearnedRate
from ..hosts.pace import Pace
from ..hosts.visit_state import Host, WorkbenchEntry
from ..states import QueueState, Wait
from .live import LiveState, condition_of

CORE = "the processor core"
PAUSE = "a pause"
_USUAL = {
    Wait.TURN: "VISITSTATE_MAX_ACTIVE_HOSTS",
    Wait.LOOKUP: "REACTOR_THREADPOOL_MAXSIZE",
    Wait.BACKOFF: "VISITSTATE_FAILURES",
    Wait.HOST_DELAY: "DOWNLOAD_DELAY",
    Wait.HOST_REST: "VISITSTATE_HOST_REST",
    Wait.HOST_CONCURRENCY: "CONCURRENT_REQUESTS_PER_DOMAIN",
    Wait.ADDRESS_REST: "VISITSTATE_IP_REST",
    Wait.ADDRESS_CONCURRENCY: "VISITSTATE_IP_CONCURRENCY",
}
HOST_OPTIONS = {
    Wait.HOST_DELAY: "delay",
    Wait.HOST_REST: "rest",
    Wait.HOST_CONCURRENCY: "concurrency",
}
ADDRESS_OPTIONS = {Wait.ADDRESS_REST: "rest", Wait.ADDRESS_CONCURRENCY: "concurrency"}

Overridden = Mapping[str, Sequence[str]]
#: How many of the slowest hosts and addresses are named.
SLOWEST = 10
#: How many of the hosts that share a wait are asked for the setting behind it.
_SAMPLED = 15


@dataclass(frozen=True)
class SettingHints:
    """Names the setting behind a wait, where it is not the usual one. It is plain JSON data."""

    #: The options that each name, pattern or range overrides.
    hosts: Overridden = field(default_factory=dict)
    slots: Overridden = field(default_factory=dict)
    addresses: Overridden = field(default_factory=dict)
    #: By the value of a wait, the setting that stands in for the usual one on all hosts.
    instead: Mapping[str, str] = field(default_factory=dict)

    def setting(self, wait: Wait, host: str = "", address: str | None = None) -> str | None:
        if option := HOST_OPTIONS.get(wait):
            if self.overrides(host, option):
                return "VISITSTATE_HOSTS"
            if option in self.slots.get(host, ()):
                return "DOWNLOAD_SLOTS"
        if (option := ADDRESS_OPTIONS.get(wait)) and any(
            option in options and _is_in(address, network)
            for network, options in self.addresses.items()
        ):
            return "VISITSTATE_IPS"
        return self.instead.get(wait.value) or _USUAL.get(wait)

    def overrides(self, host: str, option: str) -> bool:
        """Whether VISITSTATE_HOSTS gives the host that option."""
        patterns = (pattern for pattern in self.hosts if pattern == host or "*" in pattern)
        return any(option in self.hosts[each] and matches(each, host) for each in patterns)


def _is_in(address: str | None, network: str) -> bool:
    try:
        return ipaddress.ip_address(address or "") in ipaddress.ip_network(network)
    except ValueError:
        return False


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
    def __init__(self, live: LiveState, sample: int, now: float) -> None:
        self._stride = len(live.hosts) // sample + 1
        self.is_estimate = self._stride > 1
        self.states: Counter[QueueState] = Counter()
        self.conditions: Counter[str] = Counter()
        self._waiting: defaultdict[Wait, list[Host]] = defaultdict(list)
        self._queued: Counter[Host] = Counter()
        self._hosts = live.hosts
        self.level = live.level()
        for host in islice(live.hosts, 0, None, self._stride):
            for visit in host.visits.values():
                state, wait, _ = live.status(visit, now)
                self.states[state] += self._stride
                condition = condition_of(visit, state, has_requests=bool(visit.queues))
                self.conditions[condition] += self._stride
                if wait is not Wait.NOTHING and visit.queues:
                    self._waiting[wait].append(host)
                if visit.queues and not (visit.purged or visit.orders.frozen):
                    self._queued[host] += sum(map(len, visit.queues.values()))

    def has_wait(self, wait: Wait) -> bool:
        return wait in self._waiting

    def commonest_wait(self, hints: SettingHints) -> Constraint | None:
        # Frozen queues hold nothing else back, and nor do those that wait for their turn.
        waits: list[Wait] = [each for each in self._waiting if each not in (Wait.FREEZE, Wait.TURN)]
        if not waits and self.has_wait(Wait.FREEZE):
            waits = [Wait.FREEZE]
        if not waits:
            return None
        wait = max(waits, key=lambda wait: len(self._waiting[wait]))
        sampled = self._waiting[wait][:_SAMPLED]
        settings = Counter(hints.setting(wait, host.name, host.address) for host in sampled)
        return Constraint(wait.value, settings.most_common(1)[0][0])

    def slow_hosts(self) -> list[str]:
        def time_left(host: Host) -> float:
            return self._queued[host] * max(host.interval, host.pace.interval)

        return [host.name for host in heapq.nlargest(SLOWEST, self._queued, key=time_left)]

    def learned_rates(self) -> list[tuple[str, LearnedRate]]:
        """Return the slowest of the rates that hosts and addresses have learned."""
        paces = {host.name: host.learned for host in self._hosts if host.learned}
        paces |= {e.key: e.learned for host in self._hosts if (e := host.entry) and e.learned}
        found = [(name, rate) for name, pace in paces.items() if (rate := pace.rate)]
        return heapq.nlargest(SLOWEST, found, key=itemgetter(1))

    def crowded_addresses(self) -> list[CrowdedAddress]:
        waits = {host.entry: w for w in ADDRESS_OPTIONS for host in self._waiting.get(w, ())}
        for host in self._waiting.get(Wait.LEARNED, ()):
            if host.entry is not None and host.entry.learned and host.entry.learned.is_active:
                waits[host.entry] = Wait.LEARNED
        by_entry: defaultdict[WorkbenchEntry, list[Host]] = defaultdict(list)
        for host in self._queued:
            if host.entry is not None and host.entry in waits:
                by_entry[host.entry].append(host)
        found = filter(None, (self._address(e, hosts, waits[e]) for e, hosts in by_entry.items()))
        return heapq.nlargest(SLOWEST, found, key=lambda each: each.queued / each.rate)

    def _address(
        self, entry: WorkbenchEntry, hosts: list[Host], wait: Wait
    ) -> CrowdedAddress | None:
        scale = min(self._stride, entry.users / len(hosts))
        measured = scale * sum(1 / host.interval for host in hosts if host.interval)
        learned = entry.learned.delay if entry.learned else 0.0
        pace = Pace(entry.delay, entry.concurrency, entry.limits.rest, learned_delay=learned)
        least_interval = pace.interval
        allowed = 1 / least_interval if least_interval else 0.0
        rates = [rate for rate in (measured, allowed) if rate]
        if not rates:
            return None
        queued = round(scale * sum(self._queued[host] for host in hosts))
        # While its slots are taken it shows as full, even if they spend most of their time at rest.
        if least_interval * min(rates) > 0.5 and wait is not Wait.LEARNED:
            wait = Wait.ADDRESS_REST
        return CrowdedAddress(entry.key, round(scale * len(hosts)), queued, min(rates), wait)


POINTS = 150
RECENT_STEP = 2.0


class Point(NamedTuple):
    """The progress at one time. ``fetched`` is a total, so dropping points falsifies no rate."""

    time: float
    fetched: int
    queued: int
    #: Totals too. A job's older points have neither.
    succeeded: int = 0
    failed: int = 0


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
                self._whole = self._whole[::2]
                self._step = 2 * self._step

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
