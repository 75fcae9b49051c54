"""What a worker does in addition when ``scrapy visitstate run`` has started it."""

import atexit
import json
import os
import select
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.asyncio import create_looping_call

from ..common.logs import get_logger
from ..engine.compat.internals import Internals
from ..engine.job_folder import guard_spider_state
from ..engine.loop import in_background
from ..stores.folders import STATS, WORKER_COUNT, WorkerFolder, private

logger = get_logger(__name__)

INTERVAL = 0.5


class Launch(NamedTuple):
    folder: WorkerFolder
    #: How many workers the launcher runs.
    workers: int

    @classmethod
    def of(cls, settings: BaseSettings) -> "Launch | None":
        folder = WorkerFolder.parse(Path(settings["JOBDIR"] or ""))
        count = os.environ.get(WORKER_COUNT)
        return cls(folder, int(count)) if folder and count else None


class LauncherLink:
    """Leaves its stats in a file, and stops the crawl when its standard input ends.

    The launcher has the other end of that pipe, so a worker also stops if the launcher is killed.
    """

    def __init__(self, crawler: Crawler, internals: Internals, launch: Launch) -> None:
        self._crawler = crawler
        self._path = launch.folder.path / STATS
        self._has_started = False
        self._ticker = create_looping_call(self._tick)
        guard_spider_state(launch.folder.path)
        internals.closing.add(self._closing)
        crawler.signals.connect(self._started, signals.engine_started)
        atexit.register(self._write_stats)  # A feed can change the reason after the last signal.

    def _started(self) -> None:
        self._has_started = True
        self._ticker.start(INTERVAL)

    def _closing(self) -> None:
        if self._ticker.running:
            self._ticker.stop()

    def _tick(self) -> None:
        self._write_stats()
        is_ended, _, _ = select.select([sys.stdin], [], [], 0)  # Nothing is ever written to it.
        if is_ended and self._crawler.crawling and self._crawler.engine.running:
            logger.info("The launcher is stopping or has gone, so this worker stops")
            in_background(self._crawler.stop_async())

    def _write_stats(self) -> None:
        stats = {
            str(name): value
            for name, value in self._crawler.stats.get_stats().items()
            if type(value) in (int, float) or name == "finish_reason"
        }
        if not self._has_started and stats.get("finish_reason") in (None, "shutdown"):
            return  # So the launcher knows that the crawl could not start.
        draft = self._path.with_suffix(".new")
        with suppress(OSError):
            with open(draft, "w", encoding="ascii", opener=private) as file:
                file.write(json.dumps(stats, default=str))
            draft.replace(self._path)
