"""Tells a ban from pages that are simply forbidden, by asking again for a page that has worked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from ...core.hosts.visit_state import VisitState
from ...core.lease import FetchResult, Lease, Purpose
from ..compat.internals import Internals
from ..loop import EventLoopDriver, Timer, answer_of, in_background

#: A site is checked when so many responses are in doubt, if it has not been for another reason.
MOST_SUSPECTS = 5
#: How often a check is tried that fails in a way that says nothing about a ban.
TRIES = 3
#: What the check takes from the refused request's meta, so as to come from the same client.
_IDENTITY = "cookiejar", "dont_merge_cookies", "bindaddress", "download_slot", "playwright"

_Verdict = Callable[[bool | None], None]


@dataclass(eq=False)
class _Doubts:
    """The responses of one visit state that are in doubt."""

    timer: Timer
    #: When each came, its request, and what takes the answer to "is it a ban?".
    suspects: list[tuple[float, Request, _Verdict]] = field(default_factory=list)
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
        self._doubts: dict[VisitState, _Doubts] = {}
        self._is_closing = False
        internals.closing.add(self._on_closing)

    def suspects(self, lease: Lease, outcome: FetchResult) -> bool:
        visit = lease.visit
        if not (outcome.may_be_ban and (outcome.responded or visit.health.broken)):
            return False
        # Through a proxy, it would be the proxy that is banned.
        return lease.is_queued and lease.route is None and bool(visit.last_good)

    async def is_ban(self, request: Request, lease: Lease) -> bool | None:
        """None if the crawl closes first."""
        visit, now = lease.visit, self._frontier.clock()
        if self._is_closing:
            return None
        if visit.health.banned and now < visit.health.not_before:
            return True
        return await answer_of(partial(self._hold, visit, now, request))

    def accepted(self, lease: Lease) -> None:
        if lease.visit in self._doubts:
            self._release(lease.visit, lease.started, is_ban=False)

    def _hold(self, visit: VisitState, now: float, request: Request, then: _Verdict) -> None:
        if visit not in self._doubts:
            timer = Timer(self._frontier.clock, partial(self._start_check, visit))
            self._doubts[visit] = _Doubts(timer)
        self._doubts[visit].suspects.append((now, request, then))
        self._plan(visit)

    def _plan(self, visit: VisitState) -> None:
        doubts, host = self._doubts[visit], visit.host
        has_more = visit.fetching or visit.reserved or any(map(len, visit.queues.values()))
        if len(doubts.suspects) >= MOST_SUSPECTS or visit.health.broken or not has_more:
            self._start_check(visit)
        else:
            doubts.timer.set(
                self._frontier.clock() + 1 + 2 * max(host.interval, host.pace.interval)
            )

    def _start_check(self, visit: VisitState) -> None:
        if not (doubts := self._doubts[visit]).is_checking:
            doubts.is_checking = True
            in_background(self._check(visit, doubts, doubts.suspects[-1][1]))

    async def _check(self, visit: VisitState, doubts: _Doubts, refused: Request) -> None:
        is_ban, until = False, self._frontier.clock()
        try:
            for _ in range(TRIES):
                if self._doubts.get(visit) is not doubts:
                    return
                self._stats.inc_value("visitstate/ban_checks")
                lease = await self._fetch(_request_for(visit.last_good, refused), Purpose.BAN_CHECK)
                until = max(until, lease.started)
                if lease.decision is None or (is_ban := lease.decision.kind == "banned"):
                    break
        finally:
            doubts.is_checking = False
            if self._doubts.get(visit) is doubts:
                self._release(visit, self._frontier.clock() if is_ban else until, is_ban=is_ban)
        if visit in self._doubts:
            self._plan(visit)

    def _release(self, visit: VisitState, until: float, *, is_ban: bool | None) -> None:
        doubts = self._doubts[visit]
        released = [then for came, _, then in doubts.suspects if came <= until]
        del doubts.suspects[: len(released)]
        if not doubts.suspects:
            self._doubts.pop(visit).timer.stop()
        for then in released:
            then(is_ban)

    def _on_closing(self) -> None:
        self._is_closing = True
        for visit in list(self._doubts):
            self._release(visit, self._frontier.clock(), is_ban=None)


def _request_for(url: str, refused: Request) -> Request:
    meta = {key: refused.meta[key] for key in _IDENTITY if key in refused.meta}
    meta |= dict.fromkeys(("dont_cache", "dont_retry", "dont_redirect", "allow_offsite"), True)
    headers = {
        name: values
        for name, values in refused.headers.items()
        if not name.startswith((b"Content-", b"If-", b"Range"))
    }
    return Request(url, NO_CALLBACK, headers=headers, meta=meta)
