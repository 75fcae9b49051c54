"""Groups hosts by IP address."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Sequence

from ..containers import NEVER
from ..events import Event, LookUp
from ..policy import Policy
from .limiters import LimiterPool, WorkbenchEntry
from .visit_state import Host

#: A failed look-up proves nothing, so it is soon made again.
FAILED_LOOKUP_TTL = 5.0


class Addresses:
    """Gives each host its workbench entry: its address's, or its name's while it has none."""

    def __init__(self, policy: Policy, emit: Callable[[Event], None], quiet_since: float) -> None:
        self._policy = policy
        self._emit = emit
        self.entries = LimiterPool(
            lambda key: WorkbenchEntry(key, policy.address_limits(key)), quiet_since
        )
        self.lookups: set[str] = set()
        #: Whether this worker may fetch from a host's queues, under the entry that it has now.
        self.is_ours: Callable[[Host], bool] = lambda host: True

    @property
    def checks_every_address(self) -> bool:
        """Whether even a request that is free of politeness must have its host looked up."""
        return self._policy.address_ban is not None

    def admit(self, host: Host) -> None:
        """Call when the host comes into memory."""
        if (literal := _ip_literal(host.name)) is not None:
            host.address, host.address_expires = literal, NEVER
        if host.address is not None:
            self._check_ban(host, [host.address])

    def is_placed(self, host: Host, now: float, *, proxied: bool) -> bool:
        """Whether the host's entry is settled. If it is not, a look-up is under way."""
        if not self._policy.group_by_address or not host.name:
            return True
        expired = now >= host.address_expires and not host.address_unused
        # That its last fetch went through a proxy is too weak a reason to skip a check.
        if expired and not (proxied or (host.proxied and not self.checks_every_address)):
            self._look_up(host)
            return False
        self._move(host, now)
        return True

    def resolved(self, host: Host, addresses: Sequence[str], now: float) -> None:
        if addresses and host.address not in addresses and now >= host.address_kept_until:
            host.address = addresses[0]
        if addresses:
            self._check_ban(host, addresses)
        ttl = self._policy.dns_ttl if addresses else min(FAILED_LOOKUP_TTL, self._policy.dns_ttl)
        host.address_expires = now + ttl
        host.address_unused = True

    def leave(self, host: Host, now: float) -> None:
        if host.entry is not None:
            self.entries.release(host.entry, now)
            host.entry = None

    def _check_ban(self, host: Host, addresses: Sequence[str]) -> None:
        """The downloader may connect to any of the addresses, so one that is blocked is enough."""
        if (ban := self._policy.address_ban) is not None:
            host.address = next(filter(ban, addresses), host.address)
            host.address_ban = ban(host.address or "")

    def _look_up(self, host: Host) -> None:
        if host.name not in self.lookups:
            self.lookups.add(host.name)
            self._emit(LookUp(host.name, again=host.address is not None))

    def _move(self, host: Host, now: float) -> None:
        # Fetches under way keep the old entry, since that is where they are connected.
        key = host.address or host.name
        if host.entry is None or host.entry.key != key:
            self.leave(host, now)
            host.entry = self.entries.acquire(key)


def _ip_literal(name: str) -> str | None:
    if ":" not in name and not name[-1:].isdigit():
        return None
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return None
