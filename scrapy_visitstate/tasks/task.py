"""A task as its user sees it, and the record behind that. Each refers to the other."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, MutableSequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, timedelta, timezone
from typing import Any

from scrapy import Request

from ..core.status.tasks import TaskState
from ..core.store import JsonTable
from ..crawl.config import values
from ..crawl.features.links import PageLinks
from . import options
from .chains import CHAINS, Chain, Step
from .entry import PageOutcome, Result, TaskPage
from .scope import Scope


class _Counter:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, task: Task | None, owner: type) -> int:
        record = task and task._record
        return record.counters[self._name] if record else 0


@dataclass(eq=False, repr=False)
class Task:
    """A bounded crawl from one URL. Once a spider has it, only its chains can be changed."""

    url: str
    _: KW_ONLY
    #: If empty, it gets its URL as its id when it is added.
    id: str = ""
    depth: int | None = None
    scope: Scope = Scope.INTERNAL
    max_pages: int | None = None
    expires_after: float | timedelta | None = None
    max_page_size: int | None = None
    max_download_time: float | None = None
    head_only: bool = False
    obey_robots: bool | None = None
    skip_extensions: Collection[str] = options.SKIPPED_EXTENSIONS
    content_seen: bool = False
    use_cache: bool = False
    refetch_before: date | None = None
    keep_source: bool | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    link_classifiers: MutableSequence[Step] = field(default_factory=list)
    link_filters: MutableSequence[Step] = field(default_factory=list)
    page_classifiers: MutableSequence[Step] = field(default_factory=list)
    page_filters: MutableSequence[Step] = field(default_factory=list)
    _record: TaskRecord | None = field(default=None, init=False)

    # checked = filtered + queued + met_before
    checked = _Counter()
    filtered = _Counter()
    queued = _Counter()
    met_before = _Counter()
    # At the end, queued = downloaded + cache_hits + failed + cancelled
    downloaded = _Counter()
    cache_hits = _Counter()
    failed = _Counter()
    cancelled = _Counter()

    def __post_init__(self) -> None:
        if self.refetch_before is not None and not self.use_cache:
            raise ValueError("refetch_before has no effect without use_cache=True.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in CHAINS and name in vars(self):
            vars(self)[name].replace(value)
        elif name in CHAINS:
            vars(self)[name] = Chain(name, value)
        elif self._record is not None:
            raise AttributeError(
                f"{name} cannot be set: once a task has been added, only its chains can change."
            )
        else:
            parser = options.PARSERS.get(name)
            vars(self)[name] = values.argument(parser, name, value) if parser else value

    def __repr__(self) -> str:
        return f"<Task {self.id or self.url}>"

    def stop(self, reason: str = "stopped") -> None:
        """Cancel its queued URLs. Pages that are under way still reach their callbacks."""
        if not (isinstance(reason, str) and reason):
            raise ValueError(f"The reason is {reason!r}, but must be text that is not empty.")
        self._added.stop(reason)

    @property
    def finished(self) -> bool:
        return self._added.state is TaskState.FINISHED

    @property
    def stopped(self) -> bool:
        """Whether it was cut short: by ``stop``, ``expires_after`` or ``max_pages``."""
        return self.stop_reason is not None

    @property
    def stop_reason(self) -> str | None:
        return self._added.stop_reason

    @property
    def arrived_at(self) -> datetime:
        return datetime.fromtimestamp(self._added.arrived_at, timezone.utc)

    @property
    def started_at(self) -> datetime | None:
        return _moment(self._added.started_at)

    @property
    def ended_at(self) -> datetime | None:
        return _moment(self._added.ended_at)

    @property
    def open_urls(self) -> Collection[str]:
        """Those that are queued or under way."""
        return OpenURLs(self._added)

    @property
    def results(self) -> Mapping[str, Result]:
        """By URL, in the order in which they were queued. The open ones are there too."""
        return Results(self._added)

    @property
    def _added(self) -> TaskRecord:
        if self._record is None:
            raise RuntimeError(f"{self!r} has not been added to a spider.")
        return self._record


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, timezone.utc)


_ENDINGS = {
    PageOutcome.DOWNLOADED: "downloaded",
    PageOutcome.CACHE_HIT: "cache_hits",
    PageOutcome.FAILED: "failed",
    PageOutcome.CANCELLED: "cancelled",
}
_COUNTERS = ("checked", "filtered", "queued", "met_before", *_ENDINGS.values())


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


class Results(Mapping[str, Result]):
    """A URL that redirected finds the page that it led to, but is not listed."""

    def __init__(self, record: TaskRecord) -> None:
        self._record = record

    def __getitem__(self, url: str) -> Result:
        entry = self._record.look_up(url)
        if entry is None:
            raise KeyError(url)
        is_left = entry.outcome is PageOutcome.OPEN and self._record.state is TaskState.FINISHED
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
        return (entry.url for entry in self._record.pages())

    def __len__(self) -> int:
        return self._record.counters["queued"]


class OpenURLs(Collection[str]):
    def __init__(self, record: TaskRecord) -> None:
        self._record = record

    def __contains__(self, url: object) -> bool:
        return bool(self) and isinstance(url, str) and _is_open(self._record.look_up(url))

    def __iter__(self) -> Iterator[str]:
        return (entry.url for entry in (self._record.pages() if self else ()) if _is_open(entry))

    def __len__(self) -> int:
        return self._record.open


def _is_open(entry: TaskPage | None) -> bool:
    return entry is not None and entry.outcome is PageOutcome.OPEN


@dataclass(slots=True, eq=False)
class PageVisit:
    """One request of a task, under way. The record gets what it brings in one step, at the end."""

    request: Request
    record: TaskRecord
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
        entry = self.record.get(self.key)
        assert entry is not None
        return entry
