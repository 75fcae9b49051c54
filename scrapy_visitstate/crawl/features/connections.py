"""Keeps idle connections from using up the process's file descriptors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ..compat.internals import Internals
from ..download.observers import Download, DownloadObserver


class IdleConnections(DownloadObserver):
    """Scrapy bounds them per host only, so a crawl of many hosts would run out."""

    def __init__(self, internals: Internals, limit: int | None) -> None:
        self._internals = internals
        self._limit = _default_limit() if limit is None else limit

    def ended(self, ticket: Download, result: Response | Request | None) -> None:
        pools = list(filter(None, map(_IdlePool.of, self._internals.connection_pools())))
        for _ in range(sum(map(len, pools)) - self._limit):
            max(pools, key=len).close_oldest()


class _IdlePool:
    """The idle connections in a pool. Neither Twisted nor aiohttp has a public way to them."""

    def __init__(self, entries: dict[Any, Any], close: Callable[[Any], None]) -> None:
        self._entries = entries
        self._close = close

    def __len__(self) -> int:
        return len(self._entries)

    @classmethod
    def of(cls, pool: Any) -> _IdlePool | None:
        if hasattr(pool, "_timeouts") and hasattr(pool, "_removeConnection"):
            return cls(pool._timeouts, partial(_close_twisted_connection, pool))
        if (by_origin := getattr(pool, "_conns", None)) is not None:
            return cls(by_origin, partial(_close_aiohttp_connections, by_origin))
        return None

    def close_oldest(self) -> None:
        self._close(next(iter(self._entries)))


def _close_twisted_connection(pool: Any, connection: object) -> None:
    timeout = pool._timeouts[connection]
    key, _ = timeout.args
    timeout.cancel()
    pool._removeConnection(key, connection)
    if not pool._connections[key]:
        del pool._connections[key]


def _close_aiohttp_connections(by_origin: dict[Any, Any], origin: object) -> None:
    for protocol, _ in by_origin.pop(origin):
        protocol.close()


def _default_limit() -> int:
    if sys.platform == "win32":
        return 256  # There, select() takes 512 sockets.
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Each also takes memory and a local port, however many files are allowed.
    return 10_000 if files == resource.RLIM_INFINITY else min(10_000, files // 2)
