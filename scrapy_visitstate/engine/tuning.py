"""VISITSTATE_TUNE for the whole process: its garbage collector, its threads and URL parsing."""

import gc
import time
from collections.abc import Callable
from functools import partial

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.internet.task import LoopingCall

from ..common.logs import get_logger
from .compat.plain_urls import take_url_shortcuts

logger = get_logger(__name__)

THRESHOLDS = 50_000, 20, 100
THREADS = 50
#: The collector's own, in the versions of Python that we support.
_UNTOUCHED = (700, 10, 10), (2000, 10, 10), (2000, 10, 0)
_THREADS = "REACTOR_THREADPOOL_MAXSIZE"
#: Python counts objects, and a large page may leave few. So the youngest are also collected after
#: so many bytes of responses, and each older generation at every so many of the one before.
BYTES_BETWEEN, YOUNGER_BETWEEN = 2**20, 8
#: A full collection of ours waits for so many times as long as the last one took.
_REST = 20


class ProcessTuning:
    """The crawls of one process share it. The last to close puts the process back as it was."""

    def __init__(self) -> None:
        self._crawlers: set[Crawler] = set()
        self._undoings: list[Callable[[], None]] = []
        self._bytes = self._collections = 0
        self._rests_until = 0.0

    def begin(self, crawler: Crawler) -> int:
        """Make the changes, and return how many threads there now are for look-ups."""
        self._crawlers.add(crawler)
        settings, changes = crawler.settings, []
        if gc.isenabled() and gc.get_threshold() in _UNTOUCHED:
            self._undoings.append(partial(_restore_thresholds, gc.get_threshold()))
            gc.set_threshold(*THRESHOLDS)
            changes.append(f"the garbage collector's thresholds to {THRESHOLDS}")
        self._undoings += take_url_shortcuts()
        crawler.signals.connect(self._received, signals.response_received)

        has_reactor = settings.getbool("TWISTED_REACTOR_ENABLED", True)
        if has_reactor and len(self._crawlers) == 1:
            # On asyncio, Twisted keeps its cancelled timers, two for each fetch, until one fires.
            tick = LoopingCall(lambda: None)
            tick.start(1)
            self._undoings.append(tick.stop)

        threads = settings.getint(_THREADS)
        if has_reactor and not settings.getpriority(_THREADS):
            from twisted.internet import reactor

            if (pool := reactor.getThreadPool()).max <= threads:
                self._undoings.append(partial(_restore_threads, pool.max))
                pool.adjustPoolsize(maxthreads=THREADS)
                changes.append(f"{_THREADS} to {THREADS}")
            threads = pool.max
        if changes:
            logger.info("VISITSTATE_TUNE has set %s", ", and ".join(changes))
        return threads

    def end(self, crawler: Crawler) -> None:
        if crawler in self._crawlers:
            self._crawlers.remove(crawler)
            crawler.signals.disconnect(self._received, signals.response_received)
        while self._undoings and not self._crawlers:
            self._undoings.pop()()

    def _received(self, response: Response) -> None:
        self._bytes += len(response.body)
        if self._bytes < BYTES_BETWEEN or not gc.isenabled() or gc.get_threshold() != THRESHOLDS:
            return
        self._bytes = 0
        self._collections += 1
        began = time.monotonic()
        if self._collections % YOUNGER_BETWEEN:
            gc.collect(0)
        elif self._collections < YOUNGER_BETWEEN**2 or began < self._rests_until:
            gc.collect(1)
        else:
            gc.collect()
            self._collections = 0
            self._rests_until = began + _REST * (time.monotonic() - began)


def _restore_thresholds(former: tuple[int, int, int]) -> None:
    if gc.get_threshold() == THRESHOLDS:  # Else the project has set its own meanwhile.
        gc.set_threshold(*former)


def _restore_threads(former: int) -> None:
    from twisted.internet import reactor

    # With no pool, the reactor is stopping, and getThreadPool would start a new one.
    if (pool := reactor.threadpool) is not None and pool.max == THREADS:
        pool.adjustPoolsize(maxthreads=former)


TUNING = ProcessTuning()
