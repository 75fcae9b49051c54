"""Says how a download has ended, and gives a refusal its exception."""

from scrapy.exceptions import IgnoreRequest

from ... import exceptions
from ...frontier.outcomes import FETCHED, SENT_BACK, Ending, Outcome
from ...frontier.records import Record
from .classify import describe
from .download import Download

_EXCEPTIONS: dict[Outcome, type[exceptions.RequestRefused]] = {
    Outcome.PURGED: exceptions.HostPurged,
    Outcome.FROZEN: exceptions.HostFrozen,
    Outcome.BLOCKED: exceptions.HostBlocked,
    Outcome.OVER_BUDGET: exceptions.BudgetExhausted,
    Outcome.FORBIDDEN: exceptions.ForbiddenByRobots,
    Outcome.ROBOTS_UNREACHABLE: exceptions.RobotsUnreachable,
    Outcome.MALFORMED: exceptions.MalformedURL,
    Outcome.TRAP: exceptions.CrawlerTrap,
    Outcome.GIVEN_UP: exceptions.AskedToWait,
}


def exception_for(record: Record, refusal: Ending) -> exceptions.RequestRefused:
    return _EXCEPTIONS[refusal.outcome](record.queue.origin, refusal.detail)


def ending_with_error(download: Download, error: Exception) -> Ending:
    """For a download that leaves the middlewares with an exception."""
    if download.lease.refusal is not None:
        return download.lease.refusal
    if isinstance(error, IgnoreRequest):
        return Ending(Outcome.IGNORED, describe(error))
    return _given_up(download, describe(error))


def ending_with_answer(download: Download) -> Ending:
    """For one that leaves them with a successor or a response."""
    if (successor := download.successor) is not None:
        if successor.url == download.request.url:  # So is a redirect that only sets a cookie.
            return Ending(Outcome.RETRIED, successor.url)
        outcome = Outcome.REDIRECTED if download.is_redirected else Outcome.REPLACED
        return Ending(outcome, successor.url)
    response = download.response
    assert response is not None
    if download.lease.decision is not None:
        return _given_up(download, f"HTTP {response.status}")
    if response.status >= 500 and "cached" in response.flags:  # Its retries were cache hits.
        return Ending(Outcome.GIVEN_UP, f"HTTP {response.status}, from the HTTP cache")
    outcome = Outcome.HTTP_ERROR if response.status >= 400 else Outcome.SUCCEEDED
    return Ending(outcome, str(response.status))


def final_ending(download: Download) -> Ending:
    """Take into account what has become of its successor, and of its callback's output."""
    ending = download.ending
    if download.is_withdrawn:
        return SENT_BACK if download.fetch is None else ending
    if ending.outcome is Outcome.RETRIED and not download.is_successor_queued:
        return Ending(Outcome.IGNORED, "it led to the same URL, and a filter dropped that request")
    if download.output_error is not None and ending.outcome.status == FETCHED:
        return ending._replace(outcome=download.output_error[0])
    return ending


def _given_up(download: Download, last: str) -> Ending:
    failures = ", ".join(download.failures)
    return Ending(Outcome.GIVEN_UP, f"{failures} ({last})" if failures else last)
