"""The order by which an operator clears or confirms a trap."""

from dataclasses import dataclass

from ...frontier.orders.executor import Order, OrderExecutor, OrderResult
from ...frontier.tables import Table
from .stored import VERDICTS


@dataclass(frozen=True)
class JudgeTrap(Order):
    name = "judge_trap"

    #: The trap's domain and pattern, and CLEARED or CONFIRMED.
    judgement: list[str]

    async def run(self, executor: OrderExecutor) -> OrderResult:
        domain, pattern, word = self.judgement
        store, wait = executor.reader
        verdicts = Table(store, VERDICTS)
        async with verdicts.loaded([domain], wait):
            verdicts.put(domain, verdicts.get(domain, {}) | {pattern: word})
        return {}
