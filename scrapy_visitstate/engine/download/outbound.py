"""Takes a download past the frontier's checks and its gate, and out to the network."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import lru_cache

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred

from ... import exceptions
from ...common.logs import get_logger
from ...common.origins import slot_key
from ...frontier.events import GateOpened, LimitsChanged, Purged
from ...frontier.lease import Lease, Purpose
from ...frontier.outcomes import SENT_BACK, Ending, Outcome
from ..compat.internals import Internals, Transfer
from ..loop import EventLoopDriver, answer_of
from ..meta import HOME, SLOT_ON_THE_WAY
from .classify import describe
from .download import Download, Fetch
from .own_requests import without_credentials
from .processors import Chain, Processor, Withdrawn

logger = get_logger(__name__)

_EXCEPTIONS: dict[Outcome, type[exceptions.RequestRefused]] = {
    Outcome.PURGED: exceptions.HostPurged,
    Outcome.FROZEN: exceptions.HostFrozen,
    Outcome.BLOCKED: exceptions.HostBlocked,
    Outcome.OVER_BUDGET: exceptions.BudgetExhausted,
    Outcome.EXCLUDED: exceptions.URLExcluded,
    Outcome.FORBIDDEN: exceptions.ForbiddenByRobots,
    Outcome.ROBOTS_UNREACHABLE: exceptions.RobotsUnreachable,
    Outcome.MALFORMED: exceptions.MalformedURL,
    Outcome.TRAP: exceptions.CrawlerTrap,
    Outcome.GIVEN_UP: exceptions.AskedToWait,
}
_address_text = lru_cache(maxsize=4096)(str)


class Outbound:
    """Its steps are ``check``, ``pass_gate`` and ``transfer``. Each raises if it must not go on."""

    def __init__(
        self, crawler: Crawler, driver: EventLoopDriver, internals: Internals, chain: Chain
    ) -> None:
        self._crawler = crawler
        self._driver = driver
        self._frontier = driver.frontier
        self._internals = internals
        self._chain = chain
        self._on_asyncio = is_asyncio_available()
        #: Those that wait for the gate to open, each with what lets it go on.
        self._waiting: dict[Lease, tuple[Download, Callable[[bool], None]]] = {}
        self._transferring: set[Download] = set()
        #: Each is awaited when a download that bypasses the queues needs robots.txt.
        self.robots_fetchers: list[Callable[[Lease], Awaitable[None]]] = []

        internals.closing.add(self._dismiss_expendable)
        driver.on(GateOpened, lambda event: self._resume(event.lease, go=True))
        driver.on(LimitsChanged, lambda change: internals.set_slot_limits(*change))
        # Later, so that no download ends in the middle of what caused the purge.
        driver.on(Purged, lambda event: call_later(0, self._cut_off_purged, event.origin))

    def check(self, download: Download) -> Awaitable[None] | None:
        """Raise any refusal."""
        self._raise_if_stopped(download)
        if not download.is_from_queue:
            is_a_page = download.lease.purpose is Purpose.PAGE
            return self._check_direct(download) if is_a_page else None
        if (refusal := self._chain.first(Processor.screen, download)) is not None:
            self._frontier.uncount(download.lease)
            self._refuse(download, refusal)
        return None

    async def pass_gate(self, download: Download) -> None:
        """Return when politeness lets the download start."""
        request, lease, meta = download.request, download.lease, download.request.meta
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

    async def transfer(self, download: Download, handler: Transfer) -> Response:
        """Give it to its download handler, in such a way that it can be cut off."""
        request, lease = download.request, download.lease
        # It may have waited since it was handed out, so the claim is checked at the last moment.
        if download.needs_claim and not self._frontier.may_fetch(lease):
            download.is_withdrawn = True
            self._raise_if_stopped(download)
        for last_check in self._chain.each(Processor.connecting, download):
            self._refuse(download, await last_check)

        work = _send_own(handler, request) if HOME in request.meta else handler(request)
        if self._on_asyncio and (task := asyncio.current_task()) is not None:
            download.cancel = task.cancel
        else:
            work = deferred = Deferred.fromCoroutine(_awaited(work))
            download.cancel = deferred.cancel
        address = lease.visit.host.address
        self._transferring.add(download)
        try:
            response = await work
        except (Exception, asyncio.CancelledError) as error:
            download.fetch = Fetch(self._frontier.clock(), address, error=describe(error))
            self._raise_if_stopped(download)
            raise
        finally:
            self._transferring.remove(download)
            download.cancel = None

        peer = None
        if response.ip_address and lease.route is None:
            peer = _address_text(response.ip_address)
            self._refuse(download, self._chain.first(Processor.connected, download, peer))
        now, size = self._frontier.clock(), len(response.body)
        download.fetch = Fetch(
            now, address or peer, response.status, size, response.headers, "", peer
        )
        return response

    def cut_off_claimed(self) -> None:
        """End the transfers that need a claim."""
        for download in list(self._transferring):
            if download.cancel and download.needs_claim and not download.is_withdrawn:
                download.is_withdrawn = True
                download.cancel()

    def _cut_off_purged(self, origin: str) -> None:
        for download in list(self._transferring):
            lease = download.lease
            is_spared = lease.exempt or lease.purpose is Purpose.NETWORK_PROBE or lease.refusal
            if download.cancel and lease.origin == origin and lease.purge_ending and not is_spared:
                lease.refusal = lease.purge_ending
                download.cancel()

    async def _check_direct(self, download: Download) -> None:
        while not self._frontier.check_direct(download.lease):
            with self._internals.stepping_aside(download.request):
                for fetch in self.robots_fetchers:
                    await fetch(download.lease)
        self._raise_if_stopped(download)

    async def _wait_at_gate(self, download: Download) -> None:
        def wait(then: Callable[[bool], None]) -> None:
            self._waiting[download.lease] = download, then
            self._driver.sync()

        if download.is_expendable and self._internals.is_closing:
            raise Withdrawn("The crawl is closing")
        stays = download.lease.crowds_a_slot
        with nullcontext() if stays else self._internals.stepping_aside(download.request):
            if not await answer_of(wait):
                raise Withdrawn("The crawl is closing")

    def _resume(self, lease: Lease, *, go: bool) -> None:
        if lease in self._waiting:
            _, then = self._waiting.pop(lease)
            call_later(0, then, go)

    def _dismiss_expendable(self) -> None:
        for lease, (download, _) in list(self._waiting.items()):
            if download.is_expendable:
                self._frontier.free_slots(lease)
                self._resume(lease, go=False)

    def _refuse(self, download: Download, refusal: Ending | None) -> None:
        if refusal is not None:
            download.lease.refusal = refusal
            self._raise_if_stopped(download)

    def _raise_if_stopped(self, download: Download) -> None:
        stats, refusal = self._crawler.stats, download.lease.refusal
        if refusal is SENT_BACK:
            download.is_withdrawn = True
            raise Withdrawn("It is not to wait in the downloader")
        if download.is_withdrawn:
            stats.inc_value("visitstate/withdrawn")
            raise Withdrawn("This worker has no claim on its host")
        if refusal is not None:
            error = _EXCEPTIONS[refusal.outcome](download.record.queue.origin, refusal.detail)
            stats.inc_value(f"visitstate/refused/{type(error).__name__}")
            if refusal.outcome is Outcome.FORBIDDEN:
                stats.inc_value("robotstxt/forbidden")
            level = logging.WARNING if refusal.outcome is Outcome.MALFORMED else logging.DEBUG
            logger.log(
                level, "%s: %s", error, download.request, extra={"spider": self._crawler.spider}
            )
            raise error


async def _send_own(transfer: Transfer, request: Request) -> Response:
    with without_credentials(request):
        return await transfer(request)


async def _awaited(work: Awaitable[Response]) -> Response:
    return await work
