"""Groups hosts by IP address."""

import ipaddress
from collections.abc import Callable, Sequence

from ...common.containers import NEVER
from ..policy import Policy
from .learning import LearnedPace
from .limiters import LimiterPool
from .visit_state import Host, WorkbenchEntry

#: A failed look-up proves nothing, so it is soon made again.
FAILED_LOOKUP_TTL = 5.0


class Addresses:
    """Gives each host its workbench entry: its address's, or its name's while it has none."""

    def __init__(
        self, policy: Policy, look_up: Callable[[str, bool], None], quiet_since: float
    ) -> None:
        self._policy = policy
        self._look_up = look_up
        self.entries = LimiterPool(
            lambda key: WorkbenchEntry(key, policy.address_limits(key)), quiet_since
        )
        self.lookups: set[str] = set()

    @property
    def checks_every_address(self) -> bool:
        """Whether even a request that is free of politeness must have its host looked up."""
        return self._policy.address_block is not None

    def admit(self, host: Host) -> None:
        """Check the address of a host that comes into memory, if it is known without a look-up."""
        if (literal := _ip_literal(host.name)) is not None:
            host.address = literal
            host.address_expires = NEVER
        if host.address is not None:
            self._check_block(host, [host.address])

    def is_settled(self, host: Host, now: float, *, proxied: bool) -> bool:
        """Whether the host has the entry of its present address."""
        if not self._policy.group_by_address or not host.name:
            return True
        is_right = host.entry is not None and host.entry.key == (host.address or host.name)
        return is_right and not self._is_expired(host, now, proxied=proxied)

    def settle(self, host: Host, now: float, *, proxied: bool) -> bool:
        """Give the host its entry and return True, or else see that it is looked up."""
        if self.is_settled(host, now, proxied=proxied):
            return True
        if self._is_expired(host, now, proxied=proxied):
            if host.name not in self.lookups:
                self.lookups.add(host.name)
                self._look_up(host.name, host.address is not None)
            return False
        # Fetches under way keep the old entry, since that is where they are connected.
        self.leave(host, now)
        entry = host.entry = self.entries.acquire(host.address or host.name)
        if host.address_learned_rate is not None and entry.learned is None:
            entry.learned = LearnedPace.recall(host.address_learned_rate, now)
            entry.answers += 1
        host.address_learned_rate = None
        return True

    def resolved(self, host: Host, addresses: Sequence[str], now: float) -> None:
        if addresses and host.address not in addresses and now >= host.address_kept_until:
            host.address = addresses[0]
        if addresses:
            self._check_block(host, addresses)
        ttl = self._policy.dns_ttl if addresses else min(FAILED_LOOKUP_TTL, self._policy.dns_ttl)
        host.address_expires = now + ttl
        host.address_unused = True

    def leave(self, host: Host, now: float) -> None:
        if host.entry is not None:
            self.entries.release(host.entry, now)
            host.entry = None

    def _check_block(self, host: Host, addresses: Sequence[str]) -> None:
        """Block the host if any of its addresses is blocked: the downloader may use any."""
        if (block := self._policy.address_block) is not None:
            host.address = next(filter(block, addresses), host.address)
            host.address_block = block(host.address or "")

    def _is_expired(self, host: Host, now: float, *, proxied: bool) -> bool:
        if now < host.address_expires or host.address_unused:
            return False
        # That its last fetch went through a proxy is too weak a reason to skip a check.
        return not (proxied or (host.proxied and not self.checks_every_address))


def _ip_literal(name: str) -> str | None:
    if ":" not in name and not name[-1:].isdigit():
        return None
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return None
