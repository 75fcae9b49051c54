"""Reads from a crawl's schema, for its workers and for those who look at it from outside."""

import json
from collections.abc import Sequence

from ...core.commands import Census, ClaimedHost, Found, QueryHandler, SavedHost
from ...core.containers import PAST
from ...core.crawl_log import LogEntry, LogFilter
from ...core.records import Place, QueueKey, Record
from ...core.store import NoteKey
from .. import rows
from .columns import REQUEST, note_key, queue_of, queue_text, record_of
from .log import PostgresLog
from .session import NOW, Session

_IN_PLACE = "FROM requests WHERE host = %(host)s AND place = %(place)s AND queue = %(queue)s"
_CENSUS = f"""
    SELECT given.name, state, quiet_since,
        EXISTS (SELECT FROM workers WHERE id = worker AND expires > {NOW}),
        ARRAY(SELECT origin FROM robots WHERE host = given.name ORDER BY origin),
        ARRAY(SELECT rules FROM robots WHERE host = given.name ORDER BY origin),
        (
            SELECT json_agg(json_build_array(
                queue, place, size, (SELECT url FROM requests WHERE id = last)
            ) ORDER BY last)
            FROM (
                SELECT place, queue, count(*) AS size, max(id) AS last
                FROM requests WHERE host = given.name GROUP BY place, queue
            ) AS sizes
        )
    FROM given LEFT JOIN hosts USING (name)
"""


class PostgresQueries(QueryHandler):
    """Answers at once."""

    def __init__(self, session: Session) -> None:
        self._db = session
        self.log = PostgresLog(session)

    def find(self, key: bytes) -> Found | None:
        columns = ", ".join(f"requests.{name}" for name in REQUEST.split(", "))
        found = self._db.run(
            f"""
            SELECT fate, place, {columns} FROM seen LEFT JOIN requests ON id = request
            WHERE seen.key = %(key)s AND (fate IS NOT NULL OR place IS NOT NULL)
            """,
            key=key,
        )
        if not found:
            return None
        text, place, *row = found[0]
        fate = None if text is None else rows.parse_fate(text)
        if place is None:
            return Found(fate)
        record, place, ahead = record_of(row), Place(place), 0
        if place is Place.QUEUE:
            query = f"SELECT count(*) {_IN_PLACE} AND (-priority, sequence) < (%(a)s, %(b)s)"
            urgency, sequence = record.rank
            ahead = self._db.one(query, **_where(record.queue, place), a=urgency, b=sequence)
        is_kept = place not in (Place.QUEUE, Place.CALENDAR)
        return Found(fate if is_kept else None, record, place, ahead)

    def census(self, host: str) -> Census:
        return self.censuses([host])[host]

    def censuses(self, names: Sequence[str]) -> dict[str, Census]:
        found = {}
        for name, state, quiet_since, is_claimed, origins, rules, sizes in self._db.run_on(
            "name text", [(name,) for name in names], _CENSUS
        ):
            counts, lengths, last_queued = {}, {}, {}
            for text, place, size, url in sizes or ():
                queue = queue_of(name, text)
                counts[queue, Place(place)] = size
                if place == Place.QUEUE:
                    lengths[queue], last_queued[queue.origin] = size, rows.full_url(queue, url)
            robots = dict(zip(origins, rules, strict=True))
            saved = SavedHost(name, json.loads(state or "{}"), robots)
            host = ClaimedHost(saved, lengths, 0.0, last_queued, None, quiet_since or PAST)
            found[name] = Census(host, counts, is_claimed)
        return found

    def list_hosts(self, start: str, limit: int) -> list[str]:
        sign = ">" if start.endswith("\0") else ">="
        query = f"""
            (SELECT name FROM hosts WHERE name {sign} %(start)s ORDER BY name LIMIT %(limit)s)
            UNION SELECT host FROM mail WHERE worker = 0 AND host {sign} %(start)s
            ORDER BY 1 LIMIT %(limit)s
        """
        return [name for (name,) in self._db.run(query, start=start.rstrip("\0"), limit=limit)]

    def browse(
        self, queue: QueueKey, place: Place, after: Record | None, limit: int
    ) -> list[Record]:
        if place is Place.QUEUE:
            order, (a, b) = "-priority, sequence", after.rank if after else (-(2**63) + 1, 0)
            bound = "(-priority, sequence) > (%(a)s, %(b)s)"
        else:
            order, a, b, bound = "id", after.id if after else 0, 0, "id > %(a)s"
        query = f"SELECT {REQUEST} {_IN_PLACE} AND {bound} ORDER BY {order} LIMIT %(limit)s"
        return [*map(record_of, self._db.run(query, **_where(queue, place), a=a, b=b, limit=limit))]

    def read_note(self, book: str, key: str) -> str | None:
        return self.read_notes([(book, key)])[book, key]

    def read_notes(self, keys: Sequence[NoteKey]) -> dict[NoteKey, str | None]:
        query = "SELECT number, text FROM given JOIN notes USING (book, key)"
        given = [(number, book, note_key(key)[0]) for number, (book, key) in enumerate(keys)]
        found: dict[int, str] = dict(
            self._db.run_on("number integer, book text, key bytea", given, query)
        )
        return {key: found.get(number) for number, key in enumerate(keys)}

    def list_notes(self, book: str, start: str, limit: int) -> list[tuple[str, str]]:
        key, sign = (start[:-1], ">") if start.endswith("\0") else (start, ">=")
        query = f"""
            SELECT coalesce(long_key, key), text FROM notes
            WHERE book = %(book)s AND key {sign} %(key)s ORDER BY key LIMIT %(limit)s
        """
        found = self._db.run(query, book=book, key=note_key(key)[0], limit=limit)
        return [(key.decode(errors="surrogatepass"), text) for key, text in found]

    def read_log(
        self, chosen: LogFilter, limit: int, after: int | None, newest_first: bool
    ) -> list[LogEntry]:
        return self.log.read(chosen, limit, after, newest_first)

    def list_failed(
        self, chosen: LogFilter, limit: int, after: int
    ) -> list[tuple[LogEntry, Record]]:
        entries = self.log.failed(chosen, limit, after)
        query = f"SELECT {REQUEST} FROM requests WHERE id = ANY(%(ids)s::bigint[]) ORDER BY id"
        return [(entries[r.id], r) for r in map(record_of, self._db.run(query, ids=list(entries)))]


def _where(queue: QueueKey, place: Place) -> dict[str, str]:
    return {"host": queue.host, "place": place.value, "queue": queue_text(queue)}
