"""Turns a host into plain data for the store, and back."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from ..containers import NEVER, PAST
from ..store import SavedHost
from .visit_state import Health, Host, Robots, StandingOrders, VisitState

_DEFAULTS = {
    cls: [(f.name, f.default) for f in fields(cls)] for cls in (Health, StandingOrders, Robots)
}
_HOST_FIELDS = (
    "address",
    "address_expires",
    "throttled_until",
    "last_end",
    "proxied",
    "pages",
    "interval",
    "overrides",
)
_OF_THE_CRAWL = ("pace", "delay", "stretch")


def save(host: Host, now: float) -> SavedHost:
    rules = {}
    for origin, visit in host.visits.items():
        if visit.rules_changed and visit.rules is not None:
            rules[origin], visit.rules_changed = visit.rules, False
    return SavedHost(host.name, state_of(host, now), rules)


def state_of(host: Host, now: float) -> dict[str, Any]:
    """Values that are the default are left out, to keep a million hosts small."""
    limiter = host.limiter
    state = {name: getattr(host, name) for name in _HOST_FIELDS}
    state["last_start"] = limiter.last_start
    state["rests"] = [time for time in limiter.rests if time > now]
    if limiter.delay:
        state["stretch"] = limiter.stretch
    if limiter.delay != limiter.limits.delay:
        state["delay"] = limiter.delay
    state["orders"] = _changed(host.orders)
    state["visits"] = {origin: _facts_of(visit) for origin, visit in host.visits.items()}
    # The rest is only for those who look at the crawl from outside.
    state["pace"] = [limiter.delay, limiter.concurrency, max(limiter.limits.rest, host.crawl_delay)]
    state["trouble"] = _trouble(host)
    return _news(state)


def restore(host: Host, saved: SavedHost, *, adaptive: bool) -> None:
    state, limiter = saved.state, host.limiter
    for name in _HOST_FIELDS:
        if name in state:
            setattr(host, name, state[name])
    if state.get("last_start", PAST) > limiter.last_start:
        limiter.last_start, limiter.stretch = state["last_start"], state.get("stretch", 1.0)
    limiter.rests = max(limiter.rests, state.get("rests", []), key=lambda rests: rests[-1:])[:]
    if adaptive and "delay" in state:
        limiter.delay = max(state["delay"], limiter.limits.least_delay)
    host.orders = StandingOrders(**state.get("orders", {}))
    for origin, facts in state.get("visits", {}).items():
        visit = host.visits[origin] = VisitState(origin, host)
        visit.health = Health(**facts.get("health", {}))
        visit.robots = Robots(**facts.get("robots", {}))
        visit.orders = StandingOrders(**facts.get("orders", {}))
        visit.last_queued = facts.get("last_queued", "")
        visit.last_dequeued = facts.get("last_dequeued", "")
        visit.rules = saved.robots.get(origin)


def keep_pace(state: dict[str, Any], earlier: dict[str, Any]) -> None:
    """Give an editor's state what the earlier one owes to the crawl's settings, which it lacks."""
    for key in (*_OF_THE_CRAWL, "live"):
        state.pop(key, None)
    state.update({key: earlier[key] for key in _OF_THE_CRAWL if key in earlier})


def _facts_of(visit: VisitState) -> dict[str, Any]:
    return _news(
        {
            "health": _changed(visit.health),
            "robots": _changed(visit.robots),
            "orders": _changed(visit.orders),
            "last_queued": visit.last_queued,
            "last_dequeued": visit.last_dequeued,
        }
    )


def _trouble(host: Host) -> str:
    visits = host.visits.values()
    if host.orders.purge or any(visit.purged for visit in visits):
        return "purged"
    if host.orders.frozen or any(visit.orders.frozen for visit in visits):
        return "frozen"
    return "broken" if any(visit.health.broken for visit in visits) else ""


def _changed(facts: Health | StandingOrders | Robots) -> dict[str, Any]:
    return {
        name: value
        for name, default in _DEFAULTS[type(facts)]
        if (value := getattr(facts, name)) != default
    }


def _news(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value and value not in (PAST, NEVER)}
