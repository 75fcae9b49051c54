"""Visit states, and the hosts whose politeness they share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

from ..containers import NEVER, PAST
from ..policy import NO_BUDGET
from ..records import Ending, Fate, Place, QueueKey

if TYPE_CHECKING:
    from ..lease import Lease, Waiver
    from .limiters import HostLimiter, WorkbenchEntry
    from .window import HostQueue

#: A first fetch goes alone, so that a dead site costs one connection. After this many seconds
#: one more may go, so that a URL that hangs does not hold up a live site.
SECOND_OPINION_AFTER = 5.0
#: The weight of the newest fetch in a host's moving average.
SMOOTHING = 0.2


class Wait(str, Enum):
    """What a queue waits for."""

    NOTHING = "nothing"
    TURN = "turn"
    FREEZE = "freeze"
    SNOOZE = "snooze"
    LOOKUP = "look-up"
    HANDOVER = "handover"
    ROBOTS = "robots.txt"
    PROBE = "probe"
    BACKOFF = "backoff"
    THROTTLED = "throttling"
    CRAWL_DELAY = "Crawl-delay"
    HOST_DELAY = "host delay"
    HOST_REST = "host rest"
    HOST_CONCURRENCY = "host concurrency"
    ADDRESS_REST = "address rest"
    ADDRESS_CONCURRENCY = "address concurrency"


@dataclass(slots=True)
class Health:
    """A visit state's record of answers and failures."""

    answers: int = 0
    failures: int = 0
    #: When the failures since its last response began.
    silent_since: float | None = None
    #: A URL that has failed since the last success.
    suspect_url: str = ""
    broken_since: float | None = None
    #: The kind of the failure that broke it last, and how many of those came in a row.
    kind: str = ""
    streak: int = 0
    not_before: float = PAST
    reason: str = ""
    #: The run that purged it, or 0.
    purged_in: int = 0
    purged_at: float = PAST
    #: Whether it is being tried again after a purge, with its patience already spent.
    reprieved: bool = False
    #: Whether it was purged by order, so that a later run does not try it again.
    purged_by_order: bool = False

    @property
    def broken(self) -> bool:
        return self.broken_since is not None

    def mend(self) -> None:
        self.suspect_url = self.kind = self.reason = ""
        self.broken_since = None
        self.streak = 0
        self.not_before = PAST
        self.reprieved = self.purged_by_order = False


@dataclass(slots=True)
class Robots:
    """What is known of a visit state's robots.txt, apart from the rules."""

    expires: float = PAST
    crawl_delay: float = 0.0
    failures: int = 0
    #: Why there are no rules, once the retries have run out.
    unreachable: str = ""
    #: Rules serve at least one request, or a short life could starve the pages.
    unused: bool = False


@dataclass(slots=True)
class StandingOrders:
    """The orders that stand for a visit state, or for those that a host has yet to get."""

    #: Why it is frozen, if it is.
    frozen: str = ""
    snoozed_until: float = PAST
    #: Whether it stays inactive until all other work is done.
    deferred: bool = False
    #: Why a host's new visit states are purged, if they are.
    purge: str = ""


class VisitState:
    """One scheme and authority."""

    __slots__ = (
        "active",
        "epoch",
        "fetching",
        "fetching_robots",
        "health",
        "host",
        "lanes",
        "last_dequeued",
        "last_queued",
        "orders",
        "origin",
        "proven",
        "reserved",
        "robots",
        "rules",
        "rules_changed",
        "waivers",
    )

    def __init__(self, origin: str, host: Host) -> None:
        self.origin = origin
        self.host = host
        self.lanes: dict[QueueKey, HostQueue] = {}
        self.health = Health()
        self.orders = StandingOrders()
        self.active = False
        self.robots = Robots()
        #: The robots.txt, in a form that only the caller reads.
        self.rules: bytes | None = None
        self.rules_changed = False
        self.fetching_robots = False
        #: Whether it has answered since it came into memory.
        self.proven = False
        self.epoch = 0
        self.reserved = 0
        self.fetching: list[Lease] = []
        self.waivers: list[Waiver] = []
        self.last_queued = self.last_dequeued = ""

    @property
    def purged(self) -> bool:
        return self.health.purged_in > 0

    def purge_fate(self) -> Fate:
        shelf = Place.NEXT_RUN if self.deserves_another_run else Place.PURGED
        return Fate(Ending.PURGED, self.health.reason, shelf)

    @property
    def deserves_another_run(self) -> bool:
        return self.health.answers > 0 and not self.health.purged_by_order

    def asleep_until(self) -> tuple[float, Wait]:
        """The longest of its waits that are more than politeness."""
        return max(
            (self.orders.snoozed_until, Wait.SNOOZE),
            (self.health.not_before, Wait.BACKOFF),
            (self.host.throttled_until, Wait.THROTTLED),
        )

    def opens_at(self, *, planning: bool) -> tuple[float, Wait]:
        """When its health allows the next fetch. In planning, reservations count as fetches."""
        broken = self.health.broken
        if self.proven and not broken:
            return PAST, Wait.NOTHING
        probes = [lease for lease in self.fetching if lease.is_probe]
        if (planning and self.reserved) or len(probes) > (0 if broken else 1):
            return NEVER, Wait.PROBE
        if probes:
            return probes[0].started + SECOND_OPINION_AFTER, Wait.PROBE
        return self.health.not_before, Wait.BACKOFF


class Host:
    """One host name."""

    __slots__ = (
        "address",
        "address_ban",
        "address_expires",
        "address_kept_until",
        "address_unused",
        "ban",
        "blocked",
        "budget",
        "crawl_delay",
        "entry",
        "fetching",
        "held",
        "interval",
        "is_foreign",
        "lanes",
        "last_end",
        "leases",
        "limiter",
        "name",
        "orders",
        "overrides",
        "pages",
        "proxied",
        "reserved",
        "seniority",
        "throttled_until",
        "used_at",
        "visits",
        "working_since",
    )

    def __init__(self, name: str, limiter: HostLimiter, now: float) -> None:
        self.name = name
        self.limiter = limiter
        self.visits: dict[str, VisitState] = {}
        self.entry: WorkbenchEntry | None = None
        self.address: str | None = None
        self.address_expires = PAST
        #: Until then no look-up changes it, because the workers of a shared crawl must agree.
        self.address_kept_until = PAST
        #: A look-up serves at least one fetch, however long that has to wait.
        self.address_unused = False
        #: Whether its last fetch went through a proxy.
        self.proxied = False
        self.throttled_until = PAST
        self.crawl_delay = 0.0
        self.last_end = PAST
        self.reserved = 0
        self.fetching = 0
        #: Counts of its lanes and open leases. With neither, it is idle.
        self.lanes = 0
        self.leases = 0
        #: Its lanes that wait for something to happen to this host.
        self.blocked: dict[HostQueue, None] = {}
        #: Since when it had been due in the store, until it first takes its place in memory.
        self.seniority: float | None = None
        self.used_at = now
        self.orders = StandingOrders()
        #: The limits that were changed by order, and the run that they hold for.
        self.overrides: dict[str, float] = {}
        #: Why its name, or its address, is blocked.
        self.ban = self.address_ban = ""
        self.budget = NO_BUDGET
        self.pages = 0
        #: How many edits of its queues are under way. Until they end, nothing leaves them.
        self.held = 0
        #: The moving average of the time from one fetch's end to the next, while it has work.
        self.interval = 0.0
        self.working_since = now
        #: A guest is a copy of another worker's host, for the downloads that bypass the queues.
        #: It has no lanes, and is neither saved nor counted.
        self.is_foreign = False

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

    def opens_at(self, *, planning: bool) -> tuple[float, Wait]:
        """When the site's own demands allow the next fetch, whatever its download slot."""
        if self.crawl_delay:
            if self.fetching or (planning and self.reserved):
                return NEVER, Wait.CRAWL_DELAY
            if self.last_end + self.crawl_delay > self.throttled_until:
                return self.last_end + self.crawl_delay, Wait.CRAWL_DELAY
        return self.throttled_until, Wait.THROTTLED
