"""Fetches pages again: says when each is due, and whether it has changed."""

import math
from dataclasses import replace

from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from ...common.containers import NEVER
from ...common.logs import get_logger
from ...engine.config import values
from ...engine.config.settings import is_chosen
from ...engine.runtime import Runtime
from ...exceptions import ConfigurationError
from ...frontier.frontier import Frontier
from ...frontier.status.queries import CrawlQueries
from . import orders  # noqa: F401 (an order must be known by its name)
from .intervals import BalancedInterval, History, RevisitRules
from .record import look_up_revisit
from .schedule import RevisitSchedule
from .settings import Settings
from .tracker import RevisitTracker

logger = get_logger(__name__)


def prepare(crawler: Crawler) -> tuple[Settings, RevisitRules]:
    settings = Settings.read(crawler.settings)
    return settings, _rules(crawler, settings)


def install(runtime: Runtime, prepared: tuple[Settings, RevisitRules]) -> None:
    settings, rules = prepared
    schedule = runtime.add(RevisitSchedule(replace(rules, run=runtime.run), runtime.store))
    runtime.frontier.let_recur(schedule, until=NEVER if rules.forever else runtime.run.began)
    runtime.add(RevisitTracker(runtime, settings, schedule))
    install_in_queries(runtime.executor.queries)


def install_in_editor(frontier: Frontier) -> None:
    """Let the command move or end a stopped job's revisits, for which it needs no settings."""
    frontier.let_recur(RevisitSchedule(RevisitRules(), frontier.store), until=frontier.clock())


def install_in_queries(queries: CrawlQueries) -> None:
    queries.look_up_revisit = look_up_revisit


def _rules(crawler: Crawler, settings: Settings) -> RevisitRules:
    if settings.revisit_min > settings.revisit_max:
        allowed = f"no more than VISITSTATE_REVISIT_MAX, which is {settings.revisit_max:g}"
        values.reject("VISITSTATE_REVISIT_MIN", settings.revisit_min, allowed)
    policy = build_from_crawler(settings.revisit_policy or BalancedInterval, crawler)
    is_balanced = isinstance(policy, BalancedInterval)
    if settings.revisit_budget and settings.revisit_policy and not is_balanced:
        raise ConfigurationError(
            "VISITSTATE_REVISIT_BUDGET chooses the intervals, so VISITSTATE_REVISIT_POLICY cannot."
        )
    has_max = is_chosen(crawler.settings, "VISITSTATE_REVISIT_MAX")

    def next_interval(history: History) -> float:
        try:
            interval = float(policy.next_interval(history))
            if math.isnan(interval):
                raise ValueError("it is not a number")
        except Exception:
            logger.exception("The revisit policy failed, so %s keeps its interval", history.url)
            return history.interval
        return interval

    return RevisitRules(
        interval=settings.revisit_interval,
        least=settings.revisit_min,
        most=settings.revisit_max,
        misses=settings.revisit_misses,
        budget=settings.revisit_budget,
        forever=settings.revisit_forever,
        next_interval=next_interval,
        is_balanced=is_balanced and not settings.revisit_budget,
        longest_wait=settings.revisit_max if has_max else math.inf,
    )
