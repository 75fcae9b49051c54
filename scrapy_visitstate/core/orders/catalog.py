"""Orders from outside a crawl, as plain data, and what carries them out."""

from __future__ import annotations

import fnmatch
import re
from typing import Any, NamedTuple

from ..origins import Target, parse_target
from .executor import Match, OrderExecutor

OrderResult = dict[str, Any]

_REASONS = {"freeze": "frozen by order", "purge": "purged by order"}
_HOST_ORDERS = ("freeze", "unfreeze", "snooze", "wake", "purge", "revive", "activate", "deactivate")


class Order(NamedTuple):
    """One that a crash cuts short is begun again, so doing it twice must be like doing it once."""

    name: str
    #: A host name or an origin. Empty is all hosts.
    host: str = ""
    #: When a snooze ends, a regular expression to delete by, a fingerprint in hexadecimal, or
    #: the limits to set.
    argument: Any = None

    @property
    def scope(self) -> Target | None:
        return parse_target(self.host) if self.host else None


def url_pattern(glob: str) -> str:
    """A regular expression for whole URLs. Only ``*`` is special: URLs have ``?`` and ``[``."""
    return r"\A" + fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", glob))


def url_match(pattern: str) -> Match:
    search = re.compile(pattern).search
    return lambda record: search(record.url) is not None


async def carry_out(order: Order, desk: OrderExecutor, now: float) -> OrderResult:
    try:
        return await _carry_out(order, desk, now)
    except (ValueError, re.error) as error:
        return {"error": str(error)}


async def _carry_out(order: Order, desk: OrderExecutor, now: float) -> OrderResult:
    name, host, argument = order
    if name == "delete":
        return {"deleted": await desk.remove(order.scope, url_match(argument))}
    if name == "forget":
        return {"forgotten": await desk.forget(bytes.fromhex(argument))}
    if name == "set_limits":
        await desk.set_limits(parse_target(host), **argument)
        return {}
    if name not in _HOST_ORDERS:
        raise ValueError(f"The crawl's scrapy-visitstate does not know the order {name!r}.")
    argument = argument - now if name == "snooze" else _REASONS.get(name)
    await desk.order(name, parse_target(host), argument)
    return {}
