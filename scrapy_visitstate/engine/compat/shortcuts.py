"""VISITSTATE_TUNE for Scrapy's own components, which are spared work that they repeat.

Each gives the same results as before. One that the project has replaced is left alone, and so is
one whose code is not as it is known here.
"""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import MethodType
from typing import Any

from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy, RefererMiddleware
from scrapy.statscollectors import MemoryStatsCollector

from ...common.containers import RecentCache
from ...common.logs import get_logger

logger = get_logger(__name__)

#: For how many origins the offsite filter's answer is kept, and the longest that is kept.
_ORIGINS = 10_000
_LONGEST_ORIGIN = 300
_OF_STATS = "super __getattribute__ AttributeError callable _warn_spider_arg setattr"
_OF_OFFSITE = """
    crawler spider dont_filter meta get should_follow urlparse_cached hostname domains_seen add
    logger debug stats inc_value IgnoreRequest
"""


def uses_only(function: Any, names: str) -> bool:
    """Whether a function of Scrapy's uses no other attribute or global than these.

    A short cut stands in for what that function does. If it has come to do more, it is not taken.
    """
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return code is not None and set(code.co_names) <= set(names.split())


def receivers_of(manager: Any, signal: object) -> list[Any]:
    return list(dispatcher.liveReceivers(dispatcher.getAllReceivers(manager.sender, signal)))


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


def take_shortcuts(crawler: Crawler) -> None:
    """After this, the methods of Scrapy's own middlewares cannot be found in their lists."""
    taken = [each.__name__.lstrip("_") for each in _SHORTCUTS if each(crawler)]
    logger.debug("VISITSTATE_TUNE takes these short cuts: %s", ", ".join(taken))


def _stats(crawler: Crawler) -> bool:
    check = vars(MemoryStatsCollector.__mro__[1]).get("__getattribute__")
    is_known = type(crawler.stats) is MemoryStatsCollector and uses_only(check, _OF_STATS)
    if is_known:
        crawler.stats.__class__ = QuickStatsCollector
    return is_known


def _referrer(crawler: Crawler) -> bool:
    referer = crawler.get_spider_middleware(RefererMiddleware)
    if type(referer) is not RefererMiddleware:
        return False
    is_known = getattr(referer, "default_policy", None) is DefaultReferrerPolicy and uses_only(
        DefaultReferrerPolicy.referrer, "tls_protected stripped_referrer"
    )
    if is_known:
        referer.default_policy = QuickReferrerPolicy
    return is_known


def _offsite(crawler: Crawler) -> bool:
    offsite = crawler.get_downloader_middleware(OffsiteMiddleware)
    is_known = type(offsite) is OffsiteMiddleware and uses_only(
        getattr(offsite, "should_follow", None),
        "_update_host_regex host_regex urlparse_cached hostname bool search",
    )
    if is_known:
        _judge_each_origin_once(offsite)
    return is_known


def _signals(crawler: Crawler) -> bool:
    is_known = type(crawler.signals) is SignalManager and uses_only(
        SignalManager.send_catch_log, "setdefault sender _signal send_catch_log"
    )
    if is_known:
        _skip_unheard_signals(crawler)
    return is_known


def _wake_ups(crawler: Crawler) -> bool:
    """Each link wakes the engine, and that imports a module even if it is awake."""
    engine: Any = crawler.engine
    waker = engine._slot.nextcall
    schedule = waker.schedule

    def schedule_unless_scheduled(delay: float = 0) -> None:
        if waker._call is None:
            schedule(delay)

    if is_known := uses_only(schedule, "scrapy.utils.asyncio call_later _call"):
        waker.schedule = schedule_unless_scheduled
    return is_known


def _middlewares(crawler: Crawler) -> bool:
    """Call the methods of Scrapy's own without their check for a deprecated argument."""
    engine: Any = crawler.engine
    is_taken = False
    for manager in (engine.downloader.middleware, getattr(engine.scraper, "spidermw", None)):
        for name, methods in getattr(manager, "methods", {}).items():
            for index, method in enumerate(list(methods)):
                if name != "process_start" and (bare := _unchecked(method)) is not None:
                    methods[index], is_taken = bare, True
    return is_taken


def _unchecked(method: Any) -> Callable[..., Any] | None:
    function: Any = getattr(method, "__func__", None)
    code = getattr(function, "__code__", None)
    if code is None or code.co_freevars != ("check_args", "func") or set(code.co_names) - {"cast"}:
        return None
    return MethodType(function.__wrapped__, method.__self__)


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
        url = request.url
        origin = url[: url.find("/", url.find("//") + 2) + 1 or None]
        if len(origin) > _LONGEST_ORIGIN:  # Such as a data: URL.
            return bool(judge(request, spider))
        if (answer := answers.get(origin)) is None:
            answer = bool(judge(request, spider))
            answers.put(origin, answer)
        return answer

    offsite.should_follow = should_follow


def _skip_unheard_signals(crawler: Crawler) -> None:
    """Also skip the signal for each link, if the offsite filter alone hears it and has no word."""
    manager: Any = crawler.signals
    send, sender = manager.send_catch_log, id(manager.sender)
    offsite: Any = crawler.get_downloader_middleware(OffsiteMiddleware)
    is_plain = type(offsite) is OffsiteMiddleware and "should_follow" in vars(offsite)
    is_plain = is_plain and uses_only(offsite.request_scheduled, "process_request")
    is_plain = is_plain and uses_only(offsite.process_request, _OF_OFFSITE)

    def send_catch_log(signal: object, **arguments: Any) -> Any:
        heard = dispatcher.connections.get(sender, ())
        by_all = dispatcher.connections.get(id(dispatcher.Any), ())
        if signal in by_all or dispatcher.Any in by_all or dispatcher.Any in heard:
            return send(signal, **arguments)
        if signal not in heard and "sender" not in arguments:
            return []
        if is_plain and signal is signals.request_scheduled and "sender" not in arguments:
            first, *others = heard[signal]
            is_weak = isinstance(first, dispatcher.WEAKREF_TYPES)
            is_alone = is_weak and not others and first() == offsite.request_scheduled
            if is_alone and offsite.should_follow(arguments["request"], crawler.spider):
                return []
        return send(signal, **arguments)

    manager.send_catch_log = send_catch_log


_SHORTCUTS = _stats, _referrer, _offsite, _signals, _wake_ups, _middlewares
