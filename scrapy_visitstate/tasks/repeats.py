"""Knows which reports, and which items of ``tasks()``, an earlier run has already given."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from scrapy import signals
from scrapy.crawler import Crawler

from ..common.text import digest_of
from ..frontier.store import Store
from ..frontier.tables import Table
from ..stores.folders import private

JOURNAL = "visitstate-reports"


class ReportJournal:
    """Lists the delivered reports in a file, since a crash undoes what the store knows of them."""

    def __init__(self, crawler: Crawler, store: Store) -> None:
        is_kept = store.durable and not store.is_shared
        self._path = Path(crawler.settings["JOBDIR"], JOURNAL) if is_kept else None
        self._earlier: set[str] = set()
        if self._path is not None and self._path.exists():
            self._earlier.update(self._path.read_text("ascii", "replace").split())

    def begin(self, task_id: str) -> bool:
        """Note that the task's report is being delivered. Return whether an earlier run did so."""
        if self._path is not None:
            with suppress(OSError), open(self._path, "a", encoding="ascii", opener=private) as file:
                file.write(f"\n{digest_of(task_id)}")
        return digest_of(task_id) in self._earlier

    def clear(self) -> None:
        """Delete the file. Call when every report has been committed."""
        if self._path is not None:
            self._path.unlink(missing_ok=True)


class StartItems:
    """Recognises the items that ``tasks()`` has given in an earlier run, by content and count."""

    def __init__(self, crawler: Crawler, store: Store) -> None:
        self._table = Table(store, "start items")
        self._counts: Counter[str] = Counter()
        #: Those that are in the pipelines, with their keys.
        self._waiting: list[tuple[object, str]] = []
        for signal in (signals.item_scraped, signals.item_dropped):
            crawler.signals.connect(self._handled, signal)
        crawler.signals.connect(self._failed, signals.item_error)

    def is_new(self, item: object) -> bool:
        digest = digest_of(repr(item))
        self._counts[digest] += 1
        key = f"{digest} {self._counts[digest]}"
        if is_new := not self._table.get(key):
            self._waiting.append((item, key))
        return is_new

    def _handled(self, item: object, response: object) -> None:
        if (key := self._take(item, response)) is not None:
            self._table.put(key, True)

    def _failed(self, item: object, response: object) -> None:
        self._take(item, response)

    def _take(self, item: object, response: object) -> str | None:
        """Return a waiting item's key: the oldest's, if a pipeline has made another object."""
        if response is not None or not self._waiting:
            return None
        same = (number for number, (other, _) in enumerate(self._waiting) if other is item)
        return self._waiting.pop(next(same, 0))[1]
