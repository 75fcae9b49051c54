"""Keeps sums of the crawl log in SQLite, so that a report need not read every entry.

The blocks of the log form spans. A full span is summed up in three parts: its totals for each
second, and its fetches by host and by address. A report takes the sums of the spans that pass its
filter whole, and reads the other entries one by one. So sums may be dropped at any time.

Entries are not written in the order of their starts. The gaps and peaks of a span therefore take in
its lead, which is the earlier blocks that have a start within a minute of its own. Any fetches
within one minute are then seen together, by the span of the one that was written last. A gap of
more than a minute may be missed, so a host that has no shorter one has all its starts kept.

The schema's trigger corrects the totals when an entry ceases to be final.
"""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any

from ...frontier.crawl_log import LogFilter
from ..log_sums import KINDS, MINUTE, SECOND, Fetches, LogSums, shortest_gap

#: A block has two to this power of ids, and a span of blocks. The schema depends on both.
BLOCK_BITS = 14
SPAN_BITS = 4
#: One part is summed with each of the blocks from a span's last on, to keep each pause short.
_PARTS = "totals", "host", "address"
#: A span whose lead has more blocks is not summed, as when the clock has been set back.
_LONGEST_LEAD = 32
_STORED_FETCHES = """
    SELECT name, sum(number), sum(total_duration), max(longest_duration), min(shortest_gap),
        max(peak_per_second), max(peak_per_minute), group_concat(starts)
    FROM log_fetches WHERE part = ? AND span IN ({}) GROUP BY name ORDER BY name
"""


def sum_span(db: sqlite3.Connection, full_block: int) -> None:
    """Store the sums that are due now that this block is full, if any are."""
    following, turn = divmod(full_block + 1, 2**SPAN_BITS)
    if following and turn < len(_PARTS):
        SpanSums(db, LogFilter(), "1 = 1", (), (), None).store(_PARTS[turn], following - 1)


def drop_spans(db: sqlite3.Connection, before: int) -> None:
    """Drop the sums that may take in an entry that began before this time."""
    old = "FROM log_spans WHERE first_start < ?"
    for part, span in db.execute(f"SELECT part, span {old}", (before,)).fetchall():
        db.execute("DELETE FROM log_spans WHERE part = ? AND span = ?", (part, span))
        if part == "totals":
            db.execute("DELETE FROM log_totals WHERE span = ?", (span,))
        else:
            db.execute("DELETE FROM log_fetches WHERE part = ? AND span = ?", (part, span))


class SpanSums(LogSums):
    def __init__(
        self,
        db: sqlite3.Connection,
        chosen: LogFilter,
        where: str,
        texts: Sequence[str],
        blocks: Sequence[int],
        index: str | None,
    ) -> None:
        """Only these blocks may have entries that pass, and the index is the best to find them."""
        super().__init__(db.execute, "group_concat(start)", where, texts)
        self._db = db
        self._chosen = chosen
        self._blocks = blocks
        self._index = index

    def store(self, part: str, span: int) -> None:
        db, low, high = self._db, span << SPAN_BITS, ((span + 1) << SPAN_BITS) - 1
        lead = [] if part == "totals" else self._lead(low, high)
        blocks = [*lead, *range(low, high + 1)]
        first, last = db.execute(f"""
            SELECT min(first_start), max(last_start) FROM log_blocks
            WHERE block IN ({_listed(blocks)})
        """).fetchone()
        if first is None or len(lead) > _LONGEST_LEAD:
            return
        db.execute("INSERT INTO log_spans VALUES (?, ?, ?, ?)", (part, span, first, last))
        if part == "totals":
            columns = f"start / {SECOND} * {SECOND}, {KINDS}"
            db.execute(f"""
                INSERT INTO log_totals SELECT {span}, {columns}, count(*), sum(bytes)
                FROM {self._entries(blocks)} GROUP BY {columns}
            """)
        else:
            db.executemany(
                f"INSERT INTO log_fetches VALUES ('{part}', {span}, ?, ?, ?, ?, ?, ?, ?, ?)",
                self._fetches(part, self._entries(blocks), low << BLOCK_BITS),
            )

    def fetches(self, column: str) -> Iterator[Fetches]:
        with self._split(column) as (spans, blocks):
            stored = self._db.execute(_STORED_FETCHES.format(_listed(spans)), (column,))
            pieces: list[Iterator[Fetches]] = [map(Fetches._make, stored)]
            for low, high in _runs(blocks):
                entries = self._entries([*self._lead(low, high), *range(low, high + 1)])
                pieces.append(self._fetches(column, entries, low << BLOCK_BITS))
            name = attrgetter("name")
            for _, same in groupby(heapq.merge(*pieces, key=name), name):
                yield _join_pieces(list(same))

    def _totals(self, columns: str) -> Iterable[Any]:
        with self._split("totals") as (spans, blocks):
            rows = f"""(
                SELECT start, {KINDS}, entries, bytes FROM log_totals
                WHERE span IN ({_listed(spans)})
                UNION ALL SELECT start, {KINDS}, 1, bytes FROM {self._entries(blocks)}
            )"""
            totals = self._groups(columns, "sum(entries), coalesce(sum(bytes), 0)", rows)
            yield from (total for total in totals if total[-2])  # A correction may leave none.

    def _lost_entries(self) -> str:
        if self._index:
            return self._entries(self._blocks)
        return f"log INDEXED BY log_losses WHERE {self._where} AND outcome IS NOT NULL"

    @contextmanager
    def _split(self, part: str) -> Iterator[tuple[set[int], list[int]]]:
        """Yield the spans whose sums serve and the blocks that are left, within a snapshot."""
        since, until = self._chosen.since, self._chosen.until
        self._db.execute("SAVEPOINT sums")
        try:
            query = "SELECT span, first_start, last_start FROM log_spans WHERE part = ?"
            spans = {
                span
                for span, first, last in self._db.execute(query, (part,))
                if self._chosen == LogFilter(since=since, until=until)
                and (since is None or first >= round(since * SECOND))
                and (until is None or last < round(until * SECOND))
            }
            yield spans, [block for block in self._blocks if block >> SPAN_BITS not in spans]
        finally:
            self._db.execute("RELEASE sums")

    def _lead(self, low: int, high: int) -> list[int]:
        """Return the earlier blocks that have a start within a minute of these blocks' starts."""
        query = f"""
            SELECT block FROM log_blocks, (
                SELECT min(first_start) AS first, max(last_start) AS last FROM (
                    SELECT first_start, last_start FROM log_blocks WHERE block BETWEEN ?1 AND ?2
                    UNION ALL SELECT start, start FROM log
                    WHERE id >= (SELECT (max(block) + 1) << {BLOCK_BITS} FROM log_blocks)
                        AND id < (?2 + 1) << {BLOCK_BITS}
                )
            )
            WHERE block < ?1 AND last_start > first - {MINUTE} AND first_start < last + {MINUTE}
            ORDER BY block
        """
        return [block for (block,) in self._db.execute(query, (low, high))]

    def _entries(self, blocks: Sequence[int]) -> str:
        """Return SQL for the entries in these blocks that pass the filter."""
        if self._index:
            within = f"id >> {BLOCK_BITS} IN ({_listed(blocks)})"
            return f"log INDEXED BY {self._index} WHERE {within} AND {self._where}"
        ids = [(low << BLOCK_BITS, (high + 1) << BLOCK_BITS) for low, high in _runs(blocks)]
        ranges = ", ".join(map(str, ids or [(0, 0)]))
        return f"""
            (VALUES {ranges}) CROSS JOIN log NOT INDEXED
            WHERE id >= column1 AND id < column2 AND {self._where}
        """


def _join_pieces(pieces: list[Fetches]) -> Fetches:
    names, numbers, totals, longest, gaps, seconds, minutes, texts = zip(*pieces, strict=True)
    gap = min((each for each in gaps if each is not None), default=None)
    if gap is None or gap >= MINUTE:  # A start that is in a lead comes twice.
        gap = shortest_gap(sorted(set(map(int, ",".join(texts).split(",")))))
    return Fetches(
        names[0], sum(numbers), sum(totals), max(longest), gap, max(seconds), max(minutes), None
    )


def _runs(blocks: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and the last of each run of consecutive numbers."""
    for _, run in groupby(enumerate(blocks), lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in run]
        yield numbers[0], numbers[-1]


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))
