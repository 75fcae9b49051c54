"""Decides whether a request may be fetched at all."""

from __future__ import annotations

from collections.abc import Callable

from ..hosts.visit_state import Robots, VisitState
from ..policy import Policy
from ..records import Ending, Fate, Record
from .budgets import Budgets

RulesCheck = Callable[[bytes, Record], bool]


class Eligibility:
    def __init__(self, policy: Policy, allows: RulesCheck, budgets: Budgets) -> None:
        self._budgets = budgets
        self._policy = policy
        self._allows = allows

    def needs_robots(self, visit: VisitState, record: Record, now: float) -> bool:
        """Whether robots.txt must be fetched before this record can be judged."""
        robots = visit.robots
        expired = now >= robots.expires and not robots.unused
        if not (record.obeys_robots and expired) or visit.purged:
            return False
        return self._refusal_whatever_the_rules(visit, record, now) is None

    def ban(self, visit: VisitState, now: float) -> Fate | None:
        """Why nothing at all may be sent to the host."""
        host = visit.host
        if host.ban:
            return Fate(Ending.BLOCKED, host.ban)
        if host.address_ban and (now < host.address_expires or host.address_unused):
            return Fate(Ending.BLOCKED, host.address_ban)
        return None

    def refusal(self, visit: VisitState, record: Record, now: float) -> Fate | None:
        """Why the record must not be fetched, as far as is known now."""
        if visit.purged and not record.queue.exempt:
            return visit.purge_fate()
        if refusal := self._refusal_whatever_the_rules(visit, record, now):
            return refusal
        if not record.obeys_robots or self.needs_robots(visit, record, now):
            return None
        if visit.rules is None:
            if self._policy.allow_unreachable_robots:
                return None
            return Fate(Ending.ROBOTS_UNREACHABLE, visit.robots.unreachable or visit.health.reason)
        if record.allowed_by is not visit.rules:
            if not self._allows(visit.rules, record):
                return Fate(Ending.FORBIDDEN, "its rules disallow this URL")
            record.allowed_by = visit.rules
        return None

    def admit(self, visit: VisitState, record: Record, now: float) -> Fate | None:
        """Like ``refusal``, for a record that is about to be fetched or refused."""
        refusal = self.refusal(visit, record, now)
        if record.obeys_robots:
            visit.robots.unused = False
        if refusal is None and record.spends:
            refusal = self._budgets.spend(visit.host)
        elif refusal is not None and refusal.ending is Ending.BLOCKED:
            visit.host.address_unused = False
        return refusal

    def set_rules(self, visit: VisitState, rules: bytes, crawl_delay: float, now: float) -> None:
        visit.rules_changed |= rules != visit.rules
        visit.rules = rules
        visit.robots = Robots(now + self._policy.robots_ttl, crawl_delay, unused=True)
        self.apply_crawl_delay(visit)

    def apply_crawl_delay(self, visit: VisitState) -> None:
        host = visit.host
        if visit.robots.crawl_delay or host.crawl_delay:
            asked = max(sibling.robots.crawl_delay for sibling in host.visits.values())
            host.crawl_delay = min(asked, self._policy.max_rest)

    def _refusal_whatever_the_rules(
        self, visit: VisitState, record: Record, now: float
    ) -> Fate | None:
        if visit.orders.frozen:
            return Fate(Ending.FROZEN, visit.orders.frozen)
        if ban := self.ban(visit, now):
            return ban
        return self._budgets.refusal(visit.host) if record.spends else None
