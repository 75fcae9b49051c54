"""Ties a crawl to its share of the work, and tells the user what befalls it."""

from __future__ import annotations

import logging
from collections.abc import Callable

from scrapy.crawler import Crawler

from ...core.shared.desk import SharedDesk
from ...core.shared.holds import Holds
from ...core.shared.share import Share
from ...core.shared.store import SharedStore
from ..aborts import Aborts
from ..commits import Committer
from ..downloads import Downloads
from ..driver import Driver, sleep
from ..internals import Internals
from ..room import Room
from .guard import Guard
from .inbox import SharedInboxReader
from .pulse import GATHERING, Pulse

logger = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        crawler: Crawler,
        store: SharedStore,
        driver: Driver,
        internals: Internals,
        committer: Committer,
        room: Room,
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
        self.holds = Holds(store)
        self.desk = SharedDesk(frontier, driver.wait, store, share)
        self._pulse = Pulse(frontier, store, self.holds, committer)
        self._inbox = SharedInboxReader(crawler, store, share, self.desk, committer)
        share.duties += [frontier.rota.expects_work, lambda: self.holds.is_waiting]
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
        """Like ``Holds.enter``, and sees that the store is asked soon."""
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
