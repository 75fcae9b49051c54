"""The order by which an operator clears or confirms a rule."""

from dataclasses import dataclass

from ...frontier.orders.executor import Order, OrderExecutor, OrderResult
from ...frontier.tables import Table
from .rules import JUDGEMENTS


@dataclass(frozen=True)
class JudgeTrap(Order):
    name = "judge_trap"

    #: The rule's domain and id, and CLEARED or CONFIRMED.
    judgement: list[str]

    async def run(self, executor: OrderExecutor) -> OrderResult:
        domain, rule, word = self.judgement
        store, wait = executor.reader
        judgements = Table(store, JUDGEMENTS)
        async with judgements.loaded([domain], wait):
            judgements.put(domain, judgements.get(domain, {}) | {rule: word})
        return {}
