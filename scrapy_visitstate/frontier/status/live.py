"""Works out the state of each queue from the same waits that order the workbench."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ...common.containers import NEVER, PAST
from ...common.origins import Target
from ..hosts.cache import HostCache
from ..hosts.record import HostRecord, LiveQueue, is_failing
from ..hosts.visit_state import Host, HostQueue, VisitState
from ..lease import Lease
from ..scheduling.waits import Waits, sleep_of
from ..states import QueueState, Wait

#: The worst first. A host is counted under the worst that any of its origins has.
TROUBLES = ("purged", "frozen", "banned", "throttled", "broken", "failing")
CONDITIONS = ("busy", "ready", "snoozed", "inactive", "empty", "finished", "over budget", *TROUBLES)


class QueueStatus(NamedTuple):
    state: QueueState
    wait: Wait = Wait.NOTHING
    #: NEVER if the wait ends with an event, such as the end of a fetch.
    until: float = PAST


_WAITS_FOR_A_FETCH = {Wait.HOST_CONCURRENCY, Wait.PROBE, Wait.ROBOTS, Wait.LOGIN, Wait.CRAWL_DELAY}


class LiveState:
    """A view of what the frontier has in memory."""

    def __init__(
        self,
        cache: HostCache,
        waits: Waits,
        leases: Mapping[int, Lease],
        level: Callable[[], int | None],
    ) -> None:
        self._cache = cache
        self._waits = waits
        self.leases = leases
        #: Gives the priority of the request that went last, if priorities count across hosts.
        self.level = level

    @property
    def hosts(self) -> Collection[Host]:
        return self._cache.hosts.values()

    def status(self, visit: VisitState, now: float) -> QueueStatus:
        is_fetching = bool(visit.fetching or visit.reserved)
        if (ordered := _ordered_status(visit, now)) is not None:
            return ordered._replace(state=QueueState.BUSY) if is_fetching else ordered
        waits = [
            max(self._waits.of_queue(queue, now), key=lambda wait: wait[0])
            for queue in visit.queues.values()
            if len(queue)
        ]
        if not waits:
            if is_fetching:
                return QueueStatus(QueueState.BUSY)
            idle = QueueState.EMPTY if visit.active else QueueState.INACTIVE
            return _sleep(visit, now) or QueueStatus(idle)
        until, wait = min(waits)
        if until <= now:
            return QueueStatus(QueueState.READY)
        if wait in (Wait.LOOKUP, Wait.HANDOVER):
            return QueueStatus(QueueState.READY, wait, NEVER)
        if wait is Wait.TURN:
            return QueueStatus(QueueState.BUSY if is_fetching else QueueState.INACTIVE, wait, NEVER)
        busy = until == NEVER and wait in _WAITS_FOR_A_FETCH
        return QueueStatus(QueueState.BUSY if busy else QueueState.SNOOZED, wait, until)

    def describe(self, host: Host, now: float) -> dict[str, LiveQueue]:
        described = {}
        for origin, visit in host.visits.items():
            state, wait, until = self.status(visit, now)
            queues = visit.queues.values()
            described[origin] = LiveQueue(
                state,
                wait,
                until if PAST < until < NEVER else None,
                sum(queue.in_memory for queue in queues),
                [record.url for queue in queues for record in queue.leased.values()],
            )
        return described

    def record(self, name: str, now: float) -> HostRecord | None:
        """The host as it is now, if this process has it."""
        if (host := self._cache.owned(name)) is None:
            return None
        record = host.record(now)
        record.display.live = self.describe(host, now)
        return record

    def queues(self, target: Target | None) -> list[HostQueue]:
        hosts = self.hosts if target is None else filter(None, [self._cache.hosts.get(target.host)])
        queues = (queue for host in hosts for queue in host.all_queues())
        return [queue for queue in queues if target is None or target.covers(queue.key.origin)]


def stored_status(visit: VisitState, now: float, *, queued: int, set_aside: int) -> QueueStatus:
    """The status of a visit state that is not in a crawl's memory."""
    if found := _ordered_status(visit, now) or _sleep(visit, now):
        return found
    if queued:
        return QueueStatus(QueueState.INACTIVE, Wait.TURN, NEVER)
    return QueueStatus(QueueState.EMPTY if set_aside else QueueState.DISCARDED)


def condition_of(visit: VisitState, state: QueueState, *, has_requests: bool) -> str:
    """Return the one word for how a visit state is doing: its worst trouble, or else its state."""
    health, host = visit.health, visit.host
    has_trouble = (
        visit.purged,
        visit.orders.frozen,
        health.banned,
        health.throttled,
        health.broken,
        is_failing(health, visit.robots, visit.good_pages),
    )
    for trouble, has_it in zip(TROUBLES, has_trouble, strict=True):
        if has_it:
            return trouble
    if has_requests and 0 < host.budget.pages <= host.pages:
        return "over budget"
    return "finished" if state is QueueState.DISCARDED else state.value


def _ordered_status(visit: VisitState, now: float) -> QueueStatus | None:
    orders = visit.orders
    if visit.purged:
        return QueueStatus(QueueState.PURGED)
    if orders.frozen:
        return QueueStatus(QueueState.FROZEN, Wait.FREEZE, NEVER)
    if orders.snoozed_until > now:
        return QueueStatus(QueueState.SNOOZED, Wait.SNOOZE, orders.snoozed_until)
    return QueueStatus(QueueState.INACTIVE, Wait.TURN, NEVER) if orders.deferred else None


def _sleep(visit: VisitState, now: float) -> QueueStatus | None:
    until, wait = sleep_of(visit)
    return QueueStatus(QueueState.SNOOZED, wait, until) if until > now else None
