"""What a reader sees of a page: its text, and a digest of that text and its links."""

from parsel import Selector
from scrapy.http import HtmlResponse, Response, TextResponse

from ..common.text import digest_of

_VISIBLE = (
    "descendant-or-self::text()[not(ancestor::script or ancestor::style or ancestor::template)]"
)


def visible_text(part: Selector) -> str:
    """The text that a reader sees, with each run of white space as one space."""
    if isinstance(part.root, str):
        return " ".join(part.root.split())
    return " ".join(" ".join(part.root.xpath(_VISIBLE, smart_strings=False)).split())


def is_html(response: object) -> bool:
    """Whether it parses as HTML. A server may call anything HTML, even what is JSON."""
    return isinstance(response, HtmlResponse) and response.selector.type == "html"


def text_of(response: TextResponse) -> str:
    return visible_text(response.selector) if is_html(response) else response.text


_LINKS = (
    "descendant-or-self::*[self::a or self::area]/@href"
    " | descendant-or-self::*[self::frame or self::iframe]/@src"
)
_VALIDATORS = (b"ETag", b"Last-Modified", b"Content-Length")


def page_digest(response: Response, selector: str | None = None) -> str:
    """Digest a page's visible text and links, in the parts that the CSS selector finds, if any.

    What is not HTML counts byte for byte. With no body, as after a HEAD, the validators stand in.
    """
    if not response.body:
        return digest_of(b"\n".join(response.headers.get(name) or b"" for name in _VALIDATORS))
    if not (isinstance(response, HtmlResponse) and is_html(response)):
        return digest_of(response.body)
    lines = []
    for part in (selector and response.css(selector)) or [response.selector]:
        lines.append(visible_text(part))
        if not isinstance(part.root, str):
            lines += part.root.xpath(_LINKS, smart_strings=False)
    return digest_of("\n".join(lines))
