"""Names what holds the crawl as a whole back."""

import time
from collections import Counter, deque
from pathlib import Path

from scrapy.crawler import Crawler

from ...frontier.frontier import Frontier
from ...frontier.states import QueueState, Wait
from ...frontier.status.summary import CORE, PAUSE, Constraint, CrawlSummary, SettingHints
from ..compat.internals import Internals
from ..config.settings import Config

#: The event loop is bound by its core if it wants one for this share of the time.
BUSY_SHARE = 0.85
#: The seconds over which that is measured, and over which the commonest limit is taken.
WINDOW = 5.0
_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")


class LimitFinder:
    def __init__(
        self, crawler: Crawler, config: Config, frontier: Frontier, internals: Internals
    ) -> None:
        self.hints = _hints(crawler, config)
        self._frontier = frontier
        self._internals = internals
        self._has_rotation = bool(config.max_active_hosts)
        self._readings = deque([(time.monotonic(), _time_at_work())])
        self._recent: deque[tuple[float, Constraint]] = deque()

    def now(self, summary: CrawlSummary) -> Constraint:
        frontier = self._frontier
        is_core_bound = self._is_core_bound()
        if frontier.in_outage:
            return Constraint("a network outage")
        if frontier.is_paused:
            return Constraint(PAUSE)
        if frontier.waits_for_store:
            return Constraint("the database")
        if not frontier.queued:
            return Constraint("nothing")
        if is_core_bound:
            return Constraint(CORE)
        # More room helps only if a host is ready to use it.
        if summary.states[QueueState.READY] or frontier.next_due() <= frontier.clock():
            if self._internals.free_download_places() <= 0:
                return Constraint("CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS")
            if self._internals.is_scraper_full():
                return Constraint("callbacks and pipelines", "SCRAPER_SLOT_MAX_ACTIVE_SIZE")
        if self._has_rotation and summary.has_wait(Wait.TURN):
            return Constraint(Wait.TURN.value, self.hints.setting(Wait.TURN))
        if wait := summary.commonest_wait(self.hints):
            return wait
        is_waiting = frontier.has_delayed_requests and not summary.states[QueueState.READY]
        return Constraint("requests that wait on their own" if is_waiting else "nothing")

    def lately(self, summary: CrawlSummary) -> Constraint:
        """The commonest limit of the last few seconds, since it varies by the moment."""
        now = time.monotonic()
        limit = self.now(summary)
        self._recent.append((now, limit))
        while self._recent[0][0] < now - WINDOW:
            self._recent.popleft()
        counts = Counter(each for _, each in reversed(self._recent) if each.cause != "nothing")
        return counts.most_common(1)[0][0] if counts and self._frontier.queued else limit

    def _is_core_bound(self) -> bool:
        now = time.monotonic()
        worked = _time_at_work()
        self._readings.append((now, worked))
        while self._readings[1][0] < now - WINDOW:
            self._readings.popleft()
        since, worked_before = self._readings[0]
        return now - since > 1 and worked - worked_before > BUSY_SHARE * (now - since)


def _time_at_work() -> float:
    """The thread's time on a core, plus its wait for one where the system tells that."""
    try:
        return time.thread_time() + int(_SCHEDULER_STATISTICS.read_bytes().split()[1]) / 1e9
    except OSError:
        return time.thread_time()


def _hints(crawler: Crawler, config: Config) -> SettingHints:
    settings = crawler.settings
    instead = {}
    if settings.getbool("AUTOTHROTTLE_ENABLED"):
        instead[Wait.HOST_DELAY.value] = "AUTOTHROTTLE_TARGET_CONCURRENCY"
    if config.rest_factor and not config.host_rest:
        instead[Wait.HOST_REST.value] = "VISITSTATE_REST_FACTOR"
    if settings.getint("CONCURRENT_REQUESTS_PER_IP"):
        instead[Wait.HOST_CONCURRENCY.value] = "CONCURRENT_REQUESTS_PER_IP"
        if not config.ip_concurrency:
            instead[Wait.ADDRESS_CONCURRENCY.value] = "CONCURRENT_REQUESTS_PER_IP"
        if not config.ip_rest:
            instead[Wait.ADDRESS_REST.value] = "DOWNLOAD_DELAY"
    hosts, slots, addresses = (
        {str(key): list(options) for key, options in table.items()}
        for table in (config.hosts, settings.getdict("DOWNLOAD_SLOTS"), config.ips)
    )
    return SettingHints(hosts, slots, addresses, instead)
