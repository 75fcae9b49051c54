"""Reads what a response's headers ask of the crawler. Garbled values are ignored."""

import re
import time

from scrapy.extensions.httpcache import rfc1123_to_epoch
from scrapy.http import Response

from ...core.lease import Quota

_NUMBER = r"[0-9]{1,16}(?:\.[0-9]+)?"
#: A parameter of the RateLimit header, in the words of the IETF's older and newer drafts.
_PARAMETER = re.compile(rf"(?:^|[;,])\s*(remaining|reset|r|t)=({_NUMBER})\s*(?=[;,]|$)")
_SHORT = {"remaining": "r", "reset": "t"}
_PREFIXES = "Ratelimit-", "X-Ratelimit-", "X-Rate-Limit-"
#: As Scrapy spells them.
_QUOTA_HEADERS = {b"Ratelimit", *(f"{prefix}Remaining".encode() for prefix in _PREFIXES)}
#: A greater reset is a moment, in seconds or milliseconds since 1970.
_EPOCH = 1e9
LONGEST_RESET = 86400.0


def retry_after(response: Response) -> float | None:
    """The seconds asked for."""
    text = _text(response, "Retry-After")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), 1e12)
    until = rfc1123_to_epoch(text)
    return None if until is None else max(0.0, until - _time_sent(response))


def quota(response: Response) -> Quota | None:
    """Of several quotas, the one that runs out first."""
    if _QUOTA_HEADERS.isdisjoint(response.headers.keys()) or _text(response, "Age").strip("0"):
        return None  # A cached response tells of someone else's quota.
    stated = [
        (_text(response, f"{p}Remaining"), _text(response, f"{p}Reset-After", f"{p}Reset"))
        for p in _PREFIXES
    ]
    field = b",".join(response.headers.getlist("RateLimit")).decode("latin-1")
    for item in field.split(",") if ";" in field else [field]:
        values = {_SHORT.get(name, name): value for name, value in _PARAMETER.findall(item)}
        stated.append((values.get("r", ""), values.get("t", "")))
    quotas = [
        Quota(int(float(remaining)), wait)
        for remaining, reset in stated
        if re.fullmatch(_NUMBER, remaining) and (wait := _wait(response, reset))
    ]
    return min(quotas, key=lambda each: (each.remaining, -each.reset_in), default=None)


def _wait(response: Response, reset: str) -> float | None:
    value = float(reset) if re.fullmatch(_NUMBER, reset) else rfc1123_to_epoch(reset)
    if value is None:
        return None
    if value >= _EPOCH:
        value = (value / 1000 if value >= 1000 * _EPOCH else value) - _time_sent(response)
    if not 0 <= value <= LONGEST_RESET:
        return None
    # Some servers round down. A whole second more would halve the pace of a quota for each second.
    return value + (0.1 if value == 1 or value % 1 else 1.0)


def _time_sent(response: Response) -> float:
    """By the server's own clock, if it gives it, since ours may differ."""
    return rfc1123_to_epoch(response.headers.get(b"Date")) or time.time()


def _text(response: Response, *names: str) -> str:
    values = (response.headers.get(name) for name in names)
    return next(filter(None, values), b"").decode("latin-1").strip()
