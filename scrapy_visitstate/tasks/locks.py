"""Lets one worker at a time change a task. In a crawl that is not shared, there is only one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import call_later

from ..core.records import REPORTS
from ..crawl.builder import Assembly
from ..crawl.compat.internals import MiddlewareChain
from ..crawl.download.observers import Download, DownloadObserver
from ..crawl.features.content import digest_of
from ..crawl.worker import Worker
from ..exceptions import FrontierClosed
from .sender import MARK, is_for_page

#: A change waits this long at a time for a worker that has lost its claims to start afresh.
_RETRY = 0.1


class TaskLocks:
    def __init__(self) -> None:
        #: Called with a task's id when another worker may have changed the task.
        self.on_gain: Callable[[str], None] = lambda task_id: None
        #: Called with a request whose task others may have changed during its download.
        self.on_return: Callable[[Request], None] = lambda request: None
        #: Each is called when all that this worker was doing for tasks has become void.
        self.on_loss: list[Callable[[], None]] = []

    def is_ours(self, task_id: str) -> bool:
        """If it is not, what memory has of the task may be out of date."""
        return True

    def when_ours(self, task_id: str, change: Callable[[], None]) -> None:
        change()


class SharedTaskLocks(TaskLocks, DownloadObserver):
    """A task is held from before any of its requests is sent until that is done.

    Only while the page is on the wire is it let go, so that a slow server holds up no other worker.
    """

    def __init__(self, parts: Assembly, worker: Worker) -> None:
        super().__init__()
        self._parts = parts
        self._worker = worker
        self._gained: set[str] = set()
        self._holding: dict[Download, str] = {}
        #: The tickets that wait for their tasks, each with what lets it go on.
        self._waiting: dict[Download, Callable[[bool], None]] = {}
        worker.holds.on_gain = self._gained.add
        worker.share.on_loss.append(self._lost)
        parts.internals.around_middlewares(self._download)
        parts.internals.around_handlers(self._transfer)
        parts.downloads.watchers.append(self)

    def is_ours(self, task_id: str) -> bool:
        return digest_of(task_id) in self._worker.holds

    def when_ours(self, task_id: str, change: Callable[[], None]) -> None:
        def change_and_leave() -> None:
            try:
                if self._worker.store.is_stale:
                    call_later(_RETRY, self.when_ours, task_id, change)
                else:
                    change()
            finally:
                self._worker.holds.leave(digest_of(task_id))

        if self._parts.driver.closed:
            return
        if self.is_ours(task_id) and not self._worker.store.is_stale:
            change()
        else:
            self._enter(task_id, change_and_leave)

    def done(self, ticket: Download) -> None:
        self._let_go(ticket)

    async def _download(self, chain: MiddlewareChain, request: Request) -> Response | Request:
        ticket = self._parts.downloads.ticket_of(request)
        if ticket is None or ticket.used or not _is_for_a_task(ticket):
            return await chain(request)
        if not await self._gain(ticket):
            return request.replace(dont_filter=True)  # The store keeps neither this nor its end.
        try:
            result = await chain(request)
        except Exception:
            await self._regain(ticket)
            raise
        await self._regain(ticket)
        return result

    async def _transfer(
        self, download: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        ticket = self._parts.downloads.ticket_of(request)
        if ticket in self._holding and is_for_page(ticket.lease.record):
            self._let_go(ticket)
        return await download(request)

    async def _regain(self, ticket: Download) -> None:
        if ticket not in self._holding and await self._gain(ticket):
            self.on_return(ticket.request)

    def _let_go(self, ticket: Download) -> None:
        if ticket in self._holding:
            self._worker.holds.leave(self._holding.pop(ticket))

    async def _gain(self, ticket: Download) -> bool:
        """Return False if the store has failed, or this worker has lost the request."""

        def held() -> None:
            self._holding[ticket] = digest_of(task_id)
            if ticket in self._waiting:
                self._waiting.pop(ticket)(True)
            else:
                self._let_go(ticket)

        def ask(then: Callable[[bool], None]) -> None:
            self._waiting[ticket] = then
            self._enter(task_id, held)

        task_id, store = ticket.request.meta[MARK][0], self._worker.store
        try:
            with self._parts.internals.stepping_aside(ticket.request):
                if not store.is_stale and await self._parts.driver.wait(ask) and not store.is_stale:
                    return True
        except FrontierClosed:
            self._waiting.pop(ticket, None)
        ticket.is_withdrawn = True
        return False

    def _enter(self, task_id: str, then: Callable[[], None]) -> None:
        self._worker.hold(digest_of(task_id), partial(self._entered, task_id, then))

    def _entered(self, task_id: str, then: Callable[[], None]) -> None:
        if (name := digest_of(task_id)) in self._gained:
            self._gained.remove(name)
            try:
                self.on_gain(task_id)
            except LookupError as error:
                self._worker.store.fail(
                    LookupError(f"a task has a classifier or filter that this code lacks ({error})")
                )
                return
        then()

    def _lost(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for then in waiting.values():
            then(False)
        for lost in self.on_loss:
            lost()


def custody_for(parts: Assembly) -> TaskLocks:
    return TaskLocks() if parts.worker is None else SharedTaskLocks(parts, parts.worker)


def _is_for_a_task(ticket: Download) -> bool:
    record = ticket.lease.record
    is_marked = ticket.lease.lane is not None and MARK in ticket.request.meta
    return is_marked and (is_for_page(record) or record.queue.group == REPORTS)
