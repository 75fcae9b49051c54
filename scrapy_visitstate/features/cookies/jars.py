"""Keeps cookies in the store, and within a size."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from functools import lru_cache
from http.cookiejar import Cookie
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ...common.logs import get_logger
from ...engine.compat.internals import Internals
from ...engine.compat.process import cookie_fields, cookies_by_domain
from ...engine.config.settings import Config
from ...engine.download.observers import DownloadObserver, DownloadReport
from ...engine.loop import answer_of
from ...engine.records import IS_LOGIN
from ...frontier.store import RowKey, Store
from ...frontier.tables import Table

logger = get_logger(__name__)

#: Beyond so many domains, those used longest ago have their cookies in the store alone.
DOMAINS_IN_MEMORY = 20_000
#: The name of a jar, and a domain.
_Place = tuple[Hashable, str]


class Cookies(DownloadObserver):
    """Scrapy's middleware does the work. A domain's stored cookies join its jar when needed."""

    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        store: Store,
        internals: Internals,
    ) -> None:
        middleware = crawler.get_downloader_middleware(CookiesMiddleware)
        self._jars: Any = getattr(middleware, "jars", None)
        self._store = store
        self._max_bytes = config.cookies_max_bytes
        self._internals = internals
        #: Only the first of these books outlasts a fresh start.
        self._table = Table(store, "cookies" if config.cookies_persist else "job cookies")
        self._are_for_good = bool(config.cookies_persist)
        has_jars = isinstance(self._jars, defaultdict)  # A subclass may have a store of its own.
        self._persists = has_jars and store.durable and config.cookies_persist is not False
        self.is_wanted = self._persists or (has_jars and bool(self._max_bytes))
        if not has_jars and (config.cookies_persist or config.cookies_max_bytes):
            logger.warning("The VISITSTATE_COOKIES_* settings do nothing while cookies are off.")
        #: What the store has of the cookies that are in memory, least recently used first.
        self._stored: OrderedDict[_Place, list[dict[str, Any]]] = OrderedDict()
        #: How many requests are using them.
        self._users: Counter[_Place] = Counter()
        self._needs: dict[Request, tuple[Hashable, tuple[str, ...]]] = {}

    def rows(self, download: DownloadReport) -> list[RowKey]:
        jar = download.request.meta.get("cookiejar")
        if not self._is_stored(jar):
            return []
        return [(self._table.name, _key(jar, domain)) for domain in _domains_for(download)]

    def sending(self, download: DownloadReport) -> None:
        jar, domains = download.request.meta.get("cookiejar"), _domains_for(download)
        if not domains or not isinstance(jar, Hashable):
            return
        if self._persists and self._is_for_start(download):
            return
        self._needs[download.request] = jar, domains
        if self._is_stored(jar):
            for domain in domains:
                self._load(jar, domain)
        if self._max_bytes:  # Another host may have added to the cookies that they share.
            self._cut(jar, domains)

    def ended(self, download: DownloadReport, result: Response | Request | None) -> None:
        if download.request not in self._needs:
            return
        jar, domains = self._needs.pop(download.request)
        if self._max_bytes:
            self._cut(jar, domains)
        if self._is_stored(jar):
            for domain in domains:
                self._save(jar, domain)
            self._shed()

    @asynccontextmanager
    async def new_session(self, jar: Hashable) -> AsyncIterator[Hashable]:
        """Give the name of an empty jar for a login, whose cookies go to ``jar`` afterwards.

        A site that still knows the stored session might not show its form.
        """
        if not self._is_stored(jar):
            yield jar
            return
        scratch = object()
        try:
            yield scratch
        finally:
            cookies = list(self._jars.pop(scratch, ()))
        domains = {cookie.domain for cookie in cookies}
        keys = [(self._table.name, _key(jar, domain)) for domain in domains]
        async with self._store.rows_loaded(keys, answer_of):
            for domain in domains:
                self._load(jar, domain)
            for cookie in cookies:
                self._jars[jar].set_cookie(cookie)
            for domain in domains:
                self._save(jar, domain)

    def _is_for_start(self, download: DownloadReport) -> bool:
        """A ``start()`` that logs in by itself expects to be logged out. Its cookies then win."""
        is_own = download.is_direct and IS_LOGIN not in download.request.meta
        return is_own and not self._are_for_good and self._internals.is_before_first_seed()

    def _is_stored(self, jar: object) -> bool:
        return self._persists and _has_lasting_name(jar)

    def _cut(self, jar: Hashable, domains: tuple[str, ...]) -> None:
        size = 0
        for cookie in [each for domain in domains for each in self._cookies(jar, domain)]:
            parts = cookie.name, cookie.value or "", cookie.domain, cookie.path
            size += len("".join(parts).encode(errors="replace"))
            if size > self._max_bytes:
                self._jars[jar].clear(cookie.domain, cookie.path, cookie.name)

    def _load(self, jar: Hashable, domain: str) -> None:
        place = jar, domain
        known = self._stored.get(place)
        # Another worker may have changed them since they were last used.
        if known is None or (self._store.is_shared and place not in self._users):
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


def _domains_for(download: DownloadReport) -> tuple[str, ...]:
    if not download.record.queue.host:
        return ()
    return _domains_of(urlparse_cached(download.request).hostname or "")


@lru_cache(maxsize=4096)
def _domains_of(host: str) -> tuple[str, ...]:
    """The widest first, so that a host's own cookies are cut before those that it shares."""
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
