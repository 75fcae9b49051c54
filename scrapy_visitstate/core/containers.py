"""A priority queue whose items can be moved and removed."""

from __future__ import annotations

import heapq
import itertools
import math
from typing import Any, Generic, TypeVar

PAST = -math.inf
#: The time of something that waits for an event, not for the clock.
NEVER = math.inf

T = TypeVar("T")
_tickets = itertools.count()


class KeyedHeap(Generic[T]):
    """Items ordered by key, then by when they got it. Every operation is O(log n), amortized."""

    __slots__ = ("_current", "_heap")

    def __init__(self) -> None:
        self._heap: list[tuple[Any, int, T]] = []
        self._current: dict[T, tuple[Any, int, T]] = {}

    def __len__(self) -> int:
        return len(self._current)

    def __contains__(self, item: T) -> bool:
        return item in self._current

    def key(self, item: T) -> Any:
        return self._current[item][0]

    def put(self, item: T, key: Any) -> None:
        old = self._current.get(item)
        if old is not None and old[0] == key:
            return
        entry = self._current[item] = (key, next(_tickets), item)
        heapq.heappush(self._heap, entry)
        # Outdated entries stay in the heap until they surface or outnumber the rest.
        if len(self._heap) > 2 * len(self._current) + 4:
            self._heap = list(self._current.values())
            heapq.heapify(self._heap)

    def discard(self, item: T) -> None:
        if self._current.pop(item, None) is not None and not self._current:
            self._heap.clear()

    def first(self) -> T:
        return self._top()[2]

    def first_time(self) -> float:
        """The smallest key of an agenda whose keys are times."""
        time: float = self._top()[0] if self._current else NEVER
        return time

    def _top(self) -> tuple[Any, int, T]:
        heap = self._heap
        while self._current.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0]
