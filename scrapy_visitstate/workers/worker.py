"""What a crawl does in addition when it is one worker of many."""

from collections.abc import Callable

from ..common.containers import PAST
from ..common.logs import get_logger
from ..engine.loop import Timer, sleep
from ..engine.runtime import Runtime
from ..frontier.claims.locks import Locks
from ..frontier.claims.shared_frontier import SharedFrontier
from ..frontier.events import HandedOver
from ..frontier.shared_store import News
from .launched import Launch, LauncherLink

logger = get_logger(__name__)

#: The most seconds between two commits, and so about the time that news takes to arrive.
HEARTBEAT = 0.25
#: A call that needs an answer waits this long for others to share its commit,
GATHERING = 0.05
#: or only this long if nothing is under way that could make any.
HASTE = 0.005


class Worker:
    """Commits as often as answers are needed, and stops fetching when its claims run out."""

    def __init__(self, runtime: Runtime, frontier: SharedFrontier) -> None:
        crawler, driver = runtime.crawler, runtime.driver
        internals, committer = runtime.internals, runtime.committer
        assert runtime.inbox_reader is not None
        self.store = store = frontier.store
        self.locks = Locks(store)
        self._runtime = runtime
        self._stats = crawler.stats
        self._frontier = frontier
        self._driver = driver
        self._backpressure = runtime.backpressure
        self._outbound = runtime.downloads.outbound
        self._inbox = runtime.inbox_reader
        self._was_finished = False
        self._heartbeat = min(HEARTBEAT, store.claim_time_left / 8)
        self._commit_timer = Timer(store.clock, committer.commit)
        self._claim_timer = Timer(store.clock, self._watch_claims)
        store.asked.add(self._plan_commit)
        store.committed.add(self._committed)
        store.lost_claims.add(self._lost_claims)
        store.disconnected.add(self._disconnected)
        store.reconnected.add(lambda: logger.info("The database answers again"))
        driver.on(HandedOver, lambda _: self._stats.inc_value("visitstate/handovers"))
        committer.before_commit.add(self._prepare)
        internals.before_start_output(self._wait_for_store)
        internals.closing.add(frontier.retire)
        internals.closing.add(store.lose_patience)
        internals.after_last_request.append(self._wait_for_locks)
        launch = Launch.of(crawler.settings)
        self._link = LauncherLink(crawler, internals, launch) if launch else None
        self._plan_commit()
        self._claim_timer.set(PAST)

    @property
    def is_finished(self) -> bool:
        """Whether the whole crawl has nothing left."""
        return self._frontier.is_drained and self._is_idle()

    def lock(self, name: str, then: Callable[[], None]) -> None:
        """Like ``Locks.enter``, and sees that the store is asked soon."""
        self.locks.enter(name, then)
        self._plan_commit()

    def close(self) -> None:
        self._commit_timer.stop()
        self._claim_timer.stop()

    async def wait_for_last_commit(self) -> None:
        while self.store.is_committing:
            await sleep(HASTE)
            self.store.check_silence()

    def _is_idle(self) -> bool:
        if self._runtime.has_orders_under_way:  # The queues may not yet show what one has restored.
            return False
        is_asking = (
            self._backpressure.expects_work() or self.locks.is_waiting or self._inbox.is_busy
        )
        return not (self._frontier.has_work() or self._frontier.leases or is_asking)

    def _plan_commit(self) -> None:
        if self.store.is_committing:
            return
        if self.store.has_questions:
            wait = GATHERING if self._frontier.leases else HASTE
        else:
            wait = GATHERING if self.locks.is_waiting else self._heartbeat
        self._commit_timer.set(self.store.clock() + wait)

    def _prepare(self) -> None:
        self.locks.tend()
        self.store.is_idle = self._is_idle()

    def _committed(self, news: News) -> None:
        # Orders cannot wait for the engine's start: another worker's spider_opened may await them.
        self._inbox.look()
        self._driver.sync()
        self._backpressure.check()
        was_finished, self._was_finished = self._was_finished, self.is_finished
        if self._was_finished and not was_finished:
            self._driver.wake_engine()  # So that it finds itself idle.
        self._plan_commit()

    def _watch_claims(self) -> None:
        self.store.check_silence()
        left = self.store.claim_time_left
        self._claim_timer.set(self.store.clock() + (left if 0 < left < HEARTBEAT else HEARTBEAT))
        if left <= 0:
            self._outbound.cut_off_claimed()

    async def _wait_for_store(self) -> None:
        while self.store.is_congested:
            await sleep(GATHERING)

    async def _wait_for_locks(self) -> None:
        """Wait for the changes that wait for a lock, since they are in no commit yet."""
        while self.locks.is_waiting and self.store.claim_time_left > 0:
            await sleep(GATHERING)

    def _lost_claims(self) -> None:
        self._stats.inc_value("visitstate/claims_lost")
        logger.warning(
            "This worker was out of touch with the database for too long, and has lost its claims. "
            "The pages that it had under way will be fetched again. It carries on afresh."
        )
        self._outbound.cut_off_claimed()

    def _disconnected(self, error: Exception) -> None:
        self._stats.inc_value("visitstate/database_outages")
        logger.warning("The database is out of reach (%s). The crawl waits for it.", error)
