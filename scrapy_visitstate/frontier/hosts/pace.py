"""Works out a host's delay and concurrency from the settings, orders and AutoThrottle."""

from operator import itemgetter
from typing import NamedTuple

from ..policy import DEFAULT_ADDRESS_CONCURRENCY, Limits
from ..states import Wait


class Adjustment(NamedTuple):
    """A change to a host's configured limits. None changes nothing."""

    delay: float | None = None
    concurrency: int | None = None


def effective_limits(
    configured: Limits, ordered: Adjustment, adapted: Adjustment
) -> tuple[float, int]:
    """The delay and the concurrency in force.

    An order overrides the settings. What AutoThrottle or the project has ``adapted`` overrides
    both, but can only slow down a host that has limits of its own, from an order or by name.
    """
    delay, least = configured.delay, configured.least_delay
    if ordered.delay is not None:
        delay = least = ordered.delay
    if adapted.delay is not None:
        delay = max(adapted.delay, least)
    concurrency = ordered.concurrency or configured.concurrency or DEFAULT_ADDRESS_CONCURRENCY
    if adapted.concurrency:
        most = ordered.concurrency or configured.most_concurrency
        concurrency = min(adapted.concurrency, most or adapted.concurrency)
    return delay, concurrency


class Pace(NamedTuple):
    """The limits in force for a host or an address. Every estimate of a rate starts here."""

    delay: float
    concurrency: int
    rest: float
    crawl_delay: float = 0.0
    learned_delay: float = 0.0

    @property
    def slowest(self) -> tuple[float, Wait]:
        """The least mean time from one fetch to the next, and the limit that sets it."""
        return max(
            (self.delay, Wait.HOST_DELAY),
            (self.crawl_delay, Wait.CRAWL_DELAY),  # It allows one fetch at a time.
            (self.learned_delay, Wait.LEARNED),
            (self.rest / self.concurrency, Wait.HOST_REST),
            key=itemgetter(0),
        )

    @property
    def interval(self) -> float:
        return max(self.delay, self.crawl_delay, self.learned_delay, self.rest / self.concurrency)
