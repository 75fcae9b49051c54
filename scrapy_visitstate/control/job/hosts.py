"""Finds the first few hosts by some measure, with a census of as few as can be."""

import ipaddress
import json
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ...core.containers import PAST
from ...core.hosts.record import HostRecord
from ...core.origins import Target
from ...core.states import QueueState
from ...core.status.queries import QueueSnapshot
from ...stores.backend import HostOutline
from .job import Job

#: "broken" is not a state of its own, but people look for it in the same way.
STATES = (*(state.value for state in QueueState), "broken")
_TROUBLES = {"broken", "frozen", "purged"}

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def time_left(queue: QueueSnapshot) -> float | None:
    """How long its queued requests will take at its host's rate."""
    if not queue.queued or not queue.rate or queue.state in (QueueState.FROZEN, QueueState.PURGED):
        return None
    return (queue.due_in or 0.0) + (queue.queued - 1) / queue.rate


def _saved(host: HostOutline) -> HostRecord:
    return HostRecord.from_json(json.loads(host.state or "{}"))


def _failures(host: HostOutline) -> int:
    return sum(visit.health.failures for visit in _saved(host).visits.values())


def _most_time_left(host: HostOutline) -> float:
    if host.queued and _may_be(host, "snoozed"):
        return math.inf
    rate = _saved(host).rate if host.queued > 1 else None
    return (host.queued - 1) / rate if rate else 0.0


#: Each has a queue's measure, and the most that it can be for any queue of a host.
_MEASURES: dict[str, tuple[Callable[[QueueSnapshot], float], Callable[[HostOutline], float]]] = {
    "queued": (lambda queue: queue.queued, lambda host: host.queued),
    "time": (lambda queue: time_left(queue) or 0.0, _most_time_left),
    "pages": (lambda queue: queue.pages, lambda host: _saved(host).pages),
    "failures": (lambda queue: queue.failures, _failures),
    "name": (lambda queue: 0, lambda host: 0),
}
SORTS = tuple(_MEASURES)


@dataclass(frozen=True)
class HostFilter:
    states: Collection[str] = ()
    pattern: str | None = None
    network: Network | None = None

    def may_accept(self, host: HostOutline) -> bool:
        return (
            (not self.pattern or fnmatchcase(host.name, self.pattern))
            and (not self.states or any(_may_be(host, state) for state in self.states))
            and (self.network is None or self._has_address(_saved(host).address))
        )

    def accepts(self, queue: QueueSnapshot) -> bool:
        is_broken = queue.broken and "broken" in self.states
        return not self.states or queue.state.value in self.states or is_broken

    def _has_address(self, address: str | None) -> bool:
        return bool(address and self.network and ipaddress.ip_address(address) in self.network)


def find_hosts(
    job: Job, chosen: HostFilter, sort: str, limit: int, advance: Callable[[int], None]
) -> list[QueueSnapshot]:
    """The highest measure comes first, and then the name. A limit of 0 is none."""
    measure, ceiling = _MEASURES[sort]

    def rank(queue: QueueSnapshot) -> tuple[float, str, str]:
        return -measure(queue), queue.host, queue.origin

    found: list[QueueSnapshot] = []
    bar: tuple[float, ...] | tuple[float, str, str] = (math.inf,)
    for host in _outlines(job, chosen, advance):
        if chosen.may_accept(host) and (-ceiling(host), host.name, "") < bar:
            found += filter(chosen.accepts, job.queues(Target(host.name)))
            if limit and len(found) >= 2 * limit:
                found = sorted(found, key=rank)[:limit]
                bar = rank(found[-1])
    return sorted(found, key=rank)[: limit or None]


def _outlines(
    job: Job, chosen: HostFilter, advance: Callable[[int], None]
) -> Iterator[HostOutline]:
    only_trouble = chosen.states and _TROUBLES.issuperset(chosen.states)
    outlines = job.archive.troubled_outlines() if only_trouble else job.archive.outlines()
    for number, outline in enumerate(outlines, 1):
        if number % 1000 == 0:
            advance(1000)
        yield outline


def _may_be(host: HostOutline, state: str) -> bool:
    if state in _TROUBLES:
        return bool(host.trouble)
    if host.is_claimed or state not in ("ready", "busy", "snoozed", "inactive"):
        return True
    if state in ("ready", "busy") or (state == "inactive" and host.queued):
        return state == "inactive"
    saved = _saved(host)
    orders = [saved.orders, *(visit.orders for visit in saved.visits.values())]
    if state == "inactive":
        return any(each.deferred for each in orders)
    backoffs = [visit.health.not_before for visit in saved.visits.values()]
    return max(saved.throttled_until, *backoffs, *(each.snoozed_until for each in orders)) > PAST
