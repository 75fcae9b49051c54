"""Every use of Scrapy's private attributes. No other module may have one."""

from __future__ import annotations

import io
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from http.cookiejar import Cookie
from typing import Any

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.http import Response
from scrapy.http.cookies import CookieJar
from scrapy.resolver import dnscache
from twisted.web.client import URI, HTTPConnectionPool

from ...exceptions import ConfigurationError

MiddlewareChain = Callable[[Request], Awaitable[Response | Request]]

#: Paths from the engine. Of those joined by "|", one must exist.
_REQUIRED = (
    "_start",
    "_slot.nextcall.schedule",
    "_slot.inprogress",
    "_slot.close",
    "_slot.close_if_idle",
    "downloader.active",
    "downloader.slots",
    "downloader._get_slot",
    "downloader.handlers.download_request_async",
    "downloader.total_concurrency",
    "downloader.domain_concurrency",
    "downloader.ip_concurrency",
    "downloader._jitter|downloader.randomize_delay",
    "downloader.middleware.download_async",
    "downloader.middleware.methods",
    "downloader.middleware.middlewares",
    "downloader.middleware._add_middleware",
)
_REQUIRED_OF_SLOT = ("active", "close", "concurrency", "delay", "lastseen")


class _InProgress(set[Request]):
    """The engine takes a request from this set once its callback's output has been handled."""

    on_done: Callable[[Request], None]

    def remove(self, request: Request) -> None:
        super().remove(request)
        self.on_done(request)


class _OurConcurrency(int):
    """Tells what we wrote to a slot from what the project has set there."""


class Internals:
    """Usable from the scheduler's ``open()`` on."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        engine: Any = crawler.engine
        for paths in _REQUIRED:
            _require(engine, paths, "ExecutionEngine")
        self._engine_slot = engine._slot
        self._downloader = engine.downloader
        self._manager = engine.downloader.middleware
        key, slot = self._downloader._get_slot(Request("data:,", meta={"download_slot": __name__}))
        del self._downloader.slots[key]
        for name in _REQUIRED_OF_SLOT:
            _require(slot, name, "Slot")

    def wake_engine(self) -> None:
        """Have the engine ask for requests now, not at its next heartbeat."""
        self._engine_slot.nextcall.schedule()

    def is_reading_start(self) -> bool:
        return getattr(self._crawler.engine, "_start", None) is not None

    def on_request_done(self, callback: Callable[[Request], None]) -> None:
        in_progress = self._engine_slot.inprogress = _InProgress(self._engine_slot.inprogress)
        in_progress.on_done = callback

    def on_closing(self, callback: Callable[[], None]) -> None:
        """Call back when the engine begins to wait for its last requests."""
        close = self._engine_slot.close

        def announce_and_close() -> Any:
            callback()
            return close()

        self._engine_slot.close = announce_and_close

    def after_last_request(self, wait: Callable[[], Awaitable[None]]) -> None:
        """Have a closing engine await this before it goes on to close the scheduler."""
        close = self._engine_slot.close

        async def close_and_wait() -> None:
            await close()
            await wait()

        self._engine_slot.close = close_and_wait

    def around_middlewares(
        self, wrapper: Callable[[MiddlewareChain, Request], Awaitable[Response | Request]]
    ) -> None:
        """Wrap the whole chain, since no middleware hook sees every way in which it can end."""
        download = self._manager.download_async

        def wrapped(download_func: Any, request: Request) -> Any:
            return wrapper(partial(download, download_func), request)

        self._manager.download_async = wrapped

    def around_handlers(self, wrapper: Callable[..., Awaitable[Response]]) -> None:
        """Have each download go through ``wrapper(download, request)``."""
        handlers = self._downloader.handlers
        handlers.download_request_async = partial(wrapper, handlers.download_request_async)

    def before_start_output(self, wait: Callable[[], Awaitable[None]]) -> None:
        """Await this before each item or request that is taken from the spider's ``start()``."""
        engine: Any = self._crawler.engine
        _require(engine, "_process_start_next", "ExecutionEngine")
        take_next = engine._process_start_next

        async def wait_and_take_next() -> None:
            await wait()
            await take_next()

        engine._process_start_next = wait_and_take_next

    def connection_pools(self) -> list[Any]:
        """Twisted's pool or aiohttp's connector, for each download handler that has one."""
        handlers = getattr(self._downloader.handlers, "_handlers", {}).values()
        return [
            getattr(each, "_pool", None)
            or getattr(getattr(each, "_session", None), "connector", None)
            for each in handlers
        ]

    def place_nearest_downloader(self, middleware: object) -> None:
        self._unhook(middleware)
        others = (other for other in self._manager.middlewares if other is not middleware)
        self._manager.middlewares = (*others, middleware)
        self._manager._add_middleware(middleware)

    def place_request_hook(self, hook: Callable[..., Any], instead_of: Any | None) -> None:
        """Put a ``process_request`` in the place of a middleware's, or else at the front."""
        methods = self._manager.methods["process_request"]
        if instead_of is None:
            methods.appendleft(hook)
        else:
            methods[methods.index(instead_of.process_request)] = hook

    def has_closed_connection(self, request: Request) -> bool:
        """Twisted hides a response's ``Connection`` header, but its pool shows the effect."""
        handlers = getattr(self._downloader.handlers, "_handlers", {})
        pool = getattr(handlers.get(request.url.partition(":")[0]), "_pool", None)
        bound = request.meta.get("bindaddress") or self._crawler.settings["DOWNLOAD_BIND_ADDRESS"]
        if not isinstance(pool, HTTPConnectionPool) or request.meta.get("proxy") or bound:
            return False
        uri = URI.fromBytes(request.url.encode())  # type: ignore[no-untyped-call]
        key = uri.scheme, uri.host, uri.port
        # Newer Scrapy adds the bind address to the key.
        return not (pool._connections.get(key) or pool._connections.get((*key, None)))

    def set_total_concurrency(self, total: int) -> None:
        self._downloader.total_concurrency = total
        self.wake_engine()

    def free_download_places(self) -> float:
        total = self._downloader.total_concurrency
        return total - len(self._downloader.active) if total > 0 else math.inf

    @contextmanager
    def stepping_aside(self, request: Request) -> Iterator[None]:
        """While the request waits, it takes up none of CONCURRENT_REQUESTS."""
        self._downloader.active.discard(request)
        self.wake_engine()
        try:
            yield
        finally:
            self._downloader.active.add(request)

    def default_concurrency(self) -> int:
        configured = self._downloader.ip_concurrency or self._downloader.domain_concurrency
        if hasattr(self._downloader, "_delay"):
            return int(configured)
        return int(getattr(self._crawler.spider, "max_concurrent_requests", configured))

    def default_delay(self) -> float:
        if hasattr(self._downloader, "_delay"):
            return float(self._downloader._delay)
        configured = self._crawler.settings.getfloat("DOWNLOAD_DELAY")
        return float(getattr(self._crawler.spider, "download_delay", configured))

    def default_jitter(self) -> float:
        if hasattr(self._downloader, "_jitter"):
            return float(self._downloader._jitter)
        return 0.5 if self._downloader.randomize_delay else 0.0

    def slot_delay(self, key: Any) -> float | None:
        slot = self._downloader.slots.get(key)
        return None if slot is None else float(slot.delay)

    def set_slot_limits(self, key: str, delay: float, concurrency: int) -> None:
        if (slot := self._downloader.slots.get(key)) is not None:
            slot.delay = delay
            slot.concurrency = _OurConcurrency(max(concurrency, len(slot.active)))

    def slot_concurrency(self, key: Any) -> int | None:
        """The slot's concurrency, if someone else has set it."""
        slot = self._downloader.slots.get(key)
        if slot is None or isinstance(slot.concurrency, _OurConcurrency):
            return None
        return max(1, int(slot.concurrency))

    def open_slot(self, request: Request, delay: float, concurrency: int) -> None:
        """Let the request through the downloader's own slot with no wait.

        The slot keeps a delay, because AutoThrottle and others read and adjust it there.
        """
        is_new = request.meta["download_slot"] not in self._downloader.slots
        _, slot = self._downloader._get_slot(request)
        if is_new:
            slot.delay = delay
            slot.concurrency = _OurConcurrency(concurrency)
        slot.close()  # Cancels its timer.
        slot.lastseen = -math.inf
        if slot.concurrency <= len(slot.active):
            slot.concurrency = _OurConcurrency(len(slot.active) + 1)

    def _unhook(self, middleware: object) -> None:
        for name, methods in self._manager.methods.items():
            if (method := getattr(middleware, name, None)) in methods:
                methods.remove(method)


@contextmanager
def clean_start_up_errors(crawler: Crawler) -> Iterator[None]:
    """Keep the engine from closing a spider that never opened.

    That would bury the error under others, and empty the job's ``spider.state``.
    """
    try:
        yield
    except Exception:
        crawler.engine.spider = None
        raise


def is_one_off_command(crawler: Crawler) -> bool:
    """Whether this is ``scrapy shell``, or a command that replaces the spider's ``start()``."""
    start = getattr(crawler.spider, "start", None)
    replaced = getattr(start, "__module__", "").startswith("scrapy.commands.")
    # The shell opens its spider without Crawler.crawl(), and keeps it open when it is idle.
    engine: Any = crawler.engine
    return replaced or not (crawler.crawling or engine._slot.close_if_idle)


def flush_feeds(crawler: Crawler) -> None:
    """Hand what the local feeds have buffered to the system. Raise OSError if that fails."""
    exporter = crawler.get_extension(FeedExporter)
    for slot in exporter.slots if exporter else ():
        if isinstance(slot.file, io.BufferedWriter) and not slot.file.closed:
            slot.file.flush()


def cookies_by_domain(jar: CookieJar) -> dict[str, dict[str, dict[str, Cookie]]]:
    """The jar's own cookies, by domain, path and name."""
    return jar._cookies


def cookie_fields(cookie: Cookie) -> dict[str, Any]:
    """The arguments that make the cookie again."""
    return {name.lstrip("_"): value for name, value in vars(cookie).items()}


def forget_cached_address(name: str) -> None:
    """Scrapy's DNS cache has no expiry of its own."""
    dnscache.pop(name, None)


def forget_cached_port(name: str) -> None:
    """The CachingHostnameResolver of older Scrapy would give downloads our look-up's port."""
    if isinstance(dnscache.get(name), list) and not hasattr(scrapy.resolver, "_address_with_port"):
        forget_cached_address(name)


def _require(root: object, paths: str, owner: str) -> None:
    for path in paths.split("|"):
        try:
            reduce(getattr, path.split("."), root)
        except AttributeError:
            continue
        return
    raise ConfigurationError(
        f"scrapy-visitstate does not work with Scrapy {scrapy.__version__} as it is set up here: "
        f"it needs {owner}.{path}. Upgrade scrapy-visitstate, or pin an older Scrapy."
    )
