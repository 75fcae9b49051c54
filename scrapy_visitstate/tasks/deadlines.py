"""Expires tasks on time, with one timer however many there are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from scrapy.utils.asyncio import CallLaterResult, call_later

from ..core.containers import NEVER
from ..core.tables import JsonTable
from ..crawl.builder import Assembly
from .background import in_background
from .locks import TaskLocks
from .record import TaskRecord

#: The seconds between two looks at the deadlines of tasks that other workers have added.
SHARED_INTERVAL = 2.0


class Deadlines:
    def __init__(self, parts: Assembly, custody: TaskLocks, expire: Callable[[str], None]) -> None:
        self._custody = custody
        self._interval = SHARED_INTERVAL if parts.frontier.store.is_shared else NEVER
        self._driver = parts.driver
        self._clock = parts.frontier.store.clock
        #: The deadline and the id of each task that has one, in the order of the deadlines.
        self._book = JsonTable(parts.frontier.store, "task deadlines")
        self._expire = expire
        self._timer: CallLaterResult | None = None
        self._due = NEVER
        self._wake_at(self._clock())
        parts.internals.on_closing(lambda: self._wake_at(-NEVER))

    def add(self, ledger: TaskRecord) -> None:
        if ledger.deadline is not None:
            self._book.put(_key(ledger), [ledger.deadline, ledger.task.id])
            self._wake_at(ledger.deadline)

    def remove(self, ledger: TaskRecord) -> None:
        if ledger.deadline is not None:
            self._book.delete(_key(ledger))

    def _wake_at(self, due: float) -> None:
        """Nothing is earlier than minus infinity, so that turns the timer off for good."""
        if due < self._due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._due = None, due
            if due > -NEVER:
                self._timer = call_later(max(0.0, due - self._clock()), self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._due = None, NEVER
        self._wake_at(self._clock() + self._interval)
        in_background(self._expire_due())

    async def _expire_due(self) -> None:
        async for key, (deadline, task_id) in self._book.items(self._driver.wait):
            if deadline > self._clock():
                self._wake_at(deadline)
                return
            self._custody.when_ours(task_id, partial(self._expire_one, key, task_id))

    def _expire_one(self, key: str, task_id: str) -> None:
        self._book.delete(key)
        self._expire(task_id)


def _key(ledger: TaskRecord) -> str:
    return f"{ledger.deadline:024.3f} {ledger.serial}"
