"""Carries out orders for a job that no crawl is running."""

from __future__ import annotations

from typing import Any

from ...core.frontier import Frontier
from ...core.hosts.cache import can_unload
from ...core.orders.catalog import Order, OrderResult, carry_out
from ...core.orders.executor import OrderExecutor
from ...core.policy import Footprint, Policy
from ...core.records import Record
from ...core.store import Store
from .job import Advance, Ask, at_once, complete

_HOSTS_IN_MEMORY = 1000


class Editor:
    """A frontier that is never asked for a request, so that its policy does not matter."""

    def __init__(self, store: Store, advance: Advance) -> None:
        self._advance = advance
        policy = Policy(group_by_address=False, footprint=Footprint(records_per_queue=1))
        self.frontier = Frontier(policy, store, store.clock, lambda rules, record: True)
        self.desk = OrderExecutor(self.frontier, self._wait)

    def carry_out(self, order: Order) -> OrderResult:
        return complete(carry_out(order, self.desk, self.frontier.clock()))

    def answer_to(self, ask: Ask) -> Any:
        return complete(at_once(ask))

    async def _wait(self, ask: Ask) -> Any:
        frontier = self.frontier
        if len(frontier.cache.hosts) > _HOSTS_IN_MEMORY:
            for host in list(filter(can_unload, frontier.cache.hosts.values())):
                frontier.cache.unload(host, frontier.clock())
            frontier.advance()  # It lets go of their lanes.
        answer = self.answer_to(ask)
        frontier.events.clear()
        if isinstance(answer, list) and answer and isinstance(answer[0], Record):
            self._advance(len(answer))
        return answer
