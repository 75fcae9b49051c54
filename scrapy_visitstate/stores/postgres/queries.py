"""Reads from a crawl's schema, for its workers and for those who look at it from outside."""

import json
from collections.abc import Sequence

from ...common.containers import PAST
from ...frontier.answers import Census, ClaimedHost, Found, SavedHost
from ...frontier.crawl_log import LogEntry, LogFilter
from ...frontier.records import Place, QueueKey, Record
from ...frontier.store import RowKey, Then
from .. import record_columns
from .columns import REQUEST, queue_of, queue_text, record_of, row_key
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


class PostgresQueries:
    """The reads of ``Archive``, each answered at once."""

    def __init__(self, session: Session) -> None:
        self._db = session
        self.log = PostgresLog(session)

    def find(self, key: bytes, then: Then[Found | None]) -> None:
        columns = ", ".join(f"requests.{name}" for name in REQUEST.split(", "))
        found = self._db.run(
            f"""
            SELECT fate, place, {columns} FROM seen LEFT JOIN requests ON id = request
            WHERE seen.key = %(key)s AND (fate IS NOT NULL OR place IS NOT NULL)
            """,
            key=key,
        )
        if not found:
            then(None)
            return
        text, place, *row = found[0]
        ending = None if text is None else record_columns.parse_ending(text)
        if place is None:
            then(Found(ending))
            return
        record, place, ahead = record_of(row), Place(place), 0
        if place is Place.QUEUE:
            query = f"SELECT count(*) {_IN_PLACE} AND (-priority, sequence) < (%(a)s, %(b)s)"
            urgency, sequence = record.rank
            ahead = self._db.one(query, **_where(record.queue, place), a=urgency, b=sequence)
        is_kept = place not in (Place.QUEUE, Place.DELAYED)
        then(Found(ending if is_kept else None, record, place, ahead))

    def census(self, host: str, then: Then[Census]) -> None:
        then(self.censuses([host])[host])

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
                    lengths[queue] = size
                    last_queued[queue.origin] = record_columns.full_url(queue, url)
            robots = dict(zip(origins, rules, strict=True))
            saved = SavedHost(name, json.loads(state or "{}"), robots)
            host = ClaimedHost(saved, lengths, 0.0, last_queued, None, quiet_since or PAST)
            found[name] = Census(host, counts, is_claimed)
        return found

    def list_hosts(self, start: str, limit: int, then: Then[list[str]]) -> None:
        sign = ">" if start.endswith("\0") else ">="
        query = f"""
            (SELECT name FROM hosts WHERE name {sign} %(start)s ORDER BY name LIMIT %(limit)s)
            UNION SELECT host FROM mail WHERE worker = 0 AND host {sign} %(start)s
            ORDER BY 1 LIMIT %(limit)s
        """
        then([name for (name,) in self._db.run(query, start=start.rstrip("\0"), limit=limit)])

    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Then[list[Record]],
    ) -> None:
        if place is Place.QUEUE:
            order = "-priority, sequence"
            bound = f"({order}) > (%(urgency)s, %(sequence)s)"
            urgency, sequence = after.rank if after else (-(2**63) + 1, 0)
            bounds = {"urgency": urgency, "sequence": sequence}
        else:
            order, bound = "id", "id > %(id)s"
            bounds = {"id": after.id if after else 0}
        query = f"SELECT {REQUEST} {_IN_PLACE} AND {bound} ORDER BY {order} LIMIT %(limit)s"
        rows = self._db.run(query, **_where(queue, place), **bounds, limit=limit)
        then([record_of(row) for row in rows])

    def read_row(self, table: str, key: str) -> str | None:
        return self.read_rows([(table, key)])[table, key]

    def read_rows(self, keys: Sequence[RowKey]) -> dict[RowKey, str | None]:
        query = "SELECT number, text FROM given JOIN notes USING (book, key)"
        given = [(number, table, row_key(key)[0]) for number, (table, key) in enumerate(keys)]
        found: dict[int, str] = dict(
            self._db.run_on("number integer, book text, key bytea", given, query)
        )
        return {key: found.get(number) for number, key in enumerate(keys)}

    def list_rows(
        self, table: str, start: str, limit: int, then: Then[list[tuple[str, str]]]
    ) -> None:
        key, sign = (start[:-1], ">") if start.endswith("\0") else (start, ">=")
        query = f"""
            SELECT coalesce(long_key, key), text FROM notes
            WHERE book = %(table)s AND key {sign} %(key)s ORDER BY key LIMIT %(limit)s
        """
        found = self._db.run(query, table=table, key=row_key(key)[0], limit=limit)
        then([(key.decode(errors="surrogatepass"), text) for key, text in found])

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
        query = f"SELECT {REQUEST} FROM requests WHERE id = ANY(%(ids)s::bigint[]) ORDER BY id"
        records = map(record_of, self._db.run(query, ids=list(entries)))
        then([(entries[record.id], record) for record in records])


def _where(queue: QueueKey, place: Place) -> dict[str, str]:
    return {"host": queue.host, "place": place.value, "queue": queue_text(queue)}
