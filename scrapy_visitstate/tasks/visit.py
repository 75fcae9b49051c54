"""One request of a task, from the downloader middlewares to the end of its callback."""

from __future__ import annotations

from dataclasses import dataclass

from ..crawl.download.observers import Download
from ..crawl.features.links import PageLinks
from .record import PageOutcome, TaskPage, TaskRecord


@dataclass(slots=True, eq=False)
class PageVisit:
    """It gathers what the request brings. The ledger gets that in one step, at the end."""

    ticket: Download
    ledger: TaskRecord
    key: str
    #: Stays open if the request is replaced, or refused because the task has stopped.
    outcome: PageOutcome = PageOutcome.OPEN
    status: int | None = None
    error: str | None = None
    links: PageLinks | None = None
    digest: str | None = None
    #: Whether the page filters agree that its links are followed.
    follow: bool = False
    #: Where its redirect leads, unless that is filtered.
    target: TaskPage | None = None
    #: Whether the callback has yielded the request again.
    is_retried: bool = False

    @property
    def entry(self) -> TaskPage:
        """Read afresh, since a shorter path may be found at any time."""
        entry = self.ledger.get(self.key)
        assert entry is not None
        return entry
