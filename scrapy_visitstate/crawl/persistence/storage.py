"""Chooses the crawl's store, and moves requests in and out of it."""

from __future__ import annotations

import errno
import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from ...core.cluster.store import SharedStore
from ...core.hosts.cache import HOST_BYTES
from ...core.policy import Footprint
from ...core.records import Record
from ...core.store import Store
from ...core.text import printable
from ...exceptions import ConfigurationError
from ...stores.codec import RequestCodec, may_have_user_agent
from ...stores.errors import StoreFailed, StoreRefused, Unreadable, Unstorable
from ...stores.memory import MemoryStore
from ...stores.postgres import columns
from ...stores.postgres.location import Location, require_driver
from ...stores.sqlite.background import BackgroundCommits
from ...stores.sqlite.store import SQLiteStore
from ..compat.internals import is_one_off_command
from ..config.settings import Config
from ..loop import thread_safe_caller
from .spider_state import guard_spider_state

logger = logging.getLogger(__name__)

#: The shares of VISITSTATE_MEMORY_MB. The rest is for calls that wait while a commit is written.
_CACHE, _HOSTS, _RECORDS, _ROBOTS = 0.3, 0.35, 0.15, 0.1
_RECORD_BYTES = 600
_MAX_WINDOW = 64


class Storage:
    def __init__(self, crawler: Crawler, config: Config) -> None:
        assert crawler.spider is not None
        self._crawler = crawler
        self._warned = False
        budget = config.memory_mb * 2**20
        self.robots_bytes = int(budget * _ROBOTS)
        #: Called after the store has answered late.
        self.on_answers: Callable[[], None] = lambda: None
        self.on_failure: Callable[[], None] = lambda: None
        self._cache_bytes = int(budget * _CACHE)
        is_kept = not is_one_off_command(crawler)
        self._database = SharedStorage(crawler, config) if is_kept and config.store else None
        self._folder = crawler.settings["JOBDIR"] if is_kept else None
        self._codec = self._database.codec if self._database else RequestCodec(crawler.spider)
        #: Where the crawl is kept, for people. It is empty if that is only in memory.
        self.place = str(self._database.location if self._database else self._folder or "")
        self.footprint = Footprint()
        if self.place:
            self.footprint = Footprint(
                host_bytes=int(budget * _HOSTS),
                records=int(budget * _RECORDS / _RECORD_BYTES),
                records_per_queue=_MAX_WINDOW,
                idle_hosts=int(budget * _HOSTS / HOST_BYTES / 4),
            )

    def open(self) -> Store:
        if self._database is not None:
            post = thread_safe_caller()
            store = self._database.open(self._cache_bytes, post)
            store.on_error = lambda error: self._failed(error, post)
            return store
        return self._open_folder(Path(self._folder)) if self._folder else MemoryStore()

    def pack(self, record: Record) -> bool:
        """Give the record the payload that its store can keep. Return whether it can be queued."""
        if self._database is not None:
            return self._database.pack(record)
        if not self._folder:
            return True
        try:
            record.payload = self._codec.encode(record)
        except Unstorable as error:
            self._crawler.stats.inc_value("scheduler/unserializable")
            if not self._warned:
                self._warned = True
                logger.warning(
                    "%s cannot be stored (%s). It stays in memory, and is lost if the crawl stops "
                    "before its turn. Others like it are counted in scheduler/unserializable.",
                    *(record.payload, error),
                )
        return True

    def unpack(self, record: Record) -> Request:
        """Raise Unreadable if the request cannot be made again."""
        payload: Request | bytes = record.payload
        return self._codec.decode(record) if isinstance(payload, bytes) else payload

    def peek(self, record: Record) -> Request | None:
        try:
            return self.unpack(record)
        except Unreadable:
            return None

    def user_agent(self, record: Record) -> bytes | None:
        if isinstance(record.payload, bytes) and not may_have_user_agent(record.payload):
            return None
        request = self.peek(record)
        return None if request is None else request.headers.get(b"User-Agent")

    def _open_folder(self, folder: Path) -> Store:
        try:
            store = SQLiteStore(folder, self._cache_bytes)
        except StoreRefused as error:
            raise ConfigurationError(str(error)) from None
        except (OSError, sqlite3.Error) as error:
            raise ConfigurationError(f"JOBDIR {folder} cannot be used: {error}") from None
        guard_spider_state(folder)
        if store.run > 1:
            logger.info(
                "Resuming crawl (%d requests scheduled)%s",
                store.unfinished,
                ", which did not stop cleanly: a few pages may be fetched again" * store.crashed,
            )
        if store.lost:
            logger.warning(
                "%d requests that the last run could not store are lost. They will be accepted "
                "if the spider yields them again.",
                store.lost,
            )
        post = thread_safe_caller()
        return BackgroundCommits(
            store, post, self._answered, lambda error: self._failed(error, post)
        )

    def _answered(self) -> None:
        self.on_answers()

    def _failed(self, error: Exception, post: Callable[[Callable[[], None]], object]) -> None:
        is_full = "disk is full" in str(error) or getattr(error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
        )
        logger.error(
            "The crawl cannot be saved in %s: %s. It stops, to resume from its last commit%s.",
            *(self.place, error, " once there is room" * is_full),
        )
        post(lambda: self._close("disk_full" if is_full else "store_error"))

    def _close(self, reason: str) -> None:
        self.on_failure()
        engine = self._crawler.engine
        if engine.spider is not None:
            deferred_from_coro(engine.close_spider_async(reason=reason))


#: Each kind of trouble with a request is logged once, up to this many kinds.
_MAX_COMPLAINTS = 100


class SharedStorage:
    def __init__(self, crawler: Crawler, config: Config) -> None:
        assert crawler.spider is not None
        assert config.store is not None
        self._stats = crawler.stats
        self._config = config
        self._complaints: set[str] = set()
        self.codec = RequestCodec(crawler.spider, unpickles=config.allow_pickle)
        self.codec.on_pickle = self._pickled
        name = crawler.spider.name if config.crawl is None else config.crawl
        try:
            require_driver()
            self.location = Location(config.store, name)
        except StoreRefused as error:
            raise ConfigurationError(str(error)) from None

    def open(self, cache_bytes: int, post: Callable[[Callable[[], None]], object]) -> SharedStore:
        from ...stores.postgres.store import PostgresStore

        try:
            store = PostgresStore(
                self.location,
                claim_time=self._config.claim_time,
                patience=self._config.patience,
                cache_bytes=cache_bytes,
                post=post,
            )
        except StoreRefused as error:
            raise ConfigurationError(str(error)) from None
        except StoreFailed as error:
            raise ConfigurationError(f"{self.location.database} cannot be used: {error}") from None
        logger.info(
            "Worker %s has joined the crawl %s (run %d, %d requests scheduled)",
            *(store.worker_name, self.location, store.run, store.unfinished),
        )
        return store

    def pack(self, record: Record) -> bool:
        """A request cannot stay in memory instead, since its host may be another worker's."""
        try:
            payload = self.codec.encode(record)
            columns.check(record, payload)
        except Unstorable as error:
            self._stats.inc_value("scheduler/unserializable")
            self._complain(
                "%s is dropped, because a shared crawl cannot store it: %s. Others like it are "
                "counted in scheduler/unserializable.",
                *(record.payload, str(error)),
            )
            return False
        record.payload = payload
        return True

    def _pickled(self, request: Request, part: str) -> None:
        self._complain(
            "%s is stored as a pickle, because JSON cannot hold its %s. It and all like it are set "
            "aside until a run with VISITSTATE_ALLOW_PICKLE = True.",
            *(request, part),
        )

    def _complain(self, message: str, request: Request, cause: str) -> None:
        if cause not in self._complaints and len(self._complaints) < _MAX_COMPLAINTS:
            self._complaints.add(cause)
            logger.error(message, printable(request.url, 200), printable(cause, 200))
