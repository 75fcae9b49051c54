"""The calls that go into one transaction, and what becomes of each if its worker is stale."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...common.containers import NEVER
from ...frontier.answers import BestClaim, Rejection
from ...frontier.records import Record
from ...frontier.shared_store import Delivery
from ..calls import Call

#: These are dropped if the worker has lost its claims.
NEED_A_CLAIM = {
    "load",
    "spend_page",
    "finish",
    "reschedule",
    "claim_due",
    "claim_best",
    "claim",
    "save",
    "release",
    "write_row",
    "move",
    "take_inbox",
    "finish_order",
    "finish_urls",
    "count",
}
#: A worker that makes only these calls has no more to do afterwards than it had before.
BRING_NO_WORK = {
    "find",
    "census",
    "list_hosts",
    "browse",
    "list_rows",
    "read_log",
    "list_failed",
    "save",
    "release",
    "write_row",
    "write_log",
    "trim_log",
    "change_locks",
    "count",
}


@dataclass(slots=True, eq=False)
class Submission:
    """A call, and what the store has decided about it."""

    call: Call
    #: It has no effect unless this worker is the first to put this key in the seen set.
    condition: bytes | None = None
    is_void: bool = False
    rejection: Rejection | None = None

    @property
    def brings_work(self) -> bool:
        if self.call.method == "claim_best":
            _, limit, *_ = self.call.arguments
            return bool(limit)
        return self.call.method not in BRING_NO_WORK

    def void_if_stale(self) -> None:
        """Mark the call to be dropped, if it belongs to claims that the worker has lost.

        New work is kept, since nothing says that another worker will come upon it.
        """
        if self.condition is not None:
            return
        if self.call.method == "add":
            self.is_void = _is_follow_up(self.call.arguments[0])
        else:
            self.is_void = self.call.method in NEED_A_CLAIM

    def void_answer(self) -> Any:
        """Return the answer to give if the call is dropped."""
        match self.call.method:
            case "add":
                return False
            case "load":
                return []
            case "spend_page":
                return 0
            case "claim_due":
                return [], NEVER
            case "claim_best":
                return BestClaim([])
            case "take_inbox":
                return Delivery([], [])
        return None


class Batch(NamedTuple):
    """All that goes into one transaction."""

    submissions: list[Submission]
    workload: int | None = 0
    is_idle: bool = False
    is_last: bool = False
    #: Whether the worker first gives up its claims, as if they had run out.
    rejoins: bool = False
    wants_ids: bool = False
    #: The files that must be on the disk first.
    unsynced: Collection[Path] = ()


def _is_follow_up(record: Record) -> bool:
    """Whether it carries on from a record that is not finished yet, as a retry does."""
    is_tied = record.failures or record.revisit_key or record.queue.group or not record.spends
    return bool(is_tied) and not record.unique
