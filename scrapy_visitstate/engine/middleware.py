"""The downloader middleware, where a download waits for its turn and its result is first seen."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .compat.process import clean_start_up_errors
from .config.settings import require_our_scheduler
from .download.consequences import Sequel
from .download.lifecycle import Downloads

if TYPE_CHECKING:
    from typing_extensions import Self


class DownloaderMiddleware:
    """The scheduler adds this if need be, and puts it nearest the downloader."""

    #: Set by the scheduler.
    _downloads: Downloads

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with clean_start_up_errors(crawler):
            require_our_scheduler(crawler, "scrapy_visitstate.DownloaderMiddleware")
        return cls()

    async def process_request(self, request: Request) -> None:
        await self._downloads.pass_gate(request)

    def process_response(self, request: Request, response: Response) -> Sequel | Awaitable[Sequel]:
        return self._downloads.arrived(request, response)

    def process_exception(
        self, request: Request, exception: Exception
    ) -> Sequel | Awaitable[Sequel]:
        return self._downloads.arrived(request, exception)
