"""Keeps the feeds of a durable crawl in step with its commits."""

import codecs
import json
import logging
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.extensions import feedexport

from ..compat.process import flush_feeds

logger = logging.getLogger(__name__)

_JSON_LINES = ("jsonlines", "jsonl", "jl")


class Feeds:
    """Calls ``on_error`` when an item may not have reached its feed."""

    def __init__(self, crawler: Crawler, on_error: Callable[[Exception], None]) -> None:
        self._crawler = crawler
        self._on_error = on_error
        self._prepared: dict[str, feedexport.FeedSlot] = {}
        exporter = crawler.get_extension(feedexport.FeedExporter)
        if exporter is None:
            return
        self._exporter = exporter
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        # Scrapy only logs a failed write, and the item's page would be committed as done.
        if type(exporter).item_scraped is feedexport.FeedExporter.item_scraped:
            crawler.signals.disconnect(exporter.item_scraped, signals.item_scraped)
            crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def flush(self) -> None:
        try:
            flush_feeds(self._crawler)
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        named = OSError(f"a feed cannot be written ({error})")
        named.errno = error.errno
        self._on_error(named)

    def _spider_opened(self) -> None:
        for slot in self._exporter.slots:
            _warn_if_unsafe(slot)
        try:
            self._prepare_files()
        except OSError as error:
            self._fail(error)

    def _item_scraped(self, item: Any, spider: Spider) -> None:
        try:
            self._prepare_files()  # Each batch has a file of its own.
            self._exporter.item_scraped(item, spider)
        except OSError as error:
            self._fail(error)

    def _prepare_files(self) -> None:
        for slot in self._exporter.slots:
            if self._prepared.get(slot.uri_template) is not slot:
                self._prepared[slot.uri_template] = slot
                if (path := _file_of_lines(slot)) is not None:
                    _end_last_line(path, is_json=slot.format in _JSON_LINES)


def _warn_if_unsafe(slot: feedexport.FeedSlot) -> None:
    if isinstance(slot.storage, feedexport.BlockingFeedStorage) or slot.feed_options.get(
        "postprocessing"
    ):
        logger.warning(
            "A %s feed is uploaded or post-processed, so a crash loses items of pages that the job "
            "has as done. A plain local feed keeps them.",
            slot.format,
        )
    elif isinstance(slot.storage, feedexport.FileFeedStorage) and slot.feed_options.get(
        "overwrite"
    ):
        logger.warning(
            "Each run of this job overwrites %s, but does not fetch the earlier runs' pages "
            "again. To keep their items, append to the feed (-o, not -O).",
            slot.storage.path,
        )


def _file_of_lines(slot: feedexport.FeedSlot) -> Path | None:
    """The file that the slot is about to append lines to, if it has any already."""
    options = slot.feed_options
    if (
        not isinstance(slot.storage, feedexport.FileFeedStorage)
        or slot.file is not None
        or slot.format not in (*_JSON_LINES, "csv")
        or options.get("postprocessing")
        or codecs.lookup(options.get("encoding") or "utf-8").name.startswith(("utf-16", "utf-32"))
    ):
        return None
    path = Path(slot.storage.path)
    return path if path.is_file() and path.stat().st_size else None


def _end_last_line(path: Path, *, is_json: bool) -> None:
    """Keep the next item from being joined to one that a crash or a full disk cut short."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = content.rfind(b"\n") + 1
            tail = content[start:]
        if is_json and _is_half_an_item(tail):
            # No commit has followed it, so its page is still queued.
            file.truncate(start)
            logger.info("Removed a half-written item (%d bytes) from %s", len(tail), path)
        elif tail:
            file.seek(start + len(tail))
            file.write(b"\n")


def _is_half_an_item(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace"))
    except ValueError:
        return line.startswith(b"{")
    return False
