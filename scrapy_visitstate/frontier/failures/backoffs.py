"""Backs a failing visit state off, mends it when it answers, and purges it in the end."""

from collections.abc import Callable
from dataclasses import dataclass

from ...common.containers import PAST
from ..events import Banned, Broken, Event, Mended, Purged, RobotsGivenUp
from ..hosts.cache import HostCache
from ..hosts.record import Robots, StandingOrders
from ..hosts.visit_state import VisitState
from ..lease import Lease
from ..policy import Blame, FailureRule, Policy
from ..records import ASKED_AGAIN
from ..states import LOGIN_FAILURE
from .inquiries import Inquiries
from .inquiry import Failure
from .outage import OutageGuard
from .pacing import PaceLearner, SiteRefusal


@dataclass(eq=False, repr=False)
class Backoffs:
    _policy: Policy
    _guard: OutageGuard
    _inquiries: Inquiries
    _learner: PaceLearner | None
    _emit: Callable[[Event], None]
    _cache: HostCache
    _run: int
    _run_started: float

    def site_failed(self, cause: Failure, rule: FailureRule, tried_at: float, now: float) -> None:
        """Back the visit state off, or purge it if it has failed for long enough.

        ``tried_at`` is when the first of the fetches began that have shown the site to fail.
        """
        lease = cause.lease
        result = cause.result
        policy = self._policy
        visit = lease.visit
        health = lease.visit.health
        reason = f"{rule.kind}: {result.detail}"
        if rule.kind == "banned" and not health.banned:
            health.banned = True
            self._emit(Banned(visit.origin, result.detail))
            if self._learner is not None:
                self._learner.banned(SiteRefusal(lease, rule, result.detail, now))
        # A wait that the site states uses up no patience, and nor does one that outlasted it.
        was_tried = tried_at - health.not_before <= policy.patience or health.streak > 2
        is_stated = visit.host.surely_throttled_until > now
        if health.broken and (is_stated or not was_tried):
            health.broken_since = now
        health.streak = health.streak + 1 if health.kind == rule.kind else 1
        health.kind = rule.kind
        visit.epoch += 1
        until = now + policy.retry_wait(rule, health.streak - 1)
        self._back_off(visit, reason, until, now)
        if why := self._purge_reason(visit, rule, now):
            self.purge(visit, f"{reason} ({why})", now)
        elif rule.blame is Blame.SUSPECT_HOST or is_stated:
            visit.host.throttled_until = max(visit.host.throttled_until, until)

    def robots_failed(self, lease: Lease, detail: str, now: float) -> None:
        """Record that robots.txt could not be had from a server that may well be up."""
        visit = lease.visit
        rule = self._policy.rules["robots"]
        robots = visit.robots
        reason = f"robots: {detail}"
        if visit.rules is not None or robots.unreachable:
            # The earlier rules, or their absence, stay in force.
            robots.expires = now + self._policy.max_retry_wait
            robots.unused = True
            return
        if robots.failures < rule.retries or self._guard.suspected:
            self._back_off(visit, reason, now + self._policy.retry_wait(rule, robots.failures), now)
            if not self._guard.declared:
                robots.failures += 1
        elif rule.purge:
            self.purge(visit, reason, now)
        else:
            expires = now + self._policy.max_retry_wait
            visit.robots = Robots(expires=expires, unreachable=reason, unused=True)
            if visit.health.reason.startswith("robots"):
                visit.health.mend()
            self._emit(RobotsGivenUp(visit.origin, detail))

    def login_failed(self, visit: VisitState, cause: str, failures: int, now: float) -> None:
        until = now + self._policy.retry_wait(self._policy.rules["login"], failures - 1)
        self._back_off(visit, LOGIN_FAILURE + cause, until, now)
        visit.host.throttled_until = max(visit.host.throttled_until, until)

    def wait_after_refusal(self, lease: Lease, now: float) -> float:
        """Return the time until the site is next tried, or else a wait that doubles."""
        visit = lease.visit
        if visit.purged and visit.health.not_before > now:
            return visit.health.not_before - now
        if visit.robots.unreachable and visit.robots.expires > now:
            return visit.robots.expires - now
        earlier = lease.record.failures.count(ASKED_AGAIN)
        return self._policy.retry_wait(self._policy.rules["server"], earlier)

    def mend(self, visit: VisitState) -> None:
        if visit.health.broken:
            self._emit(Mended(visit.origin, visit.health.reason))
        visit.health.mend()

    def purge(
        self, visit: VisitState, reason: str, now: float = PAST, *, by_order: bool = False
    ) -> None:
        visit.health.purged_by_order = by_order
        if visit.orders.frozen:
            self._cache.count(visit.host, frozen_visit_states=-1)
        if not visit.purged:
            self._cache.count(visit.host, purged_visit_states=1)
        visit.orders = StandingOrders()
        visit.health.purged_in = self._run
        visit.health.purged_at = now
        visit.health.reason = reason
        queued = sum(len(queue) for queue in visit.queues.values() if not queue.key.exempt)
        self._emit(Purged(visit.origin, reason, queued))
        self._inquiries.dismiss(visit, now)

    def _back_off(self, visit: VisitState, reason: str, until: float, now: float) -> None:
        health = visit.health
        health.reason = reason
        health.not_before = max(health.not_before, until)
        if not health.broken:
            health.broken_since = now
            self._emit(Broken(visit.origin, reason))

    def _purge_reason(self, visit: VisitState, rule: FailureRule, now: float) -> str | None:
        health = visit.health
        if self._guard.suspected or health.broken_since is None:
            return None
        # Time in which the crawl was stopped or cut off is not the host's fault.
        since = max(health.broken_since, self._run_started, self._guard.recovered_at)
        # A site that has begun to fail in another way may be on its way back.
        if now - since >= self._policy.patience * (1 if health.streak > 2 else 2):
            return f"broken for {now - since:.0f} s, which is over VISITSTATE_PATIENCE"
        if rule.purge and health.streak > rule.retries and (health.reprieved or not health.answers):
            return f"{health.streak} times in a row" if health.streak > 1 else "with no retries"
        return None
