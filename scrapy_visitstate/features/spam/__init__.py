"""Freezes the hosts that a detector scores as spam."""

from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from ...common.logs import get_logger
from ...engine.runtime import Runtime
from .scorer import SpamScorer
from .settings import Settings

logger = get_logger(__name__)


def prepare(crawler: Crawler) -> tuple[Settings, Any]:
    """Return the settings and the detector, if there is one."""
    settings = Settings.read(crawler.settings)
    if settings.spam_detector:
        return settings, build_from_crawler(settings.spam_detector, crawler)
    if settings.spam_terms:
        logger.warning("VISITSTATE_SPAM_TERMS does nothing without VISITSTATE_SPAM_DETECTOR.")
    return settings, None


def install(runtime: Runtime, prepared: tuple[Settings, Any]) -> None:
    settings, detector = prepared
    if detector is not None:
        runtime.add(SpamScorer(runtime, settings, detector))
