"""Takes the links from a page: with their texts for tasks, and bare for ``follow``."""

from typing import Any, NamedTuple
from urllib.parse import urljoin

from parsel import Selector
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.link import Link
from w3lib.html import strip_html5_whitespace

from ...engine.page_text import is_html

_ATTRIBUTES = {"a": "href", "area": "href", "frame": "src", "iframe": "src", "base": "href"}
_RESOURCES = {"img": "src", "link": "href", "script": "src"}
#: A <link> of these kinds names a server, and no document.
_HINTS = "preconnect", "dns-prefetch"
_WHITE_SPACE = " \t\n\r\f"
_MAX_TEXT = 200
_ALL_LINKS = "//a/@href | //area/@href"


class PageLinks(NamedTuple):
    """A page's links, as plain JSON data that can be stored and followed later."""

    base: str
    encoding: str
    referrer_policy: str
    #: The address, text, tag and nofollow flag of each.
    found: list[tuple[str, str, str, bool]]


def extract_links(response: Response, *, with_resources: bool = False) -> PageLinks:
    if not (isinstance(response, HtmlResponse) and response.body and is_html(response)):
        return PageLinks(response.url, "utf-8", "", [])
    base = None
    found = []
    attributes = _ATTRIBUTES | _RESOURCES if with_resources else _ATTRIBUTES
    for element in response.selector.root.iter(*attributes):
        tag = element.tag
        address = element.get(attributes[tag])
        if address is None or (tag == "link" and element.get("rel", "").lower() in _HINTS):
            continue
        address = address.strip(_WHITE_SPACE)
        if tag != "base":
            text = "".join(element.itertext()) if len(element) else element.text or ""
            if tag in ("img", "script"):
                text = element.get("alt", "") if tag == "img" else ""
            nofollow = "nofollow" in element.get("rel", "").lower()
            found.append((address, " ".join(text.split())[:_MAX_TEXT], tag, nofollow))
        elif base is None:
            base = absolute(response.url, address)
    policy = (response.headers.get(b"Referrer-Policy") or b"").decode("latin-1")
    return PageLinks(base or response.url, response.encoding, policy, found)


def absolute(base: str, address: str) -> str | None:
    """Return the link's URL with no fragment, or None if it is broken or not HTTP."""
    try:
        url = urljoin(base, address).partition("#")[0]
    except ValueError:
        return None
    return url if url[:8].lower().startswith(("http://", "https://")) else None


def links_of(response: Response, urls: Any, css: str | None, xpath: str | None) -> list[str]:
    if sum(each is not None for each in (urls, css, xpath)) > 1:
        raise ValueError("Give at most one of urls, css and xpath.")
    if isinstance(urls, str | bytes):
        raise TypeError("urls must be an iterable of links, not one link.")
    if css is not None or xpath is not None:
        urls = response.css(css) if css is not None else response.xpath(xpath or "")
    if urls is not None:
        return [link for link in map(_link_text, urls) if link is not None]
    if not (isinstance(response, TextResponse) and is_html(response)):
        return []
    hrefs = response.selector.root.xpath(_ALL_LINKS, smart_strings=False)
    return list(map(strip_html5_whitespace, hrefs))


def _link_text(link: str | Link | Selector | None) -> str | None:
    if isinstance(link, Link):
        return link.url
    if not isinstance(link, Selector):
        return link
    root = link.root
    if not isinstance(root, str):
        root = root.get("href") if getattr(root, "tag", None) in ("a", "area", "link") else None
    return None if root is None else strip_html5_whitespace(root)
