"""Orders the hosts in memory by when each may fetch."""

from __future__ import annotations

from .addresses import Addresses
from .agenda import NEVER, PAST, Agenda
from .gates import Pacer, WorkbenchEntry
from .lane import Lane
from .records import REPORTS, Record
from .rota import Rota
from .screen import Screen
from .visit_state import Wait


class Workbench:
    """Finds the lane that has been due longest, in O(log hosts).

    A lane with a first record waits in exactly one place:

    - among its host's ``blocked`` lanes, for an event such as a look-up or a probe's answer;
    - on the timeline, for the end of a backoff, or for its turn to have a request refused;
    - among its pacer's ``ready`` lanes.

    A pacer with ready lanes is on the timeline, or parked at the address that holds it back, or
    nowhere while all its slots are taken. So is an entry with parked pacers. Whatever makes a wait
    shorter must place the waiter again. A wait that has grown is noticed when its turn comes.
    """

    def __init__(self, screen: Screen, addresses: Addresses, rota: Rota) -> None:
        self._rota = rota
        self._screen = screen
        self._addresses = addresses
        self._timeline: Agenda[Lane | Pacer | WorkbenchEntry] = Agenda()

    def next_due(self) -> float:
        return self._timeline.first_time()

    def lane_opens_at(self, lane: Lane, head: Record, now: float) -> tuple[float, Wait]:
        """When the lane may fetch, politeness aside. Starts a look-up if one is needed."""
        visit = lane.visit
        if visit.orders.snoozed_until > now:
            return visit.orders.snoozed_until, Wait.SNOOZE
        if not lane.key.exempt and (asleep := visit.asleep_until())[0] > now:
            return asleep
        takes_turns = visit.orders.deferred or not lane.key.exempt
        if takes_turns and not self._rota.admits(visit):
            return NEVER, Wait.TURN
        needs_robots = self._screen.needs_robots(visit, head, now)
        if needs_robots and visit.fetching_robots:
            return NEVER, Wait.ROBOTS
        is_free = lane.key.exempt and not needs_robots
        needs_address = not is_free or self._addresses.screens_all
        if needs_address and not self._addresses.is_placed(visit.host, now, proxied=head.proxied):
            return NEVER, Wait.LOOKUP
        if not self._addresses.is_ours(visit.host):
            return NEVER, Wait.HANDOVER
        if is_free:
            return PAST, Wait.NOTHING
        return max(visit.opens_at(planning=True), visit.host.opens_at(planning=True))

    def place(self, lane: Lane, now: float) -> None:
        head = lane.head()
        if head is None:
            self.remove(lane, now)
            return
        host = lane.visit.host
        if self._screen.refusal(lane.visit, head, now):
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
        lane.pacer.ready.put(lane, lane.precedence(head))
        if lane.key.group == REPORTS:  # One for each round of the hosts would fall far behind.
            lane.pacer.due_since = PAST
        elif lane.pacer.due_since is None and since is not None:
            lane.pacer.due_since = min(since, now)
        self.place_pacer(lane.pacer, now)

    def remove(self, lane: Lane, now: float) -> None:
        lane.visit.host.blocked.pop(lane, None)
        self._timeline.discard(lane)
        if lane in lane.pacer.ready:
            lane.pacer.ready.discard(lane)
            self.place_pacer(lane.pacer, now)

    def place_pacer(self, pacer: Pacer, now: float) -> None:
        opens = pacer.opens_at(planning=True) if pacer.ready else NEVER
        if (entry := pacer.parked_at) is not None:
            if opens <= now and _entry_of(pacer.ready.first()) is entry:
                return
            self._unpark(pacer)
        if opens == NEVER:
            pacer.due_since = None
            self._timeline.discard(pacer)
            return
        if pacer.due_since is None:
            pacer.due_since = now
        self._timeline.put(pacer, max(opens, pacer.due_since))

    def place_entry(self, entry: WorkbenchEntry) -> None:
        opens = entry.opens_at(planning=True) if entry.parked else NEVER
        if opens == NEVER:
            self._timeline.discard(entry)
        else:
            self._timeline.put(entry, max(opens, entry.parked.first_time()))

    def step(self, now: float) -> Lane | None:
        """Deal with the first thing on the timeline, which must be due.

        Return a lane whose first record is to be fetched or refused now. It is off the workbench
        until it is placed again. None means that something else was moved: ask again.
        """
        first = self._timeline.first()
        if isinstance(first, Lane):
            head = first.head()
            if head is not None and self._screen.refusal(first.visit, head, now):
                self._timeline.discard(first)
                return first
            self.place(first, now)
            return None
        if isinstance(first, Pacer):
            return self._offer(first, now)
        if first.opens_at(planning=True) > now:
            self.place_entry(first)
            return None
        return self._offer(first.parked.first(), now)

    def _offer(self, pacer: Pacer, now: float) -> Lane | None:
        lane = pacer.ready.first()
        head = lane.head()
        if (
            head is None
            or self._screen.refusal(lane.visit, head, now)
            or self.lane_opens_at(lane, head, now)[0] > now
        ):
            self.place(lane, now)
            return None
        entry = _entry_of(lane)
        if pacer.opens_at(planning=True) > now or pacer.parked_at not in (None, entry):
            self.place_pacer(pacer, now)
            return None
        if entry is not None and pacer.parked_at is None:
            entry.make_room_for(pacer.concurrency)
            # Those parked before it go first, even if the address has just opened.
            if entry.parked or entry.opens_at(planning=True) > now:
                entry.parked.put(pacer, self._timeline.key(pacer))
                pacer.parked_at = entry
                self._timeline.discard(pacer)
                self.place_entry(entry)
                return None
        # Having had its turn, it goes to the back.
        self._unpark(pacer)
        self._timeline.discard(pacer)
        pacer.due_since = None
        pacer.ready.discard(lane)
        self.place_pacer(pacer, now)
        return lane

    def _unpark(self, pacer: Pacer) -> None:
        if (entry := pacer.parked_at) is not None:
            pacer.parked_at = None
            entry.parked.discard(pacer)
            self.place_entry(entry)


def _entry_of(lane: Lane) -> WorkbenchEntry | None:
    return None if lane.key.exempt else lane.visit.host.entry
