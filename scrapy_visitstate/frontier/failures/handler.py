"""Decides what a fetch's outcome means for its request, its visit state and its host."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass

from ...common.containers import PAST
from ..events import Banned, Broken, Event, Judged, Mended, Purged, QuotaSpent, RobotsGivenUp
from ..hosts.cache import HostCache
from ..hosts.evidence import Evidence, remember
from ..hosts.record import Robots, StandingOrders
from ..hosts.visit_state import VisitState
from ..lease import Attempts, FetchResult, Lease, Purpose, RetryDecision
from ..policy import Blame, FailureRule, Policy
from ..records import ASKED_AGAIN, REVISITS, WAITING
from .inquiry import Failure, Fault, Finding, Inquiries
from .outage import OutageGuard
from .pacing import PaceLearner, SiteRefusal
from .refusals import Refusals, has_no_free_try
from .stated import LONG_WAIT, StatedWaits

#: A site that answers its checks, and never a page, would otherwise be crawled for ever.
MOST_FREE_TRIES = 24


@dataclass(eq=False, repr=False)
class FailureHandler:
    _policy: Policy
    _guard: OutageGuard
    _stated: StatedWaits
    _inquiries: Inquiries
    _emit: Callable[[Event], None]
    _cache: HostCache
    _run: int
    now: InitVar[float]

    def __post_init__(self, now: float) -> None:
        self._run_started = now
        self._learner = PaceLearner(self._emit) if self._policy.learns_pace else None
        self._refusals = Refusals(self._learner, self._inquiries)
        self._inquiries.ended.add(self._act_on)

    def fetched(self, lease: Lease, outcome: FetchResult, attempts: Attempts, now: float) -> None:
        """Record the outcome. If the fetch failed, decide on the lease, or hold it."""
        visit, health, rule = lease.visit, lease.visit.health, outcome.rule
        lease.unjudged = None
        if outcome.responded:
            self._guard.answered(lease, now)
        if visit.purged:
            lease.decision = None if rule is None else _without_blame(rule, attempts)
            return
        # Retries come last, and would make a site with a few bad pages seem to fail.
        is_telling = rule is not None or health.error_share
        is_first = lease.queue is not None and not (rule and lease.record.failures)
        if is_telling and is_first and not self._guard.declared:
            health.note_page(f"{rule.kind}: {outcome.detail}" if rule else "")
        if outcome.responded:
            self._responded(lease, outcome, now)
        # A site that has never served a page has not changed its mind about the crawler.
        may_be_ban = outcome.may_be_ban and lease.is_queued and visit.has_served
        if rule is not None or may_be_ban:
            lease.decision = self._failed(Failure(lease, outcome, attempts, now))
        elif outcome.responded and (lease.is_probe or not health.banned):
            lease.unjudged = outcome

    def confirm(self, lease: Lease, now: float) -> None:
        """Count a page's answer. One that would end a ban must first get past its callback."""
        if lease.purpose is not Purpose.CHECK and not lease.visit.health.banned:
            self._accept(lease, now)

    def finished(self, lease: Lease, now: float) -> None:
        if lease.is_held:
            self._inquiries.withdraw(lease)
        elif lease.purpose is Purpose.CHECK:
            if self._learner and lease.unjudged and not lease.unjudged.rule:
                self._learner.answered(lease, now)
            self._inquiries.checked(lease, lease.unjudged, now)
        else:
            self._accept(lease, now)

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

    def wait_after_refusal(self, lease: Lease, now: float) -> float:
        """Until the site is due to be tried again. Other refusals get a wait that doubles."""
        visit = lease.visit
        if visit.purged and visit.health.not_before > now:
            return visit.health.not_before - now
        if visit.robots.unreachable and visit.robots.expires > now:
            return visit.robots.expires - now
        earlier = lease.record.failures.count(ASKED_AGAIN)
        return self._policy.retry_wait(self._policy.rules["server"], earlier)

    def purge(
        self, visit: VisitState, reason: str, now: float = PAST, *, by_order: bool = False
    ) -> None:
        visit.health.purged_by_order = by_order
        was_frozen, is_new = bool(visit.orders.frozen), int(not visit.purged)
        self._cache.count(visit.host, frozen_visit_states=-was_frozen, purged_visit_states=is_new)
        visit.orders = StandingOrders()
        visit.health.purged_in, visit.health.purged_at = self._run, now
        visit.health.reason = reason
        queued = sum(len(queue) for queue in visit.queues.values() if not queue.key.exempt)
        self._emit(Purged(visit.origin, reason, queued))
        self._inquiries.dismiss(visit, now)

    def _responded(self, lease: Lease, outcome: FetchResult, now: float) -> None:
        visit, host, quota = lease.visit, lease.visit.host, outcome.quota
        visit.proven = True
        visit.health.answers += 1
        visit.health.silent_since = None
        if lease.purpose is Purpose.PAGE and outcome.rule is None and now >= host.throttled_until:
            host.waiting_since = None
        if self._learner is not None:
            self._learner.note_quota(lease, quota)
            if quota is not None and not quota.remaining:
                if host.throttled_until <= now:
                    self._emit(QuotaSpent(host.name, quota.reset_in))
                self._stated.obey(host, "its quota is spent", now + quota.reset_in, now)

    def _accept(self, lease: Lease, now: float) -> None:
        visit, outcome, lease.unjudged = lease.visit, lease.unjudged, None
        if outcome is None or visit.purged:
            return
        if self._learner is not None:
            self._learner.answered(lease, now)
        if lease.purpose is not Purpose.PAGE:
            rule = self._policy.rules.get(visit.health.kind)
            if rule is None or rule.purge:  # A robots.txt is often served when no page is.
                self._mend(visit)
            return
        if outcome.is_good:
            remember(visit.good_pages, lease.record.url)
        elif outcome.is_served and lease.is_queued:
            visit.good_endpoint = lease.record.url
        if visit.health.broken or visit.health.reprieved:
            self._mend(visit)
        if visit.evidence is not None:
            self._inquiries.page_worked(lease, outcome, now)
            self._refusals.page_worked(lease, visit.evidence)
            if lease.started >= visit.evidence.since:
                visit.evidence.note_success()

    def _failed(self, failure: Failure) -> RetryDecision | None:
        lease, outcome, attempts, now, _ = failure
        visit, rule = lease.visit, self._rule_of(failure)
        if lease.purpose is Purpose.NETWORK_PROBE:
            self._obey(failure)
            return None
        if not outcome.responded:
            self._guard.fell_silent(lease, now)
        if self._guard.declared:
            return RetryDecision(rule.kind, retry=attempts.bound != 0, wait=rule.wait, free=True)
        visit.health.failures += outcome.rule is not None
        is_declared = rule.kind == "banned" and not outcome.may_be_ban
        is_suspect = rule.blame in (Blame.SUSPECT, Blame.SUSPECT_HOST) and not rule.purge
        if lease.purpose is Purpose.PAGE and is_suspect and not is_declared:
            return self._page_failed(failure, rule)
        if lease.purpose is Purpose.PAGE and outcome.rule is self._policy.rules["timeout"]:
            # Before a silent site is taken for dead, its home page is asked for.
            evidence = _note_failure(failure)
            if evidence.are_several and visit.health.streak == rule.retries and rule.purge:
                self._inquiries.hold(failure, is_at_stake=True, at_once=True)
                return lease.decision
        self._obey(failure)
        if rule.blame is Blame.REQUEST:
            return self._charge(rule, attempts)
        if lease.purpose is Purpose.CHECK and is_suspect:
            lease.unjudged = outcome
            self._refusals.check_failed(failure)
            return None
        if is_declared and not visit.health.banned and rule.kind in lease.record.failures:
            return self._charge(rule, attempts)  # Others have been accepted in the meantime.
        if rule.blame is not Blame.SUSPECT or outcome.retry_after:
            # Fetches that were under way together and fail together count once.
            if lease.epoch == visit.epoch or (lease.is_probe and not is_declared):
                self._break(failure, rule, lease.started, now)
            self._inquiries.dismiss(visit, now)
        if rule.purge or visit.purged or outcome.retry_after or rule.kind == "banned":
            return _without_blame(rule, attempts)
        return self._charge(rule, attempts)

    def _page_failed(self, failure: Failure, rule: FailureRule) -> RetryDecision | None:
        """For a failure that may be the page's, the site's, or that of the pace."""
        lease, outcome, attempts, now, _ = failure
        visit, evidence = lease.visit, _note_failure(failure)
        # Many requests go to an endpoint, so its wait is never that of one alone.
        binds_all = outcome.ends_quota or lease.record.url == visit.good_endpoint
        is_own_wait = outcome.retry_after and evidence.own_wait and not binds_all
        is_own_wait = is_own_wait and abs(outcome.retry_after - evidence.own_wait) <= 1
        if not is_own_wait:
            if outcome.retry_after > LONG_WAIT and not binds_all:
                self._stated.obey_for_now(visit.host, now + outcome.retry_after, now)
                doubtful = failure._replace(is_wait_in_doubt=True)
                self._inquiries.hold(doubtful, is_at_stake=True, at_once=True)
                return lease.decision
            self._obey(failure)
            if outcome.retry_after > LONG_WAIT and not outcome.ends_quota:
                return _without_blame(rule, attempts)  # No check could be sent for so long.
        if lease.epoch != visit.epoch:  # The site has been found at fault since it began.
            return self._with_stated_wait(_without_blame(rule, attempts), failure, now)
        if (
            outcome.is_refusal
            and not is_own_wait
            and (paced := self._refusals.judge(failure, rule))
        ):
            return _without_blame(rule, attempts)._replace(
                serious=False, wait=paced.wait, goes_first=paced.goes_first
            )
        is_last_try = outcome.rule is None or not self._charge(rule, attempts).retry
        self._inquiries.hold(
            failure,
            is_at_stake=is_last_try and _without_blame(rule, attempts).retry,
            at_once=visit.health.broken or self._refusals.is_despite_slowing(failure),
        )
        return lease.decision

    def _act_on(self, finding: Finding, now: float) -> None:
        visit, host = finding.cause.lease.visit, finding.cause.lease.visit.host
        are_pages_bad = finding.fault in (Fault.PAGES, Fault.PAGES_AT_ANY_PACE)
        doubtful = [failure for failure in finding.held if failure.is_wait_in_doubt]
        if are_pages_bad:
            if doubtful:
                host.throttled_until = host.surely_throttled_until
            self._refusals.pages_are_bad(finding)
        else:
            for failure in doubtful:
                self._obey(failure, now)
            if finding.fault is Fault.SITE and not (visit.purged or self._guard.declared):
                first = finding.held[0] if finding.held else finding.cause
                rule = self._rule_of_site(finding.cause)
                self._break(finding.cause, rule, first.lease.started, now)
        if finding.is_up:
            self._mend(visit)
        for failure in finding.held:
            failure.lease.decision = self._decide(failure, finding, now)
            failure.lease.is_held = False
            self._emit(Judged(failure.lease))

    def _decide(self, failure: Failure, finding: Finding, now: float) -> RetryDecision | None:
        rule, down_for = self._rule_of(failure), self._inquiries.section_down_for(failure, now)
        if down_for is not None and finding.fault is not Fault.SITE:
            wait = min(max(rule.wait, down_for), self._policy.max_retry_wait)
            decision = _without_blame(rule, failure.attempts)._replace(wait=wait)
        elif _is_excused(failure, finding):
            decision = _without_blame(rule, failure.attempts)
        elif failure.outcome.rule is None:
            assert failure.lease.visit.evidence is not None
            failure.lease.visit.evidence.has_forbidden_pages = True
            return None
        else:
            decision = self._charge(rule, failure.attempts)
            if not decision.retry and self._refusals.may_be_unlucky(failure):
                decision = _without_blame(rule, failure.attempts)._replace(wait=rule.wait)
            decision = decision._replace(
                wait=max(0.0, failure.time + decision.wait - now),
                goes_first=failure is finding.held[0] and self._refusals.is_worth_a_test(failure),
            )
        return self._with_stated_wait(decision, failure, now)

    def _with_stated_wait(
        self, decision: RetryDecision, failure: Failure, now: float
    ) -> RetryDecision:
        """Have the page keep its own Retry-After, unless its whole host does."""
        lease, outcome = failure.lease, failure.outcome
        until = failure.time + outcome.retry_after
        if until <= max(now, lease.visit.host.surely_throttled_until) or not decision.retry:
            return decision
        if outcome.retry_after <= LONG_WAIT:
            return decision._replace(wait=max(decision.wait, until - now))
        # A task's page would hold back the task's report, and a direct download its caller.
        if not lease.is_queued or lease.record.queue.group not in ("", REVISITS, WAITING):
            return decision._replace(retry=False)
        self._stated.park_page(lease.visit, lease.record.url, outcome.detail, until, now)
        return decision._replace(wait=0.0, goes_first=False, is_parked=True)

    def _obey(self, failure: Failure, now: float | None = None) -> None:
        if failure.outcome.retry_after:
            until, host = failure.time + failure.outcome.retry_after, failure.lease.visit.host
            self._stated.obey(host, failure.outcome.detail, until, now or failure.time)

    def _rule_of(self, failure: Failure) -> FailureRule:
        rules, rule = self._policy.rules, failure.outcome.rule
        if rule is rules["timeout"] and not failure.lease.visit.health.answers:
            return rules["connect"]
        return rule or rules["banned"]

    def _rule_of_site(self, cause: Failure) -> FailureRule:
        """A site that has served pages, and now drops every connection, has banned the crawler."""
        is_ban = cause.outcome.may_be_ban and cause.lease.visit.has_served
        if is_ban and not self._guard.suspected:
            return self._policy.rules["banned"]
        return self._rule_of(cause)

    def _mend(self, visit: VisitState) -> None:
        if visit.health.broken:
            self._emit(Mended(visit.origin, visit.health.reason))
        visit.health.mend()

    def _break(self, cause: Failure, rule: FailureRule, tried_at: float, now: float) -> None:
        """``tried_at``: when the first of the fetches began that have shown the site to fail."""
        lease, outcome, policy = cause.lease, cause.outcome, self._policy
        visit, health, reason = lease.visit, lease.visit.health, f"{rule.kind}: {outcome.detail}"
        if rule.kind == "banned" and not health.banned:
            health.banned = True
            self._emit(Banned(visit.origin, outcome.detail))
            if self._learner is not None:
                self._learner.banned(SiteRefusal(lease, rule, outcome.detail, now))
        # A wait that the site states uses up no patience, and nor does one that outlasted it.
        was_tried = tried_at - health.not_before <= policy.patience or health.streak > 2
        is_stated = visit.host.surely_throttled_until > now
        if health.broken and (is_stated or not was_tried):
            health.broken_since = now
        health.streak = health.streak + 1 if health.kind == rule.kind else 1
        health.kind = rule.kind
        visit.epoch += 1
        until = now + policy.retry_wait(rule, health.streak - 1)
        self._hold(visit, reason, until, now)
        if why := self._purge_reason(visit, rule, now):
            self.purge(visit, f"{reason} ({why})", now)
        elif rule.blame is Blame.SUSPECT_HOST or is_stated:
            visit.host.throttled_until = max(visit.host.throttled_until, until)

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
        # A site that has begun to fail in another way may be on its way back.
        if now - since >= self._policy.patience * (1 if health.streak > 2 else 2):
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


def _note_failure(failure: Failure) -> Evidence:
    visit = failure.lease.visit
    visit.evidence = visit.evidence or Evidence()
    record = failure.lease.record
    visit.evidence.note_failure(record.url, record.key, failure.outcome.detail, failure.time)
    if failure.outcome.retry_after:
        visit.evidence.stated_at = min(visit.evidence.stated_at, failure.time)
    return visit.evidence


def _is_excused(failure: Failure, finding: Finding) -> bool:
    if finding.fault is Fault.SITE:
        return True
    if finding.fault is Fault.NEITHER and finding.is_up:
        return len(failure.lease.record.failures) < MOST_FREE_TRIES
    # The one check that settles a long wait says nothing of the other failures.
    is_unjudged = not failure.is_wait_in_doubt and any(f.is_wait_in_doubt for f in finding.held)
    return (finding.fault is Fault.NEITHER or is_unjudged) and not has_no_free_try(failure)


def _without_blame(rule: FailureRule, attempts: Attempts) -> RetryDecision:
    if attempts.bound is None:
        return RetryDecision(rule.kind, retry=True, free=True, serious=True)
    return RetryDecision(rule.kind, retry=attempts.spent < attempts.bound, serious=True)
