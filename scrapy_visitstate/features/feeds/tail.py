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


class _Note(NamedTuple):
    """The order of the fields is stored. The bytes of the last write follow on the next line."""

    run: int
    inode: int
    #: Where this run's writes begin, and where the last of them ends.
    start: int
    end: int
    #: Notes of 0.2.0 have neither this nor the last write.
    path: str = ""


class FeedTail:
    """The pages of those items will be fetched again, so the feed would have them twice.

    Before each write, a file notes what will be written and where, and each commit has the size
    that it covers. So only bytes that are known to be this job's own are ever cut.

    In a shared crawl, the writer may still be running. There a note lasts only as long as its
    write, and only a write that was cut short is taken back.
    """

    def __init__(self, path: Path, jobdir: Path | None, store: Store) -> None:
        self._path = path.absolute()
        self._store = store
        digest = digest_of(str(path.resolve()))
        self._key = f"end {digest}"
        self._history = Table(store, "feeds")
        beside = path.with_name(f".{path.name}.visitstate")
        self._note = jobdir / FOLDER / digest if jobdir else beside
        self._start: int | None = None
        self._end: int | None = None

    @classmethod
    def cut_all(cls, jobdir: Path, store: Store) -> None:
        """This includes the files that no run returns to, such as a batch."""
        for path in list((jobdir / FOLDER).glob("*")):
            if path.suffix:  # A kill has left a draft.
                if not store.is_shared:
                    path.unlink()
            elif (found := _read(path)) and found[0].path:
                cls(Path(found[0].path), jobdir, store).cut()

    def cut(self) -> None:
        if (found := _read(self._note)) is None:
            return
        note, last_write = found
        whole = self._size_to_keep(note, last_write)
        with suppress(FileNotFoundError):
            if whole < self._path.stat().st_size and self._is_untouched(note, last_write):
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
        note = _Note(self._store.run, status.st_ino, self._start, self._end, str(self._path))
        draft = self._note.with_name(f"{self._note.name}.{os.getpid()}")
        with suppress(OSError):  # Then nothing is taken back.
            self._note.parent.mkdir(0o700, exist_ok=True)  # It may be the feed's own folder.
            with open(draft, "wb", opener=private) as file:
                file.write(json.dumps(note).encode() + b"\n" + data)
            draft.replace(self._note)

    def after_write(self) -> None:
        if self._store.is_shared:
            self.forget()

    def note_size(self) -> None:
        """Call before each commit."""
        if self._end is not None and not self._store.is_shared:
            self._history.put(self._key, [self._store.run, self._end])

    def forget(self) -> None:
        with suppress(OSError):
            self._note.unlink()

    def retire(self) -> None:
        """For a file that is closed while the crawl goes on."""
        self.forget()
        if not self._store.is_shared:
            self._history.delete(self._key)

    def _size_to_keep(self, note: _Note, last_write: bytes) -> int:
        store = self._store
        if store.is_shared:
            is_cut_short = self._path.is_file() and self._path.stat().st_size < note.end
            return note.end - len(last_write) if is_cut_short else note.end
        if not store.crashed or note.run != store.run - 1:
            return note.end
        run, size = self._history.get(self._key, (0, 0))
        return max(int(size), note.start) if run == note.run else note.start

    def _is_untouched(self, note: _Note, last_write: bytes) -> bool:
        """Whether the file ends in the last write, or in as much of it as was done."""
        status = self._path.stat()
        position = note.end - len(last_write)
        if status.st_ino != note.inode or status.st_size > note.end:
            return False
        if not note.path:
            return True
        with self._path.open("rb") as file:
            file.seek(position)
            return position <= status.st_size and last_write.startswith(file.read())


def _read(path: Path) -> tuple[_Note, bytes] | None:
    try:
        line, _, last_write = path.read_bytes().partition(b"\n")
        return _Note(*json.loads(line)), last_write
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
