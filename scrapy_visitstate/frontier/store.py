"""The interface between the frontier and its store."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from ..common.containers import PAST, Hook
from .answers import BestClaim, Census, ClaimedHost, Found, Rejection, SavedHost
from .crawl_log import LogEntry, LogFilter
from .outcomes import Ending
from .policy import Ranking
from .records import Place, QueueKey, Record

T = TypeVar("T")
#: Takes the store's answer, at once or later.
Then: TypeAlias = Callable[[T], object]
#: A row is a text that the store keeps in a named table. This is the table and the row's key.
RowKey = tuple[str, str]
#: The table of the domains' page counts.
DOMAIN_PAGES = "domain_pages"


def unheard(answer: object) -> None:
    """Ignore a store's answer."""


class Await(Protocol):
    """Takes a function that passes an answer to its callback, now or later, and awaits that."""

    def __call__(self, ask: Callable[[Callable[[T], None]], object], /) -> Awaitable[T]: ...


class Archive(ABC):
    """The part of a store that only reads."""

    #: The time that the store's times are in. It carries on from run to run.
    clock: Callable[[], float]
    #: Whether other processes work on the same contents. A ``Store`` is then a ``SharedStore``.
    is_shared = False

    def date(self) -> float:
        """The seconds since 1970, as the crawl log has them."""
        return self.clock()

    @abstractmethod
    def find(self, key: bytes, then: Then[Found | None], /) -> None:
        """Answer what became of the last record with this key, or None if there was none."""

    @abstractmethod
    def census(self, host: str, then: Then[Census], /) -> None:
        """Answer what is known of the host, without claiming it."""

    @abstractmethod
    def list_hosts(self, start: str, limit: int, then: Then[list[str]], /) -> None:
        """Answer the first names from ``start`` on. All hosts that have records are listed."""

    @abstractmethod
    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Then[list[Record]],
        /,
    ) -> None:
        """Answer the next records in that place: by rank in the queue, and elsewhere by id."""

    @abstractmethod
    def read_log(
        self,
        chosen: LogFilter,
        limit: int,
        after: int | None,
        newest_first: bool,
        then: Then[list[LogEntry]],
        /,
    ) -> None:
        """Answer the next entries that pass, in order of id, beyond ``after`` if it is given."""

    @abstractmethod
    def list_failed(
        self,
        chosen: LogFilter,
        limit: int,
        after: int,
        then: Then[list[tuple[LogEntry, Record]]],
        /,
    ) -> None:
        """Answer the next kept records whose final entries pass, by the record's id."""

    @abstractmethod
    def list_rows(
        self, table: str, start: str, limit: int, then: Then[list[tuple[str, str]]], /
    ) -> None:
        """Answer the table's first keys from ``start`` on, in order, each with its text."""

    @abstractmethod
    def read_row(self, table: str, key: str) -> str | None:
        """Return at once what was last written. In a shared crawl, load the row first."""

    def load_rows(self, keys: Collection[RowKey], then: Callable[[None], object]) -> None:
        """Call ``then`` when these can be read with no wait, as they can until ``unload_rows``."""
        then(None)

    def unload_rows(self, keys: Collection[RowKey]) -> None:
        return

    def is_loaded(self, key: RowKey) -> bool:
        return True

    @asynccontextmanager
    async def rows_loaded(self, keys: Collection[RowKey], wait: Await) -> AsyncIterator[None]:
        if keys:
            await wait(partial(self.load_rows, keys))
        try:
            yield
        finally:
            self.unload_rows(keys)


class Store(Archive):
    """Keeps every unfinished record, the seen set, and the hosts that are not in memory.

    Calls take effect, and are answered, in the order in which they were made. An answer goes to
    ``then``, at once or later. The frontier relies on that order alone: it counts a record from the
    answer on, so each answer agrees with all that it has been told before.

    A record stays in its queue until it is finished, even while the frontier has a copy or has
    handed it out. A host is *claimed* while the frontier has it in memory. The other hosts that
    have queued records *wait* in the store, in the order in which they became due.
    """

    #: Whether the contents outlive the process.
    durable = False
    #: When this run began, if that may be before this process did.
    run_began: float | None = None
    #: Whether those who end records are to log them. Its opener sets it.
    keeps_log = False

    def __init__(self) -> None:
        #: Counts the runs of this crawl, from 1.
        self.run = 1
        #: When the previous run can last have fetched anything.
        self.quiet_since = PAST
        #: Whether the previous run ended without closing the store.
        self.crashed = False
        #: The keys of the requests that the previous run could not store, and did not fetch.
        self.lost: list[bytes] = []
        #: Totals that are saved with each commit. The store itself counts "dormant", the recurring
        #: records that are not due.
        self.counters: Counter[str] = Counter()
        self._unsynced: set[Path] = set()
        #: Called after late answers, and when the store has failed and will commit no more.
        self.answered: Hook[[]] = Hook()
        self.failed: Hook[[Exception]] = Hook()
        #: Called when a key has left the seen set, for those who cache what is in it.
        self.key_forgotten: Hook[[]] = Hook()

    @abstractmethod
    def add(self, record: Record, now: float, then: Then[bool | Rejection], /) -> None:
        """Keep the record unless it is unique and its key has been seen. Answer whether it is.

        A record with a ``not_before`` time is delayed, and any other joins its queue.
        """

    @abstractmethod
    def load(
        self, queue: QueueKey, limit: int, skip: Collection[int], then: Then[list[Record]], /
    ) -> None:
        """Answer the queue's first records by rank, except those whose id is in ``skip``."""

    @abstractmethod
    def spend_page(self, record: Record, domain: str, limit: int, then: Then[int], /) -> None:
        """Count a page toward its budgets, and mark it, so that no later run counts it again.

        Answer the domain's count before this page. If that has reached ``limit``, nothing changes.
        A limit of 0 means that the domain is not counted.
        """

    @abstractmethod
    def finish(self, record: Record, ending: Ending, entry: LogEntry | None, /) -> None:
        """Take the record from its queue. Keep its ending, unless a later record has its key."""

    @abstractmethod
    def remove(
        self,
        records: Sequence[Record],
        ending: Ending,
        logged_at: float | None,
        then: Then[list[Record]],
        /,
    ) -> None:
        """Finish and answer those that the store still has. With a time, each is logged."""

    @abstractmethod
    def restore(
        self, records: Sequence[Record], now: float, afresh: bool, then: Then[list[Record]], /
    ) -> None:
        """Queue those of the records that have ended and were kept, and answer them."""

    @abstractmethod
    def raise_priority(self, key: bytes, priority: int, then: Then[Record | None], /) -> None:
        """Give the key's unfinished record this priority, if its own is lower, and answer it."""

    @abstractmethod
    def mark_seen(self, key: bytes, ending: Ending, /) -> None:
        """Put a key that has no record in the seen set, unless it is there."""

    @abstractmethod
    def mark_unseen(self, key: bytes, /) -> None:
        """Take a key out of the seen set."""

    @abstractmethod
    def promote(
        self, until: float, limit: int, recurring: bool, then: Then[tuple[list[Record], float]], /
    ) -> None:
        """Queue the delayed records that are due: the recurring ones, or the others.

        Answer those records, and when the next of that sort is due.
        """

    @abstractmethod
    def reschedule(self, key: bytes, due: float | None, /) -> None:
        """If the recurring record with this key is delayed, change its time. None deletes it."""

    @abstractmethod
    def hasten(self, host: str, origin: str, /) -> None:
        """Make the origin's delayed records due, except the recurring ones."""

    @abstractmethod
    def claim_due(
        self, now: float, limit: int, newest: bool, then: Then[tuple[list[ClaimedHost], float]], /
    ) -> None:
        """Claim the first waiting hosts, or the last. Answer them, and when the next is due."""

    @abstractmethod
    def claim_best(
        self, now: float, limit: int, least: float, ranking: Ranking, then: Then[BestClaim], /
    ) -> None:
        """Rank some hosts that have fallen due, and claim the best that score at least so much."""

    @abstractmethod
    def claim(self, name: str, now: float, then: Then[ClaimedHost], /) -> None:
        """Claim a host, known or not. Even a failed store answers, since a download waits."""

    @abstractmethod
    def save(self, hosts: Sequence[SavedHost], /) -> None:
        """Keep the state of claimed hosts."""

    @abstractmethod
    def release(self, name: str, due: float, /) -> None:
        """End the claim on a host. If it has queued records, it waits again from ``due``."""

    @abstractmethod
    def write_row(self, table: str, key: str, text: str | None, /) -> None:
        """Keep the text under the key. None deletes the row."""

    @abstractmethod
    def write_log(self, entries: Sequence[LogEntry], /) -> None:
        """Add entries that end no record."""

    @abstractmethod
    def trim_log(self, before: float, limit: int, with_records: bool, /) -> None:
        """Of the first entries, drop those that began too early.

        Those that keep a record go with it, or else are passed over.
        """

    @property
    @abstractmethod
    def unfinished(self) -> int:
        """The number of records that are queued or delayed."""

    @abstractmethod
    def new_id(self) -> int:
        """Return a number greater than any returned before."""

    @abstractmethod
    def has_seen(self, key: bytes) -> bool:
        """Say at once whether the key is known. A store across a network may miss some."""

    def count_lost(self) -> int:
        """How many of the lost requests have not come again."""
        return sum(not self.has_seen(key) for key in self.lost)

    def provided_new(self, key: bytes) -> AbstractContextManager[None]:
        """Drop the calls in this block if another worker has put the key in the seen set first.

        The caller has found it new, which settles the matter in a store that is not shared.
        """
        return nullcontext()

    def fail(self, error: Exception) -> None:
        """Commit nothing more, because something that a commit relies on could not be written."""
        raise error

    def commit(self, now: float) -> None:
        """Make all changes so far durable, as one."""

    def sync_later(self, path: Path) -> None:
        """Have the next commit wait until the file is on the disk, since it relies on that."""
        if self.durable:
            self._unsynced.add(path)

    def _take_unsynced(self) -> set[Path]:
        paths, self._unsynced = self._unsynced, set()
        return paths

    def close(self, now: float) -> None:
        """Commit, and let go of the store."""
