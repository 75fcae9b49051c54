"""The orders that add a rule and undo one."""

from dataclasses import dataclass

from ...common.text import digest_of
from ...frontier.orders.executor import Order, OrderExecutor, OrderResult
from ...frontier.records import Place
from ...frontier.tables import Table
from .rules import CHANGES, TABLE, Rules, read_rules


@dataclass(frozen=True)
class Exclude(Order):
    name = "exclude"

    #: It has been through ``read_pattern``.
    pattern: str

    async def run(self, executor: OrderExecutor) -> OrderResult:
        Table(executor.reader[0], TABLE).put(digest_of(self.pattern), self.pattern)
        await _take_effect(executor)
        return {"excluded": await executor.review(Rules([self.pattern]).excludes)}


@dataclass(frozen=True)
class UndoExclude(Order):
    name = "undo_exclude"

    patterns: list[str]

    async def run(self, executor: OrderExecutor) -> OrderResult:
        for pattern in self.patterns:
            Table(executor.reader[0], TABLE).delete(digest_of(pattern))
        left = await _take_effect(executor)
        count = await executor.restore(None, lambda each: not left.excludes(each), [Place.EXCLUDED])
        return {"restored": count}


async def _take_effect(executor: OrderExecutor) -> Rules:
    """Return the changed rules, once this process goes by them."""
    store, wait = executor.reader
    store.counters[CHANGES] += 1
    executor.table_changed(TABLE)
    return await read_rules(store, wait)
