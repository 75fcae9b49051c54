"""Applies what a sitemap lists: it queues new pages, and tells the revisits of the known ones."""

from __future__ import annotations

import base64
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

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
from .markup import Kind
from .pace import Interrupted, Reading
from .parser import BATCH, Entry, Sitemap

#: For each file: when it was read, what was wrong with it, the keys of what it lists, and while it
#: is half read, a ``Bookmark``.
FILES_TABLE = "sitemaps"
#: A queued link gets this priority when a sitemap lists its page, so it is never taken for a trap.
VOUCHED = 1
#: A job notes how far a file has been applied after so many batches, and when the crawl stops.
BATCHES_PER_BOOKMARK = 25
_KEY_BYTES = len(seen_key(b""))
_GONE = (FETCHED, "404"), (FETCHED, "410")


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
    site: Target
    fingerprint: bytes
    listing: Listing
    #: Whether its lastmod is later than the file's last reading.
    has_changed: bool

    @property
    def key(self) -> bytes:
        """Its key as a recurring page."""
        return seen_key(self.fingerprint, RECURRING)

    @property
    def is_vouched_for(self) -> bool:
        """Whether it may come to wait on the file's word."""
        return bool(self.listing.source) and self.listing.lastmod is not None


class Bookmark(NamedTuple):
    """How far a file has been applied. The order of the fields is stored."""

    digest: str = ""
    batches: int = 0
    #: The keys of what those batches list.
    keys: str = ""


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
        sitemap: Sitemap,
        child_at: Callable[[str], SitemapFile | None],
        queue: Callable[[SitemapFile], None],
        reading: Reading,
    ) -> bool:
        """Queue the files that an index lists. Return whether its problem is a new one."""
        if (old := await self._row_of(index.key)) is None:
            return False
        source, members = _source(index.key), bytearray()
        for batch in sitemap.batches():
            files = [file for entry in batch if (file := child_at(entry.url)) is not None]
            async with self.loaded([revisit_row(file.key) for file in files]):
                for file in files:
                    await reading.give_way()
                    self._committer.touch()
                    self.revisits.set_listed(file.key, source, self.clock(), is_listed=True)
                    queue(file)
                    members += file.key
        return await self._replace(index.key, old, members, sitemap.problem, self._store.date())

    async def take_pages(
        self,
        file: SitemapFile,
        sitemap: Sitemap,
        request_for: Callable[[str], Request | None],
        reading: Reading,
    ) -> bool:
        """Queue or reschedule the listed pages. Return whether the file's problem is a new one."""
        began = self._store.date()
        if (old := await self._row_of(file.key)) is None:
            return False
        source = "" if sitemap.kind is Kind.FEED else _source(file.key)
        listing = Listing(source, site_size=sitemap.count * file.siblings)
        digest, bookmark = sitemap.digest, Bookmark(*old.get("bookmark", ()))
        if bookmark.digest != digest:
            old, bookmark = _without_bookmark(old), Bookmark()
        applied, members = bookmark.batches, bytearray(base64.b64decode(bookmark.keys))

        def leave_bookmark() -> None:
            if self._store.durable:
                here = Bookmark(digest, applied, _encoded(members))
                self._files.put(file.key.hex(), old | {"bookmark": here})

        try:
            for batch in sitemap.batches(skip=applied):
                pages = []
                for entry in batch:
                    await reading.give_way()
                    if (request := request_for(entry.url)) is not None:
                        pages.append(self._page(file, request, listing, entry, old.get("read")))
                added = await self._take_batch(pages, reading)
                members += b"".join(page.key for page in pages if page.is_vouched_for)
                applied += 1
                self._crawler.stats.inc_value("visitstate/sitemaps/urls", len(batch))
                if applied % BATCHES_PER_BOOKMARK == 0:
                    leave_bookmark()
                await reading.wait_for_room(added)
        except Interrupted:
            leave_bookmark()
            raise
        return await self._replace(file.key, old, members, sitemap.problem, began)

    async def take_failure(self, file: SitemapFile, problem: str) -> bool:
        """End the waits of an unreadable file's pages. Return whether the problem is a new one."""
        if (old := await self._row_of(file.key)) is None:
            return False
        await self._delist(file.key, _members(old), files_too=False)
        async with self.loaded([revisit_row(file.key)]):
            self.revisits.forget_content(file.key)
        self._files.put(file.key.hex(), _without_bookmark(old) | {"problem": problem})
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

    def read_again(self, key: bytes, due: float) -> None:
        """Have a file fetched and read once more, changed or not. Its row must be loaded."""
        self.revisits.forget_content(key)
        if (entry := self.revisits.bring_forward(key, due)) is not None:
            self._frontier.reschedule(key, entry.opens)

    async def recall(self, target: Target) -> None:
        """End the waits of a host's pages."""
        await move_revisits(self._executor, target, lambda record: self.revisits.recall(record.key))
        self._driver.sync()

    def _page(
        self,
        file: SitemapFile,
        request: Request,
        listing: Listing,
        entry: Entry,
        last_read: float | None,
    ) -> ListedPage:
        request.meta.update({FOUND_ON: file.url, **file.route})
        site = target_of_url(request.url)
        is_own = registered_domain(site.host) == file.domain
        listing = listing._replace(lastmod=entry.lastmod) if is_own else Listing("")
        has_changed = last_read is not None and (listing.lastmod or 0) > last_read
        return ListedPage(request, site, self._maker.fingerprint(request), listing, has_changed)

    async def _take_batch(self, pages: list[ListedPage], reading: Reading) -> Counter[Target]:
        """Return how many of the pages have been queued, by site."""
        by_key = {page.key: page for page in pages}
        by_host: defaultdict[str, list[tuple[bytes, Listing]]] = defaultdict(list)
        for key, page in by_key.items():
            by_host[page.site.host].append((key, page.listing))
        known: dict[bytes, float | None] = {}
        async with self.loaded([*map(revisit_row, by_key), *((TRUST_TABLE, h) for h in by_host)]):
            self._committer.touch()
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
        added: Counter[Target] = Counter()
        for page in others.values():
            await reading.give_way()
            if self._queue(page):
                added[page.site] += 1
        self._driver.sync()
        return added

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

    def _queue(self, page: ListedPage) -> bool:
        """Queue a listed page, unless a link has led to it first and it has not changed since."""
        was_seen = any(self.has_seen(seen_key(page.fingerprint, each)) for each in NAMESPACES)
        if was_seen and not page.has_changed:
            self._frontier.raise_priority(seen_key(page.fingerprint), VOUCHED)
            return False
        page.request.meta[LISTING] = page.listing._replace(was_seen=was_seen)
        unless_seen = self._store.provided_new(seen_key(page.fingerprint))
        with self._committer.postponed(), nullcontext() if page.has_changed else unless_seen:
            self._crawler.engine.crawl(page.request)
        return True

    async def _row_of(self, key: bytes) -> dict[str, Any] | None:
        """Return the file's row, or None if the file has been dropped."""
        async with self.loaded([revisit_row(key), (FILES_TABLE, key.hex())]):
            return None if self.revisits.get(key) is None else dict(self._files.get(key.hex(), {}))

    async def _replace(
        self, key: bytes, old: dict[str, Any], members: bytearray, problem: str, read: float
    ) -> bool:
        delisted = _members(old)
        delisted.difference_update(_keys_in(bytes(members)))
        await self._delist(key, delisted, files_too=True)
        self._files.put(key.hex(), {"read": read, "problem": problem, "keys": _encoded(members)})
        return bool(problem) and not old.get("problem")

    async def _delist(self, file: bytes, keys: Iterable[bytes], *, files_too: bool) -> None:
        source = _source(file)
        listed = list(keys)
        for start in range(0, len(listed), BATCH):
            await self._driver.give_way()
            self._committer.touch()
            batch = listed[start : start + BATCH]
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


def _file_key(url: str) -> bytes:
    return seen_key(url.encode(), SITEMAPS)


def _source(key: bytes) -> str:
    return key[:5].hex()


def _members(row: dict[str, Any]) -> set[bytes]:
    """The keys of all that the file has listed, at its last whole reading and since."""
    texts = row.get("keys", ""), Bookmark(*row.get("bookmark", ())).keys
    return {key for text in texts for key in _keys_in(base64.b64decode(text))}


def _without_bookmark(row: dict[str, Any]) -> dict[str, Any]:
    """The row of a file that is to be read from its start. Its keys may have to be delisted."""
    if not row.get("bookmark"):
        return row
    return row | {"keys": _encoded(b"".join(_members(row))), "bookmark": ()}


def _keys_in(keys: bytes) -> Iterator[bytes]:
    return (keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES))


def _encoded(keys: bytes | bytearray) -> str:
    return base64.b64encode(keys).decode()
