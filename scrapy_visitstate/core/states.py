"""The state of a visit state's queue, and what it waits for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .agenda import NEVER, PAST
from .gates import Gate
from .lane import Lane
from .transitions import QueueState
from .visit_state import Host, VisitState, Wait

if TYPE_CHECKING:
    from .workbench import Workbench


class Standing(NamedTuple):
    state: QueueState
    wait: Wait = Wait.NOTHING
    #: NEVER if the wait ends with an event, such as the end of a fetch.
    until: float = PAST


_WAITS_FOR_A_FETCH = {Wait.HOST_CONCURRENCY, Wait.PROBE, Wait.ROBOTS, Wait.CRAWL_DELAY}


def standing(visit: VisitState, workbench: Workbench, now: float) -> Standing:
    """Worked out from the same clocks that order the workbench, so it cannot drift from them."""
    is_fetching = bool(visit.fetching or visit.reserved)
    if (ordered := _ordered_standing(visit, now)) is not None:
        return ordered._replace(state=QueueState.BUSY) if is_fetching else ordered
    waits = [lane_wait(lane, workbench, now) for lane in visit.lanes.values() if len(lane)]
    if not waits:
        if is_fetching:
            return Standing(QueueState.BUSY)
        return _sleep(visit, now) or Standing(
            QueueState.EMPTY if visit.active else QueueState.INACTIVE
        )
    until, wait = min(waits)
    if until <= now:
        return Standing(QueueState.READY)
    if wait in (Wait.LOOKUP, Wait.HANDOVER):
        return Standing(QueueState.READY, wait, NEVER)
    if wait is Wait.TURN:
        return Standing(QueueState.BUSY if is_fetching else QueueState.INACTIVE, Wait.TURN, NEVER)
    busy = until == NEVER and wait in _WAITS_FOR_A_FETCH
    return Standing(QueueState.BUSY if busy else QueueState.SNOOZED, wait, until)


def stored_standing(visit: VisitState, now: float, *, queued: int, set_aside: int) -> Standing:
    """The standing of a visit state that is not in a crawl's memory."""
    if found := _ordered_standing(visit, now) or _sleep(visit, now):
        return found
    if queued:
        return Standing(QueueState.INACTIVE, Wait.TURN, NEVER)
    return Standing(QueueState.EMPTY if set_aside else QueueState.DISCARDED)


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


def _ordered_standing(visit: VisitState, now: float) -> Standing | None:
    orders = visit.orders
    if visit.purged:
        return Standing(QueueState.PURGED)
    if orders.frozen:
        return Standing(QueueState.FROZEN, Wait.FREEZE, NEVER)
    if orders.snoozed_until > now:
        return Standing(QueueState.SNOOZED, Wait.SNOOZE, orders.snoozed_until)
    return Standing(QueueState.INACTIVE, Wait.TURN, NEVER) if orders.deferred else None


def _sleep(visit: VisitState, now: float) -> Standing | None:
    until, wait = visit.asleep_until()
    return Standing(QueueState.SNOOZED, wait, until) if until > now else None


def lane_wait(lane: Lane, workbench: Workbench, now: float) -> tuple[float, Wait]:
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
        _gate_wait(lane.pacer, Wait.HOST_CONCURRENCY, Wait.HOST_DELAY, Wait.HOST_REST),
    ]
    if (entry := lane.visit.host.entry) is not None:
        waits.append(
            _gate_wait(entry, Wait.ADDRESS_CONCURRENCY, Wait.ADDRESS_REST, Wait.ADDRESS_REST)
        )
    return max(waits, key=lambda wait: wait[0])


def _gate_wait(gate: Gate, full: Wait, delayed: Wait, resting: Wait) -> tuple[float, Wait]:
    opens = gate.opens_at(planning=True)
    if opens == NEVER:
        return opens, full if gate.fetching + gate.reserved >= gate.concurrency else delayed
    return opens, resting if opens in gate.rests else delayed
