"""Resolves host names, a few at a time, as the downloader will."""

import asyncio
import socket
import time
from collections import OrderedDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later

from ...common.containers import Hook, RecentCache
from ...frontier.events import LookUp
from ..compat.process import cached_addresses, forget_cached_address, forget_cached_port
from ..loop import EventLoopDriver, answer_of

OnAddresses = Callable[[list[str]], object]
#: For so many seconds, a download is taken to get the answer that a look-up got.
FRESH_FOR = 60.0


class KnownAddresses:
    """All the addresses of the names that were looked up lately."""

    def __init__(self) -> None:
        self._answers = RecentCache[str, tuple[float, list[str]]](10_000)
        self.waiters: dict[str, Hook[[None]]] = {}
        #: Called with a name that is to be looked up.
        self.wanted: Hook[[str]] = Hook()

    def get(self, name: str) -> list[str]:
        return cached_addresses(name) or (self._answers.get(name) or (0.0, []))[1]

    def put(self, name: str, addresses: list[str]) -> None:
        self._answers.put(name, (time.monotonic(), addresses))
        if name in self.waiters:
            self.waiters.pop(name)(None)

    async def refresh(self, name: str) -> None:
        def ask(then: Callable[[None], None]) -> None:
            self.waiters.setdefault(name, Hook()).add(then)
            self.wanted(name)

        if not cached_addresses(name):
            answer = self._answers.get(name)
            if answer is None or time.monotonic() - answer[0] > FRESH_FOR:
                await answer_of(ask)


class Lookups:
    def __init__(
        self, crawler: Crawler, driver: EventLoopDriver, threads: int, known: KnownAddresses
    ) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._driver = driver
        self._known = known
        driver.on(LookUp, self._request)
        known.wanted.add(self._hasten)
        has_reactor = settings.getbool("TWISTED_REACTOR_ENABLED", True)
        self._resolve = _ask_reactor if has_reactor else _ask_event_loop
        self._timeout = settings.getfloat("DNS_TIMEOUT")
        # More than the threads could take would spend their DNS_TIMEOUT waiting for one.
        self._free = max(1, threads - 1)
        self._waiting: OrderedDict[str, None] = OrderedDict()
        self._takes_newest = False
        self._timeouts: dict[str, Any] = {}

    def _request(self, lookup: LookUp) -> None:
        if lookup.again:
            forget_cached_address(lookup.name)
        if lookup.name not in self._timeouts:
            self._waiting[lookup.name] = None
        while self._waiting and not self._is_wanted(next(iter(self._waiting))):
            self._waiting.popitem(last=False)
        self._start_more()

    def _hasten(self, name: str) -> None:
        """Look a name up ahead of the others, since a download waits for it."""
        if name not in self._timeouts:
            self._waiting[name] = None
            self._waiting.move_to_end(name, last=False)
        self._start_more()

    def _is_wanted(self, name: str) -> bool:
        return self._driver.frontier.wants_lookup(name) or name in self._known.waiters

    def go_offline(self) -> None:
        """From now on, find no address for any name, and ask no resolver."""
        self._resolve = _ask_nobody

    def close(self) -> None:
        self._waiting.clear()
        for timeout in self._timeouts.values():
            timeout.cancel()
        self._timeouts.clear()

    def _start_more(self) -> None:
        while self._waiting and self._free:
            # Every other one is the newest, so that a newcomer does not wait for a slow backlog.
            self._takes_newest = not self._takes_newest
            name, _ = self._waiting.popitem(last=self._takes_newest)
            if self._is_wanted(name):
                self._free -= 1
                self._start(name)

    def _start(self, name: str) -> None:
        def answer(addresses: list[str]) -> None:
            if self._timeouts.get(name) is not timeout:
                return
            self._timeouts.pop(name).cancel()
            self._free += 1
            self._crawler.stats.inc_value("visitstate/lookups")
            if not addresses:
                self._crawler.stats.inc_value("visitstate/lookups/failed")
            self._known.put(name, addresses)
            self._driver.frontier.resolved(name, addresses)
            self._driver.sync()
            self._start_more()

        timeout = self._timeouts[name] = call_later(self._timeout, answer, list[str]())
        try:
            self._resolve(name, answer)
        except Exception:  # The download will meet the same error, and report it.
            call_later(0, answer, list[str]())


def _ask_nobody(name: str, answer: OnAddresses) -> None:
    call_later(0, answer, list[str]())


def _ask_reactor(name: str, answer: OnAddresses) -> None:
    from twisted.internet import reactor

    def tidy_and_answer() -> None:
        forget_cached_port(name)
        answer(addresses)

    addresses: list[str] = []
    receiver = SimpleNamespace(  # Twisted's IResolutionReceiver
        resolutionBegan=lambda _: None,
        addressResolved=lambda address: addresses.append(address.host),
        # Scrapy fills its cache only after it has told the receiver.
        resolutionComplete=lambda: call_later(0, tidy_and_answer),
    )
    reactor.nameResolver.resolveHostName(receiver, name)


def _ask_event_loop(name: str, answer: OnAddresses) -> None:
    def resolve() -> list[str]:
        try:
            return [
                str(info[4][0]) for info in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)
            ]
        except (OSError, UnicodeError):
            return []

    future = asyncio.get_running_loop().run_in_executor(None, resolve)
    future.add_done_callback(lambda done: done.cancelled() or answer(done.result()))
