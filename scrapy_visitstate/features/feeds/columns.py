"""Keeps the columns of a CSV feed, which Scrapy takes from the first item of each run."""

from typing import Any, NamedTuple

from ...frontier.tables import Table
from .layout import FeedLayout

_SAMPLE = 256


class Header(NamedTuple):
    """The order of the fields is stored. Bytes are kept as Latin-1."""

    #: What the file begins with, to tell it from another of the same name.
    beginning: str
    #: The file's last header row, and the fields that it stands for.
    row: str
    fields: list[str]
    run: int


class CsvColumns:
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
