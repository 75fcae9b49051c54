"""Keeps random writes cheap, however large the crawl grows.

Writing each new key straight into a large index would dirty one page of the file per key. So new
keys go in a small table that stays in the cache, and a cursor sweeps through it, moving runs of
neighbouring keys to the large table, where they share pages. This is the rolling merge of O'Neil,
Cheng, Gawlick and O'Neil's log-structured merge-tree (1996), to the same end as BUbiNG's sieve.
"""

import sqlite3
from typing import Any

#: The most rows that one step moves, which bounds its time.
STEP = 1000


class Tiers:
    def __init__(self, db: sqlite3.Connection, name: str, key: str, new_rows: int) -> None:
        self._db = db
        self._new, self._old, self._key = f"{name}_new", f"{name}_old", key
        columns = key.split(",")
        self._marks = ", ".join("?" for _ in columns)
        self._limit = new_rows
        self._start = tuple(-(2**63) for _ in columns)
        self._cursor: tuple[Any, ...] = self._start

    def merge_some(self) -> None:
        db, key = self._db, self._key
        [rows] = db.execute(f"SELECT count(*) FROM {self._new}").fetchone()
        if rows <= self._limit:
            return
        where, bounds = f"({key}) > ({self._marks})", self._cursor
        end = db.execute(
            f"SELECT {key} FROM {self._new} WHERE {where} ORDER BY {key} LIMIT 1 OFFSET ?",
            (*bounds, min(rows - self._limit, STEP) - 1),
        ).fetchone()
        if end is not None:
            where, bounds = f"{where} AND ({key}) <= ({self._marks})", (*bounds, *end)
        db.execute(f"REPLACE INTO {self._old} SELECT * FROM {self._new} WHERE {where}", bounds)
        db.execute(f"DELETE FROM {self._new} WHERE {where}", bounds)
        self._cursor = end or self._start
