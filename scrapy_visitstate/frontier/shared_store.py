"""What a store must add to the contract for many workers to share it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..common.containers import Hook
from .answers import Claim
from .records import QueueKey
from .store import Store, Then


def table_of(worker_name: str) -> str:
    """Return the name of the table whose rows are deleted when that worker leaves."""
    return f"worker {worker_name}"


class Notice(NamedTuple):
    """Tells a host's owner that another worker has changed one of its queues."""

    queue: QueueKey
    #: How many records have joined it, and the highest of their priorities.
    added: int
    priority: int
    has_removals: bool


class News(NamedTuple):
    """How the whole crawl stood at the end of one commit."""

    notices: Sequence[Notice]
    #: When this worker can next claim a waiting host.
    waiting_due: float
    #: When the first delayed records are due: of those that recur, and of the others.
    delayed_due: tuple[float, float]
    #: The workloads of the other workers that would take more.
    workloads: Sequence[int]
    #: Whether an entry that nobody has claimed is due.
    has_free_work: bool
    has_inbox: bool
    #: Whether all workers are idle, and nothing waits for one but delayed records.
    is_drained: bool


class Delivery(NamedTuple):
    """What a process has taken from the inbox, by number. Orders are in JSON."""

    orders: list[tuple[int, str]]
    urls: list[tuple[int, str]]


class SharedStore(Store):
    """No call takes effect, or is answered, before the ``commit`` that follows it.

    A worker claims a host only together with its workbench entry, and an entry has one owner at a
    time. ``claim`` answers a host of another worker with no claim and no queues. Each commit
    renews all the worker's claims.

    A worker that has lost its claims is *stale*. What it says of its old work is dropped, and it
    is given no hosts, until it calls ``start_afresh``.
    """

    durable = is_shared = True
    #: Tells this worker from the others, for people.
    worker_name: str

    def __init__(self) -> None:
        super().__init__()
        self.is_stale = False
        self.news: News | None = None
        #: Whether a call waits for an answer, and so for the next commit.
        self.has_questions = False
        #: The next commit tells the others of these two. The workload is a number of entries, or
        #: None if this worker would take no more.
        self.workload: int | None = 0
        self.is_idle = False
        self.asked: Hook[[]] = Hook()
        self.committed: Hook[[News]] = Hook()
        self.lost_claims: Hook[[]] = Hook()
        self.disconnected: Hook[[Exception]] = Hook()
        self.reconnected: Hook[[]] = Hook()

    @abstractmethod
    def move(self, name: str, entry: str, then: Then[Claim | None], /) -> None:
        """Put a claimed host under another entry, and claim that unless another worker has it."""

    @abstractmethod
    def change_locks(
        self, wanted: Collection[str], released: Collection[str], then: Then[Mapping[str, bool]], /
    ) -> None:
        """Take and give up locks. Answer those that this worker has, and if others want each."""

    @abstractmethod
    def post_order(self, host: str | None, text: str, then: Then[int], /) -> None:
        """Leave an order for its host's owner, and answer its number."""

    @abstractmethod
    def read_result(self, number: int, then: Then[dict[str, Any] | None], /) -> None:
        """Answer the result of an order, or None if there is none yet."""

    @abstractmethod
    def take_inbox(self, urls: int, then: Then[Delivery], /) -> None:
        """Take the orders that are for this worker or for any, and so many added URLs."""

    @abstractmethod
    def finish_order(self, number: int, result: dict[str, Any], /) -> None:
        """Leave an order's result for its sender."""

    @abstractmethod
    def finish_urls(self, numbers: Sequence[int], /) -> None:
        """Take added URLs out of the inbox."""

    @property
    @abstractmethod
    def claim_time_left(self) -> float:
        """For how much longer this worker may fetch, unless a commit renews its claims."""

    @property
    @abstractmethod
    def is_congested(self) -> bool:
        """Whether the store is out of reach, or so far behind that no more work should begin."""

    @property
    @abstractmethod
    def is_committing(self) -> bool:
        """Whether a commit is under way. If so, ``commit`` does nothing."""

    @abstractmethod
    def ping(self, then: Callable[[None], object]) -> None:
        """Call ``then`` when the server has shown that it answers."""

    @abstractmethod
    def check_silence(self) -> None:
        """Call once a second or more often. It notices a server that has stopped answering."""

    @abstractmethod
    def lose_patience(self) -> None:
        """From now on, wait for an absent server no longer than a claim lasts."""

    @abstractmethod
    def start_afresh(self) -> None:
        """Call when nothing is left of the work that was begun before it became stale."""
