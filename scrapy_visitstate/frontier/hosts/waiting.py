"""Decides when the hosts that wait in the store are claimed, and whether the oldest or newest."""

from ...common.containers import NEVER, PAST

#: Hosts are claimed this many at a time, and more slowly while as many await a look-up.
CLAIM_BATCH = 64
#: A host that cannot fetch within this many seconds gives up its memory to a waiting one.
SOON = 5.0
#: While the oldest waiting hosts are stuck, so many of the newest are claimed, this often.
BACK_BATCH = 16
BACK_INTERVAL = 0.25
#: The seconds between two claims while look-ups are backed up, or while memory has no room.
SLOW_INTERVAL = 1.0


class WaitingHosts:
    """Schedules the claims of waiting hosts. They go first come, first served, from the *front*.

    Nothing tells a host's address before it is claimed. So a long run of hosts that share one
    address, or whose look-ups hang, is slow to get through. A newcomer must not wait for that, so
    while the front is stuck, hosts are also claimed from the *back*.
    """

    def __init__(self) -> None:
        #: When the first of the waiting hosts is due.
        self.first_due = PAST
        #: When a host last began to wait, unless the back has been claimed since.
        self.last_arrival: float | None = NEVER
        #: When a host last began to wait long for its address.
        self.crowded_at = PAST
        self.leases_since_claim = 0
        self._last_claim = self._next_front = self._next_back = self._full_at = PAST

    def is_full(self, now: float) -> bool:
        """Whether a waiting host has lately found no room in memory."""
        return now < self._full_at + 2 * SLOW_INTERVAL

    def next_claim(self, now: float, *, bounded: bool, backed_up: bool, ahead: bool) -> float:
        """Return when to claim next. With ``ahead``, hosts are claimed before they are due."""
        due = self.first_due
        if ahead and due < NEVER:
            due = min(due, self._last_claim + BACK_INTERVAL)
        if backed_up:
            return max(due, self._last_claim + SLOW_INTERVAL)
        # With memory to save, the waiting hosts get a turn for each round of the hosts in memory.
        front = max(due, self._last_claim, self._next_front) if bounded else due
        if self.last_arrival is not None and now < self.crowded_at + SOON:
            return min(front, max(self.first_due, self._next_back))
        return front

    def takes_the_back(self, now: float, *, backed_up: bool) -> bool:
        if self.last_arrival is None or now < max(self._next_back, self.first_due):
            return False
        return backed_up or now < self.crowded_at + SOON

    def note_claim(
        self, now: float, *, back: bool, backed_up: bool, room: int, unused: int
    ) -> None:
        """Record a claim, and set how long the next must wait.

        ``unused`` is the number of hosts that were unloaded for it before they had fetched
        anything.
        """
        if back:  # If look-ups are backed up, the next slow claim goes to the front.
            self._next_back = now + (1.5 * SLOW_INTERVAL if backed_up else BACK_INTERVAL)
            if room:
                self.last_arrival = None
        elif room:
            # Swapping unused hosts may be in vain, so a busy crawl does it less often.
            busy = self.leases_since_claim / CLAIM_BATCH
            self._next_front = now + min(2.0, unused * (0.002 + 0.01 * busy))
            self.leases_since_claim = 0
        else:
            self._next_front = now + SLOW_INTERVAL
            self._full_at = now
        self._last_claim = now
