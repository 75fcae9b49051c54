"""Archives a crawl in WARC files, and runs a spider again from them.

The modules that need the extra ``warc`` are imported only when the feature is on.
"""

from collections.abc import Callable
from functools import partial

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware

from ...engine.runtime import Runtime
from .settings import Settings, require_extra
from .storage import WarcCacheStorage

Installer = Callable[[Runtime], None]


def prepare(crawler: Crawler) -> Installer | None:
    settings = Settings.read(crawler.settings)
    cache = crawler.get_downloader_middleware(HttpCacheMiddleware)
    if cache is not None and isinstance(cache.storage, WarcCacheStorage):
        assert crawler.spider is not None
        cache.storage.open_spider(crawler.spider)  # Scrapy would only log its refusal.
        return cache.storage.replay.take_the_crawl_offline
    if settings.warc is None:
        return None
    require_extra()
    from . import archiver, files

    files.make_ready(settings.warc)
    return partial(archiver.install, folder=settings.warc, file_bytes=settings.file_bytes)


def install(runtime: Runtime, installer: Installer | None) -> None:
    if installer is not None:
        installer(runtime)
