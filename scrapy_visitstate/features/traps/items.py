"""Tells the spider's items apart by what they say of their pages."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

#: A time within so many seconds of now says when the item was made.
_JUST_NOW = 60
_DEEPEST = 8


def item_key(item: Any, echoes: set[str]) -> int:
    """Hash the item's values, other than the time and the texts that only name its page."""
    values = (each for each in _values(item, _DEEPEST) if not _is_the_time(each))
    return hash(
        ("item", *(text for text in map(str, values) if " ".join(text.split()) not in echoes))
    )


def _values(value: Any, depth: int) -> Iterator[Any]:
    if not depth or isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, list | tuple | set):
        for each in value:
            yield from _values(each, depth - 1)
    elif isinstance(value, Mapping):
        yield from _values(list(value.values()), depth)
    else:
        from itemadapter import ItemAdapter, is_item  # It loads pydantic, if that is installed.

        yield from _values(dict(ItemAdapter(value)), depth) if is_item(value) else [value]


def _is_the_time(value: Any) -> bool:
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str) and 19 <= len(value) <= 35 and value[4] == "-":
            value = datetime.fromisoformat(value.replace("Z", "+00:00"))
        if isinstance(value, datetime):  # One with no zone may be local, or in UTC.
            moments = value, value.replace(tzinfo=value.tzinfo or timezone.utc)
            return any(_is_the_time(each.timestamp()) for each in moments)
        return isinstance(value, int | float) and abs(value - time.time()) < _JUST_NOW
    return False
