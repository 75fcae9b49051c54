"""Keeps a feed with ``overwrite`` right over the runs of a job.

Each file is overwritten once in each edition, and a later run of that edition repeats no item.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ...common.text import digest_of
from ...engine.meta import TRAIL
from ...engine.storage import is_empty
from ...frontier.rounds import Run
from ...frontier.store import Store
from ...frontier.tables import Table
from ...stores.folders import make_private_folder, private


class Edition:
    """The runs that give one set of items: from a new job, a fresh start or a round of revisits."""

    def __init__(self, store: Store, run: Run, markers: Path | None) -> None:
        """``markers`` is the folder of a launcher, which clears it when an edition begins."""
        self._run = run.number
        self._markers = markers
        #: The last run in which each file was begun. A fresh start drops this table.
        self._begun = Table(store, "begun_feeds")
        self.resumes = run.resumes is not None
        has_revisits = store.counters["revisit_pages"] > 0
        self.is_new = run.number == 1 or is_empty(store) or (has_revisits and not self.resumes)
        history = Table(store, "feeds")
        if self.is_new:
            history.put("edition", run.number)
        #: It is 0 if the edition began in format 1 or 2, and then every file counts as begun.
        self.first_run: int = history.get("edition", 0)

    @property
    def knows_its_files(self) -> bool:
        return self._markers is not None or self.first_run > 0

    def has_begun(self, name: str) -> bool:
        """Whether the file may have items of this edition."""
        if self._markers is not None:
            return (self._markers / digest_of(name)).exists()
        return bool(self._begun.get(digest_of(name), 0) >= self.first_run)

    def begin(self, name: str) -> None:
        """Mark the file as begun. Erase it first, so that a kill between leaves nothing stale."""
        if self._markers is not None:
            make_private_folder(self._markers)
            open(self._markers / digest_of(name), "ab", opener=private).close()
        else:
            self._begun.put(digest_of(name), self._run)


class StartPageItems:
    """Recognises the items that a page with ``dont_filter`` gives again in a later run.

    They are kept in a table, since a worker of a shared crawl knows only a part of the seen set.
    """

    def __init__(self, store: Store, first_run: int) -> None:
        self._run = store.run
        self._first_run = first_run
        #: The last run of each item, and the last two of each page. A fresh start drops them.
        self._runs = Table(store, "start_items")

    def is_repeat(self, item: Any, response: Any) -> bool:
        """Whether the page gave the same item the last time that this edition fetched it."""
        request = response.request if isinstance(response, Response) else None
        if request is None or not _may_come_again(request):
            return False
        page = digest_of(repr([request.url, request.body]))
        before, latest = self._runs.get(page, [-1, -1])
        if latest != self._run:
            before = latest
            self._runs.put(page, [before, self._run])
        key = digest_of(repr([page, _comparable(item)]))
        last_run = self._runs.get(key)
        self._runs.put(key, self._run)
        return bool(before >= self._first_run and last_run == before)


def _may_come_again(request: Request) -> bool:
    return request.dont_filter or "is_start_request" in request.meta or TRAIL in request.meta


def _comparable(value: Any) -> str:
    """Describe a value the same way in each process, whatever the order of its fields and sets."""
    from itemadapter import ItemAdapter, is_item  # It loads pydantic, if that is installed.

    if is_item(value):
        value = ItemAdapter(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(map(_comparable, value.items()))) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ",".join(sorted(map(_comparable, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_comparable, value)) + "]"
    return repr(value)
