"""Long work that shares the event loop with the crawl."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import islice

from scrapy.utils.defer import deferred_from_coro

from ..crawl.loop import EventLoopDriver
from ..exceptions import FrontierClosed
from .record import TaskPage, TaskRecord

logger = logging.getLogger(__name__)

_BATCH = 200


def in_background(work: Awaitable[None]) -> None:
    """It ends when the crawl closes, if not before."""

    async def run() -> None:
        try:
            await work
        except FrontierClosed:
            pass
        except Exception:
            logger.exception("Error in the upkeep of tasks")

    deferred_from_coro(run())


async def give_way(driver: EventLoopDriver) -> None:
    """Let the event loop turn, if it has not for a while."""

    def answer_at_once(then: Callable[[None], None]) -> None:
        then(None)

    await driver.wait(answer_at_once)


async def each_page(ledger: TaskRecord, driver: EventLoopDriver) -> AsyncIterator[TaskPage]:
    pages = ledger.pages()
    while True:
        await give_way(driver)
        if driver.closed or not (batch := list(islice(pages, _BATCH))):
            return
        for entry in batch:
            yield entry
