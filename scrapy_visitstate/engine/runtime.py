"""Builds the parts of one crawl, and gives each what it needs of the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.utils.misc import build_from_crawler

from ..common.logs import get_logger
from ..exceptions import ConfigurationError, FrontierClosed
from ..features.cookies.jars import Cookies
from ..features.crawl_log.entries import CrawlLog
from ..features.feeds.feeds import Feeds
from ..features.links.known import KnownLinks
from ..features.logins.declared import Logins, declared_logins
from ..features.logins.start_logins import StartLogins
from ..features.logins.stops import LoginStops
from ..features.private_hosts.guard import PrivateHosts
from ..features.revisits.schedule import SITEMAP_COUNT
from ..features.revisits.tracker import RevisitTracker
from ..features.sitemaps.listings import Listings
from ..features.sitemaps.pages import page_requests
from ..features.sitemaps.reader import SitemapReader
from ..features.spam.scorer import SpamScorer
from ..features.traps.watcher import Traps
from ..frontier.claims.shared_frontier import SharedFrontier, frontier_for
from ..frontier.orders.executor import OrderExecutor
from ..frontier.rounds import join_round
from ..frontier.runs import begin_run
from ..workers.launched import launch_name
from ..workers.worker import Worker
from .commits import Committer
from .compat.internals import Internals
from .compat.output import start_tasks_on_demand
from .compat.tuning import tune
from .config.policy import build_policy
from .config.settings import Config
from .download.classify import Classifier
from .download.lifecycle import DownloadLifecycle
from .download.lookups import KnownAddresses, Lookups
from .download.sessions import Sessions
from .intake.backpressure import StartBackpressure
from .intake.inbox import InboxReader
from .intake.requests import Intake
from .loop import EventLoopDriver
from .middleware import DownloaderMiddleware
from .records import RecordMaker, refuse_malformed
from .reporting.exit_status import ExitStatus
from .reporting.limits import LimitFinder
from .reporting.messages import Reporter
from .reporting.summary import SummaryPublisher
from .reporting.totals import RunTotals
from .robots.fetcher import RobotsFetcher
from .robots.rules import RobotsRules
from .storage import Storage

logger = get_logger(__name__)


class Runtime(NamedTuple):
    """What the four ways in are built on: the scheduler, ``get_frontier`` and the two spiders."""

    driver: EventLoopDriver
    internals: Internals
    storage: Storage
    committer: Committer
    maker: RecordMaker
    intake: Intake
    backpressure: StartBackpressure
    downloads: DownloadLifecycle
    robots: RobotsFetcher
    executor: OrderExecutor
    known_links: KnownLinks
    log: CrawlLog
    worker: Worker | None
    #: Whether anything is left, for this worker or for any other.
    has_work: Callable[[], bool]
    close: Callable[[str], None]


#: Has a crawler from its scheduler's ``open()`` to its ``close()``.
OPEN: dict[Crawler, Runtime] = {}


def runtime_of(crawler: Crawler) -> Runtime:
    if crawler not in OPEN:
        raise FrontierClosed("The frontier is open from spider_opened until the crawl closes.")
    return OPEN[crawler]


def build(crawler: Crawler, spider: Spider) -> Runtime:
    # Whatever may refuse its settings comes before the store is opened.
    config = Config.read(crawler.settings)
    internals = Internals(crawler)
    start_tasks_on_demand(crawler)
    storage = Storage(crawler, spider, config)
    logins = declared_logins(spider)
    policy = build_policy(crawler, config, internals, storage.footprint)
    policy = replace(policy, login_hosts=frozenset(logins))
    classifier = Classifier(config, crawler.settings, policy.rules)
    stock_robots = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    obey_robots = crawler.settings.getbool("ROBOTSTXT_OBEY") and _is_ours_to_do(stock_robots)
    rules = RobotsRules(crawler, storage.robots_bytes, storage.user_agent)
    sitemap_pages = page_requests(spider, config.sitemaps)
    detector = config.spam_detector and build_from_crawler(config.spam_detector, crawler)

    def has_work() -> bool:
        if start_logins is not None and start_logins.has_work:
            return True
        return not worker.is_finished if worker else frontier.has_work() or downloads.has_work()

    def expects_work() -> bool:
        return backpressure.expects_work()

    store, inbox = storage.open()
    run, this_round = begin_run(store), join_round(store, launch_name())
    status = ExitStatus(crawler, store, storage.backend, this_round)
    try:
        feeds = Feeds(crawler, spider, store, status, run)
    except ConfigurationError:
        store.close(store.clock())
        raise
    policy = policy.for_run(run)
    maker = RecordMaker(crawler, obey_robots=obey_robots)
    known = KnownAddresses()
    private = PrivateHosts(crawler, config, store, internals, known, maker)
    filters = refuse_malformed, private.refusal
    frontier = frontier_for(policy, store, rules.allows, filters=filters, expects_work=expects_work)
    driver = EventLoopDriver(frontier, internals.wake_engine)
    storage.failed.add(driver.abandon_answers)
    storage.failing.add(status.fail)
    internals.choose_close_reason(partial(status.reason, frontier))
    executor = frontier.executor(driver.wait)
    committer = Committer(frontier)
    committer.before_commit.add(feeds.flush)
    feeds.written.add(committer.commit_again)
    backpressure = StartBackpressure(frontier, internals, has_work)
    intake = Intake(
        crawler, spider, driver, internals, maker, storage, config.raise_priority, this_round.number
    )
    totals = RunTotals(crawler, frontier, storage.backend)
    log = CrawlLog(crawler, store, internals, totals, config.log)
    if log.is_written:
        intake.storing.add(log.note_source)
        internals.watch_callbacks()
    intake.unstorable.add(log.note_unstorable)
    committer.before_commit.add(log.trim)
    intake.recorded.add(private.mark)
    intake.filters.append(private.admit)
    intake.storing.add(backpressure.note_request)
    if intake.own_filter is not None:
        committer.after_commit.add(intake.own_filter.trim)
    cookies = Cookies(crawler, config, store, internals)
    stops = LoginStops(crawler, store, executor, policy.login_hosts)
    sessions = Sessions()
    if logins:
        sessions = Logins(crawler, logins, driver, internals, stops, policy.rules["login"], cookies)
    parts = driver, internals, maker, classifier, log, sessions, private
    downloads = DownloadLifecycle(crawler, config, *parts)
    downloads.observers += [feeds, private]
    robots = RobotsFetcher(crawler, config, driver, downloads, internals, rules, storage.peek)
    threads = (
        tune(crawler) if config.tune else crawler.settings.getint("REACTOR_THREADPOOL_MAXSIZE")
    )
    lookups = Lookups(crawler, driver, threads, known)
    limits = LimitFinder(crawler, config, frontier, internals)
    reporter = Reporter(crawler, config, driver, limits)

    internals.place_request_hook(downloads.check, instead_of=stock_robots if obey_robots else None)
    middleware = crawler.get_downloader_middleware(DownloaderMiddleware) or DownloaderMiddleware()
    middleware._downloads = downloads
    internals.place_nearest_downloader(middleware)

    # Features
    if cookies.is_wanted:
        downloads.observers.append(cookies)
    start_logins = None
    if store.durable:
        start_logins = StartLogins(
            crawler, policy, driver, internals, maker, cookies, stops, this_round.number
        )
        intake.filters.append(start_logins.admit)
        downloads.holds.append(start_logins.hold)
        downloads.observers.append(start_logins)
    if detector is not None:
        downloads.observers.append(SpamScorer(crawler, config, store, executor, detector))
    revisits = RevisitTracker(crawler, config, driver, maker, storage)
    log.changes = revisits.changes
    downloads.observers.append(revisits)
    if sitemap_pages or store.counters[SITEMAP_COUNT]:  # Once they are off, it drops them.
        listings = Listings(crawler, driver, executor, committer, maker)
        callbacks = storage.codec.internal_callbacks
        sitemaps = SitemapReader(crawler, listings, sitemap_pages, callbacks)
        intake.filters.append(sitemaps.admit)
        downloads.screens.append(sitemaps.screen)
        downloads.observers.append(sitemaps)
    intake.filters.append(revisits.admit)
    if config.traps != "off":
        traps = Traps(crawler, config, store, internals)
        intake.storing.add(traps.note_lineage)
        downloads.screens.append(traps.screen)
        downloads.observers.append(traps)
        committer.before_commit.add(traps.save)

    worker = reader = publisher = None
    if inbox is not None:
        reader = InboxReader(crawler, inbox, driver, internals, executor, committer)
        if isinstance(frontier, SharedFrontier):
            worker = Worker(
                crawler, frontier, driver, internals, committer, backpressure, downloads, reader
            )
        publisher = SummaryPublisher(crawler, frontier, internals, limits, committer)

    def close(reason: str) -> None:
        reason = status.reason(frontier, reason)
        reporter.close()
        totals.note_lost()
        ending = status.close(reason)
        for part in (worker, reader, lookups, driver, intake):
            if part is not None:
                part.close()
        if publisher is not None:
            publisher.close(ending)
        committer.close()
        totals.sum_up(reason)  # Only now has the store caught up with what is left.
        feeds.close()
        if inbox is not None:
            inbox.close()

    return Runtime(
        *(driver, internals, storage, committer, maker, intake, backpressure, downloads, robots),
        *(executor, KnownLinks(crawler, config, store), log, worker, has_work, close),
    )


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
