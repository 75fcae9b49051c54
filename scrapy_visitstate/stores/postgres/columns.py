"""Fits queues, records, hosts and keys to what PostgreSQL's columns and indexes can hold."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ...frontier.records import QueueKey, Record
from .. import host_index, record_columns
from .session import Session

REQUEST = f"host, queue, due, {record_columns.COLUMNS}"
RECURS = "(revisit_key IS NOT DISTINCT FROM '')"
#: An index entry may take about 2,700 bytes.
MAX_KEY_BYTES = 1000
#: A statement's values must stay under 1 GB, and hold many requests.
MAX_REQUEST_BYTES = 16 * 2**20
_SAVED = f"trouble, state, {host_index.COLUMNS}"
#: For ``Session.run_on``, with the rows of ``host_row``.
HOST_ROW = f"name text, trouble text, state text, {host_index.TYPES}"
SAVE_HOSTS = f"UPDATE hosts SET ({_SAVED}) = (given.{_SAVED.replace(', ', ', given.')}) FROM given"
_USUAL = ["", "", 0, ""]


@lru_cache(maxsize=4096)
def queue_text(queue: QueueKey) -> str:
    parts = list(record_columns.queue_columns(queue)[1:])
    while parts and not parts[-1]:
        parts.pop()
    return json.dumps(parts, separators=(",", ":"))[1:-1]


@lru_cache(maxsize=4096)
def queue_of(host: str, text: str) -> QueueKey:
    parts = json.loads(f"[{text}]")
    return record_columns.queue_key(host, *parts, *_USUAL[len(parts) :])


def record_of(row: Sequence[Any]) -> Record:
    """Make a record from the columns of ``REQUEST``."""
    record = record_columns.from_row(queue_of(row[0], row[1]), row[3:])
    record.not_before = row[2] or 0.0
    return record


def row_key(key: str) -> tuple[bytes, bytes | None]:
    """Return the key for the index, and the whole key if that had to be shortened."""
    whole = key.encode(errors="surrogatepass")
    if len(whole) <= MAX_KEY_BYTES:
        return whole, None
    return whole[:MAX_KEY_BYTES] + sha256(whole).digest(), whole


def host_row(name: str, state: dict[str, Any]) -> tuple[Any, ...]:
    text = json.dumps(state, separators=(",", ":"))
    return name, state.get("trouble"), text, *host_index.facts_of(state)


def rewrite_hosts(db: Session, change: Callable[[str], dict[str, Any]]) -> None:
    """Save each host anew, with the state that ``change`` makes from its JSON."""
    read = """
        SELECT id, name, state FROM hosts WHERE id > %(after)s AND state IS NOT NULL
        ORDER BY id LIMIT 5000
    """
    after = 0
    while page := db.run(read, after=after):
        after, rows = page[-1][0], [host_row(name, change(state)) for _, name, state in page]
        db.run_on(HOST_ROW, rows, f"{SAVE_HOSTS} WHERE hosts.name = given.name")
