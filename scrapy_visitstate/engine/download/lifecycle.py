"""Follows each request from its lease to the end of its callback, so that no lease leaks."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from ...common.containers import Hook
from ...common.masking import masked
from ...frontier.lease import Lease, Purpose, RetryDecision, Stage
from ...frontier.outcomes import Outcome
from ...frontier.records import ASKED_AGAIN, Record
from ..compat.connections import IdleConnections
from ..compat.internals import Internals, MiddlewareChain, Transfer
from ..config.settings import Config
from ..loop import EventLoopDriver, answer_of, sleep
from ..meta import SLOT_ON_THE_WAY
from ..records import RecordMaker, take_delay
from .checks import Checker
from .classify import Classifier
from .consequences import Consequences, Sequel
from .download import Download, Owner, ending_with_answer, ending_with_error, final_ending
from .judge import Judge
from .outbound import Outbound
from .processors import Chain, Processor, Withdrawn, log_fault
from .retries import Retries

#: Queues a request, given the download that it replaces.
Take = Callable[[Request, Download | None], Record | None]


class Downloads:
    """Has every open ``Download``, and takes each through the numbered steps below, in order.

    Scrapy's own code runs between the steps. Each heading says what calls its methods, which
    ``Internals`` has arranged where Scrapy has no hook. At each step, ``chain`` calls the features.
    After a change to the frontier, ``driver.sync`` acts on its events and sets the timer that wakes
    the engine.
    """

    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        driver: EventLoopDriver,
        internals: Internals,
        maker: RecordMaker,
        classifier: Classifier,
        chain: Chain,
    ) -> None:
        self._crawler = crawler
        self._driver = driver
        self._frontier = driver.frontier
        self._internals = internals
        self._maker = maker
        self._classifier = classifier
        self._chain = chain
        self._retries = Retries(crawler)
        self._connections = IdleConnections(internals, config.max_idle_connections)
        self.outbound = Outbound(crawler, driver, internals, chain)
        self._consequences = Consequences(
            crawler,
            config,
            driver.frontier,
            internals,
            classifier,
            Judge(config, classifier, chain),
            self._retries,
            Checker(crawler, driver, internals, self._fetch_check),
            chain,
        )

        #: A project may download a request again while it is under way. The latest comes last.
        self._open: dict[Request, list[Download]] = {}
        #: The downloads whose successors have yet to arrive.
        self._replaced_by: dict[Request, Download] = {}
        #: By URL, those that have been refused, until their errbacks end.
        self._refused: dict[str, Download] = {}

        #: Called with a need that Scrapy has not met, which only a real download can show.
        self.bypassed: Hook[[str]] = Hook()

        internals.around_middlewares.append(self._through_middlewares)
        internals.around_handlers.append(self._transfer)
        internals.request_done.add(self._done)
        crawler.signals.connect(self._callback_failed, signals.spider_error)
        crawler.signals.connect(self._pipeline_failed, signals.item_error)

    def __iter__(self) -> Iterator[Download]:
        return (download for downloads in self._open.values() for download in downloads)

    def find(self, request: Request | None) -> Download | None:
        downloads = self._open.get(request)  # type: ignore[arg-type]
        return downloads[-1] if downloads else None

    def has_work(self) -> bool:
        """Whether a queued request is being downloaded. The engine misses those that wait."""
        return any(download.is_from_queue and download.is_in_middlewares for download in self)

    # 1. A request arrives. Scheduler.enqueue_request calls this, and ``take`` is Intake.take.

    def enqueue(self, request: Request, take: Take) -> Record | None:
        """Have ``take`` queue any new request, and tell it of the download that this replaces."""
        if (predecessor := self._replaced_by.pop(request, None)) is not None:
            record = take(request, predecessor)
            predecessor.is_successor_queued = record is not None
            return record
        refused = self._refused.get(request.url) if request.dont_filter else None
        if refused is not None and refused.request.body == request.body:
            return self._ask_again(request, refused, take)
        return take(request, None)

    def _ask_again(self, request: Request, refused: Download, take: Take) -> Record | None:
        """An errback has yielded its request. With no wait, that would be refused without end."""
        wait = self._frontier.wait_after_refusal(refused.lease)
        retry = RetryDecision(ASKED_AGAIN, retry=True, wait=wait)
        as_failed = replace(refused, lease=replace(refused.lease, decision=retry), retry=retry)
        record = take(request, as_failed)
        refused.is_taken_over = record is not None
        return record

    # 2. It is handed out. Scheduler.next_request calls this.

    def begin(self, request: Request, lease: Lease) -> Download:
        """Open a download. A request that is already under way is copied, as the engine needs."""
        download = Download.of(request.copy() if request in self._open else request, lease)
        self._open[download.request] = [download]
        return download

    # 3. It enters the downloader middlewares. Internals has this wrap their whole chain.

    async def _through_middlewares(
        self, middlewares: MiddlewareChain, request: Request
    ) -> Response | Request:
        if self._driver.closed:  # As from a spider_closed handler. No turn would ever come.
            return await middlewares(request)
        download = self.find(request)
        if download is None or download.has_entered:
            return await self._download_directly(middlewares, request)
        try:
            return await self._download(middlewares, download)
        finally:
            # A request of the frontier's own, as for robots.txt, has no callback to wait for.
            if not download.is_from_queue and download.fetch is not None:
                self._chain.tell(Processor.finishing, download)

    async def _download(
        self, middlewares: MiddlewareChain, download: Download
    ) -> Response | Request:
        """Run the middlewares, within which steps 4 to 7 happen, and then take step 8."""
        request, store = download.request, self._frontier.store
        download.has_entered = True
        if store.is_shared:
            download.rows = [
                row for rows in self._chain.each(Processor.rows, download) for row in rows
            ]
            if download.rows:
                await answer_of(partial(store.load_rows, download.rows))
        request.meta[SLOT_ON_THE_WAY] = None
        download.is_in_middlewares = True
        self._chain.tell(Processor.sending, download)

        answer: Sequel = None
        try:
            if download.is_from_queue and not download.lease.refusal:
                for waiting in self._chain.each(Processor.hold, download):
                    await _held(download, waiting)
            answer = await self._judged(download, await middlewares(request))
        except Exception as error:
            if (answer := self._second_try(download, error)) is None:
                self._note_error(download, error)
                raise
        finally:
            self._leave_middlewares(download, answer)
        return answer

    # 4. It is checked for refusals. Runtime has made this the first process_request, or put it in
    # the place of RobotsTxtMiddleware's, so that not even the HTTP cache gets past it.

    def check(self, request: Request) -> Awaitable[None] | None:
        download = self.find(request)
        return self.outbound.check(download) if download and download.is_in_middlewares else None

    # 5. It waits for its turn. This is the last process_request, through DownloaderMiddleware.

    async def pass_gate(self, request: Request) -> Sequel:
        if (download := self.find(request)) and not (download.has_entered or self._driver.closed):
            self.bypassed("the downloader to call its middlewares' download_async")
            download.is_withdrawn = True
            return request.replace(dont_filter=True)
        if download and download.is_in_middlewares:
            if (response := self._chain.first(Processor.answer, download)) is not None:
                return response
            await self.outbound.pass_gate(download)
        return None

    # 6. It goes to the network. Internals has this wrap the download handlers.

    def _transfer(self, handler: Transfer, request: Request) -> Awaitable[Response]:
        if (download := self.find(request)) and download.is_in_middlewares:
            if download.lease.stage is Stage.RESERVED:
                self.bypassed("the downloader to call its middlewares' process_request")
                download.is_withdrawn = True
                raise Withdrawn
            return self.outbound.transfer(download, handler)
        return handler(request)

    # 7. Its response is judged, with its body still packed. This is the first process_response
    # and process_exception, through DownloaderMiddleware.

    def arrived(self, request: Request, answer: Response | Exception) -> Sequel | Awaitable[Sequel]:
        download = self.find(request)
        if download is None or download.lease.stage is not Stage.FETCHING:
            return answer if isinstance(answer, Response) else None  # It was never downloaded.
        if download.fetch is None and isinstance(answer, Response):
            self.bypassed("the downloader to call its handlers' download_request_async")
        return self._consequences.arrived(download, answer)

    # 8. It leaves the middlewares, and its response is judged again, now that it can be read.
    # _download, above, calls these when the chain returns.

    async def _judged(self, download: Download, answer: Response | Request) -> Response | Request:
        if isinstance(answer, Response):
            response = answer
        elif download.has_login and _is_refresh(download, answer):  # Guests may be sent away so.
            response = Response(download.request.url, 302, {"Location": answer.url})
        else:
            return answer
        sequel = self._consequences.unpacked(download, response)
        if sequel is not None and not isinstance(sequel, Response | Request):
            sequel = await sequel
        assert sequel is not None
        return answer if sequel is response else sequel

    def _second_try(self, download: Download, error: Exception) -> Request | None:
        """Return a request to queue in place of raising an error that no middleware has handled."""
        decision = download.lease.decision
        if download.is_withdrawn and download.is_from_queue:
            return download.request.replace(dont_filter=True)
        if decision and decision.retry and self._classifier.is_named(error):
            return self._retries.retry_anyway(download.request, error)
        return None

    def _note_error(self, download: Download, error: Exception) -> None:
        lease = download.lease
        download.ending = ending_with_error(download, error)
        if download.is_from_queue and (lease.refusal or lease.visit.purged):
            self._refused[download.request.url] = download

    def _leave_middlewares(self, download: Download, answer: Sequel) -> None:
        """Give it an ending for now, and have the frontier count a response that has passed."""
        download.is_in_middlewares = False
        download.response = answer if isinstance(answer, Response) else None
        self._replace(download, answer if isinstance(answer, Request) else None)
        if answer is not None:
            download.ending = ending_with_answer(download)
        self._connections.trim()
        self._chain.tell(Processor.left_middlewares, download)
        self._frontier.free_slots(download.lease, answered=download.response is not None)
        self._frontier.confirm(download.lease)
        self._driver.sync()

    def _replace(self, download: Download, successor: Request | None) -> None:
        download.successor = successor
        if successor is not None:
            self._replaced_by[successor] = download
        if (decision := download.lease.decision) is not None:
            download.retry = decision if self._retries.settle(download, decision) else None

    # 9. Scrapy runs its callback, whose links start at step 1. These are for callbacks that fail,
    # or that declare a refusal.

    def declare_refusal(self, response: Response) -> bool:
        """Return whether the page is queued again."""
        download = self.find(response.request)
        if download is None or not download.is_from_queue:
            raise ValueError(masked(f"Only the callback of {response} can declare it a refusal."))
        if download.lease.decision is None and not download.lease.exempt:
            self._replace(download, self._consequences.declared_by_callback(download, response))
            download.ending = ending_with_answer(download)
            if download.successor is not None:
                self._crawler.engine.crawl(download.successor)
            self._driver.sync()
        return download.is_successor_queued

    def _callback_failed(self, response: object, failure: Failure) -> None:
        self._output_failed(Outcome.CALLBACK_ERROR, response, failure)

    def _pipeline_failed(self, response: object, failure: Failure) -> None:
        self._output_failed(Outcome.PIPELINE_ERROR, response, failure)

    def _output_failed(self, outcome: Outcome, response: object, failure: Failure) -> None:
        if not isinstance(response, Response):
            return
        # A middleware may have given the response a request of its own making.
        download = self.find(response.request) or next(
            (d for d in self if d.response is response), None
        )
        if download is not None and download.output_error is None:
            text = f"{type(failure.value).__name__}: {failure.getErrorMessage()}"
            download.output_error = outcome, text

    # 10. It is done. Internals calls this when the engine has handled all the callback's output.

    def _done(self, request: Request) -> None:
        """Settle its ending, let the features write what goes with it, and finish its lease."""
        downloads = self._open.get(request)
        if not downloads or downloads[0].owner in (Owner.DIRECT, Owner.LOGIN):
            return
        download = downloads[0]
        if download.is_from_queue:
            download.ending = final_ending(download)
            self._chain.tell(Processor.done, download)
            if download.is_taken_over and download.ending.kept_in:
                download.ending = download.ending._replace(kept_in=None)
            self._chain.tell(Processor.finishing, download)
            try:
                self._frontier.finish(download.lease, download.ending, download.entry)
            except Exception as error:
                log_fault(self._frontier.finish, download, error)
            if download.successor is not None:
                self._replaced_by.pop(download.successor, None)
            if self._refused.get(request.url) is download:
                del self._refused[request.url]
        self._close(download)

    def _close(self, download: Download) -> None:
        downloads = self._open[download.request]
        downloads.remove(download)
        if not downloads:
            del self._open[download.request]
        if download.rows:
            self._frontier.store.unload_rows(download.rows)

    # Downloads that bypass the queues take steps 3 to 8.

    async def lease_direct(
        self, request: Request, purpose: Purpose = Purpose.PAGE, predecessor: Download | None = None
    ) -> Lease:
        record = self._maker.record(request)
        for method in self._chain.steps[Processor.bypassing]:
            method(record, request, predecessor)
        return await answer_of(partial(self._frontier.lease_direct, record, purpose=purpose))

    async def _download_directly(
        self, middlewares: MiddlewareChain, request: Request
    ) -> Response | Request:
        predecessor = self._replaced_by.pop(request, None)
        if delay := take_delay(
            request, predecessor.retry.wait if predecessor and predecessor.retry else 0.0
        ):
            with self._internals.stepping_aside(request):
                await sleep(delay)
        download = Download.of(request, await self.lease_direct(request, predecessor=predecessor))
        download.is_expendable = download.owner is Owner.LOGIN
        self._open.setdefault(request, []).append(download)
        try:
            return await self._download(middlewares, download)
        finally:
            self._chain.tell(Processor.finishing, download)
            self._close(download)
            self._frontier.finish(download.lease)

    async def _fetch_check(self, request: Request, lease: Lease) -> None:
        self.begin(request, lease).is_expendable = True
        with suppress(Exception):  # The lease has the outcome.
            await self._crawler.engine.download_async(request)


def _is_refresh(download: Download, successor: Request) -> bool:
    """Whether a page's ``<meta http-equiv="refresh">`` has led to it, which no check has seen."""
    reasons = successor.meta.get("redirect_reasons", [])
    is_new = len(reasons) > len(download.request.meta.get("redirect_reasons", []))
    return is_new and reasons[-1] == "meta refresh"


async def _held(download: Download, waiting: Awaitable[None]) -> None:
    try:
        await waiting
    except Withdrawn:
        download.is_withdrawn = True
        raise
