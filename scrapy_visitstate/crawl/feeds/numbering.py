"""Gives each worker of ``scrapy visitstate run`` feeds of its own."""

import re
from pathlib import Path

from scrapy.extensions import feedexport
from scrapy.extensions.feedexport import FeedExporter

from ...core.text import digest_of
from ...exceptions import ConfigurationError
from ...stores.folders import BEGUN_FEEDS, MAX_WORKERS, WORKERS, numbered, worker_mark
from ..compat.feeds import FeedInternals
from ..launched import Launch
from .feed import Feed, without_credentials

#: With one of these, no run returns to a URI of an earlier one.
_EVER_NEW = re.compile(r"%\((time|batch_time|batch_id)\)")


class WorkerFeeds:
    """``overwrite`` holds once for each job, or a worker's restart would erase its items."""

    def __init__(self, exporter: FeedExporter, internals: FeedInternals, launch: Launch) -> None:
        """Rename the exporter's feeds. Call it before the spider opens."""
        self._internals = internals
        self._launch = launch
        self._begun = launch.folder.job / WORKERS / BEGUN_FEEDS
        #: The templates that name the same file in each run, and whether each is to be replaced.
        self._fixed: dict[str, bool] = {}
        names = {template: self._own_name(template) for template in exporter.feeds}
        exporter.filters = {names[old]: value for old, value in exporter.filters.items()}
        exporter.feeds = {names[old]: dict(options) for old, options in exporter.feeds.items()}
        for old, new in names.items():
            if new != old and not _EVER_NEW.search(new):
                self._fixed[new] = bool(exporter.feeds[new].get("overwrite"))
                if self._fixed[new]:
                    del exporter.feeds[new]["overwrite"]

    def begin(self, feed: Feed) -> None:
        """Overwrite the feed now, if that is asked for and this job has not used it yet."""
        if feed.template not in self._fixed:
            return
        try:
            uri = self._internals.uri(feed.template, 1)
        except KeyError:  # The spider may set the attribute when it opens.
            return
        try:
            if self._fixed[feed.template] and not self._marker(uri).exists():
                feed.forget_use(uri)
                self._erase(feed.template, uri)
            self._begun.mkdir(exist_ok=True)
            self._marker(uri).touch()
        except OSError as error:
            raise ConfigurationError(f"The feed {feed.name} cannot be begun: {error}") from None

    def _own_name(self, template: str) -> str:
        storage = self._internals.storage(template, template)
        if isinstance(storage, feedexport.StdoutFeedStorage):
            raise ConfigurationError("Workers cannot share standard output. Send items to a file.")
        if isinstance(storage, feedexport.FileFeedStorage):
            is_file = not Path(storage.path).is_char_device()
        else:  # The URI of another kind of storage may name a table or a topic.
            is_file = isinstance(storage, feedexport.BlockingFeedStorage)
        return numbered(template, self._launch.folder.number) if is_file else template

    def _erase(self, template: str, uri: str) -> None:
        """An upload replaces what is there by itself."""
        if (path := self._path(template, uri)) is None:
            return
        path.unlink(missing_ok=True)
        if self._launch.folder.number == 1:  # An earlier job may have had more workers.
            start, _, end = uri.rpartition(worker_mark(1))
            for number in range(self._launch.workers + 1, MAX_WORKERS + 1):
                other = f"{start}{worker_mark(number)}{end}"
                if not self._marker(other).exists() and (path := self._path(template, other)):
                    path.unlink(missing_ok=True)

    def _path(self, template: str, uri: str) -> Path | None:
        storage = self._internals.storage(template, uri)
        return Path(storage.path) if isinstance(storage, feedexport.FileFeedStorage) else None

    def _marker(self, uri: str) -> Path:
        return self._begun / digest_of(without_credentials(uri))
