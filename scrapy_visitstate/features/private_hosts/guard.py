"""Notes which requests a public page has led to, and refuses those for private addresses."""

import socket
from collections.abc import Awaitable
from contextvars import ContextVar
from functools import lru_cache
from urllib.request import getproxies

from scrapy import Request
from scrapy.http import Response

from ...common.containers import RecentCache
from ...common.logs import get_logger
from ...common.origins import target_of_url
from ...engine.compat.output import carry_to_outputs
from ...engine.config.patterns import PRIVATE, AddressTable, HostTable
from ...engine.download.download import Download
from ...engine.download.processors import Admission, Processor
from ...engine.meta import HOME, IS_LOGIN, SITEMAP
from ...engine.records import is_seed
from ...engine.runtime import Runtime
from ...frontier.outcomes import Ending, Outcome
from ...frontier.records import Record, seen_key
from ...frontier.tables import Table
from .settings import Settings

logger = get_logger(__name__)

#: How many refused hosts get a warning.
MOST_WARNINGS = 10
#: How many of the start requests' hosts are kept in memory.
NAMED_IN_MEMORY = 50_000
_LED = "a public page has led to"
_FILE = Ending(Outcome.BLOCKED, f"{_LED} a local file")
#: Counts the requests that have been refused.
_REFUSED = "private_refusals"
#: Has the host of the service that a request has been routed to, and that of its page.
_ROUTED = "_visitstate_routed"


class _Source:
    """A page whose callback and items are being handled. Timers may carry it on after that."""

    def __init__(self, *, is_public: bool) -> None:
        self.is_public = is_public
        self.is_open = True


_source: ContextVar[_Source | None] = ContextVar("source", default=None)


def _forget_source() -> None:
    """Detach work that a callback may have woken, but that is none of its doing."""
    if _source.get() is not None:
        _source.set(None)


class PrivateHosts(Processor):
    """Marks a record ``from_public`` if a public page led to it, and checks where it goes."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._spider = runtime.spider
        self._internals = runtime.internals
        self._downloads = runtime.downloads
        self._known = runtime.addresses
        self._maker = runtime.maker
        self._store = store = runtime.store
        carry_to_outputs(runtime.crawler, _source)
        runtime.internals.around_scraping(self._scrape)
        runtime.internals.outside_callbacks.add(_forget_source)
        #: The keys of the refused requests.
        self._refused = Table(store, "refused as private")
        networks = PRIVATE if settings.private_ips is None else settings.private_ips
        self._is_on = bool(networks)
        ranges = AddressTable(dict.fromkeys(networks, True))
        self._is_private = lru_cache(maxsize=4096)(lambda address: bool(ranges.matches(address)))
        # A pattern for all hosts is there to set their pace, and names none.
        self._listed = HostTable({each: True for each in runtime.config.hosts if each.strip("*.")})
        #: The hosts that start requests name. The store has those that have proved to be private.
        self._named = RecentCache[str, bool](NAMED_IN_MEMORY)
        self._table = Table(store, "private hosts")
        #: No page that comes through a proxy is known to be private, so these must count as named.
        self._unproxied = _unproxied_domains()
        self._warned: set[str] = set()

    def admit(self, request: Request, predecessor: Download | None, terms: Admission) -> Admission:
        """Remember a start request's host, and accept again a refused URL that is now allowed."""
        if predecessor is not None:
            return terms
        source = _source.get()
        is_link = source is not None and source.is_open and "is_start_request" not in request.meta
        if is_link and not self._store.counters.get(_REFUSED):  # As for nearly every request.
            return terms
        is_public = self._is_led_by_public(request)
        if is_public is None:
            self._name(target_of_url(request.url).host)
        if self._store.counters[_REFUSED] and not is_public:
            key = seen_key(self._maker.fingerprint(request))
            if self._refused.get(key.hex()):
                self._refused.delete(key.hex())
                self._store.mark_unseen(key)
        return terms

    def recorded(self, record: Record, request: Request, predecessor: Download | None) -> None:
        """Note where a new request has come from."""
        if predecessor is not None:
            record.from_public = self._follows_public(record, request, predecessor)
        else:
            record.from_public = bool(self._is_led_by_public(request))

    def bypassing(self, record: Record, request: Request, predecessor: Download | None) -> None:
        """Note where a direct download has come from.

        A pipeline that posts its items to a local service has not been led there by a page.
        """
        source = _source.get()
        after = request.meta.get(IS_LOGIN)
        if predecessor is not None:
            record.from_public = self._follows_public(record, request, predecessor)
        elif isinstance(after, str):
            record.from_public = not self._private_address(after)
        elif after:
            self._name(record.queue.host)
        elif source is not None and source.is_open:
            record.from_public = source.is_public and request.method in ("GET", "HEAD")
        _forget_source()  # What the downloader middlewares fetch is their own affair.

    def done(self, download: Download) -> None:
        if download.ending.detail.startswith(_LED):
            self._refused.put(download.record.key.hex(), True)
            self._store.counters[_REFUSED] += 1

    async def _scrape(self, request: Request, result: object, work: Awaitable[None]) -> None:
        """Await the handling of a response or a failure, with its page as the source."""
        download = self._downloads.find(request)
        has_page = isinstance(result, Response)
        source = _Source(is_public=download is None or self._is_public(download, has_page=has_page))
        _source.set(source)
        try:
            await work
        finally:
            source.is_open = False

    def _is_public(self, download: Download, *, has_page: bool) -> bool:
        """Whether what it has fetched is of the public web."""
        record = download.record
        service, page = download.request.meta.get(_ROUTED, (None, None))
        if service == record.queue.host:
            return not self._private_address(page)
        if download.fetch is not None and download.fetch.peer is not None:
            return not self._is_private(download.fetch.peer)
        if not (record.queue.host and has_page):
            return record.from_public
        return not self._private_address(record.queue.host)

    def refusal(self, record: Record) -> Ending | None:
        if not (record.from_public and self._is_on):
            return None
        if record.queue.origin == "file:":
            return _FILE
        host = record.queue.host
        return self._judge(host, self._private_address(host, is_proxied=record.proxied))

    def connecting(self, download: Download) -> Awaitable[Ending | None] | None:
        return self._look_again(download) if download.record.from_public else None

    async def _look_again(self, download: Download) -> Ending | None:
        """Check the host's address once more: it may have changed, or never been looked up."""
        host = download.record.queue.host
        is_direct = (
            download.lease.route is None and target_of_url(download.request.url).host == host
        )
        if not (self._is_on and host and is_direct):
            return None
        if _literal_address(host) is None:
            await self._known.refresh(host)
        return self._judge(host, self._private_address(host))

    def connected(self, download: Download, peer: str) -> Ending | None:
        host = download.record.queue.host
        if not self._is_private(peer):
            return None
        if self._named.get(host) is False:
            self._named.put(host, True)
            self._table.put(host, True)
        is_led = download.record.from_public and target_of_url(download.request.url).host == host
        return self._judge(host, peer) if is_led else None

    def _is_led_by_public(self, request: Request) -> bool | None:
        """Whether the page that has led to the request is public, or None if there is no page."""
        source = _source.get()
        page = self._internals.yielding_page
        if source is not None and source.is_open and not is_seed(request):
            return source.is_public
        if page is not None or SITEMAP in request.meta:
            return not self._private_address(target_of_url(page or request.url).host)
        return None

    def _name(self, host: str) -> None:
        if self._named.get(host) is None:
            self._named.put(host, False)

    def _follows_public(self, record: Record, request: Request, predecessor: Download) -> bool:
        if request.url == predecessor.request.url:
            return predecessor.record.from_public
        if predecessor.is_redirected or predecessor.status:
            return self._is_public(predecessor, has_page=True)
        if record.queue.host == predecessor.record.queue.host:
            return predecessor.record.from_public
        # A middleware has routed it to a service of the project's.
        request.meta.pop(HOME, None)
        request.meta[_ROUTED] = [record.queue.host, predecessor.record.queue.host]
        return False

    def _private_address(self, host: str, *, is_proxied: bool = False) -> str | None:
        """Return a private address of the host, if it is known to have one."""
        if literal := _literal_address(host):
            addresses = [literal]
        elif is_proxied:  # A proxy resolves names itself.
            return None
        else:
            addresses = self._known.get(host)
        return next(filter(self._is_private, addresses), None)

    def _judge(self, host: str, private_address: str | None) -> Ending | None:
        if private_address is None or self._is_named(host):
            return None
        reason = (
            f"{_LED} its private address {private_address}. To allow that, add {host!r} to "
            "VISITSTATE_HOSTS"
        )
        if host not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned.add(host)
            logger.warning("Requests to %s are refused: %s.", host, reason)
        return Ending(Outcome.BLOCKED, reason)

    def _is_named(self, host: str) -> bool:
        """Whether the project itself has named the host, which allows it."""
        domains = [*filter(None, getattr(self._spider, "allowed_domains", None) or ())]
        if _literal_address(host) is None:
            domains += self._unproxied
        return bool(
            self._named.get(host) is not None
            or self._listed.matches(host)
            or any(f".{host}".endswith(f".{domain.lower()}") for domain in domains)
            or self._table.get(host)
        )


@lru_cache(maxsize=4096)
def _literal_address(host: str) -> str | None:
    """The address that the name spells, in any form that a resolver takes, such as ``0x7f.1``."""
    if host == "localhost" or host.endswith(".localhost"):
        return "127.0.0.1"
    try:
        return host if ":" in host else socket.inet_ntoa(socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def _unproxied_domains() -> list[str]:
    proxies = getproxies()
    names = proxies.pop("no", "").split(",")
    return [name.strip(". ") for name in names if name.strip(". ")] if proxies else []
