"""Reads sitemaps and RSS or Atom feeds, to find pages and to learn which have changed.

Each file is itself fetched again as a revisit, so this feature needs ``revisits``.
"""

from scrapy.crawler import Crawler

from ...engine.runtime import Runtime
from ..revisits.schedule import SITEMAP_COUNT, RevisitSchedule
from .listings import Listings
from .pages import PageRequests, page_requests
from .reader import SitemapReader
from .settings import Settings


def prepare(crawler: Crawler) -> PageRequests | None:
    assert crawler.spider is not None
    return page_requests(crawler.spider, Settings.read(crawler.settings).sitemaps)


def install(runtime: Runtime, pages: PageRequests | None) -> None:
    if pages or runtime.store.counters[SITEMAP_COUNT]:  # Once they are off, the reader drops them.
        schedule = runtime.find(RevisitSchedule)
        assert schedule is not None
        runtime.add(SitemapReader(runtime, Listings(runtime, schedule), pages))
