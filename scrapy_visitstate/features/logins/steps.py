"""Sends the requests of a login. They bypass the queues, so none of them is stored."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ...common.origins import target_of_url
from ...engine.download.classify import describe
from ...engine.download.processors import Withdrawn
from ...engine.meta import GIVEN_HEADERS, HOME, IS_LOGIN
from ...engine.runtime import Runtime
from .login import LoginFailed

MOST_STEPS = 20
#: Given a step and its response, it returns the steps that come of them.
Following = Callable[[Request, Response], Awaitable[list[Request]]]


async def take_steps(
    runtime: Runtime, first: Request, following: Following, jar: Hashable, **meta: Any
) -> Response:
    """Return the last response. The steps that share the first one's cookie jar use ``jar``."""
    waiting: deque[tuple[Request, Response | None]] = deque([(first, None)])
    for _ in range(MOST_STEPS):
        request, page = waiting.popleft()
        is_in_jar = request.meta.get("cookiejar") == first.meta.get("cookiejar")
        own = meta | {"cookiejar": jar} if is_in_jar else meta
        response = await send(runtime, request, page, **own)
        waiting += [(step, response) for step in await following(request, response)]
        if not waiting:
            return response
    raise LoginFailed(f"it has over {MOST_STEPS} requests; yield the site's pages from start()")


async def send(runtime: Runtime, request: Request, page: Response | None, **meta: Any) -> Response:
    """Download a request that has come of ``page``, with more ``meta`` while it is under way."""
    if runtime.internals.is_closing:
        raise Withdrawn("The crawl is closing")
    meta |= {IS_LOGIN: target_of_url(page.url).host if page else True, "dont_cache": True}
    sent = request.replace(meta=request.meta | meta, dont_filter=True)
    if page is not None:
        _say_where_from(sent, page.url, runtime.crawler.settings.getbool("REFERER_ENABLED"))
    if HOME in meta:
        meta[GIVEN_HEADERS] = sent.meta[GIVEN_HEADERS] = list(sent.headers)
    try:
        response = await runtime.crawler.engine.download_async(sent)
    except Withdrawn:
        raise
    except Exception as error:
        raise LoginFailed(f"{describe(error)}, from {page_of(request.url)}") from error
    for key in meta:  # The callback may pass its meta on.
        response.meta.pop(key, None)
    response.meta.update({key: request.meta[key] for key in meta if key in request.meta})
    return response


def page_of(url: str) -> str:
    """Leave out the query, which may have a password."""
    return url.partition("#")[0].partition("?")[0]


def _say_where_from(request: Request, page: str, with_referer: bool) -> None:
    """Add the headers that a browser would, by which sites check a form against forgery."""
    origin = target_of_url(page).origin
    if origin is None or (origin.startswith("https:") and not request.url.startswith("https:")):
        return
    if request.method not in ("GET", "HEAD"):
        request.headers.setdefault("Origin", origin)
    if with_referer:
        is_same = target_of_url(request.url).origin == origin
        path = page.partition("#")[0].partition("//")[2].partition("/")[2] if is_same else ""
        request.headers.setdefault("Referer", f"{origin}/{path}")
