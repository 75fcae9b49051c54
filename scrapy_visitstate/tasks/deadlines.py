"""Expires tasks on time, with one timer however many there are."""

from collections.abc import Callable
from functools import partial

from ..common.containers import NEVER, PAST
from ..engine.compat.internals import Internals
from ..engine.loop import EventLoopDriver, Timer, in_background
from ..frontier.tables import Table
from .locks import TaskLocks
from .task import TaskRecord

#: The seconds between two looks at the deadlines of tasks that other workers have added.
SHARED_INTERVAL = 2.0


class Deadlines:
    def __init__(
        self,
        driver: EventLoopDriver,
        internals: Internals,
        locks: TaskLocks,
        expire: Callable[[str], None],
    ) -> None:
        self._driver = driver
        self._locks = locks
        self._expire = expire
        store = driver.frontier.store
        self._interval = SHARED_INTERVAL if store.is_shared else NEVER
        self._clock = store.clock
        #: The deadline and the id of each task that has one, in the order of the deadlines.
        self._table = Table(store, "task deadlines")
        self._timer = Timer(store.clock, lambda: in_background(self._expire_due()))
        self._timer.set(PAST)
        internals.closing.add(self._timer.stop)

    def add(self, record: TaskRecord) -> None:
        if record.deadline is not None:
            self._table.put(_key(record), [record.deadline, record.task.id])
            self._timer.set(record.deadline)

    def remove(self, record: TaskRecord) -> None:
        if record.deadline is not None:
            self._table.delete(_key(record))

    async def _expire_due(self) -> None:
        self._timer.set(self._clock() + self._interval)
        async for key, (deadline, task_id) in self._table.items(self._driver.wait):
            if deadline > self._clock():
                self._timer.set(deadline)
                return
            self._locks.when_ours(task_id, partial(self._expire_one, key, task_id))

    def _expire_one(self, key: str, task_id: str) -> None:
        self._table.delete(key)
        self._expire(task_id)


def _key(record: TaskRecord) -> str:
    return f"{record.deadline:024.3f} {record.serial}"
