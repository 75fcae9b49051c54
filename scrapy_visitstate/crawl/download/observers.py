"""Ties each request under way to its lease."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...core.failures.handler import RetryDecision
from ...core.lease import Lease, Purpose
from ...core.records import Ending, Fate


class Withdrawn(IgnoreRequest):
    """A download is left to later, or to another worker. No errback sees this."""


@dataclass(slots=True, eq=False)
class Download:
    """Kept by the request's identity, never in its meta, which copies would inherit."""

    request: Request
    lease: Lease
    #: Whether nothing waits for it, so that a closing crawl need not either.
    expendable: bool = False
    #: Whether it has entered the downloader middlewares.
    used: bool = False
    #: Set if its download failed.
    decision: RetryDecision | None = None
    #: The ``max_retry_times`` entry of its meta, while ours stands in for it.
    own_retry_meta: dict[str, object] | None = None
    #: The request that a middleware returned in its place.
    successor: Request | None = None
    #: Whether the frontier has queued the successor, which a filter may drop.
    successor_queued: bool = False
    #: Whether it was stopped through no fault of its own, to be queued again.
    is_withdrawn: bool = False
    fate: Fate = Fate(Ending.IGNORED)  # noqa: RUF009

    @property
    def is_walk_in(self) -> bool:
        """Whether it is a download that the project made without the scheduler."""
        return self.lease.lane is None and self.lease.purpose is Purpose.PAGE

    @property
    def failures(self) -> tuple[str, ...]:
        """The kinds of its most recent failures, this one included."""
        earlier = self.lease.record.failures
        return (*earlier[-15:], self.decision.kind) if self.decision else earlier


class DownloadObserver:
    """Add one to ``Downloads.watchers``. None of its methods may raise."""

    def sending(self, ticket: Download) -> None:
        """The request is about to enter the downloader middlewares."""

    def ended(self, ticket: Download, result: Response | Request | None) -> None:
        """It has left them, with an exception if there is no result. No callback has run yet."""

    def done(self, ticket: Download) -> None:
        """For a queued request, all that came of it has been handled.

        What is written to the store here is committed together with the request's end.
        """
