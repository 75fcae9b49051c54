"""VISITSTATE_TUNE for Scrapy's own components, which are spared work that they repeat.

Each gives the same results as before. One that the project has replaced is left alone, and so is
one whose code is not as it is known here.
"""

import inspect
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from types import MethodType
from typing import Any

from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.http import Response
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy, RefererMiddleware
from scrapy.statscollectors import MemoryStatsCollector

from ...common.containers import RecentCache
from ...common.logs import get_logger
from .plain_urls import is_plain_url

logger = get_logger(__name__)

#: For how many origins the offsite filter's answer is kept, and the longest that is kept.
_ORIGINS = 10_000
_LONGEST_ORIGIN = 300
_OF_STATS = "super __getattribute__ AttributeError callable _warn_spider_arg setattr"
_OF_OFFSITE = """
    crawler spider dont_filter meta get should_follow urlparse_cached hostname domains_seen add
    logger debug stats inc_value IgnoreRequest
"""
_OF_POLICY = """
    TypeError pop warn ScrapyDeprecationWarning DeprecationWarning isinstance str meta get Response
    headers to_unicode decode default_policy _load_policy_class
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
    referer: Any = crawler.get_spider_middleware(RefererMiddleware)
    is_known = (
        type(referer) is RefererMiddleware
        and getattr(referer, "default_policy", None) is DefaultReferrerPolicy
        and uses_only(DefaultReferrerPolicy.referrer, "tls_protected stripped_referrer")
        and uses_only(referer.get_processed_request, "policy referrer url headers setdefault")
        and uses_only(getattr(referer, "policy", None), _OF_POLICY)
    )
    if is_known:
        refer_quickly(referer)
    return is_known


def refer_quickly(referer: Any) -> None:
    """Under the default policy, a plain URL is the Referer of its links with the same scheme."""
    usual = referer.get_processed_request
    is_plain = lru_cache(maxsize=256)(is_plain_url)

    def get_processed_request(request: Request, response: Response | None) -> Any:
        # The methods of Headers would spell each name anew.
        if (
            response is None
            or "referrer_policy" in request.meta
            or dict.get(response.headers, b"Referrer-Policy")
            or not (is_plain(page := response.url) and request.url.startswith(page[:6]))
        ):
            return usual(request, response)
        dict.setdefault(request.headers, b"Referer", [page.encode()])
        return request

    referer.get_processed_request = get_processed_request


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
    manager = engine.downloader.middleware
    if is_taken and hasattr(manager, "_mw_methods_requiring_spider"):
        _join_runs(manager, "process_request", _request_through)
        _join_runs(manager, "process_response", _response_through)
    return is_taken


def _join_runs(manager: Any, name: str, join: Callable[..., Callable[..., Any]]) -> None:
    """Make one method of each run of Scrapy's own that never wait. Scrapy would await each."""

    def never_waits(method: Any) -> bool:
        is_stock = type(getattr(method, "__self__", None)).__module__.startswith("scrapy.")
        is_plain = is_stock and not inspect.iscoroutinefunction(method)
        return is_plain and method not in manager._mw_methods_requiring_spider

    runs = [(joins, list(run)) for joins, run in groupby(manager.methods[name], never_waits)]
    manager.methods[name].clear()
    for joins, run in runs:
        manager.methods[name].extend([join(run)] if joins else run)


def _request_through(methods: list[Callable[..., Any]]) -> Callable[..., Any]:
    def process_request(request: Request) -> Any:
        for method in methods:
            if (answer := method(request)) is not None:
                return answer
        return None

    return process_request


def _response_through(methods: list[Callable[..., Any]]) -> Callable[..., Any]:
    def process_response(request: Request, response: Any) -> Any:
        for method in methods:
            if isinstance(response := method(request, response), Request):
                break
        return response

    return process_response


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

    connections, anyone = dispatcher.connections, id(dispatcher.Any)
    only_offsite = [
        each
        for each in connections.get(sender, {}).get(signals.request_scheduled, ())
        if is_plain and isinstance(each, dispatcher.WEAKREF_TYPES)
        if each() == offsite.request_scheduled
    ]

    def send_catch_log(signal: object, **arguments: Any) -> Any:
        heard, by_all = connections.get(sender, ()), connections.get(anyone, ())
        if signal in by_all or dispatcher.Any in by_all or dispatcher.Any in heard:
            return send(signal, **arguments)
        if signal not in heard and "sender" not in arguments:
            return []
        if signal is signals.request_scheduled and "sender" not in arguments:
            is_alone = only_offsite and heard[signal] == only_offsite
            if is_alone and offsite.should_follow(arguments["request"], crawler.spider):
                return []
        return send(signal, **arguments)

    manager.send_catch_log = send_catch_log


_SHORTCUTS = _stats, _referrer, _offsite, _signals, _wake_ups, _middlewares
