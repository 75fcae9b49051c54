"""Stream the lines of a text file, whatever its compression, encoding and line ends."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_LINE_LENGTH = 16_384

_HEAD_SIZE = 256
_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\xfd7zXZ\x00": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh91AY&SY": "compressed with bzip2",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "a rich text document",
}
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class NotText(ValueError):
    """The file is in some binary format."""


class Line(NamedTuple):
    number: int
    text: str
    too_long: bool = False


def read_lines(stream: io.BufferedIOBase) -> Iterator[Line]:
    """Yield each line without its line end, cut at `MAX_LINE_LENGTH`. The stream stays open."""
    source = _Sniffed(stream)
    if source.head.startswith(_GZIP_MAGIC):
        source = _Sniffed(gzip.GzipFile(fileobj=io.BufferedReader(source)))
    encoding = _detect_encoding(source.head)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    file = io.TextIOWrapper(io.BufferedReader(source), encoding, errors)

    for number, chunk in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
        text = chunk.removesuffix("\n")
        too_long = len(text) > MAX_LINE_LENGTH
        if too_long:
            _skip_rest_of_line(file)
        # Decided line by line, since lists get pasted together from several sources.
        if not text.isascii() and _ESCAPED_BYTE.search(text):
            text = text.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
        yield Line(number, text[:MAX_LINE_LENGTH], too_long)


def _skip_rest_of_line(file: io.TextIOBase) -> None:
    while (chunk := file.readline(MAX_LINE_LENGTH)) and not chunk.endswith("\n"):
        pass


def _detect_encoding(head: bytes) -> str:
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise NotText(f"it is {description}")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # URLs are mostly ASCII, so in UTF-16 without a mark every other byte is zero.
    even_zeros, odd_zeros = head[::2].count(0), head[1::2].count(0)
    if abs(even_zeros - odd_zeros) > len(head) // 4:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    if even_zeros and odd_zeros:
        raise NotText("it is not text")
    return "utf-8"


class _Sniffed(io.RawIOBase):
    """A stream whose first bytes can be looked at and still be read: a pipe cannot seek."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self.head = stream.read(_HEAD_SIZE)
        self._unread_head = io.BytesIO(self.head)
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread_head.readinto(buffer) or self._stream.readinto1(buffer)
