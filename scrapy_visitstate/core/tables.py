"""Named collections of small facts, which are committed with the queues."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from .store import Archive, Await, Store

_BATCH = 256
_encode = json.JSONEncoder(separators=(",", ":")).encode


class ReadOnlyTable:
    def __init__(self, archive: Archive, name: str) -> None:
        self._archive = archive
        self.name = name

    def get(self, key: str, default: Any = None) -> Any:
        text = self._archive.read_note(self.name, key)
        return default if text is None else json.loads(text)

    async def items(self, wait: Await, prefix: str = "") -> AsyncIterator[tuple[str, Any]]:
        """The facts whose keys start with the prefix, in the order of their keys."""
        start = prefix
        while notes := await wait(partial(self._archive.list_notes, self.name, start, _BATCH)):
            for key, text in notes:
                if not key.startswith(prefix):
                    return
                yield key, json.loads(text)
            start = notes[-1][0] + "\0"


class JsonTable(ReadOnlyTable):
    """Maps text to JSON values."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self._store = store

    def put(self, key: str, value: Any) -> None:
        self._store.write_note(self.name, key, _encode(value))

    def delete(self, key: str) -> None:
        self._store.write_note(self.name, key, None)
