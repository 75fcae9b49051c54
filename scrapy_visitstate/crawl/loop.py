"""Runs the frontier on the event loop, with one timer and no polling."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from scrapy.utils.asyncio import CallLaterResult, call_later, is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..core.containers import NEVER, PAST
from ..core.frontier import Frontier
from ..exceptions import FrontierClosed

T = TypeVar("T")

#: Long work lets the event loop turn after this many seconds.
TIME_SLICE = 0.02


class EventLoopDriver:
    """Call ``sync`` after any change to the frontier that may make something due sooner."""

    def __init__(self, frontier: Frontier, wake_engine: Callable[[], None]) -> None:
        self.frontier = frontier
        self.wake_engine = wake_engine
        self._handlers: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)
        self._timer: CallLaterResult | None = None
        self._timer_due = NEVER
        self._dispatching = False
        self._closed = self._abandoned = False
        self._awaited: set[Deferred[Any]] = set()
        self._slice_ends = 0.0

    @property
    def closed(self) -> bool:
        return self._closed

    def on(self, event_type: type[T], handler: Callable[[T], object]) -> None:
        self._handlers[event_type].append(handler)

    def sync(self) -> None:
        if self._closed or self._dispatching:
            return
        frontier = self.frontier
        now = frontier.advance()
        while frontier.events:
            self.dispatch()
            now = frontier.advance()
        due = frontier.next_due()
        if due <= now:
            # If the engine is full, it asks by itself as soon as it has room.
            self.wake_engine()
            due = NEVER
        due = min(due, frontier.next_event())
        if due < self._timer_due:
            self._cancel_timer()
            self._timer_due = due
            self._timer = call_later(max(0.0, due - now), self._on_timer)

    def attend(self) -> None:
        """Like ``sync``, for a change that the engine has had no part in."""
        self.sync()
        if not self._closed and not self.frontier.has_work():
            self.wake_engine()  # So that it finds itself idle.

    def dispatch(self) -> None:
        if self._dispatching:
            return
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
        self._attend_soon()
        if answer.called and time.monotonic() < self._slice_ends:
            return answer.result  # type: ignore[return-value]
        self._awaited.add(answer)
        try:
            result = await maybe_deferred_to_future(answer)
        finally:
            self._awaited.remove(answer)
        await sleep(0)
        return result

    def abandon_answers(self) -> None:
        """Call when the store will answer no more."""
        self._abandoned = True
        for answer in list(self._awaited):
            if not answer.called:
                answer.errback(FrontierClosed("The crawl has closed."))

    def close(self) -> None:
        self._closed = True
        self.abandon_answers()
        self._cancel_timer()

    def _attend_soon(self) -> None:
        if self._timer_due > PAST:  # So the event loop has turned since the last call.
            self._slice_ends = time.monotonic() + TIME_SLICE
            self._cancel_timer()
            self._timer, self._timer_due = call_later(0, self._on_timer), PAST

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, NEVER
        self.attend()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


def thread_safe_caller() -> Callable[[Callable[[], None]], object]:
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
