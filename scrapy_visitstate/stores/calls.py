"""Turns the calls of ``Store`` into values, for the stores that carry them out later."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..frontier.answers import ClaimedHost
from ..frontier.store import Store, Then


class Call(NamedTuple):
    """One call of a method of ``Store``."""

    method: str
    arguments: tuple[Any, ...]
    #: None for a method that gives no answer.
    then: Then[Any] | None = None

    def run(self, store: object) -> None:
        """Make the call on an object that has the method."""
        if self.then is None:
            getattr(store, self.method)(*self.arguments)
        else:
            getattr(store, self.method)(*self.arguments, self.then)

    def answer_after_failure(self) -> Callable[[], object] | None:
        """Return what answers the call in a store that has failed. Only a claim is answered."""
        if self.method != "claim" or self.then is None:
            return None
        name, now = self.arguments
        return partial(self.then, ClaimedHost.unknown(name, now))


def queued(method: str) -> Callable[..., None]:
    """Make a method that only queues its call."""

    def queue(store: "QueuedStore", *arguments: Any) -> None:
        store.submit(Call(method, arguments))

    return queue


def answered_later(method: str) -> Callable[..., None]:
    """Make a method that only queues its call, and whose last argument is ``then``."""

    def queue(store: "QueuedStore", *arguments: Any) -> None:
        store.submit(Call(method, arguments[:-1], arguments[-1]))

    return queue


class QueuedStore(Store):
    """A store that passes each call to ``submit``."""

    @abstractmethod
    def submit(self, call: Call) -> None:
        """Have the call carried out after all those before it."""

    find = answered_later("find")
    census = answered_later("census")
    list_hosts = answered_later("list_hosts")
    browse = answered_later("browse")
    read_log = answered_later("read_log")
    list_failed = answered_later("list_failed")
    list_rows = answered_later("list_rows")
    add = answered_later("add")
    load = answered_later("load")
    spend_page = answered_later("spend_page")
    remove = answered_later("remove")
    restore = answered_later("restore")
    raise_priority = answered_later("raise_priority")
    promote = answered_later("promote")
    claim_due = answered_later("claim_due")
    claim_best = answered_later("claim_best")
    claim = answered_later("claim")
    finish = queued("finish")
    mark_seen = queued("mark_seen")
    mark_unseen = queued("mark_unseen")
    reschedule = queued("reschedule")
    hasten = queued("hasten")
    save = queued("save")
    release = queued("release")
    write_row = queued("write_row")
    write_log = queued("write_log")
    trim_log = queued("trim_log")
