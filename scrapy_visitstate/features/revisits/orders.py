"""Orders that change when pages are visited next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ...common.origins import Target
from ...frontier.orders.catalog import PatternOrder
from ...frontier.orders.executor import Match, OrderExecutor, OrderResult
from ...frontier.records import RECURRING, Record, seen_key
from .record import RevisitRecord, RevisitSnapshot, loaded_revisit, revisit_row
from .schedule import RevisitSchedule


@dataclass(frozen=True)
class Revisit(PatternOrder):
    name = "revisit"

    async def run(self, executor: OrderExecutor) -> OrderResult:
        return {"due": await revisit_all(executor, self.target, self.matches)}


async def revisit_within(
    executor: OrderExecutor, fingerprint: bytes, seconds: float
) -> RevisitSnapshot | None:
    """Bring one page's visit forward, unless it is due sooner."""
    store, wait = executor.reader
    key = seen_key(fingerprint, RECURRING)
    async with loaded_revisit(store, key, wait):
        now = store.clock()
        if (entry := _schedule_of(executor).bring_forward(key, now + seconds)) is None:
            return None
        executor.reschedule(key, entry.opens, in_this_run=not seconds)
    await wait(partial(store.find, key))  # It is answered once the change has been made.
    return entry.snapshot(now)


async def revisit_all(executor: OrderExecutor, scope: Target | None, matches: Match) -> int:
    """Make the recurring pages that match due now."""
    store, _ = executor.reader
    schedule = _schedule_of(executor)
    began = store.clock()

    def bring_forward(record: Record) -> RevisitRecord | None:
        entry = schedule.get(record.key) if matches(record) else None
        # One that a running crawl has fetched meanwhile is delayed again.
        if entry is None or entry.is_sitemap or (entry.visited or 0) > began:
            return None
        return schedule.bring_forward(record.key, began)

    return await move_revisits(executor, scope, bring_forward, in_this_run=True)


async def move_revisits(
    executor: OrderExecutor,
    scope: Target | None,
    change: Callable[[Record], RevisitRecord | None],
    *,
    in_this_run: bool = False,
) -> int:
    """Move the pages that are not due to the times that ``change`` gives them, if any."""
    store, wait = executor.reader
    count = 0
    async for batch in executor.queries.dormant(scope):
        async with store.rows_loaded([revisit_row(record.key) for record in batch], wait):
            for record in batch:
                if (entry := change(record)) is not None:
                    count += 1
                    if in_this_run or entry.opens != record.not_before:
                        executor.reschedule(record.key, entry.opens, in_this_run=in_this_run)
    return count


def _schedule_of(executor: OrderExecutor) -> RevisitSchedule:
    assert isinstance(executor.recurrence, RevisitSchedule)
    return executor.recurrence
