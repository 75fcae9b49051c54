"""Stream the URLs of a seed file, as people save them: a plain list or a table."""

import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from .layout import Layout, UnclearColumn, cell_at, detect_layout, is_url
from .lines import MAX_LINE_LENGTH, Line, NotText, has_content, read_lines, read_rows
from .urls import PADDING, seed_url, unwrap

_SAMPLE_LINES = 200
_EXCERPT_LENGTH = 80


class SeedFileError(Exception):
    """The file as a whole cannot be read, or not any further."""


@dataclass(frozen=True, slots=True)
class Seed:
    line: int
    url: str
    #: In a table, the row's cells by their headings, or else by their numbers from 1.
    columns: dict[str, str] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class BadLine:
    line: int
    cause: str
    text: str
    columns: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    #: What stands where its URL should be, if that is no URL, and else empty.
    url: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        # repr() keeps control characters away from the terminal.
        ellipsis = "..." if len(self.text) > _EXCERPT_LENGTH else ""
        return f"line {self.line}: {self.cause}: {self.text[:_EXCERPT_LENGTH]!r}{ellipsis}"


def read_seeds(
    path: str | os.PathLike[str], *, column: str | int | None = None
) -> Iterator[Seed | BadLine]:
    """Yield a `Seed` or a `BadLine` for each entry of the file, in order and in bounded memory.

    The path "-" is standard input. `column` picks a table's URL column by its heading or by its
    number from 1; by default it is detected. Iterating may raise `SeedFileError`.
    """
    name = "standard input" if path == "-" else os.fspath(path)
    try:
        with _open(path) as stream:
            yield from _parse(read_lines(stream), None if column is None else str(column))
    except NotText as error:
        raise SeedFileError(
            f"Cannot read {name}: {error}; save it as text or CSV, in UTF-8"
        ) from error
    except UnclearColumn as error:
        raise SeedFileError(f"Cannot read {name}: {error}") from error
    except (EOFError, zlib.error) as error:
        raise SeedFileError(f"Cannot read {name}: its gzip data is cut off or damaged") from error
    except OSError as error:
        raise SeedFileError(f"Cannot read {name}: {error.strerror or error}") from error


def _open(path: str | os.PathLike[str]) -> AbstractContextManager[io.BufferedReader]:
    if path == "-":
        stream: Any = sys.stdin.buffer
        return nullcontext(stream if hasattr(stream, "peek") else io.BufferedReader(stream))
    return Path(path).expanduser().open("rb")


def _parse(lines: Iterator[Line], column: str | None) -> Iterator[Seed | BadLine]:
    lines = dropwhile(lambda line: not has_content(line), lines)
    sample = list(islice(lines, _SAMPLE_LINES))
    layout = detect_layout(sample, column)
    heading = layout.heading
    for line, cells in read_rows(chain(sample, lines), layout.delimiter):
        if line.number <= layout.header_line:
            continue
        # Files that were joined repeat their header.
        if heading and unwrap(cell_at(cells, layout.column)) == heading:
            continue
        columns = _by_heading(cells, layout)
        try:
            entry: Seed | BadLine = Seed(line.number, _url_of_row(line, cells, layout), columns)
        except ValueError as error:
            cell = cell_at(cells, layout.column).strip()
            entry = BadLine(
                line.number, str(error), line.text, columns, "" if is_url(cell) else cell
            )
        yield entry


def _by_heading(cells: list[str], layout: Layout) -> dict[str, str]:
    if layout.delimiter is None:
        return {}
    columns: dict[str, str] = {}
    for number in range(len(layout.header) or len(cells)):
        heading = cell_at(layout.header, number).strip(PADDING)
        name = heading if heading and heading not in columns else str(number + 1)
        columns[name] = cell_at(cells, number).strip(PADDING)
    return columns


def _url_of_row(line: Line, cells: list[str], layout: Layout) -> str:
    if line.too_long:
        raise ValueError(f"longer than {MAX_LINE_LENGTH} characters")
    width = len(layout.header)
    if width and any(cell.strip() for cell in cells[width:]):
        # The URL may have been cut at a delimiter of its own.
        raise ValueError(f"more cells than the header; quote those with a {layout.delimiter!r}")
    return seed_url(cell_at(cells, layout.column))
