"""Matches host names against patterns, and addresses against ranges."""

import ipaddress
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from ...common.patterns import regex_of, spell_host_pattern
from .values import reject

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
T = TypeVar("T")

_PRIVATE = (
    # This machine
    "0.0.0.0/8",
    "127.0.0.0/8",
    "::/127",
    # Private networks
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "fc00::/7",
    # Link-local
    "169.254.0.0/16",
    "fe80::/10",
)


_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
PRIVATE = [ipaddress.ip_network(each) for each in _PRIVATE]


def host_pattern(name: str, value: Any) -> str:
    allowed = "a host name or a pattern such as '*.example.org', with no scheme or port"
    if not isinstance(value, str) or re.search(r"[/\s@]|^[^:]*:\d*$", value):
        reject(name, value, allowed)
    try:
        pattern = spell_host_pattern(value.strip("[]"))
    except ValueError as error:
        reject(name, value, f"{allowed} ({error})")
    if re.search(r"[^\w.*:%-]", pattern):  # It would match nothing, and so block nothing.
        reject(name, value, allowed)
    return pattern


def network(name: str, value: Any) -> Network:
    try:
        return ipaddress.ip_network(str(value), strict=False)
    except ValueError:
        reject(name, value, "an IP address or a range such as '192.0.2.0/24'")


def networks(name: str, value: Any) -> list[Network]:
    """An address, a range, or the word ``private``."""
    if isinstance(value, str) and value.lower() == "private":
        return PRIVATE
    try:
        return [network(name, value)]
    except ValueError:
        reject(name, value, "an IP address, a range such as '192.0.2.0/24', or 'private'")


def _merge(matches: list[Any]) -> Mapping[str, Any]:
    return ChainMap(*reversed(matches)) if matches else {}


class HostTable(Generic[T]):
    """Values by host name or by pattern."""

    def __init__(self, entries: Mapping[str, T]) -> None:
        self._names = {name: value for name, value in entries.items() if "*" not in name}
        self._patterns = [
            (re.compile(regex_of(pattern)), entries[pattern])
            for pattern in sorted(entries.keys() - self._names.keys(), key=lambda p: (len(p), p))
        ]

    def matches(self, *hosts: str) -> list[T]:
        """Return the values that match, the most specific last: short patterns, long, names."""
        found = [value for pattern, value in self._patterns if any(map(pattern.match, hosts))]
        return found + [self._names[host] for host in hosts if host in self._names]

    def merged(self, *hosts: str) -> Mapping[str, Any]:
        """Merge the options that match. Each comes from the most specific entry that has it."""
        return _merge(self.matches(*hosts))


class AddressTable(Generic[T]):
    """Values by range of addresses."""

    def __init__(self, entries: Mapping[Network, T]) -> None:
        self._ranges = sorted(entries.items(), key=lambda entry: entry[0].prefixlen)

    def matches(self, address: str) -> list[T]:
        """Return the values that match, the narrowest range last. A name matches nothing."""
        if not self._ranges:
            return []
        try:
            ip = ipaddress.ip_address(address)
        except ValueError:
            return []
        if isinstance(ip, ipaddress.IPv6Address):
            translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
            ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
        return [value for addresses, value in self._ranges if ip in addresses]

    def merged(self, address: str) -> Mapping[str, Any]:
        return _merge(self.matches(address))
