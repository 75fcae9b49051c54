"""The contract between the frontier and its store, and tables of JSON values in the store."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import Any, Protocol, TypeVar

from .commands import CommandHandler, ListNotes, QueryHandler, StoreCommand, Then, WriteNote
from .containers import PAST, Hook

T = TypeVar("T")
#: A note is a text that the store keeps under a key, in a named book. This is the book and the key.
NoteKey = tuple[str, str]
#: The table in which a crawl tells those outside it how it is set up, and how it is doing.
SUMMARY_TABLE = "bulletin"
#: A key of that table, in a job that began in a format that had no crawl log.
UNLOGGED = "unlogged"
#: The key in that table of the present round.
ROUND = "round"
_BATCH = 256
_encode = json.JSONEncoder(separators=(",", ":")).encode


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
    def submit(self, command: StoreCommand[QueryHandler, T], then: Then[T] = None) -> None:
        """Carry the command out, and pass its answer to ``then``, at once or later."""

    def ask(self, command: StoreCommand[QueryHandler, T], wait: Await) -> Awaitable[T]:
        return wait(lambda then: self.submit(command, then))

    @abstractmethod
    def read_note(self, book: str, key: str) -> str | None:
        """Return at once what was last written. In a shared crawl, load the note first."""

    def load_notes(self, keys: Collection[NoteKey], then: Callable[[None], object]) -> None:
        """Call ``then`` when these can be read with no wait, as they can until ``unload_notes``."""
        then(None)

    def unload_notes(self, keys: Collection[NoteKey]) -> None:
        return

    def is_loaded(self, key: NoteKey) -> bool:
        return True

    @asynccontextmanager
    async def notes_loaded(self, keys: Collection[NoteKey], wait: Await) -> AsyncIterator[None]:
        if keys:
            await wait(partial(self.load_notes, keys))
        try:
            yield
        finally:
            self.unload_notes(keys)


class Store(Archive):
    """Keeps every unfinished record, the seen set, and the hosts that are not in memory.

    Commands take effect, and are answered, in the order in which they were submitted. The frontier
    relies on that order alone: it counts a record from the answer on, so each answer agrees with
    all that it has been told before.

    A record stays in its queue until it is finished, even while the frontier has a copy or has
    handed it out. A host is *claimed* while the frontier has it in memory. The other hosts that
    have queued records stand in *line*, in the order in which they became due.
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
        #: records in the calendar.
        self.counters: Counter[str] = Counter()
        #: Called after late answers, and when the store has failed and will commit no more.
        self.answered: Hook[[]] = Hook()
        self.failed: Hook[[Exception]] = Hook()
        #: Called when a key has left the seen set, for those who cache what is in it.
        self.key_forgotten: Hook[[]] = Hook()

    @abstractmethod
    def submit(self, command: StoreCommand[CommandHandler, T], then: Then[T] = None) -> None: ...

    def ask(self, command: StoreCommand[CommandHandler, T], wait: Await) -> Awaitable[T]:
        return wait(lambda then: self.submit(command, then))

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

    def count_lost(self) -> int:
        """How many of the lost requests have not come again."""
        return sum(not self.has_seen(key) for key in self.lost)

    def provided_new(self, key: bytes) -> AbstractContextManager[None]:
        """Drop the commands in this block if another worker has put the key in the seen set first.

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


class ReadOnlyTable:
    """Each table is a book in the store, and each row is a note."""

    def __init__(self, archive: Archive, name: str) -> None:
        self._archive = archive
        self.name = name

    def get(self, key: str, default: Any = None) -> Any:
        text = self._archive.read_note(self.name, key)
        return default if text is None else json.loads(text)

    async def items(self, wait: Await) -> AsyncIterator[tuple[str, Any]]:
        """In the order of their keys."""
        start = ""
        while notes := await self._archive.ask(ListNotes(self.name, start, _BATCH), wait):
            for key, text in notes:
                yield key, json.loads(text)
            start = notes[-1][0] + "\0"


class JsonTable(ReadOnlyTable):
    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self._store = store

    def put(self, key: str, value: Any) -> None:
        self._store.submit(WriteNote(self.name, key, _encode(value)))

    def delete(self, key: str) -> None:
        self._store.submit(WriteNote(self.name, key, None))
