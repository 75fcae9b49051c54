"""Takes the orders and URLs that wait in a shared crawl's store."""

from __future__ import annotations

import logging

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from ...core.desk import Desk
from ...core.orders import Order
from ...core.shared.share import Share
from ...core.shared.store import Delivery, SharedStore
from ..commits import Committer
from ..inbox import obey, queue_added_url

logger = logging.getLogger(__name__)

#: Added URLs that are taken with one commit.
BATCH = 500


class SharedInboxReader:
    """Orders run side by side, since one may wait for a worker that waits for this one."""

    def __init__(
        self, crawler: Crawler, store: SharedStore, share: Share, desk: Desk, committer: Committer
    ) -> None:
        self._crawler = crawler
        self._store = store
        self._share = share
        self._desk = desk
        self._committer = committer
        self._has_started = self._is_taking = False
        #: The numbers of the orders under way, and of those that are still this worker's.
        self._obeying: list[int] = []
        self._owned: set[int] = set()
        share.duties.append(lambda: self._is_taking or bool(self._obeying))
        share.on_loss.append(self._owned.clear)
        crawler.signals.connect(self._start, signals.engine_started)

    def look(self) -> None:
        share = self._share
        if share.has_inbox and not self._is_taking:
            self._is_taking = True
            # Orders cannot wait for the start: another worker's spider_opened may wait for them.
            has_room = self._has_started and share.takes_work and not self._store.is_congested
            self._store.take_inbox(BATCH if has_room else 0, self._delivered)

    def _start(self) -> None:
        self._has_started = True

    def _delivered(self, delivery: Delivery) -> None:
        self._is_taking = False
        for number, order in delivery.orders:
            self._obeying.append(number)
            self._owned.add(number)
            deferred_from_coro(self._obey(number, order))
        if delivery.urls and self._share.takes_work:
            with self._committer.postponed():
                for _, url in delivery.urls:
                    queue_added_url(self._crawler, url)
                self._store.urls_done([number for number, _ in delivery.urls])
            logger.debug("Took %d URLs from scrapy visitstate add", len(delivery.urls))

    async def _obey(self, number: int, order: Order) -> None:
        result = await obey(order, self._desk, self._store.clock())
        self._obeying.remove(number)
        if result is not None and number in self._owned:
            self._owned.remove(number)
            self._store.order_done(number, result)
