"""Makes and queues the requests of tasks, and recognizes them again."""

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.referer import RefererMiddleware

from ..common.origins import target_of_url
from ..engine.compat.internals import Internals
from ..engine.download.processors import Admission
from ..engine.intake.requests import Intake
from ..engine.loop import EventLoopDriver
from ..engine.meta import HOME, OBEY_ROBOTS, TASK
from ..engine.records import RecordMaker
from ..frontier.records import INTERNAL, UNFILTERED, Record, seen_key
from .entry import TaskPage
from .task import Task, TaskRecord

#: The starts share one group, so that a host with many tasks has few queues at a time.
_STARTS = "task starts"
_REMEMBERED_URLS = 20_000


class Callbacks(NamedTuple):
    page: Callable[..., Any]
    failure: Callable[..., Any]
    report: Callable[..., Any]


def is_for_page(record: Record) -> bool:
    return record.queue.is_of_task and record.queue.group != INTERNAL


def terms_for(record: TaskRecord, entry: TaskPage) -> Admission:
    group = f"task {record.serial}" if entry.depth else _STARTS
    return Admission(bytes.fromhex(entry.key), unique=False, group=group)


class Sender:
    def __init__(
        self,
        crawler: Crawler,
        driver: EventLoopDriver,
        internals: Internals,
        maker: RecordMaker,
        intake: Intake,
        callbacks: Callbacks,
    ) -> None:
        self._crawler = crawler
        self._driver = driver
        self._internals = internals
        self._maker = maker
        self._intake = intake
        self.callbacks = callbacks
        self._referer = crawler.get_spider_middleware(RefererMiddleware)
        self._obeys_robots = crawler.settings.getbool("ROBOTSTXT_OBEY")
        self._identify_again = lru_cache(_REMEMBERED_URLS)(self._identify)
        #: The requests on their way to the intake.
        self._terms: dict[Request, Admission] = {}
        # If the reports' queue left memory, it would come after every host that waits in the store.
        # A shared store hands it out first by itself.
        if not driver.frontier.store.is_shared:
            driver.frontier.keep_in_memory("")

    def identify(self, task: Task, url: str, encoding: str = "utf-8") -> tuple[str, str]:
        """The URL as it would be requested, and its key. Raise ValueError if it is broken."""
        if task.keep_links and not task.meta:  # It asks again for each link, to list them.
            return self._identify_again(url, _method(task), encoding)
        return self._identify(url, _method(task), encoding, task.meta)

    def _identify(
        self, url: str, method: str, encoding: str, meta: dict[str, Any] | None = None
    ) -> tuple[str, str]:
        request = Request(url, method=method, encoding=encoding, meta=meta)
        return request.url, seen_key(self._maker.fingerprint(request), UNFILTERED).hex()

    def send(self, record: TaskRecord, entry: TaskPage, referrer_policy: str = "") -> bool:
        """Queue a page's request. Return False if it is dropped, as by the offsite filter."""
        task = record.task
        request = Request(
            entry.url,
            self.callbacks.page,
            errback=self.callbacks.failure,
            method=_method(task),
            meta={**self._meta(task), "depth": entry.depth, TASK: [task.id, entry.key]},
            priority=entry.priority - entry.depth,
        )
        if entry.is_check:
            mark_as_check(request, task)
        if entry.parent and self._referer is not None:
            headers = {"Referrer-Policy": referrer_policy.encode("latin-1")}
            parent = Response(entry.parent, headers=headers if referrer_policy else None)
            self._referer.get_processed_request(request, parent)
        self._internals.yielding_page = entry.parent or None
        try:
            return self._queue(request, terms_for(record, entry))
        finally:
            self._internals.yielding_page = None

    def send_report(self, task_id: str) -> None:
        """Queue a request that carries the report, which makes that as durable as a page."""
        request = Request(
            "data:,",
            self.callbacks.report,
            errback=self.callbacks.report,
            dont_filter=True,
            meta={TASK: [task_id, ""], "dont_cache": True, "dont_retry": True},
        )
        key = seen_key(b"data:,", UNFILTERED)
        terms = Admission(key, unique=False, group=INTERNAL, spends=False)
        if not self._queue(request, terms):
            self._terms[request] = terms  # No filter may drop it.
            self._intake.take(request, None)
            self._driver.wake_engine()

    def claim(self, request: Request) -> Admission | None:
        return self._terms.pop(request, None)

    def _queue(self, request: Request, terms: Admission) -> bool:
        self._terms[request] = terms
        self._crawler.engine.crawl(request)
        return self.claim(request) is None

    def _meta(self, task: Task) -> dict[str, Any]:
        meta = deepcopy(task.meta)
        if task.obey_robots is False:
            meta["dont_obey_robotstxt"] = True
        elif task.obey_robots and not self._obeys_robots:
            meta[OBEY_ROBOTS] = True
        if task.use_cache or task.keep_source:
            meta["dont_cache"] = True  # The task uses the storage on its own terms.
        return meta


def mark_as_check(request: Request, task: Task) -> None:
    """Let a check go to any host, but without the project's headers."""
    request.meta["allow_offsite"] = True
    request.meta[HOME] = [target_of_url(task.url).origin]


def _method(task: Task) -> str:
    return "HEAD" if task.head_only else "GET"
