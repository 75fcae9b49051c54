"""The states of a visit state's queue, and every legal way from one to another."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class QueueState(str, Enum):
    INACTIVE = "inactive"
    READY = "ready"
    BUSY = "busy"
    SNOOZED = "snoozed"
    EMPTY = "empty"
    FROZEN = "frozen"
    DISCARDED = "discarded"
    PURGED = "purged"

    def __str__(self) -> str:
        return self.value


class Transition(NamedTuple):
    sources: tuple[QueueState, ...]
    targets: tuple[QueueState, ...]


def _from(sources: str, to: str) -> Transition:
    return Transition(tuple(map(QueueState, sources.split())), tuple(map(QueueState, to.split())))


#: By cause. An order does nothing to a queue in a state that its row does not list, and a busy
#: queue stays busy until its fetches end. A wait that is still running shows as snoozed.
TRANSITIONS = {
    "activate": _from("inactive", to="ready snoozed empty"),
    "deactivate": _from("inactive ready busy snoozed empty", to="inactive"),
    "snooze": _from("inactive ready busy snoozed empty", to="snoozed"),
    "wake": _from("snoozed", to="ready snoozed empty inactive"),
    "freeze": _from("inactive ready busy snoozed empty", to="frozen"),
    "unfreeze": _from("frozen", to="inactive snoozed"),
    "purge": _from("inactive ready busy snoozed empty frozen", to="purged"),
    "revive": _from("purged", to="inactive snoozed"),
    "enqueue": _from("empty discarded", to="ready snoozed inactive"),
    "start": _from("ready snoozed empty", to="busy"),
    "end": _from("busy", to="ready snoozed empty"),
    "drain": _from("ready", to="empty"),
    "discard": _from("empty", to="discarded"),
}
