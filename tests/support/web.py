"""A web of many sites on loopback addresses, served by a thread of the test process."""

import asyncio
import threading
from ipaddress import ip_address
from time import monotonic

from tests.support.dns import NameTable
from tests.support.site import Site
from tests.support.traffic import Connection

FIRST_AUTOMATIC_ADDRESS = ip_address("127.1.0.1")
TIMEOUT = 30


class Web:
    def __init__(self, directory):
        self.dns = NameTable(directory)
        self.visits = []
        self.connections = []
        self.errors = []
        self.loop = asyncio.new_event_loop()
        self._sites = []
        self._addresses = {}
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def site(
        self,
        name="a.test",
        routes=None,
        *,
        default=None,
        address=None,
        tls=False,
        keep_alive=True,
        up=True,
        port=0,
    ):
        """Add a site, on a port of its own unless one is given.

        *routes* maps paths to behaviours. Without a route, /robots.txt is a 404 and any other
        path gets *default*, an empty page. Each name has its own *address* unless one is given.
        *tls* is True for a self-signed certificate, or "broken" for a failing handshake.
        """
        automatic = str(FIRST_AUTOMATIC_ADDRESS + len(self._addresses))
        address = address or self._addresses.get(name, automatic)
        if not ip_address(address).is_loopback:
            raise ValueError(f"{address} is not a loopback address")
        self._addresses[name] = address
        self.dns.set(name, address)
        site = Site(self, name, address, routes, default, tls, keep_alive, port)
        self._sites.append(site)
        if up:
            site.up()
        return site

    def sites(self, count, routes=None, *, prefix="site", **options):
        return [self.site(f"{prefix}{number}.test", routes, **options) for number in range(count)]

    def log_connection(self, site):
        connection = Connection(len(self.connections), site.origin, site.address, monotonic())
        self.connections.append(connection)
        return connection

    def call(self, function, *args):
        """Run *function* in the web's thread, and wait for it."""
        if threading.current_thread() is self._thread:
            return function(*args)

        async def run():
            return function(*args)

        return asyncio.run_coroutine_threadsafe(run(), self.loop).result(TIMEOUT)

    def describe(self, since, limit=200):
        """The last visits, as text for a failure report."""
        return "\n".join(
            f"{visit.start - since:7.3f} to {(visit.end or monotonic()) - since:7.3f}"
            f"  #{visit.connection} {visit.address} {visit.method} {visit.origin}{visit.path}"
            f" {visit.status or '-'}"
            for visit in self.visits[-limit:]
        )

    def close(self):
        asyncio.run_coroutine_threadsafe(self._shut_down(), self.loop).result(TIMEOUT)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(TIMEOUT)
        self.loop.close()
        if self.errors:
            raise self.errors[0]

    async def _shut_down(self):
        for site in self._sites:
            site.close()
        handlers = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*handlers, return_exceptions=True)
        await asyncio.sleep(0.01)  # Transports close their sockets on later turns of the loop.


def urls_of(sites, count=1):
    """*count* URLs of each site."""
    return [url for site in sites for url in site.urls(count)]
