"""Tells the user what the frontier does: log lines, stats and signals."""

import logging
from dataclasses import InitVar, dataclass

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import deferred_from_coro

from ... import signals
from ...core import events
from ...core.records import Ending
from ...core.states import QueueState
from ...stores.backend import Backend
from ..config.settings import Config
from ..loop import EventLoopDriver
from .limits import LimitFinder

logger = logging.getLogger(__name__)

#: The progress line looks at no more hosts than this, and estimates the rest.
SAMPLE = 5000
#: A wait of so many seconds is worth a line in the log.
LONG_WAIT = 30.0
_REVISIT = "To have its recurring pages checked now, run scrapy visitstate revisit. "


@dataclass(eq=False, repr=False)
class Reporter:
    _crawler: Crawler
    _config: Config
    driver: InitVar[EventLoopDriver]
    _limits: LimitFinder
    _backend: Backend | None

    def __post_init__(self, driver: EventLoopDriver) -> None:
        self._frontier = driver.frontier
        self._fetched_before = driver.frontier.store.counters[Ending.FETCHED.value]
        self._log = logging.LoggerAdapter(logger, {"spider": self._crawler.spider})
        driver.on(events.Broken, self._broken)
        driver.on(events.Mended, self._mended)
        driver.on(events.Purged, self._purged)
        driver.on(events.PaceLearned, self._pace_learned)
        driver.on(events.QuotaSpent, self._quota_spent)
        driver.on(events.Banned, self._banned)
        driver.on(events.RobotsGivenUp, self._robots_given_up)
        driver.on(events.OutageBegan, self._outage_began)
        driver.on(events.OutageEnded, self._outage_ended)
        driver.on(events.OutageTooLong, self._outage_too_long)
        self._crawler.signals.connect(self._spider_idle, scrapy_signals.spider_idle)
        self._log.info("The scrapy-visitstate frontier is on")
        self._ticker = create_looping_call(self._log_progress)
        if interval := self._crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._ticker.start(interval, now=False)

    def close(self, reason: str) -> None:
        if self._ticker.running:
            self._ticker.stop()
        self._log_what_is_left(reason)
        for name, lesson in self._frontier.summary(SAMPLE).lessons():
            self._crawler.stats.set_value(f"visitstate/learned_pace/{name}", str(lesson))
        store = self._frontier.store
        has_revisits = store.counters["revisit_pages"] > 0
        if (
            self._backend is not None
            and store.run > 1
            and reason == "finished"
            and not self._frontier.queued
            and store.counters[Ending.FETCHED.value] == self._fetched_before
            and not self._crawler.stats.get_value("scheduler/dequeued")
        ):
            self._log.warning(
                "There was nothing to do: the job in %s has nothing due, and has had all these "
                "start requests before. %sTo crawl again from the start, use a new %s, run "
                "scrapy visitstate reset, or set VISITSTATE_RESTART_FINISHED.",
                *(self._backend.name, _REVISIT * has_revisits, self._backend.setting),
            )

    def _log_what_is_left(self, reason: str) -> None:
        store, left = self._frontier.store, self._frontier.queued
        if reason == "finished" and left and store.counters["frozen_visit_states"]:
            self._crawler.stats.set_value("visitstate/frozen_requests", left)
            self._log.warning(
                "%d requests are left in %d frozen queues. %s",
                *(left, store.counters["frozen_visit_states"]),
                "They stay in the job, and are fetched once their hosts are unfrozen."
                if store.durable
                else "Without JOBDIR, they end with the crawl.",
            )

    def _log_progress(self) -> None:
        summary = self._frontier.summary(SAMPLE)
        by_state = ", ".join(
            f"{summary.states[state]} {state.value}"
            for state in QueueState
            if summary.states[state]
        )
        self._log.info(
            "Frontier: %d queued; hosts: %s%s; limited by %s",
            self._frontier.queued,
            "about " if summary.is_estimate else "",
            by_state or "none",
            self._limits.now(summary),
        )

    def _announce(self, name: str, origin: str, reason: str) -> None:
        self._crawler.stats.inc_value(f"visitstate/{name}")
        signal = getattr(signals, f"visit_state_{name}")
        self._crawler.signals.send_catch_log(signal, origin=origin, reason=reason)

    def _broken(self, event: events.Broken) -> None:
        self._log.debug("%s is broken: %s", *event)
        self._announce("broken", *event)

    def _mended(self, event: events.Mended) -> None:
        self._log.debug("%s answers again", event.origin)
        self._announce("mended", *event)

    def _purged(self, event: events.Purged) -> None:
        self._log.warning("Purged %s: %s. Queued requests refused: %d", *event)
        self._announce("purged", event.origin, event.reason)

    def _pace_learned(self, event: events.PaceLearned) -> None:
        self._log.info("%s refuses this pace (%s), so it is slowed to one that it accepts", *event)
        self._crawler.stats.inc_value(f"visitstate/slowed/{event.cause}")

    def _quota_spent(self, event: events.QuotaSpent) -> None:
        level = logging.INFO if event.wait >= LONG_WAIT else logging.DEBUG
        self._log.log(level, "%s has had its quota, and waits %.0f s for the next", *event)
        self._crawler.stats.inc_value("visitstate/quotas_spent")

    def _banned(self, event: events.Banned) -> None:
        self._log.warning(
            "%s seems to have banned this crawler (%s). It is left alone until it answers again, "
            "and then the refused pages are fetched again.",
            *event,
        )
        self._crawler.stats.inc_value("visitstate/bans")

    def _robots_given_up(self, event: events.RobotsGivenUp) -> None:
        if self._config.robots_unreachable == "allow":
            self._log.info("The robots.txt of %s is unreachable (%s); all is allowed", *event)
        else:
            self._log.warning(
                "The robots.txt of %s is unreachable (%s), so its requests are refused. "
                'To crawl such sites anyway, set VISITSTATE_ROBOTS_UNREACHABLE = "allow".',
                *event,
            )

    def _outage_began(self, event: events.OutageBegan) -> None:
        self._crawler.stats.inc_value("visitstate/outages")
        self._log.warning(
            "%d sites have fallen silent and nothing answers. This may be a network outage "
            "on our side: the crawl waits, and probes until something answers.",
            event.addresses,
        )

    def _outage_ended(self, event: events.OutageEnded) -> None:
        self._log.info("The network answers again, after %.0f s", event.duration)

    def _outage_too_long(self, event: events.OutageTooLong) -> None:
        self._log.error("Nothing has answered for %.0f s (VISITSTATE_PATIENCE)", event.duration)
        deferred_from_coro(self._crawler.engine.close_spider_async(reason="network_outage"))

    def _spider_idle(self) -> None:
        counters = self._frontier.store.counters
        all_purged = counters["purged_visit_states"] == counters["visit_states"]
        if all_purged and self._frontier.has_purged_a_live_site:
            raise CloseSpider("hosts_purged")
