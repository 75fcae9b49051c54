"""The private parts of Scrapy's feed exporter."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from scrapy import Spider
from scrapy.extensions import feedexport
from scrapy.extensions.feedexport import FeedExporter, FeedSlot

from .requirements import require


class FeedInternals:
    def __init__(self, exporter: FeedExporter, spider: Spider) -> None:
        for name in ("_start_new_batch", "_get_uri_params", "_get_storage"):
            require(exporter, name, "FeedExporter")
        self._exporter: Any = exporter
        self._spider = spider

    def uri(self, template: str, batch: int) -> str:
        chooser = self._exporter.feeds[template]["uri_params"]
        last_slot = SimpleNamespace(batch_id=batch - 1)
        parameters = self._exporter._get_uri_params(self._spider, chooser, last_slot)
        return str(getattr(feedexport, "apply_uri_params", operator.mod)(template, parameters))

    def storage(self, template: str, uri: str, **options: Any) -> Any:
        return self._exporter._get_storage(uri, self._exporter.feeds[template] | options)

    def on_new_slot(
        self, renumber: Callable[[str], int | None], adopt: Callable[[FeedSlot], None]
    ) -> None:
        """Have ``adopt`` called with each new slot. ``renumber`` may choose its batch's number."""
        start_new_batch = self._exporter._start_new_batch

        def start_and_adopt(**arguments: Any) -> FeedSlot:
            template = arguments["uri_template"]
            if (batch := renumber(template)) is not None:
                arguments |= {"batch_id": batch, "uri": self.uri(template, batch)}
            slot: FeedSlot = start_new_batch(**arguments)
            adopt(slot)
            return slot

        self._exporter._start_new_batch = start_and_adopt


def replace_exporter(slot: FeedSlot, exporter: object) -> None:
    require(slot, "_get_exporter", "FeedSlot")
    vars(slot)["_get_exporter"] = lambda *args, **kwargs: exporter


def warn_of_dropped_fields(exporter: Any) -> None:
    """Have a CSV exporter warn of fields with no column, as if it had chosen the columns."""
    exporter._autodetected_fields = True
