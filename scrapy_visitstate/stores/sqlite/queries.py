"""Reads from the database, for the crawl and for those who look at it from outside."""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from ...frontier.answers import Census, ClaimedHost, Found, SavedHost
from ...frontier.crawl_log import LogEntry, LogFilter
from ...frontier.outcomes import Outcome
from ...frontier.records import Place, QueueKey, Record
from ...frontier.store import Then
from .. import record_columns
from .log import SQLiteLog

#: In ``queues.due``, the mark of a claimed host.
CLAIMED = -1
QUEUE_COLUMNS = "host, site, slot, exempt, grp"
QUEUE_IS = "host = ? AND site = ? AND slot = ? AND exempt = ? AND grp = ?"
REQUEST_COLUMNS = ", ".join(f"requests.{name}" for name in record_columns.COLUMNS.split(", "))
_KEPT = tuple(place for place in Place if place not in (Place.QUEUE, Place.DELAYED))
_BEFORE_ALL = (-(2**63), 0)

_SEEN = """
    SELECT request, fate FROM seen_new WHERE key = ?1
    UNION ALL SELECT request, fate FROM seen_old WHERE key = ?1 LIMIT 1
"""
_NEXT_IN_QUEUE = f"""
    SELECT {REQUEST_COLUMNS} FROM (
        SELECT * FROM ranks_new WHERE queue = ?1 AND (urgency, sequence) > (?3, ?4)
        UNION ALL SELECT * FROM ranks_old WHERE queue = ?1 AND (urgency, sequence) > (?3, ?4)
        ORDER BY urgency, sequence LIMIT ?2
    ) AS first CROSS JOIN requests ON requests.id = first.request
    ORDER BY first.urgency, first.sequence
"""
_AHEAD = """
    SELECT (SELECT count(*) FROM ranks_new WHERE queue = ?1 AND (urgency, sequence) < (?2, ?3))
         + (SELECT count(*) FROM ranks_old WHERE queue = ?1 AND (urgency, sequence) < (?2, ?3))
"""


class SQLiteQueries:
    """The reads of ``Archive``. A record's payload is bytes, or None if it could not be stored."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.log = SQLiteLog(db)

    def date(self) -> float:
        return time.time()

    def meta(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT * FROM meta")}

    def has_seen(self, key: bytes) -> bool:
        """Whether the key is known. That of a lost request is not, so it may be queued again."""
        row = self._db.execute(_SEEN, (key,)).fetchone()
        return row is not None and not (row[1] or "").startswith(Outcome.LOST.value)

    def latest_id(self, key: bytes) -> int | None:
        row = self._db.execute(_SEEN, (key,)).fetchone()
        return None if row is None else row[0]

    def find(self, key: bytes, then: Then[Found | None]) -> None:
        seen = self._db.execute(_SEEN, (key,)).fetchone()
        if seen is None:
            then(None)
            return
        ending = None if seen[1] is None else record_columns.parse_ending(seen[1])
        if (place := self.place_of(seen[0])) is None:
            then(Found(ending))
            return
        [record] = self.records("requests.id = ?", seen[0])
        ahead = 0
        if place is Place.QUEUE:
            queue = self.queue_id(record.queue)
            [ahead] = self._db.execute(_AHEAD, (queue, *record.rank)).fetchone()
        then(Found(ending if place in _KEPT else None, record, place, ahead))

    def census(self, host: str, then: Then[Census]) -> None:
        db, counts, is_claimed = self._db, {}, False
        query = f"SELECT id, size, due, {QUEUE_COLUMNS} FROM queues WHERE host = ?"
        for queue, size, due, *columns in db.execute(query, (host,)).fetchall():
            key = record_columns.queue_key(*columns)
            is_claimed |= due == CLAIMED
            counts[key, Place.QUEUE] = size
            delayed = "SELECT count(*) FROM calendar WHERE queue = ?"
            [counts[key, Place.DELAYED]] = db.execute(delayed, (queue,)).fetchone()
            for place in _KEPT:
                kept = "SELECT count(*) FROM shelf WHERE name = ? AND queue = ?"
                [counts[key, place]] = db.execute(kept, (place.value, queue)).fetchone()
        counts = {where: count for where, count in counts.items() if count}
        then(Census(self.host(host, 0.0), counts, is_claimed))

    def list_hosts(self, start: str, limit: int, then: Then[list[str]]) -> None:
        query = "SELECT DISTINCT host FROM queues WHERE host >= ? ORDER BY host LIMIT ?"
        then([name for (name,) in self._db.execute(query, (start, limit))])

    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Then[list[Record]],
    ) -> None:
        if place is Place.QUEUE:
            then(self.next_in_queue(queue, limit, after))
            return
        kept = f"shelf WHERE name = '{place.value}' AND"
        source = "calendar WHERE" if place is Place.DELAYED else kept
        ids = f"SELECT request FROM {source} queue = ? AND request > ? ORDER BY request LIMIT ?"
        bounds = self.queue_id(queue), after.id if after else 0, limit
        then(self.records(f"requests.id IN ({ids}) ORDER BY requests.id", *bounds))

    def read_row(self, table: str, key: str) -> str | None:
        query = "SELECT text FROM notes WHERE book = ? AND key = ?"
        row = self._db.execute(query, (table, key)).fetchone()
        return None if row is None else str(row[0])

    def list_rows(
        self, table: str, start: str, limit: int, then: Then[list[tuple[str, str]]]
    ) -> None:
        query = "SELECT key, text FROM notes WHERE book = ? AND key >= ? ORDER BY key LIMIT ?"
        then(self._db.execute(query, (table, start, limit)).fetchall())

    def read_log(
        self,
        chosen: LogFilter,
        limit: int,
        after: int | None,
        newest_first: bool,
        then: Then[list[LogEntry]],
    ) -> None:
        then(self.log.read(chosen, limit, after, newest_first))

    def list_failed(
        self, chosen: LogFilter, limit: int, after: int, then: Then[list[tuple[LogEntry, Record]]]
    ) -> None:
        entries = self.log.failed(chosen, limit, after)
        ids = ",".join(map(str, entries))
        records = self.records(f"requests.id IN ({ids}) ORDER BY requests.id")
        then([(entries[record.id], record) for record in records])

    def place_of(self, record_id: int | None) -> Place | None:
        row = self._db.execute(
            """
            SELECT coalesce(
                (SELECT name FROM shelf WHERE request = id),
                (SELECT 'calendar' FROM calendar WHERE request = id),
                'queue'
            ) FROM requests WHERE id = ?
            """,
            (record_id,),
        ).fetchone()
        return None if row is None else Place(row[0])

    def records(self, condition: str, *values: Any) -> list[Record]:
        found = self._db.execute(
            f"""
            SELECT {QUEUE_COLUMNS}, calendar.due, {REQUEST_COLUMNS} FROM requests
            CROSS JOIN queues ON queues.id = requests.queue
            LEFT JOIN calendar ON calendar.request = requests.id
            WHERE {condition}
            """,
            values,
        )
        records = []
        for row in found:
            record = self.record_of(record_columns.queue_key(*row[:5]), row[6:])
            record.not_before = row[5] or 0.0
            records.append(record)
        return records

    def record_of(self, queue: QueueKey, row: Sequence[Any]) -> Record:
        return record_columns.from_row(queue, row)

    def queue_id(self, queue: QueueKey) -> int | None:
        query = f"SELECT id FROM queues WHERE {QUEUE_IS}"
        row = self._db.execute(query, record_columns.queue_columns(queue)).fetchone()
        return None if row is None else int(row[0])

    def next_in_queue(
        self, queue: QueueKey, limit: int, after: Record | None = None
    ) -> list[Record]:
        rank = after.rank if after else _BEFORE_ALL
        found = self._db.execute(_NEXT_IN_QUEUE, (self.queue_id(queue), limit, *rank))
        return [self.record_of(queue, row) for row in found]

    def host(self, name: str, since: float) -> ClaimedHost:
        found = self._db.execute(
            f"""
            SELECT size, (SELECT url FROM requests WHERE id = last), {QUEUE_COLUMNS} FROM queues
            WHERE host = ? AND size > 0 ORDER BY last
            """,
            (name,),
        )
        lengths, last_queued = {}, {}
        for size, url, *columns in found:
            key = record_columns.queue_key(*columns)
            lengths[key] = size
            if url is not None:
                last_queued[key.origin] = record_columns.full_url(key, url)
        return ClaimedHost(self._saved_host(name), lengths, since, last_queued)

    def _saved_host(self, name: str) -> SavedHost:
        row = self._db.execute("SELECT state FROM hosts WHERE name = ?", (name,)).fetchone()
        if row is None:
            return SavedHost(name, {}, {})
        robots = self._db.execute("SELECT origin, rules FROM robots WHERE host = ?", (name,))
        return SavedHost(name, json.loads(row[0]), dict(robots))
