"""Tells a ban from pages that are simply forbidden, by asking again for a page that has worked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers
from scrapy.http.request import NO_CALLBACK

from ...core.containers import RecentCache
from ...core.failures.suspicion import is_held_for_ban, is_page_to_check, time_for_evidence
from ...core.lease import Lease, Purpose
from ..compat.internals import Internals
from ..loop import EventLoopDriver, Timer, answer_of, in_background

#: A site is checked when so many responses are in doubt, if it has not been for another reason.
MOST_SUSPECTS = 5
#: How often a check is tried that fails in a way that says nothing about a ban.
TRIES = 3
#: What the check takes from a request's meta, so as to come from the same client.
_IDENTITY = {"cookiejar", "dont_merge_cookies", "bindaddress", "download_slot", "playwright"}
#: The origins for which the last request that worked is remembered.
_REMEMBERED = 2000

_Verdict = Callable[[bool | None], None]


class _Client(NamedTuple):
    """A URL, and who asks for it. Another account may be refused where this one is not."""

    url: str
    headers: Headers
    meta: dict[str, Any]

    @classmethod
    def of(cls, url: str, request: Request) -> "_Client":
        meta = request.meta
        return cls(url, request.headers, {key: meta[key] for key in meta.keys() & _IDENTITY})


class _Suspect(NamedTuple):
    came: float
    request: Request
    lease: Lease
    #: Takes the answer to "is it a ban?".
    then: _Verdict


@dataclass(eq=False)
class _Doubts:
    """The responses of one visit state that are in doubt."""

    timer: Timer
    #: A page that has worked, in this run or in an earlier one.
    page: str
    suspects: list[_Suspect] = field(default_factory=list)
    is_checking: bool = False


class BanChecker:
    """A response in doubt is held back. Any later page that works clears it, with no check."""

    def __init__(
        self,
        crawler: Crawler,
        driver: EventLoopDriver,
        internals: Internals,
        fetch: Callable[[Request, Purpose], Awaitable[Lease]],
    ) -> None:
        self._stats = crawler.stats
        self._frontier = driver.frontier
        self._fetch = fetch
        self._doubts: dict[str, _Doubts] = {}
        self._is_closing = False
        self._worked = RecentCache[str, _Client](_REMEMBERED)
        internals.closing.add(self._on_closing)

    async def is_ban(self, request: Request, lease: Lease, page: str) -> bool | None:
        """None if the crawl closes first."""
        if self._is_closing:
            return None
        if is_held_for_ban(lease, self._frontier.clock()):
            return True
        return await answer_of(partial(self._hold, request, lease, page))

    def accepted(self, request: Request, lease: Lease) -> None:
        if is_page_to_check(lease):
            self._worked.put(lease.origin, _Client.of(request.url, request))
        if lease.origin in self._doubts:
            self._release(lease.origin, lease.started, is_ban=False)

    def _hold(self, request: Request, lease: Lease, page: str, then: _Verdict) -> None:
        origin, clock = lease.origin, self._frontier.clock
        if origin not in self._doubts:
            self._doubts[origin] = _Doubts(Timer(clock, partial(self._start_check, origin)), page)
        self._doubts[origin].suspects.append(_Suspect(clock(), request, lease, then))
        self._plan(origin)

    def _plan(self, origin: str) -> None:
        doubts = self._doubts[origin]
        wait = time_for_evidence(doubts.suspects[-1].lease)
        if len(doubts.suspects) >= MOST_SUSPECTS or not wait:
            self._start_check(origin)
        else:
            doubts.timer.set(self._frontier.clock() + wait)

    def _start_check(self, origin: str) -> None:
        if not (doubts := self._doubts[origin]).is_checking:
            doubts.is_checking = True
            in_background(self._check(origin, doubts, doubts.suspects[-1].request))

    async def _check(self, origin: str, doubts: _Doubts, refused: Request) -> None:
        is_ban, until = False, self._frontier.clock()
        client = self._worked.get(origin) or _Client.of(doubts.page, refused)
        try:
            for _ in range(TRIES):
                if self._doubts.get(origin) is not doubts:
                    return
                self._stats.inc_value("visitstate/ban_checks")
                lease = await self._fetch(_request_for(client), Purpose.BAN_CHECK)
                until = max(until, lease.started)
                if lease.decision is None or (is_ban := lease.decision.kind == "banned"):
                    break
        finally:
            doubts.is_checking = False
            if self._doubts.get(origin) is doubts:
                self._release(origin, self._frontier.clock() if is_ban else until, is_ban=is_ban)
        if origin in self._doubts:
            self._plan(origin)

    def _release(self, origin: str, until: float, *, is_ban: bool | None) -> None:
        doubts = self._doubts[origin]
        released = [each.then for each in doubts.suspects if each.came <= until]
        del doubts.suspects[: len(released)]
        if not doubts.suspects:
            self._doubts.pop(origin).timer.stop()
        for then in released:
            then(is_ban)

    def _on_closing(self) -> None:
        self._is_closing = True
        for origin in list(self._doubts):
            self._release(origin, self._frontier.clock(), is_ban=None)


def _request_for(client: _Client) -> Request:
    flags = dict.fromkeys(("dont_cache", "dont_retry", "dont_redirect", "allow_offsite"), True)
    headers = {
        name: values
        for name, values in client.headers.items()
        if not name.startswith((b"Content-", b"If-", b"Range"))
    }
    return Request(client.url, NO_CALLBACK, headers=headers, meta=client.meta | flags)
