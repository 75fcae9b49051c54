"""Lets a visit state make several fetches in a row over a connection that is still open."""

from ...common.containers import NEVER, KeyedHeap
from ..hosts.limiters import Waiver
from ..hosts.visit_state import HostQueue
from ..lease import Lease
from .eligibility import Eligibility
from .waits import Waits


class Bursts:
    """Orders the queues that can continue a burst, by when they can.

    A fetch always leaves its slots resting. In a burst, the next fetch may waive those rests. So
    nobody else gets the slots meanwhile, and a burst that is not continued needs no tidying.
    """

    def __init__(self, duration: float, eligibility: Eligibility, waits: Waits) -> None:
        self._duration = duration
        self._eligibility = eligibility
        self._waits = waits
        self._due: KeyedHeap[HostQueue] = KeyedHeap()

    def next_due(self) -> float:
        return self._due.first_time()

    def extend(self, lease: Lease, now: float) -> bool:
        """Allow one more fetch after a success that left the connection open, if there is time."""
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
        visit = queue.visit
        head = queue.head()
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
