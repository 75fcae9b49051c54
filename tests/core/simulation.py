"""Drives the core on a virtual clock, as the Scrapy side would."""

import heapq
import itertools
import random
from dataclasses import dataclass, replace

from scrapy_visitstate.core import events
from scrapy_visitstate.core.cluster.frontier import frontier_for
from scrapy_visitstate.core.containers import NEVER
from scrapy_visitstate.core.lease import Attempts, FetchResult, Purpose
from scrapy_visitstate.core.policy import DEFAULT_RULES, Limits, Policy
from scrapy_visitstate.core.records import Ending, Fate, QueueKey, Record

OK = FetchResult(responded=True)
START = 1000.0


def failure(kind, retry_after=0.0):
    responded = kind in ("unavailable", "throttled", "server")
    return FetchResult(responded, DEFAULT_RULES[kind], "simulated", retry_after)


def make_record(store, url, *, slot="", exempt=False, **fields):
    origin = "/".join(url.split("/")[:3])
    queue = QueueKey(origin.split("/")[2].split(":")[0], origin, slot, exempt)
    number = store.new_id()
    return Record(number, queue, url, url.encode(), b"payload", **{"sequence": number, **fields})


def allows(rules, record):
    """Here a robots.txt is the one path segment that it forbids."""
    return not rules or f"/{rules.decode()}" not in record.url


@dataclass
class Fetch:
    url: str
    start: float
    end: float


class Simulation:
    """``server(url, time)`` gives an outcome, or an outcome and a duration. Times start at 0."""

    def __init__(
        self,
        store,
        footprint,
        *,
        server=lambda url, time: OK,
        host=None,
        address=None,
        dns=lambda name, time: [f"address-of-{name}"],
        robots=None,
        bound=None,
        **policy,
    ):
        self.now = START
        self.store = store
        self.server, self.dns, self.robots, self.bound = server, dns, robots, bound
        limits = host if callable(host) else lambda name: host or Limits(concurrency=1)
        policy = Policy(
            host_limits=limits,
            slot_limits=limits,
            address_limits=lambda key: address or Limits(),
            **{"footprint": footprint, **policy},
        )
        store.clock = lambda: self.now
        self.frontier = frontier_for(policy, store, allows, rng=random.Random(0))
        self.fetches, self.events, self.fates = [], [], {}
        self._spent = {}
        self._timers, self._order = [], itertools.count()

    @property
    def time(self):
        return self.now - START

    def add(self, *urls, delay=0, **fields):
        fields.setdefault("obeys_robots", self.robots is not None)
        for url in urls:
            self.frontier.add(make_record(self.store, url, not_before=self.now + delay, **fields))

    def run(self, until=NEVER):
        """Run until nothing is left or the time has come."""
        frontier = self.frontier
        for _ in range(1_000_000):
            self._settle()
            if (lease := frontier.next_lease()) is not None:
                self._try_start(lease)
                continue
            if frontier.events or getattr(self.store, "backlog", None):
                continue
            if self.of(events.OutageTooLong) or not (frontier.has_work() or self._timers):
                return self
            timer = self._timers[0][0] if self._timers else NEVER
            due = min(timer, frontier.next_due(), frontier.next_event())
            if due > START + until:
                self.now = START + until
                return self
            assert due < NEVER, "There is work, and nothing will ever wake the frontier"
            self.now = max(self.now, due)
            while self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
        raise AssertionError("The simulation does not end")

    def starts(self, fragment=""):
        return [round(fetch.start, 6) for fetch in self.fetches if fragment in fetch.url]

    def urls(self):
        return [fetch.url for fetch in self.fetches]

    def endings(self):
        return {url: fate.ending for url, fate in self.fates.items()}

    def of(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def _settle(self):
        while self.frontier.events or getattr(self.store, "backlog", None):
            if not self.frontier.events:
                self.store.answer()
                continue
            event = self.frontier.events.popleft()
            self.events.append(event)
            if isinstance(event, events.LookUp):
                self._look_up(event.name)
            elif isinstance(event, events.GateOpened):
                self._download(event.lease)
            elif isinstance(event, events.SendProbe):
                record = make_record(self.store, f"{event.queue.origin}/probe")
                self.frontier.lease_direct(record, self._try_start, Purpose.NETWORK_PROBE)

    def _look_up(self, name):
        self.frontier.resolved(name, self.dns(name, self.time))

    def _try_start(self, lease):
        if lease.refusal or self.frontier.try_start(lease):
            self._download(lease)

    def _download(self, lease):
        if lease.refusal:
            self._finish(lease, lease.refusal)
            return
        is_robots = lease.purpose is Purpose.ROBOTS
        url = f"{lease.visit.origin}/robots.txt" if is_robots else lease.record.url
        answer = self.server(url, self.time)
        outcome, duration = (answer, 0.0) if isinstance(answer, FetchResult) else answer
        self.fetches.append(Fetch(url, self.time, self.time + duration))
        end = (self.now + duration, next(self._order), lambda: self._end(lease, outcome))
        heapq.heappush(self._timers, end)

    def _end(self, lease, outcome):
        frontier, record = self.frontier, lease.record
        spent = self._spent.get(record.url, 0)
        attempts = Attempts(spent, self.bound)
        decision = None if lease.exempt else frontier.fetched(lease, outcome, attempts)
        if lease.purpose is Purpose.ROBOTS:
            if decision is None:
                frontier.robots_fetched(lease, *self.robots(lease.visit.origin, self.time))
            elif not decision.serious:
                frontier.robots_failed(lease, "simulated")
        if lease.is_queued and decision is not None and decision.retry:
            self._spent[record.url] = spent + (not decision.free)
            frontier.add(retry_of(record, decision, self.store, self.now))
            frontier.finish(lease, Fate(Ending.REPLACED))
        else:
            self._finish(lease, Fate(Ending.GIVEN_UP if decision else Ending.FETCHED))

    def _finish(self, lease, fate):
        if lease.is_queued:
            assert lease.record.url not in self.fates, "A request ended twice"
            self.fates[lease.record.url] = fate
        self.frontier.finish(lease, fate)


def retry_of(record, decision, store, now):
    number = store.new_id()
    return replace(
        record,
        id=number,
        sequence=number,
        unique=False,
        spends=False,
        not_before=now + decision.wait,
        failures=(*record.failures, decision.kind),
    )


def pages(host, count, scheme="http"):
    return [f"{scheme}://{host}/{number}" for number in range(count)]
