"""Holds a host's queues back until it has been logged in to."""

from collections.abc import Callable
from dataclasses import dataclass

from ..failures.backoffs import Backoffs
from ..hosts.cache import HostCache
from ..hosts.visit_state import Host
from ..lease import Lease
from .selector import QueueSelector


@dataclass(eq=False, repr=False)
class LoginHolds:
    _cache: HostCache
    _selector: QueueSelector
    _backoffs: Backoffs
    _clock: Callable[[], float]

    def require(self, hosts: frozenset[str]) -> None:
        """Have these hosts wait for a login whenever they come into memory."""
        self._cache.login_hosts = hosts

    def logged_out(self, lease: Lease) -> None:
        """Hold the host's queues for a login."""
        lease.visit.host.needs_login = True
        self._changed(lease.visit.host)

    def pause(self, lease: Lease) -> None:
        """Hold the host's queues until ``downloaded``, and hand out no login meanwhile."""
        lease.visit.host.needs_login = True
        self.begin(lease.visit.host)

    def begin(self, host: Host) -> bool:
        """Mark a login as under way. Return False if one is already."""
        is_first = not host.is_logging_in
        host.is_logging_in = True
        self._changed(host)
        return is_first

    def downloaded(self, lease: Lease, *, is_open: bool) -> None:
        host = lease.visit.host
        host.is_logging_in = False
        host.needs_login = not is_open
        self._changed(host)

    def back_off(self, lease: Lease, cause: str, failures: int) -> None:
        self._backoffs.login_failed(lease.visit, cause, failures, self._clock())
        self._changed(lease.visit.host)

    def _changed(self, host: Host) -> None:
        for visit in host.visits.values():
            self._selector.visit_changed(visit)
