"""Takes requests into the frontier: the duplicate filter, and their order."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.pqueues import DownloaderAwarePriorityQueue
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object

from ...core.events import Duplicate
from ...core.origins import Target
from ...core.records import SEEDS, UNFILTERED, URGENT, Ending, Fate, Record, seen_key
from ...exceptions import ConfigurationError
from ...stores.tally import Tally
from ..download.observers import Download
from ..loop import EventLoopDriver
from ..persistence.storage import Storage
from ..records import SLOT_ON_THE_WAY, RecordMaker, take_delay

logger = logging.getLogger(__name__)

#: As in Scrapy, start requests come after the others of their priority.
_START_REQUESTS = 2**46


class Admission(NamedTuple):
    """The terms on which a request is queued."""

    #: Its key in the seen set.
    key: bytes
    #: Whether it is dropped if the key has been seen.
    unique: bool
    group: str = ""
    revisit_key: bytes | None = None
    spends: bool = True


#: A rule returns this for a request that it knows to be a duplicate.
DUPLICATE = Admission(b"", unique=True)
#: Takes a request and the one that it replaces. None leaves it to the next rule.
Rule = Callable[[Request, Download | None], Admission | None]


class Intake:
    def __init__(
        self,
        crawler: Crawler,
        spider: Spider,
        driver: EventLoopDriver,
        maker: RecordMaker,
        storage: Storage,
    ) -> None:
        settings = crawler.settings
        self._spider = spider
        self._signals = crawler.signals
        self._storage = storage
        self._store = driver.frontier.store
        self._frontier = driver.frontier
        self._maker = maker
        place = "DISK" if self._store.durable else "MEMORY"
        self._lifo = _is_lifo(settings[f"SCHEDULER_{place}_QUEUE"])
        start_queue = settings[f"SCHEDULER_START_{place}_QUEUE"]
        self._start_lifo = _is_lifo(start_queue) if start_queue else None
        _warn_about_priority_queue(settings)

        dupefilter_class = load_object(settings["DUPEFILTER_CLASS"])
        self._has_own_filter = dupefilter_class is not RFPDupeFilter
        self.dupefilter: BaseDupeFilter
        if self._has_own_filter:
            self.dupefilter = build_from_crawler(dupefilter_class, crawler)
        else:  # It only logs and counts: the store has the seen set.
            self.dupefilter = RFPDupeFilter(debug=settings.getbool("DUPEFILTER_DEBUG"))
        if self._has_own_filter and self._store.durable:
            logger.warning(
                "%s keeps its own seen set, which is not committed with the queues: after a "
                "crash, pages may be missed or fetched again.",
                dupefilter_class.__name__,
            )
        self._seeds = SeedKeys() if self._store.durable else None
        #: The seam for features that have a seen test of their own.
        self.rules: list[Rule] = []
        driver.on(Duplicate, self._found_late)

    def take(self, request: Request, parent: Download | None) -> Record | None:
        """Queue the request unless it is a duplicate. ``parent`` is the one it replaces."""
        every_run = bool(request.meta.get(EVERY_RUN)) and is_seed(request)
        if every_run:
            request.dont_filter = True
        terms = self._admission(request, parent, every_run=every_run)
        if terms is DUPLICATE or (terms.unique and self._store.has_seen(terms.key)):
            self.dupefilter.log(request, self._spider)
            return None
        record = self._maker.record(request, self._store.new_id(), terms.key)
        record.unique, record.revisit_key = terms.unique, terms.revisit_key
        if terms.group:
            record.queue = record.queue._replace(group=terms.group)
        record.spends = terms.spends and not self._is_retry(request, record, parent)
        if parent is not None and request.url == parent.request.url:
            record.failures = parent.failures
        # A login, and its redirects and retries, go before all that a resumed crawl has queued.
        first = every_run or (parent is not None and parent.lease.record.priority == URGENT)
        record.priority = URGENT if first else max(-URGENT, min(request.priority, URGENT - 1))
        record.sequence = self._sequence(request, record.id)
        try:
            if delay := take_delay(request):
                record.not_before = self._frontier.clock() + delay
        except ConfigurationError as error:
            logger.error("%s %s is queued with no wait.", error, request)
        if not self._storage.pack(record):
            self._note_loss(record)
            return None
        if parent is not None:
            parent.successor_queued = True
        self._frontier.add(record)
        return record

    def close(self) -> None:
        if self._seeds is not None:
            self._seeds.close()

    def _admission(
        self, request: Request, parent: Download | None, *, every_run: bool
    ) -> Admission:
        for rule in self.rules:
            if (terms := rule(request, parent)) is not None:
                return terms
        filters = self._has_own_filter and not request.dont_filter
        if filters and self.dupefilter.request_seen(request):
            return DUPLICATE
        return Admission(*self._key(request, parent, every_run=every_run))

    def _key(
        self, request: Request, parent: Download | None, *, every_run: bool
    ) -> tuple[bytes, bool]:
        """Return the request's key in the seen set, and whether it must be new there."""
        if not request.dont_filter:
            return seen_key(self._maker.fingerprint(request)), not self._has_own_filter
        if parent is not None and request.url == parent.request.url:
            return parent.lease.record.key, False
        fingerprint = self._maker.fingerprint(request)
        if self._seeds is not None and parent is None and is_seed(request) and not every_run:
            return self._seeds.key(fingerprint), True
        return seen_key(fingerprint, UNFILTERED), False

    def _note_loss(self, record: Record) -> None:
        """So ``why`` can tell of it. It is accepted if it comes again."""
        self._store.mark(record.key, Fate(Ending.LOST, "it could not be stored"))
        if record.recurs:
            self._frontier.revisits.end(record.key)

    def _is_retry(self, request: Request, record: Record, parent: Download | None) -> bool:
        if parent is not None and parent.is_withdrawn:
            return True
        if not (request.dont_filter and request.meta.get("retry_times")):
            return False
        if parent is not None:
            return request.url == parent.request.url
        # A callback may have asked for it. But links can inherit the count, too.
        lanes = self._frontier.cache.queues_of(Target(record.queue.host, record.queue.origin))
        return any(other.url == request.url for lane in lanes for other in lane.leased.values())

    def _sequence(self, request: Request, number: int) -> int:
        if self._start_lifo is not None and request.meta.get("is_start_request"):
            return _START_REQUESTS + (-number if self._start_lifo else number)
        return -number if self._lifo else number

    def _found_late(self, event: Duplicate) -> None:
        """The engine took it for queued, and so has not sent the signal."""
        if (request := self._storage.peek(event.record)) is not None:
            self.dupefilter.log(request, self._spider)
            self._signals.send_catch_log(
                signals.request_dropped, request=request, spider=self._spider
            )


def _is_lifo(queue_class: str | type) -> bool:
    names = (cls.__name__ for cls in load_object(queue_class).__mro__)
    return next(("Lifo" in name for name in names if "Lifo" in name or "Fifo" in name), True)


def _warn_about_priority_queue(settings: BaseSettings) -> None:
    chosen = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
    if chosen is not DownloaderAwarePriorityQueue:
        logger.warning(
            "SCHEDULER_PRIORITY_QUEUE is %s, which this scheduler does not use: priority orders "
            "the requests of each host, and hosts take turns.",
            chosen.__name__,
        )


EVERY_RUN = "visitstate_every_run"


def is_seed(request: Request) -> bool:
    """Whether it comes straight from ``start()``, and is not a copy of one that did."""
    return bool(request.meta.get("is_start_request")) and SLOT_ON_THE_WAY not in request.meta


class SeedKeys:
    """The nth time that a run yields a request, it gets the same key as in every other run."""

    def __init__(self) -> None:
        self._tally = Tally()

    def key(self, fingerprint: bytes) -> bytes:
        first = seen_key(fingerprint, SEEDS)
        repeats = self._tally.count(first)
        return seen_key(b"%b%d" % (first, repeats), SEEDS) if repeats else first

    def close(self) -> None:
        self._tally.close()
