"""Takes back what a crash has left in a local file beyond the last commit."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...common.logs import get_logger
from ...common.text import digest_of
from ...frontier.store import Store
from ...frontier.tables import Table
from ...stores.folders import private

logger = get_logger(__name__)

FOLDER = "visitstate-feed-ends"


class _Marker(NamedTuple):
    """Describes the last write, whose bytes follow it in its file. The order is stored."""

    run: int
    inode: int
    #: Where this run's writes begin, and where the last of them ends.
    start: int
    end: int
    #: Markers of 0.2.0 have neither this nor the last write.
    path: str = ""


class FeedTail:
    """Cuts off the items that no commit covers, since their pages will be fetched again.

    Before each write, a marker file says what will be written and where, and each commit has the
    size that it covers. So only bytes that are known to be this job's own are ever cut.

    In a shared crawl, the writer may still be running. There a marker lasts only as long as its
    write, and only a write that was cut short is taken back.
    """

    def __init__(self, path: Path, jobdir: Path | None, store: Store) -> None:
        self._path = path.absolute()
        self._store = store
        digest = digest_of(str(path.resolve()))
        self._key = f"end {digest}"
        self._history = Table(store, "feeds")
        beside = path.with_name(f".{path.name}.visitstate")
        self._marker_path = jobdir / FOLDER / digest if jobdir else beside
        self._start: int | None = None
        self._end: int | None = None

    @classmethod
    def cut_all(cls, jobdir: Path, store: Store) -> None:
        """Cut every file that has a marker, even one that no run returns to, such as a batch."""
        for path in list((jobdir / FOLDER).glob("*")):
            if path.suffix:  # A kill has left a draft.
                if not store.is_shared:
                    path.unlink()
            elif (found := _read(path)) and found[0].path:
                cls(Path(found[0].path), jobdir, store).cut()

    def cut(self) -> None:
        if (found := _read(self._marker_path)) is None:
            return
        marker, last_write = found
        whole = self._size_to_keep(marker, last_write)
        with suppress(FileNotFoundError):
            if whole < self._path.stat().st_size and self._is_untouched(marker, last_write):
                os.truncate(self._path, whole)
                logger.info(
                    "Took back the items in %s whose pages will be fetched again", self._path
                )
        self.forget()

    def before_write(self, data: bytes) -> None:
        status = self._path.stat()
        if self._start is None or status.st_size != self._end:  # Someone else may write to it too.
            self._start = status.st_size
        self._end = status.st_size + len(data)
        marker = _Marker(self._store.run, status.st_ino, self._start, self._end, str(self._path))
        draft = self._marker_path.with_name(f"{self._marker_path.name}.{os.getpid()}")
        with suppress(OSError):  # Then nothing is taken back.
            self._marker_path.parent.mkdir(0o700, exist_ok=True)  # It may be the feed's own folder.
            with open(draft, "wb", opener=private) as file:
                file.write(json.dumps(marker).encode() + b"\n" + data)
            draft.replace(self._marker_path)

    def after_write(self, *others: Path) -> None:
        """``others`` are the files without which this one cannot be read."""
        for path in self._path, *others:
            self._store.sync_later(path)
        if self._store.is_shared:
            self.forget()

    def note_size(self) -> None:
        """Store the size that the next commit covers. Call before each."""
        if self._end is not None and not self._store.is_shared:
            self._history.put(self._key, [self._store.run, self._end])

    def forget(self) -> None:
        with suppress(OSError):
            self._marker_path.unlink()

    def retire(self) -> None:
        """Drop all that is kept about a file that is closed while the crawl goes on."""
        self.forget()
        if not self._store.is_shared:
            self._history.delete(self._key)

    def _size_to_keep(self, marker: _Marker, last_write: bytes) -> int:
        store = self._store
        if store.is_shared:
            is_cut_short = self._path.is_file() and self._path.stat().st_size < marker.end
            return marker.end - len(last_write) if is_cut_short else marker.end
        if not store.crashed or marker.run != store.run - 1:
            return marker.end
        run, size = self._history.get(self._key, (0, 0))
        return max(int(size), marker.start) if run == marker.run else marker.start

    def _is_untouched(self, marker: _Marker, last_write: bytes) -> bool:
        """Whether the file ends in the last write, or in as much of it as was done."""
        status = self._path.stat()
        position = marker.end - len(last_write)
        if status.st_ino != marker.inode or status.st_size > marker.end:
            return False
        if not marker.path:
            return True
        with self._path.open("rb") as file:
            file.seek(position)
            return position <= status.st_size and last_write.startswith(file.read())


def _read(path: Path) -> tuple[_Marker, bytes] | None:
    try:
        line, _, last_write = path.read_bytes().partition(b"\n")
        return _Marker(*json.loads(line)), last_write
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
