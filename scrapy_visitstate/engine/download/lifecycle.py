"""Follows each request from its lease to the end of its callback, so that no lease leaks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import InitVar, dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred

from ...common.logs import get_logger
from ...common.masking import masked
from ...common.origins import slot_key
from ...features.crawl_log.entries import CrawlLog
from ...features.private_hosts.guard import PrivateHosts
from ...frontier.crawl_log import for_log
from ...frontier.events import GateOpened, LimitsChanged, Purged
from ...frontier.lease import Lease, Purpose, RetryDecision, Stage
from ...frontier.outcomes import SENT_BACK, Ending, Outcome
from ...frontier.records import ASKED_AGAIN, Record
from ...stores.errors import StoreFailed
from ..compat.connections import IdleConnections
from ..compat.internals import Internals, MiddlewareChain, Transfer
from ..config.settings import Config
from ..loop import EventLoopDriver, answer_of, sleep
from ..records import HOME, IS_LOGIN, SLOT_ON_THE_WAY, RecordMaker, take_delay
from .checks import Checker
from .classify import Classifier, describe, ending_of, exception_for
from .download import Download, Fetch
from .observers import DownloadObserver, DownloadReport
from .outcomes import Outcomes, Sequel
from .own_requests import without_credentials
from .retries import Retries
from .sessions import Sessions

logger = get_logger(__name__)


_address_text = lru_cache(maxsize=4096)(str)
T = TypeVar("T")
#: Queues a request, given the download that it replaces.
Take = Callable[[Request, DownloadReport | None], Record | None]


class Withdrawn(IgnoreRequest):
    """A download is not made now, or not by this worker. No errback sees this."""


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
    _private: PrivateHosts

    def __post_init__(self, config: Config) -> None:
        self._frontier = self._driver.frontier
        self._retries = Retries(self._crawler)
        checker = Checker(self._crawler, self._driver, self._internals, self._fetch_check)
        parts = self._frontier, self._internals, self._classifier, self._retries, checker
        self._outcomes = Outcomes(self._crawler, config, *parts, self.sessions)
        self._connections = IdleConnections(self._internals, config.max_idle_connections)
        self._on_asyncio = is_asyncio_available()
        self._expected: dict[Request, Download] = {}
        #: Those that are in the downloader middlewares, or beyond them.
        self._in_chain: dict[Request, Download] = {}
        self._by_successor: dict[Request, Download] = {}
        #: By URL, those that have been refused, until their errbacks end.
        self._refused: dict[str, Download] = {}
        self._at_gate: dict[Lease, tuple[Download, Callable[[bool], None]]] = {}
        self.observers: list[DownloadObserver] = []
        #: Each may refuse a queued request that has been handed out, or put another in its place.
        self.screens: list[Callable[[DownloadReport], Request | Ending | None]] = []
        #: Each may give something that a queued request must wait for, before any middleware.
        #: That raises ``Withdrawn`` to send the request back to its queue.
        self.holds: list[Callable[[DownloadReport], Awaitable[None] | None]] = []
        #: Each is awaited when a download that bypasses the queues needs robots.txt.
        self.robots_fetchers: list[Callable[[Lease], Awaitable[None]]] = []
        self._internals.around_middlewares.append(self._download)
        self._internals.around_handlers.append(self._transfer)
        self._internals.around_scraping(self._scrape)
        self._internals.request_done.add(self._done)
        self._internals.closing.add(self._dismiss_expendable)
        self._driver.on(GateOpened, lambda event: self._resume(event.lease, go=True))
        self._driver.on(LimitsChanged, lambda change: self._internals.set_slot_limits(*change))
        # Later, so that no download ends in the middle of what caused the purge.
        self._driver.on(Purged, lambda event: call_later(0, self._cut_off_purged, event.origin))

    def expect(self, request: Request, lease: Lease) -> Request:
        """Return the request to give the engine for this lease."""
        if request in self._expected:  # The engine cannot have one object under way twice.
            request = request.copy()
        self._expected[request] = Download(request, lease)
        return request

    def expect_own(self, request: Request, lease: Lease, *, expendable: bool) -> Download:
        """For a request of the frontier's own, which is new."""
        download = self._expected[request] = Download(request, lease, expendable)
        return download

    async def lease_direct(
        self, request: Request, purpose: Purpose = Purpose.PAGE, after: DownloadReport | None = None
    ) -> Lease:
        """Get a lease for a request that does not come through the queues."""
        record = self._maker.record(request)
        self._private.mark_direct(record, request, after)
        return await answer_of(partial(self._frontier.lease_direct, record, purpose=purpose))

    async def _fetch_check(self, request: Request, lease: Lease) -> None:
        self.expect_own(request, lease, expendable=True)
        with suppress(Exception):  # The lease has the outcome.
            await self._crawler.engine.download_async(request)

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
        if delay := take_delay(request, parent.retry.wait if parent and parent.retry else 0.0):
            with self._internals.stepping_aside(request):
                await sleep(delay)
        lease = await self.lease_direct(request, after=parent.report() if parent else None)
        download = Download(request, lease, IS_LOGIN in request.meta)
        try:
            return await self._run_chain(chain, download)
        finally:
            self._log.note_unqueued(download)
            self._frontier.store.unload_rows(download.rows)
            self._frontier.finish(download.lease)

    async def _run_chain(self, chain: MiddlewareChain, download: Download) -> Response | Request:
        request, lease, store = download.request, download.lease, self._frontier.store
        download.has_entered = True
        if store.is_shared:
            download.rows = [key for keys in self._tell("rows", download) for key in keys or ()]
            if download.rows:
                await answer_of(partial(store.load_rows, download.rows))
        request.meta[SLOT_ON_THE_WAY] = None
        self._in_chain[request] = download
        self._tell("sending", download)
        result: Response | Request | None = None
        try:
            for hold in self.holds if lease.is_queued and not lease.refusal else ():
                if (waiting := _guarded(hold, download.report())) is not None:
                    await _held(download, waiting)
            left = self._outcomes.left_chain(download, await chain(request))
            result = left if isinstance(left, Response | Request) else await left
            assert result is not None
        except Exception as error:
            if download.is_withdrawn and lease.is_queued:
                result = request.replace(dont_filter=True)
            elif lease.decision and lease.decision.retry and self._classifier.is_named(error):
                result = self._retries.retry_anyway(request, error)
            if result is None:
                download.ending = lease.refusal or ending_of(error, download.report().failures)
                if lease.is_queued and (lease.refusal or lease.visit.purged):
                    self._refused[request.url] = download
                raise
        finally:
            self._leave_chain(download, result)
        if isinstance(result, Request) or lease.decision is not None:
            download.ending = ending_of(result, download.report().failures)
        else:
            download.ending = Ending(Outcome.SUCCEEDED, str(result.status))
        return result

    def check(self, request: Request) -> Awaitable[None] | Request | None:
        """The ``process_request`` that comes first, so that not even the cache gets past it."""
        if (download := self._in_chain.get(request)) is None:
            return None  # The frontier has closed.
        self._raise_if_stopped(download)
        for screen in self.screens if download.lease.is_queued else ():
            if (verdict := _guarded(screen, download.report())) is not None:
                self._frontier.uncount(download.lease)
                if isinstance(verdict, Request):
                    download.is_withdrawn = True
                    return verdict
                self._refuse(download, verdict)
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

        if download.expendable and self._internals.is_closing:
            raise Withdrawn("The crawl is closing")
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
        if download.lease.record.from_public:
            self._refuse(download, await self._private.check_before(download.lease, request))
        work = _send_own(transfer, request) if HOME in request.meta else transfer(request)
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
        peer = None
        if response.ip_address and download.lease.route is None:
            peer = _address_text(response.ip_address)
            self._refuse(download, self._private.check_after(download.lease, request, peer))
        answer = response.status, len(response.body), response.headers
        download.fetch = Fetch(self._frontier.clock(), address or peer, *answer, peer=peer)
        return response

    def _refuse(self, download: Download, refusal: Ending | None) -> None:
        if refusal is not None:
            download.lease.refusal = refusal
            self._raise_if_stopped(download)

    def _scrape(self, request: Request, result: object, work: Awaitable[None]) -> Awaitable[None]:
        return self._private.handle(self.report_of(request), result, work)

    def fetched(self, request: Request, result: Response | Exception) -> Sequel | Awaitable[Sequel]:
        download = self._in_chain.get(request)
        if download is None or download.lease.stage is not Stage.FETCHING:
            return result if isinstance(result, Response) else None  # It was never downloaded.
        return self._outcomes.fetched(download, result)

    def declare_refusal(self, response: Response) -> bool:
        """For a callback. Return whether the page is queued again."""
        download = self._expected.get(response.request)  # type: ignore[arg-type]
        if download is None or not download.lease.is_queued:
            raise ValueError(masked(f"Only the callback of {response} can declare it a refusal."))
        if download.lease.decision is None and not download.lease.exempt:
            self._follow_with(download, self._outcomes.refuse(download, response))
            download.ending = ending_of(download.successor or response, download.report().failures)
            if download.successor is not None:
                self._crawler.engine.crawl(download.successor)
            self._driver.sync()
        return download.successor_queued

    def _follow_with(self, download: Download, successor: Request | None) -> None:
        download.successor = successor
        if successor is not None:
            self._by_successor[successor] = download
        if (decision := download.lease.decision) is not None:
            is_retry = self._retries.settle(download.request, decision, successor)
            download.retry = decision if is_retry else None

    def _leave_chain(self, download: Download, result: Response | Request | None) -> None:
        request, lease = download.request, download.lease
        self._in_chain.pop(request, None)
        self._follow_with(download, result if isinstance(result, Request) else None)
        download.response = result if isinstance(result, Response) else None
        self._connections.trim()
        self._tell("ended", download, result)
        self._frontier.refund(lease, answered=isinstance(result, Response))
        self._frontier.confirm(lease)
        self._driver.sync()

    def enqueue(self, request: Request, take: Take) -> Record | None:
        """Have ``take`` queue a request, and tell it of the download that this one replaces."""
        if (parent := self._by_successor.pop(request, None)) is None:
            refused = self._refused.get(request.url) if request.dont_filter else None
            if refused is not None and refused.request.body == request.body:
                return self._ask_again(request, refused, take)
            return take(request, None)
        record = take(request, parent.report())
        parent.successor_queued = record is not None
        return record

    def _ask_again(self, request: Request, refused: Download, take: Take) -> Record | None:
        """An errback has yielded its request. With no wait, that would be refused without end."""
        wait = self._frontier.wait_after_refusal(refused.lease)
        as_retry = refused.report()._replace(
            failures=(*refused.lease.record.failures[-15:], ASKED_AGAIN),
            retry=RetryDecision(ASKED_AGAIN, retry=True, wait=wait),
        )
        record = take(request, as_retry)
        refused.is_taken_over = record is not None
        return record

    def _done(self, request: Request) -> None:
        if (download := self._expected.pop(request, None)) is None:
            return
        if self._refused.get(request.url) is download:
            del self._refused[request.url]
        if download.lease.is_queued:
            if download.successor is not None:
                self._by_successor.pop(download.successor, None)
            download.is_taken_over |= any(self._tell("done", download))
            try:
                ending, entry = self._log.settle(download)
            except Exception:
                logger.exception("The end of %s could not be logged", request)
                ending, entry = download.ending, None
            _guarded(self._frontier.finish, download.lease, ending, entry)
        self._frontier.store.unload_rows(download.rows)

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
            if download.cancel and lease.origin == origin and lease.purge_ending and not is_spared:
                lease.refusal = lease.purge_ending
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
        if refusal is SENT_BACK:
            download.is_withdrawn = True
            raise Withdrawn("It is not to wait in the downloader")
        if download.is_withdrawn:
            stats.inc_value("visitstate/withdrawn")
            raise Withdrawn("This worker has no claim on its host")
        if refusal is not None:
            error = exception_for(download.lease.record, refusal)
            stats.inc_value(f"visitstate/refused/{type(error).__name__}")
            if refusal.outcome is Outcome.FORBIDDEN:
                stats.inc_value("robotstxt/forbidden")
            level = logging.WARNING if refusal.outcome is Outcome.MALFORMED else logging.DEBUG
            logger.log(
                level, "%s: %s", error, download.request, extra={"spider": self._crawler.spider}
            )
            raise error

    def _tell(self, event: str, download: Download, *arguments: Any) -> list[Any]:
        report = download.report()
        return [_guarded(getattr(each, event), report, *arguments) for each in self.observers]


def _guarded(step: Callable[..., T], subject: DownloadReport | Lease, *arguments: Any) -> T | None:
    """An error of our own must cost neither the page nor the crawl."""
    try:
        return step(subject, *arguments)
    except StoreFailed:
        pass  # The worker has given up its claims, so the request will be done again.
    except Exception:
        logger.exception("%s failed on %s", step.__qualname__, for_log(subject.record.url))
    return None


async def _send_own(transfer: Transfer, request: Request) -> Response:
    with without_credentials(request):
        return await transfer(request)


async def _held(download: Download, waiting: Awaitable[None]) -> None:
    try:
        await waiting
    except Withdrawn:
        download.is_withdrawn = True
        raise


async def _awaited(work: Awaitable[Response]) -> Response:
    return await work
