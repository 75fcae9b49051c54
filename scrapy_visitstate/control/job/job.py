"""A job, running or stopped, as it is seen from outside. Nothing here unpickles."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ...core.orders.catalog import Order, OrderResult
from ...core.origins import Target
from ...core.records import Record
from ...core.status.queries import QUEUED, CrawlQueries
from ...core.status.summary import SUMMARY_TABLE
from ...core.status.views import QueueSnapshot
from ...core.tables import ReadOnlyTable
from ...stores.backend import Inspector
from ..errors import CommandError

T = TypeVar("T")
Ask = Callable[[Callable[[Any], None]], object]
#: Is told how many requests have been read.
Advance = Callable[[int], None]

_POLL = 0.05
_STANDS = "The order stands, and will be carried out."


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    #: Its machine's name and its process id.
    name: str
    #: "busy", "idle", "silent" if it has missed its commits, or "gone" if its claims have run out.
    state: str
    #: Seconds since it joined, and since its last commit.
    age: float
    silence: float
    #: The workbench entries that it has claimed.
    addresses: int
    under_way: int
    fetched: int


class Job(ABC):
    """Use it for a short time: whether it runs is as it was when it was opened."""

    archive: Inspector
    meta: dict[str, Any]

    def __init__(self, place: Any) -> None:
        """Call when ``archive`` and ``meta`` are set."""
        self.name = str(place)
        self.bulletin = ReadOnlyTable(self.archive, SUMMARY_TABLE)
        self.queries = CrawlQueries(self.archive, self.wait)

    @classmethod
    @abstractmethod
    def url_sender(cls, place: Any) -> AbstractContextManager[Callable[[list[str]], None]]:
        """What puts URLs in the inbox, of a job that need not have run yet."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def in_inbox(self, table: str) -> int:
        """How many "orders" or "urls" the crawl has yet to take."""

    @abstractmethod
    def tidy_inbox(self) -> None:
        """Drop what the crawl has taken."""

    @abstractmethod
    def _give(self, order: Order, timeout: float, advance: Advance) -> OrderResult: ...

    def give(self, order: Order, timeout: float, advance: Advance) -> OrderResult:
        """Have the crawl carry it out, or if it is not running, this process.

        Return when the effects are committed.
        """
        result = self._give(order, timeout, advance)
        if "error" in result:
            raise CommandError(result["error"])
        return result

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What the crawl last said of itself."""
        return dict(self.bulletin.get("summary", {}))

    @cached_property
    def workers(self) -> list[WorkerStatus]:
        return []

    async def wait(self, ask: Ask) -> Any:
        return await at_once(ask)

    def queues(self, target: Target) -> list[QueueSnapshot]:
        return complete(self.queries.queues(target))

    def known_queues(self, target: Target) -> list[QueueSnapshot]:
        if not (queues := self.queues(target)):
            others = ", ".join(queue.origin for queue in self.queues(Target(target.host)))
            hint = f" It has {others}." if others else ""
            raise CommandError(f"The job has had nothing for {name_of(target)}.{hint}")
        return queues

    def batches(self, scope: Target | None) -> Iterator[list[Record]]:
        """The requests that are queued or under way."""
        for target in each(self.queries.targets(scope)):
            yield from each(self.queries.batches(target, QUEUED))


def await_result(
    read: Callable[[], OrderResult | None], step_in: Callable[[], None], timeout: float
) -> OrderResult:
    """For an order in an inbox. ``step_in`` carries the inbox out if no crawl is there to."""
    deadline = time.monotonic() + timeout
    try:
        while (result := read()) is None:
            if time.monotonic() > deadline:
                raise CommandError(f"The crawl has not answered in {timeout:g} s. {_STANDS}")
            step_in()
            time.sleep(_POLL)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_STANDS) from None
    return result


def name_of(target: Target) -> str:
    return target.origin or target.host


async def at_once(ask: Ask) -> Any:
    answers: list[Any] = []
    ask(answers.append)
    return answers[0]


def complete(work: Awaitable[T]) -> T:
    """Run a coroutine of the core on a store that answers at once, which needs no event loop."""
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("The store has not answered at once.")


def each(items: AsyncIterator[T]) -> Iterator[T]:
    while True:
        try:
            yield complete(anext(items))
        except StopAsyncIteration:
            return
