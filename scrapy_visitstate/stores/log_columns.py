"""The columns in which the SQL stores keep the crawl log."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..frontier.crawl_log import LogEntry, LogFilter, PageChange
from ..frontier.outcomes import FAILED, Ending, Outcome
from ..frontier.records import Record

#: Times are in milliseconds. ``request`` is the id of the kept record, if there is one.
TYPES = (
    "start bigint, duration integer, prefix text, host text, rest text, url_hash integer, "
    "method text, outcome text, final boolean, address text, status integer, failure text, "
    "detail text, bytes bigint, content_type text, attempt integer, depth integer, found_on text, "
    "redirect text, task text, worker text, change text, request bigint"
)
COLUMNS = ", ".join(column.split()[0] for column in TYPES.split(","))
_HTTPS = "https://"
_URL = f"coalesce(coalesce(prefix, '{_HTTPS}') || host || rest, prefix)"


def visits_of(record: Record, ending: Ending) -> int | None:
    """Return the number that ties the entries of a recurring page, if this ends one of its visits.

    It stands in the column ``request``, and is negative, unlike the id of any record.
    """
    if record.revisit_key is None or ending.outcome is Outcome.RETRIED:
        return None
    return -1 - int.from_bytes(record.revisit_key[:7], "big")


def request_of(entry: LogEntry, kept_id: int | None, visits: int | None) -> int | None:
    """Return the number by which the entry is found when it ceases to be final."""
    if kept_id is not None:
        return kept_id
    return visits if entry.outcome in FAILED else None


def to_row(entry: LogEntry, request: int | None = None) -> tuple[Any, ...]:
    """Return the values of ``COLUMNS``. The commonest values are stored as NULL."""
    url, found_on = entry.url, entry.found_on
    prefix, rest = split_url(url, entry.host)
    if found_on and found_on.startswith(f"{(origin := _origin(url))}/"):
        found_on = found_on[len(origin) :]
    return (
        round(entry.start * 1000),
        None if entry.duration is None else round(entry.duration * 1000),
        prefix,
        entry.host,
        rest,
        url_hash(url),
        None if entry.method == "GET" else entry.method or "",
        None if entry.outcome is Outcome.SUCCEEDED else entry.outcome.value,
        entry.final,
        entry.address,
        entry.status,
        entry.failure,
        entry.detail,
        entry.bytes,
        entry.content_type,
        entry.attempt,
        entry.depth,
        found_on,
        entry.redirect,
        entry.task,
        entry.worker,
        entry.change,
        request,
    )


def from_row(row: Sequence[Any]) -> LogEntry:
    """Make an entry from its id and the values of ``COLUMNS``."""
    number, start, duration, prefix, host, rest, _, method, outcome, final, *others, _ = row
    url = join_url(prefix, host, rest)
    method = "GET" if method is None else method or None
    seconds = None if duration is None else duration / 1000
    entry = LogEntry(
        url, host, outcome_of(outcome), start / 1000, bool(final), method, seconds, *others
    )
    if entry.found_on and entry.found_on.startswith("/"):
        entry.found_on = _origin(url) + entry.found_on
    entry.id = number
    return entry


def split_url(url: str, host: str) -> tuple[str | None, str | None]:
    """Return the columns ``prefix`` and ``rest``: what comes before the host, and after it."""
    if not host or host not in url:
        return url, None
    prefix, _, rest = url.partition(host)
    return None if prefix == _HTTPS else prefix, rest


def join_url(prefix: str | None, host: str, rest: str | None) -> str:
    if prefix is None:
        prefix = _HTTPS
    return prefix if rest is None else f"{prefix}{host}{rest}"


def url_hash(url: str) -> int:
    return zlib.crc32(url.partition("#")[0].encode()) - 2**31


def conditions(chosen: LogFilter, glob: Callable[[str], tuple[str, str]]) -> tuple[str, list[str]]:
    """Return SQL, and the texts for its ``?`` marks. ``glob`` gives an operator and its operand."""
    parts, texts = ["1 = 1"], list[str]()

    def add(condition: str, *values: str) -> None:
        parts.append(condition)
        texts.extend(values)

    if chosen.url is not None:
        add(f"url_hash = {url_hash(chosen.url)}")
        add(f"substr({_URL} || '#', 1, {len(chosen.url) + 1}) = ?", f"{chosen.url}#")
    for column, value in (("host", chosen.host), ("task", chosen.task)):
        if value is not None:
            add(f"{column} = ?", value)
    for operator, operand in map(glob, chosen.patterns):
        add(f"{_URL} {operator} ?", operand)
    if chosen.search is not None:
        operator, operand = glob(chosen.search)
        add(f"lower({_URL}) {operator} ?", operand)
    if Outcome.SUCCEEDED in chosen.outcomes:
        add(f"coalesce(outcome, 'succeeded') IN ({quoted(chosen.outcomes)})")
    elif chosen.outcomes:
        add(f"outcome IN ({quoted(chosen.outcomes)})")
    if chosen.changes:
        add(f"change IN ({quoted(chosen.changes)})")
    if chosen.statuses:
        add(f"({' OR '.join(f'status BETWEEN {a:d} AND {b:d}' for a, b in chosen.statuses)})")
    if has_rare_status(chosen):  # It lets the database use the index that leaves out the 200s.
        add("status <> 200")
    if chosen.since is not None:
        add(f"start >= {round(chosen.since * 1000)}")
    if chosen.until is not None:
        add(f"start < {round(chosen.until * 1000)}")
    if chosen.only_final:
        add("final")
    return " AND ".join(parts), texts


def has_rare_status(chosen: LogFilter) -> bool:
    return bool(chosen.statuses) and not any(low <= 200 <= high for low, high in chosen.statuses)


def outcome_of(stored: str | None) -> Outcome:
    return Outcome.SUCCEEDED if stored is None else Outcome(stored)


def _origin(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def quoted(outcomes: Iterable[Outcome | PageChange]) -> str:
    return ", ".join(f"'{outcome.value}'" for outcome in outcomes)
