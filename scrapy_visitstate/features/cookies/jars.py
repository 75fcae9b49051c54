"""Keeps cookies in the store, and within a size."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from http.cookiejar import Cookie
from typing import Any, NamedTuple

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.utils.httpobj import urlparse_cached

from ...engine.compat.process import cookie_fields, cookies_by_domain
from ...engine.download.download import Download, Owner
from ...engine.download.processors import Processor
from ...engine.loop import answer_of
from ...engine.runtime import Runtime
from ...frontier.store import RowKey
from ...frontier.tables import CachedTable
from .settings import Settings

#: Beyond so many domains, those used longest ago have their cookies in the store alone.
DOMAINS_IN_MEMORY = 20_000
#: The name of a jar, and a domain.
_Place = tuple[Hashable, str]


class _InUse(NamedTuple):
    """The cookies that one download uses."""

    jar: Hashable
    domains: tuple[str, ...]


class Cookies(Processor):
    """Loads a domain's stored cookies into Scrapy's jar before a download, and saves them after."""

    def __init__(self, runtime: Runtime, settings: Settings, jars: Any, *, persists: bool) -> None:
        self._jars = jars
        self._persists = persists
        self._max_bytes = settings.cookies_max_bytes
        self._internals = runtime.internals
        self._are_for_good = bool(settings.cookies_persist)
        #: Only the first of these tables outlasts a fresh start.
        self._table = CachedTable(runtime.store, "cookies" if self._are_for_good else "job cookies")

        #: What the store has of the cookies that are in memory, least recently used first.
        self._stored: OrderedDict[_Place, list[dict[str, Any]]] = OrderedDict()
        #: How many requests are using them.
        self._users: Counter[_Place] = Counter()

    def rows(self, download: Download) -> list[RowKey]:
        jar = download.request.meta.get("cookiejar")
        if not self._is_stored(jar):
            return []
        return [self._table.row(_key(jar, domain)) for domain in _domains_for(download)]

    def sending(self, download: Download) -> None:
        jar = download.request.meta.get("cookiejar")
        domains = _domains_for(download)
        if not domains or not isinstance(jar, Hashable):
            return
        if self._persists and self._is_for_start(download):
            return
        download.keep(_InUse(jar, domains))
        if self._is_stored(jar):
            for domain in domains:
                self._load(jar, domain)
        if self._max_bytes:  # Another host may have added to the cookies that they share.
            self._cut(jar, domains)

    def left_middlewares(self, download: Download) -> None:
        if (in_use := download.state(_InUse)) is None:
            return
        jar, domains = in_use
        if self._max_bytes:
            self._cut(jar, domains)
        if self._is_stored(jar):
            for domain in domains:
                self._save(jar, domain)
            self._shed()

    async def take_over(self, jar: Hashable, cookies: list[Cookie]) -> None:
        """Store the cookies that a login has got."""
        if not self._is_stored(jar):
            return
        domains = {cookie.domain for cookie in cookies}
        async with self._table.loaded([_key(jar, domain) for domain in domains], answer_of):
            for domain in domains:
                self._load(jar, domain)
            for cookie in cookies:
                self._jars[jar].set_cookie(cookie)
            for domain in domains:
                self._save(jar, domain)

    def _is_for_start(self, download: Download) -> bool:
        """Whether ``start()`` may be logging in by itself, and so expects no stored cookies."""
        is_own = download.owner is Owner.DIRECT
        return is_own and not self._are_for_good and self._internals.is_before_first_seed()

    def _is_stored(self, jar: object) -> bool:
        return self._persists and _has_lasting_name(jar)

    def _cut(self, jar: Hashable, domains: tuple[str, ...]) -> None:
        if cookies_by_domain(self._jars[jar]).keys().isdisjoint(domains):
            return
        size = 0
        for cookie in [each for domain in domains for each in self._cookies(jar, domain)]:
            text = cookie.name + (cookie.value or "") + cookie.domain + cookie.path
            size += len(text.encode(errors="replace"))
            if size > self._max_bytes:
                self._jars[jar].clear(cookie.domain, cookie.path, cookie.name)

    def _load(self, jar: Hashable, domain: str) -> None:
        place = jar, domain
        known = self._stored.get(place)
        # Another worker may have changed them since they were last used.
        if place not in self._users:
            stored = self._stored[place] = self._table.get(_key(jar, domain), [])
            if stored != known:
                # What the project has put in the jar before its first use is newer than the job's.
                own = self._cookies(jar, domain) if known is None else []
                cookies_by_domain(self._jars[jar]).pop(domain, None)
                for cookie in [*(Cookie(**fields) for fields in stored), *own]:
                    self._jars[jar].set_cookie(cookie)
        self._stored.move_to_end(place)
        self._users[place] += 1

    def _save(self, jar: Hashable, domain: str) -> None:
        place = jar, domain
        cookies = [
            cookie_fields(each) for each in self._cookies(jar, domain) if not each.is_expired()
        ]
        if cookies != self._stored[place]:
            self._stored[place] = cookies
            if cookies:
                self._table.put(_key(jar, domain), cookies)
            else:
                self._table.delete(_key(jar, domain))
        self._users[place] -= 1
        if not self._users[place]:
            del self._users[place]

    def _shed(self) -> None:
        for _ in range(len(self._stored) - DOMAINS_IN_MEMORY):
            jar, domain = place = next(iter(self._stored))
            if place in self._users:
                self._stored.move_to_end(place)
                continue
            del self._stored[place]
            in_jar = cookies_by_domain(self._jars[jar])
            in_jar.pop(domain, None)
            if not in_jar:  # The middleware looks its jar up afresh each time.
                del self._jars[jar]

    def _cookies(self, jar: Hashable, domain: str) -> list[Cookie]:
        paths = cookies_by_domain(self._jars[jar]).get(domain)
        return [cookie for names in paths.values() for cookie in names.values()] if paths else []


def _domains_for(download: Download) -> tuple[str, ...]:
    if not download.record.queue.host:
        return ()
    return _domains_of(urlparse_cached(download.request).hostname or "")


@lru_cache(maxsize=4096)
def _domains_of(host: str) -> tuple[str, ...]:
    """The domains whose cookies a host gets. The widest come first, and so are cut last."""
    labels = (host if "." in host else f"{host}.local").split(".")
    names = [".".join(labels[index:]) for index in reversed(range(len(labels) - 1))]
    if labels[-1].isdigit():  # An address shares no cookies.
        names = []
    return tuple(prefix + name for name in dict.fromkeys([*names, host]) for prefix in (".", ""))


def _has_lasting_name(jar: object) -> bool:
    """Whether its ``repr`` will stand for the same jar in another run."""
    if isinstance(jar, tuple):
        return all(map(_has_lasting_name, jar))
    return jar is None or isinstance(jar, str | bytes | int | float)


def _key(jar: object, domain: str) -> str:
    return f"{domain} {jar!r}"


def jars_of(crawler: Crawler) -> defaultdict[Hashable, Any] | None:
    """Return Scrapy's jars, unless cookies are off or a subclass has a store of its own."""
    jars = getattr(crawler.get_downloader_middleware(CookiesMiddleware), "jars", None)
    return jars if isinstance(jars, defaultdict) else None


@contextmanager
def no_session(runtime: Runtime) -> Iterator[Hashable]:
    """Give the name of an empty jar, which is thrown away afterwards."""
    scratch = object()
    try:
        yield scratch
    finally:
        if (jars := jars_of(runtime.crawler)) is not None:
            jars.pop(scratch, None)


@asynccontextmanager
async def new_session(runtime: Runtime, jar: Hashable) -> AsyncIterator[Hashable]:
    """Give the name of an empty jar for a login, whose cookies go to ``jar`` afterwards."""
    if (jars := jars_of(runtime.crawler)) is None:
        yield jar
        return
    with no_session(runtime) as scratch:
        yield scratch
        cookies = list(jars[scratch])
    if (keeper := runtime.find(Cookies)) is not None:
        await keeper.take_over(jar, cookies)
    for cookie in cookies:
        jars[jar].set_cookie(cookie)
