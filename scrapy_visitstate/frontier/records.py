"""Requests as the frontier and its stores exchange them."""

from dataclasses import dataclass
from enum import Enum
from hashlib import blake2b
from typing import Any, NamedTuple


class QueueKey(NamedTuple):
    """Names a queue. Most visit states have one: no slot, and not exempt."""

    host: str
    origin: str
    #: A download slot that replaces the host as the key for delay and concurrency.
    slot: str = ""
    #: Free of politeness, backoff and purges.
    exempt: bool = False
    #: The groups of one host take turns, whatever their priorities.
    group: str = ""

    @property
    def is_of_task(self) -> bool:
        return self.group.startswith("task ")


#: The group of the records that recur. While they wait for their time, a crawl may end.
REVISITS = "revisits"
#: The group of the records that fetch nothing, and only call a feature back. They go first of all.
INTERNAL = "task reports"
#: The group of the records whose own pages have asked for a long wait.
WAITING = "asked to wait"
#: The group of the files that list pages. Each is in memory until its callback ends, so only a few
#: of a queue are handed out at once.
FILES = "sitemaps"
FILES_AT_ONCE = 2
#: The priority of a record that goes before those of all groups, such as a login.
URGENT = 2**62


def within_bounds(priority: int) -> int:
    priority = int(priority)
    return priority if -URGENT <= priority < URGENT else max(-URGENT, min(priority, URGENT - 1))


@dataclass(slots=True, eq=False)
class Record:
    """A request as it is queued."""

    id: int
    queue: QueueKey
    url: str
    #: Identifies the request in the seen set, where its ending is kept too.
    key: bytes
    #: The request itself. The frontier never opens it.
    payload: Any = None
    priority: int = 0
    #: Orders the records of one priority, lowest first. No two records share one.
    sequence: int = 0
    not_before: float = 0.0
    #: The kinds of failure that earlier attempts met, oldest first.
    failures: tuple[str, ...] = ()
    #: Whether to drop the record if its key has been seen.
    unique: bool = True
    obeys_robots: bool = False
    proxied: bool = False
    #: Whether it is to be counted toward the budgets. A retry, for example, is not.
    spends: bool = True
    #: The key of the recurring record that this is, or is a retry or redirect of.
    revisit_key: bytes | None = None
    #: The robots.txt that last allowed this record, so that it is not asked twice.
    allowed_by: bytes | None = None
    #: Whether it has been retried by order, so that the attempts that its payload counts are void.
    is_afresh: bool = False
    #: Whether a page of the public web has led to it, so that it may not go to a private address.
    from_public: bool = False

    @property
    def rank(self) -> tuple[int, int]:
        return -self.priority, self.sequence

    @property
    def recurs(self) -> bool:
        return self.key == self.revisit_key

    @property
    def is_asked_again(self) -> bool:
        return self.failures[-1:] == (ASKED_AGAIN,)

    def failures_with(self, kind: str) -> tuple[str, ...]:
        """Return the failures that its retry is to remember, after one more of this kind."""
        return (*self.failures, kind)[-MOST_FAILURES:]


class Place(str, Enum):
    """Where a store keeps a record. The last five keep ended ones. The values are stored."""

    QUEUE = "queue"
    #: It waits for a time of its own.
    DELAYED = "calendar"
    #: Kept until it is restored.
    ASIDE = "aside"
    #: Kept until no rule excludes it.
    EXCLUDED = "excluded"
    #: Queued again when the crawl is resumed. Only a durable store has this place and the next.
    NEXT_RUN = "next_run"
    #: Kept until its visit state is revived.
    PURGED = "purged"
    #: Kept until it is retried, for as long as the crawl log has its entry.
    FAILED = "failed"


#: How many of its latest failures a record remembers.
MOST_FAILURES = 24
#: Among a record's failures: it was refused, and its errback has asked for it again.
ASKED_AGAIN = "refused"

#: Requests that take the seen test.
FILTERED = b""
#: Requests that skip it, whose ending is kept all the same.
UNFILTERED = b"unfiltered"
#: Start requests with ``dont_filter``, so that a later run can tell that it has had them.
SEEDS = b"seeds"
RECURRING = b"recurring"
#: The ids of a shared crawl's tasks, so that each is made once.
TASK_IDS = b"tasks"
#: The files that list a site's pages, apart from any request of the spider's for them.
SITEMAPS = b"sitemaps"
NAMESPACES = (RECURRING, FILTERED, UNFILTERED, SEEDS)


def seen_key(fingerprint: bytes, namespace: bytes = FILTERED) -> bytes:
    """Return a fingerprint's key in the seen set.

    It has 96 bits: among ten billion keys, two are equal with odds of one in a billion.
    """
    return blake2b(fingerprint, digest_size=12, person=namespace).digest()
