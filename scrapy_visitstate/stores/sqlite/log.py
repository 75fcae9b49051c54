"""Writes and searches the crawl log in SQLite.

Its indexes begin with the number of a block of rows, so that writing touches only their last few
pages however long the log is. A search pays for that with one look in each block.
"""

import re
import sqlite3
from collections.abc import Iterator

from ...common.patterns import is_shape, matches
from ...frontier.crawl_log import LogEntry, LogFilter
from ...frontier.outcomes import Outcome
from .. import log_columns
from ..log_columns import COLUMNS
from ..log_sums import LogSums
from .log_spans import BLOCK_BITS, SpanSums, drop_spans, sum_span

_INSERT = f"INSERT INTO log ({COLUMNS}) VALUES ({', '.join('?' for _ in COLUMNS.split())})"


class SQLiteLog:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._unsummed: list[int] = []
        db.create_function("regexp", 2, matches)  # What the operator REGEXP calls.

    def write(self, entry: LogEntry, request: int | None = None) -> None:
        number = self._db.execute(_INSERT, log_columns.to_row(entry, request)).lastrowid
        if number and not number % 2**BLOCK_BITS:
            self._db.execute(
                """
                INSERT INTO log_blocks SELECT ?1, min(start), max(start) FROM log
                WHERE id >= ?2 AND id < ?3
                """,
                ((number >> BLOCK_BITS) - 1, number - 2**BLOCK_BITS, number),
            )
            self._unsummed.append((number >> BLOCK_BITS) - 1)

    def sum_full_blocks(self) -> None:
        """This may take most of a second, so it is left to a commit."""
        while self._unsummed:
            sum_span(self._db, self._unsummed.pop(0))

    def supersede(self, requests: str, *values: object) -> None:
        """Mark entries as no longer final. ``requests`` is SQL for their records' ids."""
        update = f"UPDATE log SET final = 0, request = NULL WHERE request IN ({requests})"
        self._db.execute(update, values)

    def trim(self, before: float, limit: int, with_records: bool) -> None:
        db, (first, last) = self._db, self._bounds()
        chosen = f"< {first + limit}"
        if not with_records:
            chosen = f"IN (SELECT id FROM log WHERE request IS NULL ORDER BY id LIMIT {limit})"
        old = f"FROM log WHERE id {chosen} AND start < {round(before * 1000)}"
        failed = f"FROM shelf WHERE request IN (SELECT request {old}) AND +name = 'failed'"
        db.execute(f"DELETE FROM requests WHERE id IN (SELECT request {failed})")
        db.execute(f"DELETE {failed}")
        db.execute(f"DELETE {old}")
        db.execute("DELETE FROM log_blocks WHERE block < ?", (first >> BLOCK_BITS,))
        if last >> BLOCK_BITS:  # A shorter log has no sums.
            drop_spans(db, round(before * 1000))

    def last_id(self) -> int:
        return self._bounds()[1]

    def read(
        self, chosen: LogFilter, limit: int, after: int | None, newest_first: bool
    ) -> list[LogEntry]:
        low, high = self._bounds()
        if after is not None:
            low, high = (low, min(high, after - 1)) if newest_first else (max(low, after + 1), high)
        where, texts = log_columns.conditions(chosen, glob_test)
        index = self._best_index(chosen, (low + high) // 2 >> BLOCK_BITS)
        query = f"""
            SELECT id, {COLUMNS} FROM log {f"INDEXED BY {index}" if index else "NOT INDEXED"}
            WHERE id >> {BLOCK_BITS} = ? AND id BETWEEN ? AND ? AND {where}
            ORDER BY id {"DESC" if newest_first else "ASC"} LIMIT ?
        """
        found: list[LogEntry] = []
        for block in sorted(self._blocks(chosen, low, high), reverse=newest_first):
            ids = max(low, block << BLOCK_BITS), min(high, ((block + 1) << BLOCK_BITS) - 1)
            rows = self._db.execute(query, (block, *ids, *texts, limit - len(found)))
            found += map(log_columns.from_row, rows)
            if len(found) == limit:
                break
        return found

    def failed(self, chosen: LogFilter, limit: int, after: int) -> dict[int, LogEntry]:
        """Return the final entries of kept records, by the record's id."""
        where, texts = log_columns.conditions(chosen, glob_test)
        query = f"""
            SELECT id, {COLUMNS} FROM log INDEXED BY log_by_request
            WHERE request > ? AND {where} ORDER BY request LIMIT ?
        """
        rows = self._db.execute(query, (after, *texts, limit))
        return {row[-1]: log_columns.from_row(row) for row in rows}

    def sums(self, chosen: LogFilter) -> LogSums:
        self._db.execute("PRAGMA threads = 2")
        low, high = self._bounds()
        blocks = list(self._blocks(chosen, low, high))
        index = self._best_index(chosen, (low + high) // 2 >> BLOCK_BITS)
        where, texts = log_columns.conditions(chosen, glob_test)
        return SpanSums(self._db, chosen, where, texts, blocks, index)

    def _bounds(self) -> tuple[int, int]:
        query = "SELECT (SELECT min(id) FROM log), (SELECT max(id) FROM log)"
        low, high = self._db.execute(query).fetchone()
        return low or 1, high or 0

    def _blocks(self, chosen: LogFilter, low: int, high: int) -> Iterator[int]:
        query = "SELECT block FROM log_blocks WHERE last_start < ? OR first_start > ?"
        times = [time and round(time * 1000) for time in (chosen.since, chosen.until)]
        outside = {block for (block,) in self._db.execute(query, times)} if any(times) else ()
        return (n for n in range(low >> BLOCK_BITS, (high >> BLOCK_BITS) + 1) if n not in outside)

    def _best_index(self, chosen: LogFilter, sample: int) -> str | None:
        """Choose the index that gives the fewest rows in the sample block, if any applies."""
        rare_outcomes = () if Outcome.SUCCEEDED in chosen.outcomes else chosen.outcomes
        rare_statuses = chosen.statuses if log_columns.has_rare_status(chosen) else ()
        parts = {
            "log_by_task": LogFilter(task=chosen.task),
            "log_by_host": LogFilter(host=chosen.host),
            "log_by_outcome": LogFilter(outcomes=rare_outcomes),
            "log_by_status": LogFilter(statuses=rare_statuses),
        }

        def count(index: str) -> int:
            where, texts = log_columns.conditions(parts[index], glob_test)
            rows = f"log INDEXED BY {index} WHERE id >> {BLOCK_BITS} = {sample} AND {where}"
            return int(self._db.execute(f"SELECT count(*) FROM {rows}", texts).fetchone()[0])

        usable = [index for index, part in parts.items() if part != LogFilter()]
        return "log_by_url" if chosen.url is not None else min(usable, key=count, default=None)


def glob_test(pattern: str) -> tuple[str, str]:
    """Return the operator and the operand for a pattern."""
    if is_shape(pattern):
        return "REGEXP", pattern
    return "GLOB", re.sub(r"[?[]", r"[\g<0>]", pattern)
