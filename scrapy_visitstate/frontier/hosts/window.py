"""The part of a queue that is in memory."""

import heapq
from collections.abc import Sequence
from typing import Any

from ...common.containers import NEVER, PAST
from ..records import Record
from .evidence import likeness

#: How many of a queue's records are candidates to probe a visit state.
PROBE_CANDIDATES = 64


class QueueWindow:
    """The first records of one queue, and a count of those that only the store has.

    Invariant: no record that only the store has ranks before ``_floor``. So the window's first
    record is the queue's first if it ranks before the floor.
    """

    __slots__ = ("_floor", "_window", "leased", "loading", "stored")

    def __init__(self, stored: int) -> None:
        self.stored = stored
        self.loading = False
        #: The records that have been handed out and are not finished, by id.
        self.leased: dict[int, Record] = {}
        self._window: list[tuple[int, int, Record]] = []
        self._floor: tuple[Any, ...] = (PAST if stored else NEVER, 0)

    def __len__(self) -> int:
        return len(self._window) + self.stored

    @property
    def in_memory(self) -> int:
        return len(self._window)

    def window(self) -> list[Record]:
        return [record for *_, record in sorted(self._window)]

    def first(self) -> Record | None:
        if self._window and self._window[0] < self._floor:
            return self._window[0][2]
        return None

    def best_priority(self) -> float:
        """Return the first record's priority, or an upper bound while it is being loaded."""
        head = self.first()
        return -float(self._floor[0]) if head is None else head.priority

    def reset(self, stored: int) -> None:
        """Drop the window, because the queue has changed in the store."""
        self._window.clear()
        self.stored = stored
        self._floor = (PAST if stored else NEVER, 0)

    def best_probe(self, failing: Sequence[str]) -> Record:
        """Of the records that have failed least, the first that is least like the failing URLs."""
        window = self._window
        # The front of a queue is often all of one kind, so they are taken from all over it.
        candidates = sorted(window[:: 1 + len(window) // PROBE_CANDIDATES])
        return min(
            (record for *_, record in candidates),
            key=lambda record: (len(record.failures), likeness(record.url, failing)),
        )

    def take(self, record: Record) -> None:
        """Move a record from the window to the leased ones."""
        self.discard(record)
        self.leased[record.id] = record

    def discard(self, record: Record) -> None:
        if self._window[0][2] is record:
            heapq.heappop(self._window)
        else:
            self._window.remove((*record.rank, record))
            heapq.heapify(self._window)

    def arrive(self, record: Record, capacity: int | None) -> None:
        rank = record.rank
        # A load under way was asked after this record was added, and may bring it.
        if self.loading or rank >= self._floor:
            self.stored += 1
            self._floor = min(self._floor, rank)
        else:
            heapq.heappush(self._window, (*rank, record))
            self._trim(capacity)

    def move_up(self, record: Record) -> None:
        """Note that one of the queue's records has been given a higher priority in the store."""
        window, sequence = self._window, record.sequence
        index = next((n for n, entry in enumerate(window) if entry[1] == sequence), None)
        if index is None:
            if self.stored and record.id not in self.leased:
                self._floor = min(self._floor, record.rank)
            return
        own = window[index][2]
        own.priority = max(own.priority, record.priority)
        while index:  # heapq has no public way to move one entry up.
            parent = (index - 1) // 2
            if own.rank >= window[parent][:2]:
                break
            window[index] = window[parent]
            index = parent
        window[index] = (*own.rank, own)

    def expect(self, count: int, priority: int) -> None:
        """Note records that another worker has queued, with the highest of their priorities."""
        self.stored += count
        # Only the priority counts. By their sequence, a steady trickle could stall the queue.
        self._floor = min(self._floor, (-priority, NEVER))

    def wants_load(self, capacity: int | None) -> bool:
        if not self.stored or self.loading:
            return False
        return capacity is None or self.first() is None or 4 * len(self._window) < capacity

    def begin_load(self) -> set[int]:
        """Return the ids that the load must skip."""
        self.loading = True
        return self.leased.keys() | {record.id for *_, record in self._window}

    def end_load(self, records: list[Record], asked: int, capacity: int | None) -> None:
        self.loading = False
        self.stored = max(0, self.stored - len(records)) if len(records) == asked else 0
        for record in records:
            heapq.heappush(self._window, (*record.rank, record))
        last = records[-1] if self.stored else None
        self._floor = (-last.priority, last.sequence + 1) if last else (NEVER, 0)
        self._trim(capacity)

    def _trim(self, capacity: int | None) -> None:
        if capacity is None or len(self._window) <= capacity:
            return
        # Cutting below the capacity spares the next few arrivals a sort.
        keep = capacity - capacity // 4
        self._window.sort()
        self._floor = min(self._floor, self._window[keep][:2])
        self.stored += len(self._window) - keep
        del self._window[keep:]
