"""Keeps the waits for the disk off the event loop."""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from ...core.records import Fate, Record
from ...core.store import ClaimedHost, SavedHost
from ..relay import Relay
from . import files
from .queries import SQLiteQueries
from .store import SQLiteStore

#: Calls that are replayed in one turn of the event loop.
REPLAY_BATCH = 300
#: With more calls waiting than this, the caller waits for the disk.
MAX_WAITING = 30_000


class BackgroundCommits(Relay):
    """Commits in a thread. Calls made meanwhile wait their turn, and are answered late.

    Only the seen test and the reading of notes cannot wait: they find the last commit through a
    second connection, and what has been written since in memory.

    After an error nothing more is written, so the database stays as it was last committed.
    """

    def __init__(
        self,
        store: SQLiteStore,
        post: Callable[[Callable[[], None]], object],
        on_answers: Callable[[], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        """``post`` has the event loop call a function, and may be called from any thread."""
        super().__init__(store)
        self._store = store
        self._post = post
        self._on_answers = on_answers
        self._on_error = on_error
        self._reader = files.connect_reader(store.folder)
        self._committed = SQLiteQueries(self._reader)
        self._thread = ThreadPoolExecutor(1, "visitstate-commit")
        self._commit: Future[None] | None = None
        self._waiting: deque[tuple[str, tuple[Any, ...]]] = deque()
        #: The keys and notes written since each commit that may not be complete, newest first.
        self._recent: deque[dict[bytes | tuple[str, str], Any]] = deque([{}])
        self._failed = self._closed = False

    def add(self, record: Record, now: float, then: Callable[[bool], None]) -> None:
        if self._commit or self._waiting:
            self._catch_up()
        self._recent[0][record.key] = True
        super().add(record, now, then)

    def has_seen(self, key: bytes) -> bool:
        if self._failed:
            return False
        for written in self._recent:
            if key in written:
                return bool(written[key])
        try:
            return (self._committed if self._commit else self._store).has_seen(key)
        except sqlite3.Error as error:
            self.fail(error)
            return False

    def mark(self, key: bytes, fate: Fate | None) -> None:
        self._recent[0][key] = fate is not None
        super().mark(key, fate)

    def read_note(self, book: str, key: str) -> str | None:
        for written in self._recent:
            if (book, key) in written:
                text: str | None = written[book, key]
                return text
        try:
            return (self._committed if self._commit else self._store).read_note(book, key)
        except sqlite3.Error as error:
            self.fail(error)
            return None

    def write_note(self, book: str, key: str, text: str | None) -> None:
        self._recent[0][book, key] = text
        self._relay("write_note", book, key, text)

    def commit(self, now: float) -> None:
        self._recent.appendleft({})
        self._relay("commit", now)

    def close(self, now: float) -> None:
        self._closed = True
        while (self._commit or self._waiting) and not self._failed:
            self._wait_for_disk()
            self._replay(len(self._waiting))
        self._thread.shutdown()
        self._reader.close()
        if not self._failed:
            self._run("close", (now,))
        self._store.abandon()

    def fail(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            self._on_error(error)
            self._post(self._resume)

    def _relay(self, name: str, *arguments: Any) -> None:
        if (self._commit or self._waiting) and not self._failed:
            self._waiting.append((name, arguments))
        else:
            self._run(name, arguments)

    def _run(self, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            if self._failed:
                pass
            elif name == "commit":
                self._store.prepare_commit(*arguments)
                self._commit = self._thread.submit(self._store.complete_commit)
                self._commit.add_done_callback(lambda _: self._post(self._resume))
            else:
                getattr(self._store, name)(*arguments)
        except sqlite3.Error as error:
            self.fail(error)
        if self._failed and name == "claim":
            # A download waits for this answer, and the closing crawl for the download.
            host, now, then = arguments
            self._post(partial(then, ClaimedHost(SavedHost(host, {}, {}), {}, now)))

    def _catch_up(self) -> None:
        """A caller that never lets the event loop turn must not make the calls pile up."""
        if len(self._waiting) > MAX_WAITING:
            self._wait_for_disk()
        self._replay(3)

    def _wait_for_disk(self) -> None:
        if self._commit is not None:
            wait([self._commit])

    def _replay(self, count: int) -> None:
        if self._commit is not None and self._commit.done():
            commit, self._commit = self._commit, None
            self._recent.pop()
            if isinstance(error := commit.exception(), Exception):
                self.fail(error)
        for _ in range(count):
            if not self._waiting or (self._commit and not self._failed):
                break
            self._run(*self._waiting.popleft())

    def _resume(self) -> None:
        if self._closed:
            return
        self._replay(REPLAY_BATCH)
        if self._waiting and (self._failed or not self._commit):
            self._post(self._resume)
        self._on_answers()
