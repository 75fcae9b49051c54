"""Keeps the feeds in step with the commits, by standing in for each one's storage."""

import io
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...core.containers import Hook
from ...core.records import REPORTS, Ending
from ...core.store import JsonTable, Store
from ...stores.folders import SPOOLS
from ..compat.feeds import FeedInternals
from ..download.observers import DownloadObserver, DownloadReport
from ..exit_status import ExitStatus
from ..launched import Launch
from ..persistence.storage import is_empty
from .feed import Feed
from .layout import FeedBuffer, FeedLayout, Sink
from .local import LocalFeed
from .numbering import WorkerFeeds
from .spool import Spool
from .tail import FeedTail

logger = logging.getLogger(__name__)


class Feeds(DownloadObserver):
    def __init__(
        self,
        crawler: Crawler,
        spider: Spider,
        store: Store,
        status: ExitStatus,
        *,
        is_restarted: bool,
    ) -> None:
        """Raise ConfigurationError if this run would spoil the items of an earlier one."""
        self._crawler = crawler
        self._spider = spider
        self._store = store
        self._status = status
        self._feeds: dict[str, Feed] = {}
        self._buffers: list[FeedBuffer] = []
        self._sinks: WeakKeyDictionary[FeedSlot, Sink] = WeakKeyDictionary()
        #: What earlier runs have not delivered, and those of them that this run adds to.
        self._left: list[Spool] = []
        self._unclosed: dict[Spool, Feed] = {}
        self._delivering: Deferred[None] | None = None
        self._is_closed = False
        #: A job that starts afresh each time is meant to overwrite, unless this run resumes one.
        self._may_overwrite = is_restarted and is_empty(store)
        self._tails: list[FeedTail] = []
        #: The items of the tasks' reports that are under way.
        self._held: dict[Request, list[Any]] = {}
        #: Called when there is something to flush.
        self.written: Hook[[]] = Hook()
        self._exporter = exporter = crawler.get_extension(FeedExporter)
        if store.durable:
            self._take_over(exporter)
        crawler.signals.connect(self._exporter_closed, signals.feed_exporter_closed)
        # Scrapy only logs a failed write, and the item's page would be committed as done.
        if exporter and type(exporter).item_scraped is FeedExporter.item_scraped:
            crawler.signals.disconnect(exporter.item_scraped, signals.item_scraped)
            crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def flush(self) -> None:
        """Call before each commit."""
        with suppress(OSError), self._failing():
            for buffer in self._buffers:
                buffer.drain()
            for tail in self._tails:
                tail.note_size()
            for slot in self._exporter.slots if self._exporter else ():
                if isinstance(slot.file, io.BufferedWriter) and not slot.file.closed:
                    slot.file.flush()

    def sending(self, download: DownloadReport) -> None:
        if download.record.queue.group == REPORTS and self._store.durable:
            self._held[download.request] = []

    def done(self, download: DownloadReport) -> bool:
        """No commit has a report's items without its end, so that a crash cannot repeat them."""
        for item in self._held.pop(download.request, ()):
            self._item_scraped(item, self._spider)
        return False

    def close(self) -> None:
        """Call after the last commit. Scrapy closes the feeds later."""
        self._is_closed = True

    def _take_over(self, exporter: FeedExporter | None) -> None:
        jobdir, store = self._crawler.settings["JOBDIR"], self._store
        folder = Path(jobdir, SPOOLS) if jobdir else None
        self._left = Spool.left_in(folder) if folder else []
        history = JsonTable(store, "feeds")
        has_no_history = not history.get("kept") and store.counters[Ending.FETCHED.value] > 0
        if exporter is not None:
            internals = FeedInternals(exporter, self._spider)
            launch = Launch.of(self._crawler.settings)
            own = WorkerFeeds(exporter, internals, launch) if launch else None
            for template, options in exporter.feeds.items():
                layout = FeedLayout(self._crawler, exporter.exporters[options["format"]], options)
                feed = self._feeds[template] = Feed(
                    template, options, layout, internals, store, folder
                )
                if own is not None:
                    own.begin(feed)
                feed.check(self._left, has_no_history=has_no_history)
                feed.warn_if_unsafe(may_overwrite=self._may_overwrite)
            internals.on_new_slot(lambda template: self._feeds[template].next_batch(), self._adopt)
        history.put("kept", True)
        self._crawler.signals.connect(self._deliver_what_is_left, signals.engine_started)

    def _adopt(self, slot: FeedSlot) -> None:
        feed = self._feeds[slot.uri_template]
        if feed.is_local:
            self._write_locally(feed, slot)
        elif feed.is_spooled:
            self._spool(feed, slot)
        elif feed.appends_by_ftp(slot.uri):
            slot.storage.overwrite = False  # type: ignore[attr-defined]

    def _write_locally(self, feed: Feed, slot: FeedSlot) -> None:
        storage: Any = slot.storage
        path, jobdir, tail = Path(storage.path), self._crawler.settings["JOBDIR"], None
        if jobdir and not self._store.is_shared:
            self._tails.append(tail := FeedTail(path, Path(jobdir), self._store))
        local, open_file = LocalFeed(path, feed.layout, tail), storage.open

        async def close() -> None:
            local.close()
            if tail is not None and not self._is_closed:  # No later run returns to a full batch.
                self._tails.remove(tail)
                tail.forget()

        if not feed.options.get("overwrite"):
            with suppress(OSError), self._failing():
                local.mend(crashed=self._store.crashed or self._store.is_shared)
        self._stand_in(feed, slot, local, lambda: local.open(open_file(self._spider)), close)

    def _spool(self, feed: Feed, slot: FeedSlot) -> None:
        spool = feed.spool_for(slot.uri, self._left)
        names = {each.name for each in self._feeds.values()}
        for old in self._left:
            # The user has changed the URI, perhaps because nothing could be sent to it.
            if (
                not spool.facts.size
                and old.facts.kind == feed.kind
                and old.facts.template not in names
            ):
                self._left.remove(old)
                spool = old.readdressed(spool.facts, feed.layout)
                break
        if spool.facts.size:
            self._unclosed[spool] = feed  # Scrapy does not close a slot that gets no item.
            feed.note_use(slot.uri, spool.known_head(), slot.batch_id)
        self._stand_in(feed, slot, spool, lambda: None, partial(self._deliver, feed, spool))

    def _stand_in(
        self,
        feed: Feed,
        slot: FeedSlot,
        sink: Sink,
        begin: Callable[[], None],
        end: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        def open_buffer(spider: Spider) -> FeedBuffer:
            begin()
            self._buffers.append(buffer := FeedBuffer(feed.layout, sink))
            return buffer

        def drain_and_store(buffer: FeedBuffer) -> Deferred[None]:
            self._buffers.remove(buffer)
            with self._failing():
                buffer.drain(is_last=True)
            return deferred_from_coro(end())

        self._sinks[slot] = sink
        slot.feed_options = {k: v for k, v in slot.feed_options.items() if k != "postprocessing"}
        vars(slot.storage).update(open=open_buffer, store=drain_and_store)

    def _item_scraped(self, item: Any, spider: Spider, response: Any = None) -> None:
        assert self._exporter is not None
        if (held := self._held.get(getattr(response, "request", None))) is not None:  # type: ignore[arg-type]
            held.append(dict(item) if type(item) is dict else item)
            return
        beginning = [slot for slot in self._exporter.slots if self._feeds and not slot.itemcount]
        # A crawl in memory goes on, as it does in Scrapy, which logs the error.
        with suppress(*[OSError] * self._store.durable), self._failing():
            for slot in beginning:
                self._keep_columns(slot, item)
            self._exporter.item_scraped(item, spider)
        for slot in beginning:
            if slot.itemcount and not self._is_closed:
                head = slot.file.head if isinstance(slot.file, FeedBuffer) else b""
                self._feeds[slot.uri_template].note_use(slot.uri, head, slot.batch_id)
        self.written()

    def _keep_columns(self, slot: FeedSlot, item: Any) -> None:
        """Scrapy takes a CSV feed's columns from its first item, and so anew in each run."""
        feed, sink = self._feeds[slot.uri_template], self._sinks.get(slot)
        if (
            sink
            and feed.layout.has_header_row
            and not (feed.options["fields"] or feed.options.get("overwrite"))
        ):
            columns = feed.layout.columns(sink.known_head())
            from itemadapter import ItemAdapter  # It loads pydantic, if that is installed.

            fits = columns and set(ItemAdapter(item).field_names()) <= set(columns)
            slot.feed_options["fields"] = columns if fits else None

    async def _deliver(self, feed: Feed, spool: Spool) -> None:
        self._unclosed.pop(spool, None)
        try:
            await spool.deliver(feed.storage_for(spool), feed.layout, self._spider)
        except Exception as error:
            self._status.fail("feed_error")
            logger.error(
                "Items cannot be delivered to %s (%r). They stay in the job, and the next run "
                "sends them.",
                *(spool.facts.uri, error),
            )
            raise

    def _deliver_what_is_left(self) -> None:
        async def deliver_each(left: list[Spool]) -> None:
            feeds = {
                (feed.name, feed.kind): feed for feed in self._feeds.values() if feed.is_spooled
            }
            for spool in left:
                if (feed := feeds.get((spool.facts.template, spool.facts.kind))) is None:
                    logger.error(
                        "Items for %s have not been delivered, and FEEDS no longer has that feed. "
                        "They stay in %s until it does again.",
                        *(spool.facts.uri, spool.path),
                    )
                    continue
                with suppress(Exception):
                    await self._deliver(feed, spool)
                    logger.info("Delivered an earlier run's items to %s", spool.facts.uri)

        self._delivering = deferred_from_coro(deliver_each(self._left))
        self._left = []

    async def _exporter_closed(self) -> None:
        if self._delivering is not None:
            await maybe_deferred_to_future(self._delivering)
        for spool, feed in list(self._unclosed.items()):
            with suppress(Exception):
                await self._deliver(feed, spool)
        if any(
            name.startswith("feedexport/failed_count") for name in self._crawler.stats.get_stats()
        ):
            self._status.fail("feed_error")

    @contextmanager
    def _failing(self) -> Iterator[None]:
        """After an error in the block, no page is committed as done."""
        try:
            yield
        except OSError as error:
            if self._store.durable and not self._is_closed:
                named = OSError(f"a feed cannot be written ({error})")
                named.errno = error.errno
                self._store.fail(named)
            else:
                self._status.fail("feed_error")
            raise
