"""A task as its user sees it, and the record behind that. Each refers to the other."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, MutableSequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, timedelta, timezone
from typing import Any

from scrapy import Request

from ..engine.config import values
from ..features.links.page_links import PageLinks
from ..frontier.tables import Table
from ..seeds.urls import seed_url
from . import options
from .chains import CHAINS, Chain, Step
from .entry import Anchors, PageOutcome, Result, TaskPage, malformed_key
from .progress import TaskState
from .results import FoundLink, OpenURLs, Results, Urls, links_of
from .scope import Scope, is_in_scope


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
    keep_links: bool = False
    check_resources: bool = False
    check_external: bool = False
    check_fragments: bool = False
    meta: dict[str, Any] = field(default_factory=dict)
    link_classifiers: MutableSequence[Step] = field(default_factory=list)
    link_filters: MutableSequence[Step] = field(default_factory=list)
    page_classifiers: MutableSequence[Step] = field(default_factory=list)
    page_filters: MutableSequence[Step] = field(default_factory=list)
    link_priorities: MutableSequence[Step] = field(default_factory=list)
    _record: TaskRecord | None = field(default=None, init=False)

    # checked = filtered + queued + met_before
    checked = _Counter()
    filtered = _Counter()
    queued = _Counter()
    met_before = _Counter()
    # At the end, queued = downloaded + cache_hits + reachable + failed + cancelled
    downloaded = _Counter()
    cache_hits = _Counter()
    failed = _Counter()
    cancelled = _Counter()
    reachable = _Counter()
    redirected = _Counter()

    def __post_init__(self) -> None:
        if self.refetch_before is not None and not self.use_cache:
            raise ValueError("refetch_before has no effect without use_cache=True.")
        if self.check_fragments and not self.keep_links:
            raise ValueError("check_fragments has no effect without keep_links=True.")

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

    def add_url(self, url: str) -> None:
        """Follow a URL as if it were a link, but at depth 0. Raise ValueError if it is no URL."""
        self._added.add_url(seed_url(url))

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
    def urls(self) -> Mapping[str, Result]:
        """Like ``results``, with an entry of its own for each URL that redirected."""
        return Urls(self._added)

    @property
    def links(self) -> Iterator[FoundLink]:
        """Each link of each page, page by page."""
        if not self.keep_links:
            raise ValueError(f"{self!r} has kept no links. Give it keep_links=True.")
        return links_of(self._added)

    @property
    def error(self) -> str | None:
        """Why the start URL failed, if it did."""
        start = self.results.get(self.url)
        return start.error if start else None

    @property
    def is_repeat(self) -> bool:
        """In ``task_finished``, whether that has been called for this task before."""
        return self._added.is_repeat

    @property
    def _added(self) -> TaskRecord:
        if self._record is None:
            raise RuntimeError(f"{self!r} has not been added to a spider.")
        return self._record


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, timezone.utc)


_COUNTER_BY_OUTCOME = {
    PageOutcome.DOWNLOADED: "downloaded",
    PageOutcome.CACHE_HIT: "cache_hits",
    PageOutcome.FAILED: "failed",
    PageOutcome.CANCELLED: "cancelled",
    PageOutcome.REACHABLE: "reachable",
}
_COUNTERS = (
    "checked",
    "filtered",
    "queued",
    "met_before",
    "redirected",
    *_COUNTER_BY_OUTCOME.values(),
)


@dataclass(eq=False)
class TaskRecord:
    """A task's state. Its entries are written at once, and the rest by ``TaskRegistry.save``."""

    task: Task
    #: The task's own table.
    table: Table
    #: Finds the key of a URL.
    key_of: Callable[..., str]
    stop: Callable[[str], None] = field(init=False)
    add_url: Callable[[str], None] = field(init=False)
    #: The number of pages that are under way, and of changes that are being made.
    busy: int = field(default=0, init=False)
    is_repeat: bool = field(default=False, init=False)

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
    #: How many URLs robots.txt or an exclusion forbade. They do not count toward ``max_pages``.
    forbidden: int = 0
    has_links: bool = False
    #: The numbers of the first and the next "cut" row. Each names a page with links left out.
    first_cut: int = 0
    next_cut: int = 0
    #: If it had finished and has been opened again, how many URLs had succeeded by then.
    succeeded_before: int | None = None

    def to_row(self) -> dict[str, Any]:
        unstored = ("task", "table", "key_of", "stop", "add_url", "busy", "is_repeat")
        return {name: value for name, value in vars(self).items() if name not in unstored}

    @property
    def open(self) -> int:
        return self.counters["queued"] - sum(
            self.counters[name] for name in _COUNTER_BY_OUTCOME.values()
        )

    @property
    def succeeded(self) -> int:
        names = "downloaded", "cache_hits", "reachable", "redirected"
        return sum(self.counters[name] for name in names)

    @property
    def is_finished(self) -> bool:
        return self.state is TaskState.FINISHED

    @property
    def goes_on(self) -> bool:
        return self.state is not TaskState.FINISHED and self.stop_reason is None

    @property
    def has_room(self) -> bool:
        limit = self.task.max_pages
        return limit is None or self.counters["queued"] - self.forbidden < limit

    def covers(self, url: str) -> bool:
        """Whether the URL is in the task's scope. Raise ValueError if it is malformed."""
        return is_in_scope(url, self.task.scope, self.root)

    def get(self, key: str) -> TaskPage | None:
        row = self.table.get(key)
        if row is None:
            return None
        return TaskPage(key, **row | {"outcome": PageOutcome(row["outcome"])})

    def resolve(self, key: str) -> TaskPage | None:
        """Follow redirects, to a page or to the last URL before a filtered one."""
        entry = self.get(key)
        while entry is not None and entry.target is not None:
            entry = self.get(entry.target)
        return entry

    def find(self, url: str, encoding: str = "utf-8") -> TaskPage | None:
        try:
            return self.get(self.key_of(url, encoding)) or self.get(malformed_key(url))
        except ValueError:
            return self.get(malformed_key(url))

    def add(self, entry: TaskPage) -> None:
        # The numbers let the entries be listed with no wait for the store.
        self.table.put(f"#{self.entries}", entry.key)
        self.entries += 1
        self.put(entry)

    def put(self, entry: TaskPage) -> None:
        row = {name: value for name, value in vars(entry).items() if value and name != "key"}
        self.table.put(entry.key, row)

    def end(
        self,
        entry: TaskPage,
        outcome: PageOutcome,
        error: str | None = None,
        failure: str | None = None,
    ) -> None:
        entry.outcome = outcome
        entry.error = error
        entry.failure = failure
        self.count(_COUNTER_BY_OUTCOME[outcome])
        self.put(entry)

    def count(self, name: str, change: int = 1) -> None:
        self.counters[name] += change

    def recount(self, source: str, destination: str) -> None:
        self.counters[source] -= 1
        self.counters[destination] += 1

    def pages(self, *, with_redirects: bool = False) -> Iterator[TaskPage]:
        for number in range(self.entries):
            entry = self.get(self.table.get(f"#{number}"))
            if entry is not None and (
                with_redirects or entry.outcome is not PageOutcome.REDIRECTED
            ):
                yield entry


@dataclass(slots=True, eq=False)
class PageVisit:
    """One request of a task, under way. The record gets what it brings in one step, at the end."""

    request: Request
    record: TaskRecord
    key: str
    is_check: bool = False
    #: Stays open if the request is replaced, or refused because the task has stopped.
    outcome: PageOutcome = PageOutcome.OPEN
    status: int | None = None
    error: str | None = None
    failure: str | None = None
    cause: str | None = None
    links: PageLinks | None = None
    anchors: Anchors | None = None
    digest: str | None = None
    #: Whether the page filters agree that its links are followed.
    follow: bool = False
    #: Where its redirect leads, unless that is filtered.
    target: TaskPage | None = None
    #: Whether the callback has yielded the request again.
    is_retried: bool = False

    @property
    def entry(self) -> TaskPage:
        """The page's entry. It is read afresh, since a shorter path may be found at any time."""
        entry = self.record.get(self.key)
        assert entry is not None
        return entry
