"""The files of an archive: writing one, mending those that a crash has left, and reading them."""

import os
import re
import secrets
import time
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from filelock import FileLock, Timeout
from isal import isal_zlib

from ...common.logs import get_logger
from ...exceptions import ConfigurationError

logger = get_logger(__name__)

#: Ends the name of a file that is being written, so that no other tool takes it for whole.
OPEN = ".open"
#: The spider, the time, a number within the run, and a random part that is the file's own.
_NAME = re.compile(r".*-(\d{14}-\d{5,})-[0-9a-f]{8}\.warc\.gz(?:\.open)?")
_BLOCK = 2**16
_GZIP = 16 + isal_zlib.MAX_WBITS


class Member(NamedTuple):
    start: int
    end: int
    content: bytes


class OpenFile:
    """A file that this process appends to. Its lock tells other workers that it is no orphan."""

    def __init__(self, folder: Path, spider_name: str, number: int) -> None:
        prefix = re.sub(r"[^\w-]", "_", spider_name, flags=re.ASCII)[:100]
        now = time.strftime("%Y%m%d%H%M%S", time.gmtime())
        self.name = f"{prefix}-{now}-{number:05}-{secrets.token_hex(4)}.warc.gz"
        self.size = 0
        self.path = folder / (self.name + OPEN)
        self._lock = _lock_of(self.path)
        self._lock.acquire()
        # With no buffer, whatever a commit relies on has been written by then.
        self._file = self.path.open("xb", buffering=0)

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
        self.size += len(data)

    def close(self) -> None:
        with closing(self._file):
            os.fsync(self._file.fileno())
        _finish(self.path, self.size, self._lock)


def make_ready(folder: Path) -> None:
    """Make the folder, see that it can be written to, and mend it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
        mend(folder)
    except OSError as error:
        raise ConfigurationError(
            f"VISITSTATE_WARC is {folder}, but must be a folder that can be written to ({error})."
        ) from None


def mend(folder: Path) -> None:
    """Close the files whose writers have died, each after its last whole record."""
    for path in files_in(folder):
        if path.suffix != OPEN:
            continue
        lock = _lock_of(path)
        with suppress(Timeout):
            lock.acquire(timeout=0)
            try:
                size = max((member.end for member in members(path)), default=0)
            except FileNotFoundError:  # Someone else has just closed it.
                size = 0
            else:
                logger.info("Closing %s, which an earlier run has left open", path)
            _finish(path, size, lock)


def files_in(folder: Path) -> list[Path]:
    """Return the files that this package has written, oldest first."""
    names = filter(None, (_NAME.fullmatch(path.name) for path in folder.iterdir()))
    return [folder / name[0] for name in sorted(names, key=lambda name: name[1])]


def members(path: Path, start: int = 0) -> Generator[Member, None, None]:
    """Yield the gzip members from an offset on, up to the first that is not whole."""
    with path.open("rb") as file:
        file.seek(start)
        unread = b""
        while True:
            unpacker, pieces = isal_zlib.decompressobj(_GZIP), []
            with suppress(isal_zlib.error):  # type: ignore[arg-type]
                while not unpacker.eof and (block := unread or file.read(_BLOCK)):
                    pieces.append(unpacker.decompress(block))
                    unread = unpacker.unused_data
            if not unpacker.eof:
                break
            end = file.tell() - len(unread)
            yield Member(start, end, b"".join(pieces))
            start = end
        if start < file.tell() and path.suffix != OPEN:
            logger.warning("%s is damaged, and cannot be read beyond byte %d.", path, start)


def _finish(path: Path, size: int, lock: FileLock) -> None:
    """Cut an open file to the size of its whole records, and give it its final name."""
    if size:
        os.truncate(path, size)
        path.rename(path.with_suffix(""))
    else:
        path.unlink(missing_ok=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def _lock_of(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.lock"))
