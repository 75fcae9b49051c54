"""Has Scrapy's RetryMiddleware retry a request when, and only when, the frontier says so."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request

from ...frontier.lease import Attempts, RetryDecision
from ..config.settings import is_chosen
from .download import Download

_BOUND = "max_retry_times"
_SPENT = "retry_times"


class Retries:
    """Steers RetryMiddleware through ``max_retry_times``, while a failure is in the chain.

    The middleware stays, with its logs, its stats and its subclass's logic. There is one count of
    attempts, Scrapy's ``retry_times``, so attempts cannot multiply.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        middleware = crawler.get_downloader_middleware(RetryMiddleware)
        self._enabled = middleware is not None
        configured = crawler.settings.getint("RETRY_TIMES")
        times = getattr(middleware, _BOUND, configured)
        chosen = is_chosen(crawler.settings, "RETRY_TIMES") or times != configured
        self._default_bound = times if chosen else None

    def attempts(self, request: Request) -> Attempts:
        meta = request.meta
        bound = self._default_bound if meta.get(_BOUND) is None else meta[_BOUND]
        if not self._enabled or meta.get("dont_retry"):
            bound = 0
        return Attempts(meta.get(_SPENT, 0), bound)

    def steer(self, download: Download, decision: RetryDecision) -> None:
        if self._enabled:
            meta = download.request.meta
            download.own_retry_bound = meta.get(_BOUND)
            meta[_BOUND] = meta.get(_SPENT, 0) + (1 if decision.retry else 0)

    def retry_anyway(self, request: Request, reason: Exception | str) -> Request | None:
        """Retry on what is not among RETRY_EXCEPTIONS or RETRY_HTTP_CODES."""
        assert self._crawler.spider is not None
        return get_retry_request(request, spider=self._crawler.spider, reason=reason)

    def settle(self, download: Download, decision: RetryDecision) -> bool:
        """Undo ``steer``. Return whether the successor is the retry."""
        request, successor = download.request, download.successor
        if self._enabled:
            bound = download.own_retry_bound
            for meta in (request.meta, successor.meta) if successor else (request.meta,):
                meta.pop(_BOUND, None)
                if bound is not None:
                    meta[_BOUND] = bound
        if successor is None or successor.url != request.url:
            return False
        if decision.free and successor is not request:
            successor.meta[_SPENT] = request.meta.get(_SPENT, 0)
        return True
