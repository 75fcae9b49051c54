"""Applies what a sitemap lists: it queues new pages, and tells the revisits of the known ones."""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

from scrapy import Request
from scrapy.http import Response

from ...common.domains import registered_domain
from ...common.origins import Target, target_of_url
from ...engine.meta import FOUND_ON, SITEMAP
from ...engine.runtime import Runtime
from ...frontier.answers import Found
from ...frontier.outcomes import FETCHED
from ...frontier.records import NAMESPACES, RECURRING, SITEMAPS, seen_key
from ...frontier.store import RowKey
from ...frontier.tables import Table
from ..revisits.lastmod import TRUST_TABLE, Listing
from ..revisits.orders import move_revisits
from ..revisits.record import revisit_row
from ..revisits.schedule import RevisitSchedule
from ..revisits.tracker import LISTING
from .parser import Kind, Sitemap

#: For each file: when it was read, what was wrong with it, and the keys of what it lists.
FILES_TABLE = "sitemaps"
#: A queued link gets this priority when a sitemap lists its page, so it is never taken for a trap.
VOUCHED = 1
BATCH = 200
_KEY_BYTES = len(seen_key(b""))
_GONE = (FETCHED, "404"), (FETCHED, "410")
T = TypeVar("T")


class SitemapFile(NamedTuple):
    """A file to read. It travels in its request's meta, so the order of the fields is stored."""

    url: str
    #: The domain whose robots.txt leads to it. Its times count only for that site's pages.
    domain: str
    #: The meta of the page that led to the site, if that chose a proxy.
    route: dict[str, Any]
    #: The URLs that lead to it, from the robots.txt on.
    parents: Sequence[str] = []
    #: How many files its index lists.
    siblings: int = 1
    is_guess: bool = False

    @classmethod
    def of(cls, message: Request | Response) -> SitemapFile | None:
        return cls(*message.meta[SITEMAP]) if SITEMAP in message.meta else None

    @property
    def key(self) -> bytes:
        return _file_key(self.url)


class ListedPage(NamedTuple):
    request: Request
    host: str
    fingerprint: bytes
    listing: Listing
    #: Whether its lastmod is later than the file's last reading.
    has_changed: bool
    is_first_reading: bool


class Listings:
    """Applies the files. A step may be done twice, since a file is read again after a crash."""

    def __init__(self, runtime: Runtime, revisits: RevisitSchedule) -> None:
        self._crawler = runtime.crawler
        self._driver = runtime.driver
        self._frontier = runtime.frontier
        self._store = runtime.store
        self._executor = runtime.executor
        self._committer = runtime.committer
        self._maker = runtime.maker
        self._files = Table(runtime.store, FILES_TABLE)
        self.revisits = revisits
        self.clock = runtime.frontier.clock
        self.has_seen = runtime.store.has_seen

    def loaded(self, rows: Collection[RowKey]) -> AbstractAsyncContextManager[None]:
        return self._store.rows_loaded(rows, self._driver.wait)

    def begin(self, file: SitemapFile) -> None:
        source = _source(_file_key(file.parents[-1])) if file.parents else ""
        with self._store.provided_new(file.key):
            self.revisits.begin_sitemap(file.key, source, self.clock())

    async def take_index(
        self,
        index: SitemapFile,
        files: list[SitemapFile],
        problem: str,
        queue: Callable[[SitemapFile], None],
    ) -> bool:
        """Queue the files that an index lists. Return whether its problem is a new one."""
        if (old := await self._row_of(index.key)) is None:
            return False
        source = _source(index.key)
        async for batch in self._batches(files):
            async with self.loaded([revisit_row(file.key) for file in batch]):
                for file in batch:
                    self.revisits.set_listed(file.key, source, self.clock(), is_listed=True)
                    queue(file)
        return await self._replace(index.key, old, {file.key for file in files}, problem)

    async def take_pages(
        self, file: SitemapFile, sitemap: Sitemap, request_for: Callable[[str], Request | None]
    ) -> bool:
        """Queue or reschedule the listed pages. Return whether the file's problem is a new one."""
        if (old := await self._row_of(file.key)) is None:
            return False
        source = "" if sitemap.kind is Kind.FEED else _source(file.key)
        listing = Listing(source, site_size=len(sitemap.entries) * file.siblings)
        members: set[bytes] = set()
        async for batch in self._batches(sitemap.entries):
            pages = [
                self._page(file, request, listing._replace(lastmod=lastmod), old.get("read"))
                for url, lastmod in batch
                if (request := request_for(url)) is not None
            ]
            members |= await self._take_batch(pages)
            self._crawler.stats.inc_value("visitstate/sitemaps/urls", len(batch))
        return await self._replace(file.key, old, members if source else set(), sitemap.problem)

    async def take_failure(self, file: SitemapFile, problem: str) -> bool:
        """End the waits of an unreadable file's pages. Return whether the problem is a new one."""
        if (old := await self._row_of(file.key)) is None:
            return False
        await self._delist(file.key, _members(old), files_too=False)
        async with self.loaded([revisit_row(file.key)]):
            self.revisits.forget_content(file.key)
        self._files.put(file.key.hex(), old | {"problem": problem})
        return problem != str(old.get("problem", ""))

    async def drop(self, key: bytes) -> None:
        """Forget a file that is under way, and is not to be read again."""
        if (old := await self._row_of(key)) is None:
            return
        async with self.loaded([revisit_row(key)]):
            self.revisits.end(key)
        self._store.mark_unseen(key)
        await self._delist(key, _members(old), files_too=True)
        self._files.delete(key.hex())

    async def recall(self, target: Target) -> None:
        """End the waits of a host's pages."""
        await move_revisits(self._executor, target, lambda record: self.revisits.recall(record.key))
        self._driver.sync()

    def _page(
        self, file: SitemapFile, request: Request, listing: Listing, last_read: float | None
    ) -> ListedPage:
        request.meta.update({FOUND_ON: file.url, **file.route})
        host = target_of_url(request.url).host
        if registered_domain(host) != file.domain:
            listing = Listing("")
        has_changed = last_read is not None and (listing.lastmod or 0) > last_read
        fingerprint = self._maker.fingerprint(request)
        return ListedPage(request, host, fingerprint, listing, has_changed, last_read is None)

    async def _take_batch(self, pages: list[ListedPage]) -> set[bytes]:
        """Return the keys of the pages that have a lastmod."""
        by_key = {seen_key(page.fingerprint, RECURRING): page for page in pages}
        by_host: defaultdict[str, list[tuple[bytes, Listing]]] = defaultdict(list)
        for key, page in by_key.items():
            by_host[page.host].append((key, page.listing))
        known: dict[bytes, float | None] = {}
        async with self.loaded([*map(revisit_row, by_key), *((TRUST_TABLE, h) for h in by_host)]):
            for key in by_key:
                if (entry := self.revisits.get(key)) and not (entry.visits or entry.is_listed):
                    self._frontier.raise_priority(key, VOUCHED)
            for host, listings in by_host.items():
                known |= self.revisits.listed(host, listings, self.clock())
            for key, opens in known.items():
                if opens is not None:
                    self._frontier.reschedule(key, opens)
        others = {key: page for key, page in by_key.items() if key not in known}
        await self._forget_gone([key for key, page in others.items() if page.has_changed])
        for page in others.values():
            self._queue(page)
        self._driver.sync()
        return {key for key, page in by_key.items() if page.listing.lastmod is not None}

    async def _forget_gone(self, keys: list[bytes]) -> None:
        """Let pages recur again whose revisits ended because they were gone."""

        def found(key: bytes, last: Found | None) -> None:
            ending = last.ending if last and last.record is None else None
            if ending is not None and (ending.outcome.status, ending.detail) in _GONE:
                self._store.mark_unseen(key)

        for key in keys:
            self._store.find(key, partial(found, key))
        if keys:  # Answers come in order.
            await self._driver.wait(partial(self._store.find, keys[-1]))

    def _queue(self, page: ListedPage) -> None:
        """Queue a listed page. One that a link had led to first is queued only when it changes."""
        was_seen = any(self.has_seen(seen_key(page.fingerprint, each)) for each in NAMESPACES)
        if was_seen and not page.has_changed:
            if page.is_first_reading:
                self._frontier.raise_priority(seen_key(page.fingerprint), VOUCHED)
            return
        page.request.meta[LISTING] = page.listing._replace(was_seen=was_seen)
        unless_seen = self._store.provided_new(seen_key(page.fingerprint))
        with self._committer.postponed(), nullcontext() if page.has_changed else unless_seen:
            self._crawler.engine.crawl(page.request)

    async def _row_of(self, key: bytes) -> dict[str, Any] | None:
        """Return the file's row, or None if the file has been dropped."""
        async with self.loaded([revisit_row(key), (FILES_TABLE, key.hex())]):
            return None if self.revisits.get(key) is None else dict(self._files.get(key.hex(), {}))

    async def _replace(
        self, key: bytes, old: dict[str, Any], members: set[bytes], problem: str
    ) -> bool:
        await self._delist(key, _members(old) - members, files_too=True)
        keys = base64.b64encode(b"".join(members)).decode()
        self._files.put(key.hex(), {"read": self._store.date(), "problem": problem, "keys": keys})
        return bool(problem) and not old.get("problem")

    async def _delist(self, file: bytes, keys: set[bytes], *, files_too: bool) -> None:
        source = _source(file)
        async for batch in self._batches(list(keys)):
            async with self.loaded([revisit_row(key) for key in batch]):
                for key in batch:
                    if (entry := self.revisits.get(key)) is None:
                        continue
                    if entry.is_sitemap and files_too:
                        self.revisits.set_listed(key, source, self.clock(), is_listed=False)
                    elif entry.source == source and not entry.is_sitemap:
                        recalled = self.revisits.recall(key, source)
                        if recalled is not None and entry.wait:
                            self._frontier.reschedule(key, recalled.opens)
        self._driver.sync()

    async def _batches(self, items: list[T]) -> AsyncIterator[list[T]]:
        for start in range(0, len(items), BATCH):
            await self._driver.give_way()
            self._committer.touch()
            yield items[start : start + BATCH]


def _file_key(url: str) -> bytes:
    return seen_key(url.encode(), SITEMAPS)


def _source(key: bytes) -> str:
    return key[:5].hex()


def _members(row: dict[str, Any]) -> set[bytes]:
    keys = base64.b64decode(row.get("keys", ""))
    return {keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES)}
