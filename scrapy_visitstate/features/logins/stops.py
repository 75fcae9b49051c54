"""Stops a site whose login keeps failing, until the next run."""

from scrapy import signals
from scrapy.crawler import Crawler

from ...common.logs import get_logger
from ...common.origins import Target
from ...engine.loop import answer_of
from ...frontier.orders.catalog import Freeze, Unfreeze
from ...frontier.orders.executor import OrderExecutor
from ...frontier.shortfall import FAILED_LOGINS
from ...frontier.states import LOGIN_FAILURE
from ...frontier.store import Store
from ...frontier.tables import Table
from .tables import STOPPED

logger = get_logger(__name__)

_REASON = f"{LOGIN_FAILURE}it keeps failing"


class LoginStops:
    def __init__(
        self, crawler: Crawler, store: Store, executor: OrderExecutor, declared: frozenset[str]
    ) -> None:
        """``declared`` are the hosts that have a ``Login``."""
        self._store = store
        self._executor = executor
        self._declared = declared
        self._table = Table(store, STOPPED)
        crawler.signals.connect(self._give_another_chance, signals.spider_opened)

    def stop(self, host: str, cause: str, failures: int) -> None:
        logger.error(
            "The login to %s has failed %d times in a row: %s. The site is stopped, with its "
            "requests still queued. The next run of a job tries again.",
            host,
            failures,
            cause,
        )
        self._executor.apply(Freeze(Target(host), f"{_REASON} ({cause})"))
        self._table.put(host, True)
        self._store.counters[FAILED_LOGINS] += 1

    async def _give_another_chance(self) -> None:
        """Unfreeze the stopped sites, as the password may have been mended since the last run."""
        hosts = set(self._declared)
        if self._store.counters["frozen_visit_states"]:
            hosts |= {host async for host, _ in self._table.items(answer_of)}
        for host in hosts:
            queues = await self._executor.queries.queues(Target(host))
            if any(queue.reason.startswith(_REASON) for queue in queues):
                await self._executor.steer(Unfreeze(Target(host)))
            self._table.delete(host)
