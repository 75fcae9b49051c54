"""What a worker must know at once, and cannot wait a commit for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from ..errors import StoreFailed
from .columns import note_key
from .queries import PostgresQueries
from .session import Reconnector, Session

T = TypeVar("T")

#: Ids are taken this many at a time.
ID_BLOCK = 10_000
_BYTES_PER_KEY = 120


class KnownKeys:
    """Some of the seen set: the keys that this worker has met lately."""

    def __init__(self, memory_bytes: int) -> None:
        self._generation_size = memory_bytes // _BYTES_PER_KEY // 2
        self._recent: set[bytes] = set()
        self._older: set[bytes] = set()

    def __contains__(self, key: bytes) -> bool:
        if key in self._older:
            self.add(key)
        return key in self._recent

    def add(self, key: bytes) -> None:
        if len(self._recent) >= self._generation_size:
            self._recent, self._older = set(), self._recent
        self._recent.add(key)

    def discard(self, key: bytes) -> None:
        self._recent.discard(key)
        self._older.discard(key)

    def clear(self) -> None:
        self._recent, self._older = set(), set()


class Recall:
    """Notes and ids, through a connection of their own. The caller waits for the server."""

    def __init__(self, link: Reconnector, on_error: Callable[[Exception], None]) -> None:
        self._link = link
        self._on_error = on_error
        #: The notes that have been read, sent off and written, since the last commit's answer.
        self._read: dict[tuple[str, str], str | None] = {}
        self._sent: dict[tuple[str, str], str | None] = {}
        self._written: dict[tuple[str, str], str | None] = {}
        self._last_id = _take_ids(link.session)
        self._next_id = self._last_id - ID_BLOCK

    def new_id(self) -> int:
        if self._next_id == self._last_id:
            self._last_id = self._ask(_take_ids, self._last_id + ID_BLOCK)
            self._next_id = self._last_id - ID_BLOCK
        self._next_id += 1
        return self._next_id

    def read_note(self, book: str, key: str) -> str | None:
        for known in (self._written, self._sent, self._read):
            if (book, key) in known:
                return known[book, key]
        text = self._read[book, key] = self._ask(
            lambda db: PostgresQueries(db).read_note(book, key), None
        )
        return text

    def take_one(self, book: str, key: str, limit: int) -> bool:
        self._read.pop((book, key), None)
        return self._ask(lambda db: take_one(db, book, key, limit), False)

    def note_written(self, book: str, key: str, text: str | None) -> None:
        self._written[book, key] = text

    def note_sent(self) -> None:
        self._sent, self._written = self._written, {}

    def note_committed(self) -> None:
        self._sent, self._read = {}, {}

    def _ask(self, question: Callable[[Session], T], otherwise: T) -> T:
        """After a failure nothing more is committed, so any answer will do."""
        try:
            return self._link.persist(question)
        except StoreFailed as error:
            self._link.patience = 0
            self._on_error(error)
            return otherwise


def _take_ids(db: Session) -> int:
    return int(db.one(f"UPDATE ids SET last = last + {ID_BLOCK} RETURNING last"))


def write_notes(db: Session, notes: Mapping[tuple[str, str], str | None]) -> None:
    rows = [(book, *note_key(key), text) for (book, key), text in sorted(notes.items())]
    db.run_on(
        "book text, key bytea, long_key bytea, text text",
        [row for row in rows if row[-1] is not None],
        """
        INSERT INTO notes (book, key, long_key, text) SELECT * FROM given
        ON CONFLICT (book, key) DO UPDATE SET text = excluded.text
        """,
    )
    db.run_on(
        "book text, key bytea",
        [row[:2] for row in rows if row[-1] is None],
        "DELETE FROM notes USING given WHERE notes.book = given.book AND notes.key = given.key",
    )


def take_one(db: Session, book: str, key: str, limit: int) -> bool:
    """Call it outside a transaction, so that no worker waits for another's commit."""
    take = """
        INSERT INTO notes (book, key, long_key, text) VALUES (%(book)s, %(key)s, %(whole)s, '1')
        ON CONFLICT (book, key) DO UPDATE SET text = (notes.text::bigint + 1)::text
        WHERE notes.text::bigint < %(limit)s
        RETURNING set_config('synchronous_commit', 'off', true)
    """
    short, whole = note_key(key)
    return limit > 0 and bool(db.run(take, book=book, key=short, whole=whole, limit=limit))
