"""Names the setting that is behind a wait."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ..hosts.visit_state import Wait

_USUAL = {
    Wait.TURN: "VISITSTATE_MAX_ACTIVE_HOSTS",
    Wait.LOOKUP: "REACTOR_THREADPOOL_MAXSIZE",
    Wait.BACKOFF: "VISITSTATE_FAILURES",
    Wait.CRAWL_DELAY: "VISITSTATE_MAX_REST",
    Wait.HOST_DELAY: "DOWNLOAD_DELAY",
    Wait.HOST_REST: "VISITSTATE_HOST_REST",
    Wait.HOST_CONCURRENCY: "CONCURRENT_REQUESTS_PER_DOMAIN",
    Wait.ADDRESS_REST: "VISITSTATE_IP_REST",
    Wait.ADDRESS_CONCURRENCY: "VISITSTATE_IP_CONCURRENCY",
}
HOST_OPTIONS = {
    Wait.HOST_DELAY: "delay",
    Wait.HOST_REST: "rest",
    Wait.HOST_CONCURRENCY: "concurrency",
}
ADDRESS_OPTIONS = {Wait.ADDRESS_REST: "rest", Wait.ADDRESS_CONCURRENCY: "concurrency"}

Overridden = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class SettingHints:
    """What a crawl's settings have in the place of the usual ones. It is plain JSON data."""

    #: The options that each name, pattern or range overrides.
    hosts: Overridden = field(default_factory=dict)
    slots: Overridden = field(default_factory=dict)
    addresses: Overridden = field(default_factory=dict)
    #: By the value of a wait, the setting that stands in for the usual one on all hosts.
    instead: Mapping[str, str] = field(default_factory=dict)

    def setting(self, wait: Wait, host: str = "", address: str | None = None) -> str | None:
        if option := HOST_OPTIONS.get(wait):
            if any(option in self.hosts[p] and fnmatchcase(host, p) for p in self._patterns(host)):
                return "VISITSTATE_HOSTS"
            if option in self.slots.get(host, ()):
                return "DOWNLOAD_SLOTS"
        if (option := ADDRESS_OPTIONS.get(wait)) and any(
            option in options and _is_in(address, network)
            for network, options in self.addresses.items()
        ):
            return "VISITSTATE_IPS"
        return self.instead.get(wait.value) or _USUAL.get(wait)

    def _patterns(self, host: str) -> list[str]:
        return [pattern for pattern in self.hosts if pattern == host or "*" in pattern]


def _is_in(address: str | None, network: str) -> bool:
    try:
        return ipaddress.ip_address(address or "") in ipaddress.ip_network(network)
    except ValueError:
        return False
