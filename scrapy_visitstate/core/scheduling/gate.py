"""The one place where a fetch starts, and so the one place that enforces the limits."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable

from ..containers import NEVER, PAST
from ..events import Event, GateOpened
from ..hosts.addresses import Addresses
from ..hosts.limiters import Limiter
from ..lease import Lease, Purpose, Stage
from ..policy import Policy
from ..records import Ending, Fate
from .eligibility import Eligibility


class FetchGate:
    """Starts each lease when its limits allow, counting only fetches that have started.

    The workbench hands out a request when it expects the door to be open, and reserves its slots
    so as not to hand out too many. Reservations mean nothing here. That is why a download that
    bypasses the queues goes ahead of them, and why one made on behalf of a reserved request
    cannot deadlock with it.
    """

    def __init__(
        self,
        policy: Policy,
        addresses: Addresses,
        screen: Eligibility,
        emit: Callable[[Event], None],
        rng: random.Random,
    ) -> None:
        self._policy = policy
        self._addresses = addresses
        self._eligibility = screen
        self._emit = emit
        self._rng = rng
        #: Leases that wait for the same things stand in one line, and only its first is checked.
        self._lines: dict[object, deque[Lease]] = {}
        self.next_check = NEVER

    def __bool__(self) -> bool:
        return bool(self._lines)

    def reserve(self, lease: Lease) -> None:
        if not lease.exempt:
            lease.stage = Stage.RESERVED
            lease.reserved_entry = lease.visit.host.entry
            _count_reservation(lease, 1)

    def try_start(self, lease: Lease, now: float) -> bool:
        """Start or refuse the lease now if possible. If not, a ``GateOpened`` will say when."""
        if _line_key(lease) not in self._lines and self._try(lease, now):
            return True
        self._lines.setdefault(_line_key(lease), deque()).append(lease)
        return False

    def recheck(self) -> None:
        """Something has happened that may let a waiting lease start."""
        if self._lines:
            self.next_check = PAST

    def advance(self, now: float) -> list[Lease]:
        """Start or refuse the waiting leases whose time has come, and return them."""
        passed: list[Lease] = []
        if now < self.next_check:
            return passed
        self.next_check = NEVER
        for key, line in list(self._lines.items()):
            before = len(passed)
            while line and self._try(line[0], now):
                passed.append(line.popleft())
                self._emit(GateOpened(passed[-1]))
            if len(passed) > before:
                del self._lines[key]  # It goes to the back, so that lines take turns.
                if line:
                    self._lines[key] = line
        return passed

    def leave(self, lease: Lease, now: float) -> None:
        """Free the lease's slots. They rest only if it has fetched."""
        if lease.stage is Stage.FETCHING:
            self._end(lease, now)
        elif lease.stage is not Stage.RELEASED:
            self._cancel_reservation(lease)
            line = self._lines.get(_line_key(lease))
            if line and lease in line:
                line.remove(lease)
                if not line:
                    del self._lines[_line_key(lease)]
        lease.stage = Stage.RELEASED
        self.recheck()

    def _cancel_reservation(self, lease: Lease) -> None:
        if lease.stage is Stage.RESERVED:
            _count_reservation(lease, -1)
            lease.stage = Stage.UNRESERVED

    def _try(self, lease: Lease, now: float) -> bool:
        lease.refusal = self._refusal(lease, now)
        if lease.refusal is not None:
            return True
        if not lease.exempt or self._addresses.checks_every_address:
            proxied = lease.record.proxied or lease.route is not None
            if not self._addresses.is_placed(lease.visit.host, now, proxied=proxied):
                return False
        if (opens := _opens_at(lease)) > now:
            self.next_check = min(self.next_check, opens)
            return False
        if lease.exempt:
            lease.started = now
            if self._addresses.checks_every_address:
                lease.visit.host.address_unused = False
        else:
            self._start(lease, now)
        return True

    def _refusal(self, lease: Lease, now: float) -> Fate | None:
        visit = lease.visit
        if visit.purged and not lease.exempt and lease.purpose is not Purpose.NETWORK_PROBE:
            return visit.purge_fate()
        # It has no queue to stay in, and a frozen host must not keep the crawl open.
        if visit.orders.frozen and _is_walk_in(lease):
            return Fate(Ending.FROZEN, visit.orders.frozen)
        return self._eligibility.ban(visit, now)

    def _start(self, lease: Lease, now: float) -> None:
        visit, host = lease.visit, lease.visit.host
        self._cancel_reservation(lease)
        lease.stage = Stage.FETCHING
        lease.started = now
        lease.epoch = visit.epoch
        lease.is_probe = visit.health.broken or not visit.proven
        lease.entry = host.entry
        visit.fetching.append(lease)
        host.fetching += 1
        host.address_unused = False
        host.proxied = lease.route is not None
        for gate in _gates(lease):
            gate.start(now, self._rng.random(), _waived(lease, gate))

    def _end(self, lease: Lease, now: float) -> None:
        visit, policy = lease.visit, self._policy
        visit.fetching.remove(lease)
        visit.host.fetching -= 1
        visit.host.note_end_of_fetch(now)
        earned = min(policy.rest_factor * (now - lease.started), policy.max_rest)
        lease.rests = rests = {}
        for gate in _gates(lease):
            rest = gate.limits.rest if gate is lease.entry else max(gate.limits.rest, earned)
            gate.end(now, rest)
            if rest:
                rests[gate] = now + rest


def _opens_at(lease: Lease) -> float:
    visit, host = lease.visit, lease.visit.host
    # What was handed out before a snooze counts as under way.
    opens = visit.orders.snoozed_until if _is_walk_in(lease) else PAST
    if lease.exempt:
        return opens
    if lease.purpose is not Purpose.NETWORK_PROBE:
        opens = max(opens, visit.opens_at(planning=False)[0])
    if host.entry is not None:
        host.entry.make_room_for(lease.limiters[0].concurrency)
    for gate in filter(None, (*lease.limiters, host.entry)):
        opens = max(opens, gate.opens_at(planning=False, waived=_waived(lease, gate)))
    return max(opens, host.opens_at(planning=False)[0])


def _waived(lease: Lease, gate: Limiter) -> float:
    return PAST if lease.waiver is None else lease.waiver.rests.get(gate, PAST)


def _is_walk_in(lease: Lease) -> bool:
    return lease.lane is None and lease.purpose in (Purpose.PAGE, Purpose.NETWORK_PROBE)


def _line_key(lease: Lease) -> object:
    return lease.visit, lease.limiters, lease.purpose is Purpose.NETWORK_PROBE, _is_walk_in(lease)


def _gates(lease: Lease) -> tuple[Limiter, ...]:
    return lease.limiters if lease.entry is None else (*lease.limiters, lease.entry)


def _count_reservation(lease: Lease, change: int) -> None:
    lease.visit.reserved += change
    lease.visit.host.reserved += change
    lease.limiters[0].reserved += change
    if lease.reserved_entry is not None:
        lease.reserved_entry.reserved += change
