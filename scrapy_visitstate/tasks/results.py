"""The views that a task gives of its URLs and of its links."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..common.containers import RecentCache
from ..features.links.fragments import has_place, place_named
from ..features.links.known import Spelling
from ..features.links.page_links import PageLinks, absolute
from ..frontier.tables import Table
from .entry import Anchors, PageOutcome, Result, TaskPage, is_malformed, malformed_key

_REMEMBERED_LINKS = 20_000
_REMEMBERED_PAGES = 1000


class Entries(Protocol):
    """What the views need of a task's record."""

    table: Table
    counters: dict[str, int]
    entries: int

    @property
    def open(self) -> int: ...
    @property
    def is_finished(self) -> bool: ...
    def get(self, key: str) -> TaskPage | None: ...
    def find(self, url: str, encoding: str = ...) -> TaskPage | None: ...
    def pages(self, *, with_redirects: bool = ...) -> Iterator[TaskPage]: ...


class Urls(Mapping[str, Result]):
    """Every URL that the task has queued, each with its own outcome."""

    def __init__(self, record: Entries) -> None:
        self._record = record

    def __getitem__(self, url: str) -> Result:
        if (entry := self._record.find(url)) is None:
            raise KeyError(url)
        return _result(self._record, entry)

    def __iter__(self) -> Iterator[str]:
        return (entry.url for entry in self._record.pages(with_redirects=True))

    def __len__(self) -> int:
        return self._record.entries


class Results(Urls):
    """The task's pages. A URL that redirected finds the page that it led to, but is not listed."""

    def __getitem__(self, url: str) -> Result:
        entry = self._record.find(url)
        last = _way(self._record, entry)[-1] if entry else None
        if last is None or last.outcome is PageOutcome.REDIRECTED:
            raise KeyError(url)
        return _result(self._record, last)

    def __iter__(self) -> Iterator[str]:
        return (entry.url for entry in self._record.pages())

    def __len__(self) -> int:
        return self._record.counters["queued"]


class OpenURLs(Collection[str]):
    def __init__(self, record: Entries) -> None:
        self._record = record

    def __contains__(self, url: object) -> bool:
        entry = self._record.find(url) if self and isinstance(url, str) else None
        return entry is not None and _way(self._record, entry)[-1].outcome is PageOutcome.OPEN

    def __iter__(self) -> Iterator[str]:
        entries = self._record.pages() if self else ()
        return (entry.url for entry in entries if entry.outcome is PageOutcome.OPEN)

    def __len__(self) -> int:
        return self._record.open


@dataclass(frozen=True, slots=True)
class FoundLink:
    """One link on one page."""

    page: str
    #: As the page has it, and made absolute with no fragment. That is None unless it is HTTP.
    href: str
    url: str | None
    text: str
    tag: str
    #: The result of the URL where its redirects end, or None if the task has not tried it.
    result: Result | None
    #: "found", "missing" or "unknown", or None if no fragment was looked for.
    fragment: str | None = None


class _Target(NamedTuple):
    """Where a link leads."""

    url: str | None
    result: Result | None = None
    #: The key of the page at which its redirects end, and the last fragment that they gave.
    key: str = ""
    fragment: str = ""


class _Fragments:
    """Looks for fragments among the stored anchors of a task's pages."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._pages = RecentCache[str, tuple[set[str], str | None]](_REMEMBERED_PAGES)

    def look_for(self, fragment: str, key: str) -> str | None:
        if (name := place_named(fragment)) is None:
            return None
        if (page := self._pages.get(key)) is None:
            page = self._load(key)
            self._pages.put(key, page)
        names, otherwise = page
        return "found" if has_place(names, name) else otherwise

    def _load(self, key: str) -> tuple[set[str], str | None]:
        """Return the page's anchors, and what to say of a fragment that is not among them."""
        if (row := self._table.get(f"anchors {key}")) is None:
            return set(), None
        anchors = Anchors(*row)
        return set(anchors.names), "missing" if anchors.are_all else "unknown"


def links_of(record: Entries) -> Iterator[FoundLink]:
    known = RecentCache[str, _Target](_REMEMBERED_LINKS)
    fragments = _Fragments(record.table)
    for page in record.pages():
        if not page.has_links:
            continue
        links = PageLinks(*record.table.get(f"links {page.key}"))
        spelling = Spelling(links.base, links.encoding)
        for href, text, tag, _ in links.found:
            key = spelling.key(href)
            if (target := known.get(key)) is None:
                target = _target(record, links, href)
                known.put(key, target)
            fragment = None
            # Elsewhere a fragment is mostly for a script or a player.
            if target.key and tag in ("a", "area"):
                named = target.fragment or href.partition("#")[2]
                fragment = fragments.look_for(named, target.key)
            yield FoundLink(page.url, href, target.url, text, tag, target.result, fragment)


def _target(record: Entries, links: PageLinks, href: str) -> _Target:
    if is_malformed(links.base, href):
        entry = record.get(malformed_key(href))
        return _Target(None, _result(record, entry) if entry else None)
    url = absolute(links.base, href)
    if url is None or (entry := record.find(url, links.encoding)) is None:
        return _Target(url)
    way = _way(record, entry)
    fragment = next((each.fragment for each in reversed(way) if each.fragment), "")
    return _Target(url, _result(record, way[-1]), way[-1].key, fragment)


def _way(record: Entries, entry: TaskPage) -> list[TaskPage]:
    """The entry, and those that it redirects to."""
    way = [entry]
    while way[-1].target is not None and (following := record.get(way[-1].target)) is not None:
        way.append(following)
    return way


def _result(record: Entries, entry: TaskPage) -> Result:
    is_left = entry.outcome is PageOutcome.OPEN and record.is_finished
    way = _way(record, entry)
    attributes: dict[str, Any] = entry.link_attributes | entry.page_attributes
    return Result(
        url=entry.url,
        depth=entry.depth,
        parent=entry.parent or None,
        status=entry.status,
        attributes=attributes,
        outcome=(PageOutcome.CANCELLED if is_left else entry.outcome).value,
        error=entry.error,
        failure=entry.failure,
        cause=entry.cause,
        redirects=tuple(filter(None, [*(each.url for each in way[1:]), way[-1].location])),
    )
