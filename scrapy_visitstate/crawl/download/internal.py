"""The downloads that the frontier makes for itself: robots.txt files and outage probes."""

from __future__ import annotations

import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.log import failure_to_exc_info
from twisted.python.failure import Failure

from ...core.events import SendProbe
from ...core.lease import Purpose
from ..compat.internals import Internals
from ..loop import EventLoopDriver
from ..robots.rules import MAX_BYTES
from .lifecycle import CrawlClosing, Downloads
from .observers import Download

logger = logging.getLogger(__name__)

#: A file that says it is larger, or that unpacks to more, counts as a failure.
MAX_DECLARED_BYTES = 64 * 1024 * 1024
PROBE_TIMEOUT = 10.0


def internal_request(url: str, meta: dict[str, Any], proxy_authorization: bytes | None) -> Request:
    return Request(
        url,
        callback=NO_CALLBACK,
        priority=1000,
        headers={b"Proxy-Authorization": proxy_authorization} if proxy_authorization else None,
        meta={
            "dont_obey_robotstxt": True,
            "dont_redirect": True,
            "dont_retry": True,
            "allow_offsite": True,
            "download_maxsize": MAX_DECLARED_BYTES,
            "download_warnsize": 0,
            **meta,
        },
    )


def says_nothing_of_rules(response: Response) -> bool:
    """Whether a response to a robots.txt request is a failure. A 407 is the proxy's own."""
    return response.status in (407, 429) or response.status >= 500


class InternalRequests:
    def __init__(
        self, crawler: Crawler, driver: EventLoopDriver, internals: Internals, downloads: Downloads
    ) -> None:
        self._crawler = crawler
        self._driver = driver
        self._downloads = downloads
        self._received: dict[Request, int] = {}
        self._canary_out = False
        self._closing = False
        #: Those that will take up a place in the downloader as soon as the event loop turns.
        self.starting = 0
        crawler.signals.connect(self._bytes_received, signals.bytes_received)
        crawler.signals.connect(self._keep_failure_from_cache, signals.response_downloaded)
        driver.on(SendProbe, self._send_canary)
        internals.on_closing(self._on_closing)

    def start(self, errand: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            self.starting -= 1
            await errand

        self.starting += 1
        deferred_from_coro(run()).addErrback(_log_failure)

    async def download(self, ticket: Download) -> Response:
        """Download no more than the start of the body."""
        if self._closing and ticket.expendable:
            raise CrawlClosing
        self._received[ticket.request] = 0
        try:
            return await self._crawler.engine.download_async(ticket.request)
        finally:
            del self._received[ticket.request]

    def _bytes_received(self, data: bytes, request: Request) -> None:
        if request in self._received:
            self._received[request] += len(data)
            if self._received[request] > MAX_BYTES:
                raise StopDownload(fail=False)

    def _keep_failure_from_cache(self, response: Response, request: Request) -> None:
        """Or the HTTP cache would answer each retry with it, in this crawl and in later ones."""
        has_stale_copy = "cached_response" in request.meta  # The cache may serve that instead.
        if request in self._received and says_nothing_of_rules(response) and not has_stale_copy:
            request.meta["dont_cache"] = True

    def _send_canary(self, canary: SendProbe) -> None:
        if not self._canary_out:
            self._canary_out = True
            self.start(self._fly(canary))

    async def _fly(self, canary: SendProbe) -> None:
        proxy, authorization = canary.route or (None, None)
        timeout = min(PROBE_TIMEOUT, self._crawler.settings.getfloat("DOWNLOAD_TIMEOUT"))
        meta = {"proxy": proxy, "dont_cache": True, "download_timeout": timeout}
        request = internal_request(f"{canary.queue.origin}/robots.txt", meta, authorization)
        lease = await self._downloads.lease_direct(request, Purpose.NETWORK_PROBE)
        ticket = self._downloads.expect(request, lease)
        ticket.expendable = True
        with suppress(Exception):  # The outage guard has seen the outcome.
            await self.download(ticket)
        self._driver.frontier.finish(lease)
        self._canary_out = False
        self._driver.sync()

    def _on_closing(self) -> None:
        self._closing = True


def _log_failure(failure: Failure) -> None:
    logger.error(
        "Error in one of the frontier's own downloads", exc_info=failure_to_exc_info(failure)
    )
