"""Has Scrapy's RetryMiddleware retry a request when, and only when, the frontier says so."""

from __future__ import annotations

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request

from ...core.failures.handler import Attempts
from ..config.settings import is_chosen
from ..records import DELAY
from .observers import Download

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

    def attempts(self, request: Request) -> Attempts:
        meta = request.meta
        bound = self._default_bound if meta.get(_BOUND) is None else meta[_BOUND]
        if not self._enabled or meta.get("dont_retry"):
            bound = 0
        return Attempts(meta.get(_SPENT, 0), bound)

    def steer(self, ticket: Download) -> None:
        meta, decision = ticket.request.meta, ticket.decision
        if decision is not None and self._enabled:
            ticket.own_retry_meta = {_BOUND: meta[_BOUND]} if _BOUND in meta else {}
            meta[_BOUND] = meta.get(_SPENT, 0) + decision.retry

    def retry_anyway(self, ticket: Download, exception: Exception) -> Request | None:
        """Retry on an exception that is not among RETRY_EXCEPTIONS."""
        if ticket.decision is None or not ticket.decision.retry:
            return None
        assert self._crawler.spider is not None
        return get_retry_request(ticket.request, spider=self._crawler.spider, reason=exception)

    def settle(self, ticket: Download) -> None:
        """Undo ``steer``, and give a retry its wait."""
        request, successor, decision = ticket.request, ticket.successor, ticket.decision
        if decision is None:
            return
        if ticket.own_retry_meta is not None:
            for meta in (request.meta, successor.meta) if successor else (request.meta,):
                meta.pop(_BOUND, None)
                meta.update(ticket.own_retry_meta)
        if successor is not None and successor.url == request.url:
            if decision.wait:
                successor.meta.setdefault(DELAY, decision.wait)
            if decision.free and successor is not request:
                successor.meta[_SPENT] = request.meta.get(_SPENT, 0)
