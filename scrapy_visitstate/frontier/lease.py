"""A request between the frontier and the end of its callback."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from .hosts.learning import Start
from .hosts.limiters import Limiter, Waiver
from .hosts.visit_state import HostLimiter, HostQueue, VisitState, WorkbenchEntry
from .outcomes import Ending
from .policy import FailureRule
from .records import Record

_NOT_STARTED = Start(0.0, 0.0, 0.0, 1)
#: The kinds of failure with which a site may say that it is asked too often.
REFUSALS = ("throttled", "unavailable")


class Purpose(Enum):
    PAGE = auto()
    ROBOTS = auto()
    #: A redirect that a robots.txt fetch follows.
    ROBOTS_REDIRECT = auto()
    #: A fetch that only tests the network during an outage.
    NETWORK_PROBE = auto()
    #: A fetch of a page that should work, to tell whether the site fails or only some pages.
    CHECK = auto()
    #: No fetch, but the right to log in to a host. The login's own downloads bypass the queues.
    LOGIN = auto()


class Stage(Enum):
    #: Holds no slot: a refusal, or a download that did not come through the queue.
    UNRESERVED = auto()
    RESERVED = auto()
    FETCHING = auto()
    RELEASED = auto()


class Quota(NamedTuple):
    """What a response's headers say is left, and in how many seconds there is more."""

    remaining: int
    reset_in: float


class FetchResult(NamedTuple):
    """What the frontier needs to know of how a download went."""

    #: Whether the server sent a response, of any status.
    responded: bool
    #: None for a success, and for an error that says nothing about the server.
    rule: FailureRule | None = None
    detail: str = ""
    retry_after: float = 0.0
    connection_closed: bool = False
    quota: Quota | None = None
    #: Whether it is a page that could be asked for again, as a check.
    is_good: bool = False
    #: Whether it is a success that could not, such as that of a POST.
    is_served: bool = False
    #: Whether it is a 403, a lost connection or the like, which may be meant for the crawler.
    may_be_ban: bool = False
    #: Whether it is a 403, whose Retry-After is far more likely for the crawler than for the page.
    is_forbidden: bool = False
    #: Whether a cache in front of the site has answered.
    is_cached: bool = False
    #: Whether its status is from 400 to 499.
    is_client_error: bool = False

    @property
    def is_refusal(self) -> bool:
        return self.rule is not None and self.rule.kind in REFUSALS

    @property
    def ends_quota(self) -> bool:
        return self.quota is not None and not self.quota.remaining


class Attempts(NamedTuple):
    #: The retries that the request has had.
    spent: int = 0
    #: The most that the user allows it, if they have said.
    bound: int | None = None


class RetryDecision(NamedTuple):
    kind: str
    retry: bool
    #: How long the retry waits on its own account.
    wait: float = 0.0
    #: Whether the retry spends none of the request's attempts.
    free: bool = False
    #: Whether the visit state has taken the blame, and does the waiting.
    serious: bool = False
    #: Whether the retry goes ahead of its queue, because the frontier learns from its outcome.
    goes_first: bool = False
    #: Whether the retry waits in the group ``WAITING``.
    is_parked: bool = False


@dataclass(slots=True, eq=False)
class Lease:
    """A request that has been handed out.

    It holds politeness slots until the download ends, and its record until it is finished.
    """

    #: For robots.txt, the record that needs the rules.
    record: Record
    visit: VisitState
    #: The host's or download slot's, then that of a slot that a middleware chose later.
    limiters: tuple[HostLimiter, ...]
    purpose: Purpose = Purpose.PAGE
    #: The queue it came from, unless it bypassed the queues.
    queue: HostQueue | None = None
    #: Whether it has been counted toward the budgets.
    is_counted: bool = False
    #: Set if the request must not be downloaded.
    refusal: Ending | None = None
    stage: Stage = Stage.UNRESERVED
    #: These differ only if the host's address changed before the fetch started.
    reserved_entry: WorkbenchEntry | None = None
    entry: WorkbenchEntry | None = None
    started: float = 0.0
    #: Whether it started while its visit state was broken, in doubt, or had not answered yet.
    is_probe: bool = False
    #: The visit state's count of failures at the start, which tells fetches that fail together.
    epoch: int = 0
    #: Identifies the proxy in use to the caller, or None.
    route: Any = None
    waiver: Waiver | None = None
    host_start: Start = _NOT_STARTED
    address_start: Start = _NOT_STARTED
    #: For a check that is free of the learned pace, when it may start.
    hasty_start: float | None = None
    #: Whether it is the one check that asks if a long Retry-After was for the whole site.
    settles_wait: bool = False
    #: A result that has yet to count, since it may still be declared a refusal.
    unjudged: FetchResult | None = None
    #: Whether its fetch has failed, and an inquiry has yet to say what follows.
    is_held: bool = False
    #: Set if its fetch has failed.
    decision: RetryDecision | None = None
    #: Once it has fetched, until when each slot that it used rests.
    rests: Mapping[Limiter, float] | None = None

    @property
    def exempt(self) -> bool:
        return not self.limiters

    @property
    def is_from_queue(self) -> bool:
        return self.queue is not None

    @property
    def is_direct(self) -> bool:
        """Whether it is for a download that bypasses the queues, such as a media pipeline's."""
        return self.queue is None and self.purpose not in (Purpose.ROBOTS, Purpose.ROBOTS_REDIRECT)

    @property
    def origin(self) -> str:
        return self.visit.origin

    @property
    def purge_ending(self) -> Ending | None:
        return self.visit.purge_ending() if self.visit.purged else None

    @property
    def slot(self) -> str | None:
        """The host or the download slot that it was handed out under."""
        return self.limiters[0].key if self.limiters else None

    @property
    def slot_limits(self) -> tuple[float, int]:
        """The delay and concurrency of the download slot that it is in now."""
        limiter = self.limiters[-1] if self.limiters else self.visit.host.limiter
        return limiter.delay, limiter.concurrency

    @property
    def crowds_a_slot(self) -> bool:
        """Whether a middleware has moved it to a download slot that many hosts feed.

        The queues cannot plan for that slot. If all who wait for it gave up their places in the
        downloader, every host would send its requests there at once.
        """
        limiters = self.limiters
        return (
            self.is_from_queue and len(limiters) > 1 and limiters[1].users > limiters[0].concurrency
        )
