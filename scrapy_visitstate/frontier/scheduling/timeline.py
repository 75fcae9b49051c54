"""The workbench's order when priorities count across hosts."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ...common.containers import PAST, KeyedHeap

T = TypeVar("T")


class RankedTimeline(Generic[T]):
    """Stands in for a heap of times. Of the items that are due, the best comes first.

    An item is scored once, when it is found due. Put it in again if its score may have changed.
    """

    def __init__(self, score: Callable[[T, float], float]) -> None:
        self._score = score
        self._later: KeyedHeap[T] = KeyedHeap()
        self._due: KeyedHeap[T] = KeyedHeap()

    def __contains__(self, item: T) -> bool:
        return item in self._later or item in self._due

    def key(self, item: T) -> float:
        return float(self._due.key(item)[1] if item in self._due else self._later.key(item))

    def put(self, item: T, time: float) -> None:
        self._due.discard(item)
        self._later.put(item, time)

    def discard(self, item: T) -> None:
        self._due.discard(item)
        self._later.discard(item)

    def best_score(self, now: float) -> float:
        """Of what is due. Call it before ``first``."""
        later, due = self._later, self._due
        while (time := later.first_time()) <= now:
            later.discard(item := later.first())
            due.put(item, (-self._score(item, time), time))
        return -float(due.key(due.first())[0]) if due else PAST

    def first(self) -> T:
        return self._due.first()

    def first_time(self) -> float:
        return self.key(self._due.first()) if self._due else self._later.first_time()
