"""Tells the frontier how a download went, and has the request retried as the frontier decides."""

import logging
from collections.abc import Awaitable
from dataclasses import dataclass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.failures.suspicion import is_banned, page_to_check
from ...core.frontier import Frontier
from ...core.lease import Attempts, FetchResult, Purpose, RetryDecision
from ...core.records import Ending, Fate
from ...exceptions import LoggedOut
from ..compat.internals import Internals
from ..config.settings import Config
from .bans import BanChecker
from .classify import Classifier
from .retries import Retries
from .sessions import Sessions
from .state import Download

logger = logging.getLogger(__name__)

LOGGED_OUT = "logged_out"
#: A page that is logged out so often, though others are not, is given up.
MOST_BOUNCES = 3
#: What the middleware passes on. None lets an exception go its way.
Sequel = Response | Request | None


@dataclass(eq=False, repr=False)
class Outcomes:
    _crawler: Crawler
    _config: Config
    _frontier: Frontier
    _internals: Internals
    _classifier: Classifier
    _retries: Retries
    _bans: BanChecker
    _sessions: Sessions

    def fetched(
        self, download: Download, result: Response | Exception
    ) -> Sequel | Awaitable[Sequel]:
        """Takes the raw outcome, before any other middleware has seen it."""
        request, lease, internals = download.request, download.lease, self._internals
        if isinstance(result, Response):
            response: Response | None = result
            outcome = self._classifier.response(request, result, proxied=lease.route is not None)
            if self._config.keepalive_time and internals.has_closed_connection(request, result):
                outcome = outcome._replace(connection_closed=True)
        else:
            response = None
            outcome = self._classifier.exception(result, proxied=lease.route is not None)
        self._frontier.adapt(lease, *internals.slot_limits(request.meta.get("download_slot")))
        if response is not None and response.status >= 300 and self._sessions.covers(lease):
            if b"Content-Encoding" in response.headers and not _is_redirect(response):
                outcome = outcome._replace(may_be_ban=False)  # It is judged once it is unpacked.
            elif self._sessions.is_logged_out(lease, request, response):
                self._frontier.fetched(lease, FetchResult(responded=True), Attempts())
                return self._bounce(download)
        if self._config.detect_bans and (page := page_to_check(lease, outcome)):
            return self._judge_later(download, outcome, response, page)
        self._judge(download, outcome)
        if outcome.is_good:
            self._bans.accepted(request, lease)
        if response is not None and _is_redirect(response):  # Before it is followed.
            return self._unless_refusal(download, response)
        return response

    def left_chain(self, download: Download, result: Response | Request) -> Response | Request:
        """Only now has a response's body been unpacked."""
        lease = download.lease
        if isinstance(result, Response) and lease.decision is None and self._sessions.covers(lease):
            if self._sessions.is_logged_out(lease, download.request, result):
                return self._bounce(download)
            if download.fetch is not None and result.status < 300:
                self._sessions.accepted(lease)
        if isinstance(result, Response) and not _is_redirect(result):
            return self._unless_refusal(download, result)
        return result

    def refuse(self, download: Download, response: Response) -> Request | None:
        """The user has declared the response a refusal. Return its retry, if it gets one."""
        if download.fetch is None and not download.request.meta.get("dont_cache"):
            return self._past_the_cache(download)
        if retry := self._judge(download, self._classifier.declared_refusal(response)):
            retry.meta["dont_cache"] = True  # The HTTP cache may have kept the refusal.
        return retry

    def _bounce(self, download: Download) -> Request:
        """Return the request that fetches the page again, after a login."""
        request, lease = download.request, download.lease
        if download.fetch is None and not request.meta.get("dont_cache"):
            return self._past_the_cache(download)
        earlier = lease.record.failures.count(LOGGED_OUT)
        if self._sessions.bounced(lease, earlier) and earlier + 1 >= MOST_BOUNCES:
            lease.refusal = Fate(Ending.GIVEN_UP, f"it was logged out {earlier + 1} times")
            raise LoggedOut(lease.origin, lease.refusal.detail)
        lease.decision = RetryDecision(LOGGED_OUT, retry=True, free=True)
        self._retries.steer(request, lease.decision)
        return request.replace(dont_filter=True, meta=request.meta | {"dont_cache": True})

    def _past_the_cache(self, download: Download) -> Request:
        """A response from the HTTP cache says nothing of how the site is today."""
        download.is_withdrawn, request = True, download.request
        return request.replace(dont_filter=True, meta=request.meta | {"dont_cache": True})

    def _judge(self, download: Download, outcome: FetchResult) -> Request | None:
        """Return a retry for a page that a ban has refused, as RetryMiddleware makes none."""
        request, lease = download.request, download.lease
        decision = self._frontier.fetched(lease, outcome, self._retries.attempts(request))
        if decision is None:
            return None
        if lease.purpose is not Purpose.BAN_CHECK:
            kind = decision.kind if lease.purpose is Purpose.PAGE or decision.serious else "robots"
            self._crawler.stats.inc_value(f"visitstate/failures/{kind}")
        self._retries.steer(request, decision)
        if decision.kind == "banned" and decision.retry:
            return self._retries.retry_anyway(request, decision.kind)
        return None

    async def _judge_later(
        self, download: Download, outcome: FetchResult, response: Response | None, page: str
    ) -> Sequel:
        self._frontier.refund(download.lease)
        was_banned = is_banned(download.lease)
        with self._internals.stepping_aside(download.request):
            is_ban = await self._bans.is_ban(download.request, download.lease, page)
        # The ban may have ended between this response and the check.
        has_ended = was_banned and self._retries.attempts(download.request).bound is None
        if self._frontier.store.durable if is_ban is None else (has_ended and not is_ban):
            download.is_withdrawn = True
            return download.request.replace(dont_filter=True)
        outcome = self._classifier.as_ban(outcome) if is_ban else outcome
        return self._judge(download, outcome) or response

    def _unless_refusal(self, download: Download, response: Response) -> Response | Request:
        lease, is_refusal = download.lease, self._config.is_refusal
        is_page = lease.purpose in (Purpose.PAGE, Purpose.BAN_CHECK) and not lease.exempt
        if is_refusal is None or lease.decision is not None or not is_page:
            return response
        try:
            response.request = response.request or download.request
            is_declared = is_refusal(response)
        except Exception:
            logger.exception("VISITSTATE_IS_REFUSAL failed on %s, which goes on", response)
            return response
        return (self.refuse(download, response) if is_declared else None) or response


def _is_redirect(response: Response) -> bool:
    return 300 <= response.status < 400
