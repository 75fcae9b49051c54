"""Cuts downloads off, such as those of a visit state that has been purged."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred

from ..core.events import Purged
from ..core.lease import Purpose
from .downloads import Downloads
from .driver import Driver
from .internals import Internals
from .tickets import Ticket

#: Raises what a download that has been cut off ends with.
Raiser = Callable[[Ticket], NoReturn]


class Aborts:
    def __init__(self, driver: Driver, internals: Internals, downloads: Downloads) -> None:
        self._downloads = downloads
        self._on_asyncio = is_asyncio_available()
        self._cancellers: dict[Ticket, Callable[[], object]] = {}
        self._endings: dict[Ticket, Raiser] = {}
        internals.around_handlers(self._download)
        # Later, so that no download ends in the middle of what caused the purge.
        driver.on(Purged, lambda event: call_later(0, self._abort, event.origin))

    def cut_off(self, is_chosen: Callable[[Ticket], bool], ending: Raiser) -> None:
        for ticket in list(self._cancellers):
            if ticket in self._cancellers and is_chosen(ticket):
                self._endings[ticket] = ending
                self._cancellers.pop(ticket)()

    async def _download(
        self, download: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        ticket = self._downloads.in_chain.get(request)
        if ticket is None or ticket.lease.exempt or ticket.lease.purpose is Purpose.CANARY:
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
