"""What a store must add to the contract for many workers to share it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ..orders.catalog import Order, OrderResult
from ..records import QueueKey
from ..store import Claim, Store


def book_of(worker_name: str) -> str:
    """The book whose notes go when that worker does."""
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
    #: When this worker can next claim a host in line.
    line_due: float
    #: When the calendar's first records are due: of those that recur, and of the others.
    calendar_due: tuple[float, float]
    #: The workloads of the other workers that would take more.
    workloads: Sequence[int]
    #: Whether an entry that nobody has claimed is due.
    has_free_work: bool
    has_inbox: bool
    #: Whether all workers are idle, and nothing waits for one but the calendar.
    is_drained: bool


class Delivery(NamedTuple):
    """What a worker has taken from the inbox, by number."""

    orders: list[tuple[int, Order]]
    urls: list[tuple[int, str]]


class SharedStore(Store):
    """No call takes effect, or is answered, before the ``commit`` that follows it.

    A worker claims a host only together with its workbench entry, and an entry has one owner at a
    time. ``claim`` answers a host of another's entry with no claim and no queues. Each commit
    renews all the worker's claims.

    A worker whose claims have run out and been taken is *stale*. What it says of its old work is
    dropped, and it is given no hosts, until it calls ``start_afresh``.
    """

    durable = is_shared = True
    #: Tells this worker from the others, for people.
    worker_name: str

    def __init__(self) -> None:
        super().__init__()
        self.is_stale = False
        #: Whether a call waits for an answer, and so for the next commit.
        self.has_questions = False
        #: The next commit tells the others of these two. The workload is a number of entries, or
        #: None if this worker would take no more.
        self.workload: int | None = 0
        self.is_idle = False
        self.on_news: Callable[[News], None] = lambda news: None
        self.on_stale: Callable[[], None] = lambda: None
        #: Called when any worker has taken a key out of the seen set.
        self.on_forgetting: Callable[[], None] = lambda: None
        self.on_question: Callable[[], None] = lambda: None
        #: Called when the server is out of reach, when it is back, and when it is given up.
        self.on_absence: Callable[[Exception], None] = lambda error: None
        self.on_return: Callable[[], None] = lambda: None
        self.on_error: Callable[[Exception], None] = _raise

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
    def lose_patience(self) -> None:
        """From now on, wait for an absent server no longer than a claim lasts."""

    @abstractmethod
    def start_afresh(self) -> None:
        """Call when nothing is left of the work that was begun before it became stale."""

    @abstractmethod
    def move(self, name: str, entry: str, then: Callable[[Claim | None], None]) -> None:
        """Put a claimed host under another entry, and claim that unless another worker has it."""

    @abstractmethod
    def hold(
        self,
        wanted: Collection[str],
        released: Collection[str],
        then: Callable[[Mapping[str, bool]], None],
    ) -> None:
        """Take and give up locks. Answer those that it has, and if another waits for each."""

    @abstractmethod
    def post_order(self, order: Order, then: Callable[[int], None]) -> None:
        """Leave the order for its host's owner, and answer its number."""

    @abstractmethod
    def order_result(self, number: int, then: Callable[[OrderResult | None], None]) -> None:
        """Answer the result, or None if there is none yet."""

    @abstractmethod
    def take_inbox(self, urls: int, then: Callable[[Delivery], None]) -> None:
        """Take the orders that are for this worker or for any, and so many added URLs."""

    @abstractmethod
    def order_done(self, number: int, result: OrderResult) -> None: ...

    @abstractmethod
    def urls_done(self, numbers: Sequence[int]) -> None: ...


def _raise(error: Exception) -> None:
    raise error
