"""Orders the hosts in memory by when each may fetch, in its turn or in a burst."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ...common.containers import NEVER, PAST, KeyedHeap
from ..hosts.visit_state import HostLimiter, HostQueue, WorkbenchEntry
from ..hosts.waiting import SOON, WaitingHosts
from ..policy import Ranking
from ..records import INTERNAL
from .eligibility import Eligibility
from .waits import Waits

T = TypeVar("T")
_Waiter = HostQueue | HostLimiter | WorkbenchEntry


class Workbench:
    """Finds the queue that has been due longest, or with a ranking the best, in O(log hosts).

    A queue with a first record waits in exactly one place:

    - among its host's ``blocked`` queues, for an event such as a look-up or a probe's answer;
    - on the timeline, for the end of a backoff, or for its turn to have a request refused;
    - among its limiter's ``ready`` queues.

    A limiter with ready queues is on the timeline, or parked at the address that holds it back,
    or nowhere while all its slots are taken. So is an entry with parked limiters. Whatever makes a
    wait shorter must place the waiter again. A wait that has grown is noticed when its turn comes.
    """

    def __init__(
        self,
        eligibility: Eligibility,
        waits: Waits,
        prepare: Callable[[HostQueue, float], float],
        waiting: WaitingHosts,
        ranking: Ranking | None,
    ) -> None:
        """``prepare`` starts what a queue needs, and returns when its own waits end."""
        self._eligibility = eligibility
        self._waits = waits
        self._prepare = prepare
        self._waiting = waiting
        self._ranking = ranking
        self._ranked = RankedTimeline(self._score) if ranking else None
        self._timeline = self._ranked or KeyedHeap[_Waiter]()

    def best_score(self, now: float) -> float:
        """Return the best score of the due queues. With a ranking, call it before each step."""
        return self._ranked.best_score(now) if self._ranked else PAST

    def next_due(self) -> float:
        return self._timeline.first_time()

    def place(self, queue: HostQueue, now: float) -> None:
        head = queue.head()
        if head is None:
            self.remove(queue, now)
            return
        host = queue.visit.host
        if self._eligibility.refusal(queue.visit, head, now):
            if queue not in self._timeline or self._timeline.key(queue) > now:
                self.remove(queue, now)
                self._timeline.put(queue, now)
            elif self._ranked:
                self._timeline.put(queue, self._timeline.key(queue))
            return
        opens = self._prepare(queue, now)
        if opens > now:
            self.remove(queue, now)
            if opens == NEVER:
                host.blocked[queue] = None
            else:
                self._timeline.put(queue, opens)
            return
        since = self._timeline.key(queue) if queue in self._timeline else host.seniority
        host.seniority = None
        host.blocked.pop(queue, None)
        self._timeline.discard(queue)
        queue.limiter.ready.put(queue, queue.precedence(head))
        if queue.key.group == INTERNAL:  # One for each round of the hosts would fall far behind.
            queue.limiter.due_since = PAST
        elif queue.limiter.due_since is None and since is not None:
            queue.limiter.due_since = min(since, now)
        self.place_limiter(queue.limiter, now)

    def keep_ready(self, queue: HostQueue, now: float) -> bool:
        """Place a queue that was ready by its new first record, unless that needs a closer look."""
        head = queue.head()
        if head is None or queue.key.group or self._eligibility.refusal(queue.visit, head, now):
            return False
        queue.limiter.ready.put(queue, queue.precedence(head))
        self.review_limiter(queue.limiter, now)
        return True

    def review_limiter(self, limiter: HostLimiter, now: float) -> None:
        """Place a limiter again if it may have become due sooner.

        One that is due already cannot gain, and what it has lost is noticed at its turn.
        """
        timeline = self._timeline
        if limiter.ready and (
            self._ranked or limiter not in timeline or timeline.key(limiter) > now
        ):
            self.place_limiter(limiter, now)

    def remove(self, queue: HostQueue, now: float) -> None:
        queue.visit.host.blocked.pop(queue, None)
        self._timeline.discard(queue)
        if queue in queue.limiter.ready:
            queue.limiter.ready.discard(queue)
            self.place_limiter(queue.limiter, now)

    def place_limiter(self, limiter: HostLimiter, now: float) -> None:
        opens = limiter.opens_at(planning=True) if limiter.ready else NEVER
        if (entry := limiter.parked_at) is not None:
            if opens <= now and _entry_of(limiter.ready.first()) is entry:
                if self._ranked:
                    self._park(limiter, entry, entry.parked.key(limiter)[1])
                return
            self._unpark(limiter)
        if opens == NEVER:
            limiter.due_since = None
            self._timeline.discard(limiter)
            return
        if limiter.due_since is None:
            limiter.due_since = now
        self._timeline.put(limiter, max(opens, limiter.due_since))

    def place_entry(self, entry: WorkbenchEntry) -> None:
        opens = entry.opens_at(planning=True) if entry.parked else NEVER
        if opens == NEVER:
            self._timeline.discard(entry)
        else:
            self._timeline.put(entry, max(opens, entry.parked.key(entry.parked.first())[1]))

    def step(self, now: float) -> HostQueue | None:
        """Deal with the first thing on the timeline, which must be due.

        Return a queue whose first record is to be fetched or refused now. It is off the workbench
        until it is placed again. None means that something else was moved: ask again.
        """
        first = self._timeline.first()
        if isinstance(first, HostQueue):
            head = first.head()
            if head is not None and self._eligibility.refusal(first.visit, head, now):
                self._timeline.discard(first)
                return first
            self.place(first, now)
            return None
        if isinstance(first, HostLimiter):
            return self._offer(first, now)
        if first.opens_at(planning=True) > now:
            self.place_entry(first)
            return None
        return self._offer(first.parked.first(), now)

    def _offer(self, limiter: HostLimiter, now: float) -> HostQueue | None:
        """Return the limiter's first queue if it may fetch now, or else move it to its wait."""
        queue = limiter.ready.first()
        if queue.head() is None or self._waits.own_wait(queue, now)[0] > now:
            self.place(queue, now)
            return None
        entry = _entry_of(queue)
        if limiter.opens_at(planning=True) > now or limiter.parked_at not in (None, entry):
            self.place_limiter(limiter, now)
            return None
        if entry is not None and limiter.parked_at is None:
            entry.make_room_for(limiter.concurrency)
            # Those parked before it go first, even if the address has just opened.
            if entry.parked or entry.opens_at(planning=True) > now:
                self._park(limiter, entry, self._timeline.key(limiter))
                if entry.backlog > SOON:
                    self._waiting.crowded_at = now
                self._timeline.discard(limiter)
                return None
        # Having had its turn, it goes to the back.
        self._unpark(limiter)
        self._timeline.discard(limiter)
        limiter.due_since = None
        limiter.ready.discard(queue)
        if limiter.ready:
            self.place_limiter(limiter, now)
        return queue

    def _park(self, limiter: HostLimiter, entry: WorkbenchEntry, since: float) -> None:
        entry.parked.put(limiter, (-self._score(limiter, since), since))
        limiter.parked_at = entry
        self.place_entry(entry)

    def _score(self, waiter: _Waiter, since: float) -> float:
        if self._ranking is None:
            return 0
        if isinstance(waiter, WorkbenchEntry):
            return -float(waiter.parked.key(waiter.parked.first())[0])
        queue = waiter if isinstance(waiter, HostQueue) else waiter.ready.first()
        if (head := queue.head()) is None or queue.key.group == INTERNAL:
            return NEVER
        return self._ranking.score(head.priority + queue.visit.host.priority, since)

    def _unpark(self, limiter: HostLimiter) -> None:
        if (entry := limiter.parked_at) is not None:
            limiter.parked_at = None
            entry.parked.discard(limiter)
            self.place_entry(entry)


def _entry_of(queue: HostQueue) -> WorkbenchEntry | None:
    return None if queue.key.exempt else queue.visit.host.entry


class RankedTimeline(Generic[T]):
    """The timeline when priorities count across hosts: of the due items, the best is first.

    An item is scored once, when it is found due. Put it in again if its score may have changed.
    """

    def __init__(self, score: Callable[[T, float], float]) -> None:
        self._score = score
        self._later: KeyedHeap[T] = KeyedHeap()
        self._due: KeyedHeap[T] = KeyedHeap()

    def __contains__(self, item: T) -> bool:
        return item in self._later or item in self._due

    def key(self, item: T) -> float:
        return float(self._due.key(item)[1] if item in self._due else self._later.key(item))

    def put(self, item: T, time: float) -> None:
        self._due.discard(item)
        self._later.put(item, time)

    def discard(self, item: T) -> None:
        self._due.discard(item)
        self._later.discard(item)

    def best_score(self, now: float) -> float:
        """Score the items that have fallen due, and return the best. Call it before ``first``."""
        later, due = self._later, self._due
        while (time := later.first_time()) <= now:
            item = later.first()
            later.discard(item)
            due.put(item, (-self._score(item, time), time))
        return -float(due.key(due.first())[0]) if due else PAST

    def first(self) -> T:
        return self._due.first()

    def first_time(self) -> float:
        return self.key(self._due.first()) if self._due else self._later.first_time()
