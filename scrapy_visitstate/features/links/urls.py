"""Turns a page's links into the URLs that Scrapy would, and parses few of them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urljoin

from scrapy.http import TextResponse
from scrapy.utils.response import get_base_url
from w3lib.url import safe_url_string

#: Gives None for a link that is left out.
Resolver = Callable[[str], str | None]

_MARKS = "_.~%+,=&()@!*-"
_PLAIN = f"[A-Za-z0-9{_MARKS}]"
#: A link's start, and a rest that neither joining nor escaping changes. No segment of the rest is
#: empty or begins with a dot. A "?" or a "#" with nothing after it would be removed.
_SPLIT = re.compile(
    rf"((?:https?:)?//[\w.:-]+/|/|(?:\.\.?/)+|(?={_PLAIN}))"
    rf"((?:(?!\.|%2[eE]){_PLAIN}+(?:/|(?=[?#])|\Z))*(?:\?{_PLAIN}+)?(?:#{_PLAIN}+)?)",
    re.ASCII,
)
_FRAGMENT = re.compile(f"(#)({_PLAIN}+)")
_WORD = f"aZ0%2f%7E{_MARKS}"
_REST = f"{_WORD}/{_WORD}?{_WORD}#{_WORD}"
_HAS_HOST = re.compile("https?://[^/?#]+/")


def resolver(response: TextResponse, process_value: Callable[[Any], Any] | None) -> Resolver:
    join = partial(_join, get_base_url(response))
    escape = partial(_escape, response.url, response.encoding)
    if process_value is None:
        return _by_start(lambda link: None if (url := join(link)) is None else escape(url))
    quick_join, quick_escape = _by_start(join), _by_start(escape)

    def resolve(link: str) -> str | None:
        url = quick_join(link)
        if url is None or (url := process_value(url)) is None:
            return None
        return quick_escape(url) if isinstance(url, str) else escape(url)

    return resolve


def _join(base: str, link: str) -> str | None:
    try:
        return urljoin(base, link)
    except ValueError:
        return None


def _escape(page: str, encoding: str, url: str) -> str | None:
    try:
        escaped = safe_url_string(url, encoding)
    except ValueError:
        return None
    return urljoin(page, escaped)


def _by_start(resolve: Resolver) -> Resolver:
    """Do as ``resolve`` does, but call it only once for all plain links that start alike."""
    starts: dict[str, str] = {}

    def resolve_start(start: str) -> str:
        # The sample has each mark in each place, so it shows if this encoding or w3lib changes any.
        sample = _WORD if start == "#" else _REST
        url = resolve(start + sample) or ""
        return url.removesuffix(sample) if url.endswith(sample) and _HAS_HOST.match(url) else ""

    def quick(link: str) -> str | None:
        if (match := _SPLIT.fullmatch(link) or _FRAGMENT.fullmatch(link)) is None:
            return resolve(link)
        start, rest = match.groups()
        if (resolved := starts.get(start)) is None:
            resolved = starts[start] = resolve_start(start)
        return resolved + rest if resolved else resolve(link)

    return quick
