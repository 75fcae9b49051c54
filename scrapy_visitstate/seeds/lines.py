"""Stream the lines of a text file, and split them into rows of cells."""

import csv
import gzip
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from w3lib.encoding import read_bom

from .urls import PADDING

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
DELIMITERS = "\t,;|"

_FILLER = PADDING + DELIMITERS + '"'
# A spreadsheet's error value in the first cell does not make its row a comment.
_COMMENT = re.compile(r"#(?!N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
# A quote that is still open after this many lines is taken for a typing mistake.
_MAX_LINES_PER_ROW = 100


class NotText(ValueError):
    """The file is in some binary format."""


class Line(NamedTuple):
    number: int
    text: str
    too_long: bool = False


Row = tuple[Line, list[str]]


def read_lines(stream: io.BufferedReader) -> Iterator[Line]:
    """Yield each line without its line end, cut at `MAX_LINE_LENGTH`. The stream stays open."""
    if stream.peek(_HEAD_SIZE).startswith(_GZIP_MAGIC):
        stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
    head = stream.peek(_HEAD_SIZE)[:_HEAD_SIZE]
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise NotText(f"it is {description}")
    encoding, mark = read_bom(head)
    encoding = encoding or "utf-8"
    if head.decode(encoding, errors="replace").count("\0") > 1:
        raise NotText("it is not text in UTF-8")
    stream.read(len(mark or b""))
    file = io.TextIOWrapper(stream, encoding, errors="replace")
    try:
        for number, chunk in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
            text = chunk.removesuffix("\n")
            too_long = len(text) > MAX_LINE_LENGTH
            while too_long and (rest := file.readline(MAX_LINE_LENGTH)) and rest[-1] != "\n":
                pass
            yield Line(number, text[:MAX_LINE_LENGTH], too_long)
    finally:
        if not file.closed:
            file.detach()


def has_content(line: Line) -> bool:
    """Return whether the line is more than blank, a comment, or a spreadsheet's empty row."""
    text = line.text.lstrip(PADDING)
    return not _COMMENT.match(text) and (line.too_long or bool(text.strip(_FILLER)))


def read_rows(lines: Iterable[Line], delimiter: str | None) -> Iterator[Row]:
    """Yield each row's first line and its cells. With no delimiter, the line is the one cell."""
    source = iter(lines)
    ahead: deque[Line] = deque()
    while line := (ahead.popleft() if ahead else next(source, None)):
        if not has_content(line):
            continue
        if delimiter is None or line.too_long:
            yield line, [line.text]
        elif '"' not in line.text:
            yield line, line.text.split(delimiter)
        else:
            ahead.extend(islice(source, _MAX_LINES_PER_ROW - len(ahead)))
            yield line, _split_quoted(line, ahead, delimiter)


def _split_quoted(line: Line, ahead: deque[Line], delimiter: str) -> list[str]:
    """Split a row that has quotes, and take from `ahead` the further lines that it spans."""

    def texts() -> Iterator[str]:
        yield line.text.lstrip("\ufeff") + "\n"
        for following in ahead:
            yield following.text + "\n"

    reader = csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        # Read this line alone, so that a stray quote does not swallow the rows below.
        text = line.text.replace("\0", "\ufffd")  # Python 3.10's csv refuses NUL.
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    for _ in range(reader.line_num - 1):
        ahead.popleft()
    return cells
