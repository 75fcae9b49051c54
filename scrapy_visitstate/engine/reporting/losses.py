"""Sorts failed requests into the counters from which the close reason is worked out."""

from scrapy.crawler import Crawler
from scrapy.http import Response

from ...frontier import shortfall
from ...frontier.outcomes import Outcome
from ..download.download import Download

#: The failures that say nothing against a crawl that has other sites, or has worked before.
_UNREACHED = (
    Outcome.PURGED,
    Outcome.ROBOTS_UNREACHABLE,
    Outcome.BLOCKED,
    Outcome.OVER_BUDGET,
    Outcome.IGNORED,
)


def counter_of(download: Download, crawler: Crawler) -> str:
    outcome, lease, visit = download.ending.outcome, download.lease, download.lease.visit
    if outcome is Outcome.HTTP_ERROR:
        is_handled = download.change or _is_handled(download.response, crawler)
        return shortfall.HANDLED if is_handled else shortfall.FAILED
    if outcome is Outcome.CALLBACK_ERROR:  # It may have yielded its items first.
        has_items = crawler.stats.get_value("item_scraped_count")
        return shortfall.HANDLED if has_items else shortfall.FAILED
    # A challenge is refused only after it has been fetched.
    if lease.refusal and lease.refusal.outcome is Outcome.GIVEN_UP and download.fetch is None:
        return shortfall.NOT_WAITED_FOR
    is_purged = outcome is Outcome.PURGED and not visit.health.purged_by_order
    if is_purged or _is_site_at_fault(download):
        return shortfall.LOST if visit.health.answers else shortfall.UNREACHED
    if outcome is Outcome.ROBOTS_UNREACHABLE and visit.good_pages:
        return shortfall.LOST
    return shortfall.UNREACHED if outcome in _UNREACHED else shortfall.FAILED


def is_due_again(download: Download) -> bool:
    """Whether a job's next run is to try it by itself."""
    request = download.request
    may_repeat = request.method in ("GET", "HEAD") and not request.meta.get("dont_retry")
    return may_repeat and _is_site_at_fault(download)


def _is_site_at_fault(download: Download) -> bool:
    """Whether the request has run out of retries in an outage or a ban."""
    decision = download.lease.decision
    if decision is None or download.ending.outcome is not Outcome.GIVEN_UP:
        return False
    return decision.serious or decision.kind == "banned"


def _is_handled(response: Response | None, crawler: Crawler) -> bool:
    """Whether the spider has asked for responses of that status."""
    if response is None or response.request is None:
        return False
    meta, settings = response.meta, crawler.settings
    usual = settings.getlist("HTTPERROR_ALLOWED_CODES")
    own = getattr(crawler.spider, "handle_httpstatus_list", usual)
    takes_all = meta.get("handle_httpstatus_all") or settings.getbool("HTTPERROR_ALLOW_ALL")
    return bool(takes_all) or response.status in meta.get("handle_httpstatus_list", own)
