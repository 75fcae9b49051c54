"""Chooses the reason that a crawl closes for, and tells a supervisor if it has failed."""

from contextlib import closing

from scrapy import signals
from scrapy.crawler import Crawler

from ...common.logs import get_logger
from ...frontier import shortfall
from ...frontier.frontier import Frontier
from ...frontier.rounds import Round, end_of_round
from ...frontier.store import Store
from ...frontier.tables import SUMMARY_TABLE, Table
from ...stores.backend import Backend
from ...stores.errors import STORE_ERRORS
from ..compat.process import fail_command
from ..loop import sleep

logger = get_logger(__name__)

#: How often to try for a job that other workers or a command are still using, and how far apart.
_TRIES, _PAUSE = 60, 0.5


class ExitStatus:
    """Keeps the close reason. It sets the exit code of a Scrapy command, and of nothing else."""

    def __init__(
        self, crawler: Crawler, store: Store, backend: Backend | None, current: Round
    ) -> None:
        self._stats = crawler.stats
        self._store = store
        self._backend = backend
        self._round = current
        self._failure: str | None = None
        #: The reason that the job has been given, once it has closed.
        self._stored: str | None = None
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    def fail(self, reason: str) -> None:
        """Mark the crawl as failed, even if it is closing and Scrapy has chosen a reason."""
        self._failure = self._failure or reason
        fail_command()
        if self._stats.get_value("finish_reason") == "finished":
            self._stats.set_value("finish_reason", self._failure)

    def reason(self, frontier: Frontier, given: str) -> str:
        """What to close for, in place of ``given``."""
        if given != "finished":
            return given
        if self._stored is not None:
            return self._failure or self._stored
        if self._failure or frontier.has_work():  # A spider may say "finished" at any time.
            return self._failure or given
        store = self._store
        counters = self._store.counters.copy()
        counters[shortfall.UNREACHED] += self._stats.get_value("offsite/filtered", 0)
        run = self._round.in_run(counters)
        in_round = self._round.in_round(counters)
        run[shortfall.SET_ASIDE] += store.count_lost()
        is_frozen = counters["frozen_visit_states"] > 0
        # Only its own worker knows of a parked host. But what is left, and not frozen, must wait.
        may_wait = frontier.parked_hosts or (store.is_shared and not is_frozen)
        is_waiting = bool(may_wait and frontier.queued)
        found = shortfall.shortfall(
            run, in_round, counters, is_frozen=is_frozen, is_waiting=is_waiting
        )
        return found or given

    def close(self, reason: str) -> dict[str, object]:
        """Call before the last commit. Return what the job's summary is to say."""
        self._stored = reason
        if reason in shortfall.FAILURES:
            fail_command()
        return end_of_round(self._store, self._round, reason)

    async def _stopped(self) -> None:
        """Tell the job of a feed that has failed. Scrapy closes the feeds after the job."""
        if self._backend is None or (self._stored, self._failure) != ("finished", "feed_error"):
            return
        try:
            for _ in range(_TRIES):
                if self._amend(self._backend, "feed_error"):
                    return
                await sleep(_PAUSE)
        except STORE_ERRORS as error:
            logger.error("The job cannot be told that a feed has failed: %s", error)

    def _amend(self, backend: Backend, reason: str) -> bool:
        with closing(backend.inspect()) as job, job.editing() as opened:
            if opened is None:
                return False
            table = Table(opened[0], SUMMARY_TABLE)
            last_words = end_of_round(opened[0], self._round, reason)
            table.put("summary", table.get("summary", {}) | last_words)
        return True
