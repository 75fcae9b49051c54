"""Fetches robots.txt as RFC 9309 asks: for its rules, and to probe the network in an outage."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from w3lib.url import safe_url_string

from ...common.logs import get_logger
from ...common.origins import split_origin
from ...exceptions import RequestRefused
from ...frontier.events import SendProbe
from ...frontier.failures.stated import NOTABLE_WAIT
from ...frontier.lease import Lease, Purpose
from ...frontier.records import Record
from ..compat.internals import Internals
from ..config.settings import Config
from ..download.classify import describe
from ..download.download import Download
from ..download.lifecycle import Downloads
from ..download.processors import Withdrawn
from ..loop import EventLoopDriver, answer_of, in_background
from ..meta import HOME
from ..reporting.messages import time_in
from .rules import MAX_BYTES, RobotsRules, pack

logger = get_logger(__name__)

MAX_REDIRECTS = 5
#: A file that says it is larger, or that unpacks to more, counts as a failure.
MAX_DECLARED_BYTES = 64 * 1024 * 1024
PROBE_TIMEOUT = 10.0


class RobotsFetcher:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        driver: EventLoopDriver,
        downloads: Downloads,
        internals: Internals,
        rules: RobotsRules,
        request_of: Callable[[Record], Request | None],
    ) -> None:
        self._crawler = crawler
        self._config = config
        self._driver = driver
        self._downloads = downloads
        self._internals = internals
        self._rules = rules
        self._request_of = request_of
        self._frontier = driver.frontier
        #: By origin, those who wait for a fetch that is under way.
        self._joiners: dict[str, list[Callable[[None], None]]] = {}
        self._received: dict[Request, int] = {}
        self._is_probing = False
        #: How many downloads will take up a place as soon as the event loop turns.
        self.starting = 0
        driver.on(SendProbe, self._send_probe)
        downloads.outbound.robots_fetchers.append(self._fetch_or_join)

    def start(self, lease: Lease) -> None:
        async def fetch() -> None:
            self.starting -= 1
            await self._fetch(lease, expendable=True)

        self.starting += 1
        in_background(fetch())

    async def _fetch_or_join(self, direct: Lease) -> None:
        if (lease := self._frontier.lease_robots(direct)) is None:
            await answer_of(self._joiners.setdefault(direct.origin, []).append)
        else:
            await self._fetch(lease, expendable=False)

    async def _fetch(self, lease: Lease, *, expendable: bool) -> None:
        cause = self._cause(lease) or Request(lease.origin)
        stats = self._crawler.stats
        stats.inc_value("robotstxt/request_count")
        try:
            response = await self._follow_redirects(lease, cause, expendable=expendable)
            stats.inc_value("robotstxt/response_count")
            stats.inc_value(f"robotstxt/response_status_count/{response.status}")
            if lease.decision and lease.decision.serious:
                pass  # The whole site waits, and is asked again.
            elif _says_nothing_of_rules(response):
                self._frontier.robots_failed(lease, f"HTTP {response.status}")
            else:
                await self._adopt(lease, response.body if response.status < 300 else b"", cause)
        except Withdrawn:
            pass
        except Exception as error:
            self._failed(lease, error)
        finally:
            self._frontier.finish(lease)
            self._driver.sync()
            for joiner in self._joiners.pop(lease.origin, ()):
                joiner(None)

    def _cause(self, lease: Lease) -> Request | None:
        """The request whose proxy to take. Retries try each in turn, since one may be at fault."""
        failures, records = self._frontier.robots_routes(lease)
        by_proxy: dict[str | None, Request] = {}
        for request in filter(None, map(self._request_of, records)):
            by_proxy.setdefault(request.meta.get("proxy"), request)
        return list(by_proxy.values())[failures % len(by_proxy)] if by_proxy else None

    async def _follow_redirects(
        self, lease: Lease, cause: Request, *, expendable: bool
    ) -> Response:
        download = partial(self._download, expendable=expendable)
        request = _robots_request(f"{lease.origin}/robots.txt", cause, lease.origin)
        response, last = await download(request, lease)
        for _ in range(MAX_REDIRECTS):
            if (url := _redirect_target(response)) is None:
                break
            request = _robots_request(url, cause, lease.origin)
            request.meta["redirect_urls"] = [*response.meta.get("redirect_urls", ()), response.url]
            hop = await self._downloads.lease_direct(request, Purpose.ROBOTS_REDIRECT, last)
            try:
                response, last = await download(request, hop)
            finally:
                self._frontier.finish(hop)
        return response

    def _failed(self, lease: Lease, error: Exception) -> None:
        # Scrapy ignores a response that unpacks past the size limit, but that is a failure.
        is_too_large = "MaxSize" in type(error.__cause__).__name__
        if is_too_large or not isinstance(error, IgnoreRequest):
            self._crawler.stats.inc_value(f"robotstxt/exception_count/{type(error)}")
        elif not isinstance(error, RequestRefused):
            # A middleware does not want it fetched. As in Scrapy, that allows everything.
            self._frontier.robots_fetched(lease, b"", 0.0)
            return
        if not (lease.decision and lease.decision.serious):
            self._frontier.robots_failed(lease, describe(error))

    async def _adopt(self, lease: Lease, body: bytes, cause: Request) -> None:
        rules = pack(body)
        if hasattr(signals, "robots_parsed"):  # Newer than the oldest Scrapy that we support.
            await self._crawler.signals.send_catch_log_async(
                signals.robots_parsed, robotparser=self._rules.parser(rules), request=cause
            )
        delay = self._rules.crawl_delay(rules, lease.record) if self._config.obey_crawl_delay else 0
        if self._frontier.robots_fetched(lease, rules, delay):
            level = logging.WARNING if delay > NOTABLE_WAIT else logging.INFO
            logger.log(
                level,
                "%s is slowed by its Crawl-delay of %g s, so its next page waits until %s",
                lease.origin,
                delay,
                time_in(delay),
            )

    async def _download(
        self, request: Request, lease: Lease, *, expendable: bool
    ) -> tuple[Response, Download]:
        """Download no more than the start of the body."""
        if self._internals.is_closing and expendable:
            raise Withdrawn("The crawl is closing")
        download = self._downloads.begin(request, lease)
        download.is_expendable = expendable
        if not self._received:  # Every page would pay for these, so they listen only meanwhile.
            self._listen(self._crawler.signals.connect)
        self._received[request] = 0
        try:
            return await self._crawler.engine.download_async(request), download
        finally:
            del self._received[request]
            if not self._received:
                self._listen(self._crawler.signals.disconnect)

    def _listen(self, switch: Callable[[Any, Any], object]) -> None:
        switch(self._bytes_received, signals.bytes_received)
        switch(self._downloaded, signals.response_downloaded)

    def _bytes_received(self, data: bytes, request: Request) -> None:
        if request in self._received:
            self._received[request] += len(data)
            if self._received[request] > MAX_BYTES:
                raise StopDownload(fail=False)

    def _downloaded(self, response: Response, request: Request) -> None:
        if request not in self._received:
            return
        if response.status >= 300:  # The status decides, whether or not the body can be unpacked.
            response.headers.pop(b"Content-Encoding", None)
        # The HTTP cache would answer each retry with the failure, unless it has an older copy.
        if _says_nothing_of_rules(response) and "cached_response" not in request.meta:
            request.meta["dont_cache"] = True

    def _send_probe(self, probe: SendProbe) -> None:
        if not self._is_probing:
            self._is_probing = True
            in_background(self._probe(probe))

    async def _probe(self, probe: SendProbe) -> None:
        proxy, authorization = probe.route or (None, None)
        timeout = min(PROBE_TIMEOUT, self._crawler.settings.getfloat("DOWNLOAD_TIMEOUT"))
        meta = {"proxy": proxy, "dont_cache": True, "download_timeout": timeout, HOME: ()}
        request = _internal_request(f"{probe.queue.origin}/robots.txt", meta, authorization)
        lease = await self._downloads.lease_direct(request, Purpose.NETWORK_PROBE)
        with suppress(Exception):  # The outage guard has seen the outcome.
            await self._download(request, lease, expendable=True)
        self._frontier.finish(lease)
        self._is_probing = False
        self._driver.sync()


def _robots_request(url: str, cause: Request, origin: str) -> Request:
    """Make a request for robots.txt, with the proxy and the ``HOME`` of the one that needs it."""
    meta = {"proxy": cause.meta["proxy"]} if "proxy" in cause.meta else {}
    meta[HOME] = cause.meta.get(HOME, [origin])
    return _internal_request(url, meta, cause.headers.get(b"Proxy-Authorization"))


def _redirect_target(response: Response) -> str | None:
    location = response.headers.get(b"Location")
    if response.status not in (301, 302, 303, 307, 308) or not location:
        return None
    try:
        url = safe_url_string(response.urljoin(safe_url_string(location)))
        _, origin = split_origin(url)
    except ValueError:
        return None
    return url if origin.startswith(("http://", "https://")) else None


def _internal_request(url: str, meta: dict[str, Any], proxy_authorization: bytes | None) -> Request:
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


def _says_nothing_of_rules(response: Response) -> bool:
    """Whether a response to a robots.txt request is a failure. A 407 is the proxy's own."""
    return response.status in (407, 429) or response.status >= 500
