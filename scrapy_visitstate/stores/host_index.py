"""Columns that repeat a few facts of each saved host, so that a million can be searched at once."""

import ipaddress
import json
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ..common.containers import PAST

TYPES = "pages bigint, failures bigint, step float8, asleep float8, address bytea, marks text"
COLUMNS = ", ".join(column.split()[0] for column in TYPES.split(","))
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class HostSearch(NamedTuple):
    #: States or conditions, of which a host must have one.
    states: Collection[str] = ()
    #: For the whole name. Only ``*`` is special in it.
    pattern: str | None = None
    network: Network | None = None
    #: "queued", "time", "pages", "failures" or "name".
    sort: str = "queued"


def facts_of(state: dict[str, Any]) -> tuple[Any, ...]:
    """Return the values of ``COLUMNS`` for a ``HostRecord`` as JSON data.

    ``step`` is the time from one fetch to the next, and ``asleep`` is when its long waits end.
    """
    visits = state.get("visits", {}).values()
    healths = [visit.get("health", {}) for visit in visits]
    orders = [visit.get("orders", {}) for visit in visits] or [state.get("orders", {})]
    marks = {str(live[0]) for live in state.get("live", {}).values()}
    for health in healths:
        marks.update(mark for key, mark in _HEALTH_MARKS if key in health)
    if any("unreachable" in visit.get("robots", ()) for visit in visits):
        marks.add("failing")
    for each in orders:
        marks.update(mark for key, mark in _ORDER_MARKS if key in each)
    if "trouble" in state:
        marks.add(state["trouble"])
        if len(healths) < 2 and state["trouble"] in ("frozen", "purged"):
            marks.add("held")
    if 0 < state.get("budget", [0])[0] <= state.get("pages", 0):
        marks.add("over budget")
    delay, concurrency, rest = state.get("pace", (0, 1, 0))
    asleep = max(
        state.get("throttled_until", PAST),
        *(health.get("not_before", PAST) for health in healths),
        *(each.get("snoozed_until", PAST) for each in orders),
    )
    return (
        state.get("pages"),
        sum(health.get("failures", 0) for health in healths) or None,
        float(max(state.get("interval", 0), delay, rest / concurrency)) or None,
        float(asleep) if asleep > PAST else None,
        _packed(state["address"]) if "address" in state else None,
        ",".join(marks) or None,
    )


def first_origin(name: str, state: dict[str, Any]) -> str:
    """Return an origin under which to list a saved host that has no queue."""
    return str(next(iter(state.get("visits", ())), f"https://{name}"))


def ordered_priority(state: str | None) -> int | None:
    """Return the priority that an order has given a host, from the JSON of its state."""
    kept = json.loads(state).get("kept_limits", {}) if state and "kept_limits" in state else {}
    return kept.get("priority")


_HEALTH_MARKS = (
    ("broken_since", "broken"),
    ("banned", "banned"),
    ("last_error", "throttled"),
    ("error_share", "failing"),
)
_ORDER_MARKS = (("frozen", "frozen"), ("deferred", "deferred"))


class Dialect(NamedTuple):
    """SQL for what the stores keep in different ways."""

    name: str
    queued: str
    is_claimed: str
    has_set_aside: str
    #: Gives an operator and its operand.
    glob: Callable[[str], tuple[str, str]]


def search_clauses(search: HostSearch, sql: Dialect, now: float) -> tuple[str, list[Any]]:
    """Return WHERE and ORDER BY, and the values for their ``?``. Too many hosts may pass."""
    parts, values = ["1 = 1"], list[Any]()
    if search.pattern:
        operator, operand = sql.glob(search.pattern)
        parts.append(f"{sql.name} {operator} ?")
        values.append(operand)
    if search.network is not None:
        # A host that is an address has none until it comes into memory.
        parts.append(f"(address BETWEEN ? AND ? OR {sql.name} = ?)")
        first, last = str(search.network[0]), str(search.network[-1])
        values += [_packed(first), _packed(last), first]

    def marked(mark: str) -> str:
        return f"(marks IS NOT NULL AND replace(marks, '{mark}', '') <> marks)"

    def in_memory(*states: str) -> str:
        return f"({sql.is_claimed} AND ({' OR '.join(map(marked, states))}))"

    is_awake = f"coalesce(asleep, 0) <= {now}"
    is_stored = f"NOT {sql.is_claimed} AND NOT {marked('held')} AND {is_awake}"
    is_done = f"({is_stored} AND {sql.queued} = 0)"
    tests = {
        "busy": in_memory("busy"),
        "ready": in_memory("ready", "snoozed"),
        "snoozed": f"NOT {is_awake} OR {in_memory('snoozed')}",
        "inactive": f"({is_stored} AND {sql.queued} > 0) OR {marked('deferred')} OR "
        + in_memory("inactive"),
        "empty": f"{sql.has_set_aside} OR {in_memory('empty', 'snoozed')}",
        "discarded": is_done,
        "finished": is_done,
    }
    if search.states:
        parts.append(f"({' OR '.join(tests.get(each) or marked(each) for each in search.states)})")
    wait = f"CASE WHEN {is_awake} THEN 0 ELSE asleep - {now} END"
    is_timed = f"{sql.queued} > 0 AND step IS NOT NULL AND NOT {marked('held')}"
    measure = {
        "queued": f"{sql.queued} DESC, ",
        "time": f"CASE WHEN {is_timed} THEN {wait} + ({sql.queued} - 1) * step ELSE 0 END DESC, ",
        "pages": "coalesce(pages, 0) DESC, ",
        "failures": "coalesce(failures, 0) DESC, ",
        "name": "",
    }[search.sort]
    return f"WHERE {' AND '.join(parts)} ORDER BY {measure}{sql.name}", values


def widening(first: Callable[[int], list[Any]], expected: int | None) -> Iterator[str]:
    """Yield each name once, asking ``first`` for ever more rows until it has given them all."""
    given: set[str] = set()
    most = 4 * expected if expected else 2**40
    while True:
        rows = first(most)
        for (name,) in rows:
            if name not in given:
                given.add(name)
                yield name
        if len(rows) < most:
            return
        most *= 32


@lru_cache(maxsize=4096)
def _packed(address: str) -> bytes | None:
    """Return an address as bytes. Its IP version comes first, so that no range mixes the two."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return None
    return bytes([parsed.version]) + parsed.packed
