"""Stops a site whose login keeps failing, until the next run."""

from scrapy import signals
from scrapy.crawler import Crawler

from ...core.orders.catalog import Freeze, Unfreeze
from ...core.orders.executor import OrderExecutor
from ...core.origins import Target
from ...core.shortfall import FAILED_LOGINS
from ...core.store import JsonTable, Store
from ...logs import get_logger
from ..loop import answer_of

logger = get_logger(__name__)

_STOPPED = "login: it keeps failing"


class LoginStops:
    def __init__(
        self, crawler: Crawler, store: Store, executor: OrderExecutor, declared: frozenset[str]
    ) -> None:
        """``declared`` are the hosts that have a ``Login``."""
        self._store = store
        self._executor = executor
        self._declared = declared
        self._book = JsonTable(store, "stopped logins")
        crawler.signals.connect(self._give_another_chance, signals.spider_opened)

    def stop(self, host: str, cause: str, failures: int) -> None:
        logger.error(
            "The login to %s has failed %d times in a row: %s. The site is stopped, with its "
            "requests still queued. The next run of a job tries again.",
            host,
            failures,
            cause,
        )
        self._executor.apply(Freeze(Target(host), f"{_STOPPED} ({cause})"))
        self._book.put(host, True)
        self._store.counters[FAILED_LOGINS] += 1

    async def _give_another_chance(self) -> None:
        """The password may have been mended since the last run."""
        hosts = set(self._declared)
        if self._store.counters["frozen_visit_states"]:
            hosts |= {host async for host, _ in self._book.items(answer_of)}
        for host in hosts:
            queues = await self._executor.queries.queues(Target(host))
            if any(queue.reason.startswith(_STOPPED) for queue in queues):
                await self._executor.steer(Unfreeze(Target(host)))
            self._book.delete(host)
