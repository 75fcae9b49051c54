"""Takes the orders and URLs that ``scrapy visitstate`` leaves for the crawl."""

import json

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider

from ...common.containers import PAST
from ...common.logs import get_logger
from ...common.text import printable
from ...exceptions import FrontierClosed
from ...frontier.orders.catalog import carry_out
from ...frontier.orders.executor import OrderExecutor
from ...frontier.shared_store import Delivery
from ...stores.backend import Inbox
from ...stores.errors import STORE_ERRORS
from ..commits import Committer
from ..compat.internals import Internals
from ..loop import EventLoopDriver, Timer, in_background
from .requests import RAISES

logger = get_logger(__name__)

INTERVAL = 0.5


class InboxReader:
    def __init__(
        self,
        crawler: Crawler,
        inbox: Inbox,
        driver: EventLoopDriver,
        internals: Internals,
        executor: OrderExecutor,
        committer: Committer,
    ) -> None:
        self._crawler = crawler
        self._inbox = inbox
        self._driver = driver
        self._internals = internals
        self._executor = executor
        self._committer = committer
        self._timer = Timer(driver.frontier.clock, self._poll)
        self._is_taking = False
        self._takes_urls = False
        self._orders_under_way = 0
        self._added = 0
        self._complaint = ""
        internals.closing.add(self.close)
        crawler.signals.connect(self._start, signals.engine_started)
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    @property
    def is_busy(self) -> bool:
        return bool(self._is_taking or self._orders_under_way or self._added)

    def look(self) -> None:
        if self._is_taking or self._driver.closed:
            return
        self._is_taking = True
        try:
            self._inbox.take(self._delivered, urls=self._takes_urls)
        except STORE_ERRORS as error:
            self._is_taking = False
            self._added = 0
            if str(error) != self._complaint:
                self._complaint = str(error)
                logger.error("Orders from scrapy visitstate cannot be read: %s", error)

    def close(self) -> None:
        self._takes_urls = False
        self._timer.stop()

    def _start(self) -> None:
        self._takes_urls = self._timer.due > PAST
        self._timer.set(PAST)

    def _poll(self) -> None:
        was_busy = self.is_busy
        self._timer.set(self._driver.frontier.clock() + INTERVAL)
        self.look()
        if was_busy:
            self._driver.attend()

    def _spider_idle(self) -> None:
        self.look()
        if self.is_busy:
            raise DontCloseSpider

    def _delivered(self, delivery: Delivery) -> None:
        self._is_taking = False
        for number, text in delivery.orders:
            self._orders_under_way += 1
            in_background(self._obey(number, text))
        if delivery.urls and self._takes_urls:
            with self._committer.postponed():
                for _, url in delivery.urls:
                    self._add(url)
                self._inbox.urls_done([number for number, _ in delivery.urls])
            self._committer.touch()
            self._added += len(delivery.urls)
            self._timer.set(PAST)
        elif self._added:
            logger.info("Took %d URLs from scrapy visitstate add", self._added)
            self._added = 0

    def _add(self, text: str) -> None:
        """Queue an added URL. The text is the URL, or a JSON array of it and its priority."""
        url, priority = json.loads(text) if text.startswith("[") else (text, None)
        self._internals.outside_callbacks()
        meta = {} if priority is None else {RAISES: True}
        try:
            self._crawler.engine.crawl(Request(url, priority=priority or 0, meta=meta))
        except Exception as error:
            logger.error("The added URL %s is skipped: %r", printable(url, 200), error)

    async def _obey(self, number: int, text: str) -> None:
        name, host, _ = json.loads(text)
        logger.info("Order from scrapy visitstate: %s %s", name, printable(host, 300))
        try:
            result = await carry_out(text, self._executor)
        except FrontierClosed:
            return  # The order stays in the inbox.
        except Exception as error:  # Or it would stop every later order, in every later run.
            logger.exception("The order has failed")
            result = {"error": f"The order has failed with {error!r}. See the crawl's log."}
        finally:
            self._orders_under_way -= 1
        if not self._driver.closed:
            self._inbox.order_done(number, result)
            self._committer.commit()
            self._timer.set(PAST)
            self._driver.attend()
