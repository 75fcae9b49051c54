"""Holds back a spider's ``start()`` while the frontier has enough to do."""

import asyncio
from collections.abc import Callable
from functools import partial

from scrapy import Request
from scrapy.utils.asyncio import call_later
from twisted.internet.defer import CancelledError

from ...frontier.frontier import Frontier
from ..compat.internals import Internals
from ..download.download import Download
from ..download.processors import Processor
from ..loop import answer_of, sleep
from ..records import is_seed

#: While the crawl closes, a wait takes this long, so that an endless ``start()`` adds little.
CLOSING_PAUSE = 0.2
#: The event loop gets a turn after so many outputs of ``start()``.
OUTPUTS_PER_TURN = 100
#: A lazy ``start()`` is read so far ahead for each queue that has work, to find further hosts.
READ_AHEAD = 500


class StartBackpressure(Processor):
    def __init__(
        self, frontier: Frontier, internals: Internals, has_work: Callable[[], bool]
    ) -> None:
        self._frontier = frontier
        self._has_work = has_work
        self._waiters: list[tuple[Callable[[], bool], Callable[[None], None]]] = []
        self._is_lazy = False
        #: The start requests that have been queued, less the requests that have ended since.
        self._ahead = 0
        #: The frontier's count of ended requests when that was last worked out.
        self._ended = 0
        #: How many requests were found to be frozen, and in how many visit states.
        self._frozen_requests = 0
        self._frozen_visits = 0
        self._internals = internals
        self._outputs = 0
        self._is_giving_way = False
        internals.closing.add(self.check)
        internals.on_lazy_start(self._note_laziness)
        internals.before_start_output(self._give_way)
        internals.after_last_request.append(self._wait_for_start)

    def expects_work(self) -> bool:
        """Whether ``start()`` may give more. Not if it waits for room, which may never come."""
        return self._internals.is_reading_start() and not self._waiters

    async def wait(self, queued: int) -> None:
        has_room = partial(self._has_room, queued)
        try:
            # The event loop gets a turn either way, or an endless start() could keep it for ever.
            await (sleep(0) if has_room() else self._until(has_room))
            if self._internals.is_closing:
                await self._linger()
        except CancelledError:
            # Scrapy would log Twisted's exception as an error in start().
            raise asyncio.CancelledError from None

    def check(self) -> None:
        """Wake those that now have room. Call when the queues may have become shorter."""
        # They stay listed meanwhile, since a start() that does not wait counts as work.
        ready = [(has_room, wake) for has_room, wake in self._waiters if has_room()]
        for has_room, wake in ready:
            self._waiters.remove((has_room, wake))
            call_later(0, wake, None)

    def queuing(self, request: Request, predecessor: Download | None) -> None:
        if self._is_lazy and is_seed(request):
            self._ahead += 1

    def _note_laziness(self) -> None:
        """Take over the waiting from Scrapy's recipe, which needs a full downloader to work."""
        self._is_lazy = True

    async def _until(self, has_room: Callable[[], bool]) -> None:
        def join(then: Callable[[None], None]) -> None:
            self._waiters.append((has_room, then))
            self._internals.wake_engine()

        await answer_of(join)

    def _may_read_on(self) -> bool:
        frontier = self._frontier
        self._ahead = max(0, self._ahead - (frontier.downloaded - self._ended))
        self._ended = frontier.downloaded
        most = READ_AHEAD * max(1, frontier.working_queues)
        return self._ahead < most or self._has_room(most)

    async def _give_way(self) -> None:
        """Pause ``start()`` now and then, or downloads would reach their hosts late."""
        if self._is_lazy and not self._may_read_on():
            await self._until(self._may_read_on)
        self._outputs += 1
        # A closing crawl takes all the rest at once, so that a job has it for its next run.
        if self._outputs % OUTPUTS_PER_TURN == 0 and not self._internals.is_closing:
            self._is_giving_way = True
            try:
                await sleep(0)
            finally:
                self._is_giving_way = False

    async def _wait_for_start(self) -> None:
        while self._is_giving_way:
            await sleep(0)

    async def _linger(self) -> None:
        """Hold the caller while the crawl closes. Scrapy cancels ``start()`` in the end."""
        await sleep(CLOSING_PAUSE)
        if not self._frontier.leases:
            await answer_of(lambda never: None)

    def _has_room(self, queued: int) -> bool:
        return self._internals.is_closing or self._count_unfrozen() < queued

    def _count_unfrozen(self) -> int:
        """Estimate the queued requests that are not frozen.

        No store counts the frozen ones, but they are what is left when work runs out.
        """
        frontier = self._frontier
        frozen_visits = frontier.store.counters["frozen_visit_states"]
        if frozen_visits < self._frozen_visits:
            self._frozen_requests = 0
        self._frozen_visits = frozen_visits
        if frontier.queued < self._frozen_requests or not self._has_work():
            self._frozen_requests = frontier.queued
        return frontier.queued - self._frozen_requests
