"""Every use of the private attributes of Scrapy's engine and downloader."""

import inspect
import math
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.python.failure import Failure
from twisted.web.client import URI, HTTPConnectionPool

from ...common.containers import Hook
from .requirements import probe_in_progress, require, require_privates, require_use

MiddlewareChain = Callable[[Request], Awaitable[Response | Request]]
Transfer = Callable[[Request], Awaitable[Response]]


class _InProgress(set[Request]):
    """The engine's set of requests, which tells when a callback's output has been handled."""

    on_done: Callable[[Request], None]

    def remove(self, request: Request) -> None:
        super().remove(request)
        self.on_done(request)

    def discard(self, request: object) -> None:
        if isinstance(request, Request) and request in self:
            self.remove(request)


class _OurConcurrency(int):
    """A concurrency that the frontier has written to a slot, and not the project."""


class Internals:
    """Patches each private once, and offers it as hooks. Make it in the scheduler's ``open()``."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        engine: Any = crawler.engine
        require_privates(engine)
        self._engine_slot = engine._slot
        self._downloader = engine.downloader
        self._manager = engine.downloader.middleware

        #: Called when the output of a request's callback has been handled.
        self.request_done: Hook[[Request]] = Hook()
        #: Called when the engine begins to wait for its last requests, and awaited after those.
        self.closing: Hook[[]] = Hook()
        self.after_last_request: list[Callable[[], Awaitable[None]]] = []
        #: Called before work that a callback may have woken, but that is none of its doing.
        self.outside_callbacks: Hook[[]] = Hook()
        #: Wrappers, of which the last is outermost. No middleware hook sees every way in which
        #: the chain can end, or the moment at which a download goes to its handler.
        self.around_middlewares: list[Callable[[MiddlewareChain, Request], Any]] = []
        self.around_handlers: list[Callable[[Transfer, Request], Any]] = []
        #: While a request from a callback is being scheduled, the URL of that callback's response.
        self.yielding_page: str | None = None
        #: The request of that response.
        self.yielding_request: Request | None = None
        #: After ``watch_callbacks``, called with each item and its response, before any pipeline.
        self.item_yielded: Hook[[Any, Response]] = Hook()
        self._collecting: dict[Response, list[Any]] = {}
        self.is_closing = False
        self._start_has_given = False
        self._watches_callbacks = False
        self._patch()

    def _patch(self) -> None:
        slot, manager, handlers = self._engine_slot, self._manager, self._downloader.handlers
        close, chain, transfer = slot.close, manager.download_async, handlers.download_request_async

        async def close_with_hooks() -> None:
            self.is_closing = True
            self.closing()
            await close()
            for wait in self.after_last_request:
                await wait()

        def run(wrappers: list[Any], innermost: Any, request: Request) -> Any:
            for wrapper in wrappers:
                innermost = partial(wrapper, innermost)
            return innermost(request)

        slot.close = close_with_hooks
        slot.inprogress = _InProgress(slot.inprogress)
        probe_in_progress(slot)
        slot.inprogress.on_done = self.request_done
        manager.download_async = lambda download, request: run(
            self.around_middlewares, partial(chain, download), request
        )
        handlers.download_request_async = partial(run, self.around_handlers, transfer)

    def watch_callbacks(self) -> None:
        """Keep ``yielding_page`` up to date from now on."""
        scraper: Any = self._crawler.engine.scraper
        if self._watches_callbacks:
            return
        self._watches_callbacks = True
        require_use(scraper, "_process_spidermw_output_async")
        take_output = scraper._process_spidermw_output_async

        async def take_request(request: Request, source: Any) -> None:
            self.yielding_page = (source if isinstance(source, Response) else source.request).url
            self.yielding_request = source.request
            try:
                await take_output(request, source)  # It does not suspend.
            finally:
                self.yielding_page = None
                self.yielding_request = None

        async def collect(output: Any, response: Response) -> None:
            self._collecting[response].append(output)

        def take_any(output: Any, response: Any) -> Any:
            if self._collecting and response in self._collecting:
                return collect(output, response)
            if isinstance(output, Request) and hasattr(response, "request"):
                return take_request(output, response)
            if output is not None and isinstance(response, Response):
                self.item_yielded(output, response)
            return take_output(output, response)

        scraper._process_spidermw_output_async = take_any

    def around_scraping(self, wrap: Callable[[Request, Any, Awaitable[None]], Any]) -> None:
        """Wrap all the handling of a response or a failure: its callback and its items."""
        scraper: Any = self._crawler.engine.scraper
        require_use(scraper, "_scrape")
        scrape = scraper._scrape
        scraper._scrape = lambda result, request: wrap(request, result, scrape(result, request))

    async def outputs_for(self, response: Response) -> list[Any]:
        """What the spider makes of a response, which goes nowhere. Needs ``watch_callbacks``."""
        assert response.request is not None
        self._collecting[response] = []
        try:
            handled = self._crawler.engine.scraper.enqueue_scrape(response, response.request)
            await maybe_deferred_to_future(handled)
        finally:
            outputs = self._collecting.pop(response)
        return outputs

    async def take_output(self, output: Any, response: Response) -> None:
        """Schedule a request, or give an item to the pipelines."""
        await self._crawler.engine.scraper._process_spidermw_output_async(output, response)

    def on_lazy_start(self, then: Callable[[], None]) -> None:
        """Call ``then`` whenever ``start()`` asks whether the engine has enough to do."""
        engine: Any = self._crawler.engine
        manager: Any = self._crawler.signals
        needs_backout, wait_for = engine.needs_backout, manager.wait_for

        def note_question() -> bool:
            # The engine and extensions ask too, but not from an async generator.
            if sys._getframe(1).f_code.co_flags & inspect.CO_ASYNC_GENERATOR:
                then()
            return bool(needs_backout())

        def note_wait(signal: object) -> Any:
            if signal is signals.scheduler_empty:
                then()
            return wait_for(signal)

        engine.needs_backout = note_question
        manager.wait_for = note_wait

    def choose_close_reason(self, choose: Callable[[str], str]) -> None:
        """Have a function amend the reason: when the close begins, for its signal, and after it."""
        engine: Any = self._crawler.engine
        manager: Any = self._crawler.signals
        close, send = engine.close_spider_async, manager.send_catch_log_async

        async def close_spider(*, reason: str = "cancelled") -> None:
            await close(reason=choose(reason))

        async def send_signal(signal: object, **arguments: Any) -> Any:
            if signal is not signals.spider_closed:
                return await send(signal, **arguments)
            reason = arguments["reason"] = choose(arguments["reason"])
            results = await send(signal, **arguments)
            if (latest := choose(reason)) != reason:  # The feeds are closed during the signal.
                self._crawler.stats.set_value("finish_reason", latest)
            return results

        engine.close_spider_async = close_spider
        manager.send_catch_log_async = send_signal

    def wake_engine(self) -> None:
        """Have the engine ask for requests now, not at its next heartbeat."""
        self._engine_slot.nextcall.schedule()

    def is_reading_start(self) -> bool:
        return getattr(self._crawler.engine, "_start", None) is not None

    def is_before_first_seed(self) -> bool:
        """Whether ``start()`` is running, and has not given anything yet."""
        return not self._start_has_given and self.is_reading_start()

    def call_errback(self, request: Request, error: Exception) -> None:
        """Call the errback of a request that never reaches the downloader."""
        failure = Failure(error)  # type: ignore[no-untyped-call]
        handled = self._crawler.engine.scraper.enqueue_scrape(failure, request)
        handled.addBoth(lambda _: self.wake_engine())

    def before_start_output(self, wait: Callable[[], Awaitable[None]]) -> None:
        """Await this before each item or request that is taken from the spider's ``start()``."""
        engine: Any = self._crawler.engine
        require_use(engine, "_process_start_next")
        take_next = engine._process_start_next

        async def wait_and_take_next() -> None:
            await wait()
            await take_next()
            self._start_has_given = True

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
        for name, methods in self._manager.methods.items():
            if (method := getattr(middleware, name, None)) in methods:
                methods.remove(method)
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

    def has_closed_connection(self, request: Request, response: Response) -> bool:
        """Whether the server has hung up. Twisted hides that header, but its pool shows it."""
        asked = (response.headers.get(b"Connection") or b"").lower()
        if b"close" in asked or (response.protocol == "HTTP/1.0" and b"keep-alive" not in asked):
            return True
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

    def is_scraper_full(self) -> bool:
        slot = self._crawler.engine.scraper.slot
        return slot is not None and slot.needs_backout()

    @contextmanager
    def beside_the_scraper(self, size: int) -> Iterator[None]:
        """Keep a response whose callback takes long from filling SCRAPER_SLOT_MAX_ACTIVE_SIZE."""
        slot: Any = self._crawler.engine.scraper.slot
        require(slot, "active_size", "Slot")
        slot.active_size -= size
        self.wake_engine()
        try:
            yield
        finally:
            slot.active_size += size

    def free_download_places(self) -> float:
        total = self._downloader.total_concurrency
        return total - len(self._downloader.active) if total > 0 else math.inf

    @contextmanager
    def stepping_aside(self, request: Request) -> Iterator[None]:
        """Keep a request that waits from taking up one of CONCURRENT_REQUESTS."""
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

    def set_slot_limits(self, key: str, delay: float, concurrency: int) -> None:
        if (slot := self._downloader.slots.get(key)) is not None:
            slot.delay = delay
            slot.concurrency = _OurConcurrency(max(concurrency, len(slot.active)))

    def slot_limits(self, key: Any) -> tuple[float | None, int | None]:
        """The slot's delay, and its concurrency if someone else has set that."""
        if (slot := self._downloader.slots.get(key)) is None:
            return None, None
        is_ours = isinstance(slot.concurrency, _OurConcurrency)
        return float(slot.delay), None if is_ours else max(1, int(slot.concurrency))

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
