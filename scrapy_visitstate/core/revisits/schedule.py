"""What is known of each recurring page, and when it is due again."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..commands import Find
from ..store import Archive, Await, JsonTable, NoteKey, ReadOnlyTable, Store
from ..text import duration
from .intervals import DAY, FetchBudget, History, RevisitRules, change_rate, class_of, counter_of

REVISIT_TABLE = "revisits"
#: The revisits of a page that are remembered.
MEMORY = 32
#: A page's revisits end after so many answers in a row that it is gone.
MISSES = 3


@dataclass(frozen=True, slots=True)
class RevisitSnapshot:
    """One recurring page at one moment. Times are seconds from that moment."""

    interval: float
    due_in: float
    #: None if it has not answered yet, or has not been seen to change.
    since_visit: float | None
    since_change: float | None
    visits: int
    changes: int
    fetches_per_day: float

    def __str__(self) -> str:
        change = "no change seen"
        if self.since_change is not None:
            change = f"last changed {duration(self.since_change)} ago"
        return (
            f"revisited every {duration(self.interval)} "
            f"({self.fetches_per_day:,.2f} fetches a day), {change}, "
            f"next visit in {duration(self.due_in)}"
        )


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
        visit, change = (None if t is None else now - t for t in (self.visited, self.changed))
        due_in, per_day = max(0.0, self.due - now), DAY / self.interval
        return RevisitSnapshot(
            self.interval, due_in, visit, change, self.visits, self.changes, per_day
        )


_DEFAULTS = {**asdict(RevisitRecord(0, 0)), "interval": None, "due": None}


def _read(table: ReadOnlyTable, key: bytes) -> RevisitRecord | None:
    fields = table.get(key.hex())
    return None if fields is None else RevisitRecord(**fields)


@asynccontextmanager
async def loaded_revisit(archive: Archive, key: bytes, wait: Await) -> AsyncIterator[None]:
    if not archive.is_loaded(revisit_note(key)):
        await archive.ask(Find(key), wait)  # It may have been added since the last commit.
    async with archive.notes_loaded([revisit_note(key)], wait):
        yield


async def look_up_revisit(archive: Archive, key: bytes, wait: Await) -> RevisitSnapshot | None:
    async with loaded_revisit(archive, key, wait):
        entry = _read(ReadOnlyTable(archive, REVISIT_TABLE), key)
    return entry.snapshot(archive.clock()) if entry else None


def revisit_note(key: bytes) -> NoteKey:
    """What a shared crawl must load before it calls the schedule about this page."""
    return REVISIT_TABLE, key.hex()


class RevisitSchedule:
    """Keeps a record of each page. The caller puts the page's request back in the calendar."""

    def __init__(self, rules: RevisitRules, store: Store) -> None:
        self._rules = rules
        self._table = JsonTable(store, REVISIT_TABLE)
        self._counters = store.counters
        self._is_local = not store.is_shared
        self._budget = None
        if rules.budget:
            self._budget = FetchBudget(rules.budget, rules.least, rules.most, store.counters)

    def get(self, key: bytes) -> RevisitRecord | None:
        return _read(self._table, key)

    def begin(self, key: bytes, interval: float | None, now: float) -> None:
        """Call for a key that is new to the seen set."""
        first = self._clamp(interval or self._rules.interval)
        new = RevisitRecord(first, due=now, rate_class=self._class_of([], first))
        self._write(key, self.get(key) if self._is_local else None, new)

    def end(self, key: bytes) -> bool:
        old = self.get(key)
        self._write(key, old, None)
        return old is not None

    def visited(
        self, key: bytes, url: str, digest: str | None, validators: list[str], now: float
    ) -> RevisitRecord | None:
        """Note an answer. With no digest, the server has said that nothing changed."""

        def update(entry: RevisitRecord) -> RevisitRecord:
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
            entry.interval = self._clamp(self._next_interval(entry, url))
            return replace(entry, due=now + entry.interval)

        return self._update(key, update)

    def missed(self, key: bytes, now: float) -> RevisitRecord | None:
        """Note an answer that the page is gone. Return None if that ends its revisits."""

        def update(entry: RevisitRecord) -> RevisitRecord:
            entry.misses += 1
            entry.digest, entry.validators = "", []  # If it comes back, that is a change.
            return replace(entry, due=now + entry.interval)

        entry = self._update(key, update)
        if entry is not None and entry.misses >= MISSES:
            self.end(key)
            return None
        return entry

    def postpone(self, key: bytes, now: float) -> RevisitRecord | None:
        """Note a visit that told nothing."""
        return self._update(key, lambda old: replace(old, due=now + self._clamp(old.interval)))

    def bring_forward(self, key: bytes, due: float) -> RevisitRecord | None:
        return self._update(key, lambda old: replace(old, due=min(old.due, due)))

    def _next_interval(self, entry: RevisitRecord, url: str) -> float:
        if self._budget is not None and entry.rate_class is not None:
            return self._budget.interval(entry.rate_class)
        if not entry.recent:
            return entry.interval
        return self._rules.next_interval(History(url, entry.interval, _revisits(entry.recent)))

    def _class_of(self, recent: list[float], interval: float) -> int | None:
        return class_of(change_rate(_revisits(recent), interval)) if self._budget else None

    def _clamp(self, interval: float) -> float:
        return max(self._rules.least, min(interval, self._rules.most))

    def _update(
        self, key: bytes, update: Callable[[RevisitRecord], RevisitRecord]
    ) -> RevisitRecord | None:
        if (old := self.get(key)) is None:
            return None
        self._write(key, old, new := update(replace(old)))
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
            self._table.put(key.hex(), {k: v for k, v in facts.items() if v != _DEFAULTS.get(k)})
        elif old is not None:
            self._table.delete(key.hex())


def _revisits(recent: list[float]) -> tuple[tuple[float, bool], ...]:
    return tuple((abs(elapsed), elapsed > 0) for elapsed in recent)
