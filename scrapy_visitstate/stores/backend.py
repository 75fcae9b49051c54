"""Where a crawl is kept. Code outside ``stores`` reaches a folder or a database only this way."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from ..common.containers import Hook
from ..frontier.crawl_log import LogFilter
from ..frontier.shared_store import Delivery
from ..frontier.store import Archive, Store
from .errors import StoreRefused
from .host_index import HostSearch
from .log_sums import LogSums

#: Has the event loop call a function. It may be called from any thread.
Post = Callable[[Callable[[], object]], object]


class StoreOptions(NamedTuple):
    post: Post
    cache_bytes: int
    claim_time: float
    patience: float
    #: The names of the spiders whose job may be resumed, with this crawl's own first.
    spiders: Sequence[str]
    keeps_log: bool
    #: Whether a job that has finished starts afresh.
    restarts: bool


class Backend(ABC):
    """Opens one crawl, to run it or to look at it."""

    #: The setting that chooses another crawl.
    setting: ClassVar[str]
    is_shared: ClassVar[bool]

    def __init__(self, name: str, options: Sequence[str]) -> None:
        #: Where the crawl is, for people.
        self.name = name
        #: The words that name it to the command.
        self.options = options
        #: Called when ``inspect`` or ``url_sender`` has brought the crawl to the newest format.
        self.migrated: Hook[[]] = Hook()

    @abstractmethod
    def open(self, options: StoreOptions) -> tuple[Store, Inbox]:
        """Begin a run, or join one. Raise StoreRefused if that cannot be done."""

    @abstractmethod
    def inspect(self) -> Inspector:
        """Open the crawl to look at it from outside, after migrating it if need be.

        Raise NoSuchCrawl if it has never run, and StoreRefused if it cannot be migrated.
        """

    @abstractmethod
    def url_sender(self) -> AbstractContextManager[Callable[[list[str]], None]]:
        """Give a function that puts URLs in the inbox. The crawl need not have run yet."""

    def check(self, payload: bytes, url: str) -> None:
        """Raise Unstorable if the request is too large for the database."""
        return

    def check_spider(self, setup: str | None, spiders: Sequence[str]) -> None:
        """Refuse the job if ``setup``, a row that its last run wrote, names another spider."""
        if setup is not None and (owner := json.loads(setup)["spider"]) not in spiders:
            raise StoreRefused(
                f"The job in {self.name} belongs to the spider {owner!r}, and this spider is "
                f"{spiders[0]!r}. Use another {self.setting}. If the spider has been renamed, set "
                f"VISITSTATE_RENAMED_FROM = {owner!r}."
            )


class Inbox(ABC):
    """The orders and URLs that ``scrapy visitstate`` has left, as a crawl takes them.

    What is done is committed together with its effects, so a crash loses none of them.
    """

    @abstractmethod
    def take(self, then: Callable[[Delivery], None], *, urls: bool) -> None:
        """Answer some of what has not been taken yet, at once or later."""

    @abstractmethod
    def order_done(self, number: int, result: dict[str, Any]) -> None: ...

    @abstractmethod
    def urls_done(self, numbers: Sequence[int]) -> None: ...

    def close(self) -> None:
        """Let go of the inbox. Call it after the store has closed."""
        return


class WorkerRow(NamedTuple):
    name: str
    joined: float
    renewed: float
    expires: float
    is_busy: bool
    entries: int
    counters: Counter[str]


class Overview(Protocol):
    """What an inspector must offer beside the queries."""

    def close(self) -> None: ...
    def post_order(self, host: str | None, text: str) -> int:
        """Put an order in the inbox, and return its number."""

    def read_result(self, number: int) -> dict[str, Any] | None: ...
    def inbox_size(self, kind: Literal["orders", "urls"]) -> int: ...
    def editing(self) -> AbstractContextManager[tuple[Store, Inbox] | None]:
        """Open the store with no new run, unless a crawl or another editor is using it."""

    def meta(self) -> dict[str, Any]:
        """Return "run", "running", "unfinished", "counters", and "clock", whose first is a time."""

    def has_host(self, name: str) -> bool:
        """Whether anything is saved of the host, such as an order for its future queues."""

    def count_queues(self) -> int:
        """Return the highest of the ids that ``hosts_of_queues`` takes."""

    def hosts_of_queues(self, ids: list[int]) -> list[tuple[str, float, bool]]:
        """Return each queue's host, the share of its queues among these, and if it is claimed."""

    def longest_queues(self, limit: int) -> list[str]: ...
    def count_troubled(self, trouble: str) -> int: ...
    def newest_troubled(self, trouble: str, limit: int) -> list[str]: ...
    def host_names(self) -> Iterator[str]: ...

    def search_hosts(self, search: HostSearch, expected: int | None) -> Iterator[str]:
        """Yield the hosts that may match, best first. Taking over ``expected`` is slower."""

    def silence(self) -> float:
        """Return the seconds since a running crawl last showed that it is alive."""

    def settled_log_id(self) -> int:
        """Return an id up to which no entry is still to be committed."""

    def log_sums(self, chosen: LogFilter) -> LogSums: ...

    def reset(self) -> bool:
        """Empty it for a fresh start. Return False if a crawl is using it."""

    def compact(self) -> tuple[int, int] | None:
        """Shrink the job. Return its bytes before and after, or None if a crawl is using it."""


class Inspector(Archive, Overview):
    """A crawl, as seen from outside. It answers at once, and runs no statement for long."""

    #: As it was when the inspector was opened.
    is_running: bool

    def workers(self) -> list[WorkerRow]:
        return []

    def tidy_inbox(self) -> None:
        """Drop what the crawl has taken, if it does not do that itself."""
        return


class Copied(NamedTuple):
    #: Those that are queued or delayed.
    requests: int
    seen: int
    hosts: int
    log_entries: int
    #: The requests that the job's last run had only in memory.
    lost: int
    #: The seconds by which the database's clock is ahead of the job's.
    clock_offset: float


class SharedBackend(Backend):
    """A crawl that many workers share, and what can be done to it as a whole."""

    is_shared = True

    @abstractmethod
    def exists(self) -> bool:
        """Whether the database has the crawl, even if no worker has run it."""

    @abstractmethod
    def copy_from(self, folder: Path, advance: Callable[[int], None]) -> Copied:
        """Make the crawl from a stopped job, whole or not at all. ``advance`` counts rows."""

    @abstractmethod
    def drop(self) -> bool:
        """Remove the crawl. Return False if a worker or a command is using it."""

    @abstractmethod
    def end_claims(self, pid: int) -> None:
        """End the claims of a worker that has died on this machine, so that no others wait."""

    def prepare_launch(self) -> None:
        """Get ready for new workers. Call it when none of the folder's earlier ones is alive."""
        return

    def keep_available(self) -> None:
        """Start the job's own server again if it has died. Call it now and then."""
        return
