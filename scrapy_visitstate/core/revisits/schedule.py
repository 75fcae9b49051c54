"""What is known of each recurring page, and when it is due again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..policy import RevisitRules
from ..status.views import RevisitSnapshot
from ..store import Archive, Store
from ..tables import JsonTable, ReadOnlyTable
from .freshness import DAY, FetchBudget, change_rate, class_of, counter_of
from .intervals import History

BOOK = "revisits"
#: The revisits of a page that are remembered.
MEMORY = 32
#: A page's revisits end after so many answers in a row that it is gone.
MISSES = 3


@dataclass(slots=True)
class RevisitRecord:
    """The names of the fields are stored. Times are on the crawl's clock."""

    interval: float
    due: float
    visited: float | None = None
    changed: float | None = None
    visits: int = 0
    changes: int = 0
    misses: int = 0
    digest: str = ""
    #: What the caller needs to make the next visit conditional.
    validators: list[str] = field(default_factory=list)
    #: The seconds before each recent revisit, negative if it found no change.
    recent: list[float] = field(default_factory=list)
    rate_class: int | None = None

    def snapshot(self, now: float) -> RevisitSnapshot:
        return RevisitSnapshot(
            interval=self.interval,
            due_in=max(0.0, self.due - now),
            since_visit=None if self.visited is None else now - self.visited,
            since_change=None if self.changed is None else now - self.changed,
            visits=self.visits,
            changes=self.changes,
            fetches_per_day=DAY / self.interval,
        )


_DEFAULTS = {**asdict(RevisitRecord(0, 0)), "interval": None, "due": None}


def read_entry(archive: Archive, key: bytes) -> RevisitRecord | None:
    fields = ReadOnlyTable(archive, BOOK).get(key.hex())
    return None if fields is None else RevisitRecord(**fields)


class RevisitSchedule:
    """Keeps the entries. Each has one record, which its caller puts back in the calendar."""

    def __init__(self, rules: RevisitRules, store: Store) -> None:
        self._rules = rules
        self._store = store
        self._book = JsonTable(store, BOOK)
        self._counters = store.counters
        self._budget = None
        if rules.budget:
            self._budget = FetchBudget(rules.budget, rules.least, rules.most, store.counters)

    def get(self, key: bytes) -> RevisitRecord | None:
        return read_entry(self._store, key)

    def begin(self, key: bytes, interval: float | None, now: float) -> None:
        first = self._within_bounds(interval or self._rules.interval)
        self._write(
            key, self.get(key), RevisitRecord(first, due=now, rate_class=self._class_of([], first))
        )

    def end(self, key: bytes) -> bool:
        old = self.get(key)
        self._write(key, old, None)
        return old is not None

    def visited(
        self, key: bytes, url: str, digest: str | None, validators: list[str], now: float
    ) -> RevisitRecord | None:
        """Note an answer. With no digest, the server has said that nothing changed."""

        def update(entry: RevisitRecord) -> None:
            is_changed = digest is not None and digest != entry.digest
            if entry.visited is not None:
                elapsed = float(f"{max(now - entry.visited, 0.001):.3g}")
                entry.recent = [*entry.recent[1 - MEMORY :], elapsed if is_changed else -elapsed]
                entry.changes += is_changed
                entry.changed = now if is_changed else entry.changed
            entry.visited, entry.visits, entry.misses = now, entry.visits + 1, 0
            if digest is not None:
                entry.digest, entry.validators = digest, validators
            entry.rate_class = self._class_of(entry.recent, entry.interval)
            entry.interval = self._within_bounds(self._next_interval(entry, url))
            entry.due = now + entry.interval

        return self._update(key, update)

    def missed(self, key: bytes, now: float) -> RevisitRecord | None:
        """Note an answer that the page is gone. Return None if that ends its revisits."""

        def update(entry: RevisitRecord) -> None:
            entry.misses += 1
            entry.digest, entry.validators = "", []  # If it comes back, that is a change.
            entry.due = now + entry.interval

        entry = self._update(key, update)
        if entry is not None and entry.misses >= MISSES:
            self.end(key)
            return None
        return entry

    def postpone(self, key: bytes, now: float) -> RevisitRecord | None:
        """Note a visit that told nothing."""

        def update(entry: RevisitRecord) -> None:
            entry.due = now + self._within_bounds(entry.interval)

        return self._update(key, update)

    def bring_forward(self, key: bytes, due: float) -> RevisitRecord | None:
        def update(entry: RevisitRecord) -> None:
            entry.due = min(entry.due, due)

        return self._update(key, update)

    def _next_interval(self, entry: RevisitRecord, url: str) -> float:
        if self._budget is not None and entry.rate_class is not None:
            return self._budget.interval(entry.rate_class)
        if not entry.recent:
            return entry.interval
        return self._rules.next_interval(History(url, entry.interval, _revisits(entry.recent)))

    def _class_of(self, recent: list[float], interval: float) -> int | None:
        return class_of(change_rate(_revisits(recent), interval)) if self._budget else None

    def _within_bounds(self, interval: float) -> float:
        return max(self._rules.least, min(interval, self._rules.most))

    def _update(self, key: bytes, update: Callable[[RevisitRecord], None]) -> RevisitRecord | None:
        if (old := self.get(key)) is None:
            return None
        new = replace(old)
        update(new)
        self._write(key, old, new)
        return new

    def _write(self, key: bytes, old: RevisitRecord | None, new: RevisitRecord | None) -> None:
        counters: Any = self._counters  # One of them is not a whole number.
        for entry, sign in ((old, -1), (new, 1)):
            if entry is not None:
                counters["revisit_pages"] += sign
                counters["revisit_per_day"] += sign * DAY / entry.interval
                if entry.rate_class is not None:
                    counters[counter_of(entry.rate_class)] += sign
        if not counters["revisit_pages"]:
            counters["revisit_per_day"] = 0
        if self._budget is not None and (old and old.rate_class) != (new and new.rate_class):
            self._budget.note_move()
        if new is not None:
            facts = {name: getattr(new, name) for name in RevisitRecord.__slots__}
            self._book.put(key.hex(), {k: v for k, v in facts.items() if v != _DEFAULTS.get(k)})
        elif old is not None:
            self._book.delete(key.hex())


def _revisits(recent: list[float]) -> tuple[tuple[float, bool], ...]:
    return tuple((abs(elapsed), elapsed > 0) for elapsed in recent)
