"""Moves the rows of requests between their places, and keeps the seen set."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...common.containers import NEVER
from ...frontier.crawl_log import LogEntry
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import Place, QueueKey, Record
from .. import log_columns, record_columns
from ..record_columns import ending_text
from .columns import RECURS, REQUEST, queue_of, queue_text, record_of
from .log import PostgresLog
from .notifications import Notification, Notifications
from .session import Session

_IS_LOST = f"starts_with(seen.fate, '{Outcome.LOST.value}')"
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
_UNFINISHED = (Place.QUEUE, Place.DELAYED)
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
_KEEP = """
    UPDATE requests SET place = old.kept_in, due = NULL FROM (
        SELECT id, place, kept_in FROM requests JOIN given USING (id) FOR UPDATE OF requests
    ) AS old WHERE requests.id = old.id RETURNING old.id, old.place
"""


class Add(NamedTuple):
    record: Record
    now: float


class MarkSeen(NamedTuple):
    key: bytes
    ending: Ending


class Finish(NamedTuple):
    record: Record
    ending: Ending
    entry: LogEntry | None = None


class Seen:
    """Writes the seen set in one transaction. It locks rows in key order, to avoid deadlocks."""

    def __init__(self, session: Session) -> None:
        self._db = session
        #: Keys that were found new as conditions, and that no record has taken yet.
        self._reserved: set[bytes] = set()

    def reserve(self, keys: Collection[bytes]) -> set[bytes]:
        """Put the keys in the seen set, and return those that were new."""
        self._reserved = self._insert_new([(key, None, None) for key in keys])
        return set(self._reserved)

    def admit(self, calls: Sequence[Add | MarkSeen], finished: Collection[bytes]) -> list[Add]:
        """Put the keys in the seen set, and return the additions that are not duplicates.

        ``finished`` has the keys whose endings are about to be written.
        """
        tested: dict[bytes, tuple[int, _Row]] = {}
        forced: dict[bytes, _Row] = {}
        accepted = set()
        row: _Row
        for number, call in enumerate(calls):
            if isinstance(call, Add):
                record = call.record
                key, is_unique, row = record.key, record.unique, (record.key, record.id, None)
            else:
                key, is_unique = call.key, True
                row = key, None, ending_text(call.ending)
            if not is_unique or key in self._reserved:
                self._reserved.discard(key)
                forced[key] = row
                accepted.add(number)
            elif key not in forced:
                tested.setdefault(key, (number, row))
        accepted |= {tested[key][0] for key in self._insert_new([r for _, r in tested.values()])}
        if forced and finished:
            lock = "SELECT FROM seen WHERE key = ANY(%(keys)s) ORDER BY key FOR UPDATE"
            self._db.run(lock, keys=[*forced, *finished])
        self._db.run_on(_COLUMNS, forced.values(), _OVERWRITE)
        return [each for n, each in enumerate(calls) if n in accepted and isinstance(each, Add)]

    def write_endings(self, endings: Sequence[tuple[Record, Ending]]) -> None:
        self._db.run_on(
            _COLUMNS,
            sorted((record.key, record.id, ending_text(ending)) for record, ending in endings),
            """
            UPDATE seen SET fate = given.fate FROM given
            WHERE seen.key = given.key AND seen.request = given.request
            """,
        )

    def forget(self, key: bytes) -> None:
        self._db.run("DELETE FROM seen WHERE key = %(key)s", key=key)

    def _insert_new(self, rows: Sequence[_Row]) -> set[bytes]:
        return {key for (key,) in self._db.run_on(_COLUMNS, rows, _INSERT_NEW)}


def next_due(recurring: bool) -> str:
    return f"SELECT min(due) FROM requests WHERE place = 'calendar' AND {RECURS} = {recurring}"


def _new_row(record: Record, place: Place) -> tuple[object, ...]:
    """Return the values of ``_NEW_ROWS``."""
    queue, due = record.queue, float(record.not_before) or None
    columns = record_columns.to_row(record, record.payload)
    return queue.host, queue_text(queue), due, *columns, place.value


class PostgresRequests:
    """Moves requests in one transaction. It counts the rows that moved, as others move some."""

    def __init__(
        self, session: Session, seen: Seen, notifications: Notifications, counters: Counter[str]
    ) -> None:
        self._db = session
        self._seen = seen
        self._notifications = notifications
        self._counters = counters
        self._log = PostgresLog(session)

    def insert(self, additions: Sequence[tuple[Record, float]]) -> None:
        places = {r.id: Place.DELAYED if r.not_before else Place.QUEUE for r, _ in additions}
        new_rows = [_new_row(record, places[record.id]) for record, _ in additions]
        # A stale worker may send again what it had committed just before it was cut off.
        insert = f"""
            INSERT INTO requests ({REQUEST}, place) SELECT * FROM given
            ON CONFLICT DO NOTHING RETURNING id
        """
        new = {number for (number,) in self._db.run_on(_NEW_ROWS, new_rows, insert)}
        for record, _ in additions:
            if record.id in new:
                self._count(record, places[record.id], 1)
        self._notifications.tell_of_arrivals(
            (r.queue, r.priority, now) for r, now in additions if not r.not_before
        )
        # This only makes the host known.
        self._notifications.send(
            list({Notification(r.queue.host) for r, _ in additions if r.not_before})
        )

    def load(self, wishes: Sequence[tuple[QueueKey, int, Collection[int]]]) -> list[list[Record]]:
        """Return the first records for each wish: a queue, a limit, and the ids to skip."""
        given = [
            (number, queue.host, queue_text(queue), limit, f"{{{','.join(map(str, skip))}}}")
            for number, (queue, limit, skip) in enumerate(wishes)
        ]
        columns = "number integer, host text, queue text, most bigint, skip text"
        loaded: list[list[Record]] = [[] for _ in wishes]
        for number, *row in self._db.run_on(columns, given, _LOAD):
            loaded[number].append(record_of(row))
        return [sorted(records, key=lambda record: record.rank) for records in loaded]

    def finish(self, calls: Sequence[Finish]) -> list[Record]:
        """End the records, and return those that the store still had."""
        endings = [(each.record, each.ending) for each in calls]
        self._seen.write_endings(endings)
        downloaded = [(record.id,) for record, ending in endings if ending.kept_in is None]
        deleted = self._db.run_on("id bigint", downloaded, _DELETE)
        keeping = [
            (record.id, ending.kept_in.value) for record, ending in endings if ending.kept_in
        ]
        kept = self._db.run_on("id bigint, kept_in text", keeping, _KEEP)
        left = {number: Place(place) for number, place in deleted + kept}
        present = [record for record, _ in endings if record.id in left]
        for record in present:
            self._count(record, left[record.id], -1)
        visits = {each.id: log_columns.visits_of(each, ending) for each, ending in endings}
        ended_visits = filter(None, (visits[number] for number in left))
        were_kept = (number for number, place in left.items() if place not in _UNFINISHED)
        self._log.supersede([*were_kept, *ended_visits])
        entries: list[tuple[LogEntry, int | None]] = []
        for record, ending, entry in calls:
            if entry is None:
                continue
            if record.id in left:
                kept_id = record.id if ending.kept_in else None
                entries.append((entry, log_columns.request_of(entry, kept_id, visits[record.id])))
            elif entry.duration is not None:
                # An order has ended it while it was under way, and that entry is the final one.
                entries.append((replace(entry, final=False), None))
        self._log.write(entries)
        return present

    def remove(
        self, records: Sequence[Record], ending: Ending, logged_at: float | None
    ) -> list[Record]:
        present = self.finish(
            [
                Finish(r, ending, LogEntry.of_removal(r, ending, logged_at) if logged_at else None)
                for r in records
            ]
        )
        self._notifications.tell_of_removals(record.queue for record in present)
        return present

    def restore(self, records: Sequence[Record], now: float, *, afresh: bool) -> list[Record]:
        reset = f", flags = flags | {record_columns.AFRESH}, failures = NULL" if afresh else ""
        restore = f"""
            UPDATE requests SET place = 'queue' {reset}
            WHERE id = ANY(%(ids)s::bigint[]) AND place NOT IN ('queue', 'calendar') RETURNING id
        """
        found = {number for (number,) in self._db.run(restore, ids=[r.id for r in records])}
        self._log.supersede(found)
        restored = [record for record in records if record.id in found]
        self._counters["unfinished"] += len(restored)
        self._notifications.tell_of_arrivals(
            (record.queue, record.priority, now) for record in restored
        )
        return restored

    def raise_priorities(self, wishes: Mapping[bytes, int]) -> dict[bytes, Record]:
        """Raise priorities by key, passing over requests that another worker is changing."""
        update = f"""
            UPDATE requests SET priority = lower.wanted FROM (
                SELECT requests.id AS number, wanted FROM given
                JOIN seen USING (key) JOIN requests ON requests.id = seen.request
                WHERE priority < wanted AND place || '' IN ('queue', 'calendar')
                FOR UPDATE OF requests SKIP LOCKED
            ) AS lower WHERE id = number RETURNING {REQUEST}
        """
        rows = self._db.run_on("key bytea, wanted bigint", wishes.items(), update)
        raised = [record_of(row) for row in rows]
        # The owner then reads the queue anew.
        self._notifications.tell_of_removals(each.queue for each in raised if not each.not_before)
        return {record.key: record for record in raised}

    def queue_again(self, kept_in: Place, now: float) -> None:
        """Queue all the requests that are kept in that place."""
        restore = """
            WITH restored AS (
                UPDATE requests SET place = 'queue' WHERE place = %(kept_in)s
                RETURNING id, host, queue
            ), superseded AS (
                UPDATE log SET final = false, request = NULL
                FROM restored WHERE request = restored.id
            )
            SELECT host, queue, count(*) FROM restored GROUP BY host, queue
        """
        found = self._db.run(restore, kept_in=kept_in.value)
        self._counters["unfinished"] += sum(count for *_, count in found)
        self._notifications.send(
            [Notification(host, None, queue, n, due=now) for host, queue, n in found]
        )

    def promote(self, until: float, limit: int, recurring: bool) -> tuple[list[Record], float]:
        promote = f"""
            UPDATE requests SET place = 'queue', due = NULL WHERE id = ANY(ARRAY(
                SELECT id FROM requests
                WHERE place = 'calendar' AND {RECURS} = {recurring} AND due <= %(until)s
                ORDER BY due LIMIT %(limit)s FOR UPDATE SKIP LOCKED
            )) RETURNING {REQUEST}
        """
        due = [record_of(row) for row in self._db.run(promote, until=float(until), limit=limit)]
        if recurring:
            self._counters["dormant"] -= len(due)
        self._notifications.tell_of_arrivals(
            (record.queue, record.priority, until) for record in due
        )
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
            self.finish([Finish(record_of(row), Ending(Outcome.DELETED)) for row in found])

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
        if place in _UNFINISHED:
            self._counters["unfinished"] += change
        if place is Place.DELAYED and record.recurs:
            self._counters["dormant"] += change
