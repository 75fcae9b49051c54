"""The launcher's one line of progress, and the sums of its workers' stats."""

import re
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ...common.masking import masked
from ...common.text import plural
from ...frontier.outcomes import FETCHED
from ...stores.backend import Inspector
from ...stores.errors import STORE_ERRORS
from .plan import Plan
from .process import WorkerProcess

ITEMS = "item_scraped_count"
_INTERVAL = 1.0
#: The speed is that over so many readings.
_READINGS = 10
#: Stats whose sum would mean nothing.
_NOT_COUNTS = re.compile(r"_per_minute$|^elapsed_time|^finish_reason$")
_HIGHEST = re.compile(r"[_/]max$")


class RunProgress:
    """Shows a line of progress, and sums the workers' stats.

    On a terminal the line is redrawn. Elsewhere it is written every ``LOGSTATS_INTERVAL``.
    """

    def __init__(self, plan: Plan) -> None:
        self._backend = plan.backend
        self._console = Console(stderr=True)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._interval = plan.interval
        self._archive: Inspector | None = None
        self.began = self._written_at = self._read_at = time.monotonic()
        self._readings = deque([(self.began, 0)], maxlen=_READINGS)
        #: The sums of the stats of the workers that have ended.
        self.stats: dict[str, float] = {}
        self._counters: Counter[str] = Counter()
        self.read()
        self._before = self._counters

    @property
    def queued(self) -> int:
        return max(0, self._counters["unfinished"] - self._counters["dormant"])

    def gain(self, counter: str) -> int:
        """Return by how much one of the crawl's counters has grown since this run began."""
        return self._counters[counter] - self._before[counter]

    def tell(self, line: str) -> None:
        self._console.print(Text(masked(line)), soft_wrap=True)

    def add(self, stats: Mapping[str, Any]) -> None:
        for name, value in stats.items():
            if not _NOT_COUNTS.search(name):
                old = self.stats.get(name, 0)
                self.stats[name] = max(old, value) if _HIGHEST.search(name) else old + value

    def update(self, workers: Sequence[WorkerProcess]) -> None:
        if (now := time.monotonic()) < self._read_at + _INTERVAL or not workers:
            return
        self._read_at = now
        self.read()
        pages = self.gain(FETCHED)
        then, earlier = self._readings[0]
        self._readings.append((now, pages))
        items = int(self.stats.get(ITEMS, 0)) + sum(w.stats().get(ITEMS, 0) for w in workers)
        line = (
            f"{plural(pages, 'page')} ({(pages - earlier) / (now - then):,.1f}/s), "
            f"{plural(items, 'item')}, {self.queued:,} queued, {plural(len(workers), 'worker')}"
        )
        if self._console.is_interactive:
            self._live.start()
            self._live.update(Text(masked(line)), refresh=True)
        elif self._interval and now >= self._written_at + self._interval:
            self._written_at = now
            self.tell(line)

    def read(self) -> None:
        """Read the crawl's counters. An error is passed over, since the workers report it."""
        try:
            self._backend.keep_available()
            self._archive = self._archive or self._backend.inspect()
            self._counters = self._archive.meta()["counters"]
        except STORE_ERRORS:
            self._disconnect()

    def close(self) -> None:
        self._live.stop()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._archive is not None:
            self._archive.close()
        self._archive = None
