"""Decides whether a request may be fetched at all: blocks, robots.txt, filters and budgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...common.containers import RecentCache
from ..failures.stated import StatedWaits
from ..hosts.record import Robots
from ..hosts.visit_state import Host, VisitState
from ..lease import Lease
from ..outcomes import Ending, Outcome
from ..policy import NO_BUDGET, Budget, Policy
from ..records import Place, Record
from ..store import DOMAIN_PAGES, Store, unheard

RulesCheck = Callable[[bytes, Record], bool]
#: Returns why a record must not be fetched, or None. It may be asked about a record many times.
HandOutFilter = Callable[[Record], Ending | None]


class Budgets:
    """Counts pages toward the budgets of hosts and domains.

    A page is counted when it is handed out, so pages under way cannot overshoot. The store marks
    its record, so a page that a crash repeats is not counted again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        #: The least that each domain has had. Only the store knows of other workers' pages.
        self._domain_pages = RecentCache[str, int](10_000)

    def refusal(self, host: Host) -> Ending | None:
        budget = host.budget
        if budget.pages and host.pages >= budget.pages:
            return _exhausted(f"{host.name} has had its {budget.pages} pages")
        if budget.domain_pages and self._known_pages(budget.domain) >= budget.domain_pages:
            return _domain_exhausted(budget)
        return None

    def spend(self, lease: Lease, then: Callable[[Lease], None]) -> None:
        """Call ``then`` once the page is counted, or refused because the domain has none left."""
        host, budget = lease.visit.host, lease.visit.host.budget
        host.pages += 1
        lease.is_counted = True
        if budget.domain_pages:
            counted = partial(self._counted, lease, then)
            self._store.spend_page(lease.record, budget.domain, budget.domain_pages, counted)
            return
        if budget.pages:
            self._store.spend_page(lease.record, "", 0, unheard)
        then(lease)

    def _counted(self, lease: Lease, then: Callable[[Lease], None], earlier_pages: int) -> None:
        host, budget = lease.visit.host, lease.visit.host.budget
        is_granted = earlier_pages < budget.domain_pages
        self._domain_pages.put(budget.domain, earlier_pages + 1 if is_granted else earlier_pages)
        if not is_granted:
            host.pages -= 1
            lease.is_counted = False
            lease.refusal = _domain_exhausted(budget)
        then(lease)

    def _known_pages(self, domain: str) -> int:
        pages = self._domain_pages.get(domain)
        if pages is None and self._store.is_loaded((DOMAIN_PAGES, domain)):
            pages = int(self._store.read_row(DOMAIN_PAGES, domain) or 0)
            self._domain_pages.put(domain, pages)
        return pages or 0


def _domain_exhausted(budget: Budget) -> Ending:
    return _exhausted(f"the domain {budget.domain} has had its {budget.domain_pages} pages")


def _exhausted(detail: str) -> Ending:
    return Ending(Outcome.OVER_BUDGET, detail, Place.PURGED)


@dataclass(eq=False, repr=False)
class Eligibility:
    _policy: Policy
    _allows: RulesCheck
    _budgets: Budgets
    _filters: Sequence[HandOutFilter]
    _stated: StatedWaits

    def needs_robots(self, visit: VisitState, record: Record, now: float) -> bool:
        """Whether robots.txt must be fetched before this record can be judged."""
        robots = visit.robots
        expired = now >= robots.expires and not robots.unused
        if not (record.obeys_robots and expired) or visit.purged:
            return False
        return self._refusal_whatever_the_rules(visit, record, now) is None

    def block(self, visit: VisitState, now: float) -> Ending | None:
        """Why nothing at all may be sent to the host."""
        host = visit.host
        if host.block:
            return Ending(Outcome.BLOCKED, host.block)
        if host.address_block and (now < host.address_expires or host.address_unused):
            return Ending(Outcome.BLOCKED, host.address_block)
        return None

    def refusal(self, visit: VisitState, record: Record, now: float) -> Ending | None:
        """Why the record must not be fetched, as far as is known now."""
        if visit.health.purged_in and not record.queue.exempt:
            return visit.purge_ending()
        if refusal := self._refusal_whatever_the_rules(visit, record, now):
            return refusal
        if not record.obeys_robots or self.needs_robots(visit, record, now):
            return None
        if visit.rules is None:
            if self._policy.allow_unreachable_robots:
                return None
            reason = visit.robots.unreachable or visit.health.reason
            return Ending(Outcome.ROBOTS_UNREACHABLE, reason, Place.NEXT_RUN)
        if record.allowed_by is not visit.rules:
            if not self._allows(visit.rules, record):
                return Ending(Outcome.FORBIDDEN, "its robots.txt disallows this URL")
            record.allowed_by = visit.rules
        return None

    def note_use(self, lease: Lease) -> None:
        """Mark the robots.txt and the look-up behind the lease as used, so that they may expire."""
        if lease.record.obeys_robots:
            lease.visit.robots.unused = False
        if lease.refusal is not None and lease.refusal.outcome is Outcome.BLOCKED:
            lease.visit.host.address_unused = False

    def set_rules(self, visit: VisitState, rules: bytes, crawl_delay: float, now: float) -> None:
        if rules != visit.rules:
            visit.rules_changed = True
        visit.rules = rules
        visit.robots = Robots(now + self._policy.robots_ttl, crawl_delay, unused=True)
        visit.host.obey_crawl_delays()

    def _refusal_whatever_the_rules(
        self, visit: VisitState, record: Record, now: float
    ) -> Ending | None:
        if visit.orders.frozen:
            return Ending(Outcome.FROZEN, visit.orders.frozen)
        host = visit.host
        if (host.block or host.address_block) and (block := self.block(visit, now)):
            return block
        if self._stated.has_run_out and (too_long := self._stated.refusal(host, record.queue, now)):
            return too_long
        for refuses in self._filters:
            if refusal := refuses(record):
                return refusal
        is_bounded = record.spends and host.budget is not NO_BUDGET
        return self._budgets.refusal(host) if is_bounded else None
