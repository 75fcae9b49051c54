"""The components that Scrapy knows: the scheduler, its downloader middleware, and the add-on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred

from ..frontier.crawl_log import LogEntry
from ..frontier.lease import Lease, Purpose
from ..frontier.outcomes import Ending
from .compat.process import clean_start_up_errors
from .compat.stats import stat_counter
from .config.settings import require_our_scheduler
from .download.consequences import Sequel
from .download.lifecycle import Downloads
from .runtime import OPEN, Runtime

if TYPE_CHECKING:
    from typing_extensions import Self


#: After this many requests in a row, the event loop gets a turn.
BURST = 200
#: The stats that count a request, by where it is kept.
_ENQUEUED = {at: (f"scheduler/enqueued/{at}", "scheduler/enqueued") for at in ("memory", "disk")}
_DEQUEUED = {at: (f"scheduler/dequeued/{at}", "scheduler/dequeued") for at in ("memory", "disk")}


class Scheduler(BaseScheduler):
    """The value for ``SCHEDULER``.

    It hands the engine only requests that may start now, and wakes it when the next is due.
    """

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
            self._runtime = OPEN[self._crawler] = Runtime(self._crawler, spider)
        middleware = self._crawler.get_downloader_middleware(DownloaderMiddleware)
        middleware = middleware or DownloaderMiddleware()
        middleware._downloads = self._runtime.downloads
        self._runtime.internals.place_nearest_downloader(middleware)
        self._is_open = True
        self._frontier = self._runtime.frontier
        self._count_stats = stat_counter(self._crawler)
        return self._runtime.intake.dupefilter.open()

    def close(self, reason: str) -> Deferred[None] | None:
        if not self._is_open:
            return None
        self._is_open = False
        runtime = OPEN.pop(self._crawler)
        runtime.close(reason)
        if not runtime.after_close:
            return runtime.intake.dupefilter.close(reason)
        waited = deferred_from_coro(_await_each(runtime.after_close))
        return waited.addCallback(lambda _: runtime.intake.dupefilter.close(reason))

    def __len__(self) -> int:
        return self._frontier.queued if self._is_open else 0

    def has_pending_requests(self) -> bool:
        return self._is_open and self._runtime.has_work()

    def enqueue_request(self, request: Request) -> bool:
        """Queue the request unless it is dropped. The engine then calls ``next_request``."""
        runtime = self._runtime
        runtime.committer.touch()  # So that the next commit is not skipped as needless.
        if (record := runtime.downloads.enqueue(request, runtime.intake.take)) is not None:
            self._count_stats(_ENQUEUED["disk" if type(record.payload) is bytes else "memory"])
        # A full engine would not ask, and a better host must get ready.
        if self._frontier.is_ranked:
            runtime.driver.sync_soon()
        return record is not None

    def next_request(self) -> Request | None:
        """Return a request that may start now, made again from its stored form if need be.

        With none, the driver sets a timer that wakes the engine when the next is due.
        """
        runtime = self._runtime
        runtime.internals.outside_callbacks()
        while (
            self._burst < BURST
            and runtime.robots.starting < runtime.internals.free_download_places()
            and (lease := self._frontier.next_lease()) is not None
        ):
            self._burst += 1
            runtime.committer.touch()
            if lease.purpose is not Purpose.PAGE:
                runtime.starters[lease.purpose](lease)
            elif isinstance(found := runtime.storage.unpack(lease.record), Request):
                self._count_stats(
                    _DEQUEUED["disk" if type(lease.record.payload) is bytes else "memory"]
                )
                runtime.backpressure.check()
                return runtime.downloads.begin(found, lease).request
            else:
                self._set_aside(lease, found)
        self._burst = 0
        runtime.driver.sync()
        runtime.backpressure.check()
        return None

    def _set_aside(self, lease: Lease, ending: Ending) -> None:
        """Keep a request that cannot be made again from what was stored."""
        runtime, record, entry = self._runtime, lease.record, None
        if runtime.store.keeps_log:
            entry = LogEntry.of_removal(record, ending, runtime.store.date())
        self._frontier.finish(lease, ending, entry)
        runtime.totals.count_set_aside(record)
        runtime.storage.note_set_aside(record, ending)


class DownloaderMiddleware:
    """Starts and ends each fetch. The scheduler adds it, so a project need not list it."""

    #: Set by the scheduler.
    _downloads: Downloads

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with clean_start_up_errors(crawler):
            require_our_scheduler(crawler, "scrapy_visitstate.DownloaderMiddleware")
        return cls()

    async def process_request(self, request: Request) -> Sequel:
        return await self._downloads.pass_gate(request)

    def process_response(self, request: Request, response: Response) -> Sequel | Awaitable[Sequel]:
        return self._downloads.arrived(request, response)

    def process_exception(
        self, request: Request, exception: Exception
    ) -> Sequel | Awaitable[Sequel]:
        return self._downloads.arrived(request, exception)


class Addon:
    """``ADDONS = {"scrapy_visitstate.Addon": 100}`` does what the ``SCHEDULER`` line does."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("SCHEDULER", "scrapy_visitstate.Scheduler", priority="addon")
        # Listed, it stops the crawl with a clear error if the project has another scheduler.
        settings.setdefault_in_component_priority_dict(
            "DOWNLOADER_MIDDLEWARES", DownloaderMiddleware, 999
        )


async def _await_each(waits: list[Callable[[], Awaitable[None]]]) -> None:
    for wait in waits:
        await wait()
