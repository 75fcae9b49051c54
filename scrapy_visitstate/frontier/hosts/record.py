"""What is saved of a host. The names of the fields are part of the format of jobs."""

from __future__ import annotations

from dataclasses import astuple, dataclass, field, fields
from typing import Any, NamedTuple

from ...common.containers import NEVER, PAST
from ..policy import NO_BUDGET, Budget
from ..states import QueueState, Wait
from .learning import LearnedRate
from .pace import Adjustment, Pace

#: The weight of the newest page in a visit state's share of errors.
ERROR_WEIGHT = 0.1


@dataclass(slots=True)
class Health:
    """A visit state's record of answers and failures."""

    answers: int = 0
    failures: int = 0
    #: When the failures since its last response began.
    silent_since: float | None = None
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
    #: Whether it has refused a page that used to work.
    banned: bool = False
    #: The moving average of the share of pages that fail.
    error_share: float = 0.0
    #: Kept while that share is over a half, and else until a page works.
    last_error: str = ""
    #: Whether a page has worked that could not serve as a check, such as a redirect.
    has_worked: bool = False

    @property
    def broken(self) -> bool:
        return self.broken_since is not None

    @property
    def throttled(self) -> bool:
        return self.last_error.startswith("throttled: ")

    @property
    def failing(self) -> bool:
        return self.error_share > 0.5

    def note_page(self, error: str, pages: int, *, is_retry: bool = False) -> None:
        """Count an attempt at one of so many pages. ``error`` is empty for one that has worked."""
        weight = max(ERROR_WEIGHT, 1 / max(1, pages))
        share = self.error_share
        if not is_retry:
            share += (bool(error) - share) * weight
        elif not error:  # Retries come last, so their failures would outweigh all other pages.
            share -= weight
        self.error_share = round(share, 3) if share > ERROR_WEIGHT / 2 else 0.0
        self.last_error = error or (self.last_error if self.failing else "")

    def note_bad_page(self) -> None:
        """Note that the last error was that of a page which is given up, while others work."""
        if not self.failing:
            self.last_error = ""

    def mend(self) -> None:
        self.kind = self.reason = ""
        self.broken_since = None
        self.streak = 0
        self.not_before = PAST
        self.reprieved = self.purged_by_order = self.banned = False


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


def is_failing(health: Health, robots: Robots, good_pages: list[str]) -> bool:
    """Whether most of a site's pages fail, or none is asked for because robots.txt fails."""
    return health.failing or bool(robots.unreachable and not good_pages)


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


@dataclass(slots=True)
class VisitRecord:
    health: Health
    robots: Robots
    orders: StandingOrders
    last_queued: str = ""
    last_dequeued: str = ""
    good_pages: list[str] = field(default_factory=list)
    pages_wait_until: float = PAST


class LiveQueue(NamedTuple):
    """A visit state as the crawl that has it in memory saw it."""

    state: QueueState
    wait: Wait
    until: float | None
    in_memory: int
    in_process: list[str]


@dataclass(slots=True)
class HostDisplay:
    """What is saved only for those who look at the crawl from outside."""

    #: None until a crawl has had the host in memory.
    pace: Pace | None = None
    budget: Budget = NO_BUDGET
    priority: int = 0
    live: dict[str, LiveQueue] = field(default_factory=dict)


@dataclass(slots=True)
class HostRecord:
    address: str | None = None
    address_expires: float = PAST
    throttled_until: float = PAST
    waiting_since: float | None = None
    last_start: float = PAST
    last_end: float = PAST
    rests: list[float] = field(default_factory=list)
    #: The jitter that was drawn for its present delay, and that delay if it has been adapted.
    stretch: float | None = None
    delay: float | None = None
    proxied: bool = False
    pages: int = 0
    interval: float = 0.0
    #: The "delay" and "concurrency" that were ordered, and the "run" that they hold for.
    overrides: dict[str, Any] = field(default_factory=dict)
    #: Those that were ordered for all runs, and a "priority".
    kept_limits: dict[str, Any] = field(default_factory=dict)
    learned_rate: LearnedRate | None = None
    address_learned_rate: LearnedRate | None = None
    orders: StandingOrders = field(default_factory=StandingOrders)
    visits: dict[str, VisitRecord] = field(default_factory=dict)
    display: HostDisplay = field(default_factory=HostDisplay)

    @property
    def rate(self) -> float | None:
        """Fetches per second, as measured, but capped by its pace: the first need not wait."""
        interval = max(self.interval, self.display.pace.interval if self.display.pace else 0.0)
        return 1 / interval if interval else None

    @property
    def trouble(self) -> str:
        visits = self.visits.values()
        if self.orders.purge or any(visit.health.purged_in for visit in visits):
            return "purged"
        if self.orders.frozen or any(visit.orders.frozen for visit in visits):
            return "frozen"
        if any(visit.health.banned for visit in visits):
            return "banned"
        if any(visit.health.throttled for visit in visits):
            return "throttled"
        if any(visit.health.broken for visit in visits):
            return "broken"
        if any(is_failing(visit.health, visit.robots, visit.good_pages) for visit in visits):
            return "failing"
        return ""

    def ordered_limits(self, run: int) -> Adjustment:
        limits = self.kept_limits | (self.overrides if self.overrides.get("run") == run else {})
        return Adjustment(limits.get("delay"), limits.get("concurrency"))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Defaults are left out, to keep a million hosts small."""
        state = {name: getattr(self, name) for name in _PLAIN}
        state["lesson"] = self.learned_rate
        state["address_lesson"] = self.address_learned_rate
        state["orders"] = _changed(self.orders)
        state["visits"] = {origin: _visit_json(visit) for origin, visit in self.visits.items()}
        if (pace := self.display.pace) is not None:
            state["pace"] = [pace.delay, pace.concurrency, max(pace.rest, pace.crawl_delay)]
        if (budget := self.display.budget) is not NO_BUDGET:
            state["budget"] = astuple(budget)
        state["priority"] = self.display.priority
        return _compact(state | {"trouble": self.trouble, "live": self.display.live})

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> HostRecord:
        record = cls(**{name: state[name] for name in _PLAIN if name in state})
        if "lesson" in state:
            record.learned_rate = LearnedRate(*state["lesson"])
        if "address_lesson" in state:
            record.address_learned_rate = LearnedRate(*state["address_lesson"])
        record.orders = StandingOrders(**state.get("orders", {}))
        for origin, facts in state.get("visits", {}).items():
            record.visits[origin] = _visit_of(facts)
        if "pace" in state:
            # The saved rest is the longer of the host's own and the Crawl-delay that it obeys.
            delay, concurrency, rest = state["pace"]
            asked = max((visit.robots.crawl_delay for visit in record.visits.values()), default=0)
            learned = record.learned_rate.delay if record.learned_rate else 0.0
            record.display.pace = Pace(delay, concurrency, rest, min(asked, rest), learned)
        record.display.priority = state.get("priority", 0)
        if "budget" in state:
            record.display.budget = Budget(*state["budget"])
        for origin, (queue_state, wait, *more) in state.get("live", {}).items():
            record.display.live[origin] = LiveQueue(QueueState(queue_state), Wait(wait), *more)
        return record


_CONVERTED = ("learned_rate", "address_learned_rate", "orders", "visits", "display")
#: The fields of a ``HostRecord`` that are stored as they are, under their own names.
_PLAIN = [each.name for each in fields(HostRecord) if each.name not in _CONVERTED]
_DEFAULTS = {
    cls: [(f.name, f.default) for f in fields(cls)] for cls in (Health, StandingOrders, Robots)
}


def _visit_json(visit: VisitRecord) -> dict[str, Any]:
    return _compact(
        {
            "health": _changed(visit.health),
            "robots": _changed(visit.robots),
            "orders": _changed(visit.orders),
            "last_queued": visit.last_queued,
            "last_dequeued": visit.last_dequeued,
            "earlier_good": visit.good_pages[:-1],
            "last_good": visit.good_pages[-1] if visit.good_pages else "",
            "pages_wait_until": visit.pages_wait_until,
        }
    )


def _visit_of(facts: dict[str, Any]) -> VisitRecord:
    health = facts.get("health", {})
    return VisitRecord(
        # A job may have facts that are no longer kept.
        Health(**{name: health[name] for name, _ in _DEFAULTS[Health] if name in health}),
        Robots(**facts.get("robots", {})),
        StandingOrders(**facts.get("orders", {})),
        facts.get("last_queued", ""),
        facts.get("last_dequeued", ""),
        [*facts.get("earlier_good", []), facts["last_good"]] if "last_good" in facts else [],
        facts.get("pages_wait_until", PAST),
    )


def _changed(facts: Health | StandingOrders | Robots) -> dict[str, Any]:
    return {
        name: value
        for name, default in _DEFAULTS[type(facts)]
        if (value := getattr(facts, name)) != default
    }


def _compact(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value and value not in (PAST, NEVER)}
