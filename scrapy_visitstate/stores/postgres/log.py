"""Writes and searches the crawl log in PostgreSQL."""

import re
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...common.patterns import is_shape, sql_regex_of
from ...frontier.crawl_log import LogEntry, LogFilter
from .. import log_columns
from ..log_columns import COLUMNS
from ..log_sums import LogSums
from .session import NOW, Session

_TRIM = """
    WITH trimmed AS (
        DELETE FROM log WHERE id = ANY(ARRAY(
            SELECT id FROM log WHERE start < %(before)s AND (%(with_records)s OR request IS NULL)
            ORDER BY start LIMIT %(limit)s FOR UPDATE SKIP LOCKED
        )) RETURNING request
    )
    DELETE FROM requests WHERE id = ANY(ARRAY(
        SELECT id FROM requests WHERE id = ANY(ARRAY(SELECT request FROM trimmed))
        AND place || '' = 'failed' FOR UPDATE SKIP LOCKED
    ))
"""


class PostgresLog:
    def __init__(self, session: Session) -> None:
        self._db = session

    def write(self, entries: Iterable[tuple[LogEntry, int | None]]) -> None:
        rows = [log_columns.to_row(entry, request) for entry, request in entries]
        self._db.run_on(log_columns.TYPES, rows, f"INSERT INTO log ({COLUMNS}) SELECT * FROM given")

    def supersede(self, requests: Collection[int]) -> None:
        """Mark the entries of these kept records as no longer final."""
        update = "UPDATE log SET final = false, request = NULL FROM given WHERE request = given.id"
        self._db.run_on("id bigint", [(number,) for number in requests], update)

    def trim(self, before: float, limit: int, with_records: bool) -> None:
        self._db.run(_TRIM, before=round(before * 1000), limit=limit, with_records=with_records)

    def settled_id(self) -> int:
        """Return the last id, once all entries up to it are committed.

        Ids are taken before they are committed, so this waits for a commit of each worker.
        """
        last = int(self._db.one("SELECT coalesce(max(id), 0) FROM log"))
        live = f"SELECT id, batch FROM workers WHERE expires > {NOW}"
        waiting = set(self._db.run(live))
        while waiting := waiting.intersection(self._db.run(live)):
            time.sleep(0.1)
        return last

    def read(
        self, chosen: LogFilter, limit: int, after: int | None, newest_first: bool
    ) -> list[LogEntry]:
        bound = "true" if after is None else f"id {'<' if newest_first else '>'} {after:d}"
        # With "+ 0" the planner cannot walk the whole primary key in search of a rare entry.
        column = "id" if chosen.url is None else "id + 0"
        direction = "DESC" if newest_first else "ASC"
        rows = self._select(chosen, f"{bound} ORDER BY {column} {direction}", limit)
        return [log_columns.from_row(row) for row in rows]

    def failed(self, chosen: LogFilter, limit: int, after: int) -> dict[int, LogEntry]:
        """Return the final entries of kept records, by the record's id."""
        rows = self._select(chosen, f"request > {after:d} ORDER BY request", limit)
        return {row[-1]: log_columns.from_row(row) for row in rows}

    def sums(self, chosen: LogFilter) -> LogSums:
        def stream(query: str, texts: Sequence[str]) -> Iterable[Any]:
            return self._db.scan(query.replace("?", "%s"), texts)

        return LogSums(
            stream, "string_agg(start::text, ',')", *log_columns.conditions(chosen, like_test)
        )

    def _select(self, chosen: LogFilter, rest: str, limit: int) -> list[Any]:
        where, texts = log_columns.conditions(chosen, like_test)
        values = {f"text{number}": text for number, text in enumerate(texts)}
        where = where.replace("?", "%({})s").format(*values)
        query = f"SELECT id, {COLUMNS} FROM log WHERE {where} AND {rest} LIMIT {limit:d}"
        return self._db.run(query, **values)


def like_test(pattern: str) -> tuple[str, str]:
    """Return the operator and the operand for a pattern."""
    if is_shape(pattern):
        return "~", sql_regex_of(pattern)
    return "LIKE", re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%")
