"""Takes requests into the frontier: the duplicate filter, and their order."""

from collections.abc import Callable
from pathlib import Path

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object

from ...common.containers import Hook
from ...common.logs import get_logger
from ...common.origins import target_of_url
from ...common.text import printable
from ...exceptions import ConfigurationError, RequestUnstorable
from ...frontier.events import Duplicate, Rejected
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import (
    RECURRING,
    SEEDS,
    UNFILTERED,
    URGENT,
    WAITING,
    Record,
    seen_key,
    within_bounds,
)
from ...stores.errors import StoreFailed, Unstorable
from ...stores.tally import Tally
from ..compat.internals import Internals
from ..download.download import Download
from ..download.processors import DUPLICATE, Admission, Chain, Drop, Processor
from ..loop import EventLoopDriver
from ..meta import DELAY
from ..records import RecordMaker, is_seed, take_delay
from ..storage import Storage
from .own_filter import OwnFilter

logger = get_logger(__name__)

#: As in Scrapy, start requests come after the others of their priority.
_START_REQUESTS = 2**46


EVERY_RUN = "visitstate_every_run"
#: Has this request raise the priority of the one that it duplicates. It is not stored.
RAISES = "_visitstate_raises"


_USUAL = Admission()
#: It lets ``why`` tell of the request, which is accepted if it comes again.
_LOST = Ending(Outcome.LOST, "it could not be stored")


class Intake:
    def __init__(
        self,
        crawler: Crawler,
        spider: Spider,
        driver: EventLoopDriver,
        internals: Internals,
        maker: RecordMaker,
        storage: Storage,
        chain: Chain,
        raises: bool,
        round_number: int,
    ) -> None:
        self._spider = spider
        self._internals = internals
        self._maker = maker
        self._storage = storage
        self._chain = chain
        #: Whether a duplicate with a higher priority gives that to the request that is queued.
        self._raises = raises
        #: The number of the job's round. Each round sends the unfiltered seeds once.
        self._round = round_number
        settings = crawler.settings
        self._signals = crawler.signals
        self._stats = crawler.stats
        self._store = driver.frontier.store
        self._frontier = driver.frontier
        place = "DISK" if self._store.durable else "MEMORY"
        self._lifo = _is_lifo(settings[f"SCHEDULER_{place}_QUEUE"])
        start_queue = settings[f"SCHEDULER_START_{place}_QUEUE"]
        self._start_lifo = _is_lifo(start_queue) if start_queue else None

        dupefilter_class = load_object(settings["DUPEFILTER_CLASS"])
        self.dupefilter: BaseDupeFilter
        self.own_filter: OwnFilter | None = None
        if dupefilter_class is RFPDupeFilter:  # It only logs and counts: the store has the keys.
            self.dupefilter = RFPDupeFilter(debug=settings.getbool("DUPEFILTER_DEBUG"))
        else:
            self.dupefilter = build_from_crawler(dupefilter_class, crawler)
            is_alone = self._store.durable and not self._store.is_shared
            folder = Path(settings["JOBDIR"]) if is_alone else None
            self.own_filter = OwnFilter(self.dupefilter, self._store, folder)
        if self.own_filter is not None and self._store.is_shared:
            logger.warning(
                "%s keeps its own seen set, which is not committed with the queues: if a worker "
                "dies, pages may be missed or fetched again.",
                dupefilter_class.__name__,
            )
        self._seeds = Tally() if self._store.durable else None
        #: A feature's ``admit`` may key a request by other means if its meta has one of these,
        self.special_meta = {EVERY_RUN}
        #: or by its URL. This then gives the namespace of the key.
        self.namespace_of: Callable[[str], bytes] | None = None
        #: Called with a request that cannot be stored, and the cause.
        self.unstorable: Hook[[Request, str]] = Hook()
        driver.on(Duplicate, self._found_late)
        driver.on(Rejected, self._rejected)

    def take(self, request: Request, parent: Download | None) -> Record | None:
        """Queue the request unless it is dropped. ``parent`` is the download that it replaces."""
        try:
            return self._take(request, parent)
        except StoreFailed:
            return None  # The worker has given up its claims, so the request will come again.
        except Unstorable as error:
            self._refuse(request, str(error))
        except Exception as error:  # As from a fingerprinter, or from an attribute of an odd type.
            self._refuse(request, f"{type(error).__name__}: {error}")
        return None

    def _take(self, request: Request, parent: Download | None) -> Record | None:
        meta = request.meta
        every_run = bool(meta.get(EVERY_RUN)) and is_seed(request)
        if every_run:
            request.dont_filter = True
        terms = _USUAL
        raises = meta.pop(RAISES, self._raises)
        for admit in self._chain.steps[Processor.admit]:
            if isinstance(amended := admit(request, parent, terms), Drop):
                self._log_drop(request, amended)
                return None
            terms = amended
        key, unique = terms.key, terms.unique
        mark = None
        if key is None:
            key, unique = self._key(request, parent, every_run=every_run)
            if key and unique and request.dont_filter and self._round:
                mark = seen_key(b"%b round %d" % (key, self._round), SEEDS)
                unique = False
        if key is None or ((unique or mark) and self._store.has_seen(mark or key)):
            self._log_drop(request, DUPLICATE)
            if raises:
                self._raise_priority(request)
            return None
        for queuing in self._chain.steps[Processor.queuing]:
            queuing(request, parent)
        record = self._maker.record(request, self._store.new_id(), key)
        for recorded in self._chain.steps[Processor.recorded]:
            recorded(record, request, parent)
        record.unique = unique
        record.revisit_key = terms.revisit_key
        retry = parent.retry if parent else None
        if group := WAITING if retry and retry.is_parked else terms.group:
            record.queue = record.queue._replace(group=group)
        may_be_retry = parent is not None or request.dont_filter
        record.spends = terms.spends and not (
            may_be_retry and self._is_retry(request, record, parent)
        )
        if parent is not None and request.url == parent.request.url:
            record.failures = parent.failures
        # A login, and its redirects and retries, go before all that a resumed crawl has queued.
        first = (
            every_run
            or terms.is_urgent
            or (parent is not None and parent.record.priority == URGENT)
        )
        priority = URGENT if retry and retry.goes_first else request.priority
        record.priority = URGENT if first else within_bounds(priority)
        record.sequence = self._sequence(request, record.id)
        if parent is not None or DELAY in meta:
            self._delay(record, request, retry.wait if retry else 0.0)
        try:
            self._storage.pack(record)
        except Unstorable:
            self._store.mark_seen(key, _LOST)
            raise
        for effect in terms.on_queued:
            effect()
        if mark is None:
            self._frontier.add(record)
        else:
            self._frontier.add_once_more(record, mark)
        if raises and unique and self._store.is_shared:  # It may yet prove to be a duplicate.
            self._raise_priority(request)
        return record

    def close(self) -> None:
        for part in (self._seeds, self.own_filter):
            if part is not None:
                part.close()

    def _delay(self, record: Record, request: Request, default: float) -> None:
        try:
            if delay := take_delay(request, default):
                record.not_before = self._frontier.clock() + delay
        except ConfigurationError as error:
            logger.error("%s %s is queued with no wait.", error, request)

    def _raise_priority(self, request: Request) -> None:
        fingerprint = self._maker.fingerprint(request)
        self._frontier.raise_priority(seen_key(fingerprint), request.priority)
        if self._store.counters["revisit_pages"]:
            self._frontier.raise_priority(seen_key(fingerprint, RECURRING), request.priority)

    def _log_drop(self, request: Request, drop: Drop) -> None:
        if drop is DUPLICATE:
            self.dupefilter.log(request, self._spider)
        else:
            logger.debug("Dropped %s: %s", request, drop.reason)

    def _key(
        self, request: Request, parent: Download | None, *, every_run: bool
    ) -> tuple[bytes | None, bool]:
        """Its key, or None if the project's own filter drops it, and whether that must be new."""
        if not request.dont_filter:
            key = seen_key(self._maker.fingerprint(request))
            if self.own_filter is None:
                return key, True
            return None if self.own_filter.has_seen(request, key) else key, False
        if parent is not None and request.url == parent.request.url:
            return parent.record.key, False
        fingerprint = self._maker.fingerprint(request)
        if self._seeds is None or parent is not None or every_run or not is_seed(request):
            return seen_key(fingerprint, UNFILTERED), False
        # The nth time that a run yields a seed, it gets the same key as in every other run.
        first = seen_key(fingerprint, SEEDS)
        repeats = self._seeds.count(first)
        return seen_key(b"%b%d" % (first, repeats), SEEDS) if repeats else first, True

    def _is_retry(self, request: Request, record: Record, parent: Download | None) -> bool:
        if parent is not None and parent.is_withdrawn:
            return not parent.is_deferred  # That has given its page back to the budget.
        if parent is not None and parent.failures and request.url == parent.request.url:
            return True  # A retry that costs no attempt has no count.
        if not (request.dont_filter and request.meta.get("retry_times")):
            return False
        if parent is not None:
            return request.url == parent.request.url
        # A callback may have asked for it. But links can inherit the count, too.
        return self._frontier.is_under_way(record)

    def _sequence(self, request: Request, number: int) -> int:
        if self._start_lifo is not None and request.meta.get("is_start_request"):
            return _START_REQUESTS + (-number if self._start_lifo else number)
        return -number if self._lifo else number

    def _refuse(self, request: Request, cause: str) -> None:
        message = "%s is dropped, because it cannot be stored: %s. Others like it are not logged."
        self._storage.complain(message, request.url, cause)
        self._stats.inc_value(f"visitstate/refused/{RequestUnstorable.__name__}")
        error = RequestUnstorable(target_of_url(request.url).origin or "", printable(cause, 200))
        self.unstorable(request, cause)
        self._internals.call_errback(request, error)

    def _rejected(self, event: Rejected) -> None:
        self._store.mark_seen(event.record.key, _LOST)
        self._refuse(self._storage.peek(event.record) or Request(event.record.url), event.reason)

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
