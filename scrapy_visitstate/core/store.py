"""The contract between the frontier and the place that keeps its requests."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from .containers import PAST
from .records import Fate, Place, QueueKey, Record

#: Takes a function that passes an answer to its callback, now or later, and awaits that answer.
Await = Callable[[Callable[[Callable[[Any], None]], object]], Awaitable[Any]]


class SavedHost(NamedTuple):
    """What a host remembers while it is out of memory."""

    name: str
    #: Plain JSON data.
    state: dict[str, Any]
    #: Each origin's robots.txt. On saving, only those that have changed.
    robots: Mapping[str, bytes]


class Claim(NamedTuple):
    """A worker's claim on a workbench entry of a shared crawl."""

    entry: str
    #: When its previous owner can last have fetched from it.
    quiet_since: float


class ClaimedHost(NamedTuple):
    saved: SavedHost
    #: The length of each of its queues that is not empty.
    queues: Mapping[QueueKey, int]
    #: Since when it has been due.
    since: float
    #: By origin, the URL that was queued last, if it still is.
    last_queued: Mapping[str, str] = {}
    #: In a shared crawl, the claim that it comes under. With none, it is only a guest.
    claim: Claim | None = None
    #: If a worker died with it in memory, when that one can last have fetched from it.
    quiet_since: float = PAST


class Census(NamedTuple):
    """What a store has of one host."""

    host: ClaimedHost
    #: How many records each queue has in each place. None is 0.
    counts: Mapping[tuple[QueueKey, Place], int]
    is_claimed: bool


class Found(NamedTuple):
    """What a store knows of one key: a record and its place, or a fate, or both on a shelf."""

    fate: Fate | None = None
    record: Record | None = None
    place: Place | None = None
    #: How many records are ahead of it in its queue, those that are handed out included.
    ahead: int = 0


class Archive(ABC):
    """The part of a store that only reads."""

    #: The time that the store's times are in. It carries on from run to run.
    clock: Callable[[], float]

    @abstractmethod
    def find(self, key: bytes, then: Callable[[Found | None], None]) -> None:
        """Answer what became of the last record with this key, or None if there was none."""

    @abstractmethod
    def census(self, host: str, then: Callable[[Census], None]) -> None:
        """Answer what is known of the host, without claiming it."""

    @abstractmethod
    def list_hosts(self, start: str, limit: int, then: Callable[[list[str]], None]) -> None:
        """Answer the first names from ``start`` on, in order. All that have records are there."""

    @abstractmethod
    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Callable[[list[Record]], None],
    ) -> None:
        """Answer the next records in that place: by rank in the queue, and elsewhere by id."""

    @abstractmethod
    def read_note(self, book: str, key: str) -> str | None:
        """Return at once what was last written under the key."""

    @abstractmethod
    def list_notes(
        self, book: str, start: str, limit: int, then: Callable[[list[tuple[str, str]]], None]
    ) -> None:
        """Answer the first keys from ``start`` on, in order, each with its text."""


class Store(Archive):
    """Keeps every unfinished record, the seen set, and the hosts that are not in memory.

    A method that has an answer passes it to ``then``, at once or later. Calls take effect, and
    are answered, in the order they were made. The frontier relies on that order alone: it counts
    a record from the answer on, so each answer agrees with all that it has been told before.

    A record stays in its queue until it is finished, even while the frontier has a copy or has
    handed it out. A host is *claimed* while the frontier has it in memory. The other hosts that
    have queued records stand in *line*, in the order in which they became due.
    """

    #: Whether the contents outlive the process.
    durable = False
    #: Whether other processes work on the same contents. If so, it is a ``SharedStore``.
    is_shared = False
    #: When this run began, if that may be before this process did.
    run_began: float | None = None

    def __init__(self) -> None:
        #: Counts the runs of this crawl, from 1.
        self.run = 1
        #: When the previous run can last have fetched anything.
        self.quiet_since = PAST
        #: Whether the previous run ended without closing the store.
        self.crashed = False
        #: Totals that are saved with each commit. The store itself counts "dormant", the recurring
        #: records in the calendar.
        self.counters: Counter[str] = Counter()

    @property
    @abstractmethod
    def unfinished(self) -> int:
        """The number of records in the queues and the calendar."""

    @abstractmethod
    def new_id(self) -> int:
        """Return a number greater than any returned before."""

    @abstractmethod
    def has_seen(self, key: bytes) -> bool:
        """Say at once whether the key is known. A store across a network may miss some."""

    @abstractmethod
    def add(self, record: Record, now: float, then: Callable[[bool], None]) -> None:
        """Keep the record unless it is unique and its key has been seen; answer whether it was.

        A record with a ``not_before`` time goes in the calendar, any other in its queue.
        """

    @abstractmethod
    def load(
        self,
        queue: QueueKey,
        limit: int,
        skip: Collection[int],
        then: Callable[[list[Record]], None],
    ) -> None:
        """Answer the queue's first records by rank, but for those whose id is in ``skip``."""

    @abstractmethod
    def finish(self, record: Record, fate: Fate) -> None:
        """Take the record from its queue, and note its fate unless a later record has its key."""

    @abstractmethod
    def remove(
        self, records: Sequence[Record], fate: Fate, then: Callable[[list[Record]], None]
    ) -> None:
        """Finish those of the records that are still in some place, and answer them."""

    @abstractmethod
    def restore(
        self, records: Sequence[Record], now: float, then: Callable[[list[Record]], None]
    ) -> None:
        """Queue those of the records that are on a shelf, and answer them."""

    @abstractmethod
    def mark(self, key: bytes, fate: Fate | None) -> None:
        """Put a key that has no record in the seen set. With no fate, take any key out of it."""

    @abstractmethod
    def promote(
        self, until: float, limit: int, recurring: bool, then: Callable[[list[Record], float], None]
    ) -> None:
        """Move due records from the calendar to their queues: the recurring ones, or the others.

        Answer those records, and when the next of that sort is due.
        """

    @abstractmethod
    def reschedule(self, key: bytes, due: float | None) -> None:
        """If the recurring record with this key is in the calendar, move it. None deletes it."""

    @abstractmethod
    def hasten(self, host: str, origin: str) -> None:
        """Make the calendar's records for this origin due, but for the recurring ones."""

    @abstractmethod
    def claim_due(
        self, now: float, limit: int, then: Callable[[list[ClaimedHost], float], None]
    ) -> None:
        """Claim the first due hosts in line. Answer them, and when the next is due."""

    @abstractmethod
    def claim(self, name: str, now: float, then: Callable[[ClaimedHost], None]) -> None:
        """Claim this host, known or not."""

    @abstractmethod
    def save(self, hosts: Sequence[SavedHost]) -> None:
        """Remember the state of claimed hosts."""

    @abstractmethod
    def release(self, name: str, due: float) -> None:
        """End the claim on a host. If it has queued records, it stands in line from ``due``."""

    @abstractmethod
    def write_note(self, book: str, key: str, text: str | None) -> None:
        """Keep the text under the key. None deletes it."""

    def take_one(self, book: str, key: str, limit: int) -> bool:
        """Add one to the number under the key, unless it has reached the limit. Say which."""
        taken = int(self.read_note(book, key) or 0)
        if taken < limit:
            self.write_note(book, key, str(taken + 1))
        return taken < limit

    def provided_new(self, key: bytes) -> AbstractContextManager[None]:
        """Void the writes in this block if another worker has put the key in the seen set first.

        The caller has found it new, which settles the matter in a store that is not shared.
        """
        return nullcontext()

    def fail(self, error: Exception) -> None:
        """Commit nothing more, because something that a commit relies on could not be written."""
        raise error

    def commit(self, now: float) -> None:
        """Make all changes so far durable, as one."""

    def close(self, now: float) -> None:
        """Commit, and let go of the store."""
