"""How hosts are compared when priorities count across them."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Ranking:
    #: The priority that the settings give a host.
    configured: Callable[[str], int] = lambda name: 0
    #: A host gains one point for so many seconds of being due. 0 is never.
    aging: float = 0.0
    #: When the run began. Time before that does not count.
    epoch: float = 0.0

    def priority_of(self, host: str, ordered: int | None) -> int:
        return self.configured(host) if ordered is None else ordered

    def score(self, priority: int, since: float) -> float:
        """All hosts age alike, so a score is as of the epoch, and need never be worked out anew."""
        return priority - max(0.0, since - self.epoch) / self.aging if self.aging else priority
