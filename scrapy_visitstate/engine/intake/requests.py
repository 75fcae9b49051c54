"""Takes requests into the frontier: the duplicate filter, and their order."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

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
from ..meta import DELAY, SPENDS_BUDGET
from ..records import RecordMaker, is_seed, take_delay
from ..storage import Storage
from .own_filter import OwnFilter

logger = get_logger(__name__)

#: As in Scrapy, start requests come after the others of their priority.
_START_REQUESTS = 2**46


#: Has a start request sent in every run of a job, before the requests that are queued.
EVERY_RUN = "visitstate_every_run"
#: Has this request raise the priority of the one that it duplicates. It is not stored.
RAISES = "_visitstate_raises"


_USUAL = Admission()
#: The ending of a request that cannot be stored. It is accepted if it comes again.
_LOST = Ending(Outcome.LOST, "it could not be stored")


class _Keys(NamedTuple):
    #: The request's key in the seen set. None if the project's own filter drops the request.
    key: bytes | None
    #: Whether the request is dropped if that key has been seen.
    unique: bool
    #: For a seed in a later round, the key that must be new in its place.
    round_key: bytes | None = None


class Intake:
    """Every request that is to be queued comes through ``take``."""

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
        #: The keys of ``meta`` for which a feature's ``admit`` may choose another key than usual.
        self.special_meta = {EVERY_RUN}
        #: If a feature also does that by URL, this gives the namespace of a URL's key.
        self.namespace_of: Callable[[str], bytes] | None = None
        #: Called with a request that cannot be stored, and the cause.
        self.unstorable: Hook[[Request, str]] = Hook()
        driver.on(Duplicate, self._found_late)
        driver.on(Rejected, self._rejected)

    def take(self, request: Request, predecessor: Download | None) -> Record | None:
        """Queue the request unless it is dropped. It may replace a download, its predecessor."""
        try:
            return self._take(request, predecessor)
        except StoreFailed:
            return None  # The worker has given up its claims, so the request will come again.
        except Unstorable as error:
            self._refuse(request, str(error))
        except Exception as error:  # As from a fingerprinter, or from an attribute of an odd type.
            self._refuse(request, f"{type(error).__name__}: {error}")
        return None

    def close(self) -> None:
        for part in (self._seeds, self.own_filter):
            if part is not None:
                part.close()

    def _take(self, request: Request, predecessor: Download | None) -> Record | None:
        every_run = bool(request.meta.get(EVERY_RUN)) and is_seed(request)
        if every_run:
            request.dont_filter = True
        raises = request.meta.pop(RAISES, self._raises)

        # Each feature may drop the request, or amend the terms on which it is queued.
        terms = _USUAL
        for admit in self._chain.steps[Processor.admit]:
            answer = admit(request, predecessor, terms)
            if isinstance(answer, Drop):
                self._log_drop(request, answer)
                return None
            terms = answer

        # Drop it if it is a duplicate.
        key, unique, round_key = terms.key, terms.unique, None
        if key is None:
            key, unique, round_key = self._keys(request, predecessor, every_run=every_run)
        must_be_new = key if unique else round_key
        if key is None or (must_be_new is not None and self._store.has_seen(must_be_new)):
            self._log_drop(request, DUPLICATE)
            if raises:
                self._raise_priority(request)
            return None

        # Make its record, in a form that the store can keep.
        record = self._record(request, predecessor, terms, key, unique=unique, every_run=every_run)
        try:
            self._storage.pack(record)
        except Unstorable:
            self._store.mark_seen(key, _LOST)
            raise

        # Queue it.
        for effect in terms.on_queued:
            effect()
        if round_key is None:
            self._frontier.add(record)
        else:
            self._frontier.add_once_more(record, round_key)
        if raises and unique and self._store.is_shared:  # It may yet prove to be a duplicate.
            self._raise_priority(request)
        return record

    def _keys(self, request: Request, predecessor: Download | None, *, every_run: bool) -> _Keys:
        """Work out the keys of a request to which no feature has given one."""
        if not request.dont_filter:
            key = seen_key(self._maker.fingerprint(request))
            if self.own_filter is None:
                return _Keys(key, unique=True)
            if self.own_filter.has_seen(request, key):
                return _Keys(None, unique=False)
            return _Keys(key, unique=False)
        if predecessor is not None and request.url == predecessor.request.url:
            return _Keys(predecessor.record.key, unique=False)
        fingerprint = self._maker.fingerprint(request)
        if self._seeds is None or predecessor is not None or every_run or not is_seed(request):
            return _Keys(seen_key(fingerprint, UNFILTERED), unique=False)

        # The nth time that a run yields a seed, it gets the same key as in every other run.
        key = seen_key(fingerprint, SEEDS)
        if repeats := self._seeds.count(key):
            key = seen_key(b"%b%d" % (key, repeats), SEEDS)
        if self._round:
            round_key = seen_key(b"%b round %d" % (key, self._round), SEEDS)
            return _Keys(key, unique=False, round_key=round_key)
        return _Keys(key, unique=True)

    def _record(
        self,
        request: Request,
        predecessor: Download | None,
        terms: Admission,
        key: bytes,
        *,
        unique: bool,
        every_run: bool,
    ) -> Record:
        """Make the record of an accepted request: its queue, its place there, and any delay."""
        for queuing in self._chain.steps[Processor.queuing]:
            queuing(request, predecessor)
        record = self._maker.record(request, self._store.new_id(), key)
        record.unique = unique
        record.revisit_key = terms.revisit_key
        if terms.group:
            record.queue = record.queue._replace(group=terms.group)
        record.spends = terms.spends and bool(request.meta.get(SPENDS_BUDGET, True))
        if record.spends and (predecessor is not None or request.dont_filter):
            record.spends = not self._is_retry(request, record, predecessor)

        is_urgent = every_run or terms.is_urgent
        record.priority = URGENT if is_urgent else within_bounds(request.priority)
        if self._start_lifo is not None and request.meta.get("is_start_request"):
            record.sequence = _START_REQUESTS + (-record.id if self._start_lifo else record.id)
        else:
            record.sequence = -record.id if self._lifo else record.id

        if predecessor is not None:
            self._inherit(record, request, predecessor)
        elif DELAY in request.meta:
            self._delay(record, request, 0.0)
        for recorded in self._chain.steps[Processor.recorded]:
            recorded(record, request, predecessor)
        return record

    def _inherit(self, record: Record, request: Request, predecessor: Download) -> None:
        """Give a retry or a redirect what it takes from the download that it replaces."""
        retry = predecessor.retry
        if retry and retry.is_parked:
            record.queue = record.queue._replace(group=WAITING)
        if request.url == predecessor.request.url:
            record.failures = predecessor.failures
        # A login, and its redirects and retries, go before all that a resumed crawl has queued.
        if predecessor.record.priority == URGENT:
            record.priority = URGENT
        elif retry and retry.goes_first:
            record.priority = max(record.priority, within_bounds(URGENT))
        self._delay(record, request, retry.wait if retry else 0.0)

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

    def _is_retry(self, request: Request, record: Record, predecessor: Download | None) -> bool:
        """Whether its page has already been counted against its host's budget."""
        if predecessor is not None and predecessor.is_withdrawn:
            return True
        if (
            predecessor is not None
            and predecessor.failures
            and request.url == predecessor.request.url
        ):
            return True  # A retry that costs no attempt has no count.
        if not (request.dont_filter and request.meta.get("retry_times")):
            return False
        if predecessor is not None:
            return request.url == predecessor.request.url
        # A callback may have asked for it. But links can inherit the count, too.
        return self._frontier.is_under_way(record)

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
        """Report a duplicate that only the store has found. Scrapy took it for queued."""
        if (request := self._storage.peek(event.record)) is not None:
            self.dupefilter.log(request, self._spider)
            self._signals.send_catch_log(
                signals.request_dropped, request=request, spider=self._spider
            )


def _is_lifo(queue_class: str | type) -> bool:
    names = (cls.__name__ for cls in load_object(queue_class).__mro__)
    return next(("Lifo" in name for name in names if "Lifo" in name or "Fifo" in name), True)
