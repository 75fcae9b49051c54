"""The scheduler: Scrapy's way in to the frontier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred

from ..features.private_hosts.guard import forget_source
from ..frontier.lease import Purpose
from .compat.process import clean_start_up_errors
from .compat.stats import stat_counter
from .middleware import DownloaderMiddleware
from .runtime import OPEN, build

if TYPE_CHECKING:
    from typing_extensions import Self


#: After this many requests in a row, the event loop gets a turn.
BURST = 200
#: For a request in memory, and for one on disk.
_ENQUEUED, _DEQUEUED = (
    [(f"scheduler/{what}/{place}", f"scheduler/{what}") for place in ("memory", "disk")]
    for what in ("enqueued", "dequeued")
)


class Scheduler(BaseScheduler):
    """Hands the engine only requests that may start now, and wakes it when the next is due."""

    #: Scrapy makes ``issubclass`` true of anything that looks like a scheduler.
    _is_visitstate = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._is_open = False
        self._burst = 0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open(self, spider: Spider) -> Deferred[None] | None:
        with clean_start_up_errors(self._crawler):
            self._runtime = OPEN[self._crawler] = build(self._crawler, spider)
        self._is_open = True
        self._frontier = self._runtime.driver.frontier
        self._count_stats = stat_counter(self._crawler)
        return self._runtime.intake.dupefilter.open()

    def close(self, reason: str) -> Deferred[None] | None:
        if not self._is_open:
            return None
        self._is_open = False
        runtime = OPEN.pop(self._crawler)
        runtime.close(reason)
        if runtime.worker is None:
            return runtime.intake.dupefilter.close(reason)
        committed = deferred_from_coro(runtime.worker.wait_for_last_commit())
        return committed.addCallback(lambda _: runtime.intake.dupefilter.close(reason))

    def __len__(self) -> int:
        return self._frontier.queued if self._is_open else 0

    def has_pending_requests(self) -> bool:
        return self._is_open and self._runtime.has_work()

    def enqueue_request(self, request: Request) -> bool:
        runtime = self._runtime
        runtime.committer.touch()
        if (record := runtime.downloads.enqueue(request, runtime.intake.take)) is not None:
            self._count_stats(_ENQUEUED[type(record.payload) is bytes])
        # A full engine would not ask, and a better host must get ready.
        if self._frontier.is_ranked:
            runtime.driver.sync_soon()
        return record is not None

    def next_request(self) -> Request | None:
        runtime = self._runtime
        forget_source()
        while (
            self._burst < BURST
            and runtime.robots.starting < runtime.internals.free_download_places()
            and (lease := self._frontier.next_lease()) is not None
        ):
            self._burst += 1
            runtime.committer.touch()
            if lease.purpose is Purpose.ROBOTS:
                runtime.robots.start(lease)
            elif lease.purpose is Purpose.LOGIN:
                runtime.downloads.sessions.start(lease)
            elif isinstance(found := runtime.storage.unpack(lease.record), Request):
                self._count_stats(_DEQUEUED[type(lease.record.payload) is bytes])
                runtime.backpressure.check()
                return runtime.downloads.expect(found, lease)
            else:
                self._frontier.finish(lease, found, runtime.log.set_aside(lease.record, found))
                runtime.storage.note_set_aside(lease.record, found)
        self._burst = 0
        runtime.driver.sync()
        runtime.backpressure.check()
        return None


class Addon:
    """``ADDONS = {"scrapy_visitstate.Addon": 100}`` does what the ``SCHEDULER`` line does."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("SCHEDULER", "scrapy_visitstate.Scheduler", priority="addon")
        # Listed, it stops the crawl with a clear error if the project has another scheduler.
        settings.setdefault_in_component_priority_dict(
            "DOWNLOADER_MIDDLEWARES", DownloaderMiddleware, 999
        )
