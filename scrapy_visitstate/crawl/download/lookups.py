"""Resolves host names, a few at a time, as the downloader will."""

import asyncio
import socket
from collections import OrderedDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later

from ...core.events import LookUp
from ..compat.process import forget_cached_address, forget_cached_port
from ..loop import EventLoopDriver

OnAddresses = Callable[[list[str]], object]


class Lookups:
    def __init__(self, crawler: Crawler, driver: EventLoopDriver, threads: int) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._driver = driver
        driver.on(LookUp, self._request)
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
        while self._waiting and not self._driver.frontier.wants_lookup(next(iter(self._waiting))):
            self._waiting.popitem(last=False)
        self._start_more()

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
            if self._driver.frontier.wants_lookup(name):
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
            self._driver.frontier.resolved(name, addresses)
            self._driver.sync()
            self._start_more()

        timeout = self._timeouts[name] = call_later(self._timeout, answer, list[str]())
        try:
            self._resolve(name, answer)
        except Exception:  # The download will meet the same error, and report it.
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
