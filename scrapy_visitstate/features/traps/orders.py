"""The order by which an operator clears or confirms a rule."""

from dataclasses import dataclass

from ...frontier.orders.executor import Order, OrderExecutor, OrderResult
from ...frontier.tables import Table
from .rules import VERDICTS


@dataclass(frozen=True)
class JudgeTrap(Order):
    name = "judge_trap"

    #: The rule's domain and id, and the verdict.
    judgement: list[str]

    async def run(self, executor: OrderExecutor) -> OrderResult:
        domain, rule, verdict = self.judgement
        store, wait = executor.reader
        verdicts = Table(store, VERDICTS)
        async with verdicts.loaded([domain], wait):
            verdicts.put(domain, verdicts.get(domain, {}) | {rule: verdict})
        return {}
