"""Ties a crawl to its share of the work, and tells the user what befalls it."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import CallLaterResult, call_later

from ..core.cluster.executor import SharedOrderExecutor
from ..core.cluster.frontier import Share
from ..core.cluster.locks import Locks
from ..core.cluster.store import SharedStore
from ..core.containers import NEVER, PAST
from ..core.frontier import Frontier
from ..core.lease import Purpose
from .compat.internals import Internals
from .download.lifecycle import Aborts, Downloads
from .download.observers import Download
from .intake.backpressure import StartBackpressure
from .intake.inbox import SharedInboxReader
from .loop import EventLoopDriver, sleep
from .persistence.commits import Committer

logger = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        crawler: Crawler,
        store: SharedStore,
        driver: EventLoopDriver,
        internals: Internals,
        committer: Committer,
        room: StartBackpressure,
        downloads: Downloads,
        aborts: Aborts,
    ) -> None:
        frontier = driver.frontier
        self.store = store
        self._stats = crawler.stats
        self._driver = driver
        self._room = room
        self._was_finished = False
        self.share = share = Share(frontier, store)
        self.holds = Locks(store)
        self.desk = SharedOrderExecutor(frontier, driver.wait, store, share)
        self._pulse = Pulse(frontier, store, self.holds, committer)
        self._inbox = SharedInboxReader(crawler, store, share, self.desk, committer)
        share.duties += [frontier.active_hosts.expects_work, lambda: self.holds.is_waiting]
        share.on_news = self._heard
        share.on_handover = lambda: self._stats.inc_value("visitstate/handovers")
        share.on_loss.append(self._lost_claims)
        store.on_absence, store.on_return = self._lost_database, self._regained_database
        committer.before_commit.append(self._prepare)
        internals.before_start_output(self._wait_for_store)
        internals.on_closing(self._wind_down)
        internals.after_last_request(self._wait_for_holds)
        self._guard = Guard(store, share, internals, downloads, aborts)

    def hold(self, name: str, then: Callable[[], None]) -> None:
        """Like ``Locks.enter``, and sees that the store is asked soon."""
        self.holds.enter(name, then)
        self._pulse.plan()

    def close(self) -> None:
        self._pulse.close()
        self._guard.close()

    def _prepare(self) -> None:
        self.holds.tend()  # First, since it must see that the store has been stale.
        self.share.tend()
        self.store.is_idle = self.share.is_idle

    def _heard(self) -> None:
        self._inbox.look()
        self._driver.sync()
        self._room.check()
        was_finished, self._was_finished = self._was_finished, self.share.is_finished
        if self._was_finished and not was_finished:
            self._driver.wake_engine()  # So that it finds itself idle.
        self._pulse.plan()

    async def _wait_for_store(self) -> None:
        while self.store.is_congested:
            await sleep(GATHERING)

    async def _wait_for_holds(self) -> None:
        """A change that waits for a lock is in no commit yet."""
        while self.holds.is_waiting and self.store.claim_time_left > 0:
            await sleep(GATHERING)

    def _wind_down(self) -> None:
        self.share.retire()
        self.store.lose_patience()

    def _lost_claims(self) -> None:
        self._stats.inc_value("visitstate/claims_lost")
        logger.warning(
            "This worker was out of touch for longer than VISITSTATE_CLAIM_TIME, and has lost its "
            "claims. The pages that it had under way will be fetched again. It carries on afresh."
        )

    def _lost_database(self, error: Exception) -> None:
        self._stats.inc_value("visitstate/database_outages")
        logger.warning("The database is out of reach (%s). The crawl waits for it.", error)

    def _regained_database(self) -> None:
        logger.info("The database answers again")


#: While the claims have run out, it looks this often whether they have been renewed.
_RECHECK = 0.25


class Guard:
    """A request may have waited since it was handed out, so the last check is at the handler."""

    def __init__(
        self,
        store: SharedStore,
        share: Share,
        internals: Internals,
        downloads: Downloads,
        aborts: Aborts,
    ) -> None:
        self._store = store
        self._share = share
        self._downloads = downloads
        self._aborts = aborts
        self._timer: CallLaterResult = call_later(0, self._watch)
        internals.around_handlers(self._download)
        share.on_loss.append(self._cut_off)

    def close(self) -> None:
        self._timer.cancel()

    async def _download(
        self, download: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        ticket = self._downloads.in_chain.get(request)
        if ticket is not None and _needs_claim(ticket) and not self._share.may_fetch(ticket.lease):
            self._downloads.withdraw(ticket)
        return await download(request)

    def _watch(self) -> None:
        left = self._store.claim_time_left
        self._timer = call_later(left if left > 0 else _RECHECK, self._watch)
        if left <= 0:
            self._cut_off()

    def _cut_off(self) -> None:
        self._aborts.cut_off(_needs_claim, self._downloads.withdraw)


def _needs_claim(ticket: Download) -> bool:
    """Downloads that bypass the queues need none: they are limited by each worker alone."""
    lease = ticket.lease
    is_for_a_queue = lease.purpose is Purpose.ROBOTS and ticket.expendable
    return is_for_a_queue or (lease.lane is not None and not lease.exempt)


#: The most seconds between two commits, and so about the time that news takes to arrive.
HEARTBEAT = 0.25
#: A call that needs an answer waits this long for others to share its commit,
GATHERING = 0.05
#: or only this long if nothing is under way that could make any.
HASTE = 0.005


class Pulse:
    def __init__(
        self, frontier: Frontier, store: SharedStore, holds: Locks, committer: Committer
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
