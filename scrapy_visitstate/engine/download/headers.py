"""Reads what a response's headers ask of the crawler. Garbled values are ignored."""

import re
import time
from datetime import datetime
from typing import NamedTuple

from scrapy.extensions.httpcache import rfc1123_to_epoch
from scrapy.http import Response

from ...common.containers import RecentCache
from ...frontier.lease import Quota

_NUMBER = r"[0-9]{1,16}(?:\.[0-9]+)?"
#: A parameter of the RateLimit header, in the words of the IETF's older and newer drafts.
_PARAMETER = re.compile(rf"(?:^|[;,])\s*(remaining|reset|r|t)=({_NUMBER})\s*(?=[;,]|$)")
_SHORT = {"remaining": "r", "reset": "t"}
_PREFIXES = "Ratelimit-", "X-Ratelimit-", "X-Rate-Limit-"
#: As Scrapy spells them.
_QUOTA_HEADERS = {b"Ratelimit", *(f"{prefix}Remaining".encode() for prefix in _PREFIXES)}
#: No standard says whether this one counts seconds or milliseconds.
_AMBIGUOUS = "X-Ratelimit-"
_ISO_FORMATS = "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S.%f%z"
#: A greater reset is a moment, in seconds or milliseconds since 1970.
_EPOCH = 1e9
LONGEST_RESET = 32 * 86400.0
#: Until its unit is known, a reset of up to so many is taken for seconds, as that costs little.
_SURELY_SECONDS = 60
#: Between two readings that are so many seconds apart, a count of milliseconds must have fallen.
_APART = 0.005


def retry_after(response: Response) -> float | None:
    """The seconds that the Retry-After header asks for, if there is one."""
    text = _text(response, "Retry-After")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), 1e9)
    until = _moment(text)
    return None if until is None else max(0.0, until - _time_sent(response))


def is_from_cache(response: Response) -> bool:
    """Whether a cache in front of the site has answered."""
    is_hit = "HIT" in _text(response, "Cf-Cache-Status", "X-Cache").upper()
    return is_hit or bool(_text(response, "Age").strip("0"))


def has_no_quota_left(response: Response) -> bool:
    """Whether a quota is used up, even if the response does not say until when."""
    return _text(response, *(f"{prefix}Remaining" for prefix in _PREFIXES)) == "0"


class _Countdown(NamedTuple):
    value: int
    #: The server read its clock between these times.
    asked: float
    answered: float


class Quotas:
    """Reads quotas, and learns from how a host's reset counts down which unit it is in."""

    def __init__(self) -> None:
        self._earlier = RecentCache[str, _Countdown](2000)
        self._units = RecentCache[str, float](10_000)

    def read(self, response: Response, host: str, asked: float, now: float) -> Quota | None:
        """Return the quota that the response states. Of several, it is the first to run out."""
        if _QUOTA_HEADERS.isdisjoint(response.headers.keys()) or is_from_cache(response):
            return None  # A cached response tells of someone else's quota.
        stated = []
        for prefix in _PREFIXES:
            after = _text(response, f"{prefix}Reset-After")
            reset = after or _text(response, f"{prefix}Reset")
            if prefix == _AMBIGUOUS and not after and re.fullmatch("[0-9]{1,9}", reset):
                countdown = _Countdown(int(reset), asked, now)
                unit = self._unit(host, countdown, is_refused=response.status >= 400)
                reset = f"{int(reset) * unit:f}"
            stated.append((_text(response, f"{prefix}Remaining"), reset))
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

    def _unit(self, host: str, new: _Countdown, *, is_refused: bool) -> float:
        """Guess the seconds in one unit of the host's reset.

        A wrong guess of milliseconds costs one refusal, and one of seconds may cost hours.
        """
        if (old := self._earlier.get(host)) is not None:
            least = new.asked - old.answered
            most = new.answered - old.asked
            drop = old.value - new.value
            may_be_over = old.value <= 1000 * most
            if most + 2 < drop and 1000 * least - 2 <= drop <= 1000 * most + 2:
                self._units.put(host, 0.001)
            elif least > _APART and 0 <= drop <= most + 2 and (is_refused or not may_be_over):
                self._units.put(host, 1.0)
        if old is None or new.asked - old.answered > _APART:
            self._earlier.put(host, new)
        return self._units.get(host) or (1.0 if new.value <= _SURELY_SECONDS else 0.001)


def _wait(response: Response, reset: str) -> float | None:
    value = float(reset) if re.fullmatch(_NUMBER, reset) else _moment(reset)
    if value is None:
        return None
    if value >= _EPOCH:
        value = (value / 1000 if value >= 1000 * _EPOCH else value) - _time_sent(response)
    if not 0 <= value <= LONGEST_RESET:
        return None
    # Some servers round down. A whole second more would halve the pace of a quota for each second.
    return value + (0.1 if value == 1 or value % 1 else 1.0)


def _moment(text: str) -> float | None:
    """An HTTP date or an ISO 8601 time, in seconds since 1970."""
    for layout in _ISO_FORMATS:
        try:
            return datetime.strptime(text, layout).timestamp()  # noqa: DTZ007
        except ValueError:
            continue
    return rfc1123_to_epoch(text)


def _time_sent(response: Response) -> float:
    """When the response was sent: by the server's clock if it gives that, as ours may differ."""
    return rfc1123_to_epoch(response.headers.get(b"Date")) or time.time()


def _text(response: Response, *names: str) -> str:
    values = (response.headers.get(name) for name in names)
    return next(filter(None, values), b"").decode("latin-1").strip()
