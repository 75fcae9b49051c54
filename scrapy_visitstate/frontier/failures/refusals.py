"""Tells a refusal for the pace from a page that is refused at any pace.

A host slows down at once, and the refused page goes first at the slower pace. If that works, the
pace was at fault. If the host is refused again, an inquiry checks it, and if that finds the pages
at fault the host gets its pace back. Its refusals then count as failures of their pages, until a
refused page works or a check is refused.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from ...common.containers import PAST
from ..hosts.evidence import Evidence
from ..hosts.learning import LearnedPace
from ..lease import REFUSALS, Lease
from ..policy import FailureRule
from .inquiries import Inquiries
from .inquiry import Failure, Fault, Finding
from .pacing import PaceLearner, SiteRefusal

#: A page that was refused for the pace waits this long. So does a host that has no pace to lower.
PACED_WAIT = 1.0
#: A page that has been refused so often, while others were not, has no more free tries.
PAGE_REFUSALS = 3
#: Nor has one that has been refused so often in all, unless its site is at fault.
MOST_REFUSALS = 12
#: A site with a known limit may refuse so many in a row while its pace is being found.
REFUSALS_AT_LIMIT = 2
#: A page with a longer Retry-After does not go first, since it could cost its host as much again.
SHORT_WAIT = 5.0


class Paced(NamedTuple):
    """How a page is retried that has been refused for the pace."""

    wait: float
    goes_first: bool = False


@dataclass(eq=False, repr=False)
class Refusals:
    _learner: PaceLearner | None
    _inquiries: Inquiries

    def judge(self, failure: Failure, rule: FailureRule) -> Paced | None:
        """Return how to retry a refused page, or None if the pace does not explain the refusal."""
        lease = failure.lease
        result = failure.result
        now = failure.time
        visit = lease.visit
        host = lease.visit.host
        evidence = _evidence(lease)
        earlier = _earlier_refusals(lease)
        wait = min(rule.wait, PACED_WAIT)
        if result.ends_quota:  # The host waits for its next quota.
            return Paced(wait) if earlier < PAGE_REFUSALS else None
        if evidence.pages_refuse:
            return None
        if self._learner is None:  # There is no pace to lower, so the site is checked at once.
            if rule.kind == "throttled":
                evidence.slowed_at = PAST
                if not visit.good_pages:
                    host.throttled_until = max(host.throttled_until, now + rule.wait)
            return None
        if earlier and evidence.count == 1 and _is_paced(lease):  # It says little of the pace.
            return Paced(wait) if earlier < PAGE_REFUSALS else None
        evidence.earlier_pace = evidence.earlier_pace or deepcopy(host.learned) or LearnedPace()
        is_first = evidence.slowed_at is None
        is_settled = visit.health.broken or self._inquiries.has_begun(visit)
        if is_settled or not self._learn(failure) or has_no_free_try(failure):
            if rule.kind == "throttled":
                host.throttled_until = max(host.throttled_until, now + wait)
                if is_first:
                    evidence.slowed_at = now
            return None
        self._inquiries.dismiss(visit, now)
        if is_first:
            evidence.slowed_at = now
        if evidence.may_have_limit and evidence.count <= REFUSALS_AT_LIMIT:
            return Paced(wait)
        if is_first:
            return Paced(0.0, goes_first=True) if result.retry_after <= SHORT_WAIT else Paced(wait)
        is_shared = lease.entry and lease.entry.learned and lease.entry.learned.is_active
        if self.is_despite_slowing(failure) and not (evidence.is_pace_checked or is_shared):
            evidence.is_pace_checked = True
            self._inquiries.check_pace(failure)
        return Paced(wait)

    def is_despite_slowing(self, failure: Failure) -> bool:
        evidence = _evidence(failure.lease)
        if evidence.slowed_at is None or evidence.pages_refuse or not failure.result.is_refusal:
            return False
        return failure.lease.started > evidence.slowed_at and not failure.may_pass_with_its_wait

    def is_worth_a_test(self, failure: Failure) -> bool:
        """Whether the page's retry would show that refusals are no longer the pages' own."""
        lease, result = failure.lease, failure.result
        is_new = result.is_refusal and not _earlier_refusals(lease)
        return is_new and _evidence(lease).pages_refuse and result.retry_after <= SHORT_WAIT

    def may_be_unlucky(self, failure: Failure) -> bool:
        """Whether a limit could explain all the page's refusals, though others have worked."""
        is_limited = failure.result.is_refusal and _evidence(failure.lease).may_have_limit
        return is_limited and not has_no_free_try(failure)

    def check_failed(self, failure: Failure) -> None:
        lease = failure.lease
        evidence = _evidence(failure.lease)
        if failure.result.retry_after or failure.result.is_refusal:
            evidence.pages_refuse = False
            evidence.own_wait = 0.0
        if failure.result.is_refusal and failure.result.rule:
            # With no learning, pages keep no gap, so checks that did would prove nothing of them.
            if self._learner is not None or not self._inquiries.end_if_of_refusals(failure):
                evidence.note_refused_check(failure.result.rule.wait)
        else:
            evidence.check_gap = 0.0
        is_too_soon = lease.hasty_start is not None and _is_paced(lease)
        is_telling = failure.result.is_refusal and not (is_too_soon or lease.visit.health.broken)
        if is_telling and not lease.settles_wait and self._learn(failure):
            self._inquiries.dismiss(lease.visit, failure.time)

    def page_worked(self, lease: Lease, evidence: Evidence) -> None:
        if lease.record.failures and _earlier_refusals(lease):
            evidence.pages_refuse = False
            evidence.earlier_pace = None
            evidence.own_wait = 0.0
            evidence.may_have_limit = True

    def pages_are_bad(self, finding: Finding) -> None:
        host = finding.cause.lease.visit.host
        evidence = _evidence(finding.cause.lease)
        if finding.is_up and not finding.cause.may_pass_with_its_wait:
            evidence.own_wait = finding.cause.result.retry_after or evidence.own_wait
        if finding.fault is Fault.PAGES_AT_ANY_PACE:
            evidence.pages_refuse = True
            if evidence.earlier_pace is not None and self._learner is not None:
                host.learned = evidence.earlier_pace
                host.learned.keep_at_least(
                    evidence.check_gap, finding.cause.result.detail, finding.cause.time
                )
            evidence.earlier_pace = None

    def _learn(self, failure: Failure) -> bool:
        lease, result, _, now, _ = failure
        assert result.rule is not None
        refusal = SiteRefusal(lease, result.rule, result.detail, now)
        return self._learner is not None and self._learner.refused(refusal)


def has_no_free_try(failure: Failure) -> bool:
    return failure.result.is_refusal and _earlier_refusals(failure.lease) >= MOST_REFUSALS


def _evidence(lease: Lease) -> Evidence:
    assert lease.visit.evidence is not None
    return lease.visit.evidence


def _earlier_refusals(lease: Lease) -> int:
    return sum(kind in REFUSALS for kind in lease.record.failures)


def _is_paced(lease: Lease) -> bool:
    paces = lease.visit.host.learned, lease.entry and lease.entry.learned
    return any(pace and pace.is_active for pace in paces)
