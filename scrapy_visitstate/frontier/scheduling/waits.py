"""The one answer to "when may this be fetched?". Nothing here changes any state.

The workbench plans with it, the gate enforces it, and the status reports it. In *planning*, a
request that has been handed out counts as if it had started.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...common.containers import NEVER, PAST
from ..failures.stated import LONG_WAIT
from ..hosts.addresses import Addresses
from ..hosts.limiters import Limiter, Waiver
from ..hosts.visit_state import Host, HostQueue, VisitState, WorkbenchEntry
from ..lease import Lease, Purpose
from ..records import FILES, FILES_AT_ONCE, WAITING
from ..states import Wait
from .eligibility import Eligibility

#: A first fetch goes alone, so that a dead site costs one connection. After this many seconds
#: one more may go, so that a URL that hangs does not hold up a live site.
SECOND_PROBE_AFTER = 5.0
#: When a wait ends, and what it is for. The time is NEVER if it ends with an event.
Until = tuple[float, Wait]
_NO_WAIT = PAST, Wait.NOTHING


class Ownership:
    """Says which hosts this process may fetch from: all of them, unless the crawl is shared."""

    @property
    def waits_for_store(self) -> bool:
        return False

    def owns(self, host: Host) -> bool:
        return True

    def settle(self, host: Host) -> bool:
        """Do what it takes to own the host, and return whether that has been done at once."""
        return True

    def may_fetch(self, lease: Lease) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Waits:
    _has_turn: Callable[[VisitState], bool]
    _eligibility: Eligibility
    _addresses: Addresses
    _ownership: Ownership

    def of_queue(
        self, queue: HostQueue, now: float, waiver: Waiver | None = None
    ) -> Iterator[Until]:
        """Yield each wait that stands before the queue's next fetch. The longest decides."""
        own = self.own_wait(queue, now)
        yield own
        if not queue.key.exempt and own[1] is not Wait.TURN:
            for limiter in filter(None, (queue.limiter, queue.visit.host.entry)):
                yield _limiter_wait(limiter, waiver)

    def own_wait(self, queue: HostQueue, now: float) -> Until:
        """The longest of the queue's waits, apart from the limiters that it shares with others."""
        visit = queue.visit
        host = queue.visit.host
        exempt = queue.key.exempt
        if exempt and visit.orders.snoozed_until > now:
            return visit.orders.snoozed_until, Wait.SNOOZE
        if not exempt and (sleep := sleep_of(visit))[0] > now:
            return sleep
        if queue.key.group == WAITING and visit.pages_wait_until > now:
            return visit.pages_wait_until, Wait.THROTTLED
        if queue.key.group == FILES and len(queue.leased) >= FILES_AT_ONCE:
            return NEVER, Wait.HOST_CONCURRENCY
        if (head := queue.head()) is None:  # Its records are on their way from the store.
            return _site_wait(visit) if visit.active else (NEVER, Wait.TURN)
        if (visit.orders.deferred or not exempt) and not self._has_turn(visit):
            return NEVER, Wait.TURN
        needs_robots = head.obeys_robots and self._eligibility.needs_robots(visit, head, now)
        if needs_robots and visit.fetching_robots:
            return NEVER, Wait.ROBOTS
        is_free = exempt and not needs_robots
        needs_address = not is_free or self._addresses.checks_every_address
        if needs_address and not self._addresses.is_settled(host, now, proxied=head.proxied):
            return NEVER, Wait.LOOKUP
        if not self._ownership.owns(host):
            return NEVER, Wait.HANDOVER
        # Alone, a refused page cannot be refused again for want of a free connection.
        goes_alone = head.failures and visit.evidence and visit.evidence.pages_refuse and not exempt
        if goes_alone and (host.fetching or host.reserved):
            return NEVER, Wait.PROBE
        return _NO_WAIT if is_free else _site_wait(visit)


def sleep_of(visit: VisitState) -> Until:
    """The longest of the waits during which a visit state needs no turn and no look-up."""
    host = visit.host
    delayed = host.last_end + host.crawl_delay if host.crawl_delay > LONG_WAIT else PAST
    latest = max(visit.orders.snoozed_until, visit.health.not_before, host.throttled_until, delayed)
    if latest == PAST:
        return _NO_WAIT
    return max(
        (visit.orders.snoozed_until, Wait.SNOOZE),
        (visit.health.not_before, Wait.BACKOFF),
        (host.throttled_until, Wait.THROTTLED),
        (delayed, Wait.CRAWL_DELAY),
    )


def lease_starts_at(lease: Lease) -> float:
    """When a request that has been handed out may start."""
    visit, host = lease.visit, lease.visit.host
    # What was handed out before a snooze counts as under way.
    starts = visit.orders.snoozed_until if lease.is_direct else PAST
    if lease.exempt:
        return starts
    for limiter in filter(None, (*lease.limiters, host.entry)):
        starts = max(starts, limiter.opens_at(planning=False, waiver=lease.waiver))
    if _is_plain(visit):
        return max(starts, host.throttled_until)
    if lease.purpose is not Purpose.NETWORK_PROBE:
        starts = max(starts, _health_wait(visit, planning=False)[0])
    if lease.hasty_start is not None:
        throttled = host.surely_throttled_until if lease.settles_wait else host.throttled_until
        return max(starts, lease.hasty_start, throttled, _crawl_delay_wait(host, reserved=0))
    return max(starts, _host_wait(host, planning=False)[0])


def earliest_start(queue: HostQueue) -> float:
    """For a queue that leaves memory, the end of its waits that do not depend on any event."""
    visit = queue.visit
    if visit.orders.frozen:
        return NEVER
    if queue.key.exempt or visit.purged:
        return visit.orders.snoozed_until
    ends = (
        sleep_of(visit)[0],
        _host_wait(visit.host, planning=False)[0],
        queue.limiter.opens_at(planning=False),
    )
    return max(time for time in ends if time < NEVER)


def _site_wait(visit: VisitState) -> Until:
    host = visit.host
    # A late response of the old session could bring a cookie that spoils the new one.
    if host.needs_login and (host.is_logging_in or host.fetching or host.reserved):
        return NEVER, Wait.LOGIN
    if _is_plain(visit):
        return host.throttled_until, Wait.THROTTLED
    return max(_health_wait(visit, planning=True), _host_wait(visit.host, planning=True))


def _is_plain(visit: VisitState) -> bool:
    """Whether it is healthy, and the site asks for nothing."""
    host = visit.host
    is_slowed = host.crawl_delay or host.learned or host.quota_left is not None
    return visit.proven and not (is_slowed or visit.health.broken or visit.is_probed)


def _health_wait(visit: VisitState, *, planning: bool) -> Until:
    is_troubled = visit.health.broken or visit.is_probed
    if planning and visit.is_checked:
        return NEVER, Wait.PROBE
    if visit.proven and not is_troubled:
        return _NO_WAIT
    if (planning and visit.reserved) or len(visit.probes) > (0 if is_troubled else 1):
        return NEVER, Wait.PROBE
    if visit.probes:
        return visit.probes[0] + SECOND_PROBE_AFTER, Wait.PROBE
    return visit.health.not_before, Wait.BACKOFF


def _host_wait(host: Host, *, planning: bool) -> Until:
    """The longest wait that the site itself demands, whatever the download slot."""
    reserved = host.reserved if planning else 0
    is_busy = host.fetching or reserved
    waits = [(host.throttled_until, Wait.THROTTLED)]
    if host.crawl_delay:
        waits.append((_crawl_delay_wait(host, reserved), Wait.CRAWL_DELAY))
    if host.learned is not None:
        waits.append((host.learned.opens_at(host.fetching, reserved), Wait.LEARNED))
    # With its quota spent, one fetch at a time finds out whether there is a new one.
    if host.quota_left is not None and host.quota_left <= reserved and is_busy:
        waits.append((NEVER, Wait.THROTTLED))
    return max(waits)


def _crawl_delay_wait(host: Host, reserved: int) -> float:
    if not host.crawl_delay:
        return PAST
    return NEVER if host.fetching or reserved else host.last_end + host.crawl_delay


def _limiter_wait(limiter: Limiter, waiver: Waiver | None) -> Until:
    opens = limiter.opens_at(planning=True, waiver=waiver)
    is_full = opens == NEVER and limiter.fetching + limiter.reserved >= limiter.concurrency
    if isinstance(limiter, WorkbenchEntry):
        learned = limiter.learned
        if learned and opens == learned.opens_at(limiter.fetching, limiter.reserved):
            return opens, Wait.LEARNED
        return opens, Wait.ADDRESS_CONCURRENCY if is_full else Wait.ADDRESS_REST
    if is_full:
        return opens, Wait.HOST_CONCURRENCY
    return opens, Wait.HOST_REST if opens in limiter.rests else Wait.HOST_DELAY
