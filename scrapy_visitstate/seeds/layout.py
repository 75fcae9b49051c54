"""Work out from a seed file's first lines whether it is a table, and where its URLs are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from .lines import DELIMITERS, Line, Row, read_rows
from .urls import seed_url, unwrap

# Headings of a URL column. When a table has several, the higher rank wins.
_HEADING_RANKS = {
    **dict.fromkeys(["url", "uri", "seed", "seedurl", "starturl"], 3),
    **dict.fromkeys(["link", "website", "homepage", "page", "address", "origin"], 2),
    **dict.fromkeys(["domain", "domainname", "host", "hostname", "site"], 1),
}
_MAX_COLUMNS = 256


class UnclearColumn(ValueError):
    """There is no telling which column holds the seeds."""


@dataclass(frozen=True)
class Layout:
    delimiter: str | None = None  # None: a plain list
    column: int = 0
    header_line: int = 0  # 0: no header
    header: tuple[str, ...] = ()

    @property
    def heading(self) -> str:
        return unwrap(self.header[self.column]) if self.header else ""


@dataclass(frozen=True)
class _Guess:
    layout: Layout
    urls: int
    mostly_with_scheme: bool

    @property
    def merit(self) -> tuple[int, int, bool, bool]:
        # Commas and semicolons are legal in URLs, so a table has to explain more lines than a
        # plain list does, or to have a header.
        layout = self.layout
        is_plain = layout.delimiter is None
        return _heading_rank(layout.heading), self.urls, bool(layout.header), is_plain


def detect_layout(sample: Sequence[Line], column: str | None = None) -> Layout:
    """Pick the layout that explains `sample` best. `column` is a heading, or a number from 1."""
    guesses = [guess for delimiter in (None, *DELIMITERS) for guess in _guesses(sample, delimiter)]
    if column is not None:
        return _chosen_layout(guesses, column)
    most_urls = max((guess.urls for guess in guesses), default=0)
    plausible = [guess for guess in guesses if guess.urls * 2 >= most_urls]
    if not plausible:
        return Layout()
    best = max(plausible, key=lambda guess: guess.merit)
    if not most_urls:
        return best.layout

    rivals = [
        guess
        for guess in plausible
        if guess.layout.delimiter == best.layout.delimiter
        and _heading_rank(guess.layout.heading) == _heading_rank(best.layout.heading)
    ]
    # A column of company names may look like domains; one of whole URLs leaves no doubt.
    rivals = [guess for guess in rivals if guess.mostly_with_scheme] or rivals
    if len(rivals) > 1:
        numbers = " and ".join(str(guess.layout.column + 1) for guess in rivals)
        raise UnclearColumn(f"columns {numbers} hold URLs; choose one with the column option")
    return rivals[0].layout


def _chosen_layout(guesses: list[_Guess], column: str) -> Layout:
    matching = [
        guess
        for guess in guesses
        if column.casefold() in {guess.layout.heading.casefold(), str(guess.layout.column + 1)}
    ]
    if not matching:
        raise UnclearColumn(f"it has no column {column!r}")
    return max(matching, key=lambda guess: (guess.urls, guess.layout.delimiter is not None)).layout


def _guesses(sample: Sequence[Line], delimiter: str | None) -> Iterator[_Guess]:
    rows = list(read_rows(sample, delimiter))
    width = max((len(cells) for _, cells in rows), default=0)
    if delimiter is not None and width < 2:
        return
    for column in range(min(width, _MAX_COLUMNS)):
        layout = _with_header(rows, delimiter, column)
        if delimiter is None:
            # A delimiter that ends a line is more likely an empty column than part of a URL.
            values = [line.text for line, _ in rows if line.text[-1] not in DELIMITERS]
        elif _heading_rank(layout.heading):
            values = [cell_at(cells, column) for _, cells in rows]
        else:
            values = [cell_at(cells, column) for _, cells in rows if len(cells) > 1]
        urls = [value for value in values if is_url(value)]
        yield _Guess(layout, len(urls), sum("://" in url for url in urls) * 2 > len(urls))


def _with_header(rows: list[Row], delimiter: str | None, column: int) -> Layout:
    """Look for the header above the column's first URL."""
    above = list(takewhile(lambda row: not is_url(cell_at(row[1], column)), rows))
    is_table = delimiter is not None
    candidates = [row for row in above if len(row[1]) > 1 or not is_table]
    headers = [row for row in candidates if _heading_rank(cell_at(row[1], column))]
    if not headers and is_table and len(above) < len(rows):
        # Headings in other words or another language: a row with no number and no domain.
        headers = [
            (line, cells)
            for line, cells in candidates
            if len(cells) >= len(rows[len(above)][1])
            and re.fullmatch(r"[^./]+", unwrap(cells[column]))
            and not any(cell.strip().isdigit() for cell in cells)
        ]
    if not headers:
        return Layout(delimiter, column)
    line, cells = headers[-1]
    return Layout(delimiter, column, line.number, tuple(cells))


def cell_at(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _heading_rank(cell: str) -> int:
    name = re.sub(r"[ _:-]", "", unwrap(cell).lower())
    return _HEADING_RANKS.get(name) or _HEADING_RANKS.get(name.removesuffix("s"), 0)


def is_url(text: str) -> bool:
    try:
        seed_url(text)
    except ValueError:
        return False
    return True
