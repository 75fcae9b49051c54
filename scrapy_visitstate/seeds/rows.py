"""Split the lines of a list or a table into rows of cells."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from .lines import Line
from .urls import PADDING

DELIMITERS = "\t,;|"

_FILLER = PADDING + DELIMITERS + '"'
# A spreadsheet's error value in the first cell does not make its row a comment.
_COMMENT = re.compile(r"#(?!N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
# A quote that is still open after this many lines is taken for a typing mistake.
_MAX_LINES_PER_ROW = 100

Row = tuple[Line, list[str]]


def has_content(line: Line) -> bool:
    """False for a blank line, a comment, or the bare delimiters of a spreadsheet's empty row."""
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
