"""The states of a visit state's queue, what it can wait for, and the ways between states."""

from enum import Enum
from typing import NamedTuple

#: How the reason begins for which a failed login has broken or frozen a visit state.
LOGIN_FAILURE = "login: "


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


class Wait(str, Enum):
    """What a queue waits for."""

    NOTHING = "nothing"
    TURN = "turn"
    FREEZE = "freeze"
    SNOOZE = "snooze"
    LOOKUP = "look-up"
    HANDOVER = "handover"
    ROBOTS = "robots.txt"
    LOGIN = "login"
    PROBE = "probe"
    BACKOFF = "backoff"
    THROTTLED = "throttling"
    CRAWL_DELAY = "Crawl-delay"
    LEARNED = "learned pace"
    HOST_DELAY = "host delay"
    HOST_REST = "host rest"
    HOST_CONCURRENCY = "host concurrency"
    ADDRESS_REST = "address rest"
    ADDRESS_CONCURRENCY = "address concurrency"


class Transition(NamedTuple):
    sources: tuple[QueueState, ...]
    targets: tuple[QueueState, ...]


def transition(sources: str, to: str) -> Transition:
    return Transition(tuple(map(QueueState, sources.split())), tuple(map(QueueState, to.split())))
