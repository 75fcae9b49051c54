"""Keeps the waits for the disk off the event loop."""

import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar, cast

from ...core import commands
from ...core.commands import CommandHandler, StoreCommand, Then
from ...core.containers import Overlay
from ...core.store import NoteKey, Store
from ..backend import Post
from . import files
from .queries import SQLiteQueries
from .store import SQLiteStore

T = TypeVar("T")
#: Commands that are caught up on in one turn of the event loop.
REPLAY_BATCH = 300
#: With more commands waiting than this, the caller waits for the disk.
MAX_WAITING = 30_000


class BackgroundCommits(Store):
    """Commits in a thread. Commands that come meanwhile wait their turn, and are answered late.

    Only the seen test and the reading of notes cannot wait: they find the last commit through a
    second connection, and what has been written since in memory.

    After an error nothing more is written, so the database stays as it was last committed.
    """

    durable = True

    def __init__(self, store: SQLiteStore, post: Post) -> None:
        super().__init__()
        self.clock, self.run, self.counters = store.clock, store.run, store.counters
        self.quiet_since, self.crashed = store.quiet_since, store.crashed
        self.keeps_log, self.lost = store.keeps_log, store.lost
        self._store = store
        self._post = post
        self._reader = files.connect_reader(store.folder)
        self._committed = SQLiteQueries(self._reader)
        self._thread = ThreadPoolExecutor(1, "visitstate-commit")
        self._commit: Future[None] | None = None
        self._waiting: deque[Callable[[], None]] = deque()
        #: Has whether a key has been seen, and the text of a note.
        self._recent: Overlay[bytes | NoteKey, Any] = Overlay()
        self._has_failed = self._is_closed = False

    @property
    def unfinished(self) -> int:
        return self._store.unfinished

    def date(self) -> float:
        return self._store.date()

    def new_id(self) -> int:
        return self._store.new_id()

    def submit(self, command: StoreCommand[CommandHandler, T], then: Then[T] = None) -> None:
        match command:
            case commands.Add():
                if self._commit or self._waiting:
                    self._catch_up()
                self._recent[command.record.key] = True
            case commands.WriteNote():
                self._recent[command.book, command.key] = command.text
            case commands.MarkSeen() | commands.MarkUnseen():
                self._recent[command.key] = isinstance(command, commands.MarkSeen)
        if (self._commit or self._waiting) and not self._has_failed:
            self._waiting.append(partial(self._run, command, then))
        else:
            self._run(command, then)

    def has_seen(self, key: bytes) -> bool:
        return not self._has_failed and bool(self._read(key, lambda db: db.has_seen(key)))

    def read_note(self, book: str, key: str) -> str | None:
        return self._read((book, key), lambda db: db.read_note(book, key))

    def commit(self, now: float) -> None:
        self._recent.begin_commit()
        if self._commit or self._waiting:
            self._waiting.append(partial(self._start_commit, now))
        else:
            self._start_commit(now)

    def close(self, now: float) -> None:
        self._is_closed = True
        while (self._commit or self._waiting) and not self._has_failed:
            self._wait_for_disk()
            self._replay(len(self._waiting))
        self._thread.shutdown()
        self._reader.close()
        self._attempt(self._store.close, now)
        self._store.abandon()

    def fail(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            self.failed(error)
            self._post(self._resume)

    def _read(self, key: bytes | NoteKey, query: Callable[[SQLiteQueries], T]) -> T | None:
        try:
            db = self._committed if self._commit else self._store
            return cast("T", self._recent[key]) if key in self._recent else query(db)
        except sqlite3.Error as error:
            self.fail(error)
            return None

    def _run(self, command: StoreCommand[CommandHandler, T], then: Then[T]) -> None:
        self._attempt(self._store.submit, command, then)
        if self._has_failed and isinstance(command, commands.ClaimHost) and then is not None:
            self._post(partial(then, cast("T", command.void_answer())))

    def _start_commit(self, now: float) -> None:
        self._attempt(self._store.prepare_commit, now)
        if not self._has_failed:
            self._commit = self._thread.submit(self._store.complete_commit)
            self._commit.add_done_callback(lambda _: self._post(self._resume))

    def _attempt(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self._has_failed:
                function(*arguments)
        except sqlite3.Error as error:
            self.fail(error)

    def _catch_up(self) -> None:
        """A caller that never lets the event loop turn must not make the commands pile up."""
        if len(self._waiting) > MAX_WAITING:
            self._wait_for_disk()
        self._replay(3)

    def _wait_for_disk(self) -> None:
        if self._commit is not None:
            wait([self._commit])

    def _replay(self, count: int) -> None:
        if self._commit is not None and self._commit.done():
            commit, self._commit = self._commit, None
            self._recent.end_commit()
            if isinstance(error := commit.exception(), Exception):
                self.fail(error)
        for _ in range(count):
            if not self._waiting or (self._commit and not self._has_failed):
                break
            self._waiting.popleft()()

    def _resume(self) -> None:
        if self._is_closed:
            return
        self._replay(REPLAY_BATCH)
        if self._waiting and (self._has_failed or not self._commit):
            self._post(self._resume)
        self.answered()
