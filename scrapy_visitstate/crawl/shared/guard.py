"""Keeps a worker from fetching without a claim."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import CallLaterResult, call_later

from ...core.lease import Purpose
from ...core.shared.share import Share
from ...core.shared.store import SharedStore
from ..aborts import Aborts
from ..downloads import Downloads
from ..internals import Internals
from ..tickets import Ticket

#: While the claims have run out, it looks this often whether they have been renewed.
_RECHECK = 0.25


class Guard:
    """A request may have waited since it was handed out, so the last check is at the handler."""

    def __init__(
        self,
        store: SharedStore,
        share: Share,
        internals: Internals,
        downloads: Downloads,
        aborts: Aborts,
    ) -> None:
        self._store = store
        self._share = share
        self._downloads = downloads
        self._aborts = aborts
        self._timer: CallLaterResult = call_later(0, self._watch)
        internals.around_handlers(self._download)
        share.on_loss.append(self._cut_off)

    def close(self) -> None:
        self._timer.cancel()

    async def _download(
        self, download: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        ticket = self._downloads.in_chain.get(request)
        if ticket is not None and _needs_claim(ticket) and not self._share.may_fetch(ticket.lease):
            self._downloads.withdraw(ticket)
        return await download(request)

    def _watch(self) -> None:
        left = self._store.claim_time_left
        self._timer = call_later(left if left > 0 else _RECHECK, self._watch)
        if left <= 0:
            self._cut_off()

    def _cut_off(self) -> None:
        self._aborts.cut_off(_needs_claim, self._downloads.withdraw)


def _needs_claim(ticket: Ticket) -> bool:
    """Downloads that bypass the queues need none: they are limited by each worker alone."""
    lease = ticket.lease
    is_for_a_queue = lease.purpose is Purpose.ROBOTS and ticket.expendable
    return is_for_a_queue or (lease.lane is not None and not lease.exempt)
