"""Orders the hosts in memory by when each may fetch, in its turn or in a burst."""

from collections.abc import Callable

from ...common.containers import NEVER, PAST, KeyedHeap
from ..hosts.limiters import Waiver
from ..hosts.line import SOON, ClaimSchedule
from ..hosts.visit_state import HostLimiter, HostQueue, WorkbenchEntry
from ..lease import Lease
from ..ranking import Ranking
from ..records import INTERNAL
from .eligibility import Eligibility
from .timeline import RankedTimeline
from .waits import Waits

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
        line: ClaimSchedule,
        ranking: Ranking | None,
    ) -> None:
        """``prepare`` starts what a queue needs, and returns when its own waits end."""
        self._eligibility = eligibility
        self._waits = waits
        self._prepare = prepare
        self._line = line
        self._ranking = ranking
        self._ranked = RankedTimeline(self._score) if ranking else None
        self._timeline = self._ranked or KeyedHeap[_Waiter]()

    def best_score(self, now: float) -> float:
        """Of the queues that are due. With a ranking, call it before each step."""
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
        """One that is due already cannot gain, and what it has lost is noticed at its turn."""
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
                    self._line.crowded_at = now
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


class Bursts:
    """A fetch always leaves its slots resting. In a burst, the next fetch may waive those rests.

    So nobody else gets the slots meanwhile, and a burst that is not continued needs no tidying.
    """

    def __init__(self, duration: float, eligibility: Eligibility, waits: Waits) -> None:
        self._duration = duration
        self._eligibility = eligibility
        self._waits = waits
        self._due: KeyedHeap[HostQueue] = KeyedHeap()

    def next_due(self) -> float:
        return self._due.first_time()

    def extend(self, lease: Lease, now: float) -> bool:
        """Call after a success that left the connection open. Return whether the burst goes on."""
        ends = lease.waiver.burst_ends if lease.waiver else lease.started + self._duration
        if now >= ends or not lease.rests:
            return False
        waivers = lease.visit.waivers
        waivers[:] = [waiver for waiver in waivers if waiver.burst_ends > now]
        waivers.append(Waiver(ends, lease.rests))
        return True

    def place(self, queue: HostQueue, now: float) -> None:
        if queue.visit.waivers or self._due:
            opens = self._opens_at(queue, now)
            if opens < NEVER:
                self._due.put(queue, opens)
            else:
                self._due.discard(queue)

    def step(self, now: float) -> tuple[HostQueue, Waiver] | None:
        """Deal with the first queue, which must be due. None means: ask again."""
        queue = self._due.first()
        if self._opens_at(queue, now) > now:
            self.place(queue, now)
            return None
        self._due.discard(queue)
        return queue, queue.visit.waivers.pop()

    def _opens_at(self, queue: HostQueue, now: float) -> float:
        visit, head = queue.visit, queue.head()
        if not visit.waivers or head is None or queue.key.exempt or visit.host.crawl_delay:
            return NEVER
        if (
            visit.queues.get(queue.key) is not queue
            or self._eligibility.refusal(visit, head, now)
            or self._eligibility.needs_robots(visit, head, now)
        ):
            return NEVER
        waiver = visit.waivers[-1]
        opens = max(now, *(until for until, _ in self._waits.of_queue(queue, now, waiver)))
        return opens if opens < min(waiver.burst_ends, max(waiver.rests.values())) else NEVER
