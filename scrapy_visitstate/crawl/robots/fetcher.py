"""Fetches robots.txt as RFC 9309 asks."""

from __future__ import annotations

import logging
from collections.abc import Callable

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from w3lib.url import safe_url_string

from ...core.hosts.visit_state import VisitState
from ...core.hosts.window import PROBE_CANDIDATES
from ...core.lease import Lease, Purpose
from ...core.origins import split_origin
from ...core.records import Record
from ...exceptions import RequestRefused
from ..config.settings import Config
from ..download.classify import describe
from ..download.internal import InternalRequests, internal_request, says_nothing_of_rules
from ..download.lifecycle import CrawlClosing, Downloads
from ..download.observers import Download, Withdrawn
from ..loop import EventLoopDriver, answer_of
from .rules import RobotsRules, pack

logger = logging.getLogger(__name__)

MAX_REDIRECTS = 5


class RobotsFetcher:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        driver: EventLoopDriver,
        downloads: Downloads,
        errands: InternalRequests,
        rules: RobotsRules,
        request_of: Callable[[Record], Request | None],
    ) -> None:
        self._crawler = crawler
        self._config = config
        self._driver = driver
        self._frontier = driver.frontier
        self._downloads = downloads
        self._errands = errands
        self._rules = rules
        self._request_of = request_of
        self._joiners: dict[VisitState, list[Callable[[None], None]]] = {}

    def start(self, lease: Lease) -> None:
        self._errands.start(self._fetch(lease, expendable=True))

    async def fetch_or_join(self, visit: VisitState, record: Record) -> None:
        """Return after one attempt to fetch the visit state's robots.txt."""
        if visit.fetching_robots:
            await answer_of(self._joiners.setdefault(visit, []).append)
        else:
            await self._fetch(self._frontier.begin_robots(visit, record), expendable=False)

    async def _fetch(self, lease: Lease, *, expendable: bool) -> None:
        url = f"{lease.visit.origin}/robots.txt"
        cause = self._cause(lease) or Request(url)
        ticket = self._downloads.expect(_robots_request(url, cause), lease)
        ticket.expendable = expendable
        stats = self._crawler.stats
        stats.inc_value("robotstxt/request_count")
        try:
            response = await self._follow_redirects(ticket, cause)
            stats.inc_value("robotstxt/response_count")
            stats.inc_value(f"robotstxt/response_status_count/{response.status}")
            if says_nothing_of_rules(response):
                self._frontier.robots_failed(lease, f"HTTP {response.status}")
            else:
                await self._adopt(lease, response.body if response.status < 300 else b"", cause)
        except (CrawlClosing, Withdrawn):
            pass
        except Exception as error:
            self._failed(ticket, error)
        finally:
            self._frontier.finish(lease)
            self._driver.sync()
            for joiner in self._joiners.pop(lease.visit, ()):
                joiner(None)

    def _cause(self, lease: Lease) -> Request | None:
        """The request whose proxy to take. Retries try each in turn, since one may be at fault."""
        failures, lane = lease.visit.robots.failures, lease.visit.lanes.get(lease.record.queue)
        if not (failures and lease.record.proxied and lane):
            return self._request_of(lease.record)
        by_proxy: dict[str | None, Request] = {}
        for record in (lease.record, *lane.window()[:PROBE_CANDIDATES]):
            if (request := self._request_of(record)) is not None:
                by_proxy.setdefault(request.meta.get("proxy"), request)
        return list(by_proxy.values())[failures % len(by_proxy)] if by_proxy else None

    async def _follow_redirects(self, first: Download, cause: Request) -> Response:
        response = await self._errands.download(first)
        for _ in range(MAX_REDIRECTS):
            if (url := _redirect_target(response)) is None:
                break
            request = _robots_request(url, cause)
            hop = await self._downloads.lease_direct(request, Purpose.ROBOTS_REDIRECT)
            ticket = self._downloads.expect(request, hop)
            ticket.expendable = first.expendable
            try:
                response = await self._errands.download(ticket)
            finally:
                self._frontier.finish(hop)
        return response

    def _failed(self, ticket: Download, error: Exception) -> None:
        if not isinstance(error, IgnoreRequest):
            self._crawler.stats.inc_value(f"robotstxt/exception_count/{type(error)}")
        elif not isinstance(error, RequestRefused):
            # A middleware does not want it fetched. As in Scrapy, that allows everything.
            self._frontier.robots_fetched(ticket.lease, b"", 0.0)
            return
        if ticket.lease.refusal is None and not (ticket.decision and ticket.decision.serious):
            self._frontier.robots_failed(ticket.lease, describe(error))

    async def _adopt(self, lease: Lease, body: bytes, cause: Request) -> None:
        rules = pack(body)
        if hasattr(signals, "robots_parsed"):  # Newer than the oldest Scrapy that we support.
            await self._crawler.signals.send_catch_log_async(
                signals.robots_parsed, robotparser=self._rules.parser(rules), request=cause
            )
        delay = self._rules.crawl_delay(rules, lease.record) if self._config.obey_crawl_delay else 0
        if delay != lease.visit.robots.crawl_delay:
            self._log_crawl_delay(lease, delay)
        self._frontier.robots_fetched(lease, rules, delay)

    def _log_crawl_delay(self, lease: Lease, delay: float) -> None:
        origin, limiter, cap = lease.visit.origin, lease.limiters[0], self._config.max_rest
        if delay > cap:
            logger.warning(
                "%s asks for a Crawl-delay of %g s; it gets VISITSTATE_MAX_REST, which is %g s",
                *(origin, delay, cap),
            )
        elif delay > max(limiter.delay, limiter.limits.rest):
            logger.info("%s is slowed by its Crawl-delay of %g s", origin, delay)


def _robots_request(url: str, cause: Request) -> Request:
    """It takes the same proxy as the request that needs it."""
    meta = {"proxy": cause.meta["proxy"]} if "proxy" in cause.meta else {}
    return internal_request(url, meta, cause.headers.get(b"Proxy-Authorization"))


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
