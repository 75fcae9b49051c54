"""Keeps the feeds in step with the commits, by standing in for each one's storage."""

import io
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Spider, signals
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...common.containers import Hook
from ...common.logs import get_logger
from ...engine.compat.feeds import FeedInternals, replace_exporter
from ...engine.download.download import Download, Owner
from ...engine.download.processors import Processor
from ...engine.runtime import Runtime
from ...frontier.outcomes import FETCHED
from ...frontier.rounds import Run
from ...frontier.tables import Table
from ...stores.folders import BEGUN_FEEDS, SPOOLS, WORKERS
from ...workers.launched import Launch
from .editions import Edition, StartPageItems
from .feed import Feed
from .layout import FeedBuffer, FeedLayout
from .local import LocalFeed
from .numbering import number_feeds, uris_of_absent_workers
from .spool import Spool
from .tail import FeedTail
from .writer import FeedWriter, Sink

logger = get_logger(__name__)


class _HeldItems(list[Any]):
    """The items of a task's report, until that is done."""


class Feeds(Processor):
    def __init__(self, runtime: Runtime) -> None:
        """Raise ConfigurationError if this run would spoil the items of an earlier one."""
        self._crawler = crawler = runtime.crawler
        self._spider = runtime.spider
        self._store = store = runtime.store
        self._status = runtime.status
        self._downloads = runtime.downloads
        self._feeds: dict[str, Feed] = {}
        self._jobdir = Path(jobdir) if (jobdir := crawler.settings["JOBDIR"]) else None
        self._launch = Launch.of(crawler.settings)
        self._writers: list[FeedWriter] = []
        #: The slots whose use has yet to be noted, which waits for their first item.
        self._unused: dict[FeedSlot, Sink | None] = {}
        self._start_items: StartPageItems | None = None
        #: What earlier runs have not delivered, and those of them that this run adds to.
        self._left: list[Spool] = []
        self._unclosed: dict[Spool, Feed] = {}
        self._delivering: Deferred[None] | None = None
        self._is_closed = False
        self._tails: list[FeedTail] = []
        #: Called when there is something to flush.
        self.written: Hook[[]] = Hook()
        self._exporter = exporter = crawler.get_extension(FeedExporter)
        if store.durable:
            self._take_over(exporter, runtime.run)
        crawler.signals.connect(self._exporter_closed, signals.feed_exporter_closed)
        # Scrapy only logs a failed write, and the item's page would be committed as done.
        if exporter and type(exporter).item_scraped is FeedExporter.item_scraped:
            crawler.signals.disconnect(exporter.item_scraped, signals.item_scraped)
            crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def flush(self) -> None:
        """Write out the items so far. Call before each commit."""
        with suppress(OSError), self._failing():
            for writer in self._writers:
                writer.drain()
            for slot in [each for each in self._unused if each.itemcount]:
                self._note_use(slot)
            for tail in self._tails:
                tail.note_size()
            for slot in self._exporter.slots if self._exporter else ():
                if isinstance(slot.file, io.BufferedWriter) and not slot.file.closed:
                    slot.file.flush()

    def sending(self, download: Download) -> None:
        if download.owner is Owner.INTERNAL and self._store.durable:
            download.keep(_HeldItems())

    def done(self, download: Download) -> None:
        """Export a task report's items in one commit with its end, so no crash repeats them."""
        for item in download.state(_HeldItems) or ():
            self._item_scraped(item, self._spider)

    def close(self) -> None:
        """Call after the last commit. Scrapy closes the feeds later."""
        self._is_closed = True

    def _take_over(self, exporter: FeedExporter | None, run: Run) -> None:
        jobdir, store, launch = self._jobdir, self._store, self._launch
        if jobdir is not None:
            with suppress(OSError), self._failing():
                FeedTail.cut_all(jobdir, store)
        folder = jobdir / SPOOLS if jobdir else None
        self._left = Spool.left_in(folder) if folder else []
        history = Table(store, "feeds")
        has_no_history = not history.get("kept") and store.counters[FETCHED] > 0
        markers = launch.folder.job / WORKERS / BEGUN_FEEDS if launch else None
        self._edition = current = Edition(store, run, markers)
        if exporter is not None:
            internals = FeedInternals(exporter, self._spider)
            if launch is not None:
                number_feeds(exporter, internals, launch)
            for template, options in exporter.feeds.items():
                layout = FeedLayout(self._crawler, exporter.exporters[options["format"]], options)
                feed = self._feeds[template] = Feed(
                    template, options, layout, internals, store, folder, current
                )
                feed.check(self._left, has_no_history=has_no_history)
                feed.warn_if_unsafe()
            internals.on_new_slot(lambda template: self._feeds[template].next_batch(), self._adopt)
        if any(feed.overwrites for feed in self._feeds.values()):
            self._start_items = StartPageItems(store, current.first_run)
        history.put("kept", True)
        self._crawler.signals.connect(self._deliver_what_is_left, signals.engine_started)

    def _adopt(self, slot: FeedSlot) -> None:
        feed = self._feeds[slot.uri_template]
        absent = uris_of_absent_workers(slot.uri, self._launch) if self._launch else []
        with suppress(OSError), self._failing():
            feed.begin(slot.uri, self._left, absent)
        self._unused[slot] = None
        if feed.is_spooled:
            self._spool(feed, slot)
            return
        slot.storage = feed.storage(slot.uri)
        if feed.is_local:
            self._write_locally(feed, slot)

    def _write_locally(self, feed: Feed, slot: FeedSlot) -> None:
        storage: Any = slot.storage
        path = Path(storage.path)
        tail = self._new_tail(path)
        local = LocalFeed(path, feed.layout, tail)
        open_file = storage.open

        async def close() -> None:
            local.close()
            # If the last commit has failed, the next run takes back what that was to cover.
            if not self._is_closed:
                self._drop_tail(tail)

        with suppress(OSError), self._failing():
            tail.cut()
            if not feed.starts_over(slot.uri):
                local.mend()
        self._stand_in(feed, slot, local, lambda: local.open(open_file(self._spider)), close)

    def _spool(self, feed: Feed, slot: FeedSlot) -> None:
        spool = feed.spool_for(slot.uri, self._left)
        names = {each.name for each in self._feeds.values()}
        for old in self._left:
            # The user has changed the URI, perhaps because nothing could be sent to it.
            if (
                not spool.facts.size
                and old.is_pending
                and old.facts.kind == feed.kind
                and old.facts.template not in names
            ):
                self._left.remove(old)
                spool.discard()
                old.readdress(spool.facts)
                spool = old
                break
        spool.tail = self._new_tail(spool.path)
        if spool.is_pending:
            self._unclosed[spool] = feed  # Scrapy does not close a slot that gets no item.
            feed.note_use(slot.uri, spool.beginning(), slot.batch_id)
        self._stand_in(feed, slot, spool, lambda: None, partial(self._deliver, feed, spool))

    def _stand_in(
        self,
        feed: Feed,
        slot: FeedSlot,
        sink: Sink,
        begin: Callable[[], None],
        end: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        writer = FeedWriter(feed.layout, sink, feed.columns(slot.uri))

        def open_buffer(spider: Spider) -> FeedBuffer:
            begin()
            self._writers.append(writer)
            return writer.buffer

        def drain_and_store(buffer: FeedBuffer) -> Deferred[None]:
            self._writers.remove(writer)
            with self._failing():
                writer.close()
                if slot in self._unused and slot.itemcount and not self._is_closed:
                    self._note_use(slot)
            return deferred_from_coro(end())

        self._unused[slot] = sink
        slot.feed_options = {k: v for k, v in slot.feed_options.items() if k != "postprocessing"}
        replace_exporter(slot, writer)
        vars(slot.storage).update(open=open_buffer, store=drain_and_store)

    def _note_use(self, slot: FeedSlot) -> None:
        sink = self._unused.pop(slot)
        head = sink.beginning() if isinstance(sink, Spool) else b""
        self._feeds[slot.uri_template].note_use(slot.uri, head, slot.batch_id)

    def _new_tail(self, path: Path) -> FeedTail:
        tail = FeedTail(path, self._jobdir, self._store)
        self._tails.append(tail)
        return tail

    def _drop_tail(self, tail: FeedTail) -> None:
        self._tails.remove(tail)
        if self._is_closed:
            tail.forget()
        else:  # No later run returns to a full batch.
            tail.retire()

    def _item_scraped(self, item: Any, spider: Spider, response: Any = None) -> None:
        assert self._exporter is not None
        download = self._downloads.find(getattr(response, "request", None))
        if download is not None and (held := download.state(_HeldItems)) is not None:
            held.append(dict(item) if type(item) is dict else item)
            return
        exporter = self._exporter
        skipped = []
        if (
            self._start_items
            and not self._is_closed
            and self._start_items.is_repeat(item, response)
        ):
            skipped = [s for s in exporter.slots if self._feeds[s.uri_template].is_continued]
            exporter.slots = [slot for slot in exporter.slots if slot not in skipped]
        try:
            # A crawl in memory goes on, as it does in Scrapy, which logs the error.
            with suppress(OSError) if self._store.durable else nullcontext(), self._failing():
                exporter.item_scraped(item, spider)
        finally:
            exporter.slots += skipped
        self.written()

    async def _deliver(self, feed: Feed, spool: Spool) -> None:
        self._unclosed.pop(spool, None)
        if spool.tail is not None:  # What has been delivered cannot be taken back.
            self._drop_tail(spool.tail)
            spool.tail = None
        try:
            await spool.deliver(feed.storage_for(spool), feed.layout, self._spider)
        except Exception as error:
            self._status.fail("feed_error")
            logger.error(
                "Items cannot be delivered to %s (%r). They stay in the job, and the next run "
                "sends them.",
                spool.facts.uri,
                error,
            )
            raise

    def _deliver_what_is_left(self) -> None:
        async def deliver_each(left: list[Spool]) -> None:
            feeds = {
                (feed.name, feed.kind): feed for feed in self._feeds.values() if feed.is_spooled
            }
            for spool in left:
                if not spool.is_pending:
                    continue
                if (feed := feeds.get((spool.facts.template, spool.facts.kind))) is None:
                    logger.error(
                        "Items for %s have not been delivered, and FEEDS no longer has that feed. "
                        "They stay in %s until it does again.",
                        spool.facts.uri,
                        spool.path,
                    )
                    continue
                with suppress(Exception):
                    await self._deliver(feed, spool)
                    logger.info("Delivered an earlier run's items to %s", spool.facts.uri)

        names = {feed.name for feed in self._feeds.values()}
        for spool in self._left:
            # No run returns to a URI that its feed has moved on from, or of another edition.
            if not spool.is_pending and (self._edition.is_new or spool.facts.template in names):
                spool.discard()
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
        """Fail the store on a write error, so that no further page is committed as done."""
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
