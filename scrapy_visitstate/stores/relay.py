"""Bases for stores that pass their calls on, in their own time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ..core.records import Fate, Place, QueueKey, Record
from ..core.store import Census, ClaimedHost, Found, SavedHost, Store


class Deferring(Store):
    """Turns each call that may be answered late into a name and its arguments."""

    @abstractmethod
    def _relay(self, name: str, *arguments: Any) -> None:
        """See that the call of that name is carried out, after those before it."""

    def add(self, record: Record, now: float, then: Callable[[bool], None]) -> None:
        self._relay("add", record, now, then)

    def load(
        self,
        queue: QueueKey,
        limit: int,
        skip: Collection[int],
        then: Callable[[list[Record]], None],
    ) -> None:
        self._relay("load", queue, limit, skip, then)

    def finish(self, record: Record, fate: Fate) -> None:
        self._relay("finish", record, fate)

    def remove(
        self, records: Sequence[Record], fate: Fate, then: Callable[[list[Record]], None]
    ) -> None:
        self._relay("remove", records, fate, then)

    def restore(
        self, records: Sequence[Record], now: float, then: Callable[[list[Record]], None]
    ) -> None:
        self._relay("restore", records, now, then)

    def mark(self, key: bytes, fate: Fate | None) -> None:
        self._relay("mark", key, fate)

    def promote(
        self, until: float, limit: int, recurring: bool, then: Callable[[list[Record], float], None]
    ) -> None:
        self._relay("promote", until, limit, recurring, then)

    def reschedule(self, key: bytes, due: float | None) -> None:
        self._relay("reschedule", key, due)

    def hasten(self, host: str, origin: str) -> None:
        self._relay("hasten", host, origin)

    def claim_due(
        self, now: float, limit: int, then: Callable[[list[ClaimedHost], float], None]
    ) -> None:
        self._relay("claim_due", now, limit, then)

    def claim(self, name: str, now: float, then: Callable[[ClaimedHost], None]) -> None:
        self._relay("claim", name, now, then)

    def save(self, hosts: Sequence[SavedHost]) -> None:
        self._relay("save", hosts)

    def release(self, name: str, due: float) -> None:
        self._relay("release", name, due)

    def find(self, key: bytes, then: Callable[[Found | None], None]) -> None:
        self._relay("find", key, then)

    def census(self, host: str, then: Callable[[Census], None]) -> None:
        self._relay("census", host, then)

    def list_hosts(self, start: str, limit: int, then: Callable[[list[str]], None]) -> None:
        self._relay("list_hosts", start, limit, then)

    def browse(
        self,
        queue: QueueKey,
        place: Place,
        after: Record | None,
        limit: int,
        then: Callable[[list[Record]], None],
    ) -> None:
        self._relay("browse", queue, place, after, limit, then)

    def list_notes(
        self, book: str, start: str, limit: int, then: Callable[[list[tuple[str, str]]], None]
    ) -> None:
        self._relay("list_notes", book, start, limit, then)


class Relay(Deferring):
    def __init__(self, inner: Store) -> None:
        self._inner = inner
        self.durable = inner.durable
        self.clock = inner.clock
        self.run = inner.run
        self.quiet_since = inner.quiet_since
        self.crashed = inner.crashed
        self.counters = inner.counters

    @property
    def unfinished(self) -> int:
        return self._inner.unfinished

    def new_id(self) -> int:
        return self._inner.new_id()

    def has_seen(self, key: bytes) -> bool:
        return self._inner.has_seen(key)

    def read_note(self, book: str, key: str) -> str | None:
        return self._inner.read_note(book, key)

    def write_note(self, book: str, key: str, text: str | None) -> None:
        self._inner.write_note(book, key, text)
