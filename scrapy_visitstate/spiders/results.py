"""Reads a command's file of results, and keeps a crash from doubling its lines."""

import json
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

Line = dict[str, Any]

#: The folder for the results of the earlier checks of ``changes``.
EARLIER = "earlier"
#: More than can be under way at one commit.
_LAST_LINES = 1000


def whole_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))


class Repeats:
    """A page that was under way at a crash is fetched again, though its line may be written."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __contains__(self, line: Line) -> bool:
        return _identity(line) in self._last

    @cached_property
    def _last(self) -> set[tuple[object, ...]]:
        """Read at the first page, when the feed has taken back what was never committed."""
        lines = deque(whole_lines(self._path), _LAST_LINES)
        return {_identity(json.loads(line)) for line in lines}


def _identity(line: Line) -> tuple[object, ...]:
    return line["url"], line.get("status"), line.get("change")
