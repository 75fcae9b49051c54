"""Finds out whether it is the site or its pages that fail, before either is blamed.

A failure is held until that is known. Any later page that works shows that it was the page's.
After several in a row, or before a page would be given up, the site is checked:

1. Pages that have worked are asked for again, the one most like the failing ones first, and then
   the home page. If the first works, the pages are at fault. Against a ban, any of them will do.
2. Otherwise queued pages are tried, those least like the failing ones first. If one works, the
   pages are at fault.
3. Otherwise the site is.

If a page that has worked now fails while others work, its section is down. Its pages then keep
their retries until one of them works again, or the patience runs out.

Refusals need more proof, since a site that limits its pace also answers now and then: two checks
in a row must work, at the pace from before the refusals. A long Retry-After allows less: after a
pause, one request for another page settles whether it holds for the whole site.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from ..hosts.evidence import FEWEST_FAILURES, Evidence
from ..hosts.visit_state import VisitState
from ..lease import Attempts, FetchResult, Lease
from ..policy import Blame
from ..records import Record
from .stated import LONG_WAIT

#: How many queued pages are tried if every check has failed.
PAGES_IF_DOWN = 2
#: The same, if the site has never served a page, and if it works in part.
PAGES_IF_UNKNOWN = 4
PAGES_IF_PARTLY_UP = 32
#: Those two double with each backoff, up to this, or less if the site refuses the crawler.
MOST_PAGES = 128
MOST_PAGES_IF_REFUSED = 16
#: A site that works in part gets so many backoffs. Then its errors are those of its pages.
BACKOFFS_IF_PARTLY_UP = 4


class Failure(NamedTuple):
    lease: Lease
    result: FetchResult
    attempts: Attempts
    time: float
    #: Whether its whole host waits for its Retry-After, which may be for this page alone.
    is_wait_in_doubt: bool = False

    @property
    def may_be_outage(self) -> bool:
        """Whether it is an error, and says nothing of the crawler or of a wait."""
        rule = self.result.rule
        is_error = rule is not None and rule.blame is not Blame.SUSPECT_HOST
        return is_error and not self.result.retry_after

    @property
    def may_pass_with_its_wait(self) -> bool:
        """Whether any page would work after its Retry-After, so that a check proves nothing."""
        evidence = self.lease.visit.evidence
        has_outlasted_one = evidence is not None and self.lease.started > evidence.stated_at
        return bool(self.result.retry_after) and not (has_outlasted_one or self.is_wait_in_doubt)


class Fault(Enum):
    SITE = auto()
    PAGES = auto()
    #: The pages', and they are refused at any pace.
    PAGES_AT_ANY_PACE = auto()
    #: The pace's, or that of something that has passed. The pages get another try, for free.
    NEITHER = auto()


class Finding(NamedTuple):
    fault: Fault
    held: list[Failure]
    #: The latest failure, which may be that of a check.
    cause: Failure
    #: Whether the site has been checked, and nothing is wrong with it now.
    is_up: bool = False


@dataclass(eq=False)
class Inquiry:
    """The state of one visit state's inquiry, and what follows from it. ``Inquiries`` runs it."""

    visit: VisitState
    evidence: Evidence
    cause: Failure
    held: list[Failure] = field(default_factory=list)
    #: Whether a held page would be lost to a wrong finding.
    is_at_stake: bool = False
    #: Whether it only asks if a slower pace is needed.
    is_of_pace: bool = False
    has_begun: bool = False
    to_check: list[str] = field(default_factory=list)
    check: Lease | None = None
    failed_checks: list[str] = field(default_factory=list)
    has_good_check: bool = False
    has_cached_check: bool = False
    pages_tried: int = 0

    @property
    def is_of_refusals(self) -> bool:
        return self.is_of_pace or any(each.result.is_refusal for each in self.held)

    @property
    def is_of_ban(self) -> bool:
        return self.visit.health.banned or any(
            each.result.may_be_ban and (each.result.responded or self.visit.has_served)
            for each in self.held
        )

    @property
    def is_of_long_wait(self) -> bool:
        return any(each.is_wait_in_doubt for each in self.held)

    @property
    def has_lost_a_good_page(self) -> bool:
        if self.evidence.failing == [self.visit.good_endpoint]:
            return len(self.evidence.requests) >= FEWEST_FAILURES
        return any(url in self.visit.good_pages for url in self.failed_checks)

    def check_record(self, url: str) -> Record:
        """Return a record for a check, from the failing page's queue: the same limits hold."""
        record = self.cause.lease.record
        return replace(record, url=url, failures=(), spends=False, allowed_by=None)

    def check_failed(self, failure: Failure) -> Fault | None:
        """Count a failed check. Return the fault if that settles it."""
        evidence, result = self.evidence, failure.result
        is_mild = result.responded and not result.may_be_ban and result.retry_after <= LONG_WAIT
        if self.is_of_long_wait and is_mild:
            return Fault.PAGES  # Whatever else is wrong, it asks for no such wait.
        self.cause = failure
        if self.has_good_check and not self.failed_checks:  # There is a limit as well.
            evidence.is_pace_checked = False
            return Fault.NEITHER
        self.failed_checks.append(failure.lease.record.url)
        if self.is_of_pace and result.retry_after <= LONG_WAIT:
            return Fault.NEITHER
        return Fault.SITE if result.retry_after or self.is_of_long_wait else None

    def check_worked(self, url: str) -> Fault | None:
        """Count a check that has worked. Return the fault if that settles it."""
        is_second = self.has_good_check
        self.has_good_check = True
        if self.has_lost_a_good_page and (self.is_of_refusals or not self.is_of_ban):
            self.to_check = []  # A home page often outlasts the rest of its site.
            return None
        is_enough = (
            self.evidence.pages_refuse
            or self.visit.health.broken
            or self.cause.may_pass_with_its_wait
        )
        if not self.is_of_refusals or (is_enough and not self.is_of_long_wait):
            return Fault.PAGES
        self.to_check = [url]
        return Fault.PAGES_AT_ANY_PACE if is_second or self.is_of_long_wait else None

    def pages_to_try(self) -> int:
        health = self.visit.health
        if self.is_of_pace or self.is_of_long_wait or not health.answers:
            return 0
        if self.has_lost_a_good_page and not self.has_good_check:
            return 0 if health.broken else PAGES_IF_DOWN  # A page has begun each later self.
        growth: int = 2**health.streak
        rule = self.cause.result.rule
        if self.is_of_refusals or (rule is not None and rule.blame is Blame.SUSPECT_HOST):
            return min(PAGES_IF_UNKNOWN * growth, MOST_PAGES_IF_REFUSED)
        first = PAGES_IF_PARTLY_UP if self.has_good_check else PAGES_IF_UNKNOWN
        return min(first * growth, MOST_PAGES)

    def fault_without_a_good_page(self) -> Fault:
        """Return the fault when there is nothing more to try."""
        if self.is_of_pace:
            return Fault.NEITHER
        if self.is_of_long_wait:
            return Fault.PAGES if self.has_cached_check else Fault.SITE
        if self.has_good_check and not self.is_of_refusals:
            is_lasting = self.visit.health.streak >= BACKOFFS_IF_PARTLY_UP
            return Fault.PAGES if is_lasting else Fault.SITE
        if self.is_of_ban and self._may_have_spent_urls():
            return Fault.PAGES
        # A page that has been blamed before says nothing of its site by failing again.
        is_news = any(not each.attempts.spent for each in self.held)
        are_several = is_news and self.evidence.are_several
        is_stated = self.cause.result.retry_after and not self.has_cached_check
        return Fault.SITE if self.failed_checks or are_several or is_stated else Fault.PAGES

    def _may_have_spent_urls(self) -> bool:
        """Whether a page or two are forbidden, on a site whose URLs may each work only once."""
        visit = self.visit
        is_few = len(self.evidence.requests) < FEWEST_FAILURES and not visit.health.banned
        are_forbidden = all(each.result.rule is None for each in self.held)
        is_likely = self.evidence.has_forbidden_pages or all("?" in url for url in visit.good_pages)
        return is_few and are_forbidden and is_likely
