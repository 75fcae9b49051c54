"""Keeps the queues and the tasks in agreement, whichever of them is changed."""

from functools import partial
from typing import NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.asyncio import call_later

from ..common.origins import Target, target_of_url
from ..engine.loop import EventLoopDriver, in_background
from ..engine.meta import TASK
from ..engine.storage import Storage
from ..frontier.events import Removed
from ..frontier.orders.executor import OrderExecutor
from ..frontier.records import Place, Record
from ..frontier.status.snapshots import QUEUED
from .entry import PageOutcome
from .progress import TaskState
from .runner import Runner
from .sender import is_for_page
from .task import TaskRecord

#: How many tasks an audit mends at a time, and for how many hosts it keeps what is queued.
_BATCH = 1000


class _Loss(NamedTuple):
    record: TaskRecord
    #: Those of its open pages that have no request.
    keys: list[str]
    #: How far the task had come when that was found.
    progress: object


class Reconciler:
    def __init__(
        self,
        crawler: Crawler,
        driver: EventLoopDriver,
        executor: OrderExecutor,
        storage: Storage,
        runner: Runner,
    ) -> None:
        self._driver = driver
        self._executor = executor
        self._storage = storage
        self._runner = runner
        self._stopped: list[str] = []
        self._is_sweeping = False
        self._is_auditing = False
        #: The runner's count of changes when an audit last found nothing to mend.
        self._audited = -1
        runner.stopped.add(self._sweep_soon)
        runner.drained.add(self._finish_soon)
        self._checking: set[str] = set()
        driver.on(Removed, self._removed)
        crawler.signals.connect(self._idle, signals.spider_idle)

    def _sweep_soon(self, record: TaskRecord) -> None:
        """Delete a stopped task's requests soon. One that gets out before then is refused."""
        self._stopped.append(record.task.id)
        if not self._is_sweeping:
            self._is_sweeping = True
            call_later(0, lambda: in_background(self._sweep()))

    async def _sweep(self) -> None:
        """Delete the stopped tasks' requests together, so that a shared host is read once."""
        try:
            while self._stopped and not self._driver.closed:
                stopped = set(self._stopped)
                self._stopped = []
                hosts: set[str] = set()
                for task_id in stopped:
                    hosts.update((await self._pages(task_id, PageOutcome.OPEN)).values())
                for host in hosts:
                    await self._delete(host, stopped)
        finally:
            self._is_sweeping = False

    async def _delete(self, host: str, tasks: set[str]) -> None:
        await self._executor.remove(Target(host), lambda record: self._mark(record)[0] in tasks)

    def _finish_soon(self, record: TaskRecord) -> None:
        if record.task.id not in self._checking:
            self._checking.add(record.task.id)
            call_later(0, lambda: in_background(self._finish_unless_queued(record)))

    async def _finish_unless_queued(self, record: TaskRecord) -> None:
        """Finish a reopened task once none of its retries is queued, so that it reports once."""
        runner = self._runner
        progress = None

        def finish() -> None:
            if _progress(record) == progress and not (record.is_finished or record.busy):
                with runner.changing(record):
                    runner.finish(record)

        try:
            while progress != _progress(record) and not (record.open or self._driver.closed):
                progress = _progress(record)
                if not await self._has_queued(record):
                    runner.locks.when_ours(record.task.id, finish)
        finally:
            self._checking.remove(record.task.id)
            self._driver.wake_engine()

    async def _has_queued(self, task: TaskRecord) -> bool:
        for host in set((await self._pages(task.task.id, PageOutcome.FAILED)).values()):
            async for batch in self._executor.queries.batches(Target(host), QUEUED):
                if any(self._mark(record)[0] == task.task.id for record in batch):
                    return True
        return False

    def _removed(self, event: Removed) -> None:
        if event.ending.kept_in is not None:
            return  # They are set aside, and their tasks wait for them.
        for request in filter(None, map(self._storage.peek, filter(is_for_page, event.records))):
            self._runner.locks.when_ours(request.meta[TASK][0], partial(self._cancel, request))

    def _cancel(self, request: Request) -> None:
        if (found := self._runner.open_entry(request)) is not None:
            record, entry = found
            with self._runner.changing(record):
                record.end(entry, PageOutcome.CANCELLED)

    def _idle(self) -> None:
        """Audit the tasks before closing, since an edit of a stopped job may drop requests."""
        if self._checking:
            raise DontCloseSpider
        if self._runner.registry.pending and self._audited != self._runner.changes:
            if not self._is_auditing:
                self._is_auditing = True
                in_background(self._audit())
            raise DontCloseSpider

    async def _audit(self) -> None:
        runner, changes = self._runner, self._runner.changes
        try:
            lost = await self._find_lost()
            if runner.changes == changes:  # Or else what was found may be out of date.
                self._audited = changes
                for loss in lost:
                    runner.locks.when_ours(loss.record.task.id, partial(self._mend, *loss))
        except Exception:
            self._audited = runner.changes
            raise
        finally:
            self._is_auditing = False
            self._driver.wake_engine()

    async def _find_lost(self) -> list[_Loss]:
        registry = self._runner.registry
        lost = []
        held: dict[str, set[tuple[str, str]]] = {}
        async for task_id, _ in registry.unreported.items(self._driver.wait):
            record = registry.get(task_id)
            assert record is not None
            keys = []
            progress = _progress(record)
            for key, host in (await self._pages(task_id, PageOutcome.OPEN)).items():
                if host not in held:
                    held = {} if len(held) > _BATCH else held
                    held[host] = await self._held_at(host)
                if (task_id, key) not in held[host]:
                    keys.append(key)
            is_over = not record.open and not await self._has_queued(record)
            if keys or is_over or not record.goes_on:
                lost.append(_Loss(record, keys, progress))
                if len(lost) == _BATCH:
                    break
        return lost

    def _mend(self, record: TaskRecord, keys: list[str], progress: object) -> None:
        if _progress(record) != progress:
            return  # Another worker has got on with it.
        with self._runner.changing(record):
            if record.state is TaskState.FINISHED:
                self._runner.sender.send_report(record.task.id)
                return
            for entry in filter(None, map(record.get, keys)):
                record.end(entry, PageOutcome.CANCELLED)

    async def _pages(self, task_id: str, outcome: PageOutcome) -> dict[str, str]:
        """Return the host of each of the task's pages that has this outcome, by the page's key."""
        record = self._runner.registry.get(task_id)
        assert record is not None
        return {
            entry.key: target_of_url(entry.url).host
            async for entry in self._runner.registry.pages(record)
            if entry.outcome is outcome
        }

    async def _held_at(self, host: str) -> set[tuple[str, str]]:
        batches = self._executor.queries.batches(Target(host), Place)
        return {self._mark(record) async for batch in batches for record in batch}

    def _mark(self, record: Record) -> tuple[str, str]:
        request = self._storage.peek(record) if is_for_page(record) else None
        task_id, key = request.meta.get(TASK, ("", "")) if request else ("", "")
        return task_id, key


def _progress(record: TaskRecord) -> object:
    return record.state, record.entries, *record.counters.values()
