"""VISITSTATE_TUNE: the gains that take a change to the whole process, or to Scrapy."""

import gc

from scrapy.crawler import Crawler

from ...common.logs import get_logger
from .shortcuts import take_shortcuts

logger = get_logger(__name__)

THRESHOLDS = 50_000, 20, 100
THREADS = 50
#: The collector's own, in the versions of Python that we support.
_UNTOUCHED = (700, 10, 10), (2000, 10, 10), (2000, 10, 0)
_THREADS = "REACTOR_THREADPOOL_MAXSIZE"


def tune(crawler: Crawler) -> int:
    """Return how many threads there now are for look-ups."""
    settings = crawler.settings
    changes = []
    threads = settings.getint(_THREADS)
    if gc.isenabled() and gc.get_threshold() in _UNTOUCHED:
        gc.set_threshold(*THRESHOLDS)
        changes.append(f"the garbage collector's thresholds to {THRESHOLDS}")
    if settings.getbool("TWISTED_REACTOR_ENABLED", True) and not settings.getpriority(_THREADS):
        from twisted.internet import reactor

        if (pool := reactor.getThreadPool()).max <= threads:
            pool.adjustPoolsize(maxthreads=THREADS)
            changes.append(f"{_THREADS} to {THREADS}")
        threads = pool.max
    logger.info("VISITSTATE_TUNE has set %s", ", and ".join(changes) or "nothing")
    if components := take_shortcuts(crawler):
        logger.info("VISITSTATE_TUNE has made these quicker: %s", ", ".join(components))
    return threads
