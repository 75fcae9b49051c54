"""Tables of JSON values, in which features keep what is to be committed with the queues."""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from ..common.containers import RecentCache
from .store import Archive, Await, RowKey, Store

#: The table in which a crawl tells those outside it how it is set up, and how it is doing.
SUMMARY_TABLE = "bulletin"
#: A key of that table, in a job that began in a format that had no crawl log.
UNLOGGED = "unlogged"
#: The key in that table of the present round.
ROUND = "round"
_BATCH = 256
_encode = json.JSONEncoder(separators=(",", ":")).encode


class ReadOnlyTable:
    """Reads the rows of one table.

    A row may have to come over a network, so a reader says beforehand which it will need. A
    ``Processor`` does that in its ``rows`` method, and other code with ``loaded``.
    """

    def __init__(self, archive: Archive, name: str) -> None:
        self._archive = archive
        self.name = name

    def row(self, key: str) -> RowKey:
        return self.name, key

    def loaded(self, keys: Iterable[str], wait: Await) -> AbstractAsyncContextManager[None]:
        """Within the block, these rows are at hand."""
        return self._archive.rows_loaded([self.row(key) for key in keys], wait)

    def is_at_hand(self, key: str) -> bool:
        """Whether ``get`` will return with no wait."""
        return self._archive.is_loaded(self.row(key))

    def get(self, key: str, default: Any = None) -> Any:
        text = self._archive.read_row(self.name, key)
        return default if text is None else json.loads(text)

    async def items(self, wait: Await, prefix: str = "") -> AsyncIterator[tuple[str, Any]]:
        """Yield the keys that begin with the prefix, in order, each with its value."""
        start = prefix
        rows: list[tuple[str, str]]
        while rows := await wait(partial(self._archive.list_rows, self.name, start, _BATCH)):
            for key, text in rows:
                if not key.startswith(prefix):
                    return
                yield key, json.loads(text)
            start = rows[-1][0] + "\0"


class Table(ReadOnlyTable):
    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self._store = store

    def put(self, key: str, value: Any) -> None:
        self._store.write_row(self.name, key, _encode(value))

    def delete(self, key: str) -> None:
        self._store.write_row(self.name, key, None)


class CachedTable(Table):
    """A table that keeps recent values in memory, for rows that every request reads.

    Write through this object alone, and do not modify the values that it returns.
    """

    def __init__(self, store: Store, name: str, size: int = 10_000) -> None:
        super().__init__(store, name)
        self._values = RecentCache[str, tuple[Any]](size)

    def get(self, key: str, default: Any = None) -> Any:
        if (found := self._values.get(key)) is None:
            found = (super().get(key),)
            if not self._store.is_shared:  # Another worker may change the row at any time.
                self._values.put(key, found)
        return default if found[0] is None else found[0]

    def put(self, key: str, value: Any) -> None:
        self._values.discard(key)
        super().put(key, value)

    def delete(self, key: str) -> None:
        self._values.discard(key)
        super().delete(key)
