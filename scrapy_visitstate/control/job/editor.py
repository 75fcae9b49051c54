"""Carries out orders for a job that no crawl is running."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from ...feature_list import feature_functions
from ...frontier.claims.shared_frontier import frontier_for
from ...frontier.orders.catalog import carry_out
from ...frontier.orders.executor import Order, OrderResult
from ...frontier.policy import Footprint, Policy
from ...frontier.records import Record
from ...frontier.shared_store import SharedStore
from ...frontier.store import Store
from ...stores.backend import Inbox
from ..errors import CommandError

T = TypeVar("T")
Ask = Callable[[Callable[[Any], None]], object]
#: Is told how many requests have been read.
Advance = Callable[[int], None]

_HOSTS_IN_MEMORY = 1000
#: It commits at once for this many answers in a row that bring nothing, and then slowly.
_BRISK_POLLS = 20
POLL = 0.05


class Editor:
    """A frontier that is never asked for a request, so that its policy does not matter."""

    def __init__(self, store: Store, inbox: Inbox, advance: Advance) -> None:
        self._inbox = inbox
        self._advance = advance
        footprint = Footprint(records_per_queue=1)
        policy = Policy(group_by_address=False, footprint=footprint, is_editor=True)
        self._frontier = frontier_for(policy, store, lambda rules, record: True)
        for install in feature_functions("install_in_editor"):
            install(self._frontier)
        self._executor = self._frontier.executor(self._wait)
        self._empty_answers = 0
        if isinstance(store, SharedStore):
            store.lost_claims.add(_give_up)

    def edit(self, order: Order | None) -> OrderResult | None:
        """Orders that were left in the inbox go first."""
        while orders := self._answer_to(partial(self._inbox.take, urls=False)).orders:
            for number, text in orders:
                self._inbox.order_done(number, complete(carry_out(text, self._executor)))
        result = complete(carry_out(order.to_json(), self._executor)) if order else None
        self._frontier.save()
        return result

    async def _wait(self, ask: Ask) -> Any:
        self._frontier.shed_hosts(_HOSTS_IN_MEMORY)
        answer = self._answer_to(ask)
        self._frontier.events.clear()
        if isinstance(answer, list) and answer and isinstance(answer[0], Record):
            self._advance(len(answer))
        return answer

    def _answer_to(self, ask: Ask) -> Any:
        answers: list[Any] = []
        ask(answers.append)
        while not answers:  # A shared store answers with a commit.
            if self._empty_answers > _BRISK_POLLS:
                time.sleep(POLL)
            self._frontier.save()
            self._frontier.store.commit(self._frontier.clock())
        self._empty_answers = self._empty_answers + 1 if answers[0] is None else 0
        return answers[0]


def _give_up() -> None:
    raise CommandError("This command was out of touch for too long. The order stands.")


async def at_once(ask: Ask) -> Any:
    answers: list[Any] = []
    ask(answers.append)
    return answers[0]


def complete(work: Awaitable[T]) -> T:
    """Run a coroutine with no event loop, on a store that answers at once."""
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("The store has not answered at once.")


def each(items: AsyncIterator[T]) -> Iterator[T]:
    while True:
        try:
            yield complete(anext(items))
        except StopAsyncIteration:
            return
