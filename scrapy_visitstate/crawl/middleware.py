"""The downloader middleware: where a download takes its turn, and where its outcome is seen."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .download.lifecycle import Turns
from .runtime import require_our_scheduler

if TYPE_CHECKING:
    from typing_extensions import Self


class DownloaderMiddleware:
    """The scheduler adds this if need be, and puts it nearest the downloader."""

    #: Set by the scheduler.
    _turns: Turns

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        require_our_scheduler(crawler, "scrapy_visitstate.DownloaderMiddleware")
        return cls()

    async def process_request(self, request: Request) -> None:
        await self._turns.take(request)

    def process_response(self, request: Request, response: Response) -> Response:
        self._turns.end(request, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        self._turns.end(request, exception)
