"""Keeps a project's own duplicate filter from losing requests in a crash.

Such a filter may write a key at once, while the request is safe only after the next commit. So the
keys that it lets in go to a file first. After a crash, those that the job lacks are let in again.
"""

import re
from collections import deque
from itertools import chain
from pathlib import Path

from scrapy import Request
from scrapy.dupefilters import BaseDupeFilter

from ...frontier.store import Store
from ...stores.folders import private

JOURNAL = "visitstate-admitted"
#: A line of the file is a key in hex, after the sign that it is being asked about, or was dropped.
_ASKED, _DROPPED = "+", "-"
#: The file is written anew when it has gained so many lines.
_MOST_LINES = 10_000


class OwnFilter:
    def __init__(self, dupefilter: BaseDupeFilter, store: Store, folder: Path | None) -> None:
        """With no ``folder``, there is no journal."""
        self._dupefilter = dupefilter
        self._store = store
        self._path = folder / JOURNAL if folder else None
        #: The keys that the filter has, though their requests were lost.
        self._owed: set[bytes] = set()
        #: Those that it has let in and that may not be committed yet. Each trim begins a new list,
        #: since a slow disk may leave several trims waiting.
        self._recent: deque[list[bytes]] = deque([[]])
        self._lines = 0
        if self._path is not None:
            self._owed = {key for key in _read(self._path) if not store.has_seen(key)}
            self._rewrite(self._path)

    def has_seen(self, request: Request, key: bytes) -> bool:
        if self._path is None or self._store.has_seen(key):
            return self._dupefilter.request_seen(request)
        self._append(_ASKED, key)
        if self._dupefilter.request_seen(request) and key not in self._owed:
            self._append(_DROPPED, key)
            return True
        self._owed.discard(key)
        self._recent[-1].append(key)
        return False

    def trim(self) -> None:
        """Drop the committed keys from a long journal. Call just after asking for a commit."""
        if (path := self._path) is None or self._lines < _MOST_LINES:
            return
        self._lines = 0
        self._recent.append([])

        def committed(_: object) -> None:
            self._recent.popleft()
            self._file.close()
            self._rewrite(path)

        self._store.find(b"", committed)  # It is answered once the commit is complete.

    def close(self) -> None:
        if self._path is not None:
            self._file.close()

    def _append(self, sign: str, key: bytes) -> None:
        self._lines += 1
        self._file.write(f"{sign}{key.hex()}\n")

    def _rewrite(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        lines = (f"{_ASKED}{key.hex()}\n" for key in chain(self._owed, *self._recent))
        with open(draft, "w", encoding="ascii", opener=private) as file:
            file.writelines(lines)
        draft.replace(path)
        self._file = path.open("a", buffering=1, encoding="ascii")


def _read(path: Path) -> set[bytes]:
    keys: set[bytes] = set()
    text = path.read_text("ascii", "replace") if path.exists() else ""
    for sign, key in re.findall(r"^([+-])([0-9a-f]{24})$", text, re.MULTILINE):
        if sign == _ASKED:
            keys.add(bytes.fromhex(key))
        else:
            keys.discard(bytes.fromhex(key))
    return keys
