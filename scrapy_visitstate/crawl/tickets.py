"""Ties each request under way to its lease."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy import Request
from scrapy.exceptions import IgnoreRequest

from ..core.judge import Verdict
from ..core.lease import Lease, Purpose
from ..core.records import Ending, Fate


class Withdrawn(IgnoreRequest):
    """A download is left to later, or to another worker. No errback sees this."""


@dataclass(slots=True, eq=False)
class Ticket:
    """Kept by the request's identity, never in its meta, which copies would inherit."""

    request: Request
    lease: Lease
    #: Whether nothing waits for it, so that a closing crawl need not either.
    expendable: bool = False
    #: Whether it has entered the downloader middlewares.
    used: bool = False
    #: Set if its download failed.
    verdict: Verdict | None = None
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
        return (*earlier[-15:], self.verdict.kind) if self.verdict else earlier
