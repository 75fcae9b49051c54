"""The spider that runs tasks."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from .. import signals
from ..crawl.runtime import parts_of
from ..exceptions import FrontierClosed
from .background import each_page, give_way, in_background
from .sender import MARK
from .task import Task
from .wiring import Wiring

if TYPE_CHECKING:
    from typing_extensions import Self

logger = logging.getLogger(__name__)


class TaskSpider(Spider):
    """Its callbacks may yield items, requests and further tasks, and may be ``async``."""

    _wiring: Wiring

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider._wiring = Wiring(spider)
        return spider

    def tasks(self) -> Iterable[Task] | AsyncIterable[Task]:
        """The tasks to begin with. By default, one for each of ``start_urls``."""
        return map(Task, self.start_urls)

    def parse_page(self, response: Response, task: Task) -> Any:
        """Called for each page of each task. Its links are followed afterwards."""

    def page_failed(self, failure: Failure, task: Task) -> Any:
        """Called for each URL that ends in an error, as an errback is."""
        url = failure.request.url  # type: ignore[attr-defined]
        logger.info("%r did not get %s: %r", task, url, failure.value)

    def task_finished(self, report: Task) -> Any:
        """Called once for each task, after its last page."""

    def add_task(self, task: Task) -> Task:
        """Add a task unless the crawl has it already. Either way, return it, live."""
        if not isinstance(task, Task):
            raise TypeError(f"Expected a Task, not {task!r}.")
        return self._wiring.runner.add(task)

    def get_task(self, task_id: str) -> Task | None:
        """Any task of this crawl or job, finished or not."""
        self._wiring.runner.require_open()
        ledger = self._wiring.runner.roll.get(str(task_id))
        return None if ledger is None else ledger.task

    async def start(self) -> AsyncIterator[Any]:
        if not self._wiring.has_opened:
            in_background(self.crawler.engine.close_spider_async(reason="start_error"))
            return
        with suppress(FrontierClosed):  # The crawl may close before tasks() ends.
            async for output in self._pass_on(self.tasks()):
                if isinstance(output, str):
                    raise TypeError(f"tasks() must yield Task objects, as in Task({output!r}).")
                yield output

    # Stored requests name the three methods below, so these names must never change.

    async def _task_page(self, response: Response) -> AsyncIterator[Any]:
        visit = self._wiring.runner.visit_for(response.request)
        if visit is not None and (page := self._wiring.pages.receive(visit, response)) is not None:
            async for output in self._pass_on(self.parse_page(page, visit.ledger.task)):
                yield output

    async def _task_failure(self, failure: Failure) -> AsyncIterator[Any]:
        visit = self._wiring.runner.visit_for(failure.request)  # type: ignore[attr-defined]
        if visit is not None and failure.value is not None:
            self._wiring.pages.fail(visit, failure.value)
            async for output in self._pass_on(self.page_failed(failure, visit.ledger.task)):
                yield output

    async def _task_report(self, source: Response | Failure) -> AsyncIterator[Any]:
        request: Request = source.request  # type: ignore[assignment, union-attr]
        roll, task_id = self._wiring.runner.roll, request.meta[MARK][0]
        if (ledger := roll.get(task_id)) is None or not roll.unreported.get(task_id):
            return
        if ledger.has_links:
            async for entry in each_page(ledger, parts_of(self.crawler).driver):
                if entry.has_links:
                    ledger.book.delete(f"links {entry.key}")
        await self.crawler.signals.send_catch_log_async(
            signals.task_finished, report=ledger.task, spider=self
        )
        async for output in self._pass_on(self.task_finished(ledger.task)):
            yield output

    async def _pass_on(self, result: Any) -> AsyncIterator[Any]:
        """Add the tasks among what a callback gives, and pass on the rest."""
        async for output in _each(await result if inspect.isawaitable(result) else result):
            if not isinstance(output, Task):
                yield output
                continue
            try:
                self.add_task(output)
            except ValueError as error:
                logger.error("%r is not added. %s", output, error)
            await give_way(parts_of(self.crawler).driver)


async def _each(result: Any) -> AsyncIterator[Any]:
    if isinstance(result, AsyncIterable):
        async for output in result:
            yield output
    else:
        for output in arg_to_iter(result):
            yield output
