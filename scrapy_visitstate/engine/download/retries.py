"""Has Scrapy's RetryMiddleware retry a request when, and only when, the frontier says so."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request

from ...frontier.lease import Attempts, RetryDecision
from ..config.settings import is_chosen

_BOUND = "max_retry_times"
_SPENT = "retry_times"


class Retries:
    """The middleware stays in the chain, with its logs, its stats and its subclass's logic.

    It is steered through ``max_retry_times``, for as long as a failure is in the chain. There is
    one count of attempts, Scrapy's ``retry_times``, so attempts cannot multiply.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        middleware = crawler.get_downloader_middleware(RetryMiddleware)
        self._enabled = middleware is not None
        configured = crawler.settings.getint("RETRY_TIMES")
        times = getattr(middleware, _BOUND, configured)
        chosen = is_chosen(crawler.settings, "RETRY_TIMES") or times != configured
        self._default_bound = times if chosen else None
        #: What each request had in its meta, while our bound stands in for it.
        self._own_bounds: dict[Request, int | None] = {}

    def attempts(self, request: Request) -> Attempts:
        meta = request.meta
        bound = self._default_bound if meta.get(_BOUND) is None else meta[_BOUND]
        if not self._enabled or meta.get("dont_retry"):
            bound = 0
        return Attempts(meta.get(_SPENT, 0), bound)

    def steer(self, request: Request, decision: RetryDecision) -> None:
        if self._enabled:
            self._own_bounds[request] = request.meta.get(_BOUND)
            request.meta[_BOUND] = request.meta.get(_SPENT, 0) + decision.retry

    def retry_anyway(self, request: Request, reason: Exception | str) -> Request | None:
        """Retry on what is not among RETRY_EXCEPTIONS or RETRY_HTTP_CODES."""
        assert self._crawler.spider is not None
        return get_retry_request(request, spider=self._crawler.spider, reason=reason)

    def settle(self, request: Request, decision: RetryDecision, successor: Request | None) -> bool:
        """Undo ``steer``. Return whether the successor is the retry."""
        if self._enabled:
            bound = self._own_bounds.pop(request)
            for meta in (request.meta, successor.meta) if successor else (request.meta,):
                meta.pop(_BOUND, None)
                if bound is not None:
                    meta[_BOUND] = bound
        if successor is None or successor.url != request.url:
            return False
        if decision.free and successor is not request:
            successor.meta[_SPENT] = request.meta.get(_SPENT, 0)
        return True
