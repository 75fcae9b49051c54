"""Stands in for a feed's exporter, to tell its items from what it writes around them."""

from typing import Any, NamedTuple, Protocol

from ...engine.compat.feeds import warn_of_dropped_fields
from ...frontier.tables import Table
from .layout import FeedLayout, Opening

_SAMPLE = 256


class Header(NamedTuple):
    """A CSV file's header. The order of the fields is stored. Bytes are kept as Latin-1."""

    #: What the file begins with, to tell it from another of the same name.
    beginning: str
    #: The file's last header row, and the fields that it stands for.
    row: str
    fields: list[str]
    run: int


class CsvColumns:
    """Keeps the columns of a CSV feed, which Scrapy takes from the first item of each run."""

    def __init__(
        self, layout: FeedLayout, history: Table, key: str | None, run: int, *, resumes: bool
    ) -> None:
        """``key`` is None for a file that no later run returns to."""
        self._layout = layout
        self._history = history
        self._key = key
        self._run = run
        self._resumes = resumes

    def choose(self, beginning: bytes, item: Any) -> list[str] | None:
        """The file's columns, or None if the item is to set new ones."""
        from itemadapter import ItemAdapter  # It loads pydantic, if that is installed.

        header = self._last_header(beginning)
        if header is None:
            fields = self._layout.columns_of(self._layout.rows_of(beginning))
        elif self._resumes or header.run == self._run:  # One run would have kept them.
            return header.fields or None
        else:
            fields = header.fields
        return fields if fields and set(ItemAdapter(item).field_names()) <= set(fields) else None

    def begin(self, beginning: bytes, head: bytes, fields: list[str]) -> bytes:
        """Note this run's header row, and return it unless the file already has it."""
        row = self._layout.rows_of(head)
        header = self._last_header(beginning)
        known = header.row.encode("latin-1") if header else self._layout.rows_of(beginning)
        if self._key is not None:
            sample = (beginning or head)[:_SAMPLE].decode("latin-1")
            self._history.put(self._key, Header(sample, row.decode("latin-1"), fields, self._run))
        return b"" if known.startswith(row) else row

    def _last_header(self, beginning: bytes) -> Header | None:
        if self._key is None or (stored := self._history.get(self._key)) is None:
            return None
        header = Header(*stored)
        return header if beginning.startswith(header.beginning.encode("latin-1")) else None


class Sink(Protocol):
    """Where a feed's items go at each commit."""

    def beginning(self) -> bytes:
        """The first bytes of what the feed already has, as far as they are known."""

    def append(self, opening: Opening | None, items: bytes) -> None:
        """Add items. The first of a run come with their opening."""

    def finish(self, head: bytes, foot: bytes) -> None:
        """Take what the exporter has written before and after all of this run's items."""


class FeedWriter:
    """Holds what the exporter writes until the next commit, and so passes on only whole items."""

    def __init__(self, layout: FeedLayout, sink: Sink, columns: CsvColumns) -> None:
        self._layout = layout
        self._sink = sink
        self._columns = columns
        self.buffer = layout.new_buffer()
        self._exporter: Any = None
        self._fields = layout.fields
        self._head = b""
        self._foot = b""
        self._opening: Opening | None = None
        self._has_drained = False
        self._chunks: list[bytes] = []

    def start_exporting(self) -> None:
        """The exporter is made later, since its columns depend on the first item."""

    def export_item(self, item: Any) -> None:
        if self._exporter is None:
            self._start_with(item)
        self._exporter.export_item(item)
        chunks = self.buffer.take()
        if chunks and self._opening is None:
            self._open(chunks, self._layout.opening_of(item, self._fields))
        else:
            self._chunks += chunks

    def finish_exporting(self) -> None:
        has_items = self._exporter is not None
        if not has_items:
            self._start()
        self._exporter.finish_exporting()
        chunks = self.buffer.take()
        end = b"".join(chunks)
        # Whatever may be an item that the exporter has held back is not part of the foot.
        if not has_items:
            self._foot = end
        elif end.endswith(self._layout.foot):
            self._foot = self._layout.foot
        elif self._opening is not None:
            self._foot = end
        if self._opening is None and end != self._foot:
            self._open(chunks, None)
            self._chunks = [b"".join(self._chunks).removesuffix(self._foot)]
        else:
            self._chunks.append(end.removesuffix(self._foot))

    def drain(self) -> None:
        items = b"".join(self._chunks)
        self._chunks = []
        if not items:
            return
        opening = None if self._has_drained else self._opening
        self._has_drained = True
        if opening is not None and self._layout.has_header_row:
            fields = list(self._exporter.fields_to_export or ())
            row = self._columns.begin(self._sink.beginning(), opening.head, fields)
            opening = Opening(opening.head, row or opening.separator)
        self._sink.append(opening, items)

    def close(self) -> None:
        self.drain()
        self._sink.finish(self._head, self._foot)

    def _start_with(self, item: Any) -> None:
        if self._layout.has_header_row and not self._fields:
            self._fields = self._columns.choose(self._sink.beginning(), item)
        self._start()
        if self._fields and not self._layout.fields:
            warn_of_dropped_fields(self._exporter)

    def _start(self) -> None:
        self._exporter = self._layout.new_exporter(self.buffer, self._fields)
        self._exporter.start_exporting()
        self._head = b"".join(self.buffer.take())

    def _open(self, chunks: list[bytes], tried: Opening | None) -> None:
        """Split the first item from what the exporter writes only before that one."""
        written = b"".join(chunks)
        if tried is None or not written.startswith(tried.head):
            tried = Opening(
                chunks[0] if self._layout.has_header_row else b"", self._layout.separator
            )
        self._opening = Opening(self._head + tried.head, tried.separator)
        self._chunks.append(written.removeprefix(tried.head))
