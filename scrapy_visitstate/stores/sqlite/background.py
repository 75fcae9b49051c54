"""Keeps the waits for the disk off the event loop."""

import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from ...common.containers import Overlay
from ...common.disk import sync_files
from ...frontier.answers import Rejection
from ...frontier.outcomes import Ending
from ...frontier.records import Record
from ...frontier.store import RowKey, Then
from ..backend import Post
from ..calls import Call, QueuedStore
from . import files
from .queries import SQLiteQueries
from .store import SQLiteStore

T = TypeVar("T")
#: Calls that are caught up on in one turn of the event loop.
REPLAY_BATCH = 300
#: With more calls waiting than this, the caller waits for the disk.
MAX_WAITING = 30_000


class BackgroundCommits(QueuedStore):
    """Commits in a thread. Calls that come meanwhile wait their turn, and are answered late.

    Only the seen test and the reading of rows cannot wait: they find the last commit through a
    second connection, and what has been written since in memory.

    After an error nothing more is written, so the database stays as it was last committed.
    """

    durable = True

    def __init__(self, store: SQLiteStore, post: Post) -> None:
        super().__init__()
        self.clock = store.clock
        self.run = store.run
        self.counters = store.counters
        self.quiet_since = store.quiet_since
        self.crashed = store.crashed
        self.keeps_log = store.keeps_log
        self.lost = store.lost
        self._store = store
        self._post = post
        self._reader = files.connect_reader(store.folder)
        self._committed = SQLiteQueries(self._reader)
        self._thread = ThreadPoolExecutor(1, "visitstate-commit")
        self._commit: Future[None] | None = None
        self._waiting: deque[Callable[[], None]] = deque()
        #: The uncommitted writes: whether each key is seen, and the text of each row.
        self._recent: Overlay[bytes | RowKey, Any] = Overlay()
        self._has_failed = self._is_closed = False

    @property
    def unfinished(self) -> int:
        return self._store.unfinished

    def date(self) -> float:
        return self._store.date()

    def new_id(self) -> int:
        return self._store.new_id()

    def add(self, record: Record, now: float, then: Then[bool | Rejection]) -> None:
        if self._commit or self._waiting:
            self._catch_up()
        self._recent[record.key] = True
        self.submit(Call("add", (record, now), then))

    def mark_seen(self, key: bytes, ending: Ending) -> None:
        self._recent[key] = True
        super().mark_seen(key, ending)

    def mark_unseen(self, key: bytes) -> None:
        self._recent[key] = False
        super().mark_unseen(key)

    def write_row(self, table: str, key: str, text: str | None) -> None:
        self._recent[table, key] = text
        super().write_row(table, key, text)

    def submit(self, call: Call) -> None:
        if (self._commit or self._waiting) and not self._has_failed:
            self._waiting.append(partial(self._run, call))
        else:
            self._run(call)

    def has_seen(self, key: bytes) -> bool:
        return not self._has_failed and bool(self._read(key, lambda db: db.has_seen(key)))

    def read_row(self, table: str, key: str) -> str | None:
        return self._read((table, key), lambda db: db.read_row(table, key))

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
        self._attempt(sync_files, self._take_unsynced())
        self._attempt(self._store.close, now)
        self._store.abandon()

    def fail(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            self.failed(error)
            self._post(self._resume)

    def _read(self, key: bytes | RowKey, query: Callable[[SQLiteQueries], T]) -> T | None:
        try:
            db = self._committed if self._commit else self._store
            return cast("T", self._recent[key]) if key in self._recent else query(db)
        except sqlite3.Error as error:
            self.fail(error)
            return None

    def _run(self, call: Call) -> None:
        self._attempt(call.run, self._store)
        if self._has_failed and (answer := call.answer_after_failure()) is not None:
            self._post(answer)

    def _start_commit(self, now: float) -> None:
        self._attempt(self._store.prepare_commit, now)
        if not self._has_failed:
            self._commit = self._thread.submit(self._complete_commit, self._take_unsynced())
            self._commit.add_done_callback(lambda _: self._post(self._resume))

    def _complete_commit(self, unsynced: set[Path]) -> None:
        sync_files(unsynced)
        self._store.complete_commit()

    def _attempt(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self._has_failed:
                function(*arguments)
        except (sqlite3.Error, OSError) as error:
            self.fail(error)

    def _catch_up(self) -> None:
        """Run a few waiting calls, so that none pile up if the event loop never gets a turn."""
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
