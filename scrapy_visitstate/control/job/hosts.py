"""Finds one page of hosts. The store picks them by what it has indexed, and a census decides."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from itertools import islice

from ...common.masking import masked
from ...common.origins import Target, has_scheme
from ...common.patterns import spell_host_pattern, spell_url_pattern
from ...frontier.states import QueueState
from ...frontier.status.live import CONDITIONS
from ...frontier.status.snapshots import QueueSnapshot
from ...seeds.urls import unquoted
from ...stores.host_index import HostSearch, Network
from ..errors import Misuse
from .job import Job
from .rows import HostRow, host_rows

STATES = tuple(dict.fromkeys([*CONDITIONS, *(state.value for state in QueueState)]))
#: The index may be a little out, so this many more hosts are looked at than a page needs.
_SPARE = 100


def to_fetch(queue: QueueSnapshot) -> int:
    """Count its queued requests, less those that will be refused or that wait for an order."""
    if queue.state in (QueueState.FROZEN, QueueState.PURGED):
        return 0
    return queue.queued if queue.pages_left is None else min(queue.queued, queue.pages_left)


def time_left(queue: QueueSnapshot) -> float | None:
    """Return how long its queued requests will take at its host's rate."""
    if not to_fetch(queue) or not queue.rate:
        return None
    return (queue.due_in or 0.0) + (to_fetch(queue) - 1) / queue.rate


_MEASURES: dict[str, Callable[[QueueSnapshot], float]] = {
    "queued": lambda queue: queue.queued,
    "time": lambda queue: time_left(queue) or 0.0,
    "pages": lambda queue: queue.pages,
    "failures": lambda queue: queue.failures,
    "name": lambda queue: 0,
}
SORTS = tuple(_MEASURES)


def find_hosts(
    job: Job,
    search: HostSearch,
    limit: int,
    *,
    skip: int = 0,
    port: str = "",
    advance: Callable[[int], None] = lambda _: None,
) -> list[HostRow]:
    """Return one page of queues, by the search's sort and then by name. A limit of 0 is none."""

    def accepted(names: Iterator[str]) -> Iterator[QueueSnapshot]:
        for name in names:
            advance(1)
            for queue in job.listed(Target(name)):
                if _accepts(search, queue) and port in ("", _port_of(queue.origin)):
                    yield queue

    end, measure = skip + limit if limit else None, _MEASURES[search.sort]
    enough = end and end + _SPARE
    found = islice(accepted(job.archive.search_hosts(search, enough)), enough)
    ranked = sorted(found, key=lambda queue: (-measure(queue), queue.host, queue.origin))
    return host_rows(job, ranked[skip:end])


def read_search(text: str) -> tuple[HostSearch, str]:
    """Take part of a name, a pattern, a URL, or an address or a range. Return the port apart."""
    text = unquoted(text).lower()
    if (network := network_in(text)) is not None:
        return HostSearch(network=network), ""
    rest = text.partition("://")[2] if has_scheme(text) else text
    authority = re.split(r"[/?#]", rest)[0].rpartition("@")[2]
    name, port = re.fullmatch(r"(.*?)(?::(\d*))?", authority, re.DOTALL).groups("")  # type: ignore[union-attr]
    name = name.strip("[]")
    pattern = name if name.isascii() else read_host_pattern(name)
    return HostSearch(pattern=pattern if "*" in name else f"*{pattern}*"), port


def network_in(text: str) -> Network | None:
    """Return the address or the range that the text is, if it is one."""
    try:
        return ipaddress.ip_network(text.strip("[]"), strict=False)
    except ValueError:
        return None


def read_network(text: str) -> Network:
    if (network := network_in(text)) is None:
        raise Misuse(f"--address takes an IP address or a range, not {text!r}.")
    return network


def read_host_pattern(text: str) -> str:
    try:
        return spell_host_pattern(text)
    except ValueError as error:
        raise Misuse(f"{text!r} cannot match a host: {error}.") from None


def read_url_pattern(text: str) -> str:
    try:
        return spell_url_pattern(text)
    except ValueError as error:
        raise Misuse(str(error)) from None


def read_url_search(text: str) -> str | None:
    """Return the pattern for the URLs that contain the text, in any case."""
    text = unquoted(text)
    return masked(read_url_pattern(f"*{text}*")).lower() if text else None


def _accepts(search: HostSearch, queue: QueueSnapshot) -> bool:
    names = {queue.state.value, queue.condition}
    if queue.broken:
        names.add("broken")
    if search.states and names.isdisjoint(search.states):
        return False
    if search.network is None:
        return True
    address = network_in(queue.address or queue.host)
    return address is not None and address.network_address in search.network


def _port_of(origin: str) -> str:
    found = re.search(r":(\d+)$", origin)
    return found[1] if found else "443" if origin.startswith("https:") else "80"
