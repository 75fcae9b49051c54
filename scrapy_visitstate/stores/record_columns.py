"""The compact columns in which the SQL stores keep records and their endings."""

from collections.abc import Sequence
from typing import Any

from ..frontier.outcomes import FETCHED, Ending, Outcome
from ..frontier.records import QueueKey, Record

COLUMNS = "id, priority, sequence, key, flags, url, failures, revisit_key, payload"
_OBEYS_ROBOTS, _PROXIED, FREE, AFRESH, _FROM_PUBLIC = 1, 2, 4, 8, 16


def to_row(record: Record, payload: bytes | None) -> tuple[Any, ...]:
    """Return the values of ``COLUMNS``."""
    origin, url = record.queue.origin, record.url
    return (
        record.id,
        record.priority,
        record.sequence,
        record.key,
        _flags_of(record),
        url[len(origin) :] if url.startswith(f"{origin}/") else url,
        ",".join(record.failures) or None,
        b"" if record.recurs else record.revisit_key,  # Empty stands for its own key.
        payload,
    )


def _flags_of(record: Record) -> int:
    flags = 0
    if record.obeys_robots:
        flags |= _OBEYS_ROBOTS
    if record.proxied:
        flags |= _PROXIED
    if not record.spends:
        flags |= FREE
    if record.is_afresh:
        flags |= AFRESH
    if record.from_public:
        flags |= _FROM_PUBLIC
    return flags


def from_row(queue: QueueKey, row: Sequence[Any]) -> Record:
    record_id, priority, sequence, key, flags, url, failures, revisit_key, payload = row
    return Record(
        record_id,
        queue,
        full_url(queue, url),
        key,
        payload,
        priority,
        sequence,
        failures=tuple(failures.split(",")) if failures else (),
        obeys_robots=bool(flags & _OBEYS_ROBOTS),
        proxied=bool(flags & _PROXIED),
        spends=not flags & FREE,
        is_afresh=bool(flags & AFRESH),
        from_public=bool(flags & _FROM_PUBLIC),
        revisit_key=key if revisit_key == b"" else revisit_key,
    )


def full_url(queue: QueueKey, stored: str) -> str:
    return queue.origin + stored if stored.startswith("/") else stored


def queue_columns(queue: QueueKey) -> tuple[str, str, str, int, str]:
    """Return a queue's columns. In its origin, ``*`` stands for the host."""
    scheme, separator, authority = queue.origin.partition("://")
    site = scheme + separator + authority.replace(queue.host, "*", 1) if separator else queue.origin
    site = "" if site == "https://*" else site
    return queue.host, site, queue.slot, int(queue.exempt), queue.group


def queue_key(host: str, site: str, slot: str, exempt: int, group: str) -> QueueKey:
    origin = (site or "https://*").replace("*", host, 1) if host else site
    return QueueKey(host, origin, slot, bool(exempt), group)


def ending_text(ending: Ending) -> str:
    return as_text(f"{ending.outcome.status} {ending.detail}".rstrip())


def parse_ending(text: str) -> Ending:
    status, _, detail = text.partition(" ")
    return Ending(Outcome.SUCCEEDED if status == FETCHED else Outcome(status), detail)


def as_text(text: str) -> str:
    """Replace the characters that a database cannot store."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()
