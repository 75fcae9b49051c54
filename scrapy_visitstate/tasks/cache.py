"""Keeps pages for later tasks, in Scrapy's HTTP cache storage."""

import json
import time
from datetime import datetime
from functools import cached_property
from typing import Any

from scrapy import Request, Spider, signals
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.extensions.httpcache import rfc1123_to_epoch
from scrapy.http import Response
from scrapy.responsetypes import responsetypes
from scrapy.utils.misc import load_object

from ..common.logs import get_logger
from ..features.links.page_links import PageLinks
from .entry import Anchors
from .limits import TRUNCATED
from .task import PageVisit, Task

logger = get_logger(__name__)

#: Not every storage tells how old a copy is.
_FETCHED_AT = b"X-Visitstate-Fetched-At"
NO_SOURCE = "no_source"


def keeps_source(task: Task) -> bool:
    return task.use_cache if task.keep_source is None else task.keep_source


def keeps_outline(task: Task) -> bool:
    return task.use_cache and not keeps_source(task)


class PageCache:
    """Stores and finds whole pages, and outlines of pages.

    An *outline* is a copy without its source: the status, headers, links and digest. It is stored
    under a URL of its own, so that nothing else takes it for the page.
    """

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._crawler = spider.crawler
        self._ignored = set(map(int, spider.settings.getlist("HTTPCACHE_IGNORE_HTTP_CODES")))
        self._own_storage: Any = None
        self._crawler.signals.connect(self._close, signals.spider_closed)

    def find(self, visit: PageVisit) -> Response | None:
        task, request = visit.record.task, visit.request
        try:
            response = self._retrieve(task, request)
            if response is None and keeps_outline(task):
                outline = self._retrieve(task, _outline_request(request))
                response = outline and _from_outline(outline, visit)
        except Exception as error:  # What a storage raises is up to it.
            logger.warning("The cached copy of %s cannot be read: %r", request, error)
            return None
        if response is not None:
            response.flags.append("cached")
        return response

    def keep(self, request: Request, response: Response) -> None:
        status = response.status
        is_passing = status >= 500 or status in (304, 407, 408, 429)
        if is_passing or status in self._ignored or {"cached", TRUNCATED} & set(response.flags):
            return
        copy = response.replace(headers=response.headers.copy())
        copy.headers[_FETCHED_AT] = repr(time.time())
        try:
            self._storage.store_response(self._spider, request, copy)
        except Exception as error:
            logger.warning("%s cannot be cached: %r", request, error)

    def keep_outline(self, visit: PageVisit, response: Response) -> None:
        headers = response.headers.copy()
        headers.pop(b"Content-Encoding", None)
        body = json.dumps([visit.links, visit.digest, *(visit.anchors or ())]).encode()
        outline = Response(response.url, response.status, headers, body, response.flags)
        self.keep(_outline_request(visit.request), outline)

    def _retrieve(self, task: Task, request: Request) -> Response | None:
        response: Response | None = self._storage.retrieve_response(self._spider, request)
        if response is None or response.status >= 500:
            return None
        [stamp] = response.headers.pop(_FETCHED_AT, None) or [None]
        fetched = stamp or request.meta.pop("cache_timestamp", None)
        fetched = float(fetched or rfc1123_to_epoch(response.headers.get(b"Date")) or 0)
        limit = task.refetch_before
        return None if isinstance(limit, datetime) and fetched < limit.timestamp() else response

    @cached_property
    def _storage(self) -> Any:
        if (middleware := self._crawler.get_downloader_middleware(HttpCacheMiddleware)) is not None:
            return middleware.storage  # Some storages cannot be opened twice.
        settings = self._crawler.settings
        storage = load_object(settings["HTTPCACHE_STORAGE"])(settings)
        storage.open_spider(self._spider)
        self._own_storage = storage
        return storage

    def _close(self) -> None:
        if self._own_storage is not None:
            self._own_storage.close_spider(self._spider)


def _outline_request(request: Request) -> Request:
    return request.replace(url=f"outline+{request.url}")


def _from_outline(outline: Response, visit: PageVisit) -> Response:
    links, visit.digest, *anchors = json.loads(outline.body)
    visit.anchors = Anchors(*anchors) if anchors else None
    visit.links = links and PageLinks(*links)
    url = visit.request.url
    cls = responsetypes.from_args(headers=outline.headers, url=url)
    return cls(url, status=outline.status, headers=outline.headers, flags=[NO_SOURCE])
