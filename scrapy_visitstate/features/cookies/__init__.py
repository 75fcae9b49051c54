"""Keeps cookies from run to run, and within a size."""

from scrapy.crawler import Crawler

from ...common.logs import get_logger
from ...engine.runtime import Runtime
from .jars import Cookies, jars_of
from .settings import Settings

logger = get_logger(__name__)


def prepare(crawler: Crawler) -> Settings:
    return Settings.read(crawler.settings)


def install(runtime: Runtime, settings: Settings) -> None:
    if (jars := jars_of(runtime.crawler)) is None:
        if settings.cookies_persist or settings.cookies_max_bytes:
            logger.warning("The VISITSTATE_COOKIES_* settings do nothing while cookies are off.")
        return
    persists = runtime.store.durable and settings.cookies_persist is not False
    if persists or settings.cookies_max_bytes:
        runtime.add(Cookies(runtime, settings, jars, persists=persists))
