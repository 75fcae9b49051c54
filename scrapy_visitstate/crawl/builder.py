"""Builds the frontier's parts and hooks them into one crawl."""

from __future__ import annotations

import logging

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.utils.misc import build_from_crawler

from ..core.cluster.store import SharedStore
from ..core.events import LookUp
from ..core.frontier import Frontier
from ..core.orders.executor import OrderExecutor
from .compat.internals import Internals
from .config.policy import build_policy
from .config.settings import Config
from .download.classify import Classifier
from .download.internal import InternalRequests
from .download.lifecycle import Aborts, Checkpoint, Downloads, Turns
from .download.lookups import Lookups
from .features.connections import IdleConnections
from .features.cookies import Cookies
from .features.follow import KnownLinks
from .features.revisits import RevisitTracker
from .features.spam import SpamScorer
from .intake.backpressure import StartBackpressure
from .intake.inbox import InboxReader
from .intake.requests import Intake
from .loop import EventLoopDriver
from .middleware import DownloaderMiddleware
from .persistence.commits import Committer
from .persistence.storage import Storage
from .records import RecordMaker
from .reporting.log import Reporter
from .reporting.summary import SummaryPublisher
from .robots.fetcher import RobotsFetcher
from .robots.rules import RobotsRules
from .worker import Worker

logger = logging.getLogger(__name__)


class Assembly:
    def __init__(self, crawler: Crawler, spider: Spider, config: Config) -> None:
        settings = crawler.settings
        internals = self.internals = Internals(crawler)
        storage = self.storage = Storage(crawler, config)
        policy = build_policy(crawler, config, internals, storage.footprint)
        classifier = Classifier(config, settings, policy.rules)
        stock_robots = crawler.get_downloader_middleware(RobotsTxtMiddleware)
        obey_robots = settings.getbool("ROBOTSTXT_OBEY") and _is_ours_to_do(stock_robots)
        rules = RobotsRules(crawler, storage.robots_bytes, storage.user_agent)
        # Whatever may refuse its settings comes before the store is opened.
        detector = config.spam_detector and build_from_crawler(config.spam_detector, crawler)
        store = storage.open()
        self.frontier = Frontier(policy, store, store.clock, rules.allows)
        driver = self.driver = EventLoopDriver(self.frontier, internals.wake_engine)
        storage.on_answers, storage.on_failure = driver.attend, driver.abandon_answers
        self.known_links = KnownLinks(crawler, config, self.frontier)
        self.room = StartBackpressure(self.frontier, internals, self.has_work)
        self.committer = Committer(crawler, self.frontier)

        maker = self.maker = RecordMaker(crawler, obey_robots=obey_robots)
        self.intake = Intake(crawler, spider, driver, maker, storage)
        downloads = self.downloads = Downloads(
            crawler, driver, internals, maker, classifier, storage
        )
        downloads.watchers.append(IdleConnections(internals, config.max_idle_connections))
        downloads.watchers += Cookies.if_wanted(crawler, config, store)
        if detector is not None:
            downloads.watchers.append(SpamScorer(crawler, config, self.frontier, detector))
        recurring = RevisitTracker(crawler, config, driver, maker, storage)
        self.intake.rules.append(recurring.admit)
        downloads.watchers.append(recurring)
        aborts = Aborts(driver, internals, downloads)
        self.worker: Worker | None = None
        if isinstance(store, SharedStore):
            self.worker = Worker(
                crawler, store, driver, internals, self.committer, self.room, downloads, aborts
            )
        self.desk = self.worker.desk if self.worker else OrderExecutor(self.frontier, driver.wait)
        self.errands = InternalRequests(crawler, driver, internals, downloads)
        self.robots = RobotsFetcher(
            crawler, config, driver, downloads, self.errands, rules, storage.peek
        )
        self._lookups = Lookups(crawler, self._resolved)
        driver.on(LookUp, self._lookups.request)
        self._reporter = Reporter(crawler, config, driver, internals, storage.place)
        self._bulletin: SummaryPublisher | None = None
        self._inbox: InboxReader | None = None
        if store.durable:
            committer = self.committer
            self._bulletin = SummaryPublisher(
                crawler, self.frontier, internals, self._reporter, committer
            )
        if store.durable and self.worker is None:
            self._inbox = InboxReader(crawler, driver, internals, self.desk, committer)

        checkpoint = Checkpoint(driver, internals, downloads, self.robots)
        internals.place_request_hook(
            checkpoint.process_request, instead_of=stock_robots if obey_robots else None
        )
        middleware = (
            crawler.get_downloader_middleware(DownloaderMiddleware) or DownloaderMiddleware()
        )
        middleware._turns = Turns(crawler, driver, internals, downloads)
        internals.place_nearest_downloader(middleware)

    def has_work(self) -> bool:
        """Whether anything is left, for this worker or for any other."""
        return not self.worker.share.is_finished if self.worker else self.frontier.has_work()

    def close(self, reason: str) -> None:
        if self.worker is not None:
            self.worker.close()
        self._reporter.close(reason)
        self._lookups.close()
        self.driver.close()
        self.intake.close()
        if self._bulletin is not None:
            self._bulletin.close(reason)
        self.committer.close()
        if self._inbox is not None:
            self._inbox.close()

    def _resolved(self, name: str, addresses: list[str]) -> None:
        self.frontier.resolved(name, addresses)
        self.driver.sync()


def _is_ours_to_do(robots: RobotsTxtMiddleware | None) -> bool:
    """The frontier stands in for Scrapy's own middleware, and for no other."""
    if type(robots) is RobotsTxtMiddleware:
        return True
    if robots is None:
        logger.warning(
            "ROBOTSTXT_OBEY is on but RobotsTxtMiddleware is disabled, so the frontier does not "
            "check robots.txt."
        )
    else:
        logger.warning(
            "robots.txt is left to %s, so the frontier's robots cache and Crawl-delay are off.",
            type(robots).__name__,
        )
    return False
