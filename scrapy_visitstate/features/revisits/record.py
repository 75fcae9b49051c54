"""What is known of one recurring page."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from ...common.text import duration
from ...frontier.store import Archive, Await, RowKey
from ...frontier.tables import ReadOnlyTable
from .intervals import DAY

REVISIT_TABLE = "revisits"
#: The last version of each page, which only a visit reads.
VERSION_TABLE = "versions"


@dataclass(frozen=True, slots=True)
class RevisitSnapshot:
    """Describes one recurring page at one moment. Times are seconds from that moment."""

    interval: float
    due_in: float
    #: None if it has not answered yet, or has not been seen to change.
    since_visit: float | None
    since_change: float | None
    visits: int
    changes: int
    fetches_per_day: float
    #: Whether it waits beyond its interval, because a sitemap says that it has not changed.
    follows_sitemap: bool = False
    #: Whether its last visit found that the page no longer exists.
    is_gone: bool = False

    def __str__(self) -> str:
        when = f"every {duration(self.interval)} ({self.fetches_per_day:,.2f} fetches a day)"
        if self.follows_sitemap:
            when = "when its sitemap says that it has changed"
        change = "" if self.is_gone else ", no change seen"
        if self.since_change is not None and not self.is_gone:
            change = f", last changed {duration(self.since_change)} ago"
        return f"revisited {when}{change}, next visit in {duration(self.due_in)}"


@dataclass(slots=True)
class RevisitRecord:
    """The names of the fields are stored. Times are on the crawl's clock."""

    interval: float
    due: float
    visited: float | None = None
    changed: float | None = None
    visits: int = 0
    changes: int = 0
    misses: int = 0
    digest: str = ""
    #: What the caller needs to make the next visit conditional.
    validators: list[str] = field(default_factory=list)
    #: The seconds before each recent revisit, negative if it found no change.
    recent: list[float] = field(default_factory=list)
    rate_class: int | None = None
    #: Its first interval. 0 is not known.
    first: float = 0.0
    #: So long before it is due, a run may begin and still take it.
    early: float = 0.0
    #: Whether it is not a page, but a file that lists pages or other such files.
    is_sitemap: bool = False
    #: Whether a sitemap or a feed has listed it.
    is_listed: bool = False
    #: The sitemap that has listed it last. For a sitemap, all that list it, with spaces between.
    source: str = ""
    #: For a sitemap, since when no index has listed it.
    orphaned: float | None = None
    #: The latest time of change that a sitemap or a feed has given, in seconds since 1970.
    lastmod: float | None = None
    #: While its sitemap is trusted, it is checked once in so many first intervals, on average.
    sample: float = 0.0
    #: How long it waits beyond its due time on that sitemap's word.
    wait: float = 0.0
    #: Whether ``lastmod`` has moved since the last visit.
    is_announced: bool = False
    #: If the last visit found a change that was not announced, how many pages it stands for.
    surprise: float = 0.0
    #: Whether such a change was never announced, so that the sitemap's word is not taken for it.
    is_doubted: bool = False

    @property
    def opens(self) -> float:
        """From when its next visit may be made."""
        return self.due - self.early + self.wait

    @property
    def fetches_per_day(self) -> float:
        return DAY / (max(self.interval, self.first * self.sample) if self.wait else self.interval)

    def snapshot(self, now: float) -> RevisitSnapshot:
        return RevisitSnapshot(
            interval=self.interval,
            due_in=max(0.0, self.due + self.wait - now),
            since_visit=None if self.visited is None else now - self.visited,
            since_change=None if self.changed is None else now - self.changed,
            visits=self.visits,
            changes=self.changes,
            fetches_per_day=self.fetches_per_day,
            follows_sitemap=self.wait > 0,
            is_gone=self.misses > 0,
        )

    def to_json(self) -> dict[str, Any]:
        facts = ((name, getattr(self, name)) for name in _DEFAULTS)
        return {name: value for name, value in facts if value != _DEFAULTS[name]}


_DEFAULTS = {**asdict(RevisitRecord(0, 0)), "interval": None, "due": None}


def read_revisit(table: ReadOnlyTable, key: bytes) -> RevisitRecord | None:
    fields = table.get(key.hex())
    return None if fields is None else RevisitRecord(**fields)


@asynccontextmanager
async def loaded_revisit(archive: Archive, key: bytes, wait: Await) -> AsyncIterator[None]:
    if not archive.is_loaded(revisit_row(key)):
        await wait(partial(archive.find, key))  # It may have been added since the last commit.
    async with archive.rows_loaded([revisit_row(key)], wait):
        yield


async def look_up_revisit(archive: Archive, key: bytes, wait: Await) -> RevisitSnapshot | None:
    async with loaded_revisit(archive, key, wait):
        entry = read_revisit(ReadOnlyTable(archive, REVISIT_TABLE), key)
    return entry.snapshot(archive.clock()) if entry else None


def revisit_row(key: bytes) -> RowKey:
    """The row to load before asking the schedule about this page."""
    return REVISIT_TABLE, key.hex()
