"""Fits queues, records and keys to what PostgreSQL's columns and indexes can hold."""

import json
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ...frontier.records import QueueKey, Record
from .. import record_columns

REQUEST = f"host, queue, due, {record_columns.COLUMNS}"
RECURS = "(revisit_key IS NOT DISTINCT FROM '')"
#: An index entry may take about 2,700 bytes.
MAX_KEY_BYTES = 1000
#: A statement's values must stay under 1 GB, and hold many requests.
MAX_REQUEST_BYTES = 16 * 2**20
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
    """The row has the columns of ``REQUEST``."""
    record = record_columns.from_row(queue_of(row[0], row[1]), row[3:])
    record.not_before = row[2] or 0.0
    return record


def row_key(key: str) -> tuple[bytes, bytes | None]:
    """The key for the index, and the whole key if that had to be shortened."""
    whole = key.encode(errors="surrogatepass")
    if len(whole) <= MAX_KEY_BYTES:
        return whole, None
    return whole[:MAX_KEY_BYTES] + sha256(whole).digest(), whole
