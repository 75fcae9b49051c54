"""Keeps a record of each recurring page, and says when it is due again."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ...common.origins import target_of_url
from ...frontier.recurrence import Recurrence
from ...frontier.store import RowKey, Store
from ...frontier.tables import Table
from .intervals import (
    DAY,
    SHARES,
    FetchBudget,
    History,
    RevisitRules,
    change_rate,
    class_of,
    counter_of,
)
from .lastmod import TRUST_TABLE, LastmodJudge, Listing, adopt
from .record import REVISIT_TABLE, VERSION_TABLE, RevisitRecord, read_revisit, revisit_row
from .similar import FIRST_REVISITS, RATES_TABLE, SimilarPages

#: The revisits of a page that are remembered.
MEMORY = 32
#: A run takes the pages that have no more than this share of their interval left.
EARLY = 1 / 8
_NEARLY = 0.75
#: The counter of the sitemaps that recur.
SITEMAP_COUNT = "revisit_sitemaps"


class RevisitSchedule(Recurrence):
    """Keeps the table of revisits. Its caller delays each next request until ``opens``."""

    def __init__(self, rules: RevisitRules, store: Store, rng: random.Random | None = None) -> None:
        self._rules = rules
        #: None if the crawl stays open for its revisits.
        self._run = None if rules.forever else rules.run
        self._table = Table(store, REVISIT_TABLE)
        self._versions = Table(store, VERSION_TABLE)
        self._counters = store.counters
        self._budget = None
        self._similar = None
        if rules.budget or rules.is_balanced:
            self._budget = FetchBudget(rules.budget, rules.least, rules.most, store.counters)
            self._similar = SimilarPages(store)
        self.lastmods = LastmodJudge(rules, store, rng or random.Random())

    def rows_of(self, key: bytes) -> list[RowKey]:
        return [revisit_row(key)]

    def rows_for_visit(self, key: bytes, url: str) -> list[RowKey]:
        """The rows that ``visited`` reads."""
        rows = self.rows_of(key)
        host = target_of_url(url).host
        if self._similar is not None:
            rows.append((RATES_TABLE, host))
        if self._has_sitemaps:
            rows.append((TRUST_TABLE, host))
        return rows

    def opens(self, key: bytes) -> float | None:
        entry = self.get(key)
        return None if entry is None else entry.opens

    def get(self, key: bytes) -> RevisitRecord | None:
        return read_revisit(self._table, key)

    def begin(
        self, key: bytes, interval: float | None, now: float, listing: Listing | None = None
    ) -> None:
        """Start the record of a page whose key is new to the seen set."""
        first = self._clamp(interval or self._rules.interval)
        new = RevisitRecord(first, due=now, first=first)
        new.rate_class = class_of(change_rate([], first)) if self._is_budgeted(new) else None
        if listing is not None:
            adopt(new, listing)
            new.visits = 1 if listing.was_seen else 0
            new.is_listed = True
        self._write(key, self.get(key) if self._table.is_at_hand(key.hex()) else None, new)

    def begin_sitemap(self, key: bytes, source: str, now: float) -> None:
        new = RevisitRecord(self._rules.sitemap_interval, due=now, is_sitemap=True, source=source)
        self._write(key, None, new)

    def end(self, key: bytes) -> None:
        self._write(key, self.get(key), None)

    def visited(
        self,
        key: bytes,
        url: str,
        digest: str | None,
        validators: list[str],
        now: float,
        *,
        counts: bool = True,
    ) -> RevisitRecord | None:
        """Note an answer. With no digest, the server has said that nothing changed.

        A new digest ``counts`` as a change, unless only the site's boilerplate is behind it.
        """

        def update(entry: RevisitRecord) -> None:
            is_changed = counts and digest is not None and digest != entry.digest
            is_a_test = self.lastmods.is_vouched_for(entry) or entry.is_announced
            if entry.visited is not None and not entry.is_sitemap:
                elapsed = float(f"{max(now - entry.visited, 0.001):.3g}")
                entry.recent = [*entry.recent[1 - MEMORY :], elapsed if is_changed else -elapsed]
                if is_changed:
                    entry.changes += 1
                    entry.changed = now
            entry.visited = now
            entry.visits += 1
            entry.misses = 0
            if digest is not None:
                entry.digest = digest
                entry.validators = validators
            if not entry.is_sitemap:
                self._choose_interval(entry, url)
            if entry.source and not entry.is_sitemap and self._has_sitemaps:
                changed = is_changed if is_a_test else None
                self.lastmods.visited(entry, target_of_url(url).host, now, changed=changed)
            else:
                entry.wait = 0.0
                entry.is_announced = False
            self._plan(entry, now, entry.wait)

        return self._update(key, update)

    def missed(self, key: bytes, now: float) -> RevisitRecord | None:
        """Note an answer that the page is gone. Return None if that ends its revisits."""

        def update(entry: RevisitRecord) -> None:
            if not entry.is_sitemap:
                entry.misses += 1
            entry.digest = ""  # If it comes back, that is a change.
            entry.validators = []
            self._plan(entry, now)

        entry = self._update(key, update)
        if entry is not None and 0 < self._rules.misses <= entry.misses:
            self.end(key)
            return None
        return entry

    def postpone(self, key: bytes, now: float) -> RevisitRecord | None:
        """Note a visit that told nothing."""
        return self._update(key, lambda entry: self._plan(entry, now))

    def forget_content(self, key: bytes) -> None:
        """Have the next answer count as a change."""

        def update(entry: RevisitRecord) -> None:
            entry.digest = ""
            entry.validators = []

        self._update(key, update)

    def bring_forward(self, key: bytes, due: float) -> RevisitRecord | None:
        return self._update(key, lambda entry: _bring_forward(entry, due))

    def recall(self, key: bytes, source: str | None = None) -> RevisitRecord | None:
        """End a page's wait on a sitemap's word. Name the sitemap if that lists it no more."""

        def update(entry: RevisitRecord) -> None:
            if source in (None, entry.source):
                entry.wait = 0.0
                if source:
                    entry.source = ""

        return self._update(key, update)

    def set_listed(self, key: bytes, index: str, now: float, *, is_listed: bool) -> None:
        """Note that an index lists a sitemap, or does so no more."""

        def update(entry: RevisitRecord) -> None:
            others = {*entry.source.split()} - {index}
            entry.source = " ".join(sorted([*others, index] if is_listed else others))
            entry.orphaned = None if entry.source else entry.orphaned or now

        self._update(key, update)

    def is_abandoned(self, key: bytes, now: float) -> bool:
        """Whether no index has listed a sitemap for a while. Until then, it may only be moving."""
        entry = self.get(key)
        if entry is None or entry.orphaned is None:
            return entry is None
        return (self._run.began if self._run else now) - entry.orphaned > entry.interval / 2

    def listed(
        self, host: str, listings: Iterable[tuple[bytes, Listing]], now: float
    ) -> dict[bytes, float | None]:
        """Apply a sitemap's listings. Return the keys that recur, each with any new time."""
        found: dict[bytes, float | None] = {}
        with self.lastmods.trust(host) as trust:
            for key, listing in listings:
                if (old := self.get(key)) is None:
                    continue
                new = replace(old, is_listed=True)
                if self.lastmods.listed(new, trust, listing, now):
                    _bring_forward(new, self._soonest(new, now))
                self._write(key, old, new)
                found[key] = None if new.opens == old.opens else new.opens
        return found

    @property
    def _has_sitemaps(self) -> bool:
        return self._counters[SITEMAP_COUNT] > 0

    def _soonest(self, entry: RevisitRecord, now: float) -> float:
        """The earliest time for the next visit. A run fetches no page twice."""
        visited = entry.visited or now
        if self._run is None:
            return max(now, visited + self._rules.least)
        return self._run.began if visited < self._run.began else now

    def _plan(self, entry: RevisitRecord, now: float, wait: float = 0.0) -> None:
        """Set the next due time. For scheduled runs, the interval counts from the run's start."""
        is_sitemap, start = entry.is_sitemap, now
        entry.interval = self._rules.sitemap_interval if is_sitemap else self._clamp(entry.interval)
        entry.early = 0.0
        entry.wait = wait
        if (run := self._run) is not None:
            entry.early = EARLY * entry.interval
            start = run.began
            # A run that only completes another stands for it, unless it comes a period late.
            if run.resumes is not None and run.resumes + entry.interval / 2 > run.began:
                start = run.resumes
        entry.due = start + entry.interval

    def _choose_interval(self, entry: RevisitRecord, url: str) -> None:
        entry.first = entry.first or self._clamp(self._rules.interval)
        revisits = _revisits(entry.recent)
        entry.rate_class = None
        if self._budget is not None and self._is_budgeted(entry):
            entry.rate_class = class_of(self._rate(entry, url))
            entry.interval = self._budget.interval(entry.rate_class)
            if self._rules.is_balanced and self._run and self._run.age < _NEARLY * entry.first:
                # The runs so far may have been trials, and the real ones may be an interval apart.
                entry.interval = min(entry.interval, entry.first)
        elif self._rules.is_balanced:
            entry.interval = entry.first
        elif revisits:
            entry.interval = self._rules.next_interval(History(url, entry.interval, revisits))
        entry.interval = self._clamp(entry.interval)

    def _is_budgeted(self, entry: RevisitRecord) -> bool:
        """Whether the budget sets its interval. Not if its share pays for a visit in every run."""
        if self._rules.is_balanced:
            return self._run is None or self._run.period < _NEARLY * entry.first
        return self._budget is not None

    def _rate(self, entry: RevisitRecord, url: str) -> float:
        revisits = _revisits(entry.recent)
        own = change_rate(revisits, entry.interval)
        if self._similar is None or len(revisits) > FIRST_REVISITS:
            return own
        host = target_of_url(url).host
        usual = self._similar.rate(host, url)
        if revisits:
            self._similar.learn(host, url, revisits[-1][0], changed=revisits[-1][1])
        weight = 0.5 ** len(revisits)
        return own if usual is None else math.pow(usual, weight) * math.pow(own, 1 - weight)

    def _clamp(self, interval: float) -> float:
        return max(self._rules.least, min(interval, self._rules.most))

    def _update(self, key: bytes, update: Callable[[RevisitRecord], None]) -> RevisitRecord | None:
        if (old := self.get(key)) is None:
            return None
        new = replace(old)
        update(new)
        self._write(key, old, new)
        return new

    def _write(self, key: bytes, old: RevisitRecord | None, new: RevisitRecord | None) -> None:
        if old == new:
            return
        counters: Any = self._counters  # Some of them are not whole numbers.
        for entry, sign in ((old, -1), (new, 1)):
            if entry is not None and entry.is_sitemap:
                counters[SITEMAP_COUNT] += sign
            elif entry is not None:
                counters["revisit_pages"] += sign
                counters["revisit_per_day"] += sign * entry.fetches_per_day
                if entry.rate_class is not None:
                    counters[counter_of(entry.rate_class)] += sign
                    counters[SHARES] += sign * DAY / entry.first if entry.first else 0
        if not counters["revisit_pages"]:
            counters["revisit_per_day"] = 0
        if self._budget is not None and (old and old.rate_class) != (new and new.rate_class):
            self._budget.note_move()
        if new is None:
            self._table.delete(key.hex())
            self._versions.delete(key.hex())
        else:
            self._table.put(key.hex(), new.to_json())


def _bring_forward(entry: RevisitRecord, due: float) -> None:
    if due < entry.due + entry.wait:
        entry.early = max(0.0, due - entry.opens)
        entry.due = due
        entry.wait = 0.0


def _revisits(recent: list[float]) -> tuple[tuple[float, bool], ...]:
    return tuple((abs(elapsed), elapsed > 0) for elapsed in recent)
