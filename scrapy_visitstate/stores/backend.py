"""What a look at a whole crawl, from outside it, asks of a store."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..core.store import Archive


class HostOutline(NamedTuple):
    """What can be had of a host cheaply, to decide whether it is worth a census."""

    name: str
    #: Never less than its census would find.
    queued: int
    is_claimed: bool
    #: Its saved state, as JSON.
    state: str | None


class Inspector(Archive):
    """Answers at once, and runs no statement for long."""

    is_running: bool

    @abstractmethod
    def meta(self) -> dict[str, Any]:
        """Has "run", "running", "unfinished", "counters", and a "clock" that begins with a time."""

    @abstractmethod
    def has_host(self, name: str) -> bool:
        """Whether anything is saved of it, such as an order for its future queues."""

    @abstractmethod
    def count_queues(self) -> int:
        """The highest of the ids that ``hosts_of_queues`` takes."""

    @abstractmethod
    def hosts_of_queues(self, ids: list[int]) -> list[tuple[str, float, bool]]:
        """Each host, the share of its queues that these are, and whether it is claimed."""

    @abstractmethod
    def longest_queues(self, limit: int) -> list[str]: ...

    @abstractmethod
    def count_troubled(self, trouble: str) -> int: ...

    @abstractmethod
    def newest_troubled(self, trouble: str, limit: int) -> list[str]: ...

    @abstractmethod
    def outlines(self) -> Iterator[HostOutline]: ...

    @abstractmethod
    def troubled_outlines(self) -> Iterator[HostOutline]: ...
