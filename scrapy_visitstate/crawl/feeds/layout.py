"""How a feed's format frames its items, and the file that an exporter writes them to."""

import codecs
import csv
import io
from collections.abc import Iterable
from typing import IO, Any, Protocol

from scrapy.crawler import Crawler
from scrapy.extensions.postprocessing import PostProcessingManager
from scrapy.utils.misc import build_from_crawler, load_object


class FeedLayout:
    def __init__(self, crawler: Crawler, exporter: type, options: dict[str, Any]) -> None:
        from scrapy import exporters  # It loads pydantic, if that is installed.

        lines = exporters.JsonLinesItemExporter, exporters.CsvItemExporter
        documents = exporters.JsonItemExporter, exporters.XmlItemExporter
        streams = (
            exporters.PickleItemExporter,
            exporters.MarshalItemExporter,
            exporters.PprintItemExporter,
        )
        self._options = options
        self._encoding = options["encoding"] or "utf-8"
        self.plugins = [*map(load_object, options.get("postprocessing") or ())]
        #: Whether its exporter writes each item whole, as it comes.
        self.is_known = issubclass(exporter, (*lines, *documents, *streams))
        self.is_csv = issubclass(exporter, exporters.CsvItemExporter)
        is_wide = codecs.lookup(self._encoding).name.startswith(("utf-16", "utf-32"))
        self.has_lines = issubclass(exporter, lines) and not is_wide
        #: What comes before the items of a document, between two runs' items, and after them.
        self.head = self.separator = self.foot = b""
        self.has_header_row = False
        if self.is_csv or issubclass(exporter, documents):
            self._try_out(crawler, exporter)
        if issubclass(exporter, exporters.JsonItemExporter):
            self.separator = self.head.replace(b"[", b",")

    def encode(self, data: bytes) -> bytes:
        buffer = io.BytesIO()
        self.write(buffer, [data])
        return buffer.getvalue()

    def write(self, file: IO[bytes], chunks: Iterable[bytes]) -> None:
        """Write through the feed's plugins, and leave the file open."""
        processed = (
            PostProcessingManager(self.plugins, file, self._options) if self.plugins else None
        )
        for chunk in chunks:
            (processed or file).write(chunk)
        if processed is not None:
            processed.close()

    def columns(self, header: bytes) -> list[str]:
        arguments = self._options["item_export_kwargs"]
        dialect = {
            name: arguments[name]
            for name in ("dialect", "delimiter", "quotechar")
            if name in arguments
        }
        text = header.decode(self._encoding, errors="replace").partition("\n")[0]
        return next(csv.reader([text], **dialect), [])

    def _try_out(self, crawler: Crawler, exporter: type) -> None:
        buffer, options = io.BytesIO(), self._options
        arguments = {"encoding": options["encoding"], "indent": options["indent"]}
        trial = build_from_crawler(
            exporter, crawler, buffer, **arguments, **options["item_export_kwargs"]
        )
        trial.start_exporting()
        self.head = buffer.getvalue()
        trial.finish_exporting()
        self.foot = buffer.getvalue()[len(self.head) :]
        self.has_header_row = self.is_csv and trial.include_headers_line


class Sink(Protocol):
    """Where a feed's items go at each commit."""

    def known_head(self) -> bytes:
        """What the items that it already has begin with."""

    def append(self, head: bytes, items: bytes) -> None: ...


class FeedBuffer(io.RawIOBase):
    """Holds what an exporter writes until the next commit, and so passes on only whole items."""

    def __init__(self, layout: FeedLayout, sink: Sink) -> None:
        self._layout = layout
        self._sink = sink
        self.head = layout.head
        self._awaits_header_row = layout.has_header_row
        self._has_begun = False
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._awaits_header_row:
            self.head, self._awaits_header_row = bytes(data), False
        else:
            self._chunks.append(bytes(data))
        return len(data)

    def drain(self, *, is_last: bool = False) -> None:
        if not self._chunks:
            return
        items, self._chunks = b"".join(self._chunks), []
        if not self._has_begun:
            items, self._has_begun = items.removeprefix(self._layout.head), True
        if items := items.removesuffix(self._layout.foot) if is_last else items:
            self._sink.append(self.head, items)
