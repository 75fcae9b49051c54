"""The one seen set. Its rows are locked in the order of their keys, so workers do not deadlock."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...core.records import Ending, Fate, Record
from .calls import Call
from .columns import fate_text
from .session import Session

_IS_LOST = f"starts_with(seen.fate, '{Ending.LOST.value}')"
# The first test spares most duplicates a wait for a worker that is changing their rows.
_INSERT_NEW = f"""
    INSERT INTO seen (key, request, fate) SELECT * FROM given
    WHERE NOT EXISTS (SELECT FROM seen WHERE key = given.key AND {_IS_LOST} IS NOT TRUE)
    ORDER BY key
    ON CONFLICT (key) DO UPDATE SET request = excluded.request, fate = excluded.fate
    WHERE {_IS_LOST}
    RETURNING key
"""
_OVERWRITE = """
    INSERT INTO seen (key, request, fate) SELECT * FROM given ORDER BY key
    ON CONFLICT (key) DO UPDATE SET request = excluded.request, fate = excluded.fate
"""
_COLUMNS = "key bytea, request bigint, fate text"
_Row = tuple[bytes, int | None, str | None]


class Seen:
    """Lives for one transaction."""

    def __init__(self, session: Session) -> None:
        self._db = session
        #: Keys that were found new as conditions, and that no record has taken yet.
        self._reserved: set[bytes] = set()

    def reserve(self, keys: Collection[bytes]) -> set[bytes]:
        """Return those that were new."""
        self._reserved = self._insert_new([(key, None, None) for key in keys])
        return set(self._reserved)

    def admit(self, calls: Sequence[Call], ending: Collection[bytes]) -> list[Call]:
        """Take calls of ``add`` and ``mark``, and return the additions that are not duplicates.

        ``ending`` has the keys whose fates are about to be noted.
        """
        tested: dict[bytes, tuple[Call, _Row]] = {}
        forced: dict[bytes, _Row] = {}
        accepted = set()
        row: _Row
        for call in calls:
            if call.name == "add":
                record = call.arguments[0]
                key, is_unique, row = record.key, record.unique, (record.key, record.id, None)
            else:
                key, is_unique = call.arguments[0], True
                row = key, None, fate_text(call.arguments[1])
            if not is_unique or key in self._reserved:
                self._reserved.discard(key)
                forced[key] = row
                accepted.add(call)
            elif key not in forced:
                tested.setdefault(key, (call, row))
        accepted |= {tested[key][0] for key in self._insert_new([r for _, r in tested.values()])}
        if forced and ending:
            lock = "SELECT FROM seen WHERE key = ANY(%(keys)s) ORDER BY key FOR UPDATE"
            self._db.run(lock, keys=[*forced, *ending])
        self._db.run_on(_COLUMNS, forced.values(), _OVERWRITE)
        return [call for call in calls if call in accepted and call.name == "add"]

    def note_fates(self, endings: Sequence[tuple[Record, Fate]]) -> None:
        self._db.run_on(
            _COLUMNS,
            sorted((record.key, record.id, fate_text(fate)) for record, fate in endings),
            """
            UPDATE seen SET fate = given.fate FROM given
            WHERE seen.key = given.key AND seen.request = given.request
            """,
        )

    def forget(self, key: bytes) -> None:
        self._db.run("DELETE FROM seen WHERE key = %(key)s", key=key)

    def _insert_new(self, rows: Sequence[_Row]) -> set[bytes]:
        return {key for (key,) in self._db.run_on(_COLUMNS, rows, _INSERT_NEW)}
