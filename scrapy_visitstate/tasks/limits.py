"""Cuts a page short at its task's limits of size and time, and keeps what has come."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from ..engine.compat.internals import Internals, Transfer
from ..engine.download.lifecycle import Downloads
from ..features.links.page_links import media_type
from .task import PageVisit

TRUNCATED = "truncated"
#: After the time limit, a download is stopped by its next bytes, or this much later by a timeout.
GRACE = 0.5
#: The most that a check reads of a page or a stylesheet, if its task sets no limit.
MAX_CHECK_SIZE = 16 * 2**20
_HTML_TYPES = b"text/html", b"application/xhtml+xml"


@dataclass(slots=True)
class _PartialBody:
    visit: PageVisit
    max_size: float
    deadline: float
    size: int = 0
    headers: Headers | None = None
    chunks: list[bytes] = field(default_factory=list)
    is_cut: bool = False


class PageLimits:
    def __init__(self, crawler: Crawler, internals: Internals, downloads: Downloads) -> None:
        self._downloads = downloads
        crawler.signals.connect(self._headers_received, signals.headers_received)
        crawler.signals.connect(self._bytes_received, signals.bytes_received)
        internals.around_handlers.append(self._download)

    async def _download(self, transfer: Transfer, request: Request) -> Response:
        download = self._downloads.find(request)
        visit = download.state(PageVisit) if download else None
        if download is None or visit is None:
            return await transfer(request)
        task, is_check = visit.record.task, visit.is_check
        if not (task.max_page_size or task.max_download_time or is_check):
            return await transfer(request)
        seconds = task.max_download_time or math.inf
        max_size = task.max_page_size or (MAX_CHECK_SIZE if is_check else math.inf)
        state = _PartialBody(visit, max_size, deadline=time.monotonic() + seconds)
        download.keep(state)
        if task.max_download_time:
            request.meta["download_timeout"] = seconds + GRACE
        try:
            with _without_maxsize(request) if state.max_size < math.inf else nullcontext():
                response = await transfer(request)
        except Exception as error:
            is_stalled = state.headers is not None and time.monotonic() >= state.deadline
            if not is_stalled or isinstance(error, IgnoreRequest):
                raise
            response = _salvage(request, state)
            state.is_cut = True
        finally:
            download.drop(_PartialBody)
        if is_check and not response.body:  # There is nothing to unpack.
            response.headers.pop(b"Content-Encoding", None)
        if state.is_cut:
            response.flags.append(TRUNCATED)
        return response

    def _body_of(self, request: Request) -> _PartialBody | None:
        download = self._downloads.find(request)
        return download.state(_PartialBody) if download else None

    def _headers_received(self, headers: Headers, request: Request) -> None:
        if (state := self._body_of(request)) is not None:
            state.headers = headers
            if not _needs_body(state.visit, headers):
                state.is_cut = True
                raise StopDownload(fail=False)

    def _bytes_received(self, data: bytes, request: Request) -> None:
        if (state := self._body_of(request)) is None:
            return
        state.size += len(data)
        if state.deadline < math.inf:
            state.chunks.append(data)
        if state.size > state.max_size or time.monotonic() >= state.deadline:
            state.is_cut = True
            raise StopDownload(fail=False)


def is_own_stylesheet(visit: PageVisit, headers: Headers) -> bool:
    """Whether it is a stylesheet whose links the task checks."""
    record = visit.record
    is_stylesheet = media_type(headers) == b"text/css"
    return is_stylesheet and record.task.check_resources and record.covers(visit.request.url)


def _needs_body(visit: PageVisit, headers: Headers) -> bool:
    """A check needs one only for a stylesheet's links, or for a page's anchors."""
    if not visit.is_check or is_own_stylesheet(visit, headers):
        return True
    return visit.record.task.check_fragments and media_type(headers) in _HTML_TYPES


def cut_to_size(response: Response, size: int | None) -> Response:
    """Cut a body that is still too long: by its last chunk, once unpacked, or from a cache."""
    if size is None or len(response.body) <= size:
        return response
    flags = response.flags if TRUNCATED in response.flags else [*response.flags, TRUNCATED]
    return response.replace(body=response.body[:size], flags=flags)


@contextmanager
def _without_maxsize(request: Request) -> Iterator[None]:
    """Keep DOWNLOAD_MAXSIZE from failing a long page. It still bounds the unpacking."""
    own = request.meta.get("download_maxsize")
    request.meta["download_maxsize"] = 0
    try:
        yield
    finally:
        del request.meta["download_maxsize"]
        if own is not None:
            request.meta["download_maxsize"] = own


def _salvage(request: Request, state: _PartialBody) -> Response:
    """Make a response of what has come. The status is a guess, since no signal tells it."""
    body = b"".join(state.chunks)
    headers = state.headers or Headers()
    cls = responsetypes.from_args(headers=headers, url=request.url, body=body)
    return cls(
        request.url, status=302 if b"Location" in headers else 200, headers=headers, body=body
    )
