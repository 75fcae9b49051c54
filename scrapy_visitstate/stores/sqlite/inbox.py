"""Carries orders and URLs from the command to a crawl.

A crawl always holds its database's write lock, so these go in a second file. How far the crawl has
come is kept in its own database, and committed together with the effects.
"""

from __future__ import annotations

import json
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...frontier.shared_store import Delivery
from ...frontier.store import Archive, Store
from ...frontier.tables import Table
from ..backend import Inbox
from . import files, locks
from .queries import SQLiteQueries

INBOX = "visitstate-inbox.sqlite3"
_TABLE = "inbox"
_VERSION = 1
#: The URLs that are queued in one turn of the event loop.
_BATCH = 100
#: A result is kept for this many later orders, so that its sender has time to read it.
_RESULTS_KEPT = 1000
_TABLES = (
    # An inbox that is deleted and made again starts its numbers again, under another name.
    "identity (name TEXT NOT NULL)",
    "orders (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT NOT NULL)",
    "urls (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT NOT NULL)",
)


Rows = Archive | SQLiteQueries


class InboxFile:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        [self.name] = db.execute("SELECT name FROM identity").fetchone()

    @classmethod
    def find(cls, folder: Path, timeout: float = 5.0) -> InboxFile | None:
        """Open the folder's inbox, if it has one."""
        if not (folder / INBOX).exists():
            return None
        with _connecting(folder, timeout) as db:
            if _version(db, folder):
                return cls(db)
        db.close()
        return None

    @classmethod
    def make(cls, folder: Path) -> InboxFile:
        """Open the folder's inbox, which is made if need be."""
        if (inbox := cls.find(folder, timeout=60.0)) is not None:
            return inbox
        locks.touch(folder / INBOX)
        # SQLite does not wait for others when it changes the journal mode.
        with locks.editing(folder), _connecting(folder, 60.0) as db:
            if not _version(db, folder):
                db.executescript(f"""
                    PRAGMA auto_vacuum = FULL;
                    PRAGMA journal_mode = WAL;
                    BEGIN IMMEDIATE;
                    {"".join(f"CREATE TABLE {table};" for table in _TABLES)}
                    INSERT INTO identity VALUES ('{secrets.token_hex(8)}');
                    PRAGMA user_version = {_VERSION};
                    COMMIT;
                """)
            return cls(db)

    def close(self) -> None:
        self._db.close()

    def post_order(self, text: str) -> int:
        """Store an order, and return its number."""
        return self._db.execute("INSERT INTO orders (text) VALUES (?)", (text,)).lastrowid or 0

    def post_urls(self, urls: Iterable[str]) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT INTO urls (text) VALUES (?)", [(url,) for url in urls])

    def result(self, job: Rows, number: int) -> dict[str, Any] | None:
        text = job.read_row(_TABLE, f"{self.name}/result/{number}")
        return None if text is None else dict(json.loads(text))

    def waiting(self, table: str, job: Rows) -> int:
        """How many of the "orders" or "urls" have yet to be taken."""
        query = f"""
            SELECT (SELECT max(id) FROM {table}) - (SELECT min(id) FROM {table} WHERE id > ?) + 1
        """
        done = self._done(table, job)
        return self._db.execute(query, (done,)).fetchone()[0] or 0

    def tidy(self, committed: Rows) -> None:
        """Drop what has been taken, in steps that keep no other sender waiting for long."""
        for table in ("orders", "urls"):
            taken = f"SELECT id FROM {table} WHERE id <= {self._done(table, committed)} LIMIT 50000"
            while self._db.execute(f"DELETE FROM {table} WHERE id IN ({taken})").rowcount:
                pass

    def next(self, table: str, job: Rows, limit: int) -> list[tuple[int, str]]:
        query = f"SELECT id, text FROM {table} WHERE id > ? ORDER BY id LIMIT ?"
        return self._db.execute(query, (self._done(table, job), limit)).fetchall()

    def _done(self, table: str, job: Rows) -> int:
        return int(job.read_row(_TABLE, f"{self.name}/{table}") or 0)


class FolderInbox(Inbox):
    """Gives a crawl one order at a time, since only the number of the last one done is kept."""

    def __init__(self, folder: Path, store: Store, timeout: float) -> None:
        self._timeout = timeout
        self._folder = folder
        self._store = store
        self._progress = Table(store, _TABLE)
        self._file: InboxFile | None = None
        self._inode: int | None = None
        #: For "orders" and "urls", the name of the file whose rows are out.
        self._out: dict[str, str] = {}

    def take(self, then: Callable[[Delivery], None], *, urls: bool) -> None:
        locks.show_life(self._folder)
        found: dict[str, list[tuple[int, str]]] = {"orders": [], "urls": []}
        try:
            self._reopen()
            for table, limit in (("orders", 1), ("urls", _BATCH if urls else 0)):
                if self._file is not None and table not in self._out:
                    found[table] = self._file.next(table, self._store, limit)
                    if found[table]:
                        self._out[table] = self._file.name
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):  # If it is, the next look will do.
                raise
        then(Delivery(**found))

    def order_done(self, number: int, result: dict[str, Any]) -> None:
        name = self._out.pop("orders")
        self._progress.put(f"{name}/orders", number)
        self._progress.put(f"{name}/result/{number}", result)
        self._progress.delete(f"{name}/result/{number - _RESULTS_KEPT}")

    def urls_done(self, numbers: Sequence[int]) -> None:
        self._progress.put(f"{self._out.pop('urls')}/urls", numbers[-1])

    def close(self) -> None:
        if self._file is not None:
            # Tidying only saves space, so it can be left for another time. A connection that
            # could write takes SQLite's log away with it when it closes.
            database = self._folder / files.DATABASE
            with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as db:
                self._file.tidy(SQLiteQueries(db))
            self._file.close()

    def _reopen(self) -> None:
        try:
            inode: int | None = (self._folder / INBOX).stat().st_ino
        except FileNotFoundError:
            inode = None
        if self._file is not None and inode != self._inode:
            self._file.close()
            self._file = None
        if self._file is None and inode is not None:
            self._file, self._inode = InboxFile.find(self._folder, self._timeout), inode


@contextmanager
def _connecting(folder: Path, timeout: float) -> Iterator[sqlite3.Connection]:
    """Connect to the inbox. The connection is closed only if the block raises."""
    db = sqlite3.connect(folder / INBOX, timeout=timeout, isolation_level=None)
    try:
        with files.refusing_damage(folder / INBOX, "Delete it, and give its orders again."):
            yield db
    except BaseException:
        db.close()
        raise


def _version(db: sqlite3.Connection, folder: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    files.check_version(folder / INBOX, version, _VERSION)
    return version
