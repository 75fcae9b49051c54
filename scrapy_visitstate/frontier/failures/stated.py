"""Obeys the waits that a site states. None is cut short, but a run may end before a long one."""

from collections.abc import Callable

from ...common.containers import PAST, RecentCache
from ...common.text import duration
from ..events import Event, LongWait
from ..hosts.visit_state import Host, HostQueue, VisitState
from ..outcomes import Ending, Outcome
from ..policy import Policy
from ..records import WAITING, QueueKey

#: A longer Retry-After may be for its page alone. Requests wait it out in their queues.
LONG_WAIT = 60.0
#: The user is warned of a longer wait.
NOTABLE_WAIT = 180.0
#: A run sits out a site's waits, with no progress, for so many times its patience.
PATIENCES = 12


class StatedWaits:
    """Records stated waits, warns of long ones, and says which queues are parked.

    A queue is *parked* while it waits for longer than the run would stay open for it.
    """

    def __init__(self, policy: Policy, emit: Callable[[Event], None], run_started: float) -> None:
        self._policy = policy
        self._emit = emit
        self._run_started = run_started
        #: Set when a crawl in memory has nothing else left. Parked requests are then refused.
        self.has_run_out = False
        #: By host, the end of the last wait that the user has been warned of.
        self._warned = RecentCache[str, float](10_000)

    def obey(self, host: Host, cause: str, until: float, now: float) -> None:
        self.obey_for_now(host, until, now)
        host.surely_throttled_until = max(host.surely_throttled_until, until)
        self._warn(host, cause, until, now)

    def obey_for_now(self, host: Host, until: float, now: float) -> None:
        """Hold the host for a wait that may be one page's. It stands if the run ends first."""
        if host.waiting_since is None or now - host.throttled_until > self._policy.patience:
            host.waiting_since = now
        host.throttled_until = max(host.throttled_until, until)

    def park_page(self, visit: VisitState, url: str, cause: str, until: float, now: float) -> None:
        if until > max(now, visit.pages_wait_until) + NOTABLE_WAIT:
            self._emit(LongWait(url, cause, until - now, is_sat_out=False))
        visit.pages_wait_until = max(visit.pages_wait_until, until)

    def warn_again(self, host: Host, now: float) -> None:
        """Warn of a wait from an earlier run, when its host comes into memory."""
        if host.last_end < self._run_started:
            self._warn(host, "in an earlier run", stated_until(host), now)

    def host_parked_until(self, host: Host) -> float:
        if self._policy.is_editor or (host.waiting_since is None and not host.crawl_delay):
            return PAST
        since = host.last_end if host.waiting_since is None else host.waiting_since
        until = stated_until(host)
        is_too_long = until - max(since, self._run_started) > PATIENCES * self._policy.patience
        return until if is_too_long else PAST

    def parked_until(self, queue: HostQueue) -> float:
        return self._parked_until(queue.visit.host, queue.key)

    def refusal(self, host: Host, key: QueueKey, now: float) -> Ending | None:
        """Return the ending for a parked request that cannot be left to a later run."""
        if (until := self._parked_until(host, key)) <= now:
            return None
        return Ending(
            Outcome.GIVEN_UP, f"it is not to be asked for another {duration(until - now)}"
        )

    def _warn(self, host: Host, cause: str, until: float, now: float) -> None:
        if until > max(now, self._warned.get(host.name) or PAST) + NOTABLE_WAIT:
            self._warned.put(host.name, until)
            self._emit(LongWait(host.name, cause, until - now, self.host_parked_until(host) <= now))

    def _parked_until(self, host: Host, key: QueueKey) -> float:
        visit = host.visits[key.origin]
        if key.exempt or visit.purged or self._policy.is_editor:
            return PAST
        own = visit.pages_wait_until if key.group == WAITING else PAST
        return max(own, self.host_parked_until(host))


def stated_until(host: Host) -> float:
    """When the host's present Retry-After, quota and Crawl-delay have all run out."""
    asked = PAST if host.waiting_since is None else host.throttled_until
    return max(asked, host.last_end + host.crawl_delay if host.crawl_delay else PAST)
