"""Builds the parts of one crawl, and has each feature install itself in them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import TypeVar, cast

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware

from ..common.containers import Hook
from ..common.logs import get_logger
from ..exceptions import ConfigurationError, FrontierClosed
from ..feature_list import feature_packages
from ..frontier.claims.shared_frontier import frontier_for
from ..frontier.lease import Lease, Purpose
from ..frontier.rounds import begin_run, join_round
from ..stores.folders import launch_name
from .commits import Committer
from .compat.internals import Internals
from .compat.output import start_tasks_on_demand
from .compat.requirements import unsupported
from .compat.shortcuts import take_shortcuts
from .config.policy import build_policy
from .config.settings import read_config
from .download.classify import Classifier
from .download.lifecycle import Downloads
from .download.lookups import KnownAddresses, Lookups
from .download.processors import Chain, Processor
from .intake.backpressure import StartBackpressure
from .intake.inbox import InboxReader
from .intake.requests import Intake
from .loop import EventLoopDriver, in_background
from .records import RecordMaker, refuse_malformed
from .reporting.exit_status import ExitStatus
from .reporting.limits import LimitFinder
from .reporting.messages import Reporter
from .reporting.summary import SummaryPublisher
from .reporting.totals import RunTotals
from .robots.fetcher import RobotsFetcher
from .robots.rules import RobotsRules
from .storage import Storage
from .tuning import TUNING

logger = get_logger(__name__)

T = TypeVar("T")


class Runtime:
    """What the scheduler and the features work with.

    A feature's ``install(runtime)`` connects it to these parts. If it also has a
    ``prepare(crawler)``, that runs before the job is opened, so that it can refuse its settings
    with nothing changed. ``install`` is then given its result too.
    """

    def __init__(self, crawler: Crawler, spider: Spider) -> None:
        self.crawler = crawler
        self.spider = spider
        self.chain = Chain()
        self._parts: dict[type, object] = {}
        self._orders_under_way = 0
        #: For each purpose other than a page, what takes a lease that is handed out.
        self.starters: dict[Purpose, Callable[[Lease], None]] = {}
        #: Each says whether it has work that the frontier does not know of.
        self.other_work: list[Callable[[], bool]] = []
        #: Called before the last commit, and after it has been asked for. Then these are awaited.
        self.closing: Hook[[]] = Hook()
        self.closed: Hook[[]] = Hook()
        self.after_close: list[Callable[[], Awaitable[None]]] = []

        # Whatever may refuse its settings comes before the store is opened.
        self.config = config = read_config(crawler.settings)
        self.internals = Internals(crawler)
        start_tasks_on_demand(crawler)
        self.storage = Storage(crawler, spider, config)
        policy = build_policy(crawler, config, self.internals, self.storage.footprint)
        classifier = Classifier(config, crawler.settings, policy.rules)
        rules = RobotsRules(crawler, self.storage.robots_bytes, self.storage.user_agent)
        stock_robots = _robots_to_stand_in_for(crawler)
        installers = [_prepared(feature, crawler) for feature in feature_packages()]

        self.store, self._inbox = self.storage.open()
        self.run, self.round = begin_run(self.store), join_round(self.store, launch_name())
        self.policy = policy.for_run(self.run.began)
        self.maker = RecordMaker(crawler, obey_robots=stock_robots is not None)
        self._build_frontier(rules)
        self._build_intake()
        self._build_downloads(classifier, rules, stock_robots)
        try:
            for install in filter(None, installers):
                install(self)
        except ConfigurationError:
            self._close_parts()
            self.committer.close()
            raise
        self._build_reports()
        if config.tune:
            take_shortcuts(crawler)

    def add(self, part: T) -> T:
        """Keep a feature's part for ``find``. A ``Processor`` also joins the chain."""
        self._parts[type(part)] = part
        if isinstance(part, Processor):
            self.chain.add(part)
        return part

    def find(self, kind: type[T]) -> T | None:
        return cast("T | None", self._parts.get(kind))

    @property
    def has_orders_under_way(self) -> bool:
        return self._orders_under_way > 0

    def has_work(self) -> bool:
        """Whether anything is left, for this worker or for any other."""
        if self._orders_under_way or any(has_work() for has_work in self.other_work):
            return True
        return self.frontier.has_work() or self.downloads.has_work()

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """The crawl does not end within the block, in which an order may bring it more work."""
        self._orders_under_way += 1
        try:
            yield
        finally:
            self._orders_under_way -= 1
            self.driver.attend()

    def close(self, reason: str) -> None:
        reason = self.status.reason(self.frontier, reason)
        self._reporter.close()
        self.totals.note_lost()
        last_words = self.status.close(reason)
        self._close_parts()
        if self._publisher is not None:
            self._publisher.close(last_words)
        self.committer.close()
        self.totals.sum_up(reason)  # Only now has the store caught up with what is left.
        self.closed()
        if self._inbox is not None:
            self._inbox.close()

    def _build_frontier(self, rules: RobotsRules) -> None:
        refusals = self.chain.steps[Processor.refusal]
        refusals.append(refuse_malformed)
        self.frontier = frontier_for(
            self.policy,
            self.store,
            rules.allows,
            filters=refusals,
            postponers=self.chain.steps[Processor.postponed],
            expects_work=self._expects_work,
        )
        self.driver = EventLoopDriver(self.frontier, self.internals.wake_engine)
        self.executor = self.frontier.executor(self.driver.wait)
        self.committer = Committer(self.frontier)
        self.totals = self.add(RunTotals(self.crawler, self.frontier, self.storage.backend))
        self.status = ExitStatus(self.crawler, self.store, self.storage.backend, self.round)
        self.storage.failed.add(self.driver.abandon_answers)
        self.storage.failing.add(self.status.fail)

    def _build_intake(self) -> None:
        crawler, driver, internals = self.crawler, self.driver, self.internals
        self.backpressure = self.add(StartBackpressure(self.frontier, internals, self.has_work))
        self.intake = Intake(
            crawler,
            self.spider,
            driver,
            internals,
            self.maker,
            self.storage,
            self.chain,
            self.config.raise_priority,
            self.round.number,
        )
        self.intake.unstorable.add(self.totals.count_unstorable)
        if self.intake.own_filter is not None:
            self.committer.after_commit.add(self.intake.own_filter.trim)
        self.inbox_reader = None
        if self._inbox is not None:
            self.inbox_reader = InboxReader(
                crawler, self._inbox, driver, internals, self.executor, self.committer
            )

    def _build_downloads(
        self, classifier: Classifier, rules: RobotsRules, stock_robots: RobotsTxtMiddleware | None
    ) -> None:
        crawler, config, driver, internals = self.crawler, self.config, self.driver, self.internals
        self.downloads = Downloads(
            crawler, config, driver, internals, self.maker, classifier, self.chain
        )
        self.downloads.bypassed.add(self._stop_as_unsupported)
        self.robots = RobotsFetcher(
            crawler, config, driver, self.downloads, internals, rules, self.storage.peek
        )
        self.starters[Purpose.ROBOTS] = self.robots.start

        threads = crawler.settings.getint("REACTOR_THREADPOOL_MAXSIZE")
        if config.tune:
            threads = TUNING.begin(crawler)
        self.addresses = KnownAddresses()
        self.lookups = Lookups(crawler, driver, threads, self.addresses)

        internals.place_request_hook(self.downloads.check, instead_of=stock_robots)

    def _build_reports(self) -> None:
        crawler, frontier, internals = self.crawler, self.frontier, self.internals
        internals.choose_close_reason(partial(self.status.reason, frontier))
        limits = LimitFinder(crawler, self.config, frontier, internals)
        self._reporter = Reporter(crawler, self.config, self.driver, limits)
        self._publisher = None
        if self._inbox is not None:
            self._publisher = SummaryPublisher(crawler, frontier, internals, limits, self.committer)

    def _stop_as_unsupported(self, need: str) -> None:
        if not self.crawler.engine.paused:
            logger.error("%s", unsupported(need))
            self.crawler.engine.pause()
            self.status.fail("unsupported_scrapy")
            in_background(self.crawler.engine.close_spider_async(reason="unsupported_scrapy"))

    def _expects_work(self) -> bool:
        return self.backpressure.expects_work()

    def _close_parts(self) -> None:
        self.closing()
        if self.inbox_reader is not None:
            self.inbox_reader.close()
        self.lookups.close()
        self.driver.close()
        self.intake.close()
        TUNING.end(self.crawler)


#: Has a crawler from its scheduler's ``open()`` to its ``close()``.
OPEN: dict[Crawler, Runtime] = {}


def runtime_of(crawler: Crawler) -> Runtime:
    if crawler not in OPEN:
        raise FrontierClosed("The frontier is open from spider_opened until the crawl closes.")
    return OPEN[crawler]


def _prepared(feature: ModuleType, crawler: Crawler) -> Callable[[Runtime], None] | None:
    if not hasattr(feature, "prepare"):
        return getattr(feature, "install", None)
    prepared = feature.prepare(crawler)
    return lambda runtime: feature.install(runtime, prepared)


def _robots_to_stand_in_for(crawler: Crawler) -> RobotsTxtMiddleware | None:
    """The frontier stands in for Scrapy's own middleware, and for no other."""
    if not crawler.settings.getbool("ROBOTSTXT_OBEY"):
        return None
    robots = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if type(robots) is RobotsTxtMiddleware:
        return robots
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
    return None
