"""The crawl's tasks: all of them in the store, and those in use in memory too."""

import json
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from scrapy import Spider

from ..common.logs import get_logger
from ..common.text import digest_of
from ..engine.loop import EventLoopDriver
from ..exceptions import ConfigurationError, FrontierClosed
from ..frontier.records import TASK_IDS, seen_key
from ..frontier.tables import Table
from . import chains, options
from .chains import CHAINS, Step
from .entry import TaskPage
from .locks import TaskLocks
from .progress import COUNTER, TASKS, TaskState
from .task import Task, TaskRecord

logger = get_logger(__name__)

#: How many unfinished tasks stay in memory though none of their pages is under way.
RECENT = 1000
_BATCH = 200
_DEFAULTS = Task("localhost")


class _TaskTable(Table):
    """A task's table. It raises FrontierClosed if the user keeps the task beyond the crawl."""

    def __init__(self, driver: EventLoopDriver, name: str) -> None:
        super().__init__(driver.frontier.store, name)
        self._driver = driver

    def get(self, key: str, default: Any = None) -> Any:
        if self._driver.closed and self._store.durable:
            raise FrontierClosed("The crawl has closed, and so has the store with its results.")
        return super().get(key, default)


class TaskRegistry:
    def __init__(
        self,
        spider: Spider,
        driver: EventLoopDriver,
        locks: TaskLocks,
        key_of: Callable[..., str],
        stop: Callable[[TaskRecord, str], None],
        add_url: Callable[[TaskRecord, str], None],
    ) -> None:
        self._spider = spider
        self._driver = driver
        self._locks = locks
        self._key_of = key_of
        self._stop = stop
        self._add_url = add_url
        self._store = store = driver.frontier.store
        locks.gained.add(self._gained)
        self._tasks = Table(store, TASKS)
        self._functions = Table(store, "task functions")
        #: What ``TaskRecord.given`` has become for the tasks that a later run was given again.
        self._given_again = Table(store, "tasks given again")
        #: The ids of the tasks for which ``task_finished`` has yet to run.
        self.unreported = Table(store, "unreported tasks")
        #: A task has one record at a time, for as long as anyone holds it.
        self._live: WeakValueDictionary[str, TaskRecord] = WeakValueDictionary()
        self._recent: OrderedDict[str, TaskRecord] = OrderedDict()
        #: Without a store on disk functions need no names, so their tasks must stay in memory.
        self._pinned: dict[str, TaskRecord] = {}
        self._names: list[str] = self._functions.get("", []) if self.pending else []

    @property
    def pending(self) -> int:
        """The number of unreported tasks."""
        return self._store.counters[f"{COUNTER}unreported"]

    def check_functions(self) -> None:
        for name in self._names:
            try:
                chains.find(name, self._spider)
            except LookupError as error:
                raise ConfigurationError(
                    f"The stored tasks use the classifier or filter {name}, which is gone "
                    f"({error}). Bring the name back to resume them."
                ) from None

    def get(self, task_id: str) -> TaskRecord | None:
        record = self._live.get(task_id)
        if record is None and (row := self._tasks.get(task_id)) is not None:
            record = self._load(task_id, row)
        elif record is not None and not self._locks.is_ours(task_id):
            self._refresh(record)
        return record

    async def pages(self, record: TaskRecord) -> AsyncIterator[TaskPage]:
        """Like ``record.pages``, and lets the event loop turn now and then."""
        for number, entry in enumerate(record.pages()):
            yield entry
            if number % _BATCH == 0:
                await self._driver.give_way()

    @contextmanager
    def admitting(self, task: Task) -> Iterator[TaskRecord | None]:
        """Yield the task's record if it is new. If another worker is first, the block is void."""
        if task._record is not None:
            if self._live.get(task.id) is not task._record:
                raise ValueError(f"{task!r} belongs to another crawl.")
            yield None
            return
        chosen = {
            name: options.as_json(value)
            for name in options.PARSERS
            if name not in ("url", "id") and (value := getattr(task, name)) != vars(_DEFAULTS)[name]
        }
        names = self._names_of(task)
        given = [self._store.run, digest_of(json.dumps([task.url, chosen, names]))]
        task_id, known = self._identify(task, given)
        if known is not None:
            vars(task).update(vars(known.task))  # So that the caller's object is live too.
            yield None
            return
        task.id = task_id
        lifetime = chosen.get("expires_after")
        serial = self._store.new_id()
        deadline = lifetime and self._store.clock() + lifetime
        record = self._bind(
            task,
            {
                "serial": serial,
                "url": task.url,
                "root": task.url,
                "options": chosen,
                "given": given,
                "deadline": deadline,
            },
        )
        with self._store.provided_new(seen_key(task_id.encode(), TASK_IDS)):
            for name in names:
                self._set_chain(record, name, vars(task)[name].steps)
            self.unreported.put(task_id, True)
            self._count(waiting=1, unreported=1)
            yield record

    def save(self, record: TaskRecord) -> None:
        self._tasks.put(record.task.id, record.to_row())
        self._keep(record)

    def move(self, record: TaskRecord, state: TaskState) -> None:
        is_stopped = state is TaskState.FINISHED and record.stop_reason is not None
        self._count(**{record.state.value: -1, state.value: 1}, stopped=1 if is_stopped else 0)
        record.state = state

    def reported(self, task_id: str) -> None:
        record = self.get(task_id)
        if record is not None and not record.is_finished:
            return  # It has been opened again meanwhile.
        if self.unreported.get(task_id):
            self.unreported.delete(task_id)
            self._count(unreported=-1)
        self._recent.pop(task_id, None)
        if record is None or not record.counters["failed"]:  # Or it may be retried.
            self._pinned.pop(task_id, None)

    def reopen(self, record: TaskRecord) -> None:
        task = record.task
        record.succeeded_before = record.succeeded
        if self.unreported.get(task.id):
            record.succeeded_before = -1  # A report is owed, whatever comes of this.
        else:
            self.unreported.put(task.id, True)
            self._count(unreported=1)
        for chain, names in record.chains.items():
            vars(task)[chain].steps = tuple(chains.find(name, self._spider) for name in names)
        if record.stop_reason is not None:
            self._count(stopped=-1)
        record.stop_reason = record.ended_at = None
        self.move(record, TaskState.RUNNING)

    def _keep(self, record: TaskRecord) -> None:
        if record.state is not TaskState.FINISHED:
            self._recent[record.task.id] = record
            self._recent.move_to_end(record.task.id)
            if len(self._recent) > RECENT:
                self._recent.popitem(last=False)

    def _identify(self, task: Task, given: list[Any]) -> tuple[str, TaskRecord | None]:
        """Return the task's id, and its record if the crawl has it already.

        A task that an earlier run was given is the same task, even if its options differ.
        """
        name = task.url or "(no URL)"
        for number in count(1):
            task_id = task.id or (name if number == 1 else f"{name} ({number})")
            known = self.get(task_id)
            if known is None or (last := self._given_again.get(task_id, known.given)) == given:
                break
            if last[0] != given[0]:
                self._given_again.put(task_id, given)
                break
            if task.id:
                logger.warning("Another task has the id %r, so this one is not added.", task_id)
                break
        return task_id, known

    def _load(self, task_id: str, row: dict[str, Any]) -> TaskRecord:
        return self._bind(self._task_of(task_id, row), row)

    def _gained(self, task_id: str) -> None:
        if (record := self._live.get(task_id)) is not None:
            self._refresh(record)
        elif (record := self.get(task_id)) is not None:
            self._keep(record)

    def _refresh(self, record: TaskRecord) -> None:
        """Take over what other workers have made of the task."""
        task = record.task
        if (row := self._tasks.get(task.id)) is None:
            return
        if (row["serial"], row["chains"]) != (record.serial, record.chains):
            stored = vars(self._task_of(task.id, row))
            vars(task).update({name: stored[name] for name in options.PARSERS})
            for name in CHAINS:
                vars(task)[name].steps = stored[name].steps
            record.table.name = f"task {row['serial']}"
        vars(record).update(row, state=TaskState(row["state"]))

    def _task_of(self, task_id: str, row: dict[str, Any]) -> Task:
        row["state"] = TaskState(row["state"])
        task = Task(row["url"], id=task_id, **row["options"])
        if self.unreported.get(task_id):
            for chain, names in row["chains"].items():
                setattr(task, chain, [chains.find(name, self._spider) for name in names])
        return task

    def _bind(self, task: Task, row: dict[str, Any]) -> TaskRecord:
        table = _TaskTable(self._driver, f"task {row['serial']}")
        record = self._live[task.id] = TaskRecord(task, table, partial(self._key_of, task), **row)
        record.stop = partial(self._stop, record)
        record.add_url = partial(self._add_url, record)
        for name in CHAINS:
            vars(task)[name].on_change = partial(self._chain_changed, record, name)
        task._record = record
        return record

    def _names_of(self, task: Task) -> dict[str, list[str]]:
        """Name each chain's functions. In memory, the names only tell one task from another."""
        name = partial(chains.name_of, spider=self._spider) if self._store.durable else repr
        return {chain: [*map(name, steps)] for chain in CHAINS if (steps := vars(task)[chain])}

    def _chain_changed(self, record: TaskRecord, chain: str, steps: tuple[Step, ...]) -> None:
        if record.state is TaskState.FINISHED or self._driver.closed:
            return
        if self._store.durable:
            for step in steps:
                chains.name_of(step, self._spider)  # It raises while the change can be refused.
        self._locks.when_ours(record.task.id, partial(self._set_chain, record, chain, steps))

    def _set_chain(self, record: TaskRecord, chain: str, steps: tuple[Step, ...]) -> None:
        vars(record.task)[chain].steps = steps
        if not self._store.durable:
            self._pinned[record.task.id] = record
            return
        record.chains[chain] = [chains.name_of(step, self._spider) for step in steps]
        if new := [name for name in record.chains[chain] if name not in self._names]:
            self._names += new
            self._functions.put("", self._names)
        self.save(record)

    def _count(self, **changes: int) -> None:
        for name, change in changes.items():
            self._store.counters[COUNTER + name] += change
