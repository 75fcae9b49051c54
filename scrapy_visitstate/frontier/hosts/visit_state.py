"""Hosts, visit states and queues in memory. They refer to each other, so they share a module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...common.containers import PAST, KeyedHeap
from ..outcomes import Ending, Outcome
from ..policy import NO_BUDGET, Budget, Limits, Ranking
from ..records import FILES, URGENT, Place, QueueKey, Record
from .evidence import Evidence
from .learning import LearnedPace, LearnedRate
from .limiters import Limiter, Waiver
from .pace import Adjustment, Pace, effective_limits
from .record import Health, HostDisplay, HostRecord, Robots, StandingOrders, VisitRecord
from .window import QueueWindow

#: The weight of the newest fetch in a host's moving average.
SMOOTHING = 0.2
_UNCHANGED = Adjustment()
#: The attributes that a host and its record have in common.
_SAVED = (
    "address",
    "address_expires",
    "throttled_until",
    "last_end",
    "proxied",
    "pages",
    "interval",
    "overrides",
    "kept_limits",
    "orders",
    "waiting_since",
)


class HostLimiter(Limiter):
    """The delay and concurrency of a host, or of a download slot."""

    __slots__ = ("adapted", "due_since", "ordered", "parked_at", "ready", "turns")

    def __init__(self, key: str, limits: Limits) -> None:
        super().__init__(key, limits)
        self.ordered = self.adapted = _UNCHANGED
        #: Its queues that wait for nothing but politeness, in the order of their turns.
        self.ready: KeyedHeap[HostQueue] = KeyedHeap()
        self.due_since: float | None = None
        self.parked_at: WorkbenchEntry | None = None
        #: Counts the turns that its queues take. It stays 0 until one of them has a group.
        self.turns = 0

    def configure(self, limits: Limits, ordered: Adjustment) -> None:
        """Set the limits. If they are new, drop what has been adapted to the old ones."""
        if (limits, ordered) != (self.limits, self.ordered):
            self.limits = limits
            self.ordered = ordered
            self.adapt(_UNCHANGED)

    def adapt(self, adapted: Adjustment) -> None:
        self.adapted = adapted
        self.delay, self.concurrency = effective_limits(self.limits, self.ordered, adapted)


class WorkbenchEntry(Limiter):
    """The limiter of an IP address, with the hosts that wait for nothing but it."""

    __slots__ = ("answers", "fetch_time", "last_return", "learned", "parked", "recent")

    def __init__(self, key: str, limits: Limits) -> None:
        super().__init__(key, limits)
        #: By their scores, negated, and then by since when they have been due.
        self.parked: KeyedHeap[HostLimiter] = KeyedHeap()
        #: The moving average of its fetches' durations.
        self.fetch_time = 1.0
        self.last_return = PAST
        self.learned: LearnedPace | None = None
        self.answers = 0
        #: Since its first refusal, the hosts of its latest fetches, and whether each was refused.
        self.recent: list[tuple[str, bool]] = []

    def opens_at(self, *, planning: bool, waiver: Waiver | None = None) -> float:
        opens = super().opens_at(planning=planning, waiver=waiver)
        if self.learned is None:
            return opens
        reserved = self.reserved if planning else 0
        return max(opens, self.learned.opens_at(self.fetching, reserved))

    def note_answer(self, name: str, *, refused: bool) -> None:
        self.recent = [*self.recent[-15:], (name, refused)]

    @property
    def backlog(self) -> float:
        """About how long it takes to give each parked host a turn."""
        return len(self.parked) * self._interval()

    def schedule_return(self, not_before: float) -> float:
        """Return when a host that leaves memory is due again.

        The times are spread out, so that hosts come back somewhat faster than they are served.
        """
        self.last_return = max(self.last_return, not_before) + self._interval() / 4
        return self.last_return

    def note_fetch(self, duration: float) -> None:
        self.fetch_time += (duration - self.fetch_time) * SMOOTHING

    def make_room_for(self, concurrency: int) -> None:
        if self.limits.concurrency is None:
            self.concurrency = max(self.concurrency, concurrency)

    def _interval(self) -> float:
        learned = self.learned.delay if self.learned else 0.0
        return max(self.delay, learned, (self.fetch_time + self.limits.rest) / self.concurrency)

    def _capacity(self) -> int:
        # The default never slows a lone host, however many download slots it has.
        if self.users == 1 and self.limits.concurrency is None and not self.limits.rest:
            return self.fetching + self.reserved + 1
        return self.concurrency


class HostQueue(QueueWindow):
    """One of a visit state's queues. Most have just one."""

    __slots__ = ("key", "limiter", "turn", "visit")

    def __init__(
        self, key: QueueKey, visit: VisitState, limiter: HostLimiter, stored: int = 0
    ) -> None:
        super().__init__(stored)
        self.key = key
        self.visit = visit
        self.limiter = limiter
        if key.group not in ("", FILES) and not limiter.turns:  # Files go first, and take no turns.
            limiter.turns = 1
        self.turn = limiter.turns

    def head(self) -> Record | None:
        window = self._window  # As in first(), which would cost a call on every hot path.
        is_known = window and window[0] < self._floor and not self.visit.host.held
        return window[0][2] if is_known else None

    def precedence(self, head: Record) -> tuple[bool, int, int, int]:
        """Return the key that orders the queues of one limiter."""
        priority = head.priority + self.visit.host.priority
        return head.priority < URGENT, self.turn, -priority, head.sequence

    def take(self, record: Record) -> None:
        super().take(record)
        if self.limiter.turns:
            self.limiter.turns += 1
            self.turn = self.limiter.turns


@dataclass(slots=True, eq=False, repr=False)
class VisitState:
    """The queues, health and robots.txt of one origin: a scheme, a host and a port."""

    origin: str
    host: Host
    queues: dict[QueueKey, HostQueue] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    orders: StandingOrders = field(default_factory=StandingOrders)
    active: bool = False
    robots: Robots = field(default_factory=Robots)
    #: The robots.txt, in a form that only the caller reads.
    rules: bytes | None = None
    rules_changed: bool = False
    fetching_robots: bool = False
    #: Whether it has answered since it came into memory.
    proven: bool = False
    epoch: int = 0
    reserved: int = 0
    fetching: int = 0
    #: When the fetches started that began while it was broken, in doubt, or had not answered yet.
    probes: list[float] = field(default_factory=list)
    waivers: list[Waiver] = field(default_factory=list)
    last_queued: str = ""
    last_dequeued: str = ""
    #: A few pages that have worked, the latest last.
    good_pages: list[str] = field(default_factory=list)
    #: The latest URL that has worked though it is no use as a check, as for a POST. Not saved.
    good_endpoint: str = ""
    evidence: Evidence | None = None
    #: Whether an inquiry lets one fetch go at a time, and whether that is a check of its own.
    is_probed: bool = False
    is_checked: bool = False
    #: Until when the requests in its group ``WAITING`` wait.
    pages_wait_until: float = PAST

    @property
    def purged(self) -> bool:
        return self.health.purged_in > 0

    @property
    def has_served(self) -> bool:
        return bool(self.good_pages or self.good_endpoint)

    def purge_ending(self) -> Ending:
        kept_in = Place.PURGED if self.health.purged_by_order else Place.NEXT_RUN
        return Ending(Outcome.PURGED, self.health.reason, kept_in)

    def record(self) -> VisitRecord:
        return VisitRecord(
            self.health,
            self.robots,
            self.orders,
            self.last_queued,
            self.last_dequeued,
            self.good_pages,
            self.pages_wait_until,
        )


@dataclass(slots=True, eq=False, repr=False)
class Host:
    """One host name, with its visit states and what they share: address, limits and budget."""

    name: str
    limiter: HostLimiter
    #: When it last had a lease, or came into memory.
    used_at: float
    visits: dict[str, VisitState] = field(default_factory=dict)
    entry: WorkbenchEntry | None = None
    address: str | None = None
    address_expires: float = PAST
    #: Until then no look-up changes it, because the workers of a shared crawl must agree.
    address_kept_until: float = PAST
    #: A look-up serves at least one fetch, however long that has to wait.
    address_unused: bool = False
    #: Whether its last fetch went through a proxy.
    proxied: bool = False
    throttled_until: float = PAST
    #: The same, less a long Retry-After that may be for one page alone.
    surely_throttled_until: float = PAST
    #: When it first stated a wait, if it has served no page since.
    waiting_since: float | None = None
    crawl_delay: float = 0.0
    learned: LearnedPace | None = None
    #: What its address had learned when the host was saved, until it has its entry again.
    address_learned_rate: LearnedRate | None = None
    #: How many requests it has accepted since it came into memory.
    answers: int = 0
    #: How many more requests its headers allow, and when the request that said so began.
    quota_left: int | None = None
    quota_asked: float = PAST
    #: Whether its queues wait for a login, and whether that has begun.
    needs_login: bool = False
    is_logging_in: bool = False
    last_end: float = PAST
    reserved: int = 0
    fetching: int = 0
    #: Counts of its queues and open leases. With neither, it is idle.
    queue_count: int = 0
    leases: int = 0
    #: Its queues that wait for something to happen to this host.
    blocked: dict[HostQueue, None] = field(default_factory=dict)
    #: Since when it had been due in the store, until it first takes its place in memory.
    seniority: float | None = None
    orders: StandingOrders = field(default_factory=StandingOrders)
    #: The limits that were changed by order, and the run that they hold for.
    overrides: dict[str, Any] = field(default_factory=dict)
    #: Those that hold until they are cleared.
    kept_limits: dict[str, Any] = field(default_factory=dict)
    #: It is added to the priorities of its requests, if those count across hosts.
    priority: int = 0
    #: Why its name, or its address, is blocked.
    block: str = ""
    address_block: str = ""
    budget: Budget = NO_BUDGET
    pages: int = 0
    #: How many edits of its queues are under way. Until they end, nothing leaves them.
    held: int = 0
    #: The moving average of the time from one fetch's end to the next, while it has work.
    interval: float = 0.0
    working_since: float = field(init=False)
    #: A foreign host is a copy of another worker's, for the downloads that bypass the queues.
    #: It has no queues, and is neither saved nor counted.
    is_foreign: bool = False

    def __post_init__(self) -> None:
        self.working_since = self.used_at

    @property
    def pace(self) -> Pace:
        limiter = self.limiter
        learned = self.learned.delay if self.learned else 0.0
        return Pace(
            limiter.delay, limiter.concurrency, limiter.limits.rest, self.crawl_delay, learned
        )

    def all_queues(self) -> list[HostQueue]:
        return [queue for visit in self.visits.values() for queue in visit.queues.values()]

    def score(self, ranking: Ranking) -> float:
        """Return the score of its best request."""
        best = max((queue.best_priority() for queue in self.all_queues()), default=PAST)
        since = self.used_at if self.seniority is None else self.seniority
        return best + ranking.score(self.priority, since)

    def obey_crawl_delays(self) -> None:
        self.crawl_delay = max((v.robots.crawl_delay for v in self.visits.values()), default=0.0)

    def new_visit(self, origin: str, run: int) -> VisitState:
        visit = self.visits[origin] = VisitState(origin, self)
        if self.orders.purge:
            visit.health = Health(reason=self.orders.purge, purged_in=run, purged_by_order=True)
        elif self.orders != visit.orders:
            visit.orders = replace(self.orders)
        return visit

    def note_end_of_fetch(self, now: float) -> None:
        taken = now - max(self.last_end, self.working_since)
        self.interval += (taken - self.interval) * (SMOOTHING if self.interval else 1.0)
        self.last_end = now

    def record(self, now: float) -> HostRecord:
        limiter = self.limiter
        shared = self.entry and self.entry.learned
        return HostRecord(
            **{name: getattr(self, name) for name in _SAVED},
            last_start=limiter.last_start,
            rests=[time for time in limiter.rests if time > now],
            stretch=limiter.stretch if limiter.delay else None,
            delay=limiter.adapted.delay,
            learned_rate=self.learned.rate if self.learned else None,
            address_learned_rate=shared.rate if shared else self.address_learned_rate,
            visits={origin: visit.record() for origin, visit in self.visits.items()},
            display=HostDisplay(
                self.pace if limiter.limits.concurrency else None, self.budget, self.priority
            ),
        )

    def restore(self, record: HostRecord, rules: Mapping[str, bytes]) -> None:
        for name in _SAVED:
            setattr(self, name, getattr(record, name))
        self.budget = record.display.budget
        self.priority = record.display.priority
        limiter = self.limiter
        if record.last_start >= limiter.last_start:
            limiter.last_start = record.last_start
            limiter.stretch = record.stretch or 1.0
        limiter.rests = max(limiter.rests, record.rests, key=lambda rests: rests[-1:])[:]
        for origin, saved in record.visits.items():
            visit = self.visits[origin] = VisitState(origin, self)
            visit.health = saved.health
            visit.robots = saved.robots
            visit.orders = saved.orders
            visit.last_queued = saved.last_queued
            visit.last_dequeued = saved.last_dequeued
            visit.good_pages = saved.good_pages
            visit.pages_wait_until = saved.pages_wait_until
            visit.rules = rules.get(origin)
