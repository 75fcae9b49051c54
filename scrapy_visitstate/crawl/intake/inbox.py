"""Takes the orders and URLs that ``scrapy visitstate`` leaves in the job's folder."""

from __future__ import annotations

import logging
import sqlite3
from pathlib import Path

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.asyncio import call_later, create_looping_call
from scrapy.utils.defer import deferred_from_coro

from ...core.cluster.frontier import Share
from ...core.cluster.store import Delivery, SharedStore
from ...core.orders.catalog import Order, OrderResult, carry_out
from ...core.orders.executor import OrderExecutor
from ...core.text import printable
from ...exceptions import FrontierClosed
from ...stores.errors import StoreRefused
from ...stores.sqlite.inbox import INBOX, InboxFile, tidy_after_run
from ..compat.internals import Internals
from ..loop import EventLoopDriver
from ..persistence.commits import Committer

logger = logging.getLogger(__name__)

INTERVAL = 0.5
#: URLs that are queued in one turn of the event loop.
BATCH = 100


class InboxReader:
    def __init__(
        self,
        crawler: Crawler,
        driver: EventLoopDriver,
        internals: Internals,
        desk: OrderExecutor,
        committer: Committer,
    ) -> None:
        self._crawler = crawler
        self._folder = Path(crawler.settings["JOBDIR"])
        self._store = driver.frontier.store
        self._driver = driver
        self._desk = desk
        self._committer = committer
        self._inbox: InboxFile | None = None
        self._inode: int | None = None
        self._is_obeying = self._is_adding = self._is_closing = False
        self._added = 0
        self._complaint = ""
        self._timer = create_looping_call(self._look)
        internals.on_closing(self.stop)
        crawler.signals.connect(self._start, signals.engine_started)
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    def stop(self) -> None:
        self._is_closing = True
        if self._timer.running:
            self._timer.stop()

    def close(self) -> None:
        """Call after the store has closed."""
        self.stop()
        if self._inbox is not None:
            tidy_after_run(self._inbox, self._folder)
            self._inbox.close()

    def _start(self) -> None:
        if not self._is_closing:
            self._timer.start(INTERVAL, now=True)

    def _spider_idle(self) -> None:
        self._look()
        if self._is_obeying or self._is_adding:
            raise DontCloseSpider

    def _look(self) -> None:
        if self._is_closing:
            return
        try:
            if (inbox := self._open()) is None:
                return
            if not self._is_obeying and (found := inbox.next_order(self._store)):
                self._is_obeying = True
                deferred_from_coro(self._obey(inbox, *found))
            if not self._is_adding and (urls := inbox.next_urls(self._store, BATCH)):
                self._is_adding = True
                call_later(0, self._add, inbox, urls)
        except (OSError, sqlite3.Error, StoreRefused) as error:
            if "locked" not in str(error) and str(error) != self._complaint:
                self._complaint = str(error)
                logger.error("Orders in %s cannot be read: %s", self._folder / INBOX, error)

    def _open(self) -> InboxFile | None:
        try:
            inode: int | None = (self._folder / INBOX).stat().st_ino
        except FileNotFoundError:
            inode = None
        if self._inbox is not None and inode != self._inode:
            self._inbox.close()
            self._inbox = None
        if self._inbox is None and inode is not None:
            self._inbox, self._inode = InboxFile.find(self._folder, timeout=0.05), inode
        return self._inbox

    async def _obey(self, inbox: InboxFile, number: int, order: Order) -> None:
        result = await obey(order, self._desk, self._store.clock())
        if result is not None and not self._driver.closed:
            inbox.order_done(self._store, number, result)
            self._committer.commit()
            self._is_obeying = False
            call_later(0, self._carry_on)

    def _add(self, inbox: InboxFile, urls: list[tuple[int, str]]) -> None:
        self._is_adding = False
        if self._is_closing:
            return
        for number, url in urls:
            queue_added_url(self._crawler, url)
            inbox.url_done(self._store, number)  # After each, since any of them may commit.
        self._committer.touch()
        self._added += len(urls)
        self._carry_on()
        if not self._is_adding:
            logger.info("Took %d URLs from scrapy visitstate add", self._added)
            self._added = 0

    def _carry_on(self) -> None:
        self._look()
        self._driver.attend()


async def obey(order: Order, desk: OrderExecutor, now: float) -> OrderResult | None:
    """Return None if the crawl has closed, so that the order stays in the inbox."""
    logger.info("Order from scrapy visitstate: %s %s", order.name, printable(order.host, 300))
    try:
        return await carry_out(order, desk, now)
    except FrontierClosed:
        return None
    except Exception as error:  # Or it would stop every later order, in every later run.
        logger.exception("The order has failed")
        return {"error": f"The order has failed with {error!r}. See the crawl's log."}


def queue_added_url(crawler: Crawler, url: str) -> None:
    try:
        crawler.engine.crawl(Request(url))
    except Exception as error:
        logger.error("The added URL %s is skipped: %r", printable(url, 200), error)


#: Added URLs that are taken with one commit.
BATCH = 500


class SharedInboxReader:
    """Orders run side by side, since one may wait for a worker that waits for this one."""

    def __init__(
        self,
        crawler: Crawler,
        store: SharedStore,
        share: Share,
        desk: OrderExecutor,
        committer: Committer,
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
