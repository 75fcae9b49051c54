"""Handles a callback's output as Scrapy does, but starts only the tasks that it needs.

Scrapy starts CONCURRENT_ITEMS tasks for every response: a third of a light crawl's time.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.core.scraper import Scraper
from scrapy.crawler import Crawler
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import aiter_errback

from ...common.logs import get_logger
from .shortcuts import uses_only

logger = get_logger(__name__)

_OF_HANDLING = """
    is_asyncio_available isinstance AsyncIterator aiter_errback handle_spider_error iter_errback
    _parallel_asyncio concurrent_items _process_spidermw_output_async maybe_deferred_to_future
    parallel_async _process_spidermw_output parallel
"""


def start_tasks_on_demand(crawler: Crawler) -> None:
    scraper: Any = crawler.engine.scraper
    is_stock = type(scraper) is Scraper and "handle_spider_output_async" not in vars(scraper)
    is_known = (
        is_stock
        and uses_only(getattr(scraper, "handle_spider_output_async", None), _OF_HANDLING)
        and all(hasattr(scraper, name) for name in ("handle_spider_error", "concurrent_items"))
    )
    if not (is_known and is_asyncio_available()):
        return

    async def handle(result: Any, request: Request, response: Any) -> None:
        outputs = result if isinstance(result, AsyncIterator) else as_async_generator(result)
        process = partial(scraper._process_spidermw_output_async, response=response)
        pool = OutputPool(process, scraper.concurrent_items)
        await pool.run(aiter_errback(outputs, scraper.handle_spider_error, request, response))

    scraper.handle_spider_output_async = handle


class OutputPool:
    """Handles outputs concurrently. As in Scrapy, the callback runs ahead by twice the size."""

    def __init__(self, process: Callable[[Any], Awaitable[None]], size: int) -> None:
        self._process = process
        self._size = max(1, size)
        self._waiting: deque[Any] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        #: How many of the tasks have yet to start.
        self._starting = 0
        self._room: asyncio.Future[None] | None = None

    async def run(self, outputs: AsyncIterator[Any]) -> None:
        async for output in outputs:
            if len(self._waiting) >= 2 * self._size:
                self._room = asyncio.get_running_loop().create_future()
                await self._room
            self._waiting.append(output)
            if not (self._starting and isinstance(output, Request)):  # A request never waits.
                self._add_task()
        while self._tasks:
            await next(iter(self._tasks))

    def _add_task(self) -> None:
        if self._waiting and len(self._tasks) < self._size:
            self._starting += 1
            self._tasks.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        self._starting -= 1
        try:
            while self._waiting:
                output = self._waiting.popleft()
                if self._room is not None and not self._room.done():
                    self._room.set_result(None)
                if not (self._starting or isinstance(output, Request)):
                    self._add_task()  # An item may wait, and must not hold up what follows it.
                try:
                    await self._process(output)
                except asyncio.CancelledError:
                    # A pipeline's own. Passed on, it would keep the response open for ever.
                    logger.exception("The handling of a callback's output was cancelled")
                except Exception:
                    logger.exception("Error while handling a callback's output")
        finally:
            self._tasks.discard(asyncio.current_task())


def carry_to_outputs(crawler: Crawler, variable: ContextVar[Any]) -> None:
    """Keep a context variable set while a callback's outputs are handled.

    Without asyncio, Twisted's cooperator takes them outside of the callback's context.
    """
    if is_asyncio_available():
        return
    scraper: Any = crawler.engine.scraper
    handle, process = scraper.handle_spider_output_async, scraper._process_spidermw_output_async
    values: dict[int, Any] = {}

    async def in_context(outputs: AsyncIterator[Any], value: Any) -> AsyncIterator[Any]:
        variable.set(value)
        async for output in outputs:
            yield output
            variable.set(value)

    async def handle_all(result: Any, request: Request, response: Any) -> None:
        values[id(response)] = variable.get()
        try:
            await handle(in_context(as_async_generator(result), variable.get()), request, response)
        finally:
            del values[id(response)]

    async def process_one(output: Any, response: Any) -> None:
        variable.set(values.get(id(response)))
        await process(output, response)

    scraper.handle_spider_output_async = handle_all
    scraper._process_spidermw_output_async = process_one
