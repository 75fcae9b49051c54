"""Keeps the queues and the tasks in agreement, whichever of them is changed."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.asyncio import call_later

from ..core.events import Removed
from ..core.origins import Target, target_of_url
from ..core.records import Place, Record
from ..core.status.tasks import TaskState
from ..crawl.builder import Assembly
from .background import each_page, in_background
from .record import PageOutcome, TaskRecord
from .sender import MARK, is_for_page

if TYPE_CHECKING:
    from .runner import Runner

#: How many tasks an audit mends at a time, and for how many hosts it keeps what is queued.
_BATCH = 1000


class _Loss(NamedTuple):
    ledger: TaskRecord
    #: Those of its open pages that have no request.
    keys: list[str]
    #: How far the task had come when that was found.
    progress: object


class Reconciler:
    def __init__(self, crawler: Crawler, parts: Assembly, runner: Runner) -> None:
        self._parts = parts
        self._runner = runner
        self._stopped: list[str] = []
        self._is_sweeping = self._is_auditing = False
        #: The runner's count of changes when an audit last found nothing to mend.
        self._audited = -1
        parts.driver.on(Removed, self._removed)
        crawler.signals.connect(self._idle, signals.spider_idle)

    def sweep(self, ledger: TaskRecord) -> None:
        """Delete a stopped task's requests soon. One that gets out before then is refused."""
        self._stopped.append(ledger.task.id)
        if not self._is_sweeping:
            self._is_sweeping = True
            call_later(0, lambda: in_background(self._sweep()))

    async def _sweep(self) -> None:
        """Many tasks at a time, so that a host that they share is read once."""
        try:
            while self._stopped and not self._parts.driver.closed:
                stopped, self._stopped = set(self._stopped), []
                hosts: set[str] = set()
                for task_id in stopped:
                    hosts.update((await self._open_pages(task_id)).values())
                for host in hosts:
                    await self._delete(host, stopped)
        finally:
            self._is_sweeping = False

    async def _delete(self, host: str, tasks: set[str]) -> None:
        await self._parts.desk.remove(Target(host), lambda record: self._mark(record)[0] in tasks)

    def _removed(self, event: Removed) -> None:
        if event.fate.shelf is not None:
            return  # They are set aside, and their tasks wait for them.
        for record in filter(is_for_page, event.records):
            request = self._parts.storage.peek(record)
            if request is not None and self._runner.open_entry(request) is not None:
                task_id = request.meta[MARK][0]
                self._runner.custody.when_ours(task_id, partial(self._cancel, request))

    def _cancel(self, request: Request) -> None:
        if (found := self._runner.open_entry(request)) is not None:
            ledger, entry = found
            with self._runner.changing(ledger):
                ledger.end(entry, PageOutcome.CANCELLED)

    def _idle(self) -> None:
        """Requests can go with no word, as when a stopped job is edited. Look before closing."""
        if self._runner.roll.pending and self._audited != self._runner.changes:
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
                    runner.custody.when_ours(loss.ledger.task.id, partial(self._mend, *loss))
        except Exception:
            self._audited = runner.changes
            raise
        finally:
            self._is_auditing = False
            self._parts.driver.wake_engine()

    async def _find_lost(self) -> list[_Loss]:
        roll, lost = self._runner.roll, []
        held: dict[str, set[tuple[str, str]]] = {}
        async for task_id, _ in roll.unreported.items(self._parts.driver.wait):
            ledger = roll.get(task_id)
            assert ledger is not None
            keys, progress = [], _progress(ledger)
            for key, host in (await self._open_pages(task_id)).items():
                if host not in held:
                    held = {} if len(held) > _BATCH else held
                    held[host] = await self._held_at(host)
                if (task_id, key) not in held[host]:
                    keys.append(key)
            if keys or ledger.stop_reason is not None or ledger.state is TaskState.FINISHED:
                lost.append(_Loss(ledger, keys, progress))
                if len(lost) == _BATCH:
                    break
        return lost

    def _mend(self, ledger: TaskRecord, keys: list[str], progress: object) -> None:
        if _progress(ledger) != progress:
            return  # Another worker has got on with it.
        with self._runner.changing(ledger):
            if ledger.state is TaskState.FINISHED:
                self._runner.sender.send_report(ledger.task.id)
                return
            for entry in filter(None, map(ledger.get, keys)):
                ledger.end(entry, PageOutcome.CANCELLED)

    async def _open_pages(self, task_id: str) -> dict[str, str]:
        """The host of each, by its key."""
        ledger = self._runner.roll.get(task_id)
        assert ledger is not None
        return {
            entry.key: target_of_url(entry.url).host
            async for entry in each_page(ledger, self._parts.driver)
            if entry.outcome is PageOutcome.OPEN
        }

    async def _held_at(self, host: str) -> set[tuple[str, str]]:
        batches = self._parts.desk.queries.batches(Target(host), Place)
        return {self._mark(record) async for batch in batches for record in batch}

    def _mark(self, record: Record) -> tuple[str, str]:
        request = self._parts.storage.peek(record) if is_for_page(record) else None
        task_id, key = request.meta.get(MARK, ("", "")) if request else ("", "")
        return task_id, key


def _progress(ledger: TaskRecord) -> object:
    return ledger.state, ledger.entries, *ledger.counters.values()
