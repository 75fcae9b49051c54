"""Politeness clocks: one for each host or download slot, and one for each address."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from ..containers import NEVER, PAST, KeyedHeap
from ..policy import DEFAULT_ADDRESS_CONCURRENCY, Limits

if TYPE_CHECKING:
    from .window import HostQueue


class Limiter:
    """A number of slots that each rest after a fetch, and a delay between starts."""

    __slots__ = (
        "concurrency",
        "delay",
        "fetching",
        "key",
        "last_start",
        "limits",
        "reserved",
        "rests",
        "stretch",
        "users",
    )

    def __init__(self, key: str, limits: Limits) -> None:
        self.key = key
        self.set_limits(limits)
        #: Requests that have been handed out and have not started.
        self.reserved = 0
        self.fetching = 0
        #: When the resting slots come free, in order.
        self.rests: list[float] = []
        self.last_start = PAST
        #: The jitter drawn for the current delay, as a factor.
        self.stretch = 1.0
        self.users = 0

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.concurrency = limits.concurrency or DEFAULT_ADDRESS_CONCURRENCY
        self.delay = limits.delay

    def opens_at(self, *, planning: bool, waived: float = PAST) -> float:
        """When the next fetch may start. In planning, reserved slots count as taken.

        ``waived`` is the end of a rest that does not count.
        """
        reserved = self.reserved if planning else 0
        spare = self._capacity() - self.fetching - reserved
        # Until a reserved request starts, nobody knows when its delay will end.
        if spare <= 0 or (reserved and self.delay):
            return NEVER
        rests = self.rests
        if waived > PAST and waived in rests:
            rests = rests.copy()
            rests.remove(waived)
        rested = rests[-spare] if len(rests) >= spare else PAST
        return max(rested, self.last_start + self.delay * self.stretch)

    def start(self, now: float, chance: float, waived: float = PAST) -> None:
        if waived > PAST and waived in self.rests:
            self.rests.remove(waived)
        self.fetching += 1
        self.last_start = now
        self.stretch = max(0.0, 1 + self.limits.jitter * (2 * chance - 1))

    def end(self, now: float, rest: float) -> None:
        self.fetching -= 1
        del self.rests[: bisect.bisect(self.rests, now)]
        if rest:
            bisect.insort(self.rests, now + rest)

    def assume_fetches_until(self, time: float) -> None:
        """Wait as if every slot had been in use until then."""
        self.last_start = max(self.last_start, time)
        if self.limits.rest:
            self.rests = sorted([*self.rests, *[time + self.limits.rest] * self.concurrency])

    def is_at_rest(self, now: float) -> bool:
        """Whether a new gate would behave the same."""
        return (
            not self.fetching
            and not self.reserved
            and self.last_start + self.delay * self.stretch <= now
            and (not self.rests or self.rests[-1] <= now)
        )

    def _capacity(self) -> int:
        return self.concurrency


class HostLimiter(Limiter):
    """The delay and concurrency of a host, or of a download slot."""

    __slots__ = ("due_since", "parked_at", "ready", "turns")

    def __init__(self, key: str, limits: Limits) -> None:
        super().__init__(key, limits)
        #: Its lanes that wait for nothing but politeness, in the order of their turns.
        self.ready: KeyedHeap[HostQueue] = KeyedHeap()
        self.due_since: float | None = None
        self.parked_at: WorkbenchEntry | None = None
        #: Counts the turns that its lanes take. It stays 0 until one of them has a group.
        self.turns = 0


class WorkbenchEntry(Limiter):
    """An IP address, and the hosts that wait for nothing else."""

    __slots__ = ("parked",)

    def __init__(self, key: str, limits: Limits) -> None:
        super().__init__(key, limits)
        self.parked: KeyedHeap[HostLimiter] = KeyedHeap()

    def make_room_for(self, concurrency: int) -> None:
        if self.limits.concurrency is None:
            self.concurrency = max(self.concurrency, concurrency)

    def _capacity(self) -> int:
        # The default never slows a lone host, however many download slots it has.
        if self.users == 1 and self.limits.concurrency is None and not self.limits.rest:
            return self.fetching + self.reserved + 1
        return self.concurrency


G = TypeVar("G", bound=Limiter)


class LimiterPool(Generic[G]):
    """Shares gates by key, and keeps an unused one until its clocks have run out."""

    def __init__(self, create: Callable[[str], G], quiet_since: float) -> None:
        self._create = create
        self._quiet_since = quiet_since
        self._gates: dict[str, G] = {}
        self._unused: deque[G] = deque()

    def __len__(self) -> int:
        return len(self._gates)

    def get(self, key: str) -> G | None:
        return self._gates.get(key)

    def acquire(self, key: str, *, resumed: bool = True) -> G:
        """``resumed``: the previous run may have used this gate up to its last moment."""
        gate = self._gates.get(key)
        if gate is None:
            gate = self._gates[key] = self._create(key)
            if resumed and self._quiet_since > PAST:
                gate.assume_fetches_until(self._quiet_since)
        gate.users += 1
        return gate

    def release(self, gate: G, now: float, *, saved: bool = False) -> None:
        """``saved``: the caller keeps the gate's clocks."""
        gate.users -= 1
        if gate.users:
            return
        if saved and not gate.fetching:
            del self._gates[gate.key]
            return
        self._unused.append(gate)
        for _ in range(min(2, len(self._unused))):
            oldest = self._unused.popleft()
            if oldest.users or self._gates.get(oldest.key) is not oldest:
                continue
            if oldest.is_at_rest(now):
                del self._gates[oldest.key]
            else:
                self._unused.append(oldest)
