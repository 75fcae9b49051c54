"""Recognises the items that a page with ``dont_filter`` gives again in a later run."""

from collections.abc import Mapping
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ...common.text import digest_of
from ...engine.meta import TRAIL
from ...frontier.store import Store
from ...frontier.tables import Table


class StartPageItems:
    """They are notes, since a worker of a shared crawl knows only a part of the seen set."""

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
    """The same in each process, whatever the order of its fields and sets."""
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
