"""Keeps cookies in the store, and within a size."""

import logging
from collections import Counter
from collections.abc import Hashable
from http.cookiejar import Cookie
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ...core.store import JsonTable, NoteKey, Store
from ..compat.process import cookie_fields, cookies_by_domain
from ..config.settings import Config
from ..download.observers import DownloadObserver, DownloadReport

logger = logging.getLogger(__name__)


class Cookies(DownloadObserver):
    """Scrapy's middleware does the work. A domain's cookies are in its jar only while needed."""

    def __init__(self, middleware: CookiesMiddleware, config: Config, store: Store) -> None:
        self._jars = middleware.jars
        self._max_bytes = config.cookies_max_bytes
        self._book = JsonTable(store, "cookies") if config.cookies_persist else None
        #: By jar and domain, how many requests need the cookies, and what the store has of them.
        self._users: Counter[tuple[Hashable, str]] = Counter()
        self._stored: dict[tuple[Hashable, str], list[dict[str, Any]]] = {}
        self._needs: dict[Request, tuple[Hashable, list[str]]] = {}

    @classmethod
    def if_wanted(cls, crawler: Crawler, config: Config, store: Store) -> list[DownloadObserver]:
        if not (config.cookies_persist or config.cookies_max_bytes):
            return []
        if (middleware := crawler.get_downloader_middleware(CookiesMiddleware)) is None:
            logger.warning("The VISITSTATE_COOKIES_* settings do nothing while cookies are off.")
            return []
        return [cls(middleware, config, store)]

    def notes(self, download: DownloadReport) -> list[NoteKey]:
        jar = download.request.meta.get("cookiejar")
        if self._book is None or not _has_lasting_name(jar):
            return []
        return [(self._book.name, _key(jar, domain)) for domain in _domains_for(download)]

    def sending(self, download: DownloadReport) -> None:
        jar, domains = download.request.meta.get("cookiejar"), _domains_for(download)
        if not domains or not isinstance(jar, Hashable):
            return
        self._needs[download.request] = jar, domains
        if self._book is not None and _has_lasting_name(jar):
            for domain in domains:
                self._load(self._book, jar, domain)
        if self._max_bytes:  # Another host may have added to the cookies that they share.
            self._cut(jar, domains)

    def ended(self, download: DownloadReport, result: Response | Request | None) -> None:
        if download.request not in self._needs:
            return
        jar, domains = self._needs.pop(download.request)
        if self._max_bytes:
            self._cut(jar, domains)
        if self._book is not None and _has_lasting_name(jar):
            for domain in domains:
                self._save(self._book, jar, domain)
            # The middleware looks its jar up afresh each time, so an empty one can go.
            if not cookies_by_domain(self._jars[jar]):
                del self._jars[jar]

    def _cut(self, jar: Hashable, domains: list[str]) -> None:
        size = 0
        for cookie in [each for domain in domains for each in self._cookies(jar, domain)]:
            parts = cookie.name, cookie.value or "", cookie.domain, cookie.path
            size += len("".join(parts).encode(errors="replace"))
            if size > self._max_bytes:
                self._jars[jar].clear(cookie.domain, cookie.path, cookie.name)

    def _load(self, book: JsonTable, jar: Hashable, domain: str) -> None:
        if not self._users[jar, domain]:
            self._stored[jar, domain] = book.get(_key(jar, domain), [])
            for fields in self._stored[jar, domain]:
                self._jars[jar].set_cookie(Cookie(**fields))
        self._users[jar, domain] += 1

    def _save(self, book: JsonTable, jar: Hashable, domain: str) -> None:
        cookies = [
            cookie_fields(each) for each in self._cookies(jar, domain) if not each.is_expired()
        ]
        if cookies != self._stored[jar, domain]:
            self._stored[jar, domain] = cookies
            if cookies:
                book.put(_key(jar, domain), cookies)
            else:
                book.delete(_key(jar, domain))
        self._users[jar, domain] -= 1
        if not self._users[jar, domain]:
            del self._users[jar, domain], self._stored[jar, domain]
            cookies_by_domain(self._jars[jar]).pop(domain, None)

    def _cookies(self, jar: Hashable, domain: str) -> list[Cookie]:
        paths = cookies_by_domain(self._jars[jar]).get(domain, {})
        return [cookie for names in paths.values() for cookie in names.values()]


def _domains_for(download: DownloadReport) -> list[str]:
    """The widest first, so that a host's own cookies are cut before those that it shares."""
    if not download.record.queue.host:
        return []
    host = urlparse_cached(download.request).hostname or ""
    labels = (host if "." in host else f"{host}.local").split(".")
    names = [".".join(labels[index:]) for index in reversed(range(len(labels) - 1))]
    return [prefix + name for name in dict.fromkeys([*names, host]) for prefix in (".", "")]


def _has_lasting_name(jar: object) -> bool:
    """Whether its ``repr`` will stand for the same jar in another run."""
    if isinstance(jar, tuple):
        return all(map(_has_lasting_name, jar))
    return jar is None or isinstance(jar, str | bytes | int | float)


def _key(jar: object, domain: str) -> str:
    return f"{domain} {jar!r}"
