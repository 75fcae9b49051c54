"""Follows each request from its lease to the end of its callback, so that no lease leaks."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred

from ...core.events import GateOpened, LimitsChanged, Purged
from ...core.lease import Lease, Purpose, Stage
from ...core.records import Ending, Fate, Place
from ...core.text import printable
from ...stores.errors import Unreadable
from ..compat.internals import Internals, MiddlewareChain
from ..loop import EventLoopDriver, answer_of, sleep
from ..persistence.storage import Storage
from ..records import MALFORMED, SLOT_ON_THE_WAY, RecordMaker, take_delay
from .classify import Classifier, describe, exception_for, malformed
from .observers import Download, DownloadObserver, Withdrawn
from .retries import Retries

if TYPE_CHECKING:
    from ..robots.fetcher import RobotsFetcher

logger = logging.getLogger(__name__)


class Downloads:
    def __init__(
        self,
        crawler: Crawler,
        driver: EventLoopDriver,
        internals: Internals,
        maker: RecordMaker,
        classifier: Classifier,
        storage: Storage,
    ) -> None:
        self._crawler = crawler
        self._driver = driver
        self._frontier = driver.frontier
        self._internals = internals
        self._maker = maker
        self._storage = storage
        self._unreadable: set[str] = set()
        self.classifier = classifier
        self.retries = Retries(crawler)
        self._tickets: dict[Request, Download] = {}
        self._parents: dict[Request, Download] = {}
        #: The requests that are in the downloader middlewares, or beyond them.
        self.in_chain: dict[Request, Download] = {}
        self.watchers: list[DownloadObserver] = []
        internals.around_middlewares(self._download)
        internals.on_request_done(self._done)

    def request_for(self, lease: Lease) -> Request | None:
        """The request to give the engine for a lease, or None if it had to be set aside."""
        try:
            return self.expect(self._storage.unpack(lease.record), lease).request
        except Unreadable as error:
            why = printable(str(error), limit=200)
        self._frontier.finish(lease, Fate(Ending.SET_ASIDE, why, Place.NEXT_RUN))
        self._crawler.stats.inc_value("visitstate/set_aside")
        if why not in self._unreadable and len(self._unreadable) < 100:
            self._unreadable.add(why)
            logger.error(
                "The stored request for %s cannot be run: %s. It is set aside, with any others "
                "like it, and is tried again each time the job is resumed.",
                *(lease.record.url, why),
            )
        return None

    def expect(self, request: Request, lease: Lease) -> Download:
        """Note that the request is about to be downloaded on this lease."""
        if request in self._tickets:  # The engine cannot have one object under way twice.
            request = request.copy()
        ticket = self._tickets[request] = Download(request, lease)
        return ticket

    def ticket_of(self, request: Request) -> Download | None:
        return self._tickets.get(request)

    def parent_of(self, request: Request) -> Download | None:
        return self._parents.pop(request, None)

    async def lease_direct(self, request: Request, purpose: Purpose = Purpose.PAGE) -> Lease:
        """Get a lease for a request that does not come through the queues."""
        record = self._maker.record(request)
        return await answer_of(partial(self._frontier.lease_direct, record, purpose=purpose))

    def refuse(self, ticket: Download, refusal: Fate) -> NoReturn:
        ticket.lease.refusal = refusal
        error = exception_for(ticket.lease.record, refusal)
        self._crawler.stats.inc_value(f"visitstate/refused/{type(error).__name__}")
        if refusal.ending is Ending.FORBIDDEN:
            self._crawler.stats.inc_value("robotstxt/forbidden")
        level = logging.WARNING if refusal.ending is Ending.MALFORMED else logging.DEBUG
        logger.log(level, "%s: %s", error, ticket.request, extra={"spider": self._crawler.spider})
        raise error

    def withdraw(self, ticket: Download) -> NoReturn:
        ticket.is_withdrawn = True
        self._crawler.stats.inc_value("visitstate/withdrawn")
        raise Withdrawn("This worker has no claim on its host")

    async def _download(self, chain: MiddlewareChain, request: Request) -> Response | Request:
        if self._driver.closed:  # As from a spider_closed handler. No turn would ever come.
            return await chain(request)
        ticket = self._tickets.get(request)
        if ticket is not None and not ticket.used:
            return await self._run_chain(chain, ticket)
        if delay := take_delay(request):
            with self._internals.stepping_aside(request):
                await sleep(delay)
        ticket = Download(request, await self.lease_direct(request))
        try:
            return await self._run_chain(chain, ticket)
        finally:
            self._frontier.finish(ticket.lease)

    async def _run_chain(self, chain: MiddlewareChain, ticket: Download) -> Response | Request:
        request = ticket.request
        ticket.used = True
        request.meta[SLOT_ON_THE_WAY] = None
        self.in_chain[request] = ticket
        result: Response | Request | None = None
        for watcher in self.watchers:
            watcher.sending(ticket)
        try:
            result = await chain(request)
        except Exception as error:
            if ticket.is_withdrawn and ticket.lease.lane is not None:
                result = request.replace(dont_filter=True)
            elif self.classifier.is_named(error):
                result = self.retries.retry_anyway(ticket, error)
            if result is None:
                ticket.fate = ticket.lease.refusal or _fate_of_error(ticket, error)
                raise
        finally:
            self.in_chain.pop(request, None)
            if isinstance(result, Request):
                ticket.successor = result
            self.retries.settle(ticket)
            for watcher in self.watchers:
                watcher.ended(ticket, result)
            self._frontier.refund(ticket.lease, answered=isinstance(result, Response))
            self._driver.sync()
        ticket.fate = _fate_of_result(ticket, result)
        if isinstance(result, Request) and ticket.lease.lane is not None:
            self._parents[result] = ticket
        return result

    def _done(self, request: Request) -> None:
        ticket = self._tickets.pop(request, None)
        if ticket is None or ticket.lease.lane is None:
            return
        if ticket.successor is not None:
            self._parents.pop(ticket.successor, None)
        for watcher in self.watchers:
            watcher.done(ticket)
        self._frontier.finish(ticket.lease, ticket.fate)


def _fate_of_result(ticket: Download, result: Response | Request) -> Fate:
    if isinstance(result, Request):
        return Fate(Ending.REPLACED, result.url)
    if ticket.decision is not None:
        return _given_up(ticket, f"HTTP {result.status}")
    return Fate(Ending.FETCHED, str(result.status))


def _fate_of_error(ticket: Download, error: Exception) -> Fate:
    if isinstance(error, IgnoreRequest):
        return Fate(Ending.IGNORED, describe(error))
    return _given_up(ticket, describe(error))


def _given_up(ticket: Download, last: str) -> Fate:
    kinds = ", ".join(ticket.failures)
    return Fate(Ending.GIVEN_UP, f"{kinds} ({last})" if kinds else last)


class CrawlClosing(IgnoreRequest):
    """A download that nothing waits for is not made, because the crawl is closing."""


class Turns:
    def __init__(
        self, crawler: Crawler, driver: EventLoopDriver, internals: Internals, downloads: Downloads
    ) -> None:
        self._stats = crawler.stats
        self._driver = driver
        self._frontier = driver.frontier
        self._internals = internals
        self._downloads = downloads
        self._waiting: dict[Lease, tuple[Download, Callable[[bool], None]]] = {}
        driver.on(GateOpened, lambda turn: self._resume(turn.lease, go=True))
        driver.on(LimitsChanged, lambda change: internals.set_slot_limits(*change))
        internals.on_closing(self._dismiss_expendable)

    async def take(self, request: Request) -> None:
        """Return when the download may start."""
        if (ticket := self._downloads.in_chain.get(request)) is None:
            return  # The frontier has closed.
        lease, meta = ticket.lease, request.meta
        queue = lease.record.queue
        if meta.get("proxy"):
            lease.route = meta["proxy"], request.headers.get(b"Proxy-Authorization")
        if meta.get("download_slot") is None:
            meta["download_slot"] = queue.host
        slot = str(meta["download_slot"])
        if slot != queue.slot:
            meta[SLOT_ON_THE_WAY] = meta["download_slot"]
        if lease.limiters and slot == lease.limiters[0].key:
            self._follow_slot(lease, meta["download_slot"])
        if not self._frontier.try_start(lease, slot):
            await self._wait(ticket)
        self._driver.sync()
        if lease.refusal is not None:
            self._downloads.refuse(ticket, lease.refusal)
        limiter = lease.limiters[-1] if lease.limiters else lease.visit.host.limiter
        self._internals.open_slot(request, limiter.delay, limiter.concurrency)

    def end(self, request: Request, result: Response | Exception) -> None:
        ticket = self._downloads.in_chain.get(request)
        if ticket is None or ticket.lease.stage is not Stage.FETCHING:
            return  # It was never downloaded.
        lease, downloads = ticket.lease, self._downloads
        proxied = lease.route is not None
        if isinstance(result, Response):
            outcome = downloads.classifier.response(result, proxied=proxied)
            if self._frontier.policy.keepalive_time and (
                _closes_connection(result) or self._internals.has_closed_connection(request)
            ):
                outcome = outcome._replace(connection_closed=True)
        else:
            outcome = downloads.classifier.exception(result, proxied=proxied)
        self._follow_slot(lease, request.meta.get("download_slot"))
        ticket.decision = self._frontier.fetched(
            lease, outcome, downloads.retries.attempts(request)
        )
        if ticket.decision is not None:
            own_kind = lease.purpose is Purpose.PAGE or ticket.decision.serious
            self._stats.inc_value(
                f"visitstate/failures/{ticket.decision.kind if own_kind else 'robots'}"
            )
            downloads.retries.steer(ticket)

    def _follow_slot(self, lease: Lease, key: object) -> None:
        """Take over what AutoThrottle, or the project, has set on the downloader's slot."""
        limiter = lease.limiters[-1]
        delay = self._internals.slot_delay(key)
        if delay is not None and delay != limiter.delay:
            self._frontier.adapt_delay(lease, delay)
        concurrency = self._internals.slot_concurrency(key)
        if concurrency is not None and concurrency != limiter.concurrency:
            self._frontier.adapt_concurrency(lease, concurrency)

    async def _wait(self, ticket: Download) -> None:
        def wait(then: Callable[[bool], None]) -> None:
            self._waiting[ticket.lease] = ticket, then
            self._driver.sync()

        stays = _crowds_a_slot(ticket.lease)
        with nullcontext() if stays else self._internals.stepping_aside(ticket.request):
            go = await answer_of(wait)
        if not go:
            raise CrawlClosing

    def _resume(self, lease: Lease, *, go: bool) -> None:
        if lease in self._waiting:
            _, then = self._waiting.pop(lease)
            call_later(0, then, go)

    def _dismiss_expendable(self) -> None:
        for lease, (ticket, _) in list(self._waiting.items()):
            if ticket.expendable:
                self._frontier.refund(lease)
                self._resume(lease, go=False)


def _closes_connection(response: Response) -> bool:
    asked = (response.headers.get(b"Connection") or b"").lower()
    return b"close" in asked or (response.protocol == "HTTP/1.0" and b"keep-alive" not in asked)


def _crowds_a_slot(lease: Lease) -> bool:
    """Whether a middleware has moved it to a download slot that many hosts feed.

    The queues cannot plan for that slot. If all who wait for it stepped aside, every host would
    send its requests there, and a closing crawl would have to fetch them all.
    """
    limiters = lease.limiters
    return (
        lease.lane is not None and len(limiters) > 1 and limiters[1].users > limiters[0].concurrency
    )


class Checkpoint:
    def __init__(
        self,
        driver: EventLoopDriver,
        internals: Internals,
        downloads: Downloads,
        robots: RobotsFetcher,
    ) -> None:
        self._frontier = driver.frontier
        self._internals = internals
        self._downloads = downloads
        self._robots = robots

    def process_request(self, request: Request) -> Awaitable[None] | None:
        if (ticket := self._downloads.in_chain.get(request)) is None:
            return None  # The frontier has closed.
        lease = ticket.lease
        if lease.record.queue == MALFORMED:
            lease.refusal = malformed(request.url)
        if lease.refusal is not None:
            self._downloads.refuse(ticket, lease.refusal)
        return self._screen_walk_in(ticket) if ticket.is_walk_in else None

    async def _screen_walk_in(self, ticket: Download) -> None:
        frontier, visit, record = self._frontier, ticket.lease.visit, ticket.lease.record
        while frontier.screen.needs_robots(visit, record, frontier.clock()):
            if frontier.screen.refusal(visit, record, frontier.clock()):
                break
            with self._internals.stepping_aside(ticket.request):
                await self._robots.fetch_or_join(visit, record)
        if refusal := frontier.screen.admit(visit, record, frontier.clock()):
            self._downloads.refuse(ticket, refusal)


#: Raises what a download that has been cut off ends with.
Raiser = Callable[[Download], NoReturn]


class Aborts:
    def __init__(self, driver: EventLoopDriver, internals: Internals, downloads: Downloads) -> None:
        self._downloads = downloads
        self._on_asyncio = is_asyncio_available()
        self._cancellers: dict[Download, Callable[[], object]] = {}
        self._endings: dict[Download, Raiser] = {}
        internals.around_handlers(self._download)
        # Later, so that no download ends in the middle of what caused the purge.
        driver.on(Purged, lambda event: call_later(0, self._abort, event.origin))

    def cut_off(self, is_chosen: Callable[[Download], bool], ending: Raiser) -> None:
        for ticket in list(self._cancellers):
            if ticket in self._cancellers and is_chosen(ticket):
                self._endings[ticket] = ending
                self._cancellers.pop(ticket)()

    async def _download(
        self, download: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        ticket = self._downloads.in_chain.get(request)
        if ticket is None or ticket.lease.exempt or ticket.lease.purpose is Purpose.NETWORK_PROBE:
            return await download(request)
        work: Awaitable[Response] = download(request)
        if self._on_asyncio:
            task = asyncio.current_task()
            assert task is not None
            self._cancellers[ticket] = task.cancel
        else:
            work = deferred = Deferred.fromCoroutine(_awaited(work))
            self._cancellers[ticket] = deferred.cancel
        try:
            return await work
        except (Exception, asyncio.CancelledError):
            if ticket not in self._endings:
                raise
            self._endings[ticket](ticket)
        finally:
            self._endings.pop(ticket, None)
            self._cancellers.pop(ticket, None)

    def _abort(self, origin: str) -> None:
        self.cut_off(
            lambda ticket: ticket.lease.visit.origin == origin and ticket.lease.visit.purged,
            lambda ticket: self._downloads.refuse(ticket, ticket.lease.visit.purge_fate()),
        )


async def _awaited(work: Awaitable[Response]) -> Response:
    return await work
