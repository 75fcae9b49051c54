"""Runs the inquiries: holds failures, sends checks, and announces each finding."""

from collections.abc import Callable

from ...common.containers import Hook, KeyedHeap
from ..hosts.evidence import likeness, section_of
from ..hosts.visit_state import Host, VisitState
from ..lease import Attempts, FetchResult, Lease
from ..outcomes import Ending
from ..records import WAITING, Record
from .inquiry import Failure, Fault, Finding, Inquiry
from .stated import LONG_WAIT

MOST_SECTIONS_DOWN = 100


class Inquiries:
    """The open inquiries: at most one for a visit state, which keeps its host in memory."""

    def __init__(
        self,
        pin: Callable[[Host, float], None],
        unpin: Callable[[Host, float], None],
        refusal: Callable[[VisitState, Record, float], Ending | None],
        lease_check: Callable[[Record, VisitState], Lease],
        visit_changed: Callable[[VisitState], None],
        patience: float,
    ) -> None:
        self._pin = pin
        self._unpin = unpin
        #: Says why a record must not be fetched, as for robots.txt.
        self._refusal = refusal
        self._lease_check = lease_check
        self._visit_changed = visit_changed
        self._patience = patience
        self.downloaded: Hook[[Finding, float]] = Hook()
        self._open: dict[VisitState, Inquiry] = {}
        #: Those that wait for another page to be fetched, by when they give up on that.
        self.waiting: KeyedHeap[Inquiry] = KeyedHeap()

    def has_begun(self, visit: VisitState) -> bool:
        return visit in self._open and self._open[visit].has_begun

    def hold(self, failure: Failure, *, is_at_stake: bool, at_once: bool) -> None:
        """Hold a failure until it is known whose it is.

        With ``at_once``, the site is checked without waiting for more failures.
        """
        inquiry = self._inquiry(failure)
        now = failure.time
        evidence, visit = inquiry.evidence, inquiry.visit
        if failure.is_wait_in_doubt and not inquiry.is_of_long_wait:
            inquiry.has_begun = False
            inquiry.check = None
            at_once = True
        failure.lease.is_held = True
        inquiry.held.append(failure)
        if is_at_stake:
            inquiry.is_at_stake = True
        inquiry.is_of_pace = False
        if inquiry.has_begun:
            if failure.lease.is_probe:
                inquiry.pages_tried += 1
            self._go_on(inquiry, now)
        elif at_once or (evidence.count >= evidence.enough and evidence.are_several):
            self._begin(inquiry, now)
        elif _has_more(visit) and failure.lease.is_from_queue:  # Pages may be waiting for a login.
            self._wait_for_a_page(inquiry, now)
        else:
            self._stop_waiting(inquiry, now)

    def check_pace(self, refusal: Failure) -> None:
        """Check a site that has refused again although its host has slowed down."""
        inquiry = self._inquiry(refusal)
        if not inquiry.has_begun:
            inquiry.is_of_pace = True
            self._begin(inquiry, refusal.time)

    def section_down_for(self, failure: Failure, now: float) -> float | None:
        """For how long the page's section has been down, if it is and may still come back."""
        evidence, record = failure.lease.visit.evidence, failure.lease.record
        since = evidence.down_since.get(section_of(record.url)) if evidence else None
        if since is None or not failure.may_be_outage or now - since >= self._patience:
            return None
        return now - since

    def page_worked(self, lease: Lease, result: FetchResult, now: float) -> None:
        inquiry = self._open.get(lease.visit)
        evidence = lease.visit.evidence
        section = None
        if evidence is not None and (result.is_good or result.is_served):
            section = section_of(lease.record.url)
            evidence.down_since.pop(section, None)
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
            self.downloaded(Finding(Fault.PAGES, cleared, cleared[-1]), now)

    def checked(self, lease: Lease, result: FetchResult | None, now: float) -> None:
        """Take the result of a check. None means that it has told nothing of the site."""
        inquiry = self._open.get(lease.visit)
        if inquiry is None or inquiry.check is not lease:
            return
        inquiry.check = None
        fault = None
        if result is None:
            pass
        elif result.rule is not None or (result.may_be_ban and inquiry.is_of_ban):
            fault = inquiry.check_failed(Failure(lease, result, Attempts(), now))
        elif result.is_cached and (inquiry.is_of_refusals or inquiry.is_of_long_wait):
            inquiry.has_cached_check = True  # The site behind the cache might have refused.
        else:
            fault = inquiry.check_worked(lease.record.url)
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
        """Stop holding a request whose caller cannot wait."""
        inquiry = self._open[lease.visit]
        lease.is_held = False
        inquiry.held = [each for each in inquiry.held if each.lease is not lease]

    def advance(self, now: float) -> None:
        while self.waiting.first_time() <= now:
            inquiry = self.waiting.first()
            self.waiting.discard(inquiry)
            if inquiry.has_begun and inquiry.visit.probes:
                self._wait_for_a_page(inquiry, now)
            else:
                self._stop_waiting(inquiry, now)

    def _needs_a_check(self, inquiry: Inquiry, working: str | None, now: float) -> bool:
        """Whether a page that works says too little of the sections of the held ones.

        A file that a proxy serves, or a redirect, is no reason to give up other pages.
        """
        if not inquiry.is_at_stake or (inquiry.has_begun and inquiry.check is None):
            return False
        known = set(map(section_of, inquiry.visit.good_pages)) - {working}
        return any(
            each.may_be_outage
            and section_of(each.lease.record.url) in known
            and self.section_down_for(each, now) is None
            for each in inquiry.held
        )

    def _inquiry(self, failure: Failure) -> Inquiry:
        visit = failure.lease.visit
        if visit not in self._open:
            assert visit.evidence is not None
            self._open[visit] = Inquiry(visit, visit.evidence, failure)
            self._pin(visit.host, failure.time)
        self._open[visit].cause = failure
        return self._open[visit]

    def _wait_for_a_page(self, inquiry: Inquiry, now: float) -> None:
        host = inquiry.visit.host
        interval = max(host.pace.interval, min(host.interval, LONG_WAIT))
        opens = min(max(now, host.throttled_until), now + LONG_WAIT)
        self.waiting.put(inquiry, opens + 1 + 2 * interval)

    def _stop_waiting(self, inquiry: Inquiry, now: float) -> None:
        is_spreading = inquiry.evidence.are_several and not inquiry.cause.attempts.spent
        if inquiry.has_begun:
            self._end(inquiry, inquiry.fault_without_a_good_page(), now)
        elif inquiry.is_at_stake or (is_spreading and inquiry.visit.has_served):
            self._begin(inquiry, now)
        else:
            self._end(inquiry, Fault.PAGES, now)

    def _begin(self, inquiry: Inquiry, now: float) -> None:
        """Choose the URLs to check, and send the first."""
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
        is_wanted = urls or inquiry.evidence.are_several or inquiry.cause.result.retry_after
        if is_wanted and visit.origin.startswith("http"):
            urls.append(f"{visit.origin}/")
        urls = [url for url in dict.fromkeys(urls) if self._may_check(inquiry, url, now)]
        first = urls[:1]
        others = urls[1:][-2:]
        if inquiry.is_of_long_wait:  # The queues must wait, so a queued URL can only be a check.
            queued = (q.best_probe(failing).url for q in visit.queues.values() if q.in_memory)
            others = [url for url in queued if self._may_check(inquiry, url, now)][:1]
            is_api = (others and inquiry.cause.result.is_forbidden) or _has_only(visit, section)
            if is_api and not visit.good_pages:
                first = []  # The home page of an API says nothing of its limits.
        elif visit.health.broken and others:
            others = [others[visit.health.streak % len(others)]]
        inquiry.to_check = first + others
        inquiry.failed_checks = []
        inquiry.has_good_check = False
        inquiry.has_begun = visit.is_probed = True
        self._go_on(inquiry, now)

    def _may_check(self, inquiry: Inquiry, url: str, now: float) -> bool:
        if url in inquiry.evidence.failing:
            return False
        return self._refusal(inquiry.visit, inquiry.check_record(url), now) is None

    def _go_on(self, inquiry: Inquiry, now: float) -> None:
        """Take the next step: send a check, wait for a queued page, or end."""
        visit = inquiry.visit
        if inquiry.check is not None:
            return
        self.waiting.discard(inquiry)
        if inquiry.to_check:
            inquiry.check = self._send_check(inquiry, now)
        elif inquiry.pages_tried < inquiry.pages_to_try() and _has_more(visit):
            self._wait_for_a_page(inquiry, now)
        else:
            self._end(inquiry, inquiry.fault_without_a_good_page(), now)
            return
        if (gap := inquiry.evidence.check_gap) and not inquiry.evidence.pages_refuse:
            visit.host.throttled_until = max(visit.host.throttled_until, now + gap)
        visit.is_checked = inquiry.check is not None
        self._visit_changed(visit)

    def _send_check(self, inquiry: Inquiry, now: float) -> Lease:
        lease = self._lease_check(inquiry.check_record(inquiry.to_check.pop(0)), inquiry.visit)
        evidence = inquiry.evidence
        if inquiry.is_of_long_wait:
            rules = (each.result.rule for each in inquiry.held if each.is_wait_in_doubt)
            pauses = [evidence.check_gap, inquiry.visit.host.pace.interval]
            pauses += [rule.wait for rule in rules if rule]
            lease.hasty_start = now + max(pauses)
            lease.settles_wait = True
        elif inquiry.is_of_refusals and evidence.earlier_pace and not inquiry.visit.health.broken:
            lease.hasty_start = now + evidence.earlier_pace.delay
        return lease

    def _end(self, inquiry: Inquiry, fault: Fault, now: float) -> None:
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
        self.downloaded(Finding(fault, inquiry.held, inquiry.cause, is_up), now)
        self._visit_changed(visit)
        self._unpin(visit.host, now)

    def _note_sections_down(self, inquiry: Inquiry, now: float) -> None:
        """Mark the sections of the held pages as down.

        Once those are given up, or if they only refuse, their pages are no use as checks.
        """
        visit, down_since = inquiry.visit, inquiry.evidence.down_since
        for each in inquiry.held:
            if each.may_be_outage and len(down_since) < MOST_SECTIONS_DOWN:
                down_since.setdefault(section_of(each.lease.record.url), each.time)
        if all(self.section_down_for(each, now) is None for each in inquiry.held):
            visit.good_pages = [url for url in visit.good_pages if url not in inquiry.failed_checks]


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
