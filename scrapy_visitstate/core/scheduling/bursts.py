"""Lets a visit state go on fetching over its open connection before it rests."""

from __future__ import annotations

from ..containers import NEVER, PAST, KeyedHeap
from ..hosts.window import HostQueue
from ..lease import Lease, Waiver
from .eligibility import Eligibility
from .workbench import Workbench


class Bursts:
    """A fetch always leaves its slots resting. In a burst, the next fetch may waive those rests.

    So nobody else gets the slots meanwhile, and a burst that is not continued needs no tidying.
    """

    def __init__(self, duration: float, screen: Eligibility, workbench: Workbench) -> None:
        self._duration = duration
        self._eligibility = screen
        self._workbench = workbench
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

    def place(self, lane: HostQueue, now: float) -> None:
        if lane.visit.waivers or self._due:
            opens = self._opens_at(lane, now)
            if opens < NEVER:
                self._due.put(lane, opens)
            else:
                self._due.discard(lane)

    def step(self, now: float) -> tuple[HostQueue, Waiver] | None:
        """Deal with the first lane, which must be due. None means: ask again."""
        lane = self._due.first()
        if self._opens_at(lane, now) > now:
            self.place(lane, now)
            return None
        self._due.discard(lane)
        self._workbench.remove(lane, now)
        return lane, lane.visit.waivers.pop()

    def _opens_at(self, lane: HostQueue, now: float) -> float:
        visit, head = lane.visit, lane.head()
        if not visit.waivers or head is None or lane.key.exempt or visit.host.crawl_delay:
            return NEVER
        if (
            visit.lanes.get(lane.key) is not lane
            or self._eligibility.refusal(visit, head, now)
            or self._eligibility.needs_robots(visit, head, now)
        ):
            return NEVER
        waiver = visit.waivers[-1]
        opens = max(now, self._workbench.lane_opens_at(lane, head, now)[0])
        for gate in filter(None, (lane.limiter, visit.host.entry)):
            opens = max(opens, gate.opens_at(planning=True, waived=waiver.rests.get(gate, PAST)))
        return opens if opens < min(waiver.burst_ends, max(waiver.rests.values())) else NEVER
