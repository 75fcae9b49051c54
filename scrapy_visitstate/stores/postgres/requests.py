"""Moves the rows of requests between the queues, the calendar and the shelves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ...core.containers import NEVER
from ...core.records import Ending, Fate, Place, QueueKey, Record
from .. import rows
from .columns import RECURS, REQUEST, queue_of, queue_text, record_of
from .notifications import Notification, Notifications
from .seen import Seen
from .session import Session

_UNFINISHED = (Place.QUEUE, Place.CALENDAR)
_NEW_ROWS = (
    "host text, queue text, due float8, id bigint, priority bigint, sequence bigint, key bytea, "
    "flags smallint, url text, failures text, revisit_key bytea, payload bytea, place text"
)
_LOAD = f"""
    SELECT number, first.* FROM given, LATERAL (
        SELECT {REQUEST} FROM requests
        WHERE host = given.host AND place = 'queue' AND queue = given.queue
        AND id <> ALL(given.skip::bigint[]) ORDER BY -priority, sequence LIMIT given.most
    ) AS first
"""
_DELETE = "DELETE FROM requests USING given WHERE requests.id = given.id RETURNING given.id, place"
_SHELVE = """
    UPDATE requests SET place = old.shelf, due = NULL FROM (
        SELECT id, place, shelf FROM requests JOIN given USING (id) FOR UPDATE OF requests
    ) AS old WHERE requests.id = old.id RETURNING old.id, old.place
"""


def next_due(recurring: bool) -> str:
    return f"SELECT min(due) FROM requests WHERE place = 'calendar' AND {RECURS} = {recurring}"


class PostgresRequests:
    """Lives for one transaction. It counts rows as they move, since others move them too."""

    def __init__(
        self, session: Session, seen: Seen, mail: Notifications, counters: Counter[str]
    ) -> None:
        self._db = session
        self._seen = seen
        self._mail = mail
        self._counters = counters

    def insert(self, additions: Sequence[tuple[Record, float]]) -> None:
        places = {r.id: Place.CALENDAR if r.not_before else Place.QUEUE for r, _ in additions}
        new_rows = [
            (
                *(r.queue.host, queue_text(r.queue), float(r.not_before) or None),
                *(*rows.to_row(r, r.payload), places[r.id].value),
            )
            for r, _ in additions
        ]
        # A stale worker may send again what it had committed just before it was cut off.
        insert = f"""
            INSERT INTO requests ({REQUEST}, place) SELECT * FROM given
            ON CONFLICT DO NOTHING RETURNING id
        """
        new = {number for (number,) in self._db.run_on(_NEW_ROWS, new_rows, insert)}
        for record, _ in additions:
            self._count(record, places[record.id], record.id in new)
        self._mail.tell_of_arrivals(
            (r.queue, r.priority, now) for r, now in additions if not r.not_before
        )
        # This only makes the host known.
        self._mail.send(list({Notification(r.queue.host) for r, _ in additions if r.not_before}))

    def load(self, wishes: Sequence[tuple[QueueKey, int, Collection[int]]]) -> list[list[Record]]:
        """Each wish has a queue, a limit, and the ids to skip."""
        given = [
            (number, queue.host, queue_text(queue), limit, f"{{{','.join(map(str, skip))}}}")
            for number, (queue, limit, skip) in enumerate(wishes)
        ]
        columns = "number integer, host text, queue text, most bigint, skip text"
        loaded: list[list[Record]] = [[] for _ in wishes]
        for number, *row in self._db.run_on(columns, given, _LOAD):
            loaded[number].append(record_of(row))
        return [sorted(records, key=lambda record: record.rank) for records in loaded]

    def finish(self, endings: Sequence[tuple[Record, Fate]]) -> list[Record]:
        """Return the records that were still in some place."""
        self._seen.note_fates(endings)
        ended = [(record.id,) for record, fate in endings if fate.shelf is None]
        deleted = self._db.run_on("id bigint", ended, _DELETE)
        shelves = [(record.id, fate.shelf.value) for record, fate in endings if fate.shelf]
        shelved = self._db.run_on("id bigint, shelf text", shelves, _SHELVE)
        left = {number: Place(place) for number, place in deleted + shelved}
        present = [record for record, _ in endings if record.id in left]
        for record in present:
            self._count(record, left[record.id], -1)
        return present

    def remove(self, records: Sequence[Record], fate: Fate) -> list[Record]:
        present = self.finish([(record, fate) for record in records])
        self._mail.tell_of_removals(record.queue for record in present)
        return present

    def restore(self, records: Sequence[Record], now: float) -> list[Record]:
        restore = """
            UPDATE requests SET place = 'queue'
            WHERE id = ANY(%(ids)s::bigint[]) AND place NOT IN ('queue', 'calendar') RETURNING id
        """
        found = {number for (number,) in self._db.run(restore, ids=[r.id for r in records])}
        restored = [record for record in records if record.id in found]
        self._counters["unfinished"] += len(restored)
        self._mail.tell_of_arrivals((record.queue, record.priority, now) for record in restored)
        return restored

    def empty_shelf(self, shelf: Place, now: float) -> None:
        """Queue all its requests again."""
        restore = """
            WITH restored AS (
                UPDATE requests SET place = 'queue' WHERE place = %(shelf)s RETURNING host, queue
            )
            SELECT host, queue, count(*) FROM restored GROUP BY host, queue
        """
        found = self._db.run(restore, shelf=shelf.value)
        self._counters["unfinished"] += sum(count for *_, count in found)
        self._mail.send([Notification(host, None, queue, n, due=now) for host, queue, n in found])

    def promote(self, until: float, limit: int, recurring: bool) -> tuple[list[Record], float]:
        promote = f"""
            UPDATE requests SET place = 'queue', due = NULL WHERE id = ANY(ARRAY(
                SELECT id FROM requests
                WHERE place = 'calendar' AND {RECURS} = {recurring} AND due <= %(until)s
                ORDER BY due LIMIT %(limit)s FOR UPDATE SKIP LOCKED
            )) RETURNING {REQUEST}
        """
        due = [*map(record_of, self._db.run(promote, until=float(until), limit=limit))]
        self._counters["dormant"] -= recurring * len(due)
        self._mail.tell_of_arrivals((record.queue, record.priority, until) for record in due)
        following = self._db.one(next_due(recurring))
        return due, NEVER if following is None else following

    def reschedule(self, key: bytes, due: float | None) -> None:
        reschedule = f"""
            UPDATE requests SET due = coalesce(%(due)s::float8, due)
            WHERE id = (SELECT request FROM seen WHERE key = %(key)s)
            AND place || '' = 'calendar' AND {RECURS} RETURNING {REQUEST}
        """
        found = self._db.run(reschedule, key=key, due=due)
        if due is None:
            self.finish([(record_of(row), Fate(Ending.DELETED)) for row in found])

    def hasten(self, origins: Iterable[tuple[str, str]]) -> None:
        for host, origin in origins:
            waiting = f"FROM requests WHERE place = 'calendar' AND host = %(host)s AND NOT {RECURS}"
            texts = [
                text for (text,) in self._db.run(f"SELECT DISTINCT queue {waiting}", host=host)
            ]
            queues = {text: queue_of(host, text) for text in texts}
            if chosen := [t for t, q in queues.items() if q.origin == origin and not q.exempt]:
                hasten = f"""
                    UPDATE requests SET due = 0 WHERE id = ANY(ARRAY(
                        SELECT id {waiting} AND queue = ANY(%(queues)s) FOR UPDATE SKIP LOCKED
                    ))
                """
                self._db.run(hasten, host=host, queues=chosen)

    def _count(self, record: Record, place: Place, change: int) -> None:
        self._counters["unfinished"] += change * (place in _UNFINISHED)
        self._counters["dormant"] += change * (place is Place.CALENDAR and record.recurs)
