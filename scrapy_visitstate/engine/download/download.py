"""What is known of one request while it is under way."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Headers, Response

from ...frontier.lease import Lease, Purpose, RetryDecision
from ...frontier.outcomes import Ending, Outcome
from ...frontier.store import RowKey
from .observers import DownloadReport


class Fetch(NamedTuple):
    """What came back from the network, before any middleware saw it."""

    ended: float
    address: str | None
    status: int | None = None
    size: int | None = None
    headers: Headers | None = None
    error: str = ""
    peer: str | None = None


@dataclass(slots=True, eq=False)
class Download:
    """Kept by the request's identity, never in its meta, which copies would inherit."""

    request: Request
    lease: Lease
    #: Whether nothing waits for it, so that a closing crawl need not either.
    expendable: bool = False
    has_entered: bool = False
    rows: Collection[RowKey] = ()
    #: Ends the transfer while it is in a download handler.
    cancel: Callable[[], object] | None = None
    ending: Ending = Ending(Outcome.IGNORED)  # noqa: RUF009
    fetch: Fetch | None = None
    #: The one that goes to the spider.
    response: Response | None = None
    successor: Request | None = None
    retry: RetryDecision | None = None
    successor_queued: bool = False
    is_withdrawn: bool = False
    #: Whether something else will try it again, so that the store need not keep it.
    is_taken_over: bool = False

    def report(self) -> DownloadReport:
        lease = self.lease
        failures = lease.record.failures
        if lease.decision is not None:
            failures = (*failures[-15:], lease.decision.kind)
        return DownloadReport(
            self.request,
            lease.record,
            lease.queue is not None,
            lease.queue is None and lease.purpose is Purpose.PAGE,
            failures,
            self.ending,
            self.successor,
            self.retry,
            self.successor_queued,
            self.is_withdrawn,
            self.fetch.status if self.fetch else None,
            self.fetch.headers if self.fetch else None,
            self.fetch.peer if self.fetch else None,
        )

    @property
    def needs_claim(self) -> bool:
        """Downloads that bypass the queues need none: each worker limits its own."""
        lease = self.lease
        is_for_a_queue = lease.purpose is Purpose.ROBOTS and self.expendable
        return is_for_a_queue or (lease.is_queued and not lease.exempt)
