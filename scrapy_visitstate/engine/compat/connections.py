"""Keeps idle connections from using up the process's file descriptors."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .internals import Internals


class IdleConnections:
    """Closes the idle connections beyond a limit. Scrapy bounds them only for each host."""

    def __init__(self, internals: Internals, limit: int | None) -> None:
        self._internals = internals
        self._limit = _default_limit() if limit is None else limit

    def trim(self) -> None:
        """Close the surplus. Neither Twisted nor aiohttp has a public way to do that."""
        pools: list[tuple[dict[Any, Any], Callable[[Any], None]]] = []
        for pool in self._internals.connection_pools():
            if hasattr(pool, "_timeouts") and hasattr(pool, "_removeConnection"):
                pools.append((pool._timeouts, partial(_close_twisted_connection, pool)))
            elif type(pool).__name__ == "H2ConnectionPool" and len(pool._connections) > self._limit:
                idle = {each: None for each in pool._connections.values() if _is_idle(each)}
                pools.append((idle, partial(_close_http2_connection, idle)))
            elif (by_origin := getattr(pool, "_conns", None)) is not None:
                pools.append((by_origin, partial(_close_aiohttp_connections, by_origin)))
        for _ in range(sum(len(idle) for idle, _ in pools) - self._limit):
            idle, close = max(pools, key=lambda pool: len(pool[0]))
            close(next(iter(idle)))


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


def _is_idle(connection: Any) -> bool:
    return bool(connection.h2_connected) and not (
        connection.streams or connection.transport.disconnecting
    )


def _close_http2_connection(idle: dict[Any, None], connection: Any) -> None:
    del idle[connection]
    connection.transport.abortConnection()


def _default_limit() -> int:
    if sys.platform == "win32":
        return 256  # There, select() takes 512 sockets.
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Each also takes memory and a local port, however many files are allowed.
    return 10_000 if files == resource.RLIM_INFINITY else min(10_000, files // 2)
