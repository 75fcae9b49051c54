"""Orders and URLs on their way to a crawl.

A crawl always holds its database's write lock, so these go in a second file. How far the crawl has
come is noted in its own database, and committed together with the effects.
"""

from __future__ import annotations

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...core.orders.catalog import Order, OrderResult
from ...core.store import Archive, Store
from ...core.tables import JsonTable, ReadOnlyTable
from . import files, locks
from .queries import SQLiteQueries

INBOX = "visitstate-inbox.sqlite3"
_BOOK = "inbox"
_VERSION = 1
#: A result is kept for this many later orders, so that its sender has time to read it.
_RESULTS_KEPT = 1000
_TABLES = (
    # An inbox that is deleted and made again starts its numbers again, under another name.
    "identity (name TEXT NOT NULL)",
    "orders (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT NOT NULL)",
    "urls (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT NOT NULL)",
)


class InboxFile:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        [self._name] = db.execute("SELECT name FROM identity").fetchone()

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

    def post_order(self, order: Order) -> int:
        """Return the order's number."""
        insert = "INSERT INTO orders (text) VALUES (?)"
        return self._db.execute(insert, (json.dumps(order),)).lastrowid or 0

    def post_urls(self, urls: Iterable[str]) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT INTO urls (text) VALUES (?)", zip(urls))

    def next_order(self, archive: Archive) -> tuple[int, Order] | None:
        for number, text in self._next("orders", archive, 1):
            return number, Order(*json.loads(text))
        return None

    def next_urls(self, archive: Archive, limit: int) -> list[tuple[int, str]]:
        return self._next("urls", archive, limit)

    def order_done(self, store: Store, number: int, result: OrderResult) -> None:
        book = JsonTable(store, _BOOK)
        book.put(f"{self._name}/orders", number)
        book.put(f"{self._name}/result/{number}", result)
        book.delete(f"{self._name}/result/{number - _RESULTS_KEPT}")

    def url_done(self, store: Store, number: int) -> None:
        JsonTable(store, _BOOK).put(f"{self._name}/urls", number)

    def result(self, archive: Archive, number: int) -> OrderResult | None:
        result: OrderResult | None = ReadOnlyTable(archive, _BOOK).get(
            f"{self._name}/result/{number}"
        )
        return result

    def waiting(self, table: str, archive: Archive | None) -> int:
        """How many of the "orders" or "urls" have yet to be taken."""
        query = f"""
            SELECT (SELECT max(id) FROM {table}) - (SELECT min(id) FROM {table} WHERE id > ?) + 1
        """
        done = self._done(table, archive) if archive else 0
        return self._db.execute(query, (done,)).fetchone()[0] or 0

    def tidy(self, committed: Archive) -> None:
        """Drop what has been taken, in steps that keep no other sender waiting for long."""
        for table in ("orders", "urls"):
            taken = f"SELECT id FROM {table} WHERE id <= {self._done(table, committed)} LIMIT 50000"
            while self._db.execute(f"DELETE FROM {table} WHERE id IN ({taken})").rowcount:
                pass

    def _next(self, table: str, archive: Archive, limit: int) -> list[tuple[int, str]]:
        query = f"SELECT id, text FROM {table} WHERE id > ? ORDER BY id LIMIT ?"
        return self._db.execute(query, (self._done(table, archive), limit)).fetchall()

    def _done(self, table: str, archive: Archive) -> int:
        return int(ReadOnlyTable(archive, _BOOK).get(f"{self._name}/{table}", 0))


def tidy_after_run(inbox: InboxFile, folder: Path) -> None:
    """It only saves space, so it is left for another time if it cannot be done now."""
    # A connection that could write takes SQLite's log away with it when it closes.
    with suppress(sqlite3.Error), closing(sqlite3.connect(folder / files.DATABASE)) as db:
        inbox.tidy(SQLiteQueries(db))


@contextmanager
def _connecting(folder: Path, timeout: float) -> Iterator[sqlite3.Connection]:
    """The connection stays open unless there is an error."""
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
