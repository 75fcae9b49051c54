"""The one object that carries a request from its hand-out until it is done, and how it ends."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response

from ...frontier.crawl_log import LogEntry, PageChange
from ...frontier.lease import FetchResult, Lease, Purpose, RetryDecision
from ...frontier.outcomes import FETCHED, SENT_BACK, Ending, Outcome
from ...frontier.records import INTERNAL, Record
from ...frontier.store import RowKey
from ..meta import IS_LOGIN, SITEMAP
from .classify import describe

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

    downloaded: float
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

    # On its way to the network. Downloads, Outbound and the features' ``sending`` write these.
    has_entered: bool = False
    is_in_middlewares: bool = False
    #: The rows of tables that have been loaded for it.
    rows: Collection[RowKey] = ()
    #: Whether its site has a login, so that a 403 may only mean that the session has ended.
    has_login: bool = False
    #: Ends the transfer while it is in a download handler.
    cancel: Callable[[], object] | None = None

    # On its way back. Outbound writes ``fetch``, and Consequences and Downloads the others.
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

    # At its end. Downloads writes the ending, and the features may add to it.
    ending: Ending = _UNSENT
    #: The first error that its callback or a pipeline has raised, and the outcome for that.
    output_error: tuple[Outcome, str] | None = None
    #: What a visit to a recurring page has found, and in words what has changed.
    change: PageChange | None = None
    change_detail: str = ""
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
        record, decision = self.record, self.lease.decision
        return record.failures if decision is None else record.failures_with(decision.kind)

    @property
    def is_redirected(self) -> bool:
        """Whether its successor follows a redirect, and is not a retry or a plugin's stand-in."""
        if self.successor is None:
            return False
        if _hops(self.successor) > _hops(self.request):
            return True
        return self.verdict is Verdict.REDIRECT and self.successor.url != self.request.url

    @property
    def needs_claim(self) -> bool:
        """Downloads that bypass the queues need none: each worker limits its own."""
        is_for_a_queue = self.lease.purpose is Purpose.ROBOTS and self.is_expendable
        return is_for_a_queue or (self.is_from_queue and not self.lease.exempt)


def ending_with_error(download: Download, error: Exception) -> Ending:
    """For a download that leaves the middlewares with an exception."""
    if download.lease.refusal is not None:
        return download.lease.refusal
    if isinstance(error, IgnoreRequest):
        return Ending(Outcome.IGNORED, describe(error))
    return _given_up(download, describe(error))


def ending_with_answer(download: Download) -> Ending:
    """For one that leaves them with a successor or a response."""
    if (successor := download.successor) is not None:
        if successor.url == download.request.url:  # So is a redirect that only sets a cookie.
            return Ending(Outcome.RETRIED, successor.url)
        outcome = Outcome.REDIRECTED if download.is_redirected else Outcome.REPLACED
        return Ending(outcome, successor.url)
    response = download.response
    assert response is not None
    if download.lease.decision is not None:
        return _given_up(download, f"HTTP {response.status}")
    if response.status >= 500 and "cached" in response.flags:  # Its retries were cache hits.
        return Ending(Outcome.GIVEN_UP, f"HTTP {response.status}, from the HTTP cache")
    outcome = Outcome.HTTP_ERROR if response.status >= 400 else Outcome.SUCCEEDED
    return Ending(outcome, str(response.status))


def final_ending(download: Download) -> Ending:
    """Take into account what has become of its successor, and of its callback's output."""
    ending = download.ending
    if download.is_withdrawn:
        return SENT_BACK if download.fetch is None else ending
    if ending.outcome is Outcome.RETRIED and not download.is_successor_queued:
        return Ending(Outcome.IGNORED, "it led to the same URL, and a filter dropped that request")
    if download.output_error is not None and ending.outcome.status == FETCHED:
        return ending._replace(outcome=download.output_error[0])
    return ending


def _given_up(download: Download, last: str) -> Ending:
    failures = download.failures
    times = f" {len(failures)} times" if len(failures) > 1 else ""
    joint = ", the last time with" if len(set(failures)) > 1 else " with"
    return Ending(Outcome.GIVEN_UP, f"failed{times}{joint} {last}")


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
