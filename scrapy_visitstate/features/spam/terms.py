"""The detector that comes with the package, and its file of weighted terms."""

from __future__ import annotations

import math
import re
import unicodedata
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...common.text import terms_of
from ...exceptions import ConfigurationError
from ...seeds.lines import Line, NotText, read_lines, read_rows

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


_SETTING = "VISITSTATE_SPAM_TERMS"
_MAX_LINES = 1_000_000
_ENTRY = re.compile(r"""["']?([^\s,;"']+)["']?(?:[\s,;]+["']?([^\s;"']*?)["']?)?[\s,;]*""")
# Not a spreadsheet's error, such as #N/A.
_COMMENT = re.compile(r"""^[\s"]*#.*|\s#(?![A-Z]+[/!?]).*""")


class WeightedTerms:
    """Scores a host by the mean weight of the words on its pages. Other words weigh nothing."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        path = crawler.settings[_SETTING]
        if not path:
            raise ConfigurationError(f"WeightedTerms needs {_SETTING}, a file of weighted terms.")
        try:
            return cls(_read_weights(Path(path).expanduser()))
        except (OSError, EOFError, NotText, ValueError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfigurationError(f"{_SETTING} is {str(path)!r}, but {cause}.") from None

    def score(self, host: str, terms: Mapping[str, int], total: int) -> float:
        weight = sum(self._weights.get(term, 0.0) * count for term, count in terms.items())
        return weight / total if total else 0.0


class _Columns(NamedTuple):
    """The layout that a header gives."""

    delimiter: str
    term: int
    weight: int
    width: int


def _read_weights(path: Path) -> dict[str, float]:
    weights: dict[str, float] = {}
    columns = None
    with path.open("rb") as file:
        for line in read_lines(file):
            if line.number > _MAX_LINES:
                raise ValueError(f"it has more than {_MAX_LINES:,} lines")
            text = _COMMENT.sub("", line.text).strip(" ")
            if not text.strip(',;"\t') or text.lower().startswith("sep="):
                continue
            if not (weights or columns) and (columns := _header(text)):
                continue
            try:
                term, weight = _entry(text, columns)
                if weights.setdefault(term, weight) != weight:
                    raise ValueError("gives a word a second weight")
            except ValueError as error:
                raise ValueError(f"line {line.number} {error}: {line.text[:80]!r}") from None
    if not weights:
        raise ValueError("it has no terms")
    return weights


def _header(text: str) -> _Columns | None:
    delimiter = next((each for each in "\t;," if each in text), " ")
    names = [name.strip("\"' ").lower().removesuffix("s") for name in text.split(delimiter)]
    term = [index for index, name in enumerate(names) if name in ("term", "word", "keyword")]
    weight = [index for index, name in enumerate(names) if name in ("weight", "score")]
    return _Columns(delimiter, term[0], weight[0], len(names)) if term and weight else None


def _entry(text: str, columns: _Columns | None) -> tuple[str, float]:
    if "\ufffd" in text:
        raise ValueError("has bytes that are not UTF-8, so save the file as UTF-8")
    word, number = _cells(text, columns)
    number = number.replace("\N{MINUS SIGN}", "-")
    # Where cells are separated by semicolons, a point is likely to group digits.
    if re.fullmatch(rf"[+-]?[1-9]\d?\d?[,{'.' if ';' in text else ''}]\d{{3}}", number):
        raise ValueError("has a weight that may be in thousands, so write it as 1500 or 1.5")
    try:
        weight = float(number.replace(",", ".") or "1")
    except ValueError:
        weight = math.nan
    term = unicodedata.normalize("NFKC", word).casefold()
    if terms_of(word) != [term] or not math.isfinite(weight):
        raise ValueError("is not one word of letters or digits, and a number")
    return term, weight


def _cells(text: str, columns: _Columns | None) -> tuple[str, str]:
    if columns is None or columns.delimiter == " ":
        match = _ENTRY.fullmatch(text.strip())
        return (match[1], match[2] or "") if match else ("", "")
    row = next((cells for _, cells in read_rows([Line(0, text)], columns.delimiter)), [])
    cells = dict(enumerate(cell.strip().strip("'") for cell in row))
    if any(cell for index, cell in cells.items() if index >= columns.width):
        raise ValueError("has more cells than the header")
    return cells.get(columns.term, ""), cells.get(columns.weight, "")
