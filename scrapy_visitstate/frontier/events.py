"""What the frontier tells its caller, or asks of it."""

from typing import Any, NamedTuple

from .lease import Lease
from .outcomes import Ending
from .records import QueueKey, Record


class LookUp(NamedTuple):
    """Resolve this name, and answer with ``Frontier.resolved``."""

    name: str
    #: Whether it has been resolved before, so that a cached answer will not do.
    again: bool


class GateOpened(NamedTuple):
    """A lease that waited at the gate has started, or has been refused."""

    lease: Lease


class Duplicate(NamedTuple):
    record: Record


class Rejected(NamedTuple):
    """The store has refused the record."""

    record: Record
    reason: str


class Broken(NamedTuple):
    """A visit state has begun to back off."""

    origin: str
    reason: str


class Mended(NamedTuple):
    """A visit state that was broken works again."""

    origin: str
    reason: str


class Purged(NamedTuple):
    origin: str
    reason: str
    queued: int


class PaceLearned(NamedTuple):
    """A host or an address has begun to be slowed."""

    name: str
    cause: str


class QuotaSpent(NamedTuple):
    name: str
    wait: float


class Banned(NamedTuple):
    """A site that used to serve the crawler now refuses it."""

    origin: str
    cause: str


class LongWait(NamedTuple):
    """A host, or one page, has asked for a wait that the user should know of."""

    name: str
    cause: str
    seconds: float
    #: Whether the run stays open for it.
    is_sat_out: bool


class SendCheck(NamedTuple):
    """Fetch the lease's URL as the site's other pages were fetched, and finish the lease."""

    lease: Lease


class Judged(NamedTuple):
    """An inquiry has ended, and the held lease has its ``decision``. None means no failure."""

    lease: Lease


class Removed(NamedTuple):
    """Records have been taken from the queues by order, without being handed out."""

    records: list[Record]
    ending: Ending


class HandedOver(NamedTuple):
    """A worker has given an address to another, to even out their work."""


class LimitsChanged(NamedTuple):
    host: str
    delay: float
    concurrency: int


class RobotsGivenUp(NamedTuple):
    origin: str
    reason: str


class PauseChanged(NamedTuple):
    is_paused: bool


class OutageBegan(NamedTuple):
    addresses: int


class SendProbe(NamedTuple):
    """Fetch something harmless from this origin, which answered not long ago."""

    queue: QueueKey
    route: Any


class OutageEnded(NamedTuple):
    duration: float


class OutageTooLong(NamedTuple):
    duration: float


#: Any of the above.
Event = tuple[object, ...]
