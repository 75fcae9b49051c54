"""Takes the word of sitemaps on when pages have changed, as long as the pages bear it out."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from ...common.containers import Hook
from ...frontier.store import Store
from ...frontier.tables import Table
from .intervals import RevisitRules
from .record import RevisitRecord

TRUST_TABLE = "lastmod"
#: In each interval, about so many of a site's waiting pages are fetched as a check.
SAMPLED_PAGES = 20
#: That is at most one page in the first number, and at least one in the second.
SAMPLE_BOUNDS = 4, 200
#: The changes that may go unannounced for each that is announced. Half as many regain the trust.
TOLERANCE = 0.1
#: Evidence loses half its weight in so many intervals.
HALF_LIFE = 5
_LEAST_FALSE_ALARMS = 5


class Listing(NamedTuple):
    """What one file says of one page."""

    #: Names the sitemap. A feed has no name, since it is silent about most changes.
    source: str
    lastmod: float | None = None
    #: About how many pages the site's sitemaps list in all.
    site_size: int = 0
    #: Whether the page has been fetched before, as one that did not recur.
    was_seen: bool = False


@dataclass(slots=True)
class Trust:
    """The evidence about one host. The names of the fields are stored."""

    #: Changes that were announced, changes that were not, and announcements of no change.
    announced: float = 0.0
    missed: float = 0.0
    false_alarms: float = 0.0
    #: How often a known page was listed again, and how often with a later time.
    listings: float = 0.0
    moved: float = 0.0
    faded_at: float = 0.0
    #: When its sitemaps lost the trust, or None while they have it.
    lost_at: float | None = None

    @property
    def says_now(self) -> bool:
        """Whether most times move at each reading, and the pages do not change with them."""
        false_alarms = max(_LEAST_FALSE_ALARMS, self.announced / 4)
        return self.moved > self.listings / 2 and self.false_alarms >= false_alarms

    def fault(self, tolerance: float = TOLERANCE) -> str:
        if self.says_now:
            return "they give new times for pages that have not changed"
        return "pages change with no new time" if self.missed > tolerance * self.announced else ""

    def fade(self, now: float, interval: float) -> None:
        if (elapsed := now - self.faded_at) >= interval:
            kept = max(0.5 ** (elapsed / interval / HALF_LIFE), 0.1)
            for name in ("announced", "missed", "false_alarms", "listings", "moved"):
                setattr(self, name, getattr(self, name) * kept)
            self.faded_at = now


class LastmodJudge:
    """Weighs what sitemaps say against what visits find. The schedule stores what it changes."""

    def __init__(self, rules: RevisitRules, store: Store, rng: random.Random) -> None:
        self._rules = rules
        self._store = store
        self._table = Table(store, TRUST_TABLE)
        self._rng = rng
        #: Called with a trusted host whose evidence has turned. Answer with ``withdraw_trust``.
        self.doubted: Hook[[str]] = Hook()

    @contextmanager
    def trust(self, host: str) -> Iterator[Trust]:
        old = Trust(**self._table.get(host, {}))
        new = replace(old)
        yield new
        if new != old:
            self._table.put(host, asdict(new))

    def withdraw_trust(self, host: str, now: float) -> str:
        """Stop trusting a host if its fault stands, and return that. The caller ends the waits."""
        with self.trust(host) as trust:
            if trust.lost_at is None and trust.fault():
                trust.lost_at = now
            return "" if trust.lost_at is None else trust.fault() or "they have been wrong"

    def listed(self, entry: RevisitRecord, trust: Trust, listing: Listing, now: float) -> bool:
        """Apply what a sitemap says of a page, and return whether the page is due."""
        old, new = entry.lastmod, listing.lastmod
        adopt(entry, listing)
        if new is None or entry.visited is None:
            return False
        is_after_visit = new > self._date_of(entry.visited)
        has_moved = is_after_visit if old is None else new > old
        if old is not None:
            trust.fade(now, entry.first or entry.interval)
            trust.listings += 1
            if has_moved:
                trust.moved += 1
        if has_moved and entry.surprise:  # The visit only came before the sitemap.
            trust.announced += 1
            trust.missed = max(0.0, trust.missed - 1)
            entry.surprise = 0.0
            has_moved = is_after_visit
        if has_moved:
            entry.is_announced = True
        if not entry.wait and not entry.is_announced and entry.opens > now:
            self._let_wait(entry, trust)
        return has_moved and not trust.says_now

    def visited(self, entry: RevisitRecord, host: str, now: float, *, changed: bool | None) -> None:
        """Weigh a visit that the record already has, and set how long the page now waits.

        The old wait must still be set. ``changed`` is None if the visit was no test of the sitemap.
        """
        with self.trust(host) as trust:
            trust.fade(now, entry.first)
            if changed is not None:
                _weigh(entry, trust, changed=changed)
            is_overdue = trust.lost_at is not None and now - trust.lost_at > 2 * entry.first
            if is_overdue and not trust.fault(TOLERANCE / 2):
                trust.lost_at = None
            entry.wait = 0.0
            entry.is_announced = False
            self._let_wait(entry, trust)
        if trust.lost_at is None and trust.fault():
            self.doubted(host)

    def is_vouched_for(self, entry: RevisitRecord) -> bool:
        """Whether a sitemap says that the page has not changed since its last visit.

        A bare date stands for the end of its day, so it says nothing of a visit on that day.
        """
        if not entry.source or entry.lastmod is None or entry.visited is None:
            return False
        return entry.lastmod <= self._date_of(entry.visited)

    def _let_wait(self, entry: RevisitRecord, trust: Trust) -> None:
        rules = self._rules
        is_suspect = trust.lost_at is not None or entry.is_doubted or entry.surprise or entry.misses
        if (
            self.is_vouched_for(entry)
            and not is_suspect
            and entry.interval >= rules.sitemap_interval
        ):
            first = entry.first or entry.interval
            wait = max(0.001, self._rng.expovariate(1 / (entry.sample * first)) - first)
            entry.wait = round(max(0.0, min(wait, rules.longest_wait - entry.interval)), 3)

    def _date_of(self, time: float) -> float:
        return time + self._store.date() - self._store.clock()


def adopt(entry: RevisitRecord, listing: Listing) -> None:
    if listing.lastmod is not None:
        entry.lastmod = max(listing.lastmod, entry.lastmod or listing.lastmod)
    if listing.source and listing.lastmod is not None:
        if entry.source != listing.source:
            least, most = SAMPLE_BOUNDS
            entry.sample = max(least, min(listing.site_size // SAMPLED_PAGES, most))
        entry.source = listing.source


def _weigh(entry: RevisitRecord, trust: Trust, *, changed: bool) -> None:
    if entry.is_announced and changed:
        trust.announced += 1
        entry.is_doubted = False
    elif entry.is_announced:
        trust.false_alarms += 1
    elif entry.surprise:  # By now the sitemap has had its chance to catch up.
        trust.missed += entry.surprise - 1
        entry.surprise = 0.0
        entry.is_doubted = True
    elif changed and not entry.is_doubted:
        trust.missed += 1
        entry.surprise = entry.sample if entry.wait else 1
