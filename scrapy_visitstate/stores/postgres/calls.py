"""The calls that wait for a commit, and what comes back from one."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core.cluster.store import News
from ...core.records import Record

#: These rest on a claim, or on a page that another worker will fetch again.
_UNDER_A_CLAIM = {
    *("finish", "save", "release", "reschedule", "write_note", "count", "order_done", "urls_done"),
    *("load", "move", "claim", "claim_due", "take_inbox"),
}


@dataclass(slots=True, eq=False)
class Call:
    """A method of the store, by name. If it has an answer, the last argument takes that."""

    name: str
    arguments: tuple[Any, ...]
    #: It has no effect unless this worker is the first to put this key in the seen set.
    condition: bytes | None = None
    #: It has no effect, and gets the answer that promises least.
    is_void: bool = False

    def void_if_stale(self) -> None:
        """New work is kept, since nothing says that another worker will come upon it."""
        if self.condition is None:
            is_sequel = self.name == "add" and _is_sequel(self.arguments[0])
            self.is_void = is_sequel or self.name in _UNDER_A_CLAIM


class Batch(NamedTuple):
    """All that goes into one transaction."""

    calls: list[Call]
    workload: int | None
    is_idle: bool
    is_last: bool = False


class Receipt(NamedTuple):
    #: The arguments for the callback of each call that has one.
    answers: dict[Call, tuple[Any, ...]]
    #: The sums over all workers.
    counters: Counter[str]
    news: News


def _is_sequel(record: Record) -> bool:
    """Whether it carries on from a record that will be handed out again, as a retry does."""
    is_bound = record.failures or record.revisit_key or record.queue.group or not record.spends
    return bool(is_bound) and not record.unique
