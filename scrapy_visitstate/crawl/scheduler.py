"""The scheduler: Scrapy's way in to the frontier."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from twisted.internet.defer import Deferred

from ..core.lease import Purpose
from ..core.records import Record
from ..exceptions import ConfigurationError
from .builder import Assembly
from .compat.internals import clean_start_up_errors
from .config.settings import Config
from .middleware import DownloaderMiddleware
from .runtime import OPEN

if TYPE_CHECKING:
    from typing_extensions import Self

logger = logging.getLogger(__name__)

#: After this many requests in a row, the event loop gets a turn.
BURST = 200


class Scheduler(BaseScheduler):
    """Hands the engine only requests that may start now, and wakes it when the next is due."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._parts: Assembly
        self._is_open = False
        self._burst = 0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open(self, spider: Spider) -> Deferred[None] | None:
        with clean_start_up_errors(self._crawler):
            try:
                self._parts = Assembly(self._crawler, spider, Config.read(self._crawler.settings))
            except ConfigurationError as error:
                # Scrapy shows it only at the foot of a traceback, if at all.
                logger.critical("The crawl cannot start. %s", error)
                raise
        self._is_open = True
        self._inc_stat = self._crawler.stats.inc_value  # Looking it up costs as much as a call.
        OPEN[self._crawler] = self._parts
        return self._parts.intake.dupefilter.open()

    def close(self, reason: str) -> Deferred[None] | None:
        if not self._is_open:
            return None
        self._is_open = False
        del OPEN[self._crawler]
        self._parts.close(reason)
        return self._parts.intake.dupefilter.close(reason)

    def __len__(self) -> int:
        return self._parts.frontier.queued if self._is_open else 0

    def has_pending_requests(self) -> bool:
        return self._is_open and self._parts.has_work()

    def enqueue_request(self, request: Request) -> bool:
        parts = self._parts
        parts.committer.touch()
        record = parts.intake.take(request, parts.downloads.parent_of(request))
        if record is not None:
            self._count("enqueued", record)
        return record is not None

    def next_request(self) -> Request | None:
        parts = self._parts
        while (
            self._burst < BURST and parts.errands.starting < parts.internals.free_download_places()
        ):
            lease = parts.frontier.next_lease()
            if lease is None:
                break
            self._burst += 1
            parts.committer.touch()
            if lease.purpose is Purpose.ROBOTS:
                parts.robots.start(lease)
            elif (request := parts.downloads.request_for(lease)) is not None:
                self._count("dequeued", lease.record)
                parts.room.check()
                return request
        self._burst = 0
        parts.driver.sync()
        parts.room.check()
        return None

    def _count(self, what: str, record: Record) -> None:
        place = "memory" if isinstance(record.payload, Request) else "disk"
        self._inc_stat(f"scheduler/{what}/{place}")
        self._inc_stat(f"scheduler/{what}")


class Addon:
    """``ADDONS = {"scrapy_visitstate.Addon": 100}`` does what the ``SCHEDULER`` line does."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("SCHEDULER", "scrapy_visitstate.Scheduler", priority="addon")
        # Listed, it stops the crawl with a clear error if the project has another scheduler.
        settings.setdefault_in_component_priority_dict(
            "DOWNLOADER_MIDDLEWARES", DownloaderMiddleware, 999
        )
