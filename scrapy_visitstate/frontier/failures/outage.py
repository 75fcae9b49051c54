"""Tells a failure of our own network from failures of the hosts."""

from collections.abc import Callable
from typing import Any

from ...common.containers import NEVER, PAST
from ..events import Event, OutageBegan, OutageEnded, OutageTooLong, SendProbe
from ..lease import Lease
from ..records import QueueKey

#: An outage is suspected when this many addresses that used to answer fall silent,
SUSPECT_ADDRESSES = 2
#: or this many new hosts in a row do, as in a crawl of one page per host.
SUSPECT_NEW_HOSTS = 10
#: It is declared when nothing has answered this many seconds later.
SETTLE_TIME = 1.0
MAX_PROBE_WAIT = 30.0
RECENT_ORIGINS = 16


class OutageGuard:
    """Suspects an outage when several addresses fall silent, and probes until it ends.

    While one is suspected nothing is purged or given up, and once it is declared no failure counts.
    Each round sends one queued request, and one probe to an origin that answered recently, because
    all that is left in the queues may really be dead.
    """

    def __init__(self, patience: float, max_wait: float, emit: Callable[[Event], None]) -> None:
        self._patience = patience
        self._max_wait = min(MAX_PROBE_WAIT, max(max_wait, SETTLE_TIME))
        self._emit = emit
        self._recent_origins: dict[str, tuple[QueueKey, Any]] = {}
        self._silent_addresses: set[str] = set()
        self._silent_new_hosts = 0
        self._last_good_start = PAST
        self._suspected_at = NEVER
        self._rounds = 0
        self.next_round = NEVER
        #: Whether a queued request may be handed out in spite of the outage.
        self.probe_allowed = False
        #: When the last pause ended, or the last outage that outlived its first probe.
        self.recovered_at = PAST

    @property
    def suspected(self) -> bool:
        return self._suspected_at < NEVER

    @property
    def declared(self) -> bool:
        return self._rounds > 0

    def answered(self, lease: Lease, now: float) -> None:
        self._last_good_start = max(self._last_good_start, lease.started)
        address = _address(lease)
        self._recent_origins.pop(address, None)
        self._recent_origins[address] = lease.record.queue, lease.route
        if len(self._recent_origins) > RECENT_ORIGINS:
            del self._recent_origins[next(iter(self._recent_origins))]
        if self.declared:
            self._emit(OutageEnded(now - self._suspected_at))
        if self._rounds > 1:
            self.recovered_at = now
        self._silent_addresses.clear()
        self._silent_new_hosts = self._rounds = 0
        self._suspected_at = self.next_round = NEVER

    def fell_silent(self, lease: Lease, now: float) -> None:
        health = lease.visit.health
        if health.silent_since is None:
            health.silent_since = now
            if not health.answers:
                self._silent_new_hosts += 1
        # A host that stayed silent while others answered says nothing about our network.
        if health.answers and self._last_good_start < health.silent_since + SETTLE_TIME:
            self._silent_addresses.add(_address(lease))
        if self.suspected or len(self._recent_origins) < SUSPECT_ADDRESSES:
            return
        if (
            len(self._silent_addresses) >= SUSPECT_ADDRESSES
            or self._silent_new_hosts >= SUSPECT_NEW_HOSTS
        ):
            self._suspected_at = now
            self.next_round = now + SETTLE_TIME

    def advance(self, now: float) -> None:
        """Send a round of probes, or give up. Call it at ``next_round``."""
        deadline = self._suspected_at + self._patience
        if not self.declared:
            self._emit(OutageBegan(len(self._silent_addresses) + self._silent_new_hosts))
        elif now >= deadline:
            self._emit(OutageTooLong(now - self._suspected_at))
            self.next_round = NEVER
            return
        # Those that have not been seen to fail come first, the most recent before the others.
        recent_first = list(self._recent_origins)[::-1]
        order = sorted(recent_first, key=lambda address: address in self._silent_addresses)
        queue, route = self._recent_origins[order[self._rounds % len(order)]]
        self._emit(SendProbe(queue, route))
        self.probe_allowed = True
        wait = min(SETTLE_TIME * 2 ** min(self._rounds, 16), self._max_wait)
        # The last round comes in time for its answer to count.
        last_round = deadline - SETTLE_TIME
        self.next_round = min(now + wait, last_round) if now < last_round else now + SETTLE_TIME
        self._rounds += 1


def _address(lease: Lease) -> str:
    host = lease.visit.host
    return host.address or host.name
