"""Keeps pages of the public web from leading the crawl to private addresses, as browsers do."""

from scrapy.crawler import Crawler

from ...engine.runtime import Runtime
from .guard import PrivateHosts
from .settings import Settings


def prepare(crawler: Crawler) -> Settings:
    return Settings.read(crawler.settings)


def install(runtime: Runtime, settings: Settings) -> None:
    runtime.add(PrivateHosts(runtime, settings))
