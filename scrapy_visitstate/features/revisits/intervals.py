"""Chooses revisit intervals: by a policy for each page, or by a budget for all."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...frontier.rounds import Run

FACTOR = 1.5
DAY = 86400.0
#: Pages are counted in classes by their rate of change, this many to each doubling.
CLASSES_PER_DOUBLING = 4
#: How much the changes that a copy has missed count, beside its being out of date at all.
STALENESS_WEIGHT = 0.1
_COUNTER = "revisit_class/"
#: The counter of the fetches a day that the budgeted pages' first intervals add up to.
SHARES = "revisit_shares"


@dataclass(frozen=True, slots=True)
class History:
    """What has been seen of one page."""

    url: str
    #: The interval that was chosen last, in seconds.
    interval: float
    #: For its recent revisits, oldest first: the time since the one before, and if it had changed.
    revisits: tuple[tuple[float, bool], ...]

    @property
    def changed(self) -> bool:
        """Whether the revisit that has just ended found a change."""
        return self.revisits[-1][1]


class AdaptiveInterval:
    """Heritrix's rule: come sooner after a change, and later after none."""

    def next_interval(self, history: History) -> float:
        return history.interval / FACTOR if history.changed else history.interval * FACTOR


class FixedInterval:
    """Keep each page's first interval."""

    def next_interval(self, history: History) -> float:
        return history.interval


class BalancedInterval(FixedInterval):
    """Make as many fetches as the first intervals would, where they keep the most pages fresh.

    That takes all pages into account, so the frontier does it, and does not ask this class.
    """


@dataclass(frozen=True, slots=True)
class RevisitRules:
    #: The first interval, and the bounds of all.
    interval: float = 86400.0
    least: float = 3600.0
    most: float = 28 * 86400.0
    #: A page's revisits end after so many answers in a row that it is gone. 0 is never.
    misses: int = 3
    #: Fetches per day. If set, it chooses the intervals.
    budget: float = 0.0
    #: Whether there is a budget that the pages' first intervals add up to.
    is_balanced: bool = False
    #: Whether to stay for the revisits that are not due when the run begins.
    forever: bool = False
    next_interval: Callable[[History], float] = AdaptiveInterval().next_interval
    run: Run | None = None
    #: The longest that a page goes unvisited on a sitemap's word.
    longest_wait: float = math.inf

    @property
    def sitemap_interval(self) -> float:
        """How often sitemaps are read. A job that runs on a schedule reads them in every run."""
        return max(self.least, min(self.interval, self.most)) if self.forever else self.least


def change_rate(revisits: Sequence[tuple[float, bool]], prior: float) -> float:
    """The likeliest changes per second, given that several between two visits are seen as one.

    This is Cho and Garcia-Molina's estimator for irregular visits (Estimating frequency of change,
    2003). As in its form for regular ones, half a visit of each outcome is added, so that a page
    that always or never changed has a finite rate above zero. With no revisits, ``prior`` is
    their length.
    """
    usual = sum(elapsed for elapsed, _ in revisits) / len(revisits) if revisits else prior
    changed = [(max(elapsed, 1e-6), 1.0) for elapsed, is_changed in revisits if is_changed]
    changed.append((max(usual, 1e-6), 0.5))
    quiet = max(usual, 1e-6) / 2 + sum(
        elapsed for elapsed, is_changed in revisits if not is_changed
    )
    # The slope of the likelihood is convex and falling, so Newton's steps rise to its root.
    rate = sum(weight for _, weight in changed) / (quiet + sum(t * weight for t, weight in changed))
    for _ in range(50):
        excess = -quiet
        slope = 0.0
        for elapsed, weight in changed:
            odds = 1 / math.expm1(min(rate * elapsed, 300.0))
            excess += weight * elapsed * odds
            slope += weight * elapsed * elapsed * odds * (1 + odds)
        rate += excess / slope
        if excess / slope < rate / 100:
            break
    return rate


def worth_of_a_visit(rate: float, interval: float, staleness_weight: float) -> float:
    """What one more fetch per second would save of a page's cost. It grows with the interval.

    The cost is the share of time that the copy is out of date, plus the weighted harmonic
    staleness of Kolobov, Peres, Lu and Horvitz (Staying up to date with online content changes
    using reinforcement learning for scheduling, 2019). The first alone would abandon the pages
    that change fastest.
    """
    changes = rate * interval
    chance = -math.expm1(-changes)
    return (chance - changes * math.exp(-changes) + staleness_weight * (changes - chance)) / rate


def bisect_log(is_enough: Callable[[float], bool], low: float, high: float, steps: int) -> float:
    """The least value between the bounds that is enough, or else the upper bound."""
    for _ in range(steps):
        middle = math.sqrt(low * high)
        if is_enough(middle):
            high = middle
        else:
            low = middle
    return high


class FetchBudget:
    """Spreads a number of fetches a day over the pages, so that a visit is worth the same on each.

    That worth is one multiplier, which is found by bisection so that the fetches add up to the
    budget. Only a count of pages by class is needed, and it is kept among the store's counters.
    """

    def __init__(self, per_day: float, least: float, most: float, counters: Counter[str]) -> None:
        """With no ``per_day``, it is what the pages' first intervals add up to."""
        self._per_day = per_day
        self._least = least
        self._most = most
        self._counters = counters
        self._worth = 0.0
        self._intervals: dict[int, float] = {}
        self._moves_left = 0

    def interval(self, rate_class: int) -> float:
        if self._moves_left <= 0:
            self._solve()
        if rate_class not in self._intervals:
            self._intervals[rate_class] = self._interval_at(rate_class, self._worth)
        return self._intervals[rate_class]

    def note_move(self) -> None:
        """Call when a page has come, gone, or changed its class."""
        self._moves_left -= 1

    def _solve(self) -> None:
        pages = {
            int(name.removeprefix(_COUNTER)): count
            for name, count in self._counters.items()
            if count and name.startswith(_COUNTER)
        }

        def fits(worth: float) -> bool:
            fetches = sum(count / self._interval_at(each, worth) for each, count in pages.items())
            return fetches <= (self._per_day or self._counters[SHARES]) / DAY

        self._worth = bisect_log(fits, self._least * 1e-12, self._most * 2, steps=14)
        self._intervals.clear()
        self._moves_left = max(1, sum(pages.values()) // 20)

    def _interval_at(self, rate_class: int, worth: float) -> float:
        rate = 2 ** (rate_class / CLASSES_PER_DOUBLING)
        return bisect_log(
            lambda interval: worth_of_a_visit(rate, interval, STALENESS_WEIGHT) >= worth,
            self._least,
            self._most,
            steps=12,
        )


def class_of(rate: float) -> int:
    return round(math.log2(rate) * CLASSES_PER_DOUBLING)


def counter_of(rate_class: int) -> str:
    return f"{_COUNTER}{rate_class}"
