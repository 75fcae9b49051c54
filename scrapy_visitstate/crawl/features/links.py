"""Takes the links from a page, as they are written there."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urljoin

from scrapy.http import HtmlResponse, Response

from .content import is_html

_ATTRIBUTES = {"a": "href", "area": "href", "frame": "src", "iframe": "src", "base": "href"}
_WHITE_SPACE = " \t\n\r\f"
_MAX_TEXT = 200
_ORIGIN_AND_DIRECTORY = re.compile(r"([^:/?#]+://[^/?#]*)([^?#]*/)?")


class PageLinks(NamedTuple):
    """Plain JSON data, so that it can be stored and followed later."""

    base: str
    encoding: str
    referrer_policy: str
    #: The address, text, tag and nofollow flag of each.
    found: list[tuple[str, str, str, bool]]


def extract_links(response: Response) -> PageLinks:
    if not (isinstance(response, HtmlResponse) and response.body and is_html(response)):
        return PageLinks(response.url, "utf-8", "", [])
    base, found = None, []
    for element in response.selector.root.iter(*_ATTRIBUTES):
        tag = element.tag
        address = element.get(_ATTRIBUTES[tag])
        if address is None:
            continue
        address = address.strip(_WHITE_SPACE)
        if tag != "base":
            text = "".join(element.itertext()) if len(element) else element.text or ""
            nofollow = "nofollow" in element.get("rel", "").lower()
            found.append((address, " ".join(text.split())[:_MAX_TEXT], tag, nofollow))
        elif base is None:
            base = absolute(response.url, address)
    policy = (response.headers.get(b"Referrer-Policy") or b"").decode("latin-1")
    return PageLinks(base or response.url, response.encoding, policy, found)


def absolute(base: str, address: str) -> str | None:
    """With no fragment, or None if it is broken or not HTTP."""
    try:
        url = urljoin(base, address).partition("#")[0]
    except ValueError:
        return None
    return url if url[:8].lower().startswith(("http://", "https://")) else None


def contexts(base: str) -> tuple[str, str]:
    """The origin and the directory: all that most addresses depend on."""
    match = _ORIGIN_AND_DIRECTORY.match(base)
    return (match[1], match[0]) if match else (base, base)
