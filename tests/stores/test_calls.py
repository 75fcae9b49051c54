"""A queued call names its method in a string, which the type checker cannot follow."""

from inspect import signature

import pytest

from scrapy_visitstate.frontier.shared_store import SharedStore
from scrapy_visitstate.stores.postgres.batches import BRING_NO_WORK, NEED_A_CLAIM
from scrapy_visitstate.stores.postgres.store import PostgresStore
from scrapy_visitstate.stores.postgres.transaction import Transaction

#: The calls that are queued are the abstract methods that take their arguments by position alone.
CALLS = {
    name: list(parameters)
    for name in sorted(SharedStore.__abstractmethods__)
    if callable(method := getattr(SharedStore, name))
    and (parameters := signature(method).parameters)["self"].kind.name == "POSITIONAL_ONLY"
}


class Recorder(PostgresStore):
    def __init__(self):
        self.calls = []

    def submit(self, call):
        self.calls.append(call)


@pytest.mark.parametrize("name", CALLS)
def test_a_transaction_takes_each_call_with_the_same_arguments(name):
    assert list(signature(getattr(Transaction, name)).parameters) == CALLS[name]


@pytest.mark.parametrize(
    "name", sorted({*CALLS} - {"add", "mark_seen", "mark_unseen", "write_row"})
)
def test_a_call_is_queued_under_its_own_name_with_its_callback_apart(name):
    store, arguments = Recorder(), CALLS[name][1:]
    getattr(store, name)(*arguments)
    [call] = store.calls
    assert call.method == name
    assert call.arguments == tuple(each for each in arguments if each != "then")
    assert call.then == ("then" if "then" in arguments else None)


def test_the_kinds_of_calls_name_only_calls_that_exist():
    assert (NEED_A_CLAIM | BRING_NO_WORK) - {*CALLS} == {"count"}
