"""A CSV exporter for feeds that have text from the web and are opened in a spreadsheet."""

from collections.abc import Mapping
from typing import Any

from scrapy.exporters import CsvItemExporter

from ...common.text import defuse_formula


class SafeCsvItemExporter(CsvItemExporter):
    """Puts a ``'`` before each text that begins like a formula."""

    def serialize_field(self, field: Mapping[str, Any], name: str, value: Any) -> Any:
        cell = super().serialize_field(field, name, value)
        if isinstance(cell, bytes):
            cell = cell.decode(self.encoding or "utf-8")
        return defuse_formula(cell) if isinstance(cell, str) else cell
