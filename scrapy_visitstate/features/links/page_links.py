"""Takes the links from a page, for ``page_links``, for tasks and for ``follow``."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urljoin

from parsel import Selector
from scrapy.http import Headers, HtmlResponse, Response, TextResponse
from scrapy.link import Link
from w3lib.html import strip_html5_whitespace
from w3lib.url import safe_url_string

from ...common.origins import split_origin
from ...engine.page_text import is_html
from .markup import Found, base_of, html_links, style_links

_ALL_LINKS = "//a/@href | //area/@href"


class PageLinks(NamedTuple):
    """A page's links, as plain JSON data that can be stored and followed later."""

    base: str
    encoding: str
    referrer_policy: str
    #: The address, text, tag and nofollow flag of each.
    found: list[tuple[str, str, str, bool]]


@dataclass(frozen=True, slots=True)
class PageLink:
    """One link of a page or a stylesheet."""

    #: Absolute, and with no fragment.
    url: str
    #: "page", "frame", "stylesheet", "script", "image", "font", "media", "object", "form", or
    #: "related" for any other <link>.
    kind: str
    text: str
    #: The element's name, or "style" for a link in CSS.
    tag: str
    nofollow: bool


def page_links(response: Response) -> list[PageLink]:
    """Return the HTTP and HTTPS links of an HTML page or a stylesheet. Anything else has none."""
    base, found = _find(response, with_resources=True)
    return [
        PageLink(url, kind, text, tag, nofollow)
        for address, text, tag, nofollow, kind in found
        if (url := _requestable(base, address, response)) is not None
    ]


def extract_links(response: Response, *, with_resources: bool = False) -> PageLinks:
    base, found = _find(response, with_resources=with_resources)
    policy = (response.headers.get(b"Referrer-Policy") or b"").decode("latin-1")
    return PageLinks(base, _encoding_of(response), policy, [link[:4] for link in found])


def media_type(headers: Headers) -> bytes:
    return (headers.get(b"Content-Type") or b"").partition(b";")[0].strip().lower()


def _find(response: Response, *, with_resources: bool) -> tuple[str, Iterable[Found]]:
    """Return the URL that the links are relative to, and the links."""
    if not (isinstance(response, TextResponse) and response.body):
        return response.url, ()
    if media_type(response.headers) == b"text/css":
        return response.url, style_links(response.text) if with_resources else ()
    if not is_html(response):
        return response.url, ()
    root = response.selector.root
    base = absolute(response.url, base_of(root)) or response.url
    return base, html_links(root, with_resources=with_resources)


def _encoding_of(response: Response) -> str:
    return response.encoding if isinstance(response, HtmlResponse) else "utf-8"


def _requestable(base: str, address: str, response: Response) -> str | None:
    if (url := absolute(base, address)) is None:
        return None
    try:
        url = safe_url_string(url, _encoding_of(response))
        return url if split_origin(url)[0] else None
    except ValueError:
        return None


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
