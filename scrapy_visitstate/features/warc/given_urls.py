"""Marks the URLs that need no mask, since the archive has their parameters already.

A site's own link may look as if it had a secret, as ``?code=US`` does. To mask that would hide
nothing, since the page with the link is kept whole, and would keep pywb from finding its target.
"""

import zlib
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from urllib.parse import unquote_to_bytes

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.gz import gunzip

from ...engine.compat.output import carry_to_outputs
from ...engine.download.download import Download
from ...engine.download.processors import Processor
from ...engine.runtime import Runtime
from ...frontier.records import Record
from . import privacy
from .records import Capture

#: The most that a sitemap may have once it is unpacked.
_LARGEST = 50 * 2**20


class _Source:
    """What the archive keeps of a response that leads to other requests."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._place = 0

    @cached_property
    def _text(self) -> bytes:
        content = self._content
        if content.startswith(b"\x1f\x8b"):
            with suppress(OSError, EOFError, ValueError, zlib.error):
                content = gunzip(content, max_size=_LARGEST)
        return unquote_to_bytes(content)

    def has(self, parameter: str) -> bool:
        """Links come in the order of the text, so the search goes on where the last one ended."""
        wanted = unquote_to_bytes(parameter)
        for start in (self._place, 0):
            if (place := self._text.find(wanted, start)) >= 0:
                self._place = place
                return True
        return False


#: A list, so that it can be emptied for the timers that a callback leaves behind.
_sources: ContextVar[list[_Source] | None] = ContextVar("sources", default=None)


class GivenUrls(Processor):
    def __init__(self, runtime: Runtime) -> None:
        carry_to_outputs(runtime.crawler, _sources)
        runtime.internals.around_scraping(self._scrape)

    def queuing(self, request: Request, predecessor: Download | None) -> None:
        _mark(request, _sources.get() or [])

    def bypassing(self, record: Record, request: Request, predecessor: Download | None) -> None:
        _mark(request, _sources.get() or [])

    async def _scrape(self, request: Request, result: object, work: Awaitable[None]) -> None:
        sources = _of_page(request, result)
        _sources.set(sources)
        try:
            await work
        finally:
            sources.clear()


def _of_page(request: Request, page: object) -> list[_Source]:
    is_kept_whole = not privacy.is_sign_in(request)
    return [_Source(page.body)] if isinstance(page, Response) and is_kept_whole else []


def _mark(request: Request, sources: list[_Source]) -> None:
    parameters = privacy.secret_parameters(request.url)
    if parameters and any(all(map(source.has, parameters)) for source in sources):
        request.meta[privacy.GIVEN_URL] = request.url


def mark_redirect(capture: Capture, successor: Request) -> None:
    """Go by the Location as it is stored, and by the page, which may have a meta refresh."""
    location = dict(capture.received).get("Location", "").encode("latin-1")
    _mark(successor, [_Source(location), *_of_page(capture.request, capture.response)])
