"""All that the store has of one task: its state, its counters, and each URL that it has met."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

from ..core.books import Book
from ..core.task_progress import TaskState

if TYPE_CHECKING:
    from .task import Task


class Outcome(str, Enum):
    """The values are stored."""

    OPEN = "open"
    DOWNLOADED = "downloaded"
    CACHE_HIT = "cache_hit"
    FAILED = "failed"
    CANCELLED = "cancelled"
    #: Not a page: it only stands for the URL that it led to.
    REDIRECTED = "redirected"


_ENDINGS = {
    Outcome.DOWNLOADED: "downloaded",
    Outcome.CACHE_HIT: "cache_hits",
    Outcome.FAILED: "failed",
    Outcome.CANCELLED: "cancelled",
}
_COUNTERS = ("checked", "filtered", "queued", "met_before", *_ENDINGS.values())
#: Of the links to one page, the one that ranks lowest is its way in: depth, then parent.
Rank = tuple[int, str]


@dataclass
class Entry:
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
    outcome: Outcome = Outcome.OPEN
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
class Ledger:
    """The entries are written through. The rest is written by ``Roll.save``."""

    task: Task
    #: The task's own book.
    book: Book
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

    def get(self, key: str) -> Entry | None:
        fact = self.book.get(key)
        if fact is None:
            return None
        return Entry(key, **fact | {"outcome": Outcome(fact["outcome"])})

    def resolve(self, key: str) -> Entry | None:
        """Follow redirects, to a page or to the last URL before a filtered one."""
        entry = self.get(key)
        while entry is not None and entry.target is not None:
            entry = self.get(entry.target)
        return entry

    def look_up(self, url: str) -> Entry | None:
        try:
            entry = self.resolve(self.key_of(url))
        except ValueError:
            return None
        return None if entry is None or entry.outcome is Outcome.REDIRECTED else entry

    def add(self, entry: Entry) -> None:
        # The numbers let the entries be listed with no wait for the store.
        self.book.put(f"#{self.entries}", entry.key)
        self.entries += 1
        self.put(entry)

    def put(self, entry: Entry) -> None:
        fact = {name: value for name, value in vars(entry).items() if value and name != "key"}
        self.book.put(entry.key, fact)

    def end(self, entry: Entry, outcome: Outcome, error: str | None = None) -> None:
        entry.outcome, entry.error = outcome, error
        self.counters[_ENDINGS[outcome]] += 1
        self.put(entry)

    def recount(self, source: str, destination: str) -> None:
        self.counters[source] -= 1
        self.counters[destination] += 1

    def pages(self) -> Iterator[Entry]:
        for number in range(self.entries):
            entry = self.get(self.book.get(f"#{number}"))
            if entry is not None and entry.outcome is not Outcome.REDIRECTED:
                yield entry
