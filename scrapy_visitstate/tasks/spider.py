"""The spider that runs tasks."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress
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
from ..engine.loop import in_background, sleep
from ..engine.meta import TASK
from ..engine.runtime import runtime_of
from ..exceptions import ConfigurationError, FrontierClosed
from ..frontier.shortfall import RUN_OUT
from ..signals import task_finished
from ..stores.errors import StoreFailed
from ..workers.worker import Worker
from .locks import SharedTaskLocks, TaskLocks
from .pages import Pages
from .reconciler import Reconciler
from .repeats import ReportJournal, StartItems
from .runner import Runner
from .sender import Callbacks, Sender
from .task import Task

if TYPE_CHECKING:
    from typing_extensions import Self

logger = get_logger(__name__)


class TaskSpider(Spider):
    """Its callbacks may yield items, requests and further tasks, and may be ``async``."""

    _wiring: _Wiring

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider._wiring = _Wiring(spider)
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
        record = self._wiring.runner.registry.get(str(task_id))
        return None if record is None else record.task

    async def start(self) -> AsyncIterator[Any]:
        if self._wiring.pages is None:
            in_background(self.crawler.engine.close_spider_async(reason="start_error"))
            return
        with suppress(FrontierClosed):  # The crawl may close before tasks() ends.
            async for output in self._wiring.pass_on(self.tasks()):
                if isinstance(output, str):
                    raise TypeError(f"tasks() must yield Task objects, as in Task({output!r}).")
                if self._wiring.is_new(output):
                    yield output


class _Wiring:
    """Hooks a TaskSpider into the frontier. Scrapy reads every property of the spider itself."""

    def __init__(self, spider: TaskSpider) -> None:
        self._spider = spider
        self._crawler = spider.crawler
        #: None unless the crawl has opened.
        self.pages: Pages | None = None
        self._crawler.signals.connect(self._opened, signals.spider_opened)
        self._crawler.signals.connect(self._closed, signals.spider_closed)

    @cached_property
    def runner(self) -> Runner:
        """Made on first use, since another handler of ``spider_opened`` may add a task."""
        crawler = self._crawler
        require_our_scheduler(crawler, "TaskSpider")
        runtime = runtime_of(crawler)
        driver = self._driver = runtime.driver
        internals = runtime.internals
        callbacks = Callbacks(self._task_page, self._task_failure, self._task_report)
        runtime.storage.codec.internal_callbacks |= {each.__name__: each for each in callbacks}
        sender = Sender(crawler, driver, internals, runtime.maker, runtime.intake, callbacks)
        locks = TaskLocks()
        if (worker := runtime.find(Worker)) is not None:
            locks = SharedTaskLocks(driver, internals, runtime.downloads, worker)
        runner = runtime.add(Runner(runtime, sender, locks))
        self._reconciler = Reconciler(crawler, driver, runtime.executor, runtime.storage, runner)
        store = driver.frontier.store
        self._journal = ReportJournal(crawler, store)
        self._start_items = StartItems(crawler, store) if store.durable else None
        return runner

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
        """For what ``tasks()`` yields. The frontier itself knows which requests it has had."""
        is_item = not (output is None or isinstance(output, Request))
        return not is_item or self._start_items is None or self._start_items.is_new(output)

    async def _add(self, task: Task) -> None:
        try:
            self._spider.add_task(task)
        except ValueError as error:
            logger.error("%r is not added. %s", task, error)
        except StoreFailed:
            while (worker := runtime_of(self._crawler).find(Worker)) and worker.store.is_stale:
                await self._driver.wait(worker.store.ping)
                await sleep(0.1)
            await self._add(task)
        await self._driver.give_way()

    def _opened(self) -> None:
        try:
            runner = self.runner
        except ConfigurationError as error:
            refuse_to_start(error)
            self._crawler.engine.pause()
        else:
            runtime = runtime_of(self._crawler)
            self.pages = Pages(self._spider, runtime.internals, runtime.downloads, runner)

    def _closed(self, reason: str) -> None:
        if self.pages is not None and reason in RUN_OUT:
            self._journal.clear()
        if self.pages is not None and (left := self.runner.registry.pending):
            is_kept = self._driver.frontier.store.durable
            outlook = (
                "They resume with the job." if is_kept else "With no JOBDIR, they get no report."
            )
            logger.warning("Unfinished tasks: %d. %s", left, outlook)

    # Stored requests name the three callbacks below, so these names must never change.

    async def _task_page(self, response: Response) -> AsyncIterator[Any]:
        visit = self.runner.visit_for(response.request)
        if visit and self.pages and (page := self.pages.receive(visit, response)) is not None:
            async for output in self.pass_on(self._spider.parse_page(page, visit.record.task)):
                yield output

    async def _task_failure(self, failure: Failure) -> AsyncIterator[Any]:
        visit = self.runner.visit_for(failure.request)  # type: ignore[attr-defined]
        if visit and self.pages and failure.value is not None:
            self.pages.fail(visit, failure.value)
            async for output in self.pass_on(self._spider.page_failed(failure, visit.record.task)):
                yield output

    async def _task_report(self, source: Response | Failure) -> AsyncIterator[Any]:
        request: Request = source.request  # type: ignore[assignment, union-attr]
        registry = self.runner.registry
        task_id = request.meta[TASK][0]
        if (record := registry.get(task_id)) is None or not registry.unreported.get(task_id):
            return
        if not record.is_finished:
            return  # It has been opened again, and will send another.
        record.is_repeat = self._journal.begin(task_id) or record.succeeded_before is not None
        if record.has_links and not (record.task.keep_links or record.counters["failed"]):
            async for entry in registry.pages(record):
                if entry.has_links:
                    record.table.delete(f"links {entry.key}")
        await self._crawler.signals.send_catch_log_async(
            task_finished, report=record.task, spider=self._spider
        )
        async for output in self.pass_on(self._spider.task_finished(record.task)):
            yield output
