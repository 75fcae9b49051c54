"""Decides what a fetch's result means for its request, its visit state and its host."""

from collections.abc import Callable

from ..events import Event, Judged, QuotaSpent
from ..hosts.cache import HostCache
from ..hosts.evidence import Evidence, remember
from ..lease import Attempts, FetchResult, Lease, Purpose, RetryDecision
from ..policy import Blame, FailureRule, Policy
from ..records import FILES, MOST_FAILURES, REVISITS, WAITING
from .backoffs import Backoffs
from .inquiries import Inquiries
from .inquiry import Failure, Fault, Finding
from .outage import OutageGuard
from .pacing import PaceLearner
from .refusals import Refusals, has_no_free_try
from .stated import LONG_WAIT, StatedWaits


class FailureHandler:
    def __init__(
        self,
        policy: Policy,
        guard: OutageGuard,
        stated: StatedWaits,
        inquiries: Inquiries,
        emit: Callable[[Event], None],
        cache: HostCache,
        run: int,
        now: float,
    ) -> None:
        self._policy = policy
        self._guard = guard
        self._stated = stated
        self._inquiries = inquiries
        self._emit = emit
        self._learner = PaceLearner(emit) if policy.learns_pace else None
        self._refusals = Refusals(self._learner, inquiries)
        self.backoffs = Backoffs(policy, guard, inquiries, self._learner, emit, cache, run, now)
        inquiries.downloaded.add(self._act_on)

    def fetched(self, lease: Lease, result: FetchResult, attempts: Attempts, now: float) -> None:
        """Record the result. If the fetch failed, decide on the lease, or hold it."""
        visit = lease.visit
        health = visit.health
        rule = result.rule
        lease.unjudged = None
        if result.responded:
            self._guard.answered(lease, now)
        if visit.purged:
            lease.decision = None if rule is None else _without_blame(rule, attempts)
            return
        if lease.queue is not None and not self._guard.declared:
            _note_page(lease, result)
        if result.responded:
            self._responded(lease, result, now)
        # A site that has never served a page has not changed its mind about the crawler.
        may_be_ban = result.may_be_ban and lease.is_from_queue and visit.has_served
        if rule is not None or may_be_ban:
            lease.decision = self._failed(Failure(lease, result, attempts, now))
        elif result.responded and (lease.is_probe or not health.banned):
            lease.unjudged = result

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

    def _responded(self, lease: Lease, result: FetchResult, now: float) -> None:
        visit = lease.visit
        host = lease.visit.host
        quota = result.quota
        visit.proven = True
        visit.health.answers += 1
        visit.health.silent_since = None
        if lease.purpose is Purpose.PAGE and result.rule is None and now >= host.throttled_until:
            host.waiting_since = None
        if self._learner is not None:
            self._learner.note_quota(lease, quota)
            if quota is not None and not quota.remaining:
                if host.throttled_until <= now:
                    self._emit(QuotaSpent(host.name, quota.reset_in))
                self._stated.obey(host, "its quota is spent", now + quota.reset_in, now)

    def _accept(self, lease: Lease, now: float) -> None:
        """Count the lease's response as a success."""
        visit = lease.visit
        result = lease.unjudged
        lease.unjudged = None
        if result is None or visit.purged:
            return
        if self._learner is not None:
            self._learner.answered(lease, now)
        if lease.purpose is not Purpose.PAGE:
            rule = self._policy.rules.get(visit.health.kind)
            if rule is None or rule.purge:  # A robots.txt is often served when no page is.
                self.backoffs.mend(visit)
            return
        if result.is_good:
            remember(visit.good_pages, lease.record.url)
        elif result.is_served and lease.is_from_queue:
            visit.good_endpoint = lease.record.url
        if visit.health.broken or visit.health.reprieved:
            self.backoffs.mend(visit)
        if visit.evidence is not None:
            self._inquiries.page_worked(lease, result, now)
            self._refusals.page_worked(lease, visit.evidence)
            if lease.started >= visit.evidence.since:
                visit.evidence.note_success()

    def _failed(self, failure: Failure) -> RetryDecision | None:
        """Return the decision on a failed fetch, or None if there is none yet."""
        lease, result, attempts, now, _ = failure
        visit = lease.visit
        rule = self._rule_of(failure)
        if lease.purpose is Purpose.NETWORK_PROBE:
            self._obey(failure)
            return None
        if not result.responded:
            self._guard.fell_silent(lease, now)
        if self._guard.declared:
            return RetryDecision(rule.kind, retry=attempts.bound != 0, wait=rule.wait, free=True)
        if result.rule is not None:
            visit.health.failures += 1
        is_declared = rule.kind == "banned" and not result.may_be_ban
        is_suspect = rule.blame in (Blame.SUSPECT, Blame.SUSPECT_HOST) and not rule.purge
        if lease.purpose is Purpose.PAGE and is_suspect and not is_declared:
            return self._page_failed(failure, rule)
        if lease.purpose is Purpose.PAGE and result.rule is self._policy.rules["timeout"]:
            # Before a silent site is taken for dead, its home page is asked for.
            evidence = _note_failure(failure)
            if evidence.are_several and visit.health.streak == rule.retries and rule.purge:
                self._inquiries.hold(failure, is_at_stake=True, at_once=True)
                return lease.decision
        self._obey(failure)
        if rule.blame is Blame.REQUEST:
            return self._charge(rule, attempts)
        if lease.purpose is Purpose.CHECK and is_suspect:
            lease.unjudged = result
            self._refusals.check_failed(failure)
            return None
        if is_declared and not visit.health.banned and rule.kind in lease.record.failures:
            return self._charge(rule, attempts)  # Others have been accepted in the meantime.
        if rule.blame is not Blame.SUSPECT or result.retry_after:
            # Fetches that were under way together and fail together count once.
            if lease.epoch == visit.epoch or (lease.is_probe and not is_declared):
                self.backoffs.site_failed(failure, rule, lease.started, now)
            self._inquiries.dismiss(visit, now)
        if rule.purge or visit.purged or result.retry_after or rule.kind == "banned":
            return _without_blame(rule, attempts)
        return self._charge(rule, attempts)

    def _page_failed(self, failure: Failure, rule: FailureRule) -> RetryDecision | None:
        """Handle a failure that may be the page's, the site's, or that of the pace."""
        lease, result, attempts, now, _ = failure
        visit = lease.visit
        evidence = _note_failure(failure)
        # Many requests go to an endpoint, so its wait is never that of one alone.
        binds_all = result.ends_quota or lease.record.url == visit.good_endpoint
        is_own_wait = (
            result.retry_after
            and evidence.own_wait
            and not binds_all
            and abs(result.retry_after - evidence.own_wait) <= 1
        )
        if not is_own_wait:
            if result.retry_after > LONG_WAIT and not binds_all:
                self._stated.obey_for_now(visit.host, now + result.retry_after, now)
                doubtful = failure._replace(is_wait_in_doubt=True)
                self._inquiries.hold(doubtful, is_at_stake=True, at_once=True)
                return lease.decision
            self._obey(failure)
            if result.retry_after > LONG_WAIT and not result.ends_quota:
                return _without_blame(rule, attempts)  # No check could be sent for so long.
        if lease.epoch != visit.epoch:  # The site has been found at fault since it began.
            return self._with_stated_wait(_without_blame(rule, attempts), failure, now)
        if result.is_refusal and not is_own_wait and (paced := self._refusals.judge(failure, rule)):
            return _without_blame(rule, attempts)._replace(
                serious=False, wait=paced.wait, goes_first=paced.goes_first
            )
        is_last_try = result.rule is None or not self._charge(rule, attempts).retry
        self._inquiries.hold(
            failure,
            is_at_stake=is_last_try and _without_blame(rule, attempts).retry,
            at_once=visit.health.broken or self._refusals.is_despite_slowing(failure),
        )
        return lease.decision

    def _act_on(self, finding: Finding, now: float) -> None:
        """Apply an inquiry's finding to the site, and decide on the leases that it held."""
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
                self.backoffs.site_failed(finding.cause, rule, first.lease.started, now)
        if finding.is_up:
            self.backoffs.mend(visit)
        for failure in finding.held:
            failure.lease.decision = self._decide(failure, finding, now)
            failure.lease.is_held = False
            self._emit(Judged(failure.lease))
            if are_pages_bad and failure.lease.decision and not failure.lease.decision.retry:
                visit.health.note_bad_page()

    def _decide(self, failure: Failure, finding: Finding, now: float) -> RetryDecision | None:
        rule = self._rule_of(failure)
        down_for = self._inquiries.section_down_for(failure, now)
        if down_for is not None and finding.fault is not Fault.SITE:
            wait = min(max(rule.wait, down_for), self._policy.max_retry_wait)
            decision = _without_blame(rule, failure.attempts)._replace(wait=wait)
        elif _is_excused(failure, finding):
            decision = _without_blame(rule, failure.attempts)
        elif failure.result.rule is None:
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
        lease, result = failure.lease, failure.result
        until = failure.time + result.retry_after
        if until <= max(now, lease.visit.host.surely_throttled_until) or not decision.retry:
            return decision
        if result.retry_after <= LONG_WAIT:
            return decision._replace(wait=max(decision.wait, until - now))
        # A task's page would hold back the task's report, and a direct download its caller.
        may_park = lease.record.queue.group in ("", REVISITS, FILES, WAITING)
        if not (lease.is_from_queue and may_park):
            return decision._replace(retry=False)
        self._stated.park_page(lease.visit, lease.record.url, result.detail, until, now)
        return decision._replace(wait=0.0, goes_first=False, is_parked=True)

    def _obey(self, failure: Failure, now: float | None = None) -> None:
        """Have the whole host wait for the failure's Retry-After, if it has one."""
        if failure.result.retry_after:
            until = failure.time + failure.result.retry_after
            host = failure.lease.visit.host
            self._stated.obey(host, failure.result.detail, until, now or failure.time)

    def _rule_of(self, failure: Failure) -> FailureRule:
        rules, rule = self._policy.rules, failure.result.rule
        if rule is rules["timeout"] and not failure.lease.visit.health.answers:
            return rules["connect"]
        return rule or rules["banned"]

    def _rule_of_site(self, cause: Failure) -> FailureRule:
        """Return the rule for a failure of the whole site.

        A site that has served pages, and now drops every connection, has banned the crawler.
        """
        is_ban = cause.result.may_be_ban and cause.lease.visit.has_served
        if is_ban and not self._guard.suspected:
            return self._policy.rules["banned"]
        return self._rule_of(cause)

    def _charge(self, rule: FailureRule, attempts: Attempts) -> RetryDecision:
        """Decide on a failure that spends one of the request's retries."""
        if attempts.bound is None:
            retries = rule.retries
        else:
            retries = min(rule.retries, attempts.bound) if rule.retries_chosen else attempts.bound
        wait = self._policy.retry_wait(rule, attempts.spent)
        if attempts.spent >= retries > 0 and self._guard.suspected:
            return RetryDecision(rule.kind, retry=True, wait=wait, free=True)
        return RetryDecision(rule.kind, retry=attempts.spent < retries, wait=wait)


def _note_page(lease: Lease, result: FetchResult) -> None:
    """Keep the share of the site's pages that fail. A 404 counts only until one has worked."""
    visit, record = lease.visit, lease.record
    error = f"{result.rule.kind}: {result.detail}" if result.rule else ""
    if not (error or visit.has_served):
        if not result.is_client_error:
            visit.health.has_worked |= not result.is_good
        elif result.is_forbidden or not visit.health.has_worked:
            error = f"client: {result.detail}"
    if error or visit.health.error_share or visit.health.last_error:
        # On a site that has yet to serve a page, the latest one says all that is known.
        pages = visit.host.pages if visit.has_served else 1
        is_retry = visit.has_served and (bool(record.failures) or record.is_afresh)
        visit.health.note_page(error, pages, is_retry=is_retry)


def _note_failure(failure: Failure) -> Evidence:
    visit = failure.lease.visit
    visit.evidence = visit.evidence or Evidence()
    record = failure.lease.record
    visit.evidence.note_failure(record.url, record.key, failure.result.detail, failure.time)
    if failure.result.retry_after:
        visit.evidence.stated_at = min(visit.evidence.stated_at, failure.time)
    return visit.evidence


def _is_excused(failure: Failure, finding: Finding) -> bool:
    if finding.fault is Fault.SITE:
        return True
    if finding.fault is Fault.NEITHER and finding.is_up:
        # A site that answers its checks, and never a page, would otherwise be crawled for ever.
        return len(failure.lease.record.failures) < MOST_FAILURES
    # The one check that settles a long wait says nothing of the other failures.
    is_unjudged = not failure.is_wait_in_doubt and any(f.is_wait_in_doubt for f in finding.held)
    return (finding.fault is Fault.NEITHER or is_unjudged) and not has_no_free_try(failure)


def _without_blame(rule: FailureRule, attempts: Attempts) -> RetryDecision:
    """Decide on a failure that is not the request's. Only the user's bound ends its retries."""
    if attempts.bound is None:
        return RetryDecision(rule.kind, retry=True, free=True, serious=True)
    return RetryDecision(rule.kind, retry=attempts.spent < attempts.bound, serious=True)
