"""Tells the frontier how a download went, and has the request retried as the frontier decides."""

from collections.abc import Awaitable
from dataclasses import dataclass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...common.logs import get_logger
from ...exceptions import Challenged, LoggedOut
from ...frontier.frontier import Frontier
from ...frontier.lease import Attempts, FetchResult, Purpose, RetryDecision
from ...frontier.outcomes import Ending, Outcome
from ..compat.internals import Internals
from ..config.settings import Config
from .checks import Checker
from .classify import Classifier
from .download import Download
from .retries import Retries
from .sessions import Sessions

logger = get_logger(__name__)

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
    _checker: Checker
    _sessions: Sessions

    def fetched(
        self, download: Download, result: Response | Exception
    ) -> Sequel | Awaitable[Sequel]:
        """Takes the raw outcome, before any other middleware has seen it."""
        request, lease, internals = download.request, download.lease, self._internals
        if isinstance(result, Response):
            response: Response | None = result
            outcome = self._classifier.response(request, result, lease, self._frontier.clock())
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
        if (
            response is not None
            and _is_redirect(response)
            and self._is_declared(download, response)
        ):
            return self._judge(
                download, self._classifier.refusal(response), response, declared=True
            )
        if outcome.is_good:
            self._checker.note_client(request, lease, has_worked=True)
        if outcome.rule is None and not outcome.may_be_ban:
            self._frontier.fetched(lease, outcome, Attempts())
            return response
        return self._judge(download, outcome, response)

    def left_chain(
        self, download: Download, result: Response | Request
    ) -> Response | Request | Awaitable[Sequel]:
        """Only now has a response's body been unpacked."""
        lease = download.lease
        if not isinstance(result, Response) or lease.decision is not None or lease.is_held:
            return result
        if not (lease.exempt or _is_redirect(result)):
            declared = self._is_declared(download, result)
            if declared:
                refusal: FetchResult | None = self._classifier.refusal(result)
            else:
                refusal = self._classifier.challenge_in_body(result, lease)
            if refusal is not None and _is_from_http_cache(download):
                return self._past_the_cache(download)
            if refusal is not None:
                return self._judge(download, refusal, result, declared=declared, is_late=True)
        if self._sessions.covers(lease):
            if self._sessions.is_logged_out(lease, download.request, result):
                return self._bounce(download)
            if download.fetch is not None and result.status < 300:
                self._sessions.accepted(lease)
        return result

    def refuse(self, download: Download, response: Response) -> Request | None:
        """A callback has declared the response a refusal. Return its retry, if it gets one."""
        if _is_from_http_cache(download):
            return self._past_the_cache(download)
        # No callback sees a check, so there is no inquiry: this is a ban at once.
        ban = self._classifier.refusal(response)._replace(may_be_ban=False)
        self._frontier.fetched(download.lease, ban, self._retries.attempts(download.request))
        return self._retry(download, response, is_late=True)

    def _bounce(self, download: Download) -> Request:
        """Return the request that fetches the page again, after a login."""
        request, lease = download.request, download.lease
        if _is_from_http_cache(download):
            return self._past_the_cache(download)
        earlier = lease.record.failures.count(LOGGED_OUT)
        if self._sessions.bounced(lease, earlier) and earlier + 1 >= MOST_BOUNCES:
            lease.refusal = Ending(Outcome.GIVEN_UP, f"it was logged out {earlier + 1} times")
            raise LoggedOut(lease.origin, lease.refusal.detail)
        lease.decision = RetryDecision(LOGGED_OUT, retry=True, free=True)
        self._retries.steer(request, lease.decision)
        return request.replace(dont_filter=True, meta=request.meta | {"dont_cache": True})

    def _past_the_cache(self, download: Download) -> Request:
        """A response from the HTTP cache says nothing of how the site is today."""
        download.is_withdrawn, request = True, download.request
        return request.replace(dont_filter=True, meta=request.meta | {"dont_cache": True})

    async def _judge(
        self,
        download: Download,
        outcome: FetchResult,
        response: Response | None,
        *,
        declared: bool = False,
        is_late: bool = False,
    ) -> Sequel:
        """For what may be a failure. ``is_late``: it has passed the other middlewares."""
        request, lease = download.request, download.lease
        self._checker.note_client(request, lease, has_worked=False)
        self._frontier.fetched(lease, outcome, self._retries.attempts(request))
        if lease.is_held:
            with self._internals.stepping_aside(request):
                await self._checker.verdict(lease)
        if lease.is_held and lease.is_queued and self._frontier.store.durable:
            download.is_withdrawn = True  # The crawl closes, and the next run finds out.
            return request.replace(dont_filter=True)
        if (retry := self._retry(download, response, is_late=is_late)) is not None:
            return retry
        if response is not None and response.status < 400 and not declared:
            lease.refusal = Ending(Outcome.GIVEN_UP, outcome.detail)
            raise Challenged(lease.origin, outcome.detail)
        return response

    def _retry(
        self, download: Download, response: Response | None, *, is_late: bool
    ) -> Request | None:
        """Act on the lease's decision. Return a retry if RetryMiddleware will make none."""
        request, lease, decision = download.request, download.lease, download.lease.decision
        if decision is None:
            return None
        if lease.purpose is not Purpose.CHECK:
            kind = decision.kind if lease.purpose is Purpose.PAGE or decision.serious else "robots"
            self._crawler.stats.inc_value(f"visitstate/failures/{kind}")
        self._retries.steer(request, decision)
        if response is None or not decision.retry:
            return None
        if not (is_late or self._classifier.is_ours_to_retry(response, decision.kind)):
            return None
        retry = self._retries.retry_anyway(request, decision.kind)
        if retry is not None and is_late:
            retry.meta["dont_cache"] = True  # The HTTP cache may have kept the refusal.
        return retry

    def _is_declared(self, download: Download, response: Response) -> bool:
        is_refusal = self._config.is_refusal
        if is_refusal is None or download.lease.purpose not in (Purpose.PAGE, Purpose.CHECK):
            return False
        try:
            response.request = response.request or download.request
            return bool(is_refusal(response))
        except Exception:
            logger.exception("VISITSTATE_IS_REFUSAL failed on %s, which goes on", response)
            return False


def _is_from_http_cache(download: Download) -> bool:
    return download.fetch is None and not download.request.meta.get("dont_cache")


def _is_redirect(response: Response) -> bool:
    return 300 <= response.status < 400
