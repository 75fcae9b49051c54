"""Holds back a spider's ``start()`` while the frontier has enough to do."""

import asyncio
from collections.abc import Callable

from scrapy.utils.asyncio import call_later
from twisted.internet.defer import CancelledError

from ...core.frontier import Frontier
from ..compat.internals import Internals
from ..loop import answer_of, sleep

#: While the crawl closes, a wait takes this long, so that an endless ``start()`` adds little.
CLOSING_PAUSE = 0.2
#: The event loop gets a turn after so many outputs of ``start()``.
OUTPUTS_PER_TURN = 100


class StartBackpressure:
    def __init__(
        self, frontier: Frontier, internals: Internals, has_work: Callable[[], bool]
    ) -> None:
        self._frontier = frontier
        self._has_work = has_work
        self._waiters: list[tuple[int, Callable[[None], None]]] = []
        self._closing = False
        #: How many requests were found to be frozen, and in how many visit states.
        self._frozen_requests = self._frozen_visits = 0
        self._internals = internals
        self._outputs, self._is_giving_way = 0, False
        internals.closing.add(self._on_closing)
        internals.before_start_output(self._give_way)
        internals.after_last_request.append(self._wait_for_start)

    def expects_work(self) -> bool:
        """A ``start()`` that waits for room does not count: it may wait for deactivated hosts."""
        return self._internals.is_reading_start() and not self._waiters

    async def wait(self, queued: int) -> None:
        def join(then: Callable[[None], None]) -> None:
            self._waiters.append((queued, then))
            self._internals.wake_engine()

        try:
            # The event loop gets a turn either way, or an endless start() could keep it for ever.
            await (sleep(0) if self._has_room(queued) else answer_of(join))
            if self._closing:
                await self._linger()
        except CancelledError:
            # Scrapy would log Twisted's exception as an error in start().
            raise asyncio.CancelledError from None

    def check(self) -> None:
        """Call when the queues may have become shorter."""
        # They stay listed meanwhile, since a start() that does not wait counts as work.
        for waiter in [each for each in self._waiters if self._has_room(each[0])]:
            self._waiters.remove(waiter)
            call_later(0, waiter[1], None)

    async def _give_way(self) -> None:
        """A full engine reads on with no pause, and its downloads would reach their hosts late."""
        self._outputs += 1
        # A closing crawl takes all the rest at once, so that a job has it for its next run.
        if not (self._outputs % OUTPUTS_PER_TURN or self._closing):
            self._is_giving_way = True
            try:
                await sleep(0)
            finally:
                self._is_giving_way = False

    async def _wait_for_start(self) -> None:
        while self._is_giving_way:
            await sleep(0)

    async def _linger(self) -> None:
        """The close waits for callbacks, but not for ``start()``, which Scrapy then cancels."""
        await sleep(CLOSING_PAUSE)
        if not self._frontier.leases:
            await answer_of(lambda never: None)

    def _has_room(self, queued: int) -> bool:
        return self._closing or self._count_unfrozen() < queued

    def _count_unfrozen(self) -> int:
        """No store counts the frozen requests, but they are what is left when work runs out."""
        frontier = self._frontier
        frozen_visits = frontier.store.counters["frozen_visit_states"]
        if frozen_visits < self._frozen_visits:
            self._frozen_requests = 0
        self._frozen_visits = frozen_visits
        if frontier.queued < self._frozen_requests or not self._has_work():
            self._frozen_requests = frontier.queued
        return frontier.queued - self._frozen_requests

    def _on_closing(self) -> None:
        self._closing = True
        self.check()
