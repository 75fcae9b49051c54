"""Guesses how often a new page changes, from the pages of its host whose URLs look like its own."""

import math
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from ...frontier.store import Store
from ...frontier.tables import Table

RATES_TABLE = "revisit_rates"
#: A page's first so many revisits are counted, so that those visited most do not count most.
FIRST_REVISITS = 4
#: A pattern gives a rate from so many revisits on, and its sums are halved at the second number.
_LEAST_REVISITS = 5
_MOST_REVISITS = 200
_MOST_PATTERNS = 40


class SimilarPages:
    """Keeps sums of revisits, of changes and of seconds, for each host and pattern of URLs."""

    def __init__(self, store: Store) -> None:
        self._table = Table(store, RATES_TABLE)

    def learn(self, host: str, url: str, elapsed: float, *, changed: bool) -> None:
        sums = self._table.get(host, {})
        pattern = _pattern(url)
        if pattern in sums or len(sums) < _MOST_PATTERNS:
            revisits, changes, seconds = sums.get(pattern, (0, 0, 0))
            kept = 0.5 if revisits >= _MOST_REVISITS else 1  # So that it follows the site.
            changes = changes * kept + (1 if changed else 0)
            sums[pattern] = revisits * kept + 1, changes, seconds * kept + elapsed
            self._table.put(host, sums)

    def rate(self, host: str, url: str) -> float | None:
        """Changes per second, unless too little is known."""
        sums: Sequence[float] = self._table.get(host, {}).get(_pattern(url), (0, 0, 0))
        revisits, changes, seconds = sums
        if revisits < _LEAST_REVISITS:
            return None
        return -math.log1p(-(changes + 0.5) / (revisits + 1)) * revisits / seconds


def _pattern(url: str) -> str:
    """The first folder, the depth, and whether there is a query."""
    _, _, path, query, _ = urlsplit(url)
    folders = path.rstrip("/").split("/")[1:-1]
    first = re.sub(r"\d+", "0", folders[0])[:30] if folders else ""
    mark = "?" if query else ""
    return f"{first}/{len(folders)}{mark}"
