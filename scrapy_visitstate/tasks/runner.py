"""Takes each task from its arrival to its report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy import Request

from ..common.containers import Hook
from ..engine.download.download import Download, Owner
from ..engine.download.processors import DUPLICATE, Admission, Drop, Processor
from ..engine.meta import TASK
from ..engine.runtime import Runtime
from ..exceptions import FrontierClosed
from ..frontier.outcomes import Ending, Outcome
from ..frontier.records import INTERNAL
from .deadlines import Deadlines
from .entry import PageOutcome, TaskPage, malformed_key
from .locks import TaskLocks
from .options import fault_of
from .progress import TaskState
from .registry import TaskRegistry
from .sender import Sender, is_for_page, mark_as_check, terms_for
from .task import PageVisit, Task, TaskRecord
from .walk import Walk

#: The pages that end so do not count toward ``max_pages``.
_FORBIDDEN = Outcome.FORBIDDEN, Outcome.EXCLUDED


class _Unwanted:
    """The state of a download whose task has no more use for it. Any other has a ``PageVisit``."""


class Runner(Processor):
    """Applies each download to its task, in one commit with the end of its request."""

    def __init__(self, runtime: Runtime, sender: Sender, locks: TaskLocks) -> None:
        spider, driver, internals = runtime.spider, runtime.driver, runtime.internals
        self._stats = runtime.crawler.stats
        self._driver = driver
        self._downloads = runtime.downloads
        self._committer = runtime.committer
        self._store = driver.frontier.store
        self.sender = sender
        self.locks = locks
        self.registry = TaskRegistry(spider, driver, locks, self._key_of, self.stop, self.add_url)
        self.registry.check_functions()
        self._walk = Walk(spider.crawler, sender)
        self._deadlines = Deadlines(driver, internals, locks, self._expire)
        self._by_page: dict[tuple[str, str], PageVisit] = {}
        #: Grows with each change to any task.
        self.changes = 0
        self.stopped: Hook[[TaskRecord]] = Hook()
        #: Called with a task that was opened again, when none of its pages is open.
        self.drained: Hook[[TaskRecord]] = Hook()
        locks.returned.add(self._drop_if_ended)
        locks.lost.add(self._drop_visits)

    def add(self, task: Task) -> Task:
        self.require_open()
        with self._committer.postponed():
            if fault := fault_of(task.url):
                start = TaskPage(malformed_key(task.url), task.url, error=fault)
            else:
                url, key = self.sender.identify(task, task.url)
                start = TaskPage(key, url)
            with self.registry.admitting(task) as record:
                if record is not None:
                    self._launch(record, start)
        return task

    def stop(self, record: TaskRecord, reason: str) -> None:
        def stop_now() -> None:
            if record.goes_on:
                with self.changing(record):
                    record.stop_reason = reason
                    self.stopped(record)

        if record.goes_on:
            self.require_open()
            self.locks.when_ours(record.task.id, stop_now)

    def add_url(self, record: TaskRecord, url: str) -> None:
        def add_now() -> None:
            if record.goes_on:
                with self.changing(record):
                    self._walk.add_url(record, url)

        self.require_open()
        self.locks.when_ours(record.task.id, add_now)

    def require_open(self) -> None:
        if self._driver.closed:
            raise FrontierClosed("The crawl has closed.")

    @contextmanager
    def changing(self, record: TaskRecord) -> Iterator[None]:
        """Wrap a change to a task, which is then saved, and finished if nothing is left of it."""
        with self._committer.postponed():
            self.changes += 1
            record.busy += 1
            try:
                yield
                if record.stop_reason is None:
                    self._walk.refill(record)
            finally:
                record.busy -= 1
            is_over = record.stop_reason is not None or not record.open
            if is_over and not record.busy and record.state is not TaskState.FINISHED:
                is_redone = record.succeeded_before is not None and record.stop_reason is None
                if is_redone:
                    self.drained(record)
                else:
                    self.finish(record)
            self.registry.save(record)

    def open_entry(self, request: Request) -> tuple[TaskRecord, TaskPage] | None:
        """What the request is for, if its task still waits for it."""
        task_id, key = request.meta.get(TASK, ("", ""))
        record = self.registry.get(task_id)
        if record is None or record.state is TaskState.FINISHED:
            return None
        entry = record.get(key)
        return (record, entry) if entry and entry.outcome is PageOutcome.OPEN else None

    def sending(self, download: Download) -> None:
        if _is_for_page(download):
            download.keep(_Unwanted())
            if found := self.open_entry(download.request) or self._reopen(download.request):
                self._begin(download, *found)

    def _reopen(self, request: Request) -> tuple[TaskRecord, TaskPage] | None:
        """Open a failed page again, whose request a later run, a revive or a retry has queued."""
        task_id, key = request.meta.get(TASK, ("", ""))
        record = self.registry.get(task_id)
        entry = record.get(key) if record else None
        if record is None or entry is None or entry.outcome is not PageOutcome.FAILED:
            return None
        if record.stop_reason not in (None, "max_pages"):
            return None
        with self.changing(record):
            if record.is_finished:
                self.registry.reopen(record)
            record.count("failed", -1)
            if entry.failure in _FORBIDDEN:
                record.forbidden -= 1
            entry.outcome = PageOutcome.OPEN
            entry.status = None
            entry.error = entry.failure = entry.cause = None
            record.put(entry)
        return record, entry

    def _launch(self, record: TaskRecord, start: TaskPage) -> None:
        self._stats.inc_value("visitstate/tasks/added")
        with self.changing(record):
            record.counters.update(checked=1, queued=1)
            record.add(start)
            self._deadlines.add(record)
            if start.error is not None:
                record.end(start, PageOutcome.FAILED, start.error, "malformed")
            elif not self.sender.send(record, start):
                record.end(start, PageOutcome.FAILED, "dropped before it was queued", "ignored")

    def _begin(self, download: Download, record: TaskRecord, entry: TaskPage) -> None:
        if record.deadline is not None and record.deadline <= self._store.clock():
            self.stop(record, "expired")
        page = record.task.id, entry.key
        if record.stop_reason is not None:
            with self.changing(record):  # After a crash, nothing else may be left to finish it.
                return
        if (earlier := self._by_page.get(page)) is not None and not earlier.is_retried:
            return  # A crash has left two requests for one page.
        download.drop(_Unwanted)
        visit = PageVisit(download.request, record, entry.key, entry.is_check)
        self._by_page[page] = download.keep(visit)
        record.busy += 1
        if record.state is TaskState.WAITING:
            record.started_at = time.time()
            self.registry.move(record, TaskState.RUNNING)
            self.registry.save(record)

    def visit_of(self, request: Request) -> PageVisit | None:
        download = self._downloads.find(request)
        return download.state(PageVisit) if download else None

    def is_unwanted(self, request: Request) -> bool:
        download = self._downloads.find(request)
        return download is not None and download.state(_Unwanted) is not None

    def visit_for(self, request: Request | None) -> PageVisit | None:
        """Like ``visit_of``, for a response, which may have a request of a middleware's making."""
        if request is None or self.is_unwanted(request):
            return None
        return self.visit_of(request) or self._by_page.get(tuple(request.meta.get(TASK, ())))

    def done(self, download: Download) -> None:
        is_replaced = download.is_successor_queued or download.is_withdrawn
        if download.owner is Owner.INTERNAL and TASK in download.request.meta and not is_replaced:
            self.registry.reported(download.request.meta[TASK][0])
        if (visit := download.state(PageVisit)) is None:
            if _is_for_page(download):  # Its task has no use for it.
                download.is_taken_over = True
            return
        with self._ending_visit(download, visit):
            if download.successor is not None:
                visit.status = download.status
                self._replaced(visit, download, download.successor)
            elif not visit.is_retried:
                self._ended(visit, download.ending)
        if visit.outcome is not PageOutcome.FAILED:
            download.is_taken_over = True

    def finishing(self, download: Download) -> None:
        self.locks.let_go(download)

    @contextmanager
    def _ending_visit(self, download: Download, visit: PageVisit) -> Iterator[None]:
        download.drop(PageVisit)
        record = visit.record
        if self._by_page.get((record.task.id, visit.key)) is visit:
            del self._by_page[record.task.id, visit.key]
        with self.changing(record):
            record.busy -= 1
            yield

    def _drop_if_ended(self, download: Download) -> None:
        visit = download.state(PageVisit)
        if visit is not None and self.open_entry(download.request) is None:
            with self._ending_visit(download, visit):
                download.keep(_Unwanted())

    def admit(
        self, request: Request, predecessor: Download | None, terms: Admission
    ) -> Admission | Drop:
        """Give the requests of tasks their own keys and groups."""
        if (own := self.sender.claim(request)) is not None:
            return own
        if predecessor is None:
            return self._retry_from_callback(request, terms)
        if predecessor.owner is Owner.INTERNAL and TASK in predecessor.request.meta:
            request.meta[TASK] = predecessor.request.meta[TASK]
            return Admission(predecessor.record.key, unique=False, group=INTERNAL)
        if not is_for_page(predecessor.record):
            return terms
        visit = predecessor.state(PageVisit)
        if visit is None or visit.record.stop_reason is not None:
            return Drop("its task has stopped")
        record, entry = visit.record, visit.entry
        if predecessor.is_redirected:
            visit.target, is_new = self._walk.redirect_target(record, entry, request.url)
            if visit.target is None or not is_new:
                return DUPLICATE
            entry = visit.target
        request.meta[TASK] = [record.task.id, entry.key]
        if entry.is_check:
            mark_as_check(request, record.task)
        return terms_for(record, entry)

    def _retry_from_callback(self, request: Request, terms: Admission) -> Admission | Drop:
        if TASK not in request.meta or request.callback != self.sender.callbacks.page:
            return terms
        visit = self._by_page.get(tuple(request.meta[TASK]))
        if visit is None or visit.is_retried or not request.dont_filter:
            return DUPLICATE
        visit.is_retried = True
        return terms_for(visit.record, visit.entry)

    def _replaced(self, visit: PageVisit, download: Download, successor: Request) -> None:
        record, entry, sent = visit.record, visit.entry, download.is_successor_queued
        if download.is_redirected and (sent or (entry.anchor and record.stop_reason is None)):
            entry.status = visit.status
            self._walk.redirected(record, entry, visit.target, successor.url, sent=sent)
        elif not sent and record.stop_reason is None:
            record.end(
                entry, PageOutcome.FAILED, f"the request for {successor.url} was dropped", "ignored"
            )

    def _ended(self, visit: PageVisit, ending: Ending) -> None:
        record, entry = visit.record, visit.entry
        entry.status = visit.status
        entry.cause = visit.cause
        if visit.outcome in (PageOutcome.OPEN, PageOutcome.FAILED):
            if ending.outcome in _FORBIDDEN:
                record.forbidden += 1
            error = visit.error or "a middleware dropped the response"
            record.end(entry, PageOutcome.FAILED, error, visit.failure or "ignored")
            return
        record.end(entry, visit.outcome)
        if visit.anchors is not None:
            record.table.put(f"anchors {entry.key}", visit.anchors)
        if visit.digest is not None and record.task.content_seen:
            if record.table.get(f"content {visit.digest}"):
                return
            record.table.put(f"content {visit.digest}", True)
        if visit.follow and visit.links is not None and record.stop_reason is None:
            self._walk.expand(record, entry, visit.links)

    def finish(self, record: TaskRecord) -> None:
        if record.stop_reason is None and record.first_cut < record.next_cut:
            record.stop_reason = "max_pages"
        # Its entries are left as they are: those that are open now read as cancelled.
        record.counters["cancelled"] += record.open
        record.ended_at = time.time()
        self.registry.move(record, TaskState.FINISHED)
        self._deadlines.remove(record)
        if record.succeeded_before is None:
            self._stats.inc_value("visitstate/tasks/finished")
        if record.succeeded_before == record.succeeded:
            self.registry.reported(record.task.id)  # It has nothing new to tell.
        else:
            self.sender.send_report(record.task.id)

    def _drop_visits(self) -> None:
        for download in self._downloads:
            if (visit := download.state(PageVisit)) is not None:
                visit.record.busy -= 1
                download.drop(PageVisit)
                download.keep(_Unwanted())
        self._by_page.clear()
        self._walk.forget_links()

    def _expire(self, task_id: str) -> None:
        if (record := self.registry.get(task_id)) is not None:
            self.stop(record, "expired")

    def _key_of(self, task: Task, url: str, encoding: str = "utf-8") -> str:
        return self.sender.identify(task, url, encoding)[1]


def _is_for_page(download: Download) -> bool:
    """Whether it fetches a task's page. A fetch of robots.txt only borrows the page's record."""
    return download.is_from_queue and is_for_page(download.record)
