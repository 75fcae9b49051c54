"""The store of a stopped crawl, opened to carry out orders."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...core.hosts.record import keep_pace
from ...core.store import Census, SavedHost
from ..backend import HostOutline, Inspector
from .queries import CLAIMED, SQLiteQueries
from .store import SQLiteStore


class EditedSQLiteStore(SQLiteStore):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, new_run=False)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        for name, state, _ in hosts:
            keep_pace(state, self.queries.host(name, 0.0).saved.state)
        super().save(hosts)


_PAGE = 5000
_QUEUED = "size + (SELECT count(*) FROM calendar WHERE queue = queues.id)"


class SQLiteInspector(SQLiteQueries, Inspector):
    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db)
        #: A crawl leaves its claims behind when it stops, and they then mean nothing.
        self.is_running = False

    def census(self, host: str, then: Callable[[Census], None]) -> None:
        def answer(census: Census) -> None:
            then(census._replace(is_claimed=census.is_claimed and self.is_running))

        super().census(host, answer)

    def has_host(self, name: str) -> bool:
        return (
            self._db.execute("SELECT 1 FROM hosts WHERE name = ?", (name,)).fetchone() is not None
        )

    def count_queues(self) -> int:
        """Queues are never deleted, so their ids have no gaps."""
        return self._db.execute("SELECT max(id) FROM queues").fetchone()[0] or 0

    def hosts_of_queues(self, ids: list[int]) -> list[tuple[str, float, bool]]:
        query = f"""
            SELECT host,
                   1.0 * count(*) / (SELECT count(*) FROM queues AS q WHERE q.host = queues.host),
                   min(due) IS {CLAIMED}
            FROM queues NOT INDEXED WHERE id IN ({",".join(map(str, ids))}) GROUP BY host
        """
        return self._db.execute(query).fetchall()

    def longest_queues(self, limit: int) -> list[str]:
        query = "SELECT host FROM queues WHERE size > 0 ORDER BY size DESC LIMIT ?"
        return [name for (name,) in self._db.execute(query, (limit,))]

    def count_troubled(self, trouble: str) -> int:
        query = "SELECT count(*) FROM hosts WHERE trouble = ?"
        return int(self._db.execute(query, (trouble,)).fetchone()[0])

    def newest_troubled(self, trouble: str, limit: int) -> list[str]:
        query = "SELECT name FROM hosts WHERE trouble = ? ORDER BY rowid DESC LIMIT ?"
        return [name for (name,) in self._db.execute(query, (trouble, limit))]

    def outlines(self) -> Iterator[HostOutline]:
        """Every host: those with queues by name, then the others."""
        start = ""
        query = f"""
            SELECT host, sum({_QUEUED}), min(due) IS {CLAIMED},
                   (SELECT state FROM hosts WHERE name = host)
            FROM queues WHERE host >= ? GROUP BY host ORDER BY host LIMIT {_PAGE}
        """
        while page := self._db.execute(query, (start,)).fetchall():
            start = page[-1][0] + "\0"
            yield from map(HostOutline._make, page)
        [last] = self._db.execute("SELECT max(rowid) FROM hosts").fetchone()
        query = """
            SELECT name, 0, 0, state FROM hosts WHERE rowid > ? AND rowid <= ?
            AND NOT EXISTS (SELECT 1 FROM queues WHERE host = name)
        """
        for after in range(0, last or 0, _PAGE):
            page = self._db.execute(query, (after, after + _PAGE)).fetchall()
            yield from map(HostOutline._make, page)

    def troubled_outlines(self) -> Iterator[HostOutline]:
        query = f"""
            SELECT rowid, name, coalesce((SELECT sum({_QUEUED}) FROM queues WHERE host = name), 0),
                   1, state
            FROM hosts WHERE trouble = ? AND rowid > ? ORDER BY rowid LIMIT {_PAGE}
        """
        for trouble in ("broken", "frozen", "purged"):
            after = 0
            while page := self._db.execute(query, (trouble, after)).fetchall():
                after = page[-1][0]
                yield from (HostOutline._make(row[1:]) for row in page)
