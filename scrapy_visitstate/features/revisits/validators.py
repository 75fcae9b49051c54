"""Asks the server for a page only if it has changed."""

from collections.abc import Sequence

from scrapy import Request
from scrapy.http import Response

from ...common.text import digest_of

#: Each validator, and the header that sends it back.
_CONDITIONS = {b"ETag": b"If-None-Match", b"Last-Modified": b"If-Modified-Since"}
_MAX_VALIDATOR_BYTES = 256


def validators_of(response: Response) -> tuple[str, ...]:
    """A digest of its URL, its ETag and Last-Modified, or nothing if it has neither."""
    found = [response.headers.get(name) or b"" for name in _CONDITIONS]
    usable = [each.decode("latin-1") if len(each) <= _MAX_VALIDATOR_BYTES else "" for each in found]
    return (digest_of(response.url), *usable) if any(usable) else ()


def make_conditional(request: Request, validators: Sequence[str]) -> bool:
    """Add the headers that ask for a page only if it has changed, and return whether it did.

    It does not if the validators are of another URL, or the request has conditions of its own.
    """
    if not validators or validators[0] != digest_of(request.url):
        return False
    if any(header in request.headers for header in _CONDITIONS.values()):
        return False
    for header, value in zip(_CONDITIONS.values(), validators[1:], strict=True):
        if value:
            request.headers[header] = value.encode("latin-1")
    return True


def make_unconditional(*requests: object) -> None:
    for request in requests:
        if isinstance(request, Request):
            for header in _CONDITIONS.values():
                request.headers.pop(header, None)
