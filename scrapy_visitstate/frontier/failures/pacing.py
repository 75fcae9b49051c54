"""Decides whether a refusal comes from pace, and whether the host or its address is to learn."""

from collections.abc import Callable
from typing import NamedTuple

from ..events import Event, PaceLearned
from ..hosts.learning import FIRST_DELAY, LearnedPace, Start
from ..hosts.visit_state import WorkbenchEntry
from ..lease import Lease, Quota
from ..policy import FailureRule

#: An address learns when so many of its hosts are refused together.
HOSTS_TOGETHER = 3
#: After a refusal that may be chance, a host waits this long at most for its other answers.
MOST_PAUSE = 0.1
#: A site that accepts more requests than this before its first refusal allows bursts.
NO_BURST = 2


class SiteRefusal(NamedTuple):
    lease: Lease
    rule: FailureRule
    cause: str
    time: float

    @property
    def names_pace(self) -> bool:
        return self.rule.kind == "throttled"


class PaceLearner:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit

    def note_quota(self, lease: Lease, quota: Quota | None) -> None:
        host = lease.visit.host
        if quota is None:
            if host.quota_left is not None and host.quota_left <= 0:
                host.quota_left = None
        elif lease.started >= host.quota_asked:  # A slow answer tells of an earlier state.
            host.quota_left = quota.remaining - host.fetching
            host.quota_asked = lease.started

    def answered(self, lease: Lease, now: float) -> None:
        host, entry = lease.visit.host, lease.entry
        host.answers += 1
        if host.learned is not None and lease.hasty_start is None:
            host.learned.answered(lease.host_start, now)
        if entry is not None:
            entry.answers += 1
            if entry.learned is not None:
                entry.note_answer(host.name, refused=False)
                entry.learned.answered(lease.address_start, now)

    def refused(self, refusal: SiteRefusal) -> bool:
        """Slow the host or its address down, and return whether the pace explains the refusal.

        If not, the site may be down, or the page bad.
        """
        lease = refusal.lease
        host, entry = lease.visit.host, lease.entry
        if entry is not None and (pace := self._of_address(entry, refusal)):
            is_slowed = _slow_down(pace, lease.address_start, refusal)
            return is_slowed and bool(entry.answers or entry.fetching)
        pace = host.learned = host.learned or LearnedPace()
        if pace.is_active:
            return _slow_down(pace, lease.host_start, refusal)
        has_answered = bool(host.answers or lease.visit.has_served)
        if (pace.note_refusal(lease.record.url) or refusal.names_pace) and has_answered:
            self._begin(host.name, pace, lease.host_start, refusal, host.answers)
            return True
        if host.fetching:
            pause = min(refusal.time - lease.started, MOST_PAUSE)
            host.throttled_until = max(host.throttled_until, refusal.time + pause)
        return False

    def banned(self, ban: SiteRefusal) -> None:
        host = ban.lease.visit.host
        host.learned = host.learned or LearnedPace()
        host.learned.banned(host.interval, ban.rule.wait, ban.cause, ban.time)

    def _of_address(self, entry: WorkbenchEntry, refusal: SiteRefusal) -> LearnedPace | None:
        """The address's pace, if the refusal is the address's."""
        lease = refusal.lease
        name = lease.visit.host.name
        pace = entry.learned or LearnedPace()
        if (entry.users < 2 and not pace.is_active) or lease.visit.health.streak > 1:
            return None
        entry.learned = pace
        entry.note_answer(name, refused=True)
        hosts = {other for other, _ in entry.recent}
        refused = [other for other, is_refused in entry.recent if is_refused]
        if pace.is_active:
            has_own_limit = refused[-2:] == [name, name] and len(hosts) >= HOSTS_TOGETHER
            return None if has_own_limit else pace
        if len(set(refused)) < max(HOSTS_TOGETHER, len(hosts) / 2):
            return None
        self._begin(entry.key, pace, lease.address_start, refusal, entry.answers)
        return pace

    def _begin(
        self, name: str, pace: LearnedPace, start: Start, refusal: SiteRefusal, answers: int
    ) -> None:
        delay = min(FIRST_DELAY, refusal.rule.wait)
        pace.begin(start, delay, refusal.cause, refusal.time, burst=answers > NO_BURST)
        self._emit(PaceLearned(name, refusal.cause))


def _slow_down(pace: LearnedPace, start: Start, refusal: SiteRefusal) -> bool:
    is_sure = pace.note_refusal(refusal.lease.record.url) or refusal.names_pace
    if pace.misses and start.delay >= refusal.rule.wait:
        return False  # Slowing down has not helped.
    pace.refused(start, refusal.cause, refusal.time, is_sure=is_sure)
    return True
