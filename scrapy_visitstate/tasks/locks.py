"""Lets one worker at a time change a task. In a crawl that is not shared, there is only one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import call_later

from ..common.containers import Hook
from ..common.text import digest_of
from ..engine.compat.internals import Internals, MiddlewareChain, Transfer
from ..engine.download.download import Download, Owner
from ..engine.download.lifecycle import Downloads
from ..engine.loop import EventLoopDriver, sleep
from ..engine.meta import TASK
from ..exceptions import FrontierClosed
from ..stores.errors import StoreFailed
from ..workers.worker import Worker
from .sender import is_for_page

#: A change waits this long at a time for a worker that has lost its claims to start afresh.
_RETRY = 0.1


class _Holding(NamedTuple):
    """The state of a download while it holds its task."""

    lock: str


class TaskLocks:
    """The locks of a crawl in one process, which holds every task all the time."""

    def __init__(self) -> None:
        #: Called with a task's id when another worker may have changed the task.
        self.gained: Hook[[str]] = Hook()
        #: Called with a download whose task others may have changed meanwhile.
        self.returned: Hook[[Download]] = Hook()
        #: Called when all that this worker was doing for tasks has become void.
        self.lost: Hook[[]] = Hook()

    def is_ours(self, task_id: str) -> bool:
        """Whether this worker holds the task. If not, its copy in memory may be out of date."""
        return True

    def when_ours(self, task_id: str, change: Callable[[], None]) -> None:
        change()

    def let_go(self, download: Download) -> None:
        """Release the task that the download holds, if any."""

    async def wait_for_store(self) -> None:
        """Return when a change that has raised StoreFailed may be tried again."""


class SharedTaskLocks(TaskLocks):
    """The locks of a shared crawl. A worker holds a task while it handles one of its requests.

    Only while the page is on the wire is it let go, so that a slow server holds up no other worker.
    """

    def __init__(
        self,
        driver: EventLoopDriver,
        internals: Internals,
        downloads: Downloads,
        worker: Worker,
    ) -> None:
        super().__init__()
        self._driver = driver
        self._internals = internals
        self._downloads = downloads
        self._worker = worker
        self._gained: set[str] = set()
        #: The requests that wait for their tasks, each with what lets it go on.
        self._waiting: dict[Download, Callable[[bool], None]] = {}
        worker.locks.gained.add(self._gained.add)
        worker.store.lost_claims.add(self._lost)
        internals.around_middlewares.append(self._download)
        internals.around_handlers.append(self._transfer)

    def is_ours(self, task_id: str) -> bool:
        return digest_of(task_id) in self._worker.locks

    def when_ours(self, task_id: str, change: Callable[[], None]) -> None:
        def attempt() -> None:
            with suppress(StoreFailed):
                if not self._worker.store.is_stale:
                    change()
                    return
            call_later(_RETRY, self.when_ours, task_id, change)

        def attempt_and_leave() -> None:
            try:
                attempt()
            finally:
                self._worker.locks.leave(digest_of(task_id))

        if self._driver.closed:
            return
        if self.is_ours(task_id):
            attempt()
        else:
            self._enter(task_id, attempt_and_leave)

    async def wait_for_store(self) -> None:
        while self._worker.store.is_stale:
            await self._driver.wait(self._worker.store.ping)
            await sleep(_RETRY)

    async def _download(self, chain: MiddlewareChain, request: Request) -> Response | Request:
        download = self._downloads.find(request)
        if not (download and download.is_from_queue and TASK in request.meta):
            return await chain(request)
        if not (is_for_page(download.record) or download.owner is Owner.INTERNAL):
            return await chain(request)
        if not await self._gain(download):
            return request.replace(dont_filter=True)  # The store keeps neither this nor its end.
        try:
            result = await chain(request)
        except Exception:
            await self._regain(download)
            raise
        await self._regain(download)
        return result

    async def _transfer(self, transfer: Transfer, request: Request) -> Response:
        if (download := self._downloads.find(request)) and is_for_page(download.record):
            self.let_go(download)
        return await transfer(request)

    async def _regain(self, download: Download) -> None:
        if download.state(_Holding) is None and await self._gain(download):
            self.returned(download)

    def let_go(self, download: Download) -> None:
        if (holding := download.state(_Holding)) is not None:
            download.drop(_Holding)
            self._worker.locks.leave(holding.lock)

    async def _gain(self, download: Download) -> bool:
        """Wait for the download's task. Return False if the store fails or the request is lost."""

        def held() -> None:
            download.keep(_Holding(digest_of(task_id)))
            if download in self._waiting:
                self._waiting.pop(download)(True)
            else:
                self.let_go(download)

        def ask(then: Callable[[bool], None]) -> None:
            self._waiting[download] = then
            self._enter(task_id, held)

        task_id = download.request.meta[TASK][0]
        store = self._worker.store
        try:
            with self._internals.stepping_aside(download.request):
                if not store.is_stale and await self._driver.wait(ask):
                    # What follows reads the task's rows, and must not meet a silent server.
                    await self._driver.wait(store.ping)
                    if not store.is_stale:
                        return True
        except FrontierClosed:
            self._waiting.pop(download, None)
        download.is_withdrawn = True
        return False

    def _enter(self, task_id: str, then: Callable[[], None]) -> None:
        self._worker.lock(digest_of(task_id), partial(self._entered, task_id, then))

    def _entered(self, task_id: str, then: Callable[[], None]) -> None:
        if (name := digest_of(task_id)) in self._gained:
            self._gained.remove(name)
            try:
                self.gained(task_id)
            except StoreFailed:
                pass  # The worker is stale now, which its caller checks.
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
        self.lost()
