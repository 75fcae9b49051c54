"""Takes back what a crash has left in a local feed beyond the last commit."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from ...core.store import JsonTable, Store
from ...core.text import digest_of

logger = logging.getLogger(__name__)

FOLDER = "visitstate-feed-ends"


class FeedTail:
    """The pages of those items will be fetched again, so the feed would have them twice.

    Before each write, a small file notes where the write will end, and each commit has the size
    that it covers. So only bytes that are known to be this job's own are ever cut.
    """

    def __init__(self, path: Path, jobdir: Path, store: Store) -> None:
        self._path, self._store = path, store
        self._key = f"end {digest_of(str(path.resolve()))}"
        self._history = JsonTable(store, "feeds")
        self._note = jobdir / FOLDER / self._key.split()[1]
        self._start: int | None = None
        self._end: int | None = None

    def cut(self) -> None:
        try:
            run, inode, start, end = json.loads(self._note.read_bytes())
            status = self._path.stat()
        except (FileNotFoundError, ValueError):
            return
        committed_run, size = self._history.get(self._key, (0, 0))
        size = size if committed_run == run else start
        is_ours = self._store.crashed and run == self._store.run - 1 and inode == status.st_ino
        if is_ours and size < status.st_size <= end:
            os.truncate(self._path, size)
            logger.info("Took back the items in %s whose pages will be fetched again", self._path)
        self.forget()

    def before_write(self, count: int) -> None:
        status = self._path.stat()
        if self._start is None:
            self._start = self._end = status.st_size
            self._note.parent.mkdir(exist_ok=True)
        if status.st_size != self._end:  # Someone else writes to it too.
            self._end = None
            self.forget()
            return
        self._end = status.st_size + count
        draft = self._note.with_suffix(".new")
        draft.write_text(json.dumps([self._store.run, status.st_ino, self._start, self._end]))
        draft.replace(self._note)

    def note_size(self) -> None:
        """Call before each commit."""
        if self._end is not None:
            self._history.put(self._key, [self._store.run, self._end])

    def forget(self) -> None:
        with suppress(OSError):
            self._note.unlink()
