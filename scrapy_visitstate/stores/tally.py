"""Counts keys in bounded memory, for the length of one run."""

import sqlite3


class Tally:
    def __init__(self) -> None:
        # With no name, SQLite spills to a temporary file that goes with the process.
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._db.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE tally (key BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID;
            BEGIN;
        """)

    def count(self, key: bytes) -> int:
        """Return how often the key has come before."""
        if self._db.execute("INSERT OR IGNORE INTO tally VALUES (?, 0)", (key,)).rowcount:
            return 0
        self._db.execute("UPDATE tally SET count = count + 1 WHERE key = ?", (key,))
        return int(self._db.execute("SELECT count FROM tally WHERE key = ?", (key,)).fetchone()[0])

    def close(self) -> None:
        self._db.close()
