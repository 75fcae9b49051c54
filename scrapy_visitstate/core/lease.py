"""A request between the frontier and the end of its callback."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from .records import Fate, Record

if TYPE_CHECKING:
    from .hosts.limiters import HostLimiter, Limiter, WorkbenchEntry
    from .hosts.visit_state import VisitState
    from .hosts.window import HostQueue


class Purpose(Enum):
    PAGE = auto()
    ROBOTS = auto()
    #: A redirect that a robots.txt fetch follows.
    ROBOTS_REDIRECT = auto()
    #: A fetch that only tests the network during an outage.
    NETWORK_PROBE = auto()


class Stage(Enum):
    #: Locks no slot: a refusal, or a download that did not come through the queue.
    UNRESERVED = auto()
    RESERVED = auto()
    FETCHING = auto()
    RELEASED = auto()


class Waiver(NamedTuple):
    """The right of a burst's next fetch to skip the rests that its last one left."""

    burst_ends: float
    rests: Mapping[Limiter, float]


@dataclass(slots=True, eq=False)
class Lease:
    """Locks politeness slots until the download ends, and its record until it is finished."""

    #: For robots.txt, the record that needs the rules.
    record: Record
    visit: VisitState
    #: The host's or download slot's, then that of a slot that a middleware chose later.
    limiters: tuple[HostLimiter, ...]
    purpose: Purpose = Purpose.PAGE
    #: The queue it came from, unless it bypassed the queues.
    lane: HostQueue | None = None
    #: Set if the request must not be downloaded.
    refusal: Fate | None = None
    stage: Stage = Stage.UNRESERVED
    #: These differ only if the host's address changed before the fetch started.
    reserved_entry: WorkbenchEntry | None = None
    entry: WorkbenchEntry | None = None
    started: float = 0.0
    #: Whether it started while its visit state was broken or had not answered yet.
    is_probe: bool = False
    #: The visit state's count of failures at the start, which tells fetches that fail together.
    epoch: int = 0
    #: The caller's note of the proxy in use, or None.
    route: Any = None
    waiver: Waiver | None = None
    #: Once it has fetched, until when each slot that it used rests.
    rests: Mapping[Limiter, float] | None = None

    @property
    def exempt(self) -> bool:
        return not self.limiters
