"""The orders, one class each."""

import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ...common.containers import PAST, RecentCache
from ...common.masking import MASK, masked
from ...common.origins import Target, parse_target
from ...common.patterns import matches
from ..crawl_log import LogEntry, LogFilter
from ..hosts.record import StandingOrders
from ..hosts.visit_state import Host, VisitState
from ..outcomes import KEPT, PURGED_BY_ORDER, RETRYABLE, Outcome
from ..records import Place, Record
from ..states import QueueState, Transition, transition
from ..status.snapshots import QueueSnapshot
from ..store import Archive, Await
from .controls import HostControls
from .executor import HostOrder, Order, OrderExecutor, OrderResult

_RETRY_BATCH = 256
_RECENT_ORIGINS = 100_000
_BY_ROBOTS = Outcome.FORBIDDEN, Outcome.ROBOTS_UNREACHABLE
_IN_USE = "inactive ready busy snoozed empty"


class StateOrder(HostOrder):
    """An order that changes the state of queues, but only from its transition's sources.

    A busy queue stays busy until its fetches end. A wait that is still running shows as snoozed.
    """

    transition: ClassVar[Transition]
    #: Whether it is worth giving for a host that the crawl has not met yet.
    is_standing: ClassVar[bool] = False

    def amend(self, orders: StandingOrders) -> None:
        """Change the orders that stand for a visit state, or for a host's future ones."""

    def applies_to(self, visit: VisitState, state: QueueState) -> bool:
        return state in self.transition.sources

    def change(self, visit: VisitState, controls: HostControls) -> None:
        controls.amend(visit, self.amend)

    def apply(self, host: Host, controls: HostControls) -> None:
        # A purge or a freeze of a bare name shields later origins as it does the present ones.
        orders = host.orders
        shield = None
        if orders.purge:
            shield = QueueState.PURGED
        elif orders.frozen:
            shield = QueueState.FROZEN
        if self.target.origin is None and shield in (None, *self.transition.sources):
            self.amend(orders)
        with controls.changing(host, self.target.origin) as visits:
            for visit in visits:
                if self.applies_to(visit, controls.state(visit)):
                    self.change(visit, controls)


@dataclass(frozen=True)
class Freeze(StateOrder):
    name = "freeze"
    transition = transition(_IN_USE, to="frozen")
    is_standing = True
    reason: str = "frozen by order"

    def amend(self, orders: StandingOrders) -> None:
        orders.frozen = self.reason
        orders.snoozed_until = PAST
        orders.deferred = False


class Unfreeze(StateOrder):
    name = "unfreeze"
    transition = transition("frozen", to="inactive snoozed")

    def amend(self, orders: StandingOrders) -> None:
        orders.frozen = ""

    def change(self, visit: VisitState, controls: HostControls) -> None:
        super().change(visit, controls)
        controls.deactivate(visit)


@dataclass(frozen=True)
class Snooze(StateOrder):
    name = "snooze"
    transition = transition(_IN_USE, to="snoozed")
    is_standing = True
    #: On the crawl's clock.
    until: float

    def amend(self, orders: StandingOrders) -> None:
        orders.snoozed_until = self.until


class Wake(StateOrder):
    name = "wake"
    transition = transition("snoozed", to="ready snoozed empty inactive")

    def amend(self, orders: StandingOrders) -> None:
        orders.snoozed_until = PAST

    def change(self, visit: VisitState, controls: HostControls) -> None:
        super().change(visit, controls)
        visit.health.not_before = PAST


@dataclass(frozen=True)
class Purge(StateOrder):
    name = "purge"
    transition = transition(f"{_IN_USE} frozen", to="purged")
    is_standing = True
    reason: str = PURGED_BY_ORDER

    def amend(self, orders: StandingOrders) -> None:
        orders.frozen = ""
        orders.snoozed_until = PAST
        orders.deferred = False
        orders.purge = self.reason

    def applies_to(self, visit: VisitState, state: QueueState) -> bool:
        """Also take over a purge for failures, which would last only for its run."""
        is_for_failures = visit.purged and not visit.health.purged_by_order
        return is_for_failures or super().applies_to(visit, state)

    def change(self, visit: VisitState, controls: HostControls) -> None:
        controls.purge(visit, self.reason)


class Revive(StateOrder):
    name = "revive"
    transition = transition("purged", to="inactive snoozed")

    def amend(self, orders: StandingOrders) -> None:
        orders.purge = ""

    def change(self, visit: VisitState, controls: HostControls) -> None:
        controls.revive(visit)
        controls.deactivate(visit)

    async def run_at_owner(self, executor: OrderExecutor) -> list[QueueSnapshot]:
        async with executor.holding(self.target.host):
            executor.apply(self)
            await executor.restore(self.target, lambda _: True, (Place.PURGED, Place.NEXT_RUN))
        return await executor.queries.queues(self.target)


class Activate(StateOrder):
    name = "activate"
    transition = transition("inactive", to="ready snoozed empty")

    def amend(self, orders: StandingOrders) -> None:
        orders.deferred = False

    def applies_to(self, visit: VisitState, state: QueueState) -> bool:
        # A snooze may hide that a visit state has been deactivated.
        return visit.orders.deferred or super().applies_to(visit, state)

    def change(self, visit: VisitState, controls: HostControls) -> None:
        controls.activate(visit)


class Deactivate(StateOrder):
    name = "deactivate"
    transition = transition(_IN_USE, to="inactive")

    def amend(self, orders: StandingOrders) -> None:
        orders.snoozed_until = PAST
        orders.deferred = True

    def change(self, visit: VisitState, controls: HostControls) -> None:
        super().change(visit, controls)
        controls.deactivate(visit)


@dataclass(frozen=True)
class SetLimits(HostOrder):
    name = "set_limits"
    #: Any of a "delay" and a "concurrency", and if they are kept, a "priority".
    limits: dict[str, float]

    def apply(self, host: Host, controls: HostControls) -> None:
        controls.set_limits(host, self.limits)


@dataclass(frozen=True)
class KeepLimits(SetLimits):
    """Sets limits that hold for all runs. With none, it clears those that were ordered."""

    name = "limit"

    def apply(self, host: Host, controls: HostControls) -> None:
        controls.keep_limits(host, self.limits)


@dataclass(frozen=True)
class PatternOrder(Order):
    #: A regular expression that is searched for in URLs.
    pattern: str

    def matches(self, record: Record) -> bool:
        return re.search(self.pattern, record.url) is not None


@dataclass(frozen=True)
class Delete(PatternOrder):
    name = "delete"

    async def run(self, executor: OrderExecutor) -> OrderResult:
        return {"deleted": await executor.remove(self.target, self.matches)}


@dataclass(frozen=True)
class Forget(Order):
    name = "forget"
    #: In hexadecimal.
    fingerprint: str

    async def run(self, executor: OrderExecutor) -> OrderResult:
        return {"forgotten": await executor.forget(bytes.fromhex(self.fingerprint))}


@dataclass(frozen=True)
class Prioritize(Order):
    name = "prioritize"
    #: A fingerprint in hexadecimal, and the priority.
    wish: tuple[str, int]

    async def run(self, executor: OrderExecutor) -> OrderResult:
        fingerprint, priority = self.wish
        return {"raised": await executor.raise_priority(bytes.fromhex(fingerprint), priority)}


@dataclass(frozen=True)
class Reprieve(HostOrder):
    """Gives an origin that was purged for its failures another chance."""

    name = "reprieve"

    refetches_robots: bool

    def apply(self, host: Host, controls: HostControls) -> None:
        with controls.changing(host, self.target.origin) as [visit]:
            if visit.purged and not visit.health.purged_by_order:
                controls.reprieve(visit)
            if self.refetches_robots:
                visit.robots.expires = PAST
                visit.robots.unused = False


@dataclass(frozen=True)
class Retry(Order):
    name = "retry"

    #: A ``LogFilter`` that has been through ``retry_filter``.
    chosen: Any

    async def run(self, executor: OrderExecutor) -> OrderResult:
        count = 0
        store, wait = executor.reader
        # A batch may have one request each of many origins, so those that are done are noted,
        # with whether their robots.txt is fetched anew.
        done = RecentCache[Target, bool](_RECENT_ORIGINS)
        async for batch in failed_requests(store, wait, LogFilter.from_json(self.chosen)):
            unexamined = []
            for entry, record in batch:
                origin = Target(record.queue.host, record.queue.origin)
                by_robots = entry.outcome in _BY_ROBOTS
                if not origin.host or done.get(origin) in (True, by_robots):
                    continue
                done.put(origin, by_robots)
                if by_robots:
                    await executor.steer(Reprieve(origin, refetches_robots=True))
                else:
                    unexamined.append(origin)
            for origin in await executor.purged_for_failures(unexamined):
                await executor.steer(Reprieve(origin, refetches_robots=False))
            count += await executor.queue_again([record for _, record in batch], afresh=True)
        return {"retried": count}


async def carry_out(text: str, executor: OrderExecutor) -> OrderResult:
    """Run an order from an inbox. What is wrong with it is told in the result."""
    name, host, argument = json.loads(text)
    if name not in Order.by_name:
        return {"error": f"The crawl's scrapy-visitstate does not know the order {name!r}."}
    try:
        arguments = [] if argument is None else [argument]
        order = Order.by_name[name](parse_target(host) if host else None, *arguments)
        return await order.run(executor)
    except (ValueError, re.error) as error:
        return {"error": str(error)}


def retry_filter(chosen: LogFilter, now: float) -> LogFilter:
    """Narrow a filter to the outcomes that can be retried, and to what has failed by ``now``.

    Without that bound, a retry of requests that fail again would never end.
    """
    outcomes = chosen.outcomes or (KEPT if chosen.statuses else RETRYABLE)
    until = now + 0.001 if chosen.until is None else min(chosen.until, now + 0.001)
    return chosen._replace(outcomes=outcomes, until=until)


async def failed_requests(
    archive: Archive, wait: Await, chosen: LogFilter
) -> AsyncIterator[list[tuple[LogEntry, Record]]]:
    """Yield batches of the kept requests that pass, but for those that were purged by order."""
    after = 0
    while batch := await wait(partial(archive.list_failed, chosen, _RETRY_BATCH, after)):
        after = batch[-1][1].id
        yield [
            (entry, record)
            for entry, record in batch
            if entry.detail != PURGED_BY_ORDER and _is_meant(chosen.pattern, entry, record)
        ]


def _is_meant(pattern: str | None, entry: LogEntry, record: Record) -> bool:
    """Match a pattern that has a secret against the record's URL, since the log's is masked."""
    if pattern is None or MASK not in masked(pattern):
        return True
    return any(matches(pattern, url, has_masks=True) for url in (record.url, entry.url))
