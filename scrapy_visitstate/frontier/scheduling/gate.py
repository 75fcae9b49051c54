"""The one place where a fetch starts, and so the one place that enforces the limits."""

import random
from collections import deque
from collections.abc import Callable

from ...common.containers import NEVER, PAST
from ..events import Event, GateOpened
from ..failures.stated import LONG_WAIT, StatedWaits, stated_until
from ..hosts.addresses import Addresses
from ..hosts.learning import LearnedPace, Start
from ..hosts.limiters import Limiter
from ..lease import Lease, Purpose, Stage
from ..outcomes import SENT_BACK, Ending, Outcome
from ..policy import Policy
from .eligibility import Eligibility
from .waits import lease_starts_at


class FetchGate:
    """Starts each lease when its limits allow, counting only fetches that have started.

    The workbench hands out a request when it expects the gate to be open, and reserves its slots
    so as not to hand out too many. A start is not held back by reservations. So a download that
    bypasses the queues goes ahead of them, and one made on behalf of a reserved request
    cannot deadlock with it.
    """

    def __init__(
        self,
        policy: Policy,
        addresses: Addresses,
        eligibility: Eligibility,
        stated: StatedWaits,
        emit: Callable[[Event], None],
        rng: random.Random,
    ) -> None:
        self._policy = policy
        self._addresses = addresses
        self._eligibility = eligibility
        self._stated = stated
        self._emit = emit
        self._rng = rng
        #: Leases that wait for the same things stand in one line, and only its first is checked.
        self._lines: dict[object, deque[Lease]] = {}
        self.next_check = NEVER

    def __bool__(self) -> bool:
        return bool(self._lines)

    def reserve(self, lease: Lease) -> None:
        if lease.limiters:
            lease.stage = Stage.RESERVED
            lease.reserved_entry = lease.visit.host.entry
            _count_reservation(lease, 1)

    def try_start(self, lease: Lease, now: float) -> bool:
        """Start or refuse the lease now if possible. If not, a ``GateOpened`` will say when."""
        is_first = not self._lines or _line_key(lease) not in self._lines
        if is_first and self._try(lease, now):
            return True
        self._lines.setdefault(_line_key(lease), deque()).append(lease)
        return False

    def recheck(self) -> None:
        """Have the waiting leases checked again, since one may now be able to start."""
        if self._lines:
            self.next_check = PAST

    def advance(self, now: float) -> list[Lease]:
        """Start or refuse the waiting leases whose time has come, and return them."""
        passed: list[Lease] = []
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
        """Start or refuse the lease, or return False if it has to wait."""
        lease.refusal = self._refusal(lease, now)
        if lease.refusal is not None:
            return True
        exempt = lease.exempt
        if not exempt or self._addresses.checks_every_address:
            proxied = lease.record.proxied or lease.route is not None
            if not self._addresses.settle(lease.visit.host, now, proxied=proxied):
                return False
        if not exempt and (entry := lease.visit.host.entry) is not None:
            entry.make_room_for(lease.limiters[0].concurrency)
        if (opens := lease_starts_at(lease)) > now:
            self.next_check = min(self.next_check, opens)
            return False
        if exempt:
            lease.started = now
            if self._addresses.checks_every_address:
                lease.visit.host.address_unused = False
        else:
            self._start(lease, now)
        return True

    def _refusal(self, lease: Lease, now: float) -> Ending | None:
        visit = lease.visit
        if visit.purged and not lease.exempt and lease.purpose is not Purpose.NETWORK_PROBE:
            return visit.purge_ending()
        # It has no queue to stay in, and a frozen host must not keep the crawl open.
        if visit.orders.frozen and lease.is_direct:
            return Ending(Outcome.FROZEN, visit.orders.frozen)
        if lease.purpose is Purpose.CHECK and not visit.is_checked:
            return SENT_BACK
        return self._eligibility.block(visit, now) or self._refusal_to_wait(lease, now)

    def _refusal_to_wait(self, lease: Lease, now: float) -> Ending | None:
        """Turn a lease away if its site has asked for a long wait.

        A crawl cannot close, or give up a host, while one of its requests is at the gate.
        """
        host = lease.visit.host
        if lease.exempt or (wait := stated_until(host) - now) <= 0:
            return None
        if lease.settles_wait:
            is_long = max(host.surely_throttled_until - now, host.crawl_delay) > LONG_WAIT
            return SENT_BACK if is_long else None
        too_long = self._stated.refusal(host, lease.record.queue, now)
        if lease.stage is Stage.RESERVED:
            return SENT_BACK if too_long or wait > LONG_WAIT else None
        return too_long

    def _start(self, lease: Lease, now: float) -> None:
        visit, host = lease.visit, lease.visit.host
        self._cancel_reservation(lease)
        lease.stage = Stage.FETCHING
        lease.started = now
        lease.epoch = visit.epoch
        lease.is_probe = visit.health.broken or visit.is_probed or not visit.proven
        lease.entry = host.entry
        if lease.is_probe:
            visit.probes.append(now)
        visit.fetching += 1
        host.fetching += 1
        lease.host_start = _note_start(host.learned, now, host.fetching)
        if host.entry is not None:
            lease.address_start = _note_start(host.entry.learned, now, host.entry.fetching + 1)
        if host.quota_left is not None:
            host.quota_left -= 1
        host.address_unused = False
        host.proxied = lease.route is not None
        for limiter in _limiters(lease):
            limiter.start(now, self._rng.random(), lease.waiver)

    def _end(self, lease: Lease, now: float) -> None:
        visit, policy = lease.visit, self._policy
        if lease.is_probe:
            visit.probes.remove(lease.started)
        visit.fetching -= 1
        visit.host.fetching -= 1
        visit.host.note_end_of_fetch(now)
        if lease.entry is not None:
            lease.entry.note_fetch(now - lease.started)
        earned = min(policy.rest_factor * (now - lease.started), policy.max_rest)
        lease.rests = rests = {}
        for limiter in _limiters(lease):
            rest = (
                limiter.limits.rest if limiter is lease.entry else max(limiter.limits.rest, earned)
            )
            limiter.end(now, rest)
            if rest:
                rests[limiter] = now + rest


def _note_start(pace: LearnedPace | None, now: float, overlap: int) -> Start:
    return Start(now, 0.0, 0.0, overlap) if pace is None else pace.start(now, overlap)


def _line_key(lease: Lease) -> object:
    return lease.visit, lease.limiters, lease.purpose, lease.is_direct


def _limiters(lease: Lease) -> tuple[Limiter, ...]:
    return lease.limiters if lease.entry is None else (*lease.limiters, lease.entry)


def _count_reservation(lease: Lease, change: int) -> None:
    lease.visit.reserved += change
    lease.visit.host.reserved += change
    lease.limiters[0].reserved += change
    if lease.reserved_entry is not None:
        lease.reserved_entry.reserved += change
