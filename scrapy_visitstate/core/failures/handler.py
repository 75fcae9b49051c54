"""Decides what a fetch's outcome means for its request, its visit state and its host."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass

from ..containers import PAST
from ..events import Banned, Broken, Event, Mended, Purged, RobotsGivenUp
from ..hosts.cache import HostCache
from ..hosts.record import Robots, StandingOrders
from ..hosts.visit_state import VisitState
from ..lease import Attempts, FetchResult, Lease, Purpose, RetryDecision
from ..policy import Blame, FailureRule, Policy
from .outage import OutageGuard
from .pacing import REFUSALS, Blamed, PaceLearner, SiteRefusal

#: A page that was refused for the pace waits this long, so that another goes next.
PACED_WAIT = 1.0


@dataclass(eq=False, repr=False)
class FailureHandler:
    _policy: Policy
    _guard: OutageGuard
    _emit: Callable[[Event], None]
    _cache: HostCache
    _run: int
    now: InitVar[float]

    def __post_init__(self, now: float) -> None:
        self._run_started = now
        self.purged_live_site = False
        self._learner = PaceLearner(self._emit) if self._policy.learns_pace else None

    def fetched(
        self, lease: Lease, outcome: FetchResult, attempts: Attempts, now: float
    ) -> RetryDecision | None:
        """Record the outcome. Return a decision if the fetch failed."""
        visit, rule = lease.visit, outcome.rule
        if outcome.responded:
            self._guard.answered(lease, now)
        if visit.purged:
            return None if rule is None else _without_blame(rule, attempts)
        # Retries come last, and would make a site with a few bad pages seem to fail.
        is_telling = rule is not None or visit.health.error_share
        is_first = lease.queue is not None and not (rule and lease.record.failures)
        if is_telling and is_first and not self._guard.declared:
            visit.health.note_page(f"{rule.kind}: {outcome.detail}" if rule else "")
        if self._learner is not None and outcome.responded:
            self._learner.note_quota(lease, outcome.quota, now)
        if self._shows_ban(lease, outcome):
            return self._banned(lease, outcome, attempts, now)
        if rule is None and outcome.responded:
            if not visit.health.banned or lease.purpose is Purpose.BAN_CHECK:
                self.accepted(lease, outcome, now)
            elif lease.is_probe and lease.purpose is Purpose.PAGE:
                lease.unjudged = outcome
        elif outcome.responded:
            self._answered(visit, rule)
        if rule is None or lease.purpose is Purpose.NETWORK_PROBE:
            return None
        if rule is self._policy.rules["timeout"] and not visit.health.answers:
            rule = self._policy.rules["connect"]
        if not outcome.responded:
            self._guard.fell_silent(lease, now)
        if self._guard.declared:
            return RetryDecision(rule.kind, retry=attempts.bound != 0, wait=rule.wait, free=True)

        visit.health.failures += 1
        if decision := self._judge_pace(lease, rule, outcome, attempts, now):
            return decision
        is_page = lease.purpose is Purpose.PAGE
        if rule.blame is Blame.HOST or rule.purge or (is_page and _is_to_blame(lease, rule)):
            self._break(lease, rule, outcome, now)
        if rule.purge or visit.purged:
            return _without_blame(rule, attempts)
        decision = self._charge(rule, attempts)
        if is_page and not decision.retry:
            visit.health.streak = 0
        return decision

    def accepted(self, lease: Lease, outcome: FetchResult, now: float) -> None:
        visit, url = lease.visit, lease.record.url
        self._answered(visit, None)
        # A URL with a query is more likely to work only once, or only for a while.
        if outcome.is_good and lease.is_queued and ("?" not in url or not visit.last_good):
            visit.last_good = url
        if self._learner is not None:
            self._learner.answered(lease, now)

    def robots_failed(self, lease: Lease, detail: str, now: float) -> None:
        """Record that robots.txt could not be had from a server that may well be up."""
        visit, rule = lease.visit, self._policy.rules["robots"]
        robots, reason = visit.robots, f"robots: {detail}"
        if visit.rules is not None or robots.unreachable:
            # What held before holds on.
            robots.expires = now + self._policy.max_retry_wait
            robots.unused = True
            return
        if robots.failures < rule.retries or self._guard.suspected:
            self._hold(visit, reason, now + self._policy.retry_wait(rule, robots.failures), now)
            robots.failures += not self._guard.declared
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
        self._hold(visit, f"login: {cause}", until, now)
        visit.host.throttled_until = max(visit.host.throttled_until, until)

    def purge(
        self, visit: VisitState, reason: str, now: float = PAST, *, by_order: bool = False
    ) -> None:
        visit.health.purged_by_order = by_order
        was_frozen = bool(visit.orders.frozen)
        self._cache.count(visit.host, frozen_visit_states=-was_frozen, purged_visit_states=1)
        visit.orders = StandingOrders()
        visit.health.purged_in, visit.health.purged_at = self._run, now
        visit.health.reason = reason
        self.purged_live_site |= visit.deserves_another_run
        queued = sum(len(queue) for queue in visit.queues.values() if not queue.key.exempt)
        self._emit(Purged(visit.origin, reason, queued))

    def _judge_pace(
        self, lease: Lease, rule: FailureRule, outcome: FetchResult, attempts: Attempts, now: float
    ) -> RetryDecision | None:
        """Return a decision if the failure needs no backoff."""
        visit, host = lease.visit, lease.visit.host
        if self._learner is None or rule.kind not in REFUSALS or rule.purge:
            return None
        if outcome.retry_after > self._policy.patience:
            return None
        blamed = self._learner.refused(SiteRefusal(lease, rule, outcome.detail, now), outcome.quota)
        if blamed is Blamed.PAGE and not outcome.retry_after:
            return self._charge(rule, attempts)
        if blamed is not Blamed.PACE or lease.purpose not in (Purpose.PAGE, Purpose.BAN_CHECK):
            return None
        host.throttled_until = max(host.throttled_until, now + outcome.retry_after)
        if visit.health.kind == "unavailable" and not lease.is_probe:
            self._mend(visit)  # The first refusals were taken for an outage.
        wait = min(rule.wait, PACED_WAIT)
        return _without_blame(rule, attempts)._replace(serious=False, wait=wait)

    def _shows_ban(self, lease: Lease, outcome: FetchResult) -> bool:
        kind = outcome.rule and outcome.rule.kind
        if lease.purpose is not Purpose.BAN_CHECK or kind == "banned":
            return kind == "banned"
        return outcome.may_be_ban and (outcome.responded or not self._guard.suspected)

    def _banned(
        self, lease: Lease, outcome: FetchResult, attempts: Attempts, now: float
    ) -> RetryDecision:
        visit, health, rule = lease.visit, lease.visit.health, self._policy.rules["banned"]
        health.failures += 1
        lease.unjudged = None
        if not health.banned:
            if lease.is_queued and rule.kind in lease.record.failures:
                return self._charge(rule, attempts)  # Others have been accepted in the meantime.
            health.banned, health.not_before, lease.epoch = True, PAST, visit.epoch
            self._emit(Banned(visit.origin, outcome.detail))
            if self._learner is not None:
                self._learner.banned(SiteRefusal(lease, rule, outcome.detail, now))
        if now >= health.not_before:  # Or it is one of several that were refused together.
            self._break(lease, rule, outcome, now)
        return _without_blame(rule, attempts)

    def _answered(self, visit: VisitState, rule: FailureRule | None) -> None:
        health = visit.health
        visit.proven = True
        health.answers += 1
        health.silent_since = None
        if rule is None or rule.blame is Blame.REQUEST:
            # While robots.txt still fails, its error pages mend nothing.
            if rule is not None and visit.robots.failures and visit.fetching_robots:
                return
            self._mend(visit)

    def _mend(self, visit: VisitState) -> None:
        if visit.health.broken:
            self._emit(Mended(visit.origin, visit.health.reason))
        visit.health.mend()

    def _break(self, lease: Lease, rule: FailureRule, outcome: FetchResult, now: float) -> None:
        visit, policy = lease.visit, self._policy
        health, reason = visit.health, f"{rule.kind}: {outcome.detail}"
        if outcome.retry_after > policy.patience:
            too_long = "its Retry-After is longer than VISITSTATE_PATIENCE"
            self.purge(visit, f"{reason}, and {too_long}", now)
            return
        wait = outcome.retry_after
        # Fetches that were under way together and fail together count once.
        if lease.is_probe or lease.epoch == visit.epoch:
            if health.broken and lease.started - health.not_before > policy.patience:
                health.broken_since = now  # It was not tried in between.
            health.streak = health.streak + 1 if health.kind == rule.kind else 1
            health.kind = rule.kind
            visit.epoch += 1
            wait = max(wait, policy.retry_wait(rule, health.streak - 1))
            self._hold(visit, reason, now + wait, now)
            if cause := self._purge_reason(visit, rule, now):
                self.purge(visit, f"{reason} ({cause})", now)
                return
        if rule.blame is Blame.HOST:
            visit.host.throttled_until = max(visit.host.throttled_until, now + wait)

    def _hold(self, visit: VisitState, reason: str, until: float, now: float) -> None:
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
        if now - since >= self._policy.patience:
            return f"broken for {now - since:.0f} s, which is over VISITSTATE_PATIENCE"
        if rule.purge and health.streak > rule.retries and (health.reprieved or not health.answers):
            return f"{health.streak} times in a row" if health.streak > 1 else "with no retries"
        return None

    def _charge(self, rule: FailureRule, attempts: Attempts) -> RetryDecision:
        if attempts.bound is None:
            retries = rule.retries
        else:
            retries = min(rule.retries, attempts.bound) if rule.retries_chosen else attempts.bound
        wait = self._policy.retry_wait(rule, attempts.spent)
        if attempts.spent >= retries > 0 and self._guard.suspected:
            return RetryDecision(rule.kind, retry=True, wait=wait, free=True)
        return RetryDecision(rule.kind, retry=attempts.spent < retries, wait=wait)


def _without_blame(rule: FailureRule, attempts: Attempts) -> RetryDecision:
    if attempts.bound is None:
        return RetryDecision(rule.kind, retry=True, free=True, serious=True)
    return RetryDecision(rule.kind, retry=attempts.spent < attempts.bound, serious=True)


def _is_to_blame(lease: Lease, rule: FailureRule) -> bool:
    """Whether the visit state, and not only this URL, seems to be at fault."""
    if rule.blame is not Blame.SUSPECT:
        return rule.blame is Blame.VISIT_STATE
    health = lease.visit.health
    health.suspect_url = health.suspect_url or lease.record.url
    return health.broken or health.suspect_url != lease.record.url
