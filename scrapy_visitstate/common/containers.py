"""Small general-purpose data structures."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

PAST = -math.inf
#: The time of something that waits for an event, not for the clock.
NEVER = math.inf

T = TypeVar("T")
K = TypeVar("K")
P = ParamSpec("P")
_arrivals = itertools.count()


class KeyedHeap(dict[T, tuple[Any, int, T]]):
    """Items ordered by key, then by when they got it. Every operation is O(log n), amortized.

    It is a dict only to make ``in`` and ``len`` quick. Change it through the methods below.
    """

    __slots__ = ("_heap",)

    def __init__(self) -> None:
        self._heap: list[tuple[Any, int, T]] = []

    def key(self, item: T) -> Any:
        return self[item][0]

    def put(self, item: T, key: Any) -> None:
        if item in self and self[item][0] == key:
            return
        entry = self[item] = (key, next(_arrivals), item)
        # Outdated entries stay in the heap until they surface or outnumber the rest.
        if len(self) == 1:
            self._heap = [entry]
        elif len(self._heap) > 2 * len(self) + 4:
            self._heap = list(self.values())
            heapq.heapify(self._heap)
        else:
            heapq.heappush(self._heap, entry)

    def discard(self, item: T) -> None:
        if item in self:
            del self[item]
            if not self:
                self._heap.clear()

    def first(self) -> T:
        heap = self._heap
        while self.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][2]

    def latest(self) -> Iterator[T]:
        """The items in the reverse of the order in which they were first put in."""
        return reversed(self)

    def first_time(self) -> float:
        """The smallest key of a heap whose keys are times."""
        time: float = self[self.first()][0] if self else NEVER
        return time


class RecentCache(Generic[K, T]):
    """A cache of two generations, which drops the entries that go unused for a whole one."""

    def __init__(self, generation_size: float) -> None:
        self._size = generation_size
        self._young: dict[K, T] = {}
        self._old: dict[K, T] = {}

    def get(self, key: K) -> T | None:
        found = self._young.get(key)
        if found is None and (found := self._old.get(key)) is not None:
            self.put(key, found)
        return found

    def put(self, key: K, value: T) -> None:
        if len(self._young) >= self._size:
            self._old = self._young
            self._young = {}
        self._young[key] = value

    def discard(self, key: K) -> None:
        self._young.pop(key, None)
        self._old.pop(key, None)

    def clear(self) -> None:
        self._young = {}
        self._old = {}


class Hook(Generic[P]):
    """A list of functions. Calling it calls them in order."""

    def __init__(self) -> None:
        self._functions: list[Callable[P, object]] = []

    def add(self, function: Callable[P, object]) -> None:
        self._functions.append(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for function in self._functions:
            function(*args, **kwargs)


class Overlay(Generic[K, T]):
    """Lets a store read what it has been told to write but has not committed yet."""

    def __init__(self) -> None:
        #: What has been written since each commit that is not complete, newest first.
        self._writes: deque[dict[K, T]] = deque([{}])

    def __setitem__(self, key: K, value: T) -> None:
        self._writes[0][key] = value

    def __getitem__(self, key: K) -> T:
        return next(writes[key] for writes in self._writes if key in writes)

    def __contains__(self, key: K) -> bool:
        for writes in self._writes:  # noqa: SIM110 (any() is slower, and each request comes here)
            if key in writes:
                return True
        return False

    def begin_commit(self) -> None:
        self._writes.appendleft({})

    def end_commit(self) -> None:
        self._writes.pop()
