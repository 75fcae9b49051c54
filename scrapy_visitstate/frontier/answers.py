"""What a store is given of a host, and the answers that it gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..common.containers import NEVER, PAST
from .outcomes import Ending
from .records import Place, QueueKey, Record


class SavedHost(NamedTuple):
    """A host as the store keeps it."""

    name: str
    #: A ``HostRecord`` as JSON data. The SQL stores index a few of its facts.
    state: dict[str, Any]
    #: Each origin's robots.txt. On saving, only those that have changed.
    robots: Mapping[str, bytes]


class Claim(NamedTuple):
    """A worker's claim on a workbench entry of a shared crawl."""

    entry: str
    #: When its previous owner can last have fetched from it.
    quiet_since: float


class ClaimedHost(NamedTuple):
    """A host as the store hands it to the frontier."""

    saved: SavedHost
    #: The length of each of its queues that is not empty.
    queues: Mapping[QueueKey, int]
    #: Since when it has been due.
    since: float
    #: By origin, the URL that was queued last, if it still is.
    last_queued: Mapping[str, str] = {}
    #: In a shared crawl, the claim that it comes under. With none, it is another worker's.
    claim: Claim | None = None
    #: If a worker died with it in memory, when that one can last have fetched from it.
    quiet_since: float = PAST

    @classmethod
    def unknown(cls, name: str, now: float) -> "ClaimedHost":
        return cls(SavedHost(name, {}, {}), {}, now)


class BestClaim(NamedTuple):
    """The answer to ``Store.claim_best``."""

    hosts: list[ClaimedHost]
    #: When the next waiting host is due, and the next that has not been ranked.
    next_due: float = NEVER
    next_unranked: float = NEVER
    #: The best score among the due hosts that still wait.
    best: float = PAST


class Census(NamedTuple):
    """What a store has of one host."""

    host: ClaimedHost
    #: How many records each queue has in each place. None is 0.
    counts: Mapping[tuple[QueueKey, Place], int]
    is_claimed: bool


class Found(NamedTuple):
    """What a store knows of one key: a record and its place, or an ending, or both if kept."""

    ending: Ending | None = None
    record: Record | None = None
    place: Place | None = None
    #: How many records are ahead of it in its queue, those that are handed out included.
    ahead: int = 0


class Rejection(NamedTuple):
    """A store's answer to a record that its database will not take."""

    reason: str
