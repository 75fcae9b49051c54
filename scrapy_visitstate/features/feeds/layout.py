"""Finds what a feed's exporter writes around its items, by trying it out on a buffer."""

import csv
import io
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

from scrapy.crawler import Crawler
from scrapy.extensions.postprocessing import PostProcessingManager
from scrapy.utils.misc import build_from_crawler, load_object

from ...common.logs import get_logger

logger = get_logger(__name__)

#: So many bytes of a file are enough to hold its header row.
BEGINNING = 2**16


class FeedBuffer(io.RawIOBase):
    """The file that an exporter writes to.

    It looks new in each run, so the exporter writes all that a feed begins with.
    """

    def __init__(self, *, is_seekable: bool) -> None:
        self._is_seekable = is_seekable
        self._chunks: list[bytes] = []
        self._size = 0

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._is_seekable

    def tell(self) -> int:
        return self._size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset if whence == io.SEEK_SET else self._size + offset
        if position != self._size:
            raise io.UnsupportedOperation("its exporter goes back to what it has written")
        return position

    def write(self, data: Any) -> int:
        chunk = bytes(memoryview(data))
        if chunk:
            self._chunks.append(chunk)
            self._size += len(chunk)
        return len(chunk)

    def take(self) -> list[bytes]:
        """What each call of ``write`` has added since the last time."""
        chunks, self._chunks = self._chunks, []
        return chunks


class Opening(NamedTuple):
    """What goes before a run's first item: in a new file, and behind other items."""

    head: bytes
    separator: bytes


class FeedLayout:
    def __init__(self, crawler: Crawler, exporter: type, options: dict[str, Any]) -> None:
        from scrapy import exporters  # It loads pydantic, if that is installed.

        lines = exporters.JsonLinesItemExporter, exporters.CsvItemExporter
        others = (
            exporters.JsonItemExporter,
            exporters.XmlItemExporter,
            exporters.PickleItemExporter,
            exporters.MarshalItemExporter,
            exporters.PprintItemExporter,
        )
        self._crawler = crawler
        self._exporter = exporter
        self._options = options
        self.fields = options["fields"]
        self.plugins = [*map(load_object, options.get("postprocessing") or ())]
        #: Whether its exporter writes each item whole, as it comes.
        self.is_known = issubclass(exporter, (*lines, *others))
        self.is_csv = issubclass(exporter, exporters.CsvItemExporter)
        #: What a feed with no items begins and ends with.
        self.head = b""
        self.foot = b""
        #: What Scrapy's own exporter puts between two items.
        self.separator = b""
        self.has_header_row = False
        self._encoding = "utf-8"
        if self.is_known:
            self._try_with_no_item()
        if issubclass(exporter, exporters.JsonItemExporter):
            self.separator = b",\n" if self.head.endswith(b"\n") else b","
        self.has_lines = issubclass(exporter, lines) and not self.foot
        self._byte_order_mark = "".encode(self._encoding)
        self.newline = "\n".encode(self._encoding).removeprefix(self._byte_order_mark)

    def new_buffer(self) -> FeedBuffer:
        # Scrapy's file is not seekable behind plugins, which decides about a byte order mark.
        return FeedBuffer(is_seekable=not self.plugins)

    def new_exporter(self, buffer: FeedBuffer, fields: Any) -> Any:
        options = self._options
        return build_from_crawler(
            self._exporter,
            self._crawler,
            buffer,
            fields_to_export=fields,
            encoding=options["encoding"],
            indent=options["indent"],
            **options["item_export_kwargs"],
        )

    def opening_of(self, item: Any, fields: Any) -> Opening | None:
        """Compare the item as the first of a feed with the same item as a later one.

        Return None if that tells nothing, as when the exporter numbers its items or drops repeats.
        """
        buffer = self.new_buffer()
        outputs = []
        try:
            trial = self.new_exporter(buffer, fields)
            trial.start_exporting()
            buffer.take()
            for _ in range(3):
                trial.export_item(item)
                outputs.append(b"".join(buffer.take()))
            trial.finish_exporting()
        except Exception:
            logger.debug("%s cannot be tried out", self._exporter.__name__, exc_info=True)
            return None
        first, second, third = outputs
        if not second or second != third:
            return None
        same = 0  # The item itself is what both end with.
        while same < min(len(first), len(second)) and first[-1 - same] == second[-1 - same]:
            same += 1
        return Opening(first[: len(first) - same], second[: len(second) - same])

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

    def rows_of(self, beginning: bytes) -> bytes:
        """The beginning of a CSV feed, from its header row on."""
        return beginning.removeprefix(self.head).removeprefix(self._byte_order_mark)

    def columns_of(self, rows: bytes) -> list[str]:
        text = io.StringIO(rows.decode(self._encoding, errors="replace"), newline="")
        try:
            return next(csv.reader(text, self._dialect), [])
        except (csv.Error, ValueError):
            return []

    def _try_with_no_item(self) -> None:
        buffer = self.new_buffer()
        trial = self.new_exporter(buffer, self.fields)
        trial.start_exporting()
        self.head = b"".join(buffer.take())
        trial.finish_exporting()
        self.foot = b"".join(buffer.take())
        self._encoding = getattr(trial, "encoding", None) or "utf-8"
        if self.is_csv:
            self.has_header_row = trial.include_headers_line
            self._dialect = getattr(trial.csv_writer, "dialect", "excel")
