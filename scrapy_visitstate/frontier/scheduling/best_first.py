"""Brings a host into memory as soon as it is better than those that are there."""

from collections.abc import Callable
from functools import partial

from ...common.containers import NEVER, PAST
from ..answers import BestClaim
from ..hosts.cache import HostCache
from ..hosts.visit_state import Host
from ..hosts.waiting import CLAIM_BATCH, SOON
from ..policy import Ranking
from ..store import Store

#: Scores count as different from this gap on. Those of hosts that age are never quite equal.
MARGIN = 1
#: After a claim that has brought nothing, the next that is not for a newcomer waits so long.
PAUSE = 0.5


class BestFirstClaims:
    """Claims waiting hosts by their scores.

    Among equals, and when nothing in memory is due, ``WaitingHosts`` still sets the pace.
    """

    def __init__(
        self,
        ranking: Ranking,
        store: Store,
        cache: HostCache,
        best_in_memory: Callable[[float], float],
    ) -> None:
        self._ranking = ranking
        self._store = store
        self._cache = cache
        #: Gives the score to beat: that of the best host in memory that could go next.
        self._best_in_memory = best_in_memory
        #: The best score among the due hosts in the store, now and when the last claim was made.
        self._best = self._passed_over = PAST
        self._rank_at = self._paused_until = PAST
        self._is_ranking = self._has_ranked_all = False
        cache.began_waiting.add(self.note_waiting)

    def note_waiting(self, due: float) -> None:
        self._rank_at = min(self._rank_at, due)

    def next_event(self) -> float:
        return NEVER if self._is_ranking else self._rank_at

    def allows_claim(self, now: float) -> bool:
        """Whether a waiting host may be as good as any that is due in memory."""
        bar = self._best_in_memory(now)
        return self._has_ranked_all and (bar == PAST or bar - self._best < MARGIN)

    def advance(self, now: float) -> None:
        if self.next_event() <= now:
            self._is_ranking = True
            self._rank_at = NEVER
            self._store.claim_best(now, 0, NEVER, self._ranking, partial(self._ranked, now))
        if self._best == PAST or not self._has_ranked_all or self._cache.has_claims_under_way:
            return
        bar = self._best_in_memory(now)
        is_stuck = self._cache.is_backed_up or now < self._cache.waiting.crowded_at + SOON
        if is_stuck or bar == PAST or now < self._paused_until:
            bar = max(bar, self._passed_over)  # More of the same would only wait, too.
        if bar > PAST and self._best - bar >= MARGIN:
            room, _ = self._cache.make_room(CLAIM_BATCH, now, self._is_lesser)
            self.claim(now, room, bar + MARGIN)

    def claim(self, now: float, limit: int, least: float = PAST) -> None:
        then = self._cache.begin_claim()

        def claimed(answer: BestClaim) -> None:
            self._passed_over = self._best if answer.best == PAST else answer.best
            self._update_best(now, answer)
            if not answer.hosts:
                self._paused_until = now + PAUSE
            then((answer.hosts, answer.next_due))

        self._store.claim_best(now, limit, least, self._ranking, claimed)

    def _ranked(self, now: float, answer: BestClaim) -> None:
        self._is_ranking = False
        self._update_best(now, answer)

    def _update_best(self, now: float, answer: BestClaim) -> None:
        self._best = answer.best
        if answer.next_unranked > now:
            self._has_ranked_all = True
        self.note_waiting(answer.next_unranked)

    def _is_lesser(self, host: Host) -> bool:
        return self._best - host.score(self._ranking) >= MARGIN
