"""Times a worker's commits. Each sends a batch, renews its claims, and brings the news."""

from __future__ import annotations

from scrapy.utils.asyncio import CallLaterResult, call_later

from ...core.agenda import NEVER, PAST
from ...core.frontier import Frontier
from ...core.shared.holds import Holds
from ...core.shared.store import SharedStore
from ..commits import Committer

#: The most seconds between two commits, and so about the time that news takes to arrive.
HEARTBEAT = 0.25
#: A call that needs an answer waits this long for others to share its commit,
GATHERING = 0.05
#: or only this long if nothing is under way that could make any.
HASTE = 0.005


class Pulse:
    def __init__(
        self, frontier: Frontier, store: SharedStore, holds: Holds, committer: Committer
    ) -> None:
        self._frontier = frontier
        self._store = store
        self._holds = holds
        self._committer = committer
        self._heartbeat = min(HEARTBEAT, store.claim_time_left / 8)
        self._timer: CallLaterResult | None = None
        self._due = NEVER
        store.on_question = self.plan
        self.plan()

    def plan(self) -> None:
        """Call when a commit has been answered, or may be needed sooner."""
        if self._store.is_committing:
            return
        if self._store.has_questions:
            wait = GATHERING if self._frontier.leases else HASTE
        else:
            wait = GATHERING if self._holds.is_waiting else self._heartbeat
        if (due := self._frontier.clock() + wait) < self._due:
            self._cancel()
            self._timer, self._due = call_later(max(0.0, wait), self._beat), due

    def close(self) -> None:
        self._cancel()
        self._due = PAST

    def _beat(self) -> None:
        self._timer, self._due = None, NEVER
        self._committer.commit()

    def _cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
