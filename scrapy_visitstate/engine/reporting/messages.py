"""Tells the user what the frontier does: log lines, stats and signals."""

import logging
from datetime import datetime, timedelta

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import deferred_from_coro

from ... import signals
from ...common.logs import get_logger
from ...common.text import duration
from ...frontier import events
from ...frontier.crawl_log import for_log
from ...frontier.states import QueueState
from ..config.settings import Config
from ..loop import EventLoopDriver
from .limits import LimitFinder

logger = get_logger(__name__)

#: The progress line looks at no more hosts than this, and estimates the rest.
SAMPLE = 5000
#: A wait of so many seconds is worth a line in the log.
LONG_WAIT = 30.0


class Reporter:
    def __init__(
        self, crawler: Crawler, config: Config, driver: EventLoopDriver, limits: LimitFinder
    ) -> None:
        self._crawler = crawler
        self._config = config
        self._driver = driver
        self._limits = limits
        self._frontier = driver.frontier
        self._log = logging.LoggerAdapter(logger, {"spider": crawler.spider})
        driver.on(events.Broken, self._broken)
        driver.on(events.Mended, self._mended)
        driver.on(events.Purged, self._purged)
        driver.on(events.PaceLearned, self._pace_learned)
        driver.on(events.QuotaSpent, self._quota_spent)
        driver.on(events.LongWait, self._long_wait)
        driver.on(events.Banned, self._banned)
        driver.on(events.RobotsGivenUp, self._robots_given_up)
        driver.on(events.PauseChanged, self._pause_changed)
        driver.on(events.OutageBegan, self._outage_began)
        driver.on(events.OutageEnded, self._outage_ended)
        driver.on(events.OutageTooLong, self._outage_too_long)
        crawler.signals.connect(self._spider_idle, scrapy_signals.spider_idle)
        self._log.info("The scrapy-visitstate frontier is on")
        self._ticker = create_looping_call(self._log_progress)
        if interval := crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._ticker.start(interval, now=False)

    def close(self) -> None:
        if self._ticker.running:
            self._ticker.stop()
        for name, rate in self._frontier.summary(SAMPLE).learned_rates():
            self._crawler.stats.set_value(f"visitstate/learned_pace/{name}", str(rate))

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

    def _pause_changed(self, event: events.PauseChanged) -> None:
        if event.is_paused:
            self._log.warning("The crawl is paused, until scrapy visitstate resume")
        else:
            self._log.info("The crawl goes on after its pause")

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

    def _long_wait(self, event: events.LongWait) -> None:
        if event.is_sat_out:
            then = "The crawl waits for it"
        elif self._frontier.store.durable:
            then = (
                "If the run has nothing else to do by then, it ends and leaves that to a later one"
            )
        else:
            then = "If the crawl has nothing else to do by then, it ends and calls the errbacks"
        self._log.warning(
            "%s has asked for a wait (%s) until %s, in %s. %s.",
            for_log(event.name),
            event.cause,
            time_in(event.seconds),
            duration(event.seconds),
            then,
        )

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
        if not self._frontier.store.durable and self._frontier.refuse_parked():
            self._driver.sync()
            raise DontCloseSpider


def time_in(seconds: float) -> str:
    """The local time after so many seconds, as Scrapy's log writes it."""
    return f"{datetime.now().astimezone() + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}"
