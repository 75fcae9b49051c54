"""Runs the frontier on the event loop, with one timer and no polling."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from scrapy.utils.asyncio import CallLaterResult, call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread

from ..common.containers import NEVER, PAST
from ..common.logs import get_logger
from ..exceptions import FrontierClosed
from ..frontier.frontier import Frontier
from ..stores.backend import Post
from ..stores.errors import StoreFailed

logger = get_logger(__name__)

T = TypeVar("T")

#: Long work lets the event loop turn after this many seconds.
TIME_SLICE = 0.02


class Timer:
    """Calls a function once, at the earliest of the times that it has been set for."""

    def __init__(self, clock: Callable[[], float], function: Callable[[], object]) -> None:
        self._clock = clock
        self._function = function
        self._call: CallLaterResult | None = None
        self.due = NEVER

    def set(self, due: float) -> None:
        if due < self.due:
            if self._call is not None:
                self._call.cancel()
            self._call = call_later(max(0.0, due - self._clock()), self._fire)
            self.due = due

    def stop(self) -> None:
        """Cancel the timer for good: it cannot be set again."""
        if self._call is not None:
            self._call.cancel()
        self._call = None
        self.due = PAST

    def _fire(self) -> None:
        self._call = None
        self.due = NEVER
        self._function()


class EventLoopDriver:
    """Passes the frontier's events to their handlers, and wakes the engine when work is due.

    Call ``sync`` after any change to the frontier that may make something due sooner.
    """

    def __init__(self, frontier: Frontier, wake_engine: Callable[[], None]) -> None:
        self.frontier = frontier
        self.wake_engine = wake_engine
        self._handlers: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)
        self._timer = Timer(frontier.clock, self.attend)
        self._dispatching = False
        self.closed = False
        self._abandoned = False
        self._awaited: set[Deferred[Any]] = set()
        self._slice_ends = 0.0
        frontier.store.answered.add(self.attend)

    def on(self, event_type: type[T], handler: Callable[[T], object]) -> None:
        self._handlers[event_type].append(handler)

    def sync(self) -> None:
        if self.closed or self._dispatching:
            return
        frontier = self.frontier
        now = frontier.advance()
        while frontier.events:
            self._dispatch()
            now = frontier.advance()
        due = frontier.next_due()
        if due <= now:
            # If the engine is full, it asks by itself as soon as it has room.
            self.wake_engine()
            due = NEVER
        self._timer.set(min(due, frontier.next_event()))

    def sync_soon(self) -> None:
        self._timer.set(PAST)

    def attend(self) -> None:
        """Like ``sync``, for a change that the engine has had no part in."""
        self.sync()
        if not self.closed and not self.frontier.has_work():
            self.wake_engine()  # So that it finds itself idle.

    def _dispatch(self) -> None:
        self._dispatching = True
        try:
            while self.frontier.events:
                event = self.frontier.events.popleft()
                for handler in self._handlers[type(event)]:
                    handler(event)
        finally:
            self._dispatching = False

    async def wait(self, ask: Callable[[Callable[[T], None]], object]) -> T:
        """Like ``answer_of``, for a question or an order to the frontier."""
        if self._abandoned:
            raise FrontierClosed("The crawl has closed.")
        answer: Deferred[T] = Deferred()
        ask(lambda result: None if answer.called else answer.callback(result))
        if self._timer.due > PAST:  # So the event loop has turned since the last call.
            self._slice_ends = time.monotonic() + TIME_SLICE
            self._timer.set(PAST)
        if answer.called and time.monotonic() < self._slice_ends:
            return answer.result  # type: ignore[return-value]
        self._awaited.add(answer)
        try:
            result = await maybe_deferred_to_future(answer)
        finally:
            self._awaited.remove(answer)
        await sleep(0)
        return result

    async def give_way(self) -> None:
        """Let the event loop turn, if it has not for a while."""

        def answer_at_once(then: Callable[[None], None]) -> None:
            then(None)

        await self.wait(answer_at_once)

    def abandon_answers(self) -> None:
        """Raise FrontierClosed in all who wait. Call when the store will answer no more."""
        self._abandoned = True
        for answer in list(self._awaited):
            if not answer.called:
                answer.errback(FrontierClosed("The crawl has closed."))

    def close(self) -> None:
        self.closed = True
        self.abandon_answers()
        self._timer.stop()


def thread_safe_caller() -> Post:
    """Return a function through which any thread can have the event loop call another."""
    if is_asyncio_available():
        return asyncio.get_event_loop().call_soon_threadsafe
    from twisted.internet import reactor

    return partial(reactor.callFromThread)


async def answer_of(ask: Callable[[Callable[[T], None]], object]) -> T:
    """Await what a function passes, now or later, to the callback that it is given."""
    answer: Deferred[T] = Deferred()
    ask(answer.callback)
    if answer.called:
        return answer.result  # type: ignore[return-value]
    return await maybe_deferred_to_future(answer)


async def sleep(seconds: float) -> None:
    def wait(then: Callable[[None], None]) -> None:
        call_later(seconds, then, None)

    await answer_of(wait)


def in_background(work: Awaitable[None]) -> None:
    """Run a coroutine and log its errors. It ends when the crawl closes, if not before."""

    async def run() -> None:
        try:
            await work
        except (FrontierClosed, StoreFailed):  # The store tells of its own troubles.
            pass
        except Exception:
            logger.exception("Error in the frontier's own work")

    deferred_from_coro(run())


async def in_thread(function: Callable[[], T]) -> T:
    if is_asyncio_available():
        return await asyncio.to_thread(function)
    return await maybe_deferred_to_future(deferToThread(function))
