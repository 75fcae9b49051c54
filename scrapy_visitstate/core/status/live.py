"""The state of a visit state's queue, and what it waits for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..containers import NEVER, PAST
from ..hosts.limiters import Limiter
from ..hosts.visit_state import Host, VisitState, Wait
from ..hosts.window import HostQueue
from ..states import QueueState

if TYPE_CHECKING:
    from ..scheduling.workbench import Workbench


class QueueStatus(NamedTuple):
    state: QueueState
    wait: Wait = Wait.NOTHING
    #: NEVER if the wait ends with an event, such as the end of a fetch.
    until: float = PAST


_WAITS_FOR_A_FETCH = {Wait.HOST_CONCURRENCY, Wait.PROBE, Wait.ROBOTS, Wait.CRAWL_DELAY}


def standing(visit: VisitState, workbench: Workbench, now: float) -> QueueStatus:
    """Worked out from the same clocks that order the workbench, so it cannot drift from them."""
    is_fetching = bool(visit.fetching or visit.reserved)
    if (ordered := _ordered_status(visit, now)) is not None:
        return ordered._replace(state=QueueState.BUSY) if is_fetching else ordered
    waits = [lane_wait(lane, workbench, now) for lane in visit.lanes.values() if len(lane)]
    if not waits:
        if is_fetching:
            return QueueStatus(QueueState.BUSY)
        return _sleep(visit, now) or QueueStatus(
            QueueState.EMPTY if visit.active else QueueState.INACTIVE
        )
    until, wait = min(waits)
    if until <= now:
        return QueueStatus(QueueState.READY)
    if wait in (Wait.LOOKUP, Wait.HANDOVER):
        return QueueStatus(QueueState.READY, wait, NEVER)
    if wait is Wait.TURN:
        return QueueStatus(
            QueueState.BUSY if is_fetching else QueueState.INACTIVE, Wait.TURN, NEVER
        )
    busy = until == NEVER and wait in _WAITS_FOR_A_FETCH
    return QueueStatus(QueueState.BUSY if busy else QueueState.SNOOZED, wait, until)


def stored_status(visit: VisitState, now: float, *, queued: int, set_aside: int) -> QueueStatus:
    """The standing of a visit state that is not in a crawl's memory."""
    if found := _ordered_status(visit, now) or _sleep(visit, now):
        return found
    if queued:
        return QueueStatus(QueueState.INACTIVE, Wait.TURN, NEVER)
    return QueueStatus(QueueState.EMPTY if set_aside else QueueState.DISCARDED)


def describe(host: Host, workbench: Workbench, now: float) -> dict[str, Any]:
    """By origin, as JSON: its standing, its records in memory, and the URLs that are handed out."""
    described = {}
    for origin, visit in host.visits.items():
        state, wait, until = standing(visit, workbench, now)
        lanes = visit.lanes.values()
        described[origin] = [
            state.value,
            wait.value,
            until if PAST < until < NEVER else None,
            sum(lane.in_memory for lane in lanes),
            [record.url for lane in lanes for record in lane.leased.values()],
        ]
    return described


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
    until, wait = visit.asleep_until()
    return QueueStatus(QueueState.SNOOZED, wait, until) if until > now else None


def lane_wait(lane: HostQueue, workbench: Workbench, now: float) -> tuple[float, Wait]:
    """The longest of the waits that stand before the lane's next fetch."""
    visit = lane.visit
    if (head := lane.head()) is not None:
        longest = workbench.lane_opens_at(lane, head, now)
    elif visit.active or visit.asleep_until()[0] > now:  # Its records are on their way.
        longest = max(visit.opens_at(planning=True), visit.host.opens_at(planning=True))
    else:
        longest = NEVER, Wait.TURN
    if lane.key.exempt or longest[1] is Wait.TURN:
        return longest
    waits = [
        longest,
        _gate_wait(lane.limiter, Wait.HOST_CONCURRENCY, Wait.HOST_DELAY, Wait.HOST_REST),
    ]
    if (entry := lane.visit.host.entry) is not None:
        waits.append(
            _gate_wait(entry, Wait.ADDRESS_CONCURRENCY, Wait.ADDRESS_REST, Wait.ADDRESS_REST)
        )
    return max(waits, key=lambda wait: wait[0])


def _gate_wait(gate: Limiter, full: Wait, delayed: Wait, resting: Wait) -> tuple[float, Wait]:
    opens = gate.opens_at(planning=True)
    if opens == NEVER:
        return opens, full if gate.fetching + gate.reserved >= gate.concurrency else delayed
    return opens, resting if opens in gate.rests else delayed
