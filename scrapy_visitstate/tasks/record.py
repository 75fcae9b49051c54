"""All that the store has of one task: its state, its counters, and each URL that it has met."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

from ..core.status.tasks import TaskState
from ..core.tables import JsonTable

if TYPE_CHECKING:
    from .task import Task


class PageOutcome(str, Enum):
    """The values are stored."""

    OPEN = "open"
    DOWNLOADED = "downloaded"
    CACHE_HIT = "cache_hit"
    FAILED = "failed"
    CANCELLED = "cancelled"
    #: Not a page: it only stands for the URL that it led to.
    REDIRECTED = "redirected"


_ENDINGS = {
    PageOutcome.DOWNLOADED: "downloaded",
    PageOutcome.CACHE_HIT: "cache_hits",
    PageOutcome.FAILED: "failed",
    PageOutcome.CANCELLED: "cancelled",
}
_COUNTERS = ("checked", "filtered", "queued", "met_before", *_ENDINGS.values())
#: Of the links to one page, the one that ranks lowest is its way in: depth, then parent.
Rank = tuple[int, str]


@dataclass
class TaskPage:
    """One URL of a task."""

    #: The key of its request in the seen set, in hexadecimal.
    key: str
    url: str
    depth: int = 0
    parent: str = ""
    #: The text, tag and nofollow flag of the link that is its way in.
    anchor: tuple[str, str, bool] | None = None
    link_attributes: dict[str, Any] = field(default_factory=dict)
    page_attributes: dict[str, Any] = field(default_factory=dict)
    outcome: PageOutcome = PageOutcome.OPEN
    status: int | None = None
    error: str | None = None
    #: The key that it redirected to, unless that was filtered.
    target: str | None = None
    #: Whether its links are stored, and whether they have been counted.
    has_links: bool = False
    is_expanded: bool = False

    @property
    def rank(self) -> Rank:
        return self.depth, self.parent


@dataclass(eq=False)
class TaskRecord:
    """The entries are written through. The rest is written by ``TaskRegistry.save``."""

    task: Task
    #: The task's own book.
    book: JsonTable
    #: Finds the key of a URL.
    key_of: Callable[[str], str]
    stop: Callable[[str], None] = field(init=False)
    #: The number of pages that are under way, and of changes that are being made.
    busy: int = field(default=0, init=False)

    # The fields from here on are stored.
    serial: int
    url: str
    #: What the scope is relative to.
    root: str
    options: dict[str, Any]
    #: The first run that was given the task, and a digest of the options that it had then.
    given: list[Any]
    #: On the crawl's clock.
    deadline: float | None
    #: The names of the functions, by chain.
    chains: dict[str, list[str]] = field(default_factory=dict)
    state: TaskState = TaskState.WAITING
    stop_reason: str | None = None
    arrived_at: float = field(default_factory=time.time)
    started_at: float | None = None
    ended_at: float | None = None
    counters: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTERS, 0))
    entries: int = 0
    #: How many URLs robots.txt forbade. They do not count toward ``max_pages``.
    forbidden: int = 0
    has_links: bool = False
    #: Where the line of pages that ``max_pages`` has cut short begins and ends.
    first_cut: int = 0
    next_cut: int = 0

    def fact(self) -> dict[str, Any]:
        unstored = ("task", "book", "key_of", "stop", "busy")
        return {name: value for name, value in vars(self).items() if name not in unstored}

    @property
    def open(self) -> int:
        return self.counters["queued"] - sum(self.counters[name] for name in _ENDINGS.values())

    @property
    def goes_on(self) -> bool:
        return self.state is not TaskState.FINISHED and self.stop_reason is None

    @property
    def has_room(self) -> bool:
        limit = self.task.max_pages
        return limit is None or self.counters["queued"] - self.forbidden < limit

    def get(self, key: str) -> TaskPage | None:
        fact = self.book.get(key)
        if fact is None:
            return None
        return TaskPage(key, **fact | {"outcome": PageOutcome(fact["outcome"])})

    def resolve(self, key: str) -> TaskPage | None:
        """Follow redirects, to a page or to the last URL before a filtered one."""
        entry = self.get(key)
        while entry is not None and entry.target is not None:
            entry = self.get(entry.target)
        return entry

    def look_up(self, url: str) -> TaskPage | None:
        try:
            entry = self.resolve(self.key_of(url))
        except ValueError:
            return None
        return None if entry is None or entry.outcome is PageOutcome.REDIRECTED else entry

    def add(self, entry: TaskPage) -> None:
        # The numbers let the entries be listed with no wait for the store.
        self.book.put(f"#{self.entries}", entry.key)
        self.entries += 1
        self.put(entry)

    def put(self, entry: TaskPage) -> None:
        fact = {name: value for name, value in vars(entry).items() if value and name != "key"}
        self.book.put(entry.key, fact)

    def end(self, entry: TaskPage, outcome: PageOutcome, error: str | None = None) -> None:
        entry.outcome, entry.error = outcome, error
        self.counters[_ENDINGS[outcome]] += 1
        self.put(entry)

    def recount(self, source: str, destination: str) -> None:
        self.counters[source] -= 1
        self.counters[destination] += 1

    def pages(self) -> Iterator[TaskPage]:
        for number in range(self.entries):
            entry = self.get(self.book.get(f"#{number}"))
            if entry is not None and entry.outcome is not PageOutcome.REDIRECTED:
                yield entry


@dataclass(frozen=True, slots=True)
class Result:
    #: After any redirects.
    url: str
    depth: int
    parent: str | None
    #: The HTTP status, if there was a response.
    status: int | None
    attributes: dict[str, Any]
    #: "open", "downloaded", "cache_hit", "failed" or "cancelled".
    outcome: str
    #: Why it failed, or None.
    error: str | None


class Results(Mapping[str, Result]):
    """A URL that redirected finds the page that it led to, but is not listed."""

    def __init__(self, ledger: TaskRecord) -> None:
        self._ledger = ledger

    def __getitem__(self, url: str) -> Result:
        entry = self._ledger.look_up(url)
        if entry is None:
            raise KeyError(url)
        is_left = entry.outcome is PageOutcome.OPEN and self._ledger.state is TaskState.FINISHED
        return Result(
            entry.url,
            entry.depth,
            entry.parent or None,
            entry.status,
            entry.link_attributes | entry.page_attributes,
            (PageOutcome.CANCELLED if is_left else entry.outcome).value,
            entry.error,
        )

    def __iter__(self) -> Iterator[str]:
        return (entry.url for entry in self._ledger.pages())

    def __len__(self) -> int:
        return self._ledger.counters["queued"]


class OpenURLs(Collection[str]):
    def __init__(self, ledger: TaskRecord) -> None:
        self._ledger = ledger

    def __contains__(self, url: object) -> bool:
        return bool(self) and isinstance(url, str) and _is_open(self._ledger.look_up(url))

    def __iter__(self) -> Iterator[str]:
        return (entry.url for entry in (self._ledger.pages() if self else ()) if _is_open(entry))

    def __len__(self) -> int:
        return self._ledger.open


def _is_open(entry: TaskPage | None) -> bool:
    return entry is not None and entry.outcome is PageOutcome.OPEN
