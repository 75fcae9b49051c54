"""Reads from a request and the settings whether it is to recur, and by which policy."""

from __future__ import annotations

import logging
import math

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from ...core.policy import RevisitRules
from ...core.revisits.intervals import AdaptiveInterval, History
from ...exceptions import ConfigurationError
from ..config import values
from ..config.settings import Config

logger = logging.getLogger(__name__)

REVISIT = "visitstate_revisit"
_METHODS = ("GET", "HEAD")


class RevisitChoice:
    def __init__(self, config: Config, *, durable: bool) -> None:
        self._patterns = config.revisit_patterns
        #: None once the user has been told of them.
        self._bounds: tuple[float, float] | None = config.revisit_min, config.revisit_max
        self._is_futile = not (durable or config.revisit_forever)

    def of(self, request: Request) -> bool | float:
        """False, True, or a first interval. The meta key is removed, so no link inherits it."""
        asked = request.meta.pop(REVISIT, None)
        if asked is None and not self._patterns:
            return False
        if request.dont_filter and request.meta.get("retry_times"):
            return False
        choice = self._by_pattern(request) if asked is None else _checked(request, asked)
        if choice is not False and self._is_futile:
            self._is_futile = False
            logger.warning(
                "No page will be revisited: that takes JOBDIR and another run, or "
                "VISITSTATE_REVISIT_FOREVER."
            )
        if (
            not isinstance(choice, bool)
            and self._bounds
            and not self._bounds[0] <= choice <= self._bounds[1]
        ):
            logger.warning(
                "%s asks for an interval of %g s. Like any other, it is kept between "
                "VISITSTATE_REVISIT_MIN (%g) and VISITSTATE_REVISIT_MAX (%g).",
                *(request, choice, *self._bounds),
            )
            self._bounds = None
        return choice

    def _by_pattern(self, request: Request) -> bool | float:
        if request.method not in _METHODS:
            return False
        matches = (value for regex, value in self._patterns.items() if regex.search(request.url))
        return next(matches, False)


def _checked(request: Request, asked: object) -> bool | float:
    try:
        choice = values.switch_or_seconds(f"meta[{REVISIT!r}]", asked)
    except ConfigurationError as error:
        logger.error("%s %s is queued, but will not recur.", error, request)
        return False
    if choice is not False and request.method not in _METHODS:
        logger.error("Only GET and HEAD can recur. %s is queued, but will not.", request)
        return False
    return choice


def revisit_rules(crawler: Crawler, config: Config) -> RevisitRules:
    if config.revisit_min > config.revisit_max:
        allowed = f"no more than VISITSTATE_REVISIT_MAX, which is {config.revisit_max:g}"
        values.reject("VISITSTATE_REVISIT_MIN", config.revisit_min, allowed)
    if config.revisit_budget and config.revisit_policy:
        raise ConfigurationError(
            "VISITSTATE_REVISIT_BUDGET chooses the intervals, so VISITSTATE_REVISIT_POLICY cannot."
        )
    policy = build_from_crawler(config.revisit_policy or AdaptiveInterval, crawler)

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
        interval=config.revisit_interval,
        least=config.revisit_min,
        most=config.revisit_max,
        budget=config.revisit_budget,
        forever=config.revisit_forever,
        next_interval=next_interval,
    )
