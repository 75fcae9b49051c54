"""Spares ``Request`` and ``response.urljoin`` the parsing of URLs that it would not change."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import urljoin

from w3lib.url import safe_url_string

#: Addresses and international names are left to w3lib, which may spell them in another way.
_ORIGIN = (
    r"https?://(?![^/]*--)(?:[a-z0-9][a-z0-9-]{0,62}\.){0,9}[a-z][a-z0-9-]{0,62}"
    r"(?::(?!80/|443/)(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}))?"
)
#: No segment begins with a dot, and only the last may be empty.
_REST = r"/(?:[\w~,+-][\w.~,+-]*(?:/|(?=\?)|\Z))*(?:\?[\w.~,+=&-]+)?"
_PLAIN_URL = re.compile(_ORIGIN + _REST, re.ASCII)
_PLAIN_PATH = re.compile(_REST, re.ASCII)
_ROOT = re.compile(f"{_ORIGIN}(?=/)")
_LIKE_ASCII = "utf-8", "cp1252"
_PROBES = "https://a-1.b.test:8443/A_b/~c,d+e.html/?Q-1=_.~&,+", "http://localhost/"


def is_plain_url(url: str) -> bool:
    """Whether it is of HTTP, and has nothing that parsing it would change or leave out."""
    return _PLAIN_URL.fullmatch(url) is not None


def quick_safe_url_string(url: Any, encoding: str = "utf8", *others: Any, **named: Any) -> str:
    is_usual = type(url) is str and encoding in _LIKE_ASCII and not (others or named)
    if is_usual and _PLAIN_URL.fullmatch(url):
        return str(url)
    return safe_url_string(url, encoding, *others, **named)


def quick_urljoin(base: str, link: Any) -> str:
    if type(link) is str and (root := _ROOT.match(base)):
        if _PLAIN_PATH.fullmatch(link):
            return root[0] + link
        if _PLAIN_URL.fullmatch(link):
            return link
    return urljoin(base, link)


def take_url_shortcuts() -> list[Callable[[], None]]:
    """Put the quick functions in Scrapy's modules, and return what takes each out again."""
    if any(safe_url_string(url) != url or urljoin(url, url) != url for url in _PROBES):
        return []
    undoings: list[Callable[[], None]] = []
    for name, usual, quick in (
        ("scrapy.http.request", safe_url_string, quick_safe_url_string),
        ("scrapy.http.response.text", urljoin, quick_urljoin),
    ):
        module = import_module(name)
        if getattr(module, usual.__name__, None) is usual:
            setattr(module, usual.__name__, quick)
            undoings.append(partial(setattr, module, usual.__name__, usual))
    return undoings
