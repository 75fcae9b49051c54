"""Tell what happened, from the server's log and the spider's items."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from demo.sites import SEEDED_SITES
from demo.web import Hit

Item = dict[str, Any]


def summarize(log: list[Hit], items: list[Item]) -> str:
    hits = sorted(log, key=lambda hit: hit.start)
    return "\n".join(
        [
            "By host (gap: from the start of one request to the start of the next)",
            *_host_table(hits, items),
            "",
            "By address (rest: from the end of one request to the start of the next)",
            *_address_table(hits),
        ]
    )


def _host_table(hits: list[Hit], items: list[Item]) -> list[str]:
    rows = [("host", "set up as", "pages", "smallest gap", "what happened")]
    for site in SEEDED_SITES:
        own_hits = [hit for hit in hits if hit.host == site.name]
        own_items = [item for item in items if urlsplit(item["url"]).hostname == site.name]
        pages = len({urlsplit(item["url"]).path for item in own_items if "error" not in item})
        gap = _smallest(after.start - before.start for before, after in pairwise(own_hits))
        events = [*_setbacks(own_hits), *_errors(own_items)]
        story = "; ".join(events) or ("all fetched" if pages == site.pages else "unfinished")
        rows.append((site.name, site.about, f"{pages}/{site.pages}", gap, story))
    return _aligned(rows)


def _address_table(hits: list[Hit]) -> list[str]:
    rows = [("address", "hosts", "requests", "most at once", "smallest rest")]
    for address in sorted({hit.address for hit in hits}):
        own = [hit for hit in hits if hit.address == address]
        hosts = len({hit.host for hit in own})
        at_once = max(sum(other.start <= hit.start < other.end for other in own) for hit in own)
        rest = _smallest(after.start - before.end for before, after in pairwise(own))
        rows.append((address, str(hosts), str(len(own)), str(at_once), rest))
    return _aligned(rows)


def _setbacks(hits: list[Hit]) -> Iterable[str]:
    for status, what in [(None, "dropped"), (429, "answered 429")]:
        waits = [after.start - hit.end for hit, after in pairwise(hits) if hit.status == status]
        if waits:
            yield f"{len(waits)} {what}, waited {', '.join(f'{wait:.1f}' for wait in waits)} s"


def _errors(items: list[Item]) -> Iterable[str]:
    for error, count in Counter(item["error"] for item in items if "error" in item).items():
        yield f"errback got {count} {error}"


def _smallest(seconds: Iterable[float]) -> str:
    smallest = min(seconds, default=None)
    return "-" if smallest is None else f"{smallest:.2f} s"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
