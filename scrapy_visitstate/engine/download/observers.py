"""The seam for features that watch downloads."""

from collections.abc import Collection
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Headers, Response

from ...frontier.lease import RetryDecision
from ...frontier.outcomes import Ending
from ...frontier.records import Record
from ...frontier.store import RowKey


class DownloadReport(NamedTuple):
    """One request under way, as it stands at one moment."""

    request: Request
    record: Record
    #: False for robots.txt, for probes, and for downloads that bypass the scheduler.
    is_queued: bool
    #: Whether it is the project's own, and has bypassed the scheduler.
    is_direct: bool
    #: The kinds of its most recent failures, this attempt's included.
    failures: tuple[str, ...]
    ending: Ending
    #: The request that a middleware returned in its place, and if that is its retry, the terms.
    successor: Request | None
    retry: RetryDecision | None
    #: Whether the frontier has queued the successor, which a filter may drop.
    successor_queued: bool
    #: Whether it was stopped through no fault of its own, to be queued again.
    is_withdrawn: bool
    #: Those of the response as it came, which a redirect or a retry keeps from the spider.
    status: int | None
    headers: Headers | None
    #: The address that has answered, unless that is unknown or a proxy's.
    peer: str | None


class DownloadObserver:
    """Add one to ``DownloadLifecycle.observers``. What it raises is logged, and stops nothing."""

    def rows(self, download: DownloadReport) -> Collection[RowKey]:
        """The notes that the other methods will read. A shared crawl loads them ahead."""
        return ()

    def sending(self, download: DownloadReport) -> None:
        """The request is about to enter the downloader middlewares."""

    def ended(self, download: DownloadReport, result: Response | Request | None) -> None:
        """It has left them, with an exception if there is no result. No callback has run yet."""

    def done(self, download: DownloadReport) -> bool:
        """For a queued request, all that came of it has been handled.

        What is written to the store here is committed together with the request's end. Return True
        to take charge of trying it again, so that the store does not keep it for a later run.
        """
        return False
