"""Takes each task from its arrival to its report."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from scrapy import Request

from ..core.records import REPORTS, Ending
from ..core.status.tasks import TaskState
from ..crawl.builder import Assembly
from ..crawl.download.observers import Download, DownloadObserver
from ..crawl.intake.requests import DUPLICATE, Admission
from ..exceptions import FrontierClosed
from .deadlines import Deadlines
from .locks import custody_for
from .reconciler import Reconciler
from .record import PageOutcome, TaskPage, TaskRecord
from .registry import TaskRegistry
from .sender import MARK, Sender, is_for_page, terms_for
from .task import Task
from .visit import PageVisit
from .walk import Walk

if TYPE_CHECKING:
    from .spider import TaskSpider


class Runner(DownloadObserver):
    """All that a page changes is committed together with its request's end, or not at all."""

    def __init__(self, spider: TaskSpider, parts: Assembly) -> None:
        self._spider = spider
        self._stats = spider.crawler.stats
        self._parts = parts
        self._store = parts.frontier.store
        self.sender = Sender(spider, parts)
        self.is_durable = self._store.durable
        self.custody = custody_for(parts)
        self.roll = TaskRegistry(spider, parts.driver, self.custody, self._key_of, self.stop)
        self.roll.check_functions()
        self._walk = Walk(spider.crawler, self.sender)
        self._deadlines = Deadlines(parts, self.custody, self._expire)
        self._sweeper = Reconciler(spider.crawler, parts, self)
        self.visits: dict[Request, PageVisit] = {}
        self._by_page: dict[tuple[str, str], PageVisit] = {}
        #: Requests under way for tasks that have no more use for them.
        self.unwanted: set[Request] = set()
        #: Grows with each change to any task.
        self.changes = 0
        parts.intake.rules.insert(0, self._rule)
        parts.downloads.watchers.append(self)
        self.custody.on_return = self._drop_if_ended
        self.custody.on_loss += [self._drop_visits, self._walk.forget_links]

    def add(self, task: Task) -> Task:
        self.require_open()
        with self._parts.committer.postponed():
            url, key = self.sender.identify(task, task.url)
            start = TaskPage(key, url)
            with self.roll.admitting(task) as ledger:
                if ledger is not None:
                    self._launch(ledger, start)
        return task

    def stop(self, ledger: TaskRecord, reason: str) -> None:
        def stop_now() -> None:
            if ledger.goes_on:
                with self.changing(ledger):
                    ledger.stop_reason = reason
                    self._sweeper.sweep(ledger)

        if ledger.goes_on:
            self.require_open()
            self.custody.when_ours(ledger.task.id, stop_now)

    def require_open(self) -> None:
        if self._parts.driver.closed:
            raise FrontierClosed("The crawl has closed.")

    @contextmanager
    def changing(self, ledger: TaskRecord) -> Iterator[None]:
        """Afterwards the task is saved, and finished if nothing is left of it."""
        with self._parts.committer.postponed():
            self.changes += 1
            ledger.busy += 1
            try:
                yield
                if ledger.stop_reason is None:
                    self._walk.refill(ledger)
            finally:
                ledger.busy -= 1
            is_over = ledger.stop_reason is not None or not ledger.open
            if is_over and not ledger.busy and ledger.state is not TaskState.FINISHED:
                self._finish(ledger)
            self.roll.save(ledger)

    def open_entry(self, request: Request) -> tuple[TaskRecord, TaskPage] | None:
        """What the request is for, if its task still waits for it."""
        task_id, key = request.meta.get(MARK, ("", ""))
        ledger = self.roll.get(task_id)
        if ledger is None or ledger.state is TaskState.FINISHED:
            return None
        entry = ledger.get(key)
        return (ledger, entry) if entry and entry.outcome is PageOutcome.OPEN else None

    def sending(self, ticket: Download) -> None:
        if _is_for_page(ticket):
            if (found := self.open_entry(ticket.request)) is not None:
                self._begin(ticket, *found)
            if ticket.request not in self.visits:
                self.unwanted.add(ticket.request)

    def _launch(self, ledger: TaskRecord, start: TaskPage) -> None:
        self._stats.inc_value("visitstate/tasks/added")
        with self.changing(ledger):
            ledger.counters.update(checked=1, queued=1)
            ledger.add(start)
            self._deadlines.add(ledger)
            if not self.sender.send(ledger, start):
                ledger.end(start, PageOutcome.FAILED, "dropped before it was queued")

    def _begin(self, ticket: Download, ledger: TaskRecord, entry: TaskPage) -> None:
        if ledger.deadline is not None and ledger.deadline <= self._store.clock():
            self.stop(ledger, "expired")
        page = ledger.task.id, entry.key
        if ledger.stop_reason is not None:
            with self.changing(ledger):  # After a crash, nothing else may be left to finish it.
                return
        if (earlier := self._by_page.get(page)) is not None and not earlier.is_retried:
            return  # A crash has left two requests for one page.
        self.visits[ticket.request] = self._by_page[page] = PageVisit(ticket, ledger, entry.key)
        ledger.busy += 1
        if ledger.state is TaskState.WAITING:
            ledger.started_at = time.time()
            self.roll.move(ledger, TaskState.RUNNING)
            self.roll.save(ledger)

    def visit_for(self, request: Request | None) -> PageVisit | None:
        """A middleware may have given the response a request of its own making."""
        if request is None or request in self.unwanted:
            return None
        return self.visits.get(request) or self._by_page.get(tuple(request.meta.get(MARK, ())))

    def done(self, ticket: Download) -> None:
        is_replaced = ticket.successor_queued or ticket.is_withdrawn
        if ticket.lease.record.queue.group == REPORTS and not is_replaced:
            self.roll.reported(ticket.request.meta[MARK][0])
        if not _is_for_page(ticket):
            return
        # The task has been told of the failure, so a later run must not queue the request again.
        ticket.fate = ticket.fate._replace(shelf=None)
        if ticket.request not in self.visits:
            self.unwanted.discard(ticket.request)
            return
        with self._ending_visit(ticket.request) as visit:
            if ticket.successor is not None:
                self._replaced(visit, ticket.successor)
            elif not visit.is_retried:
                self._ended(visit)

    @contextmanager
    def _ending_visit(self, request: Request) -> Iterator[PageVisit]:
        visit = self.visits.pop(request)
        ledger = visit.ledger
        if self._by_page.get((ledger.task.id, visit.key)) is visit:
            del self._by_page[ledger.task.id, visit.key]
        with self.changing(ledger):
            ledger.busy -= 1
            yield visit

    def _drop_if_ended(self, request: Request) -> None:
        if request in self.visits and self.open_entry(request) is None:
            with self._ending_visit(request):
                self.unwanted.add(request)

    def _rule(self, request: Request, parent: Download | None) -> Admission | None:
        if (terms := self.sender.claim(request)) is not None:
            return terms
        if parent is None:
            return self._retry_from_callback(request)
        record = parent.lease.record
        if record.queue.group == REPORTS:
            request.meta[MARK] = parent.request.meta[MARK]
            return Admission(record.key, unique=False, group=REPORTS)
        if not is_for_page(record):
            return None
        visit = self.visits.get(parent.request)
        if visit is None or visit.ledger.stop_reason is not None:
            return DUPLICATE
        ledger, entry = visit.ledger, visit.entry
        if _is_redirect(parent.request, request):
            visit.target, is_new = self._walk.redirect_target(ledger, entry, request.url)
            if visit.target is None or not is_new:
                return DUPLICATE
            entry = visit.target
        request.meta[MARK] = [ledger.task.id, entry.key]
        return terms_for(ledger, entry)

    def _retry_from_callback(self, request: Request) -> Admission | None:
        if MARK not in request.meta or request.callback != self._spider._task_page:
            return None
        visit = self._by_page.get(tuple(request.meta[MARK]))
        if visit is None or visit.is_retried or not request.dont_filter:
            return DUPLICATE
        visit.is_retried = True
        return terms_for(visit.ledger, visit.entry)

    def _replaced(self, visit: PageVisit, successor: Request) -> None:
        ledger, entry, sent = visit.ledger, visit.entry, visit.ticket.successor_queued
        is_redirect = _is_redirect(visit.ticket.request, successor)
        if is_redirect and (sent or (entry.depth and ledger.stop_reason is None)):
            self._walk.redirected(ledger, entry, visit.target, sent=sent)
        elif not sent and ledger.stop_reason is None:
            ledger.end(entry, PageOutcome.FAILED, f"the request for {successor.url} was dropped")

    def _ended(self, visit: PageVisit) -> None:
        ledger, entry, fate = visit.ledger, visit.entry, visit.ticket.fate
        entry.status = visit.status
        if visit.outcome in (PageOutcome.OPEN, PageOutcome.FAILED):
            ledger.forbidden += fate.ending is Ending.FORBIDDEN
            ledger.end(
                entry, PageOutcome.FAILED, visit.error or "a middleware dropped the response"
            )
            return
        ledger.end(entry, visit.outcome)
        if visit.digest is not None and ledger.task.content_seen:
            if ledger.book.get(f"content {visit.digest}"):
                return
            ledger.book.put(f"content {visit.digest}", True)
        if visit.follow and visit.links is not None and ledger.stop_reason is None:
            self._walk.expand(ledger, entry, visit.links)

    def _finish(self, ledger: TaskRecord) -> None:
        if ledger.stop_reason is None and ledger.first_cut < ledger.next_cut:
            ledger.stop_reason = "max_pages"
        # Its entries are left as they are: those that are open now read as cancelled.
        ledger.counters["cancelled"] += ledger.open
        ledger.ended_at = time.time()
        self.roll.move(ledger, TaskState.FINISHED)
        self._deadlines.remove(ledger)
        self._stats.inc_value("visitstate/tasks/finished")
        self.sender.send_report(ledger.task.id)

    def _drop_visits(self) -> None:
        for request, visit in self.visits.items():
            visit.ledger.busy -= 1
            self.unwanted.add(request)
        self.visits.clear()
        self._by_page.clear()

    def _expire(self, task_id: str) -> None:
        if (ledger := self.roll.get(task_id)) is not None:
            self.stop(ledger, "expired")

    def _key_of(self, task: Task, url: str) -> str:
        return self.sender.identify(task, url)[1]


def _is_for_page(ticket: Download) -> bool:
    """A fetch of robots.txt has the record of the page that needs it, but no lane."""
    return ticket.lease.lane is not None and is_for_page(ticket.lease.record)


def _is_redirect(request: Request, successor: Request) -> bool:
    """If not, it is a retry, or a plugin's stand-in for the same page."""
    return len(successor.meta.get("redirect_urls", ())) > len(request.meta.get("redirect_urls", ()))
