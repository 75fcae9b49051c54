"""One origin of the loopback web, with a listening socket of its own."""

import asyncio
import socket
from contextlib import suppress
from time import monotonic

from tests.support.behaviours import page, status
from tests.support.dns import family_of
from tests.support.exchange import Exchange, read_visit
from tests.support.tls import server_context


class Site:
    """Made by ``Web.site``. Its methods may be called by a test or by a behaviour."""

    def __init__(self, web, name, address, routes, default, tls, keep_alive, port=0):
        self.name = name
        self.address = address
        self.routes = {"/robots.txt": status(404), **(routes or {})}
        self.default = default or page()
        self.tls = tls
        self.keep_alive = keep_alive
        self._web = web
        self._listener = None
        self._handlers = set()
        # This socket never listens. It keeps the port from being taken while the site is down.
        self._reservation = socket.socket(family_of(address))
        self._reservation.bind((address, port))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.port = self._reservation.getsockname()[1]
        self.origin = self.url("")

    def url(self, path="/", *, name=None):
        """The URL of *path*. The site answers to any other *name* that leads to its address."""
        name = name or self.name
        host = f"[{name}]" if ":" in name else name
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{path}"

    def urls(self, count):
        return [self.url(f"/{number}") for number in range(count)]

    @property
    def visits(self):
        return [visit for visit in self._web.visits if visit.origin == self.origin]

    @property
    def page_visits(self):
        return [visit for visit in self.visits if visit.path != "/robots.txt"]

    def visits_to(self, path):
        return [visit for visit in self.visits if visit.path == path]

    @property
    def connections(self):
        return [each for each in self._web.connections if each.origin == self.origin]

    def up(self):
        self._web.call(self._listen)

    def down(self, seconds=None):
        """Close all connections and refuse new ones, for good or for some *seconds*.

        A behaviour that calls this may still answer its own request, if it does so at once.
        """
        self._web.call(self._stop_listening, seconds)

    def close(self):
        self.down()
        self._reservation.close()

    def _listen(self):
        if self._listener is None and self._reservation.fileno() != -1:
            self._listener = socket.create_server(
                (self.address, self.port), family=family_of(self.address), reuse_port=True
            )
            self._listener.setblocking(False)
            self._web.loop.add_reader(self._listener, self._accept)

    def _stop_listening(self, seconds):
        if self._listener is not None:
            self._web.loop.remove_reader(self._listener)
            self._listener.close()
            self._listener = None
        for handler in self._handlers:
            handler.cancel()
        if seconds is not None:
            self._web.loop.call_later(seconds, self._listen)

    def _accept(self):
        with suppress(BlockingIOError, ConnectionError):
            client, _ = self._listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = self._web.log_connection(self)
            handler = self._web.loop.create_task(self._handle(client, connection))
            self._handlers.add(handler)
            handler.add_done_callback(self._handlers.discard)

    async def _handle(self, client, connection):
        loop = self._web.loop
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        context = server_context() if self.tls is True else None
        transport = None
        try:
            transport, _ = await loop.connect_accepted_socket(lambda: protocol, client, ssl=context)
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            if self.tls == "broken":
                await reader.read(65536)
                writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                await self._answer_requests(reader, writer, connection)
        except (OSError, asyncio.IncompleteReadError):
            pass  # The client hung up.
        except Exception as error:
            self._web.errors.append(error)
        finally:
            connection.end = monotonic()
            if transport is not None:
                transport.close()

    async def _answer_requests(self, reader, writer, connection):
        while True:
            visit = await read_visit(reader, connection)
            self._web.visits.append(visit)
            exchange = Exchange(visit, reader, writer, self.keep_alive)
            await exchange.run(self.routes.get(visit.path, self.default))
            if not exchange.keep_alive:
                return
