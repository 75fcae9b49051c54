"""The order that pauses a whole crawl, or ends its pause."""

from collections.abc import Mapping
from dataclasses import dataclass

from .executor import Order, OrderExecutor, OrderResult

#: One of the store's counters, which every worker hears of with each commit.
_PAUSED = "paused"


def is_paused(counters: Mapping[str, int]) -> bool:
    return counters.get(_PAUSED, 0) > 0


@dataclass(frozen=True)
class Pause(Order):
    name = "pause"

    is_on: bool

    async def run(self, executor: OrderExecutor) -> OrderResult:
        store, _ = executor.reader
        store.counters[_PAUSED] = int(self.is_on)
        return {"paused": self.is_on}
