"""Limits how many hosts are crawled at once, and lets the others take turns."""

from collections.abc import Callable

from ...common.containers import NEVER, KeyedHeap
from ..hosts.cache import HostCache, can_unload
from ..hosts.visit_state import Host, VisitState
from ..policy import Policy
from ..records import WAITING
from .best_first import MARGIN
from .waits import sleep_of


class ActiveHosts:
    """Activates visit states as they get work, within the limit on active hosts.

    A host stays active until it has had its share or has nothing that it may fetch, and then
    until its last lease ends. With a ranking, it also gives way to a better one that waits.
    """

    def __init__(
        self, policy: Policy, cache: HostCache, visit_changed: Callable[[VisitState], None]
    ) -> None:
        self._limit = policy.max_active_hosts
        self._share = policy.active_share
        self._saves_memory = policy.footprint.host_bytes is not None
        self._cache = cache
        self._visit_changed = visit_changed
        #: With a limit, what is left of the share of each active host.
        self._shares: dict[Host, int] = {}
        self._ranking = policy.ranking if self._limit else None
        #: By their scores, negated, and then in the order of their coming.
        self._awaiting_turn: KeyedHeap[Host] = KeyedHeap()
        #: An active host keeps the score that it has waited for until its first fetch.
        self._first_scores: dict[Host, float] = {}
        self._deferred: dict[VisitState, None] = {}
        cache.released.add(self._forget)

    @property
    def has_room(self) -> bool:
        return not self._limit or len(self._shares) < self._limit

    @property
    def has_hosts_awaiting_turn(self) -> bool:
        return bool(self._awaiting_turn)

    @property
    def has_inactive(self) -> bool:
        return bool(self._awaiting_turn or self._deferred)

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def best_awaiting_turn(self) -> float:
        """Return the best score among the hosts that await a turn."""
        return -float(self._awaiting_turn.key(self._awaiting_turn.first()))

    def has_turn(self, visit: VisitState) -> bool:
        if self._limit and not visit.orders.deferred:
            return self._shares.get(visit.host, 0) > 0
        return visit.active

    def enrol(self, visit: VisitState) -> None:
        """Have a visit state wait for its turn."""
        visit.active = False
        if visit.orders.deferred:
            self._deferred[visit] = None
        elif visit.host not in self._shares:
            self._awaiting_turn.put(visit.host, -self._score(visit.host))
            if self._ranking and not self.has_room:
                self._end_worst_turn(self._score(visit.host))

    def give_turns(self) -> None:
        while self._awaiting_turn and self.has_room:
            host = self._awaiting_turn.first()
            if self._ranking:
                self._first_scores[host] = self._score(host)
            self.activate(*(visit for visit in host.visits.values() if not visit.orders.deferred))
            self._awaiting_turn.discard(host)

    def activate_deferred(self) -> None:
        for visit in self._deferred:
            visit.orders.deferred = visit.host.orders.deferred = False
            self._visit_changed(visit)
        self._deferred.clear()

    def activate(self, *visits: VisitState) -> None:
        """Make these visit states of one host active, even beyond the limit."""
        for visit in visits:
            visit.active = True
            visit.orders.deferred = False
            self._deferred.pop(visit, None)
            self._awaiting_turn.discard(visit.host)
            if self._limit:
                self._shares[visit.host] = self._share
            self._visit_changed(visit)

    def deactivate(self, visit: VisitState) -> None:
        """Have it wait for a new turn."""
        visit.active = False
        if visit.host in self._shares:
            self._shares[visit.host] = 0
            for sibling in visit.host.visits.values():
                self._visit_changed(sibling)

    def spend(self, visit: VisitState, now: float) -> None:
        """Count a fetch against the host's share. With no rival, a spent share is renewed."""
        if (host := visit.host) not in self._shares:
            return
        visit.active = True
        self._first_scores.pop(host, None)
        self._shares[host] -= 1
        if self._shares[host] <= 0:
            if self._awaiting_turn or self._cache.waiting.first_due <= now:
                for visit in host.visits.values():
                    self._visit_changed(visit)
            else:
                self._shares[host] = self._share

    def review(self, host: Host, now: float) -> None:
        """End the host's turn if it has had its share, or has nothing that it may fetch."""
        if host not in self._shares:
            return
        if self._ranking and self._awaiting_turn and not self.has_room and self._shares[host] > 0:
            self._end_turn_if_lesser(host, self.best_awaiting_turn())
        if host.leases:
            return
        if self._shares[host] > 0 and any(_may_fetch(visit, now) for visit in host.visits.values()):
            return
        del self._shares[host]
        self._first_scores.pop(host, None)
        # Left in memory, it would pass the hosts that wait in the store.
        has_rivals = (
            self._saves_memory and not self._ranking and self._cache.waiting.first_due <= now
        )
        if has_rivals and host.queue_count and can_unload(host):
            self._cache.unload(host, now)
        else:
            for visit in host.visits.values():
                self._visit_changed(visit)

    def _score(self, host: Host) -> float:
        if self._ranking is None:
            return 0
        score = host.score(self._ranking)
        return max(score, self._first_scores.get(host, score)) if self._ranking.aging else score

    def _end_worst_turn(self, rival: float) -> None:
        turns = [host for host, share in self._shares.items() if share > 0]
        if turns and len(self._shares) - len(turns) < len(self._awaiting_turn):
            self._end_turn_if_lesser(min(turns, key=self._score), rival)

    def _end_turn_if_lesser(self, host: Host, rival: float) -> None:
        if rival < NEVER and rival - self._score(host) >= MARGIN:
            self._shares[host] = 0
            for visit in host.visits.values():
                self._visit_changed(visit)

    def _forget(self, host: Host) -> None:
        self._shares.pop(host, None)
        self._first_scores.pop(host, None)
        self._awaiting_turn.discard(host)
        for visit in host.visits.values():
            self._deferred.pop(visit, None)


def _may_fetch(visit: VisitState, now: float) -> bool:
    return (
        not (visit.orders.frozen or visit.orders.deferred or visit.purged)
        and sleep_of(visit)[0] <= now
        and any(
            len(queue)
            and not key.exempt
            and (key.group != WAITING or visit.pages_wait_until <= now)
            for key, queue in visit.queues.items()
        )
    )
