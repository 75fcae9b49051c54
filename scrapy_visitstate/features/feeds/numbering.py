"""Gives each worker of ``scrapy visitstate run`` feeds of its own."""

from pathlib import Path

from scrapy.extensions import feedexport
from scrapy.extensions.feedexport import FeedExporter

from ...engine.compat.feeds import FeedInternals
from ...exceptions import ConfigurationError
from ...stores.folders import MAX_WORKERS, numbered, worker_mark
from ...workers.launched import Launch


def number_feeds(exporter: FeedExporter, internals: FeedInternals, launch: Launch) -> None:
    """Rename the exporter's feeds. Call it before the spider opens."""
    names = {template: _own_name(template, internals, launch) for template in exporter.feeds}
    exporter.filters = {names[old]: value for old, value in exporter.filters.items()}
    exporter.feeds = {names[old]: options for old, options in exporter.feeds.items()}


def uris_of_absent_workers(uri: str, launch: Launch) -> list[str]:
    """For the first worker, list the feeds of the workers that only an earlier run may have had."""
    start, mark, end = uri.rpartition(worker_mark(1))
    if launch.folder.number != 1 or not mark:
        return []
    numbers = range(launch.workers + 1, MAX_WORKERS + 1)
    return [f"{start}{worker_mark(number)}{end}" for number in numbers]


def _own_name(template: str, internals: FeedInternals, launch: Launch) -> str:
    storage = internals.storage(template, template)
    if isinstance(storage, feedexport.StdoutFeedStorage):
        raise ConfigurationError("Workers cannot share standard output. Send items to a file.")
    if isinstance(storage, feedexport.FileFeedStorage):
        is_file = not Path(storage.path).is_char_device()
    else:  # The URI of another kind of storage may name a table or a topic.
        is_file = isinstance(storage, feedexport.BlockingFeedStorage)
    return numbered(template, launch.folder.number) if is_file else template
