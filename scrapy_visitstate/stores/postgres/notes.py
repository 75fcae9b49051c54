"""Writes notes."""

from __future__ import annotations

from collections.abc import Mapping

from .columns import note_key
from .session import Session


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
