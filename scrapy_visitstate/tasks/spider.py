"""The spider that runs tasks."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from ..common.logs import get_logger
from ..engine.compat.process import refuse_to_start
from ..engine.config.settings import require_our_scheduler
from ..engine.loop import in_background
from ..engine.meta import TASK
from ..engine.runtime import runtime_of
from ..exceptions import ConfigurationError, FrontierClosed
from ..frontier.shortfall import RUN_OUT
from ..signals import task_finished
from ..stores.errors import StoreFailed
from .sender import Callbacks
from .task import Task
from .wiring import TaskParts, install

if TYPE_CHECKING:
    from typing_extensions import Self

logger = get_logger(__name__)


class TaskSpider(Spider):
    """A spider that runs tasks.

    Its callbacks may yield items, requests and further tasks, and may be ``async``.
    """

    _task_dispatcher: _Dispatcher

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider._task_dispatcher = _Dispatcher(spider)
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
        """Called after a task's last page. If it is called again, ``report.is_repeat`` is true."""

    def add_task(self, task: Task) -> Task:
        """Add a task unless the crawl has it already. Either way, return it, live."""
        if not isinstance(task, Task):
            raise TypeError(f"Expected a Task, not {task!r}.")
        return self._task_dispatcher.parts.runner.add(task)

    def get_task(self, task_id: str) -> Task | None:
        """Any task of this crawl or job, finished or not."""
        self._task_dispatcher.parts.runner.require_open()
        record = self._task_dispatcher.parts.runner.registry.get(str(task_id))
        return None if record is None else record.task

    async def start(self) -> AsyncIterator[Any]:
        if not self._task_dispatcher.has_opened:
            in_background(self.crawler.engine.close_spider_async(reason="start_error"))
            return
        with suppress(FrontierClosed):  # The crawl may close before tasks() ends.
            async for output in self._task_dispatcher.pass_on(self.tasks()):
                if isinstance(output, str):
                    raise TypeError(f"tasks() must yield Task objects, as in Task({output!r}).")
                if self._task_dispatcher.is_new(output):
                    yield output


class _Dispatcher:
    """Receives the responses to the requests of tasks, and calls the spider's methods with them.

    It is apart from the spider, since Scrapy reads every property of the spider itself.
    """

    def __init__(self, spider: TaskSpider) -> None:
        self._spider = spider
        self._crawler = spider.crawler
        #: Whether the spider has opened, with its tasks installed.
        self.has_opened = False
        self._crawler.signals.connect(self._opened, signals.spider_opened)
        self._crawler.signals.connect(self._closed, signals.spider_closed)

    @cached_property
    def parts(self) -> TaskParts:
        """Install tasks on first use, since another handler of ``spider_opened`` may add one."""
        require_our_scheduler(self._crawler, "TaskSpider")
        callbacks = Callbacks(self._task_page, self._task_failure, self._task_report)
        return install(runtime_of(self._crawler), callbacks)

    async def pass_on(self, result: Any) -> AsyncIterator[Any]:
        """Add the tasks among what a callback gives, and pass on the rest."""
        result = await result if inspect.isawaitable(result) else result
        outputs: Any = result if isinstance(result, AsyncIterable) else arg_to_iter(result)
        async for output in as_async_generator(outputs):
            if isinstance(output, Task):
                await self._add(output)
            else:
                yield output

    def is_new(self, output: Any) -> bool:
        """Whether to pass on what ``tasks()`` has yielded: all but the items of an earlier run."""
        is_item = not (output is None or isinstance(output, Request))
        start_items = self.parts.start_items
        return not is_item or start_items is None or start_items.is_new(output)

    async def _add(self, task: Task) -> None:
        try:
            self._spider.add_task(task)
        except ValueError as error:
            logger.error("%r is not added. %s", task, error)
        except StoreFailed:
            await self.parts.runner.locks.wait_for_store()
            await self._add(task)
        await self.parts.runtime.driver.give_way()

    def _opened(self) -> None:
        try:
            self.parts.runner.require_open()
        except ConfigurationError as error:
            refuse_to_start(error)
            self._crawler.engine.pause()
        else:
            self.has_opened = True

    def _closed(self, reason: str) -> None:
        if not self.has_opened:
            return
        if reason in RUN_OUT:
            self.parts.journal.clear()
        if left := self.parts.runner.registry.pending:
            if self.parts.runtime.store.durable:
                outlook = "They resume with the job."
            else:
                outlook = "With no JOBDIR, they get no report."
            logger.warning("Unfinished tasks: %d. %s", left, outlook)

    # Stored requests name the three callbacks below, so these names must never change.

    async def _task_page(self, response: Response) -> AsyncIterator[Any]:
        with _unless_store_fails():
            visit = self.parts.runner.visit_for(response.request)
            if visit and (page := self.parts.pages.receive(visit, response)) is not None:
                async for output in self.pass_on(self._spider.parse_page(page, visit.record.task)):
                    yield output

    async def _task_failure(self, failure: Failure) -> AsyncIterator[Any]:
        visit = self.parts.runner.visit_for(failure.request)  # type: ignore[attr-defined]
        if not visit or failure.value is None or isinstance(failure.value, StoreFailed):
            return
        with _unless_store_fails():
            self.parts.pages.fail(visit, failure.value)
            async for output in self.pass_on(self._spider.page_failed(failure, visit.record.task)):
                yield output

    async def _task_report(self, source: Response | Failure) -> AsyncIterator[Any]:
        with _unless_store_fails():
            async for output in self._report(source.request):  # type: ignore[arg-type, union-attr]
                yield output

    async def _report(self, request: Request) -> AsyncIterator[Any]:
        registry = self.parts.runner.registry
        task_id = request.meta[TASK][0]
        if (record := registry.get(task_id)) is None or not registry.unreported.get(task_id):
            return
        if not record.is_finished:
            return  # It has been opened again, and will send another.
        record.is_repeat = self.parts.journal.begin(task_id) or record.succeeded_before is not None
        if record.has_links and not (record.task.keep_links or record.counters["failed"]):
            async for entry in registry.pages(record):
                if entry.has_links:
                    record.table.delete(f"links {entry.key}")
        await self._crawler.signals.send_catch_log_async(
            task_finished, report=record.task, spider=self._spider
        )
        async for output in self.pass_on(self._spider.task_finished(record.task)):
            yield output


def _unless_store_fails() -> AbstractContextManager[None]:
    """A read that fails is no error of the spider's, and the request will be done again."""
    return suppress(StoreFailed)
