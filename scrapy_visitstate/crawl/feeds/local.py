"""Appends to a local JSON Lines or CSV feed at each commit, and mends one that was cut short."""

import bz2
import gzip
import json
import logging
import lzma
import mmap
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from scrapy.extensions.postprocessing import Bz2Plugin, GzipPlugin, LZMAPlugin

from .layout import FeedLayout
from .tail import FeedTail

logger = logging.getLogger(__name__)

#: Each has its reader, and the bytes that begin a member. All allow many members in one file.
COMPRESSIONS: dict[type, tuple[Any, bytes]] = {
    GzipPlugin: (gzip, b"\x1f\x8b\x08"),
    Bz2Plugin: (bz2, b"BZh"),
    LZMAPlugin: (lzma, b"\xfd7zXZ\0"),
}
_BLOCK = 2**22
_DAMAGE = EOFError, OSError, ValueError, zlib.error, lzma.LZMAError


class LocalFeed:
    """If it is compressed, each commit adds one member."""

    def __init__(self, path: Path, layout: FeedLayout, tail: FeedTail | None = None) -> None:
        self._path = path
        self.tail = tail
        self._layout = layout
        self._compression = COMPRESSIONS[layout.plugins[0]] if layout.plugins else None
        self._file: IO[bytes] | None = None
        self._has_head = False

    def mend(self, *, crashed: bool) -> None:
        """Remove what a kill or a full disk has left of a write. Its pages are still queued."""
        if self.tail is not None:
            self.tail.cut()
        if not self._has_content():
            return
        if self._compression is None:
            self._end_last_line(crashed=crashed)
        elif not self._ends_with_a_whole_member(*self._compression) and self._is_cut_short():
            self._compress_again()

    def known_head(self) -> bytes:
        if not self._has_content():
            return b""
        with self._read() as file:
            return bytes(file.readline(_BLOCK))

    def open(self, file: Any) -> None:
        self._file = file.detach()  # A buffer would write what has failed again when it closes.

    def append(self, head: bytes, items: bytes) -> None:
        assert self._file is not None
        if head and not self._has_head and self.known_head() != head:
            items = head + items
        self._has_head = True
        data, written = memoryview(self._layout.encode(items)), 0
        if self.tail is not None and self._path.is_file():
            self.tail.before_write(len(data))
        try:
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._file.tell() - written)
            raise

    def close(self) -> None:
        assert self._file is not None
        with self._file:
            if self._compression and not self._has_content():
                self._file.write(self._layout.encode(b""))

    def _has_content(self) -> bool:
        return self._path.is_file() and self._path.stat().st_size > 0

    def _read(self) -> Any:
        return self._compression[0].open(self._path) if self._compression else self._path.open("rb")

    def _end_last_line(self, *, crashed: bool) -> None:
        with self._path.open("r+b") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                end = content.rfind(b"\n") + 1
                if self._layout.is_csv and content[-2:] != b"\r\n":
                    end = sum(map(len, self._whole_rows(file)))
                tail = content[end:]
            # Half a CSV row looks like a last row that an editor has left with no line end.
            is_half = (
                crashed or tail.count(b'"') % 2 if self._layout.is_csv else _is_half_an_item(tail)
            )
            if tail and is_half:
                file.truncate(end)
                logger.info("Removed a half-written item (%d bytes) from %s", len(tail), self._path)
            elif tail:
                file.seek(end + len(tail))
                file.write(b"\n")

    def _whole_rows(self, file: IO[bytes]) -> Iterator[bytes]:
        row = b""
        with suppress(EOFError, gzip.BadGzipFile):
            for line in file:
                row += line
                if line.endswith(b"\n") and not (self._layout.is_csv and row.count(b'"') % 2):
                    yield row
                    row = b""

    def _ends_with_a_whole_member(self, reader: Any, magic: bytes) -> bool:
        """A quick look, which finds only a small one."""
        with self._path.open("rb") as file:
            file.seek(max(0, self._path.stat().st_size - _BLOCK))
            end = file.read()
        try:
            reader.decompress(end[end.rindex(magic) :])
        except _DAMAGE:
            return False
        return True

    def _is_cut_short(self) -> bool:
        try:
            with self._read() as file:
                while file.read(_BLOCK):
                    pass
        except _DAMAGE as error:
            # gzip takes the first byte of a member, alone, for another format.
            if isinstance(error, EOFError) or str(error).endswith("(b'\\x1f')"):
                return True
            raise OSError(f"{self._path} is damaged ({error}), so move it away") from None
        return False

    def _compress_again(self) -> None:
        draft = self._path.with_name(f"{self._path.name}.new")
        with self._read() as source, draft.open("wb") as copy:
            self._layout.write(copy, self._whole_rows(source))
        shutil.copymode(self._path, draft)
        draft.replace(self._path)
        logger.info("%s was cut short, and has been mended", self._path)


def _is_half_an_item(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace"))
    except ValueError:
        return line.startswith(b"{")
    return False
