"""Turns a file's bytes into text, a piece at a time, so that it is never in memory unpacked."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from w3lib.encoding import html_body_declared_encoding

#: Twice what the protocol at sitemaps.org allows, since sites do exceed that.
MAX_BYTES = 100 * 2**20
#: The characters in a piece. Parsing so many takes a few milliseconds.
PIECE = 2**14
#: A server may pack a file that is packed already.
_MAX_LAYERS = 2
_GZIP = b"\x1f\x8b"
#: What the error handler ``surrogateescape`` makes of a byte that it cannot decode.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class TooLarge(Exception):
    """The file is past a limit. What came before that still counts."""


class Text:
    """Iterates over the pieces of a file's text. Every line ends in a plain newline."""

    def __init__(self, body: bytes, complain: Callable[[str], None]) -> None:
        self._body = body
        self._complain = complain
        #: False once its gzip data has proved to be damaged.
        self.is_whole = True

    def __iter__(self) -> Iterator[str]:
        stream: Any = io.BufferedReader(io.BytesIO(self._body))
        for _ in range(_MAX_LAYERS):
            if stream.peek().startswith(_GZIP):
                stream = io.BufferedReader(_Unpacked(stream, self._note_damage))
        encoding = _encoding_of(stream.peek())
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        text = io.TextIOWrapper(stream, encoding, errors)
        while piece := text.read(PIECE):
            piece, strays = _STRAY_BYTE.subn(lambda stray: chr(ord(stray[0]) & 0xFF), piece)
            if strays:
                self._complain("it has bytes that are not UTF-8, which are taken for Latin-1")
            yield piece

    def _note_damage(self, error: Exception) -> None:
        self.is_whole = False
        self._complain(f"its gzip data is damaged ({error})")


class _Unpacked(io.RawIOBase):
    """What gzip data holds, up to any damage."""

    def __init__(self, packed: io.BufferedReader, on_damage: Callable[[Exception], None]) -> None:
        self._file: gzip.GzipFile | None = gzip.GzipFile(fileobj=packed)
        self._on_damage = on_damage
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._file.readinto1(buffer) if self._file else 0
        except (OSError, EOFError, zlib.error) as error:
            self._file = None
            if not str(error).startswith("Not a gzipped file"):  # That is what follows the data.
                self._on_damage(error)
            return 0
        self._size += count
        if self._size > MAX_BYTES:
            raise TooLarge(f"it is larger than {MAX_BYTES // 2**20} MB")
        return count


def _encoding_of(head: bytes) -> str:
    """The first bytes tell the forms of Unicode apart. Only other encodings need declaring."""
    unicode_form = json.detect_encoding(head)
    declared = html_body_declared_encoding(head) or "utf-8"
    return declared if unicode_form == "utf-8" and not declared.startswith("utf") else unicode_form
