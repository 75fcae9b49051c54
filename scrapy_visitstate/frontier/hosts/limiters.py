"""Politeness clocks: one for each host or download slot, and one for each address."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from ...common.containers import NEVER, PAST
from ..policy import DEFAULT_ADDRESS_CONCURRENCY, Limits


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
        self.limits = limits
        self.concurrency = limits.concurrency or DEFAULT_ADDRESS_CONCURRENCY
        self.delay = limits.delay
        #: Requests that have been handed out and have not started.
        self.reserved = 0
        self.fetching = 0
        #: When the resting slots come free, in order.
        self.rests: list[float] = []
        self.last_start = PAST
        #: The jitter drawn for the current delay, as a factor.
        self.stretch = 1.0
        self.users = 0

    def opens_at(self, *, planning: bool, waiver: Waiver | None = None) -> float:
        """When the next fetch may start. In planning, reserved slots count as taken."""
        reserved = self.reserved if planning else 0
        spare = self._capacity() - self.fetching - reserved
        # Until a reserved request starts, nobody knows when its delay will end.
        if spare <= 0 or (reserved and self.delay):
            return NEVER
        rests = self.rests
        if waiver is not None and (waived := waiver.rests.get(self, PAST)) in rests:
            rests = rests.copy()
            rests.remove(waived)
        delayed = self.last_start + self.delay * self.stretch
        return max(rests[-spare], delayed) if len(rests) >= spare else delayed

    def start(self, now: float, chance: float, waiver: Waiver | None) -> None:
        if waiver is not None and (waived := waiver.rests.get(self, PAST)) in self.rests:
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
            assumed = [time + self.limits.rest] * self.concurrency
            self.rests = sorted(self.rests + assumed)

    def is_at_rest(self, now: float) -> bool:
        """Whether a new limiter would behave the same."""
        return (
            not self.fetching
            and not self.reserved
            and self.last_start + self.delay * self.stretch <= now
            and (not self.rests or self.rests[-1] <= now)
        )

    def _capacity(self) -> int:
        return self.concurrency


class Waiver(NamedTuple):
    """The right of a burst's next fetch to skip the rests that its last one left."""

    burst_ends: float
    rests: Mapping[Limiter, float]


L = TypeVar("L", bound=Limiter)


class LimiterPool(Generic[L]):
    """Shares limiters by key, and keeps an unused one until its clocks have run out."""

    def __init__(self, create: Callable[[str], L], quiet_since: float) -> None:
        self._create = create
        self._quiet_since = quiet_since
        self._limiters: dict[str, L] = {}
        self._unused: deque[L] = deque()

    def __len__(self) -> int:
        return len(self._limiters)

    def get(self, key: str) -> L | None:
        return self._limiters.get(key)

    def acquire(self, key: str, *, resumed: bool = True) -> L:
        """Return the key's limiter, and count one more user.

        With ``resumed``, a new one assumes that the previous run used it up to its last moment.
        """
        limiter = self._limiters.get(key)
        if limiter is None:
            limiter = self._limiters[key] = self._create(key)
            if resumed and self._quiet_since > PAST:
                limiter.assume_fetches_until(self._quiet_since)
        limiter.users += 1
        return limiter

    def release(self, limiter: L, now: float, *, saved: bool = False) -> None:
        """Count one user less. With ``saved``, the caller keeps the limiter's clocks."""
        limiter.users -= 1
        if limiter.users:
            return
        if saved and not limiter.fetching:
            del self._limiters[limiter.key]
            return
        self._unused.append(limiter)
        for _ in range(min(2, len(self._unused))):
            oldest = self._unused.popleft()
            if oldest.users or self._limiters.get(oldest.key) is not oldest:
                continue
            if oldest.is_at_rest(now):
                del self._limiters[oldest.key]
            else:
                self._unused.append(oldest)
