"""Keeps the project's headers from origins that only the frontier's own requests go to."""

from collections.abc import Iterator
from contextlib import contextmanager

from scrapy import Request
from scrapy.http import Headers

from ...common.origins import target_of_url
from ..meta import GIVEN_HEADERS, HOME, IS_LOGIN

#: How the names begin of the headers that go anywhere. The last two have the origin's own values.
_HARMLESS = b"User-Agent", b"Accept", b"Proxy-Authorization", b"If-None-Match", b"If-Modified-Since"
#: A login may pass through a sign-on service. Scrapy has chosen these for that origin.
_OF_A_LOGIN = b"Cookie", b"Content-Type"


@contextmanager
def without_credentials(request: Request) -> Iterator[None]:
    """Leave only harmless headers on a request while it goes to an origin outside its ``HOME``.

    Middlewares add theirs at each hop, so this must be done on the way to the download handler.
    """
    headers = request.headers
    if not _is_at_home(request):
        kept: tuple[bytes, ...] = _HARMLESS + _OF_A_LOGIN if IS_LOGIN in request.meta else _HARMLESS
        if "redirect_urls" not in request.meta:
            kept += tuple(request.meta.get(GIVEN_HEADERS, ()))
        request.headers = Headers({k: v for k, v in headers.items() if k.startswith(kept)})
    try:
        yield
    finally:
        request.headers = headers


def _is_at_home(request: Request) -> bool:
    host, origin = target_of_url(request.url)
    homes = request.meta[HOME]
    is_upgrade = origin == f"https://{host}" and f"http://{host}" in homes
    return origin in homes or host in homes or is_upgrade
