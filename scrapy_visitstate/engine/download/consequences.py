"""Acts on a response's verdict: tells the frontier, and has the request retried if it says so."""

from collections.abc import Awaitable
from dataclasses import dataclass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...exceptions import Challenged, LoggedOut
from ...frontier.frontier import Frontier
from ...frontier.lease import Attempts, Purpose, RetryDecision
from ...frontier.outcomes import Ending, Outcome
from ..compat.internals import Internals
from ..config.settings import Config
from .checks import Checker
from .classify import Classifier
from .download import ANSWERED, Download, Verdict
from .judge import Judge, is_read_on_arrival
from .processors import Chain, Processor
from .retries import Retries

#: Among a record's failures, it stands for a fetch that was logged out.
LOGGED_OUT = "logged_out"
#: What the middleware passes on. None lets an exception go its way.
Sequel = Response | Request | None

_ANSWERS = Verdict.PAGE, Verdict.UNCHANGED, Verdict.REDIRECT, Verdict.NOT_MODIFIED


@dataclass(eq=False, repr=False)
class Consequences:
    _crawler: Crawler
    _config: Config
    _frontier: Frontier
    _internals: Internals
    _classifier: Classifier
    _judge: Judge
    _retries: Retries
    _checker: Checker
    _chain: Chain

    def arrived(
        self, download: Download, answer: Response | Exception
    ) -> Sequel | Awaitable[Sequel]:
        """Take what came from the network, before any other middleware has seen it.

        The classifier reads the status and headers into a ``FetchResult``, which has a rule only if
        they show a failure. The judge gives the verdict, and the frontier gets the result.
        """
        request, lease = download.request, download.lease
        self._frontier.adapt(lease, *self._internals.slot_limits(request.meta.get("download_slot")))
        if not isinstance(answer, Response):
            return self._raised(download, answer)

        result = self._classifier.response(request, answer, lease, self._frontier.clock())
        if self._config.keepalive_time and self._internals.has_closed_connection(request, answer):
            result = result._replace(connection_closed=True)
        download.result = result
        if can_read := is_read_on_arrival(answer):
            download.judged_page = answer
        download.verdict = self._judge.verdict(download, answer, can_read=can_read)

        if download.verdict is Verdict.LOGGED_OUT:
            self._frontier.fetched(lease, ANSWERED, Attempts())
            return self._looks_logged_out(download, answer, is_late=False)
        if download.verdict not in _ANSWERS:
            return self._failed(download, answer, is_late=False)
        if result.is_good:
            self._checker.note_client(request, lease, has_worked=True)
        if result.may_be_ban:  # That is decided once its page can be read.
            result = result._replace(may_be_ban=False)
        self._frontier.fetched(lease, result, Attempts())
        return answer

    def unpacked(self, download: Download, response: Response) -> Sequel | Awaitable[Sequel]:
        """Take a response that has passed all the middlewares, or that one of them has made."""
        lease = download.lease
        if lease.decision is not None or lease.is_held or response is download.judged_page:
            return response
        download.verdict = self._judge.verdict(download, response, can_read=True)

        if download.verdict in _ANSWERS:
            return response
        if _is_from_http_cache(download):
            return self._past_the_cache(download)
        if download.verdict is Verdict.LOGGED_OUT:
            return self._looks_logged_out(download, response, is_late=True)
        return self._failed(download, response, is_late=True)

    def declared_by_callback(self, download: Download, response: Response) -> Request | None:
        """A callback has declared the response a refusal. Return its retry, if it gets one."""
        download.verdict = Verdict.DECLARED_REFUSAL
        if _is_from_http_cache(download):
            return self._past_the_cache(download)
        # No callback sees a check, so there is no inquiry: this is a ban at once.
        ban = self._classifier.refusal(response)._replace(may_be_ban=False)
        self._frontier.fetched(download.lease, ban, self._retries.attempts(download.request))
        return self._retry(download, response, is_late=True)

    def _raised(self, download: Download, error: Exception) -> Awaitable[Sequel] | None:
        lease = download.lease
        result = self._classifier.exception(error, proxied=lease.route is not None)
        if result.rule is None and not result.may_be_ban:
            self._frontier.fetched(lease, result, Attempts())
            return None
        download.result, download.verdict = result, Verdict.FAILURE
        return self._failed(download, None, is_late=False)

    async def _looks_logged_out(
        self, download: Download, response: Response, *, is_late: bool
    ) -> Sequel:
        if (check := self._chain.first(Processor.check_session, download, response)) is not None:
            with self._internals.stepping_aside(download.request):
                await check
            download.verdict = self._judge.verdict(download, response, can_read=True)
        if download.verdict is Verdict.LOGGED_OUT:
            return self._log_in_again(download)
        if download.verdict in _ANSWERS:
            return response
        return await self._failed(download, response, is_late=is_late)

    def _log_in_again(self, download: Download) -> Request:
        """Return the request that fetches the page again, after a login."""
        lease = download.lease
        if (ending := self._chain.first(Processor.logged_out, download)) is not None:
            lease.refusal = ending
            raise LoggedOut(lease.origin, ending.detail)
        lease.decision = RetryDecision(LOGGED_OUT, retry=True, free=True)
        self._retries.steer(download, lease.decision)
        return _uncached(download.request)

    def _past_the_cache(self, download: Download) -> Request:
        """Ask the site, since a response from the HTTP cache says nothing of how it is today."""
        download.is_withdrawn = True
        return _uncached(download.request)

    async def _failed(
        self, download: Download, response: Response | None, *, is_late: bool
    ) -> Sequel:
        """Have the frontier decide. ``is_late``: the response has passed the other middlewares."""
        request, lease = download.request, download.lease
        result, download.result = download.result, ANSWERED
        is_declared = download.verdict is Verdict.DECLARED_REFUSAL
        if response is not None and is_declared:
            result = self._classifier.refusal(response)

        self._checker.note_client(request, lease, has_worked=False)
        self._frontier.fetched(lease, result, self._retries.attempts(request))
        if lease.is_held:
            with self._internals.stepping_aside(request):
                await self._checker.wait_for_inquiry(lease)
        if lease.is_held and download.is_from_queue and self._frontier.store.durable:
            download.is_withdrawn = True  # The crawl closes, and the next run finds out.
            return request.replace(dont_filter=True)

        if (retry := self._retry(download, response, is_late=is_late)) is not None:
            return retry
        if response is not None and response.status < 400 and not is_declared:
            lease.refusal = Ending(Outcome.GIVEN_UP, result.detail)
            raise Challenged(lease.origin, result.detail)
        if response is not None and lease.decision is None and not lease.is_held:
            download.verdict = Verdict.PAGE  # It has proved to be the page's own answer.
        return response

    def _retry(
        self, download: Download, response: Response | None, *, is_late: bool
    ) -> Request | None:
        """Act on the lease's decision. Return a retry if RetryMiddleware will make none."""
        lease, decision = download.lease, download.lease.decision
        if decision is None:
            return None
        if lease.purpose is not Purpose.CHECK:
            kind = decision.kind if lease.purpose is Purpose.PAGE or decision.serious else "robots"
            self._crawler.stats.inc_value(f"visitstate/failures/{kind}")
        self._retries.steer(download, decision)
        if response is None or not decision.retry:
            return None
        if not (is_late or self._classifier.is_ours_to_retry(response, decision.kind)):
            return None
        retry = self._retries.retry_anyway(download.request, decision.kind)
        if retry is not None and is_late:
            retry.meta["dont_cache"] = True  # The HTTP cache may have kept the refusal.
        return retry


def _is_from_http_cache(download: Download) -> bool:
    return download.fetch is None and not download.request.meta.get("dont_cache")


def _uncached(request: Request) -> Request:
    return request.replace(dont_filter=True, meta=request.meta | {"dont_cache": True})
