"""The views that a task gives of its URLs and of its links."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..common.containers import RecentCache
from ..features.links.known import Spelling
from ..features.links.page_links import PageLinks, absolute
from ..frontier.tables import Table
from .entry import PageOutcome, Result, TaskPage, is_malformed, malformed_key

_REMEMBERED_LINKS = 20_000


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


def links_of(record: Entries) -> Iterator[FoundLink]:
    known = RecentCache[str, tuple[str | None, Result | None]](_REMEMBERED_LINKS)
    for page in record.pages():
        if not page.has_links:
            continue
        links = PageLinks(*record.table.get(f"links {page.key}"))
        spelling = Spelling(links.base, links.encoding)
        for href, text, tag, _ in links.found:
            key = spelling.key(href)
            if (found := known.get(key)) is None:
                found = _target(record, links, href)
                known.put(key, found)
            url, result = found
            yield FoundLink(page.url, href, url, text, tag, result)


def _target(record: Entries, links: PageLinks, href: str) -> tuple[str | None, Result | None]:
    if is_malformed(links.base, href):
        entry = record.get(malformed_key(href))
        return None, _result(record, entry) if entry else None
    if (url := absolute(links.base, href)) is None:
        return None, None
    entry = record.find(url, links.encoding)
    return url, _result(record, _way(record, entry)[-1]) if entry else None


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
        redirects=tuple(filter(None, [*(each.url for each in way[1:]), way[-1].location])),
    )
