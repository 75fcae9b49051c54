"""Finds crawler traps, and warns of them or skips them."""

from scrapy.crawler import Crawler

from ...engine.runtime import Runtime
from . import orders  # noqa: F401 (an order must be known by its name)
from .settings import Settings
from .watcher import Traps


def prepare(crawler: Crawler) -> Settings:
    return Settings.read(crawler.settings)


def install(runtime: Runtime, settings: Settings) -> None:
    if settings.traps != "off":
        traps = runtime.add(Traps(runtime, settings))
        runtime.committer.before_commit.add(traps.save)
