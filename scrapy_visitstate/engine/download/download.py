"""The one object that carries a request from its hand-out until it is done."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from scrapy import Request
from scrapy.http import Headers, Response

from ...frontier.crawl_log import LogEntry, PageChange
from ...frontier.lease import FetchResult, Lease, Purpose, RetryDecision
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import INTERNAL, Record
from ...frontier.store import RowKey
from ..meta import DEFERRED, IS_LOGIN, SITEMAP

T = TypeVar("T")

#: The result of a fetch that says nothing against its site.
ANSWERED = FetchResult(responded=True)
_UNSENT = Ending(Outcome.IGNORED)


class Owner(Enum):
    """Whose request it is."""

    # These come through the queues.
    SPIDER = auto()
    #: The frontier's own, for a sitemap or for the robots.txt that names one.
    SITEMAP = auto()
    #: The frontier's own, which fetches nothing and only calls a feature back.
    INTERNAL = auto()

    # These bypass the queues.
    #: The project's own, such as a media pipeline's.
    DIRECT = auto()
    LOGIN = auto()
    ROBOTS = auto()
    #: The frontier's own, to see whether a site or the network works.
    CHECK = auto()


class Verdict(Enum):
    """What a response is. ``Judge.verdict`` has the order in which they are tried."""

    #: A firewall's or a bot filter's page.
    CHALLENGE = auto()
    #: The site says that it is asked too often.
    THROTTLED = auto()
    #: A 304, which has no page to judge.
    NOT_MODIFIED = auto()
    #: The project says that it is a ban.
    DECLARED_REFUSAL = auto()
    LOGGED_OUT = auto()
    #: An error that may be worth a retry, or that may be a ban.
    FAILURE = auto()
    REDIRECT = auto()
    #: A recurring page that is as it was at its last visit.
    UNCHANGED = auto()
    #: The site's own answer to the request, which may be a 404.
    PAGE = auto()


class Fetch(NamedTuple):
    """What came back from the network, before any middleware saw it."""

    ended: float
    address: str | None
    status: int | None = None
    size: int | None = None
    headers: Headers | None = None
    error: str = ""
    #: The address that has answered, unless that is unknown or a proxy's.
    peer: str | None = None


@dataclass(slots=True, eq=False)
class Download:
    """It is found by its request's identity, never through ``meta``, which copies would inherit."""

    request: Request
    lease: Lease
    record: Record
    owner: Owner
    is_from_queue: bool
    #: Whether nothing waits for it, so that a closing crawl need not either.
    is_expendable: bool = False

    # On its way to the network.
    has_entered: bool = False
    is_in_middlewares: bool = False
    #: The rows of tables that have been loaded for it.
    rows: Collection[RowKey] = ()
    #: Whether its site has a login, so that a 403 may only mean that the session has ended.
    has_login: bool = False
    #: Whether its page is known to be real: it has been visited before, or a sitemap lists it.
    is_vouched_for: bool = False
    #: Ends the transfer while it is in a download handler.
    cancel: Callable[[], object] | None = None

    # On its way back.
    fetch: Fetch | None = None
    #: What the fetch says of its site, until the frontier has been told.
    result: FetchResult = ANSWERED
    #: The response whose page the verdict has taken into account.
    judged_page: Response | None = None
    verdict: Verdict | None = None
    #: The request's own ``max_retry_times``, while the frontier's stands in for it.
    own_retry_bound: int | None = None
    #: The response that goes to the spider.
    response: Response | None = None
    #: The request that takes its place, and if that is its retry, the terms.
    successor: Request | None = None
    retry: RetryDecision | None = None
    #: Whether the frontier has queued the successor, which a filter may drop.
    is_successor_queued: bool = False
    #: Whether it was stopped through no fault of its own, to be queued again.
    is_withdrawn: bool = False

    # At its end.
    ending: Ending = _UNSENT
    #: The first error that its callback or a pipeline has raised, and the outcome for that.
    output_error: tuple[Outcome, str] | None = None
    #: What a visit to a recurring page has found.
    change: PageChange | None = None
    #: Whether a feature will try it again, so that the store need not keep it.
    is_taken_over: bool = False
    entry: LogEntry | None = None

    _states: dict[type, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, lease: Lease) -> "Download":
        return cls(request, lease, lease.record, _owner_of(request, lease), lease.is_from_queue)

    def keep(self, state: T) -> T:
        """Keep a feature's own state for this download, under its class."""
        self._states[type(state)] = state
        return state

    def state(self, kind: type[T]) -> T | None:
        return self._states.get(kind)

    def drop(self, kind: type) -> None:
        self._states.pop(kind, None)

    @property
    def status(self) -> int | None:
        """That of the response as it came, which a redirect or a retry keeps from the spider."""
        return self.fetch.status if self.fetch else None

    @property
    def failures(self) -> tuple[str, ...]:
        """The kinds of its most recent failures, this attempt's included."""
        earlier, decision = self.record.failures, self.lease.decision
        return earlier if decision is None else (*earlier[-15:], decision.kind)

    @property
    def is_redirected(self) -> bool:
        """If it has a successor and is not, that is a retry, or a plugin's stand-in for it."""
        if self.successor is None:
            return False
        if _hops(self.successor) > _hops(self.request):
            return True
        return self.verdict is Verdict.REDIRECT and self.successor.url != self.request.url

    @property
    def is_deferred(self) -> bool:
        """Whether it has been sent to the back of its queue, before any middleware changed it."""
        return self.is_withdrawn and self.successor is not None and DEFERRED in self.successor.meta

    @property
    def needs_claim(self) -> bool:
        """Downloads that bypass the queues need none: each worker limits its own."""
        is_for_a_queue = self.lease.purpose is Purpose.ROBOTS and self.is_expendable
        return is_for_a_queue or (self.is_from_queue and not self.lease.exempt)


def _owner_of(request: Request, lease: Lease) -> Owner:
    if lease.queue is not None:
        if lease.record.queue.group == INTERNAL:
            return Owner.INTERNAL
        return Owner.SITEMAP if SITEMAP in request.meta else Owner.SPIDER
    if lease.purpose is Purpose.PAGE:
        return Owner.LOGIN if IS_LOGIN in request.meta else Owner.DIRECT
    is_for_rules = lease.purpose in (Purpose.ROBOTS, Purpose.ROBOTS_REDIRECT)
    return Owner.ROBOTS if is_for_rules else Owner.CHECK


def _hops(request: Request) -> int:
    return len(request.meta.get("redirect_urls", ()))
