"""Appends to a local JSON Lines or CSV feed at each commit, and mends one that was cut short."""

import bz2
import gzip
import io
import lzma
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from scrapy.extensions.postprocessing import Bz2Plugin, GzipPlugin, LZMAPlugin

from ...common.logs import get_logger
from ...stores.folders import private
from .layout import BEGINNING, FeedLayout, Opening
from .tail import FeedTail

logger = get_logger(__name__)

#: Each has its reader, and the bytes that begin a member. All allow many members in one file.
COMPRESSIONS: dict[type, tuple[Any, bytes]] = {
    GzipPlugin: (gzip, b"\x1f\x8b\x08"),
    Bz2Plugin: (bz2, b"BZh"),
    LZMAPlugin: (lzma, b"\xfd7zXZ\0"),
}
_BLOCK = 2**22
_DAMAGE = EOFError, OSError, ValueError, zlib.error, lzma.LZMAError


class LocalFeed:
    """A local file that grows at each commit: by one member, if it is compressed."""

    def __init__(self, path: Path, layout: FeedLayout, tail: FeedTail) -> None:
        self._path = path
        self._tail = tail
        self._layout = layout
        self._compression = COMPRESSIONS[layout.plugins[0]] if layout.plugins else None
        self._file: IO[bytes] | None = None

    def mend(self) -> None:
        """Rewrite a compressed file that ends in half a member, which no reader gets past."""
        if self._compression is None or not self._has_content():
            return
        if not self._ends_with_a_whole_member(*self._compression) and self._is_cut_short():
            self._compress_again()

    def beginning(self) -> bytes:
        if not self._has_content():
            return b""
        with self._read() as file:
            return bytes(file.read(BEGINNING))

    def open(self, file: Any) -> None:
        self._file = file.detach()  # A buffer would write what has failed again when it closes.

    def append(self, opening: Opening | None, items: bytes) -> None:
        if opening is None:
            self._write(items)
        elif (beginning := self.beginning()) in (b"", self._layout.head):  # It has no item yet.
            self._write(opening.head.removeprefix(beginning) + items)
        else:
            self._write(self._missing_newline(items) + opening.separator + items)

    def finish(self, head: bytes, foot: bytes) -> None:
        if self._path.is_file() and not self._has_content():
            self._write(head)

    def close(self) -> None:
        assert self._file is not None
        self._file.close()

    def _write(self, content: bytes) -> None:
        assert self._file is not None
        data = self._layout.encode(content)
        written = 0
        if self._path.is_file():
            self._tail.before_write(data)
        try:
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._file.tell() - written)
            raise
        self._tail.after_write()

    def _has_content(self) -> bool:
        return self._path.is_file() and self._path.stat().st_size > 0

    def _read(self) -> Any:
        return self._compression[0].open(self._path) if self._compression else self._path.open("rb")

    def _missing_newline(self, items: bytes) -> bytes:
        """Return a newline if the file lacks its last, as an editor may have left it."""
        newline = self._layout.newline
        if self._compression or not items.endswith(newline):
            return b""
        with self._path.open("rb") as file:
            file.seek(-min(len(newline), self._path.stat().st_size), io.SEEK_END)
            return b"" if file.read() == newline else newline

    def _whole_lines(self, file: io.BufferedIOBase) -> Iterator[bytes]:
        rest = b""
        with suppress(EOFError, gzip.BadGzipFile):
            while block := file.read1(_BLOCK):
                lines, newline, rest = (rest + block).rpartition(self._layout.newline)
                yield lines + newline

    def _ends_with_a_whole_member(self, reader: Any, magic: bytes) -> bool:
        """Check the file's end alone. This is quick, but misses a last member that is large."""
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
        with self._read() as source, open(draft, "wb", opener=private) as copy:
            self._layout.write(copy, self._whole_lines(source))
        shutil.copymode(self._path, draft)
        draft.replace(self._path)
        logger.info("%s was cut short, and has been mended", self._path)
