"""Follows each request from its lease to the end of its callback, so that no lease leaks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import InitVar, dataclass
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred

from ...core.events import GateOpened, LimitsChanged, Purged
from ...core.lease import Lease, Purpose, Stage
from ...core.origins import slot_key
from ...core.records import Ending, Fate, Record
from ...stores.errors import StoreFailed
from ..compat.connections import IdleConnections
from ..compat.internals import Internals, MiddlewareChain, Transfer
from ..config.settings import Config
from ..loop import EventLoopDriver, answer_of, sleep
from ..records import SLOT_ON_THE_WAY, RecordMaker, take_delay
from .bans import BanChecker
from .classify import Classifier, describe, exception_for, fate_of
from .crawl_log import CrawlLog
from .observers import DownloadObserver, DownloadReport
from .outcomes import Outcomes, Sequel
from .retries import Retries
from .sessions import Sessions
from .state import Download, Fetch

logger = logging.getLogger(__name__)


class Withdrawn(IgnoreRequest):
    """A download is not made: the crawl closes, or it is another worker's. No errback sees this."""


@dataclass(eq=False, repr=False)
class DownloadLifecycle:
    """The only owner of a download. Its steps are the methods below, in order."""

    _crawler: Crawler
    config: InitVar[Config]
    _driver: EventLoopDriver
    _internals: Internals
    _maker: RecordMaker
    _classifier: Classifier
    _log: CrawlLog
    sessions: Sessions

    def __post_init__(self, config: Config) -> None:
        self._frontier = self._driver.frontier
        self._retries = Retries(self._crawler)
        bans = BanChecker(self._crawler, self._driver, self._internals, self.fetch_own)
        parts = self._frontier, self._internals, self._classifier, self._retries, bans
        self._outcomes = Outcomes(self._crawler, config, *parts, self.sessions)
        self._connections = IdleConnections(self._internals, config.max_idle_connections)
        self._on_asyncio = is_asyncio_available()
        self._expected: dict[Request, Download] = {}
        #: Those that are in the downloader middlewares, or beyond them.
        self._in_chain: dict[Request, Download] = {}
        self._by_successor: dict[Request, Download] = {}
        self._at_gate: dict[Lease, tuple[Download, Callable[[bool], None]]] = {}
        self.observers: list[DownloadObserver] = []
        #: Each may refuse a queued request that has been handed out, or put another in its place.
        self.screens: list[Callable[[DownloadReport], Request | Fate | None]] = []
        #: Each is awaited when a download that bypasses the queues needs robots.txt.
        self.robots_fetchers: list[Callable[[Lease], Awaitable[None]]] = []
        self._internals.around_middlewares.append(self._download)
        self._internals.around_handlers.append(self._transfer)
        self._internals.request_done.add(self._done)
        self._internals.closing.add(self._dismiss_expendable)
        self._driver.on(GateOpened, lambda event: self._resume(event.lease, go=True))
        self._driver.on(LimitsChanged, lambda change: self._internals.set_slot_limits(*change))
        # Later, so that no download ends in the middle of what caused the purge.
        self._driver.on(Purged, lambda event: call_later(0, self._cut_off_purged, event.origin))

    def expect(self, request: Request, lease: Lease, *, expendable: bool = False) -> Request:
        """Return the request to give the engine for this lease."""
        if request in self._expected:  # The engine cannot have one object under way twice.
            request = request.copy()
        self._expected[request] = Download(request, lease, expendable)
        return request

    async def lease_direct(self, request: Request, purpose: Purpose = Purpose.PAGE) -> Lease:
        """Get a lease for a request that does not come through the queues."""
        record = self._maker.record(request)
        return await answer_of(partial(self._frontier.lease_direct, record, purpose=purpose))

    async def fetch_own(self, request: Request, purpose: Purpose) -> Lease:
        """Make a download of which only the outcome matters. The lease has that."""
        lease = await self.lease_direct(request, purpose)
        with suppress(Exception):
            await self._crawler.engine.download_async(self.expect(request, lease, expendable=True))
        self._frontier.finish(lease)
        self._driver.sync()
        return lease

    def has_work(self) -> bool:
        """The engine does not see a download that has stepped aside."""
        return any(download.lease.is_queued for download in self._in_chain.values())

    def report_of(self, request: Request) -> DownloadReport | None:
        return self._expected[request].report() if request in self._expected else None

    async def _download(self, chain: MiddlewareChain, request: Request) -> Response | Request:
        if self._driver.closed:  # As from a spider_closed handler. No turn would ever come.
            return await chain(request)
        download = self._expected.get(request)
        if download is not None and not download.has_entered:
            try:
                return await self._run_chain(chain, download)
            finally:
                if not download.lease.is_queued and download.fetch is not None:
                    self._log.note_unqueued(download)
        parent = self._by_successor.pop(request, None)
        if delay := take_delay(request, parent.retry_wait if parent else 0.0):
            with self._internals.stepping_aside(request):
                await sleep(delay)
        download = Download(request, await self.lease_direct(request))
        try:
            return await self._run_chain(chain, download)
        finally:
            self._log.note_unqueued(download)
            self._frontier.store.unload_notes(download.notes)
            self._frontier.finish(download.lease)

    async def _run_chain(self, chain: MiddlewareChain, download: Download) -> Response | Request:
        request, lease, store = download.request, download.lease, self._frontier.store
        download.has_entered = True
        if store.is_shared:
            download.notes = [key for keys in self._tell("notes", download) for key in keys]
            if download.notes:
                await answer_of(partial(store.load_notes, download.notes))
        request.meta[SLOT_ON_THE_WAY] = None
        self._in_chain[request] = download
        self._tell("sending", download)
        result: Response | Request | None = None
        try:
            result = self._outcomes.left_chain(download, await chain(request))
        except Exception as error:
            if download.is_withdrawn and lease.is_queued:
                result = request.replace(dont_filter=True)
            elif lease.decision and lease.decision.retry and self._classifier.is_named(error):
                result = self._retries.retry_anyway(request, error)
            if result is None:
                download.fate = lease.refusal or fate_of(error, download.report().failures)
                raise
        finally:
            self._leave_chain(download, result)
        if isinstance(result, Request) or lease.decision is not None:
            download.fate = fate_of(result, download.report().failures)
        else:
            download.fate = Fate(Ending.FETCHED, str(result.status))
        return result

    def check(self, request: Request) -> Awaitable[None] | Request | None:
        """The ``process_request`` that comes first, so that not even the cache gets past it."""
        if (download := self._in_chain.get(request)) is None:
            return None  # The frontier has closed.
        self._raise_if_stopped(download)
        for screen in self.screens if download.lease.is_queued else ():
            if (verdict := screen(download.report())) is not None:
                self._frontier.uncount(download.lease)
                if isinstance(verdict, Request):
                    download.is_withdrawn = True
                    return verdict
                download.lease.refusal = verdict
                self._raise_if_stopped(download)
        is_direct = download.lease.is_direct and download.lease.purpose is Purpose.PAGE
        return self._check_direct(download) if is_direct else None

    async def _check_direct(self, download: Download) -> None:
        while not self._frontier.check_direct(download.lease):
            with self._internals.stepping_aside(download.request):
                for fetch in self.robots_fetchers:
                    await fetch(download.lease)
        self._raise_if_stopped(download)

    async def pass_gate(self, request: Request) -> None:
        """The ``process_request`` that comes last. It returns when the download may start."""
        if (download := self._in_chain.get(request)) is None:
            return
        lease, meta = download.lease, request.meta
        if meta.get("proxy"):
            lease.route = meta["proxy"], request.headers.get(b"Proxy-Authorization")
        if meta.get("download_slot") is None:
            meta["download_slot"] = lease.record.queue.host
        slot = slot_key(meta["download_slot"])
        if slot != lease.record.queue.slot:
            meta[SLOT_ON_THE_WAY] = meta["download_slot"]
        if slot == lease.slot:
            self._frontier.adapt(lease, *self._internals.slot_limits(meta["download_slot"]))
        if not self._frontier.try_start(lease, slot):
            await self._wait_at_gate(download)
        self._driver.sync()
        self._raise_if_stopped(download)
        self._internals.open_slot(request, *lease.slot_limits)

    async def _wait_at_gate(self, download: Download) -> None:
        def wait(then: Callable[[bool], None]) -> None:
            self._at_gate[download.lease] = download, then
            self._driver.sync()

        stays = download.lease.crowds_a_slot
        with nullcontext() if stays else self._internals.stepping_aside(download.request):
            if not await answer_of(wait):
                raise Withdrawn("The crawl is closing")

    async def _transfer(self, transfer: Transfer, request: Request) -> Response:
        download = self._in_chain.get(request)
        if download is None:
            return await transfer(request)
        # It may have waited since it was handed out, so the claim is checked at the last moment.
        if download.needs_claim and not self._frontier.may_fetch(download.lease):
            download.is_withdrawn = True
            self._raise_if_stopped(download)
        work: Awaitable[Response] = transfer(request)
        if self._on_asyncio and (task := asyncio.current_task()) is not None:
            download.cancel = task.cancel
        else:
            work = deferred = Deferred.fromCoroutine(_awaited(work))
            download.cancel = deferred.cancel
        address = download.lease.visit.host.address
        try:
            response = await work
        except (Exception, asyncio.CancelledError) as error:
            download.fetch = Fetch(self._frontier.clock(), address, error=describe(error))
            self._raise_if_stopped(download)
            raise
        finally:
            download.cancel = None
        if address is None and response.ip_address and download.lease.route is None:
            address = str(response.ip_address)
        answer = response.status, len(response.body), response.headers
        download.fetch = Fetch(self._frontier.clock(), address, *answer)
        return response

    def fetched(self, request: Request, result: Response | Exception) -> Sequel | Awaitable[Sequel]:
        download = self._in_chain.get(request)
        if download is None or download.lease.stage is not Stage.FETCHING:
            return result if isinstance(result, Response) else None  # It was never downloaded.
        return self._outcomes.fetched(download, result)

    def declare_refusal(self, response: Response) -> bool:
        """For a callback. Return whether the page is queued again."""
        download = self._expected.get(response.request)  # type: ignore[arg-type]
        if download is None or not download.lease.is_queued:
            raise ValueError(f"Only the callback of {response} can declare it a refusal.")
        if download.lease.decision is None and not download.lease.exempt:
            self._follow_with(download, self._outcomes.refuse(download, response))
            download.fate = fate_of(download.successor or response, download.report().failures)
            if download.successor is not None:
                self._crawler.engine.crawl(download.successor)
            self._driver.sync()
        return download.successor_queued

    def _follow_with(self, download: Download, successor: Request | None) -> None:
        download.successor = successor
        if successor is not None:
            self._by_successor[successor] = download
        if (decision := download.lease.decision) is not None:
            download.retry_wait = self._retries.settle(download.request, decision, successor)

    def _leave_chain(self, download: Download, result: Response | Request | None) -> None:
        request, lease = download.request, download.lease
        self._in_chain.pop(request, None)
        self._follow_with(download, result if isinstance(result, Request) else None)
        download.response = result if isinstance(result, Response) else None
        self._connections.trim()
        self._tell("ended", download, result)
        self._frontier.refund(lease, answered=isinstance(result, Response))
        self._driver.sync()

    def enqueue(
        self, request: Request, take: Callable[[Request, DownloadReport | None], Record | None]
    ) -> Record | None:
        """Have ``take`` queue a request, and tell it of the download that this one replaces."""
        if (parent := self._by_successor.pop(request, None)) is None:
            return take(request, None)
        record = take(request, parent.report())
        parent.successor_queued = record is not None
        return record

    def _done(self, request: Request) -> None:
        if (download := self._expected.pop(request, None)) is None:
            return
        if download.lease.is_queued:
            if download.successor is not None:
                self._by_successor.pop(download.successor, None)
            is_taken_over = any(self._tell("done", download))
            self._frontier.finish(
                download.lease, *self._log.settle(download, is_taken_over=is_taken_over)
            )
        self._frontier.store.unload_notes(download.notes)

    def withdraw(self, request: Request) -> None:
        """Note that this worker has lost the request, so that nothing that comes of it counts."""
        self._expected[request].is_withdrawn = True

    def cut_off_claimed(self) -> None:
        """End the transfers that need a claim."""
        for download in list(self._in_chain.values()):
            if download.cancel and download.needs_claim and not download.is_withdrawn:
                download.is_withdrawn = True
                download.cancel()

    def _cut_off_purged(self, origin: str) -> None:
        for download in list(self._in_chain.values()):
            lease = download.lease
            is_spared = lease.exempt or lease.purpose is Purpose.NETWORK_PROBE or lease.refusal
            if download.cancel and lease.origin == origin and lease.purge_fate and not is_spared:
                lease.refusal = lease.purge_fate
                download.cancel()

    def _resume(self, lease: Lease, *, go: bool) -> None:
        if lease in self._at_gate:
            call_later(0, self._at_gate.pop(lease)[1], go)

    def _dismiss_expendable(self) -> None:
        for lease, (download, _) in list(self._at_gate.items()):
            if download.expendable:
                self._frontier.refund(lease)
                self._resume(lease, go=False)

    def _raise_if_stopped(self, download: Download) -> None:
        stats, refusal = self._crawler.stats, download.lease.refusal
        if download.is_withdrawn:
            stats.inc_value("visitstate/withdrawn")
            raise Withdrawn("This worker has no claim on its host")
        if refusal is not None:
            error = exception_for(download.lease.record, refusal)
            stats.inc_value(f"visitstate/refused/{type(error).__name__}")
            if refusal.ending is Ending.FORBIDDEN:
                stats.inc_value("robotstxt/forbidden")
            level = logging.WARNING if refusal.ending is Ending.MALFORMED else logging.DEBUG
            logger.log(
                level, "%s: %s", error, download.request, extra={"spider": self._crawler.spider}
            )
            raise error

    def _tell(self, event: str, download: Download, *arguments: Any) -> list[Any]:
        report, answers = download.report(), []
        for observer in self.observers:
            try:
                answers.append(getattr(observer, event)(report, *arguments))
            except StoreFailed:
                pass  # The worker has given up its claims, so the request will be done again.
            except Exception:
                logger.exception("%s failed on %s", type(observer).__name__, download.request)
        return answers


async def _awaited(work: Awaitable[Response]) -> Response:
    return await work
