"""Follows each request from its lease to the end of its callback, so that no lease leaks."""

from __future__ import annotations

import logging
from functools import partial
from typing import NoReturn

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ..core.lease import Lease, Purpose
from ..core.records import Ending, Fate, Place
from ..core.text import printable
from ..stores.errors import Unreadable
from .classify import Classifier, describe
from .driver import Driver, answer_of, sleep
from .internals import Chain, Internals
from .records import SLOT_ON_THE_WAY, RecordMaker, take_delay
from .refusals import exception_for
from .retries import Retries
from .storage import Storage
from .tickets import Ticket, Withdrawn
from .watchers import Watcher

logger = logging.getLogger(__name__)


class Downloads:
    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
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
        self._tickets: dict[Request, Ticket] = {}
        self._parents: dict[Request, Ticket] = {}
        #: The requests that are in the downloader middlewares, or beyond them.
        self.in_chain: dict[Request, Ticket] = {}
        self.watchers: list[Watcher] = []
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

    def expect(self, request: Request, lease: Lease) -> Ticket:
        """Note that the request is about to be downloaded on this lease."""
        if request in self._tickets:  # The engine cannot have one object under way twice.
            request = request.copy()
        ticket = self._tickets[request] = Ticket(request, lease)
        return ticket

    def ticket_of(self, request: Request) -> Ticket | None:
        return self._tickets.get(request)

    def parent_of(self, request: Request) -> Ticket | None:
        return self._parents.pop(request, None)

    async def walk_in(self, request: Request, purpose: Purpose = Purpose.PAGE) -> Lease:
        """Get a lease for a request that does not come through the queues."""
        record = self._maker.record(request)
        return await answer_of(partial(self._frontier.walk_in, record, purpose=purpose))

    def refuse(self, ticket: Ticket, refusal: Fate) -> NoReturn:
        ticket.lease.refusal = refusal
        error = exception_for(ticket.lease.record, refusal)
        self._crawler.stats.inc_value(f"visitstate/refused/{type(error).__name__}")
        if refusal.ending is Ending.FORBIDDEN:
            self._crawler.stats.inc_value("robotstxt/forbidden")
        level = logging.WARNING if refusal.ending is Ending.MALFORMED else logging.DEBUG
        logger.log(level, "%s: %s", error, ticket.request, extra={"spider": self._crawler.spider})
        raise error

    def withdraw(self, ticket: Ticket) -> NoReturn:
        ticket.is_withdrawn = True
        self._crawler.stats.inc_value("visitstate/withdrawn")
        raise Withdrawn("This worker has no claim on its host")

    async def _download(self, chain: Chain, request: Request) -> Response | Request:
        if self._driver.closed:  # As from a spider_closed handler. No turn would ever come.
            return await chain(request)
        ticket = self._tickets.get(request)
        if ticket is not None and not ticket.used:
            return await self._run_chain(chain, ticket)
        if delay := take_delay(request):
            with self._internals.stepping_aside(request):
                await sleep(delay)
        ticket = Ticket(request, await self.walk_in(request))
        try:
            return await self._run_chain(chain, ticket)
        finally:
            self._frontier.finish(ticket.lease)

    async def _run_chain(self, chain: Chain, ticket: Ticket) -> Response | Request:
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


def _fate_of_result(ticket: Ticket, result: Response | Request) -> Fate:
    if isinstance(result, Request):
        return Fate(Ending.REPLACED, result.url)
    if ticket.verdict is not None:
        return _given_up(ticket, f"HTTP {result.status}")
    return Fate(Ending.FETCHED, str(result.status))


def _fate_of_error(ticket: Ticket, error: Exception) -> Fate:
    if isinstance(error, IgnoreRequest):
        return Fate(Ending.IGNORED, describe(error))
    return _given_up(ticket, describe(error))


def _given_up(ticket: Ticket, last: str) -> Fate:
    kinds = ", ".join(ticket.failures)
    return Fate(Ending.GIVEN_UP, f"{kinds} ({last})" if kinds else last)
