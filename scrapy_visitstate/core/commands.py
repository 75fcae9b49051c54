"""All that a store can be asked or told, one class for each command, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from .containers import NEVER, PAST
from .crawl_log import LogEntry, LogFilter
from .ranking import Ranking
from .records import Fate, Place, QueueKey, Record

T = TypeVar("T")
Handler_contra = TypeVar("Handler_contra", contravariant=True)
#: A store that works in batches may return a function, which it calls once the batch is written.
Answer: TypeAlias = T | Callable[[], T]

#: Takes a command's answer, at once or later.
Then: TypeAlias = Callable[[T], object] | None
#: The book of the domains' page counts.
DOMAIN_PAGES = "domain_pages"


class SavedHost(NamedTuple):
    """What a host remembers while it is out of memory."""

    name: str
    #: A ``HostRecord`` as JSON data. The SQL stores index a few of its facts.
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
    #: In a shared crawl, the claim that it comes under. With none, it is another worker's.
    claim: Claim | None = None
    #: If a worker died with it in memory, when that one can last have fetched from it.
    quiet_since: float = PAST


class BestClaim(NamedTuple):
    hosts: list[ClaimedHost]
    #: When the next host in line is due, and the next that has not been ranked.
    next_due: float = NEVER
    next_unranked: float = NEVER
    #: The best score among the due hosts that are still in line.
    best: float = PAST


class Census(NamedTuple):
    """What a store has of one host."""

    host: ClaimedHost
    #: How many records each queue has in each place. None is 0.
    counts: Mapping[tuple[QueueKey, Place], int]
    is_claimed: bool


class Found(NamedTuple):
    """What a store knows of one key: a record and its place, or a fate, or both if it is kept."""

    fate: Fate | None = None
    record: Record | None = None
    place: Place | None = None
    #: How many records are ahead of it in its queue, those that are handed out included.
    ahead: int = 0


class Rejection(NamedTuple):
    """A store's answer to a record that its database will not take."""

    reason: str


class StoreCommand(Generic[Handler_contra, T]):
    """Each has a line in a handler below, so mypy finds a store that lacks its method."""

    #: In a shared crawl, whether it is dropped if this worker has lost its claims.
    needs_claim: ClassVar[bool] = False
    #: In a shared crawl, whether a worker that sends it may have more to do afterwards.
    brings_work: ClassVar[bool] = True

    def run(self, store: Handler_contra) -> Answer[T]:
        raise NotImplementedError

    def run_now(self, store: Handler_contra, then: Then[T]) -> None:
        """Run it on a store that does not work in batches."""
        answer: Any = self.run(store)
        if then is not None:
            then(answer)

    def void_answer(self) -> T | None:
        """What it is answered if it is dropped."""
        return None


class Query(StoreCommand["QueryHandler", T]):
    """A command that only reads."""

    brings_work = False


class Change(StoreCommand["CommandHandler", T]):
    """A command that holds whichever worker sends it."""


class ClaimedChange(StoreCommand["CommandHandler", T]):
    needs_claim = True


@dataclass
class Find(Query[Found | None]):
    """What became of the last record with this key, or None if there was none."""

    key: bytes

    def run(self, store: QueryHandler) -> Answer[Found | None]:
        return store.find(self.key)


@dataclass
class TakeCensus(Query[Census]):
    """What is known of the host, without claiming it."""

    host: str

    def run(self, store: QueryHandler) -> Answer[Census]:
        return store.census(self.host)


@dataclass
class ListHosts(Query[list[str]]):
    """The first names from ``start`` on, in order. All hosts that have records are listed."""

    start: str
    limit: int

    def run(self, store: QueryHandler) -> Answer[list[str]]:
        return store.list_hosts(self.start, self.limit)


@dataclass
class Browse(Query[list[Record]]):
    """The next records in that place: by rank in the queue, and elsewhere by id."""

    queue: QueueKey
    place: Place
    after: Record | None
    limit: int

    def run(self, store: QueryHandler) -> Answer[list[Record]]:
        return store.browse(self.queue, self.place, self.after, self.limit)


@dataclass
class ListNotes(Query[list[tuple[str, str]]]):
    """The book's first keys from ``start`` on, in order, each with its text."""

    book: str
    start: str
    limit: int

    def run(self, store: QueryHandler) -> Answer[list[tuple[str, str]]]:
        return store.list_notes(self.book, self.start, self.limit)


@dataclass
class Add(Change[bool | Rejection]):
    """Keep the record unless it is unique and its key has been seen. Answer whether it was kept.

    A record with a ``not_before`` time goes in the calendar, and any other in its queue.
    """

    record: Record
    now: float

    def run(self, store: CommandHandler) -> Answer[bool | Rejection]:
        return store.add(self.record, self.now)

    @property
    def is_follow_up(self) -> bool:
        """Whether it carries on from a record that is not finished yet, as a retry does."""
        record = self.record
        is_tied = record.failures or record.revisit_key or record.queue.group or not record.spends
        return bool(is_tied) and not record.unique

    def void_answer(self) -> bool:
        return False


@dataclass
class Load(ClaimedChange[list[Record]]):
    """The queue's first records by rank, except those whose id is in ``skip``."""

    queue: QueueKey
    limit: int
    skip: Collection[int]

    def run(self, store: CommandHandler) -> Answer[list[Record]]:
        return store.load(self.queue, self.limit, self.skip)

    def void_answer(self) -> list[Record]:
        return []


@dataclass
class SpendPage(ClaimedChange[int]):
    """Count a page toward its budgets, and note that, so that no later run counts it again.

    Answer the domain's count before this page. If that has reached ``limit``, nothing changes. A
    limit of 0 means that the domain is not counted.
    """

    record: Record
    domain: str
    limit: int

    def run(self, store: CommandHandler) -> Answer[int]:
        return store.spend_page(self.record, self.domain, self.limit)

    def void_answer(self) -> int:
        return 0


@dataclass
class Finish(ClaimedChange[None]):
    """Take the record from its queue, and note its fate unless a later record has its key."""

    record: Record
    fate: Fate
    entry: LogEntry | None = None

    def run(self, store: CommandHandler) -> None:
        store.finish(self.record, self.fate, self.entry)


@dataclass
class Remove(Change[list[Record]]):
    """Finish those of the records that the store still has, and answer them."""

    records: Sequence[Record]
    fate: Fate
    #: If it is given, each gets an entry in the log with this time.
    logged_at: float | None = None

    def run(self, store: CommandHandler) -> Answer[list[Record]]:
        return store.remove(self.records, self.fate, self.logged_at)


@dataclass
class Restore(Change[list[Record]]):
    """Queue those of the records that have ended and were kept, and answer them."""

    records: Sequence[Record]
    now: float
    afresh: bool = False

    def run(self, store: CommandHandler) -> Answer[list[Record]]:
        return store.restore(self.records, self.now, self.afresh)


@dataclass
class RaisePriority(Change[Record | None]):
    """Give the key's unfinished record this priority, if its own is lower, and answer it."""

    key: bytes
    priority: int

    def run(self, store: CommandHandler) -> Answer[Record | None]:
        return store.raise_priority(self.key, self.priority)


@dataclass
class MarkSeen(Change[None]):
    """Put a key that has no record in the seen set, unless it is there."""

    key: bytes
    fate: Fate

    def run(self, store: CommandHandler) -> None:
        store.mark_seen(self.key, self.fate)


@dataclass
class MarkUnseen(Change[None]):
    """Take a key out of the seen set."""

    key: bytes

    def run(self, store: CommandHandler) -> None:
        store.mark_unseen(self.key)


@dataclass
class Promote(Change[tuple[list[Record], float]]):
    """Move due records from the calendar to their queues: the recurring ones, or the others.

    Answer those records, and when the next of that sort is due.
    """

    until: float
    limit: int
    recurring: bool

    def run(self, store: CommandHandler) -> Answer[tuple[list[Record], float]]:
        return store.promote(self.until, self.limit, self.recurring)


@dataclass
class Reschedule(ClaimedChange[None]):
    """If the recurring record with this key is in the calendar, move it. None deletes it."""

    key: bytes
    due: float | None

    def run(self, store: CommandHandler) -> None:
        store.reschedule(self.key, self.due)


@dataclass
class Hasten(Change[None]):
    """Make the calendar's records for this origin due, except the recurring ones."""

    host: str
    origin: str

    def run(self, store: CommandHandler) -> None:
        store.hasten(self.host, self.origin)


@dataclass
class ClaimDue(ClaimedChange[tuple[list[ClaimedHost], float]]):
    """Claim the first due hosts in line, or the last. Answer them, and when the next is due."""

    now: float
    limit: int
    newest: bool = False

    def run(self, store: CommandHandler) -> Answer[tuple[list[ClaimedHost], float]]:
        return store.claim_due(self.now, self.limit, self.newest)

    def void_answer(self) -> tuple[list[ClaimedHost], float]:
        return [], NEVER


@dataclass
class ClaimBest(ClaimedChange[BestClaim]):
    """Rank some hosts that have fallen due, and claim the best that score at least so much."""

    now: float
    limit: int
    least: float
    ranking: Ranking

    @property
    def brings_work(self) -> bool:  # type: ignore[override]
        return self.limit > 0

    def run(self, store: CommandHandler) -> Answer[BestClaim]:
        return store.claim_best(self.now, self.limit, self.least, self.ranking)

    def void_answer(self) -> BestClaim:
        return BestClaim([])


@dataclass
class ClaimHost(ClaimedChange[ClaimedHost]):
    """Claim this host, known or not. Even a store that has failed answers, as a download waits."""

    name: str
    now: float

    def run(self, store: CommandHandler) -> Answer[ClaimedHost]:
        return store.claim(self.name, self.now)

    def void_answer(self) -> ClaimedHost:
        return ClaimedHost(SavedHost(self.name, {}, {}), {}, self.now)


@dataclass
class SaveHosts(ClaimedChange[None]):
    """Remember the state of claimed hosts."""

    hosts: Sequence[SavedHost]
    brings_work = False

    def run(self, store: CommandHandler) -> None:
        store.save(self.hosts)


@dataclass
class Release(ClaimedChange[None]):
    """End the claim on a host. If it has queued records, it stands in line from ``due``."""

    name: str
    due: float
    brings_work = False

    def run(self, store: CommandHandler) -> None:
        store.release(self.name, self.due)


@dataclass
class WriteNote(ClaimedChange[None]):
    """Keep the text under the key. None deletes it."""

    book: str
    key: str
    text: str | None
    brings_work = False

    def run(self, store: CommandHandler) -> None:
        store.write_note(self.book, self.key, self.text)


class QueryHandler(Protocol):
    """The commands that only read."""

    def find(self, key: bytes) -> Answer[Found | None]: ...
    def census(self, host: str) -> Answer[Census]: ...
    def list_hosts(self, start: str, limit: int) -> Answer[list[str]]: ...
    def browse(
        self, queue: QueueKey, place: Place, after: Record | None, limit: int
    ) -> Answer[list[Record]]: ...
    def list_notes(self, book: str, start: str, limit: int) -> Answer[list[tuple[str, str]]]: ...
    def read_log(
        self, chosen: LogFilter, limit: int, after: int | None, newest_first: bool
    ) -> Answer[list[LogEntry]]: ...
    def list_failed(
        self, chosen: LogFilter, limit: int, after: int
    ) -> Answer[list[tuple[LogEntry, Record]]]: ...


class CommandHandler(QueryHandler, Protocol):
    def add(self, record: Record, now: float) -> Answer[bool | Rejection]: ...
    def load(self, queue: QueueKey, limit: int, skip: Collection[int]) -> Answer[list[Record]]: ...
    def spend_page(self, record: Record, domain: str, limit: int) -> Answer[int]: ...
    def finish(self, record: Record, fate: Fate, entry: LogEntry | None) -> None: ...
    def remove(
        self, records: Sequence[Record], fate: Fate, logged_at: float | None
    ) -> Answer[list[Record]]: ...
    def restore(
        self, records: Sequence[Record], now: float, afresh: bool
    ) -> Answer[list[Record]]: ...
    def raise_priority(self, key: bytes, priority: int) -> Answer[Record | None]: ...
    def mark_seen(self, key: bytes, fate: Fate) -> None: ...
    def mark_unseen(self, key: bytes) -> None: ...
    def promote(
        self, until: float, limit: int, recurring: bool
    ) -> Answer[tuple[list[Record], float]]: ...
    def reschedule(self, key: bytes, due: float | None) -> None: ...
    def hasten(self, host: str, origin: str) -> None: ...
    def claim_due(
        self, now: float, limit: int, newest: bool
    ) -> Answer[tuple[list[ClaimedHost], float]]: ...
    def claim_best(
        self, now: float, limit: int, least: float, ranking: Ranking
    ) -> Answer[BestClaim]: ...
    def claim(self, name: str, now: float) -> Answer[ClaimedHost]: ...
    def save(self, hosts: Sequence[SavedHost]) -> None: ...
    def release(self, name: str, due: float) -> None: ...
    def write_note(self, book: str, key: str, text: str | None) -> None: ...
    def write_log(self, entries: Sequence[LogEntry]) -> None: ...
    def trim_log(self, before: float, limit: int) -> None: ...
