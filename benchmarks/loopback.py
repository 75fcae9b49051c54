"""A web of numbered hosts on loopback addresses, and the resolver that finds them."""

from __future__ import annotations

import asyncio
import errno
import re
import resource
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from twisted.internet import defer, threads
from twisted.internet.error import DNSLookupError
from twisted.internet.interfaces import IResolverSimple
from zope.interface import implementer

FIRST_ADDRESS = ip_address("127.2.0.1")


def host_name(number: int) -> str:
    return f"www.site{number}.test"


def host_number(name: str) -> int | None:
    match = re.fullmatch(r"www\.site(\d+)\.test", name)
    return int(match[1]) if match else None


def address_of(number: int, addresses: int) -> str:
    return str(FIRST_ADDRESS + number % addresses)


@asynccontextmanager
async def one_port(
    listen: Callable[[Any, int], Awaitable[asyncio.Server]], addresses: int
) -> AsyncIterator[int]:
    """Listen on the same port of each address. One that is free on the first may not do."""
    first, *others = (address_of(number, addresses) for number in range(addresses))
    while True:
        with closing(await listen(first, 0)) as listener:
            port = listener.sockets[0].getsockname()[1]
            try:
                rest = await listen(others, port) if others else listener
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise
            with closing(rest):
                yield port
                return


@implementer(IResolverSimple)
class Resolver:
    """Spreads the hosts over BENCH_ADDRESSES addresses, and knows no other name.

    The first look-up of each host holds a thread for BENCH_LOOKUP_TIME seconds.
    """

    def __init__(self, reactor: Any, addresses: int, lookup_time: float) -> None:
        self._reactor = reactor
        self._addresses = addresses
        self._lookup_time = lookup_time
        self._known: set[str] = set()

    @classmethod
    def from_crawler(cls, crawler: Any, reactor: Any) -> Resolver:
        settings = crawler.settings
        return cls(
            reactor, settings.getint("BENCH_ADDRESSES"), settings.getfloat("BENCH_LOOKUP_TIME")
        )

    def install_on_reactor(self) -> None:
        self._reactor.installResolver(self)

    def getHostByName(self, name: str, timeout: Any = ()) -> defer.Deferred[str]:
        number = host_number(name)
        if number is None:
            return defer.fail(DNSLookupError(name))
        address = address_of(number, self._addresses)
        if not self._lookup_time or name in self._known:
            return defer.succeed(address)
        self._known.add(name)
        return threads.deferToThread(time.sleep, self._lookup_time).addCallback(lambda _: address)


def crawl_settings(addresses: int) -> dict[str, Any]:
    from scrapy.settings import default_settings

    modern = hasattr(default_settings, "TWISTED_DNS_RESOLVER")
    return {
        "TWISTED_DNS_RESOLVER" if modern else "DNS_RESOLVER": Resolver,
        "BENCH_ADDRESSES": addresses,
        "CONCURRENT_ITEMS": 1 if modern else 100,
        "CONCURRENT_REQUESTS": 100,
        "DOWNLOAD_DELAY_JITTER" if modern else "RANDOMIZE_DOWNLOAD_DELAY": 0,
        "HTTPPROXY_ENABLED": False,
        "LOG_LEVEL": "ERROR",
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }


def raise_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def process_status(pid: int, name: str) -> int:
    """A figure such as VmRSS, in kB."""
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
