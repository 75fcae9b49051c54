"""Counts the pages of each host and domain, against their budgets."""

from __future__ import annotations

from ..hosts.visit_state import Host
from ..policy import Budget
from ..records import Ending, Fate, Place
from ..store import Store
from ..tables import JsonTable


class Budgets:
    """A page is counted when it is handed out, so pages under way cannot overshoot."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._domains = JsonTable(store, "domain_pages")

    def refusal(self, host: Host) -> Fate | None:
        budget = host.budget
        if budget.pages and host.pages >= budget.pages:
            return _exhausted(f"{host.name} has had its {budget.pages} pages")
        if budget.domain_pages and self._domains.get(budget.domain, 0) >= budget.domain_pages:
            return _domain_exhausted(budget)
        return None

    def spend(self, host: Host) -> Fate | None:
        """Refuse after all if another worker has just taken the domain's last page."""
        budget = host.budget
        if budget.domain_pages and not self._store.take_one(
            self._domains.name, budget.domain, budget.domain_pages
        ):
            return _domain_exhausted(budget)
        host.pages += 1
        return None


def _domain_exhausted(budget: Budget) -> Fate:
    return _exhausted(f"the domain {budget.domain} has had its {budget.domain_pages} pages")


def _exhausted(detail: str) -> Fate:
    return Fate(Ending.OVER_BUDGET, detail, Place.PURGED)
