"""The sums that a report takes of the crawl log in an SQL store. Times are in milliseconds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter, sub
from typing import Any, NamedTuple

from ..frontier.outcomes import FAILED, Outcome
from .log_columns import outcome_of, quoted

SECOND, MINUTE = 1000, 60_000
#: The columns by which entries are counted, besides their time.
KINDS = "outcome, final, status, content_type, change"
#: The starts of one host are read for so long a time at once, which bounds the memory.
_PERIOD = 20 * MINUTE


class LogTotal(NamedTuple):
    #: The number of the step in time.
    step: int
    outcome: Outcome
    final: bool
    status: int | None
    content_type: str | None
    change: str | None
    entries: int
    bytes: int


class LostPages(NamedTuple):
    host: str
    outcome: Outcome
    status: int | None
    failure: str | None
    requests: int
    #: That of one of them.
    detail: str | None


class Fetches(NamedTuple):
    """The fetches from one host or address."""

    name: str
    number: int
    total_duration: int
    longest_duration: int
    #: Between two starts.
    shortest_gap: int | None
    peak_per_second: int
    peak_per_minute: int
    #: All the starts, with commas between them, if no two are within a minute.
    starts: str | None


@dataclass
class LogSums:
    """Sums up entries in the database, which sorts on disk if need be. Read each answer whole."""

    _stream: Callable[[str, Sequence[str]], Iterable[Any]]
    #: The dialect's way to join the starts of a group with commas.
    _joined_starts: str
    _where: str
    _texts: Sequence[str]

    def totals(self, step: float) -> Iterator[LogTotal]:
        """Yield the counts for each step in time, which lasts a whole number of seconds."""
        for number, outcome, final, status, kind, change, count, size in self._totals(
            f"start / {round(step * SECOND)}, {KINDS}"
        ):
            yield LogTotal(
                number, outcome_of(outcome), bool(final), status, kind, change, count, int(size)
            )

    def losses(self) -> Iterator[LostPages]:
        """Yield the counts of the requests that failed, in the order of their hosts."""
        for host, outcome, *others in self._groups(
            "host, outcome, status, failure",
            "count(*), max(detail)",
            f"{self._lost_entries()} AND final AND outcome IN ({quoted(FAILED)})",
        ):
            yield LostPages(host, Outcome(outcome), *others)

    def endings(self, outcomes: Iterable[Outcome]) -> dict[Outcome, int]:
        """Count the requests that have ended in each of these. It reads no page that succeeded."""
        entries = f"{self._lost_entries()} AND final AND outcome IN ({quoted(outcomes)})"
        return {
            Outcome(name): count for name, count in self._groups("outcome", "count(*)", entries)
        }

    def fetches(self, column: str) -> Iterator[Fetches]:
        """Yield the fetches by "host" or by "address", in the order of the names."""
        return self._fetches(column, f"log WHERE {self._where}")

    def _totals(self, columns: str) -> Iterable[Any]:
        return self._groups(
            columns, "count(*), coalesce(sum(bytes), 0)", f"log WHERE {self._where}"
        )

    def _lost_entries(self) -> str:
        return f"log WHERE {self._where}"

    def _fetches(self, column: str, entries: str, first_id: int = 0) -> Iterator[Fetches]:
        """The entries before ``first_id`` count only toward the gaps and the peaks."""
        own = f"(CASE WHEN id >= {first_id} THEN duration END)"
        rows = self._groups(
            f"{column}, start / {_PERIOD}",
            f"count{own}, sum{own}, max{own}, {self._joined_starts}",
            f"{entries} AND duration IS NOT NULL AND {column} <> ''",
        )
        found = (_join_periods(name, periods) for name, periods in groupby(rows, itemgetter(0)))
        return (fetches for fetches in found if fetches.number)

    def _groups(self, columns: str, sums: str, entries: str) -> Iterable[Any]:
        query = f"SELECT {columns}, {sums} FROM {entries} GROUP BY {columns} ORDER BY {columns}"
        return self._stream(query, self._texts)


def _join_periods(name: str, periods: Iterable[Any]) -> Fetches:
    number = total = longest = per_second = per_minute = 0
    gap = None
    starts: list[int] = []
    texts = []
    for _, _, count, duration, most, text in periods:
        if count:
            number += count
            total += duration
            longest = max(longest, most)
        # A gap or a peak may reach back into the period before.
        earlier = [start for start in starts if start >= starts[-1] - MINUTE]
        starts = earlier + sorted(map(int, text.split(",")))
        if (shortest := shortest_gap(starts)) is not None and (gap is None or shortest < gap):
            gap = shortest
        is_sparse = gap is None or gap >= MINUTE
        per_second = 1 if gap is None or gap >= SECOND else peak(starts, SECOND, per_second)
        per_minute = 1 if is_sparse else peak(starts, MINUTE, per_minute)
        if is_sparse:
            texts.append(text)
    joined = ",".join(texts) if is_sparse else None
    return Fetches(name, number, total, longest, gap, per_second, per_minute, joined)


def shortest_gap(starts: list[int]) -> int | None:
    """The starts must be sorted."""
    return min(map(sub, starts[1:], starts), default=None)


def peak(starts: list[int], window: int, least: int = 0) -> int:
    """Return the most of the sorted starts that any window holds, or ``least`` if that is more."""
    most = least
    for index in range(least, len(starts)):
        if starts[index] - starts[index - most] < window:
            most += 1
    return most
