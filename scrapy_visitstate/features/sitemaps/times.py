"""Reads the times that sitemaps and feeds give."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from functools import lru_cache

#: A day has ended in every time zone this long after it began in Greenwich.
_END_OF_DAY = timedelta(hours=36)
_W3C = re.compile(
    r"""
    (?P<year>\d{4}) (?:[-/](?P<month>\d\d?) (?:[-/](?P<day>\d\d?)
    (?:[T\s]\s* (?P<hour>[01]?\d|2[0-4])
        (?::(?P<minute>[0-5]\d) (?::(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?))? )?
    )? )? )?
    \s* (?:Z|UTC|GMT)? (?:(?P<sign>[+-]) (?P<zone_hours>\d\d?) :? (?P<zone_minutes>\d\d)?)?
    """,
    re.VERBOSE | re.IGNORECASE,
)


@lru_cache(maxsize=64)
def parse_time(text: str) -> float | None:
    """The latest moment that a W3C or an RFC 822 time can stand for. With no zone, it is UTC."""
    with suppress(ValueError, OverflowError):
        if found := _W3C.fullmatch(text):
            return _w3c_moment(found).timestamp()
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return None


def _w3c_moment(found: re.Match[str]) -> datetime:
    year, month = int(found["year"]), int(found["month"] or 12)
    day = datetime(
        year, month, int(found["day"] or monthrange(year, month)[1]), tzinfo=timezone.utc
    )
    if found["hour"] is None:
        return day + _END_OF_DAY
    seconds = float((found["second"] or "0").replace(",", "."))
    time = timedelta(hours=int(found["hour"]), minutes=int(found["minute"] or 0), seconds=seconds)
    zone = timedelta(hours=int(found["zone_hours"] or 0), minutes=int(found["zone_minutes"] or 0))
    return day + time + (zone if found["sign"] == "-" else -zone)
