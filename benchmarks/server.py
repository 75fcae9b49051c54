"""Serves a workload on loopback addresses, counts its pages, and audits politeness."""

from __future__ import annotations

import asyncio
import itertools
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import ip_address

from benchmarks.loopback import FIRST_ADDRESS, host_number, one_port, raise_file_limit
from benchmarks.workloads import Workload

#: A request may take this much longer than another to get from a busy crawler to the server. A
#: run of requests to one host gets this allowance once, however long it is.
LAG = 0.5
_REQUEST = re.compile(rb"GET /(\S*).*?\r\nhost: ([^:\r]+)", re.DOTALL | re.IGNORECASE)


class Server:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.port = 0
        self.first_request = asyncio.Event()
        self.pages: Counter[tuple[int, bytes]] = Counter()
        self.answered = 0
        self.breaches = 0
        self.under_way: Counter[int] = Counter()
        self.transports: set[asyncio.BaseTransport] = set()
        self._due: dict[int, float] = {}
        self._numbers = itertools.count(1000)
        self._navigation = "".join(_link(f"/nav/{n}") for n in range(workload.navigation))
        self._text = f"<p>{'Some words. ' * 8}</p>\n" * (workload.text // 104)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[Server]:
        raise_file_limit()
        listen = partial(asyncio.get_running_loop().create_server, lambda: _Connection(self))
        async with one_port(listen, self.workload.addresses) as self.port:
            try:
                yield self
            finally:
                for transport in list(self.transports):
                    transport.close()

    def arrive(self, host: int) -> None:
        self.first_request.set()
        now, workload = time.monotonic(), self.workload
        due = self._due.get(host, now)
        self._due[host] = max(due, now) + workload.delay_of(host)
        self.under_way[host] += 1
        # A server notices only late that a client has given up, so dead hosts get one spare.
        room = workload.concurrency + workload.is_dead(host)
        self.breaches += now < due - LAG or self.under_way[host] > room

    def latency(self, host: int) -> float:
        return self.workload.latency

    def page(self, host: int, path: bytes) -> bytes:
        self.answered += 1
        self.pages[host, path] += 1
        if size := self.workload.pages_per_host:
            children = range(5 * int(path) + 1, min(5 * int(path) + 6, size))
        else:
            children = itertools.islice(self._numbers, 5)
        links = "".join(_link(f"/{number}") for number in children)
        body = f"<html><body>{self._navigation}{links}{self._text}</body></html>".encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n"
        return head % len(body) + body


class _Connection(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._received = b""
        self._host: int | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._server.transports.add(transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if not self._received.endswith(b"\r\n\r\n"):
            return
        path, name = _REQUEST.match(self._received).groups()
        self._received, workload = b"", self._server.workload
        self._host = host_number(name.decode())
        if self._host is None:
            self._host = int(ip_address(name.decode())) - int(FIRST_ADDRESS)
        self._server.arrive(self._host)
        if not workload.is_dead(self._host):
            asyncio.get_running_loop().call_later(
                self._server.latency(self._host), self._answer, path
            )

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.transports.discard(self._transport)
        self._end()

    def _answer(self, path: bytes) -> None:
        if self._host is not None:
            if response := self._server.page(self._host, path):
                self._transport.write(response)
            else:
                self._transport.close()
            self._end()

    def _end(self) -> None:
        if self._host is not None:
            self._server.under_way[self._host] -= 1
            self._host = None


def _link(href: str) -> str:
    return f'<a href="{href}">A link</a>\n'
