"""Orders the hosts in memory by when each may fetch."""

from __future__ import annotations

from ..containers import NEVER, PAST, KeyedHeap
from ..hosts.addresses import Addresses
from ..hosts.limiters import HostLimiter, WorkbenchEntry
from ..hosts.visit_state import Wait
from ..hosts.window import HostQueue
from ..records import REPORTS, Record
from .active_hosts import ActiveHosts
from .eligibility import Eligibility


class Workbench:
    """Finds the lane that has been due longest, in O(log hosts).

    A lane with a first record waits in exactly one place:

    - among its host's ``blocked`` lanes, for an event such as a look-up or a probe's answer;
    - on the timeline, for the end of a backoff, or for its turn to have a request refused;
    - among its limiter's ``ready`` lanes.

    A limiter with ready lanes is on the timeline, parked at the address that delays it, or
    nowhere while all its slots are taken. So is an entry with parked limiters. Whatever makes a wait
    shorter must place the waiter again. A wait that has grown is noticed when its turn comes.
    """

    def __init__(
        self, screen: Eligibility, addresses: Addresses, active_hosts: ActiveHosts
    ) -> None:
        self._active_hosts = active_hosts
        self._eligibility = screen
        self._addresses = addresses
        self._timeline: KeyedHeap[HostQueue | HostLimiter | WorkbenchEntry] = KeyedHeap()

    def next_due(self) -> float:
        return self._timeline.first_time()

    def lane_opens_at(self, lane: HostQueue, head: Record, now: float) -> tuple[float, Wait]:
        """When the lane may fetch, politeness aside. Starts a look-up if one is needed."""
        visit = lane.visit
        if visit.orders.snoozed_until > now:
            return visit.orders.snoozed_until, Wait.SNOOZE
        if not lane.key.exempt and (asleep := visit.asleep_until())[0] > now:
            return asleep
        takes_turns = visit.orders.deferred or not lane.key.exempt
        if takes_turns and not self._active_hosts.admits(visit):
            return NEVER, Wait.TURN
        needs_robots = self._eligibility.needs_robots(visit, head, now)
        if needs_robots and visit.fetching_robots:
            return NEVER, Wait.ROBOTS
        is_free = lane.key.exempt and not needs_robots
        needs_address = not is_free or self._addresses.checks_every_address
        if needs_address and not self._addresses.is_placed(visit.host, now, proxied=head.proxied):
            return NEVER, Wait.LOOKUP
        if not self._addresses.is_ours(visit.host):
            return NEVER, Wait.HANDOVER
        if is_free:
            return PAST, Wait.NOTHING
        return max(visit.opens_at(planning=True), visit.host.opens_at(planning=True))

    def place(self, lane: HostQueue, now: float) -> None:
        head = lane.head()
        if head is None:
            self.remove(lane, now)
            return
        host = lane.visit.host
        if self._eligibility.refusal(lane.visit, head, now):
            if lane not in self._timeline or self._timeline.key(lane) > now:
                self.remove(lane, now)
                self._timeline.put(lane, now)
            return
        opens, _ = self.lane_opens_at(lane, head, now)
        if opens > now:
            self.remove(lane, now)
            if opens == NEVER:
                host.blocked[lane] = None
            else:
                self._timeline.put(lane, opens)
            return
        since = self._timeline.key(lane) if lane in self._timeline else host.seniority
        host.seniority = None
        host.blocked.pop(lane, None)
        self._timeline.discard(lane)
        lane.limiter.ready.put(lane, lane.precedence(head))
        if lane.key.group == REPORTS:  # One for each round of the hosts would fall far behind.
            lane.limiter.due_since = PAST
        elif lane.limiter.due_since is None and since is not None:
            lane.limiter.due_since = min(since, now)
        self.place_limiter(lane.limiter, now)

    def remove(self, lane: HostQueue, now: float) -> None:
        lane.visit.host.blocked.pop(lane, None)
        self._timeline.discard(lane)
        if lane in lane.limiter.ready:
            lane.limiter.ready.discard(lane)
            self.place_limiter(lane.limiter, now)

    def place_limiter(self, limiter: HostLimiter, now: float) -> None:
        opens = limiter.opens_at(planning=True) if limiter.ready else NEVER
        if (entry := limiter.parked_at) is not None:
            if opens <= now and _entry_of(limiter.ready.first()) is entry:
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
            self._timeline.put(entry, max(opens, entry.parked.first_time()))

    def step(self, now: float) -> HostQueue | None:
        """Deal with the first thing on the timeline, which must be due.

        Return a lane whose first record is to be fetched or refused now. It is off the workbench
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
        lane = limiter.ready.first()
        head = lane.head()
        if (
            head is None
            or self._eligibility.refusal(lane.visit, head, now)
            or self.lane_opens_at(lane, head, now)[0] > now
        ):
            self.place(lane, now)
            return None
        entry = _entry_of(lane)
        if limiter.opens_at(planning=True) > now or limiter.parked_at not in (None, entry):
            self.place_limiter(limiter, now)
            return None
        if entry is not None and limiter.parked_at is None:
            entry.make_room_for(limiter.concurrency)
            # Those parked before it go first, even if the address has just opened.
            if entry.parked or entry.opens_at(planning=True) > now:
                entry.parked.put(limiter, self._timeline.key(limiter))
                limiter.parked_at = entry
                self._timeline.discard(limiter)
                self.place_entry(entry)
                return None
        # Having had its turn, it goes to the back.
        self._unpark(limiter)
        self._timeline.discard(limiter)
        limiter.due_since = None
        limiter.ready.discard(lane)
        self.place_limiter(limiter, now)
        return lane

    def _unpark(self, limiter: HostLimiter) -> None:
        if (entry := limiter.parked_at) is not None:
            limiter.parked_at = None
            entry.parked.discard(limiter)
            self.place_entry(entry)


def _entry_of(lane: HostQueue) -> WorkbenchEntry | None:
    return None if lane.key.exempt else lane.visit.host.entry
