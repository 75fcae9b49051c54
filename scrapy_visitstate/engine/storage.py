"""Opens the crawl's store, and moves requests in and out of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler

from ..common.containers import Hook
from ..common.logs import get_logger
from ..common.text import printable
from ..exceptions import ConfigurationError
from ..frontier.outcomes import STATUSES, Ending, Outcome
from ..frontier.policy import HOST_BYTES, Footprint
from ..frontier.records import URGENT, Place, Record
from ..frontier.shared_store import SharedStore
from ..frontier.store import Store
from ..stores.backend import Inbox, Post, StoreOptions
from ..stores.choice import open_backend
from ..stores.codec import RequestCodec, may_have_user_agent, plain_meta
from ..stores.errors import StoreRefused, Unreadable, Unstorable, is_disk_full
from ..stores.memory import MemoryStore
from .compat.process import forget_parsed_url, is_one_off_command
from .config.settings import Config
from .job_folder import fill_in_jobdir, guard_spider_state
from .loop import in_background, thread_safe_caller

logger = get_logger(__name__)

#: The shares of VISITSTATE_MEMORY_MB. The rest is for known links, and for the shapes of URLs.
_CACHE = 0.22
_HOSTS = 0.3
_RECORDS = 0.13
_ROBOTS = 0.1

#: What a record takes in memory, and how many of one queue are kept there.
_RECORD_BYTES = 600
_MAX_WINDOW = 64


#: Each kind of trouble with a request is logged once, up to this many kinds.
_MAX_COMPLAINTS = 100


class Storage:
    def __init__(self, crawler: Crawler, spider: Spider, config: Config) -> None:
        self._crawler = crawler
        self._spider = spider
        self._config = config
        self._complaints: set[str] = set()
        self._budget = budget = config.memory_mb * 2**20
        self.robots_bytes = int(budget * _ROBOTS)
        with _refusing():
            is_kept = not is_one_off_command(crawler)
            if is_kept:
                fill_in_jobdir(crawler, spider)
            #: None if the crawl is only in memory.
            self.backend = open_backend(crawler.settings, spider.name) if is_kept else None
        self._is_shared = self.backend is not None and self.backend.is_shared
        unpickles = config.allow_pickle or not self._is_shared
        self.codec = RequestCodec(spider, on_pickle=None if unpickles else self._pickled)
        #: Called at once when the store fails, with the reason to close for.
        self.failing: Hook[[str]] = Hook()
        #: Called soon after, when it will answer no more.
        self.failed: Hook[[]] = Hook()
        self.footprint = Footprint()
        if self.backend is not None:
            hosts, records = int(budget * _HOSTS), int(budget * _RECORDS / _RECORD_BYTES)
            self.footprint = Footprint(
                host_bytes=hosts,
                records=records,
                records_per_queue=_MAX_WINDOW,
                idle_hosts=hosts // HOST_BYTES // 4,
            )

    def open(self) -> tuple[Store, Inbox | None]:
        if self.backend is None:
            in_memory = MemoryStore()
            in_memory.keeps_log = bool(self._config.log)
            return in_memory, None
        config = self._config
        post = thread_safe_caller()
        spiders = [self._spider.name, *filter(None, [config.renamed_from])]
        cache_bytes = int(self._budget * _CACHE)
        with _refusing():
            options = StoreOptions(
                post=post,
                cache_bytes=cache_bytes,
                claim_time=config.claim_time,
                patience=config.patience,
                spiders=spiders,
                keeps_log=bool(config.log),
                restarts=config.restart_finished,
            )
            store, inbox = self.backend.open(options)
        store.failed.add(partial(self._stop_crawl, post, self.backend.name))
        if isinstance(store, SharedStore):
            logger.info(
                "Worker %s has joined the crawl %s (run %d, %d requests scheduled)",
                store.worker_name,
                self.backend.name,
                store.run,
                store.unfinished,
            )
            return store, inbox
        guard_spider_state(Path(self.backend.name))
        if store.run > 1 and is_empty(store):
            logger.info("Starting the job in %s afresh (run %d)", self.backend.name, store.run)
        elif store.run > 1:
            crashed = ""
            if store.crashed:
                crashed = ", which did not stop cleanly: a few pages may be fetched again"
            logger.info("Resuming crawl (%d requests scheduled)%s", store.unfinished, crashed)
        return store, inbox

    def pack(self, record: Record) -> None:
        """Give the record the payload that its store can keep, or raise Unstorable."""
        if self.backend is None:
            forget_parsed_url(record.payload)  # It may be queued for long.
            return
        try:
            payload = self.codec.encode(record)
            self.backend.check(payload, record.url)
            record.payload = payload
        except Unstorable as error:
            self._crawler.stats.inc_value("scheduler/unserializable")
            if self._is_shared:  # It cannot stay in memory, since its host may be another worker's.
                raise
            if self._crawler.stats.get_value("scheduler/unserializable") == 1:
                logger.warning(
                    "%s cannot be stored (%s). It stays in memory, and is lost if the crawl stops "
                    "before its turn. Others like it are counted in scheduler/unserializable.",
                    record.payload,
                    error,
                )

    def unpack(self, record: Record) -> Request | Ending:
        """Make the record's request again, or return the ending that keeps it for a later run."""
        payload: Request | bytes = record.payload
        try:
            request = self.codec.decode(record) if isinstance(payload, bytes) else payload
        except Unreadable as error:
            return Ending(Outcome.SET_ASIDE, printable(str(error), limit=200), Place.NEXT_RUN)
        is_raised = request is payload and int(request.priority) < record.priority < URGENT
        if is_raised and not record.recurs:
            request.priority = record.priority
        if record.is_afresh:
            request.meta.pop("retry_times", None)
            request.meta["dont_cache"] = True  # The HTTP cache may have kept the failure.
        return request

    def note_set_aside(self, record: Record, ending: Ending) -> None:
        self._crawler.stats.inc_value("visitstate/set_aside")
        self.complain(
            "The stored request for %s cannot be run: %s. It is set aside, with any others like "
            "it, and is tried again each time the job is resumed.",
            record.url,
            ending.detail,
        )

    def peek(self, record: Record) -> Request | None:
        return found if isinstance(found := self.unpack(record), Request) else None

    def meta_of(self, record: Record) -> dict[str, Any]:
        """The request's meta, to be read. That is much cheaper than making the request again."""
        if isinstance(record.payload, bytes) and (meta := plain_meta(record.payload)) is not None:
            return meta
        request = self.peek(record)
        return {} if request is None else request.meta

    def user_agent(self, record: Record) -> bytes | None:
        if isinstance(record.payload, bytes) and not may_have_user_agent(record.payload):
            return None
        request = self.peek(record)
        return None if request is None else request.headers.get(b"User-Agent")

    def _pickled(self, request: Request, part: str) -> None:
        self.complain(
            "%s is stored as a pickle, because JSON cannot hold its %s. It and all like it are set "
            "aside until a run with VISITSTATE_ALLOW_PICKLE = True.",
            request.url,
            part,
        )

    def complain(self, message: str, url: str, cause: str) -> None:
        """Log an error about a request, once for each cause."""
        if cause not in self._complaints and len(self._complaints) < _MAX_COMPLAINTS:
            self._complaints.add(cause)
            logger.error(message, printable(url, 200), printable(cause, 200))

    def _stop_crawl(self, post: Post, place: str, error: Exception) -> None:
        def close() -> None:
            self.failed()
            if (engine := self._crawler.engine).spider is not None:
                in_background(engine.close_spider_async(reason=reason))

        is_full = is_disk_full(error)
        reason = "disk_full" if is_full else "store_error"
        logger.error(
            "The crawl cannot be saved in %s: %s. It stops, to resume from its last commit%s.",
            place,
            error,
            " once there is room" if is_full else "",
        )
        self.failing(reason)
        post(close)


def is_empty(store: Store) -> bool:
    """Whether the job has had no request, or none since a fresh start."""
    return not (store.unfinished or any(store.counters[status] for status in STATUSES))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except StoreRefused as error:
        raise ConfigurationError(str(error)) from None
