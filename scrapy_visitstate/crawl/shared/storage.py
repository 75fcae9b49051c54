"""Opens a shared crawl's store, and packs requests so that any worker can run them."""

from __future__ import annotations

import logging
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler

from ...core.records import Record
from ...core.shared.store import SharedStore
from ...core.text import printable
from ...exceptions import ConfigurationError
from ...stores.codec import RequestCodec
from ...stores.errors import StoreFailed, StoreRefused, Unstorable
from ...stores.postgres import columns
from ...stores.postgres.location import Location, require_driver
from ..settings import Config

logger = logging.getLogger(__name__)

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
        from ...stores.postgres.store import PostgresStore  # It needs the optional driver.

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
