"""Carries out orders for the visit states of a host that is in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..containers import PAST
from ..events import LimitsChanged
from ..frontier import Frontier
from ..hosts.visit_state import Host, StandingOrders, VisitState, Wait
from ..records import Place, QueueKey
from ..states import TRANSITIONS, QueueState
from ..status.live import standing
from ..store import Census

#: The state that a busy queue will have when its fetches end, by what it then waits for.
_PENDING = {
    Wait.FREEZE: QueueState.FROZEN,
    Wait.SNOOZE: QueueState.SNOOZED,
    Wait.TURN: QueueState.INACTIVE,
}


class HostControls:
    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._counters = frontier.store.counters

    def order(self, name: str, host: Host, origin: str | None, argument: Any = None) -> None:
        """``name`` is a cause in ``TRANSITIONS``. The argument is a reason, or seconds."""
        frontier = self._frontier
        now = frontier.clock()
        if name == "snooze":
            argument += now
        if origin is None and _applies_to_new_visits(name, host.orders):
            _amend(host.orders, name, argument)
            if name in ("purge", "revive"):
                host.orders.purge = argument or ""
        visits = [frontier.cache.visit(host, origin)] if origin else list(host.visits.values())
        for visit in visits:
            # A snooze may hide that a visit state has been deactivated.
            hidden = name == "activate" and visit.orders.deferred
            if hidden or self._state(visit, now) in TRANSITIONS[name].sources:
                self._apply(name, visit, argument)
                frontier.visit_changed(visit)
        host.working_since = now
        frontier.cache.changed(host)

    def set_limits(self, host: Host, limits: Mapping[str, float]) -> None:
        frontier = self._frontier
        earlier = host.overrides if host.overrides.get("run") == frontier.store.run else {}
        host.overrides = {**earlier, **limits, "run": frontier.store.run}
        frontier.cache.apply_limits(host)
        frontier.events.append(
            LimitsChanged(host.name, host.limiter.delay, host.limiter.concurrency)
        )
        if host.entry is not None:
            host.entry.make_room_for(host.limiter.concurrency)
            frontier.workbench.place_entry(host.entry)
        frontier.workbench.place_limiter(host.limiter, frontier.clock())
        frontier.cache.changed(host)
        frontier.door.recheck()

    def hold(self, host: Host) -> None:
        """Let nothing leave the host's queues, so that they can be edited in the store."""
        host.held += 1
        self._frontier.cache.pin(host, self._frontier.clock())
        self._host_changed(host)

    def release(self, host: Host, then: Callable[[None], None]) -> None:
        """End a hold, once the lanes agree with the store again."""
        frontier = self._frontier
        # The count will include these, even if they are finished before it is answered.
        leased = {
            key: len(lane.leased)
            for visit in host.visits.values()
            for key, lane in visit.lanes.items()
        }

        def recount(census: Census) -> None:
            lengths: dict[QueueKey, int] = {
                key: 0 for visit in host.visits.values() for key in visit.lanes
            }
            for (key, place), count in census.counts.items():
                if place is Place.QUEUE:
                    lengths[key] = count - leased.get(key, 0)
            for key, length in () if host.is_foreign else lengths.items():
                frontier.cache.lane(host, key).reset(length)
            host.held -= 1
            frontier.backlog.calendar_changed()
            frontier.cache.unpin(host)
            self._host_changed(host)
            then(None)

        frontier.store.census(host.name, recount)

    def _state(self, visit: VisitState, now: float) -> QueueState:
        state, wait, _ = standing(visit, self._frontier.workbench, now)
        if visit.purged:
            return QueueState.PURGED
        return _PENDING.get(wait, state)

    def _apply(self, name: str, visit: VisitState, argument: Any) -> None:
        frontier, was_frozen = self._frontier, bool(visit.orders.frozen)
        if name == "purge":
            frontier.judge.purge(visit, argument, by_order=True)
            return
        _amend(visit.orders, name, argument)
        self._counters["frozen_visit_states"] += bool(visit.orders.frozen) - was_frozen
        if name == "activate":
            frontier.active_hosts.activate(visit)
        elif name == "revive":
            frontier.cache.revive(visit)
        elif name == "wake":
            visit.health.not_before = PAST
        if name in ("deactivate", "unfreeze", "revive"):
            frontier.active_hosts.deactivate(visit)

    def _host_changed(self, host: Host) -> None:
        for visit in host.visits.values():
            self._frontier.visit_changed(visit)


def _applies_to_new_visits(name: str, orders: StandingOrders) -> bool:
    """A purge or a freeze of a bare name shields later origins as it does the present ones."""
    if orders.purge:
        return QueueState.PURGED in TRANSITIONS[name].sources
    return not orders.frozen or QueueState.FROZEN in TRANSITIONS[name].sources


def _amend(orders: StandingOrders, name: str, argument: Any) -> None:
    if name in ("freeze", "unfreeze", "purge"):
        orders.frozen = argument if name == "freeze" else ""
    if name in ("snooze", "wake", "freeze", "deactivate", "purge"):
        orders.snoozed_until = argument if name == "snooze" else PAST
    if name in ("activate", "deactivate", "freeze", "purge"):
        orders.deferred = name == "deactivate"
