"""A task: what is asked of it, and what has come of it so far."""

from __future__ import annotations

from collections.abc import Collection, Mapping, MutableSequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from ..core.status.tasks import TaskState
from . import options
from .chains import CHAINS, Chain, Step
from .record import OpenURLs, Result, Results
from .scope import Scope

if TYPE_CHECKING:
    from .record import TaskRecord


class _Counter:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, task: Task | None, owner: type) -> int:
        ledger = task and task._ledger
        return ledger.counters[self._name] if ledger else 0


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
    _ledger: TaskRecord | None = field(default=None, init=False)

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
        elif self._ledger is not None:
            raise AttributeError(
                f"{name} cannot be set: once a task has been added, only its chains can change."
            )
        else:
            vars(self)[name] = options.parse(name, value) if name in options.PARSERS else value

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
        if self._ledger is None:
            raise RuntimeError(f"{self!r} has not been added to a spider.")
        return self._ledger


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, timezone.utc)
