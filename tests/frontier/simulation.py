"""Drives the frontier on a virtual clock, as the Scrapy side would."""

import heapq
import itertools
import random
from dataclasses import dataclass, replace

from scrapy_visitstate.common.containers import NEVER
from scrapy_visitstate.frontier import events
from scrapy_visitstate.frontier.claims.shared_frontier import frontier_for
from scrapy_visitstate.frontier.lease import Attempts, FetchResult, Purpose
from scrapy_visitstate.frontier.orders.catalog import StateOrder
from scrapy_visitstate.frontier.outcomes import SENT_BACK, Ending, Outcome
from scrapy_visitstate.frontier.policy import DEFAULT_RULES, Limits, Policy
from scrapy_visitstate.frontier.records import URGENT, WAITING, QueueKey, Record

OK = FetchResult(responded=True)
FORBIDDEN = FetchResult(True, detail="HTTP 403", may_be_ban=True)
CHALLENGE = FetchResult(True, DEFAULT_RULES["banned"], "a challenge", may_be_ban=True)
STATE_ORDERS = {each.name: each for each in StateOrder.__subclasses__()}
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
    outcome: FetchResult
    purpose: Purpose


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
        lifo=False,
        **policy,
    ):
        self.now = START
        self.store = store
        self.server, self.dns, self.robots, self.bound = server, dns, robots, bound
        self._direction = -1 if lifo else 1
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
        self._spent, self._held, self._is_cut_off = {}, set(), False
        self._timers, self._order = [], itertools.count()

    @property
    def time(self):
        return self.now - START

    def add(self, *urls, delay=0, **fields):
        fields.setdefault("obeys_robots", self.robots is not None)
        for url in urls:
            self._add(make_record(self.store, url, not_before=self.now + delay, **fields))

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
            if self._is_cut_off or self._is_over():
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
        return {url: ending.outcome for url, ending in self.fates.items()}

    def of(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def _add(self, record):
        record.sequence *= self._direction
        self.frontier.add(record)

    def _is_over(self):
        if self.frontier.has_work() or self._timers or self._held:
            return False
        return self.store.durable or not self.frontier.refuse_parked()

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
            elif isinstance(event, events.SendCheck):
                self._try_start(event.lease)
            elif isinstance(event, events.Judged) and event.lease in self._held:
                self._held.remove(event.lease)
                self._follow(event.lease)
            elif isinstance(event, events.OutageTooLong):
                self._is_cut_off = True
            elif isinstance(event, events.SendProbe):
                record = make_record(self.store, f"{event.queue.origin}/probe")
                self.frontier.lease_direct(record, self._try_start, Purpose.NETWORK_PROBE)

    def _look_up(self, name):
        self.frontier.resolved(name, self.dns(name, self.time))

    def _try_start(self, lease):
        if lease.refusal or self.frontier.try_start(lease):
            self._download(lease)

    def _download(self, lease):
        if lease.refusal is SENT_BACK and lease.is_from_queue:
            self._add(retry_of(lease.record, None, self.store, self.now))
            self.frontier.finish(lease, SENT_BACK)
            return
        if lease.refusal:
            self._finish(lease, lease.refusal)
            return
        is_robots = lease.purpose is Purpose.ROBOTS
        url = f"{lease.visit.origin}/robots.txt" if is_robots else lease.record.url
        answer = self.server(url, self.time)
        outcome, duration = (answer, 0.0) if isinstance(answer, FetchResult) else answer
        self.fetches.append(Fetch(url, self.time, self.time + duration, outcome, lease.purpose))
        end = (self.now + duration, next(self._order), lambda: self._end(lease, outcome))
        heapq.heappush(self._timers, end)

    def _end(self, lease, outcome):
        if not lease.exempt:
            attempts = Attempts(self._spent.get(lease.record.url, 0), self.bound)
            self.frontier.fetched(lease, outcome, attempts)
        if lease.is_held:
            self._held.add(lease)
        else:
            self._follow(lease)

    def _follow(self, lease):
        frontier, record, decision = self.frontier, lease.record, lease.decision
        frontier.confirm(lease)
        if lease.purpose is Purpose.ROBOTS:
            if decision is None:
                frontier.robots_fetched(lease, *self.robots(lease.visit.origin, self.time))
            elif not decision.serious:
                frontier.robots_failed(lease, "simulated")
        if lease.is_from_queue and decision is not None and decision.retry:
            self._spent[record.url] = self._spent.get(record.url, 0) + (not decision.free)
            self._add(retry_of(record, decision, self.store, self.now))
            frontier.finish(lease, Ending(Outcome.REPLACED))
        else:
            self._finish(lease, Ending(Outcome.GIVEN_UP if decision else Outcome.SUCCEEDED))

    def _finish(self, lease, ending):
        if lease.is_from_queue:
            assert lease.record.url not in self.fates, "A request ended twice"
            self.fates[lease.record.url] = ending
        self.frontier.finish(lease, ending)


def retry_of(record, decision, store, now):
    """With no decision, the request is only sent back to its queue."""
    number = store.new_id()
    retry = replace(record, id=number, sequence=number, unique=False, spends=False, not_before=0.0)
    retry.priority = 0 if record.priority == URGENT - 1 else record.priority
    retry.queue = record.queue._replace(group=record.queue.group.replace(WAITING, ""))
    if decision is not None:
        retry.not_before, retry.failures = now + decision.wait, record.failures_with(decision.kind)
        retry.priority = URGENT - 1 if decision.goes_first else retry.priority - 1
        retry.queue = record.queue._replace(group=WAITING) if decision.is_parked else retry.queue
    return retry


def pages(host, count, scheme="http"):
    return [f"{scheme}://{host}/{number}" for number in range(count)]
