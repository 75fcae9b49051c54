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

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from ...common.containers import Hook, KeyedHeap
from ..hosts.evidence import FEWEST_FAILURES, Evidence, likeness, section_of
from ..hosts.visit_state import Host, VisitState
from ..lease import Attempts, FetchResult, Lease
from ..outcomes import Ending
from ..policy import Blame
from ..records import WAITING, Record
from .stated import LONG_WAIT

#: How many queued pages are tried: if every check has failed, if the site has never served a
#: page, and if it works in part. The last two double with each backoff, up to the most.
PAGES_IF_DOWN, PAGES_IF_UNKNOWN, PAGES_IF_PARTLY_UP = 2, 4, 32
#: The most, and the most for a site that says that it refuses the crawler.
MOST_PAGES, MOST_PAGES_IF_REFUSED = 128, 16
#: A site that works in part gets so many backoffs. Then its errors are those of its pages.
BACKOFFS_IF_PARTLY_UP = 4
MOST_SECTIONS_DOWN = 100


class Failure(NamedTuple):
    lease: Lease
    outcome: FetchResult
    attempts: Attempts
    time: float
    #: Whether its whole host waits for its Retry-After, which may be for this page alone.
    is_wait_in_doubt: bool = False

    @property
    def may_be_outage(self) -> bool:
        """Whether it is an error, and says nothing of the crawler or of a wait."""
        rule = self.outcome.rule
        is_error = rule is not None and rule.blame is not Blame.SUSPECT_HOST
        return is_error and not self.outcome.retry_after

    @property
    def may_pass_with_its_wait(self) -> bool:
        """Whether any page would work after its Retry-After, so that a check proves nothing."""
        evidence = self.lease.visit.evidence
        has_outlasted_one = evidence is not None and self.lease.started > evidence.stated_at
        return bool(self.outcome.retry_after) and not (has_outlasted_one or self.is_wait_in_doubt)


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
class _Inquiry:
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
        return self.is_of_pace or any(each.outcome.is_refusal for each in self.held)

    @property
    def is_of_ban(self) -> bool:
        return self.visit.health.banned or any(
            each.outcome.may_be_ban and (each.outcome.responded or self.visit.has_served)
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


@dataclass(eq=False, repr=False)
class Inquiries:
    """A visit state has at most one inquiry at a time, which keeps its host in memory."""

    _pin: Callable[[Host, float], None]
    _unpin: Callable[[Host, float], None]
    #: Says why a record must not be fetched, as for robots.txt.
    _refusal: Callable[[VisitState, Record, float], Ending | None]
    _lease_check: Callable[[Record, VisitState], Lease]
    _visit_changed: Callable[[VisitState], None]
    _patience: float

    def __post_init__(self) -> None:
        self.ended: Hook[[Finding, float]] = Hook()
        self._open: dict[VisitState, _Inquiry] = {}
        #: Those that wait for another page to be fetched, by when they give up on that.
        self.waiting: KeyedHeap[_Inquiry] = KeyedHeap()

    def has_begun(self, visit: VisitState) -> bool:
        return visit in self._open and self._open[visit].has_begun

    def hold(self, failure: Failure, *, is_at_stake: bool, at_once: bool) -> None:
        """``at_once``: the site is to be checked without waiting for more failures."""
        inquiry, now = self._inquiry(failure), failure.time
        evidence, visit = inquiry.evidence, inquiry.visit
        if failure.is_wait_in_doubt and not inquiry.is_of_long_wait:
            inquiry.has_begun, inquiry.check, at_once = False, None, True
        failure.lease.is_held = True
        inquiry.held.append(failure)
        inquiry.is_at_stake |= is_at_stake
        inquiry.is_of_pace = False
        if inquiry.has_begun:
            inquiry.pages_tried += failure.lease.is_probe
            self._go_on(inquiry, now)
        elif at_once or (evidence.count >= evidence.enough and evidence.are_several):
            self._begin(inquiry, now)
        elif _has_more(visit) and failure.lease.is_queued:  # Pages may be waiting for a login.
            self._wait_for_a_page(inquiry, now)
        else:
            self._stop_waiting(inquiry, now)

    def check_pace(self, refusal: Failure) -> None:
        """Call when a host is refused again although it has slowed down."""
        if not (inquiry := self._inquiry(refusal)).has_begun:
            inquiry.is_of_pace = True
            self._begin(inquiry, refusal.time)

    def section_down_for(self, failure: Failure, now: float) -> float | None:
        """For how long the page's section has been down, if it is and may still come back."""
        evidence, record = failure.lease.visit.evidence, failure.lease.record
        since = evidence.down_since.get(section_of(record.url)) if evidence else None
        if since is None or not failure.may_be_outage or now - since >= self._patience:
            return None
        return now - since

    def page_worked(self, lease: Lease, outcome: FetchResult, now: float) -> None:
        inquiry, evidence, section = self._open.get(lease.visit), lease.visit.evidence, None
        if evidence is not None and (outcome.is_good or outcome.is_served):
            evidence.down_since.pop(section := section_of(lease.record.url), None)
        if inquiry is None or inquiry.is_of_long_wait:
            return
        if self._needs_a_check(inquiry, section, now):
            return
        cleared = [each for each in inquiry.held if each.time <= lease.started]
        if inquiry.has_begun and (lease.is_probe or len(cleared) == len(inquiry.held)):
            is_limited = inquiry.is_of_refusals and inquiry.has_lost_a_good_page
            self._end(inquiry, Fault.NEITHER if is_limited else Fault.PAGES, now)
        elif len(cleared) == len(inquiry.held):
            self._end(inquiry, Fault.PAGES, now)
        elif cleared and not inquiry.has_begun:
            del inquiry.held[: len(cleared)]
            self.ended(Finding(Fault.PAGES, cleared, cleared[-1]), now)

    def checked(self, lease: Lease, outcome: FetchResult | None, now: float) -> None:
        """``outcome`` is None if the check has told nothing of the site."""
        inquiry = self._open.get(lease.visit)
        if inquiry is None or inquiry.check is not lease:
            return
        inquiry.check = fault = None
        if outcome is None:
            pass
        elif outcome.rule is not None or (outcome.may_be_ban and inquiry.is_of_ban):
            fault = self._check_failed(inquiry, Failure(lease, outcome, Attempts(), now))
        elif outcome.is_cached and (inquiry.is_of_refusals or inquiry.is_of_long_wait):
            inquiry.has_cached_check = True  # The site behind the cache might have refused.
        else:
            fault = self._check_worked(inquiry, lease.record.url)
        if fault is None:
            self._go_on(inquiry, now)
        else:
            self._end(inquiry, fault, now)

    def dismiss(self, visit: VisitState, now: float) -> None:
        """Let the held pages go, since something else has explained their failures."""
        if (inquiry := self._open.get(visit)) is not None:
            self._end(inquiry, Fault.NEITHER, now)

    def end_if_of_refusals(self, check: Failure) -> bool:
        """Blame the site for refused pages on the evidence of this one refused check."""
        inquiry = self._open.get(check.lease.visit)
        if inquiry is None or not inquiry.is_of_refusals or inquiry.is_of_long_wait:
            return False
        inquiry.cause = check
        self._end(inquiry, Fault.SITE, check.time)
        return True

    def withdraw(self, lease: Lease) -> None:
        """For a held request whose caller cannot wait."""
        inquiry, lease.is_held = self._open[lease.visit], False
        inquiry.held = [each for each in inquiry.held if each.lease is not lease]

    def advance(self, now: float) -> None:
        while self.waiting.first_time() <= now:
            self.waiting.discard(inquiry := self.waiting.first())
            if inquiry.has_begun and inquiry.visit.probes:
                self._wait_for_a_page(inquiry, now)
            else:
                self._stop_waiting(inquiry, now)

    def _needs_a_check(self, inquiry: _Inquiry, working: str | None, now: float) -> bool:
        """A file that a proxy serves, or a redirect, is no reason to give up other pages."""
        if not inquiry.is_at_stake or (inquiry.has_begun and inquiry.check is None):
            return False
        known = set(map(section_of, inquiry.visit.good_pages)) - {working}
        return any(
            each.may_be_outage
            and section_of(each.lease.record.url) in known
            and self.section_down_for(each, now) is None
            for each in inquiry.held
        )

    def _inquiry(self, failure: Failure) -> _Inquiry:
        visit = failure.lease.visit
        if visit not in self._open:
            assert visit.evidence is not None
            self._open[visit] = _Inquiry(visit, visit.evidence, failure)
            self._pin(visit.host, failure.time)
        self._open[visit].cause = failure
        return self._open[visit]

    def _wait_for_a_page(self, inquiry: _Inquiry, now: float) -> None:
        host = inquiry.visit.host
        interval = max(host.pace.interval, min(host.interval, LONG_WAIT))
        opens = min(max(now, host.throttled_until), now + LONG_WAIT)
        self.waiting.put(inquiry, opens + 1 + 2 * interval)

    def _stop_waiting(self, inquiry: _Inquiry, now: float) -> None:
        is_spreading = inquiry.evidence.are_several and not inquiry.cause.attempts.spent
        if inquiry.has_begun:
            self._end(inquiry, self._without_a_good_page(inquiry), now)
        elif inquiry.is_at_stake or (is_spreading and inquiry.visit.has_served):
            self._begin(inquiry, now)
        else:
            self._end(inquiry, Fault.PAGES, now)

    def _begin(self, inquiry: _Inquiry, now: float) -> None:
        visit, failing = inquiry.visit, inquiry.evidence.failing
        last = [inquiry.cause.lease.record.url]
        section = section_of(last[0])
        # A URL with a query may work only once, or do something, so it speaks only for its like.
        urls = [url for url in visit.good_pages if "?" not in url or section_of(url) == section]
        urls = sorted(
            urls or visit.good_pages,
            key=lambda url: (section_of(url) == section, likeness(url, last)),
        )[::-1]
        # One page of an unknown site is no reason to ask for another that the spider has not.
        is_wanted = urls or inquiry.evidence.are_several or inquiry.cause.outcome.retry_after
        if is_wanted and visit.origin.startswith("http"):
            urls.append(f"{visit.origin}/")
        urls = [url for url in dict.fromkeys(urls) if self._may_check(inquiry, url, now)]
        first, others = urls[:1], urls[1:][-2:]
        if inquiry.is_of_long_wait:  # The queues must wait, so a queued URL can only be a check.
            queued = (q.best_probe(failing).url for q in visit.queues.values() if q.in_memory)
            others = [url for url in queued if self._may_check(inquiry, url, now)][:1]
            is_api = (others and inquiry.cause.outcome.is_forbidden) or _has_only(visit, section)
            if is_api and not visit.good_pages:
                first = []  # The home page of an API says nothing of its limits.
        elif visit.health.broken and others:
            others = [others[visit.health.streak % len(others)]]
        inquiry.to_check, inquiry.failed_checks, inquiry.has_good_check = first + others, [], False
        inquiry.has_begun = visit.is_probed = True
        self._go_on(inquiry, now)

    def _may_check(self, inquiry: _Inquiry, url: str, now: float) -> bool:
        if url in inquiry.evidence.failing:
            return False
        return self._refusal(inquiry.visit, _check_of(inquiry, url), now) is None

    def _go_on(self, inquiry: _Inquiry, now: float) -> None:
        visit = inquiry.visit
        if inquiry.check is not None:
            return
        self.waiting.discard(inquiry)
        if inquiry.to_check:
            inquiry.check = self._send_check(inquiry, now)
        elif inquiry.pages_tried < _pages_to_try(inquiry) and _has_more(visit):
            self._wait_for_a_page(inquiry, now)
        else:
            self._end(inquiry, self._without_a_good_page(inquiry), now)
            return
        if (gap := inquiry.evidence.check_gap) and not inquiry.evidence.pages_refuse:
            visit.host.throttled_until = max(visit.host.throttled_until, now + gap)
        visit.is_checked = inquiry.check is not None
        self._visit_changed(visit)

    def _send_check(self, inquiry: _Inquiry, now: float) -> Lease:
        lease = self._lease_check(_check_of(inquiry, inquiry.to_check.pop(0)), inquiry.visit)
        evidence = inquiry.evidence
        if inquiry.is_of_long_wait:
            rules = (each.outcome.rule for each in inquiry.held if each.is_wait_in_doubt)
            pauses = evidence.check_gap, inquiry.visit.host.pace.interval
            lease.hasty_start = now + max(*pauses, *(rule.wait for rule in rules if rule))
            lease.settles_wait = True
        elif inquiry.is_of_refusals and evidence.earlier_pace and not inquiry.visit.health.broken:
            lease.hasty_start = now + evidence.earlier_pace.delay
        return lease

    def _check_failed(self, inquiry: _Inquiry, failure: Failure) -> Fault | None:
        evidence, outcome = inquiry.evidence, failure.outcome
        is_mild = outcome.responded and not outcome.may_be_ban and outcome.retry_after <= LONG_WAIT
        if inquiry.is_of_long_wait and is_mild:
            return Fault.PAGES  # Whatever else is wrong, it asks for no such wait.
        inquiry.cause = failure
        if inquiry.has_good_check and not inquiry.failed_checks:  # There is a limit as well.
            evidence.is_pace_checked = False
            return Fault.NEITHER
        inquiry.failed_checks.append(failure.lease.record.url)
        if inquiry.is_of_pace and outcome.retry_after <= LONG_WAIT:
            return Fault.NEITHER
        return Fault.SITE if outcome.retry_after or inquiry.is_of_long_wait else None

    def _check_worked(self, inquiry: _Inquiry, url: str) -> Fault | None:
        is_second, inquiry.has_good_check = inquiry.has_good_check, True
        if inquiry.has_lost_a_good_page and (inquiry.is_of_refusals or not inquiry.is_of_ban):
            inquiry.to_check = []  # A home page often outlasts the rest of its site.
            return None
        is_enough = inquiry.evidence.pages_refuse or inquiry.visit.health.broken
        is_enough |= inquiry.cause.may_pass_with_its_wait
        if not inquiry.is_of_refusals or (is_enough and not inquiry.is_of_long_wait):
            return Fault.PAGES
        inquiry.to_check = [url]
        return Fault.PAGES_AT_ANY_PACE if is_second or inquiry.is_of_long_wait else None

    def _without_a_good_page(self, inquiry: _Inquiry) -> Fault:
        if inquiry.is_of_pace:
            return Fault.NEITHER
        if inquiry.is_of_long_wait:
            return Fault.PAGES if inquiry.has_cached_check else Fault.SITE
        if inquiry.has_good_check and not inquiry.is_of_refusals:
            is_lasting = inquiry.visit.health.streak >= BACKOFFS_IF_PARTLY_UP
            return Fault.PAGES if is_lasting else Fault.SITE
        if inquiry.is_of_ban and _may_have_spent_urls(inquiry):
            return Fault.PAGES
        # A page that has been blamed before says nothing of its site by failing again.
        is_news = any(not each.attempts.spent for each in inquiry.held)
        are_several = is_news and inquiry.evidence.are_several
        is_stated = inquiry.cause.outcome.retry_after and not inquiry.has_cached_check
        return Fault.SITE if inquiry.failed_checks or are_several or is_stated else Fault.PAGES

    def _end(self, inquiry: _Inquiry, fault: Fault, now: float) -> None:
        visit = inquiry.visit
        del self._open[visit]
        self.waiting.discard(inquiry)
        visit.is_probed = visit.is_checked = False
        is_up = inquiry.has_begun and fault in (Fault.PAGES, Fault.PAGES_AT_ANY_PACE)
        if is_up:
            if inquiry.has_lost_a_good_page:
                self._note_sections_down(inquiry, now)
            inquiry.evidence.note_good_check()
            if (visit.health.broken or inquiry.failed_checks) and not inquiry.is_of_long_wait:
                fault = Fault.NEITHER  # The site may have come back only after they failed.
        self.ended(Finding(fault, inquiry.held, inquiry.cause, is_up), now)
        self._visit_changed(visit)
        self._unpin(visit.host, now)

    def _note_sections_down(self, inquiry: _Inquiry, now: float) -> None:
        """Once they are given up, or if they only refuse, their pages are no use as checks."""
        visit, down_since = inquiry.visit, inquiry.evidence.down_since
        for each in inquiry.held:
            if each.may_be_outage and len(down_since) < MOST_SECTIONS_DOWN:
                down_since.setdefault(section_of(each.lease.record.url), each.time)
        if all(self.section_down_for(each, now) is None for each in inquiry.held):
            visit.good_pages = [url for url in visit.good_pages if url not in inquiry.failed_checks]


def _may_have_spent_urls(inquiry: _Inquiry) -> bool:
    """Whether a page or two are forbidden, on a site whose URLs may each work only once."""
    visit = inquiry.visit
    is_few = len(inquiry.evidence.requests) < FEWEST_FAILURES and not visit.health.banned
    are_forbidden = all(each.outcome.rule is None for each in inquiry.held)
    is_likely = inquiry.evidence.has_forbidden_pages or all("?" in url for url in visit.good_pages)
    return is_few and are_forbidden and is_likely


def _pages_to_try(inquiry: _Inquiry) -> int:
    health = inquiry.visit.health
    if inquiry.is_of_pace or inquiry.is_of_long_wait or not health.answers:
        return 0
    if inquiry.has_lost_a_good_page and not inquiry.has_good_check:
        return 0 if health.broken else PAGES_IF_DOWN  # A page has begun each later inquiry.
    rule = inquiry.cause.outcome.rule
    if inquiry.is_of_refusals or (rule is not None and rule.blame is Blame.SUSPECT_HOST):
        return min(PAGES_IF_UNKNOWN << health.streak, MOST_PAGES_IF_REFUSED)
    first = PAGES_IF_PARTLY_UP if inquiry.has_good_check else PAGES_IF_UNKNOWN
    return min(first << health.streak, MOST_PAGES)


def _has_more(visit: VisitState) -> bool:
    """Whether another of its pages is on its way, or will be."""
    queues = (q for q in visit.queues.values() if not q.key.exempt and q.key.group != WAITING)
    return bool(visit.fetching or visit.reserved or any(map(len, queues)))


def _has_only(visit: VisitState, section: str) -> bool:
    """Whether it is known to have further pages, all of them in that section."""
    queues = visit.queues.values()
    urls = [record.url for queue in queues for record in queue.window()]
    is_known = section and urls and not any(queue.stored for queue in queues)
    return bool(is_known) and all(section_of(url) == section for url in urls)


def _check_of(inquiry: _Inquiry, url: str) -> Record:
    """It comes from the same queue as the failing page, so the same limits and rules hold."""
    record = inquiry.cause.lease.record
    return replace(record, url=url, failures=(), spends=False, allowed_by=None)
