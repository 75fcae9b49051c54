"""VISITSTATE_TUNE: the gains in speed that take a change to the whole process, or to Scrapy.

Four of Scrapy's own components are spared work that they repeat for each link. Each gives the same
results as before. A component that the project has replaced is left alone.
"""

import gc
from functools import lru_cache
from typing import Any

from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy, RefererMiddleware
from scrapy.statscollectors import MemoryStatsCollector

from ...common.containers import RecentCache
from ...common.logs import get_logger

logger = get_logger(__name__)

THRESHOLDS = 50_000, 20, 100
THREADS = 50
#: The collector's own, in the versions of Python that we support.
_UNTOUCHED = (700, 10, 10), (2000, 10, 10), (2000, 10, 0)
_THREADS = "REACTOR_THREADPOOL_MAXSIZE"

#: For how many origins the offsite filter's answer is kept, and the longest that is kept.
_ORIGINS = 10_000
_LONGEST_ORIGIN = 300


def tune(crawler: Crawler) -> int:
    """Make the changes, and return how many threads there now are for look-ups."""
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


class QuickStatsCollector(MemoryStatsCollector):
    """Skips the check for a deprecated ``spider`` argument that Scrapy makes at each access."""

    __getattribute__ = object.__getattribute__


class QuickReferrerPolicy(DefaultReferrerPolicy):
    """Works out a page's Referer once for each scheme, which is all that matters of a link."""

    def referrer(self, response_url: str, request_url: str) -> str | None:
        return _default_referrer(response_url, request_url.partition(":")[0])


@lru_cache(maxsize=256)
def _default_referrer(response_url: str, scheme: str) -> str | None:
    return DefaultReferrerPolicy().referrer(response_url, f"{scheme}:")


def take_shortcuts(crawler: Crawler) -> list[str]:
    """Speed up Scrapy's own components, and return the names of those that have been changed."""
    changed: list[Any] = []
    if type(crawler.stats) is MemoryStatsCollector:
        crawler.stats.__class__ = QuickStatsCollector
        changed.append(MemoryStatsCollector)
    referer = crawler.get_spider_middleware(RefererMiddleware)
    if type(referer) is RefererMiddleware and referer.default_policy is DefaultReferrerPolicy:
        referer.default_policy = QuickReferrerPolicy
        changed.append(RefererMiddleware)
    if type(offsite := crawler.get_downloader_middleware(OffsiteMiddleware)) is OffsiteMiddleware:
        _judge_each_origin_once(offsite)
        changed.append(OffsiteMiddleware)
    if type(crawler.signals) is SignalManager:
        _skip_unheard_signals(crawler.signals)
        changed.append(SignalManager)
    return [each.__name__ for each in changed]


def _judge_each_origin_once(offsite: Any) -> None:
    judge = offsite.should_follow
    answers = RecentCache[str, bool](_ORIGINS)
    judged_by: list[object] = []

    def should_follow(request: Request, spider: Spider) -> bool:
        # Some spiders change their domains as they go, or give the middleware a new pattern.
        rules = [offsite.host_regex, *(getattr(spider, "allowed_domains", None) or ())]
        if rules != judged_by:
            answers.clear()
            judged_by[:] = rules
        origin = "/".join(request.url.split("/", 3)[:3])
        if len(origin) > _LONGEST_ORIGIN:  # Such as a data: URL.
            return bool(judge(request, spider))
        if (answer := answers.get(origin)) is None:
            answer = bool(judge(request, spider))
            answers.put(origin, answer)
        return answer

    offsite.should_follow = should_follow


def _skip_unheard_signals(signals: Any) -> None:
    send = signals.send_catch_log
    senders = (id(signals.sender), id(dispatcher.Any))

    def send_catch_log(signal: object, **arguments: Any) -> Any:
        for sender in senders:
            heard = dispatcher.connections.get(sender, ())
            if signal in heard or dispatcher.Any in heard or "sender" in arguments:
                return send(signal, **arguments)
        return []

    signals.send_catch_log = send_catch_log
