"""What a revisit policy is told, and the simple policies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

FACTOR = 1.5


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


class IntervalPolicy(Protocol):
    def next_interval(self, history: History) -> float: ...


class AdaptiveInterval:
    """Heritrix's rule: come sooner after a change, and later after none."""

    def next_interval(self, history: History) -> float:
        return history.interval / FACTOR if history.changed else history.interval * FACTOR


class FixedInterval:
    """Keep each page's first interval."""

    def next_interval(self, history: History) -> float:
        return history.interval
