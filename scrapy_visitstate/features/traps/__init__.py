"""Fetches first the shapes of URLs that bring something new, and sets traps aside at the end."""

from scrapy.crawler import Crawler

from ...engine.runtime import Runtime
from . import orders  # noqa: F401 (an order must be known by its name)
from .nofollow import Nofollow
from .settings import Settings
from .watcher import Traps


def prepare(crawler: Crawler) -> Settings:
    return Settings.read(crawler.settings)


def install(runtime: Runtime, settings: Settings) -> None:
    if settings.obey_nofollow:
        runtime.add(Nofollow(runtime))
    if settings.traps != "off":
        runtime.add(Traps(runtime, settings))
