"""Checks a task's options, which may come as text from the command line, and stores them."""

import json
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Any

from scrapy.linkextractors import IGNORED_EXTENSIONS

from ..common.text import printable
from ..engine.config import values
from ..engine.config.values import reject
from ..seeds.urls import seed_url
from .scope import Scope

SKIPPED_EXTENSIONS = frozenset([*IGNORED_EXTENSIONS, "avif", "gz", "tgz", "woff", "woff2"])


def _url(name: str, value: Any) -> str:
    """Read the start URL. What is no URL is kept as text, and its task fails."""
    text = "" if value is None else str(value)
    if not fault_of(text):
        return seed_url(text)
    shown = printable(text.strip(), 200)
    return shown if fault_of(shown) else f"not a URL: {shown}"


def fault_of(url: str) -> str | None:
    try:
        seed_url(url)
    except ValueError as error:
        return str(error)
    return None


def _id(name: str, value: Any) -> str:
    if not (isinstance(value, str | int) and str(value).isprintable()):
        reject(name, value, "printable text or a whole number")
    return str(value)


def _scope(name: str, value: Any) -> Scope:
    try:
        return Scope(value.lower())
    except (AttributeError, ValueError):
        reject(name, value, f"one of {', '.join(scope.value for scope in Scope)}")


def _seconds(name: str, value: Any) -> float:
    return values.positive(name, value.total_seconds() if isinstance(value, timedelta) else value)


def _moment(name: str, value: Any) -> datetime:
    """Read a date or a time. One with no time zone is in local time, as Python has it."""
    try:
        if isinstance(value, str):
            return datetime.fromisoformat(value.replace("Z", "+00:00")).astimezone()
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return moment.astimezone()
    except (ValueError, OverflowError, OSError):
        pass
    return reject(name, value, "a date or datetime, or one written as in 2030-01-31T12:00")


def _extensions(name: str, value: Any) -> frozenset[str]:
    if value == SKIPPED_EXTENSIONS:  # All tasks share this one.
        return SKIPPED_EXTENSIONS
    names = value.split(",") if isinstance(value, str) else value
    listed: list[Any] = list(names) if isinstance(names, Iterable) else [None]
    if not all(isinstance(each, str) for each in listed):
        reject(name, value, 'a list such as ["jpg", "zip"]')
    return frozenset(each.strip(" .").lower() for each in listed) - {""}


def _meta(name: str, value: Any) -> dict[str, Any]:
    try:
        copy: dict[str, Any] = json.loads(json.dumps(value))
        if isinstance(copy, dict):
            return copy
    except (TypeError, ValueError):
        pass
    return reject(name, value, "a dict that JSON can hold")


def _optional(parser: values.Parser) -> values.Parser:
    return lambda name, value: None if value is None else parser(name, value)


PARSERS: dict[str, values.Parser] = {
    "url": _url,
    "id": _id,
    "depth": _optional(values.whole(0)),
    "scope": _scope,
    "max_pages": _optional(values.whole(1)),
    "expires_after": _optional(_seconds),
    "max_page_size": _optional(values.whole(1)),
    "max_download_time": _optional(_seconds),
    "head_only": values.boolean,
    "obey_robots": _optional(values.boolean),
    "skip_extensions": _extensions,
    "content_seen": values.boolean,
    "keep_links": values.boolean,
    "check_resources": values.boolean,
    "check_external": values.boolean,
    "check_fragments": values.boolean,
    "use_cache": values.boolean,
    "refetch_before": _optional(_moment),
    "keep_source": _optional(values.boolean),
    "meta": _meta,
}


def as_json(value: Any) -> Any:
    """Return an option's value as JSON data that its parser takes."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, frozenset):
        return sorted(value)
    return value.value if isinstance(value, Scope) else value
