"""What a page says of itself and of its links."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote, unquote_plus, urljoin

from scrapy.http import HtmlResponse, Response
from scrapy.utils.response import get_base_url
from w3lib.url import safe_url_string

from ...engine.page_text import is_html
from .shapes import Parts

_LOWER = "translate({}, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz')".format
_NOFOLLOW = f"contains({_LOWER('@rel')}, 'nofollow')"
_NOFOLLOW_LINKS = f"//a[@rel][{_NOFOLLOW}]/@href | //area[@rel][{_NOFOLLOW}]/@href"
_OTHER_LINKS = f"//a[not(@rel and {_NOFOLLOW})]/@href | //area[not({_NOFOLLOW})]/@href"
_FRAMES = "//frame/@src | //iframe/@src"
_PLAIN_LINK = re.compile(rb'<a (?:[^<>]{0,500}? )?href="([^"<>]{1,2000})"')
_META_ROBOTS = f"//meta[{_LOWER('@name')} = 'robots']/@content"
_CANONICAL = "//link[@rel = 'canonical']/@href"
#: As in "googlebot: nofollow", which is for that crawler alone.
_FOR_ONE_AGENT = re.compile(r"\s*(?!max-|unavailable_after)[\w-]+\s*:")


class Hints:
    """Each is read only when it is asked for, from the tree that the spider parses anyway."""

    def __init__(self, response: Response, ignored: Collection[str] = ()) -> None:
        """``ignored`` has the directives for robots that are to count for nothing."""
        self._response = response
        self._ignored = ignored

    def links_to(self, url: str) -> bool:
        if url in self._plain_links:
            return True
        if url.startswith(self._root) and url[len(self._root) - 1 :] in self._plain_links:
            return True
        key = _key(url)
        return key in self._other_links or key in self._nofollow_links

    def discourages(self, url: str) -> bool:
        """Whether the page, or a link on it to this URL, has ``nofollow``."""
        if self.directives and not self.directives.isdisjoint(("nofollow", "none")):
            return True
        return bool(self._nofollow_links) and _key(url) in self._nofollow_links

    def forbids(self, url: str) -> bool:
        """Whether the page links to this URL, and never without ``nofollow``."""
        if not self.directives.isdisjoint(("nofollow", "none")):
            return self.links_to(url)
        return self.discourages(url) and _key(url) not in self._other_links

    @cached_property
    def is_disowned(self) -> bool:
        """Whether the page says that it is a copy of another, or is not worth an index."""
        if not self.directives.isdisjoint(("noindex", "none")):
            return True
        canonical = self._keys(_CANONICAL) if b"canonical" in self._markup else None
        return bool(canonical and _key(self._response.url) not in canonical)

    @cached_property
    def title(self) -> str:
        return " ".join("".join(self._find("(//title)[1]/text()")).split())

    @cached_property
    def _markup(self) -> bytes:
        return self._response.body.lower() if isinstance(self._response, HtmlResponse) else b""

    @cached_property
    def directives(self) -> set[str]:
        """Those of meta robots and X-Robots-Tag that bear on crawling."""
        headers = (
            each.decode("latin-1") for each in self._response.headers.getlist("X-Robots-Tag")
        )
        texts = [text.lower() for text in headers if not _FOR_ONE_AGENT.match(text)]
        if b"robots" in self._markup:
            texts += [text.lower() for text in self._find(_META_ROBOTS)]
        if not texts:
            return set()
        # A value after a colon, as in "max-image-preview: none", is no directive.
        words = set(re.findall(r"[\w-]+(?:\s*:\s*[\w-]+)?", ",".join(texts)))
        return words.intersection(("nofollow", "noindex", "none")).difference(self._ignored)

    @cached_property
    def _nofollow_links(self) -> set[Parts]:
        return self._keys(_NOFOLLOW_LINKS) if b"nofollow" in self._markup else set()

    @cached_property
    def _root(self) -> str:
        return "/".join(self._response.url.split("/", 3)[:3]) + "/"

    @cached_property
    def _plain_links(self) -> set[str]:
        """Most links are spelled as their requests are, so finding them takes no parsing."""
        is_page = isinstance(self._response, HtmlResponse)
        found = _PLAIN_LINK.findall(self._response.body) if is_page else ()
        return {link.decode("latin-1") for link in found}

    @cached_property
    def _other_links(self) -> set[Parts]:
        return self._keys(f"{_OTHER_LINKS} | {_FRAMES}")

    def _find(self, path: str) -> list[str]:
        response = self._response
        if not (isinstance(response, HtmlResponse) and response.body and is_html(response)):
            return []
        return list(response.selector.root.xpath(path, smart_strings=False))

    def _keys(self, path: str) -> set[Parts]:
        response, keys = self._response, set[Parts]()
        if isinstance(response, HtmlResponse):
            for link in set(self._find(path)):
                with suppress(ValueError):
                    url = urljoin(get_base_url(response), link.strip())
                    keys.add(
                        _key(url if url.isascii() else safe_url_string(url, response.encoding))
                    )
        return keys


def _key(url: str) -> Parts:
    """A URL without what a link extractor may change: its escapes and its parameters' order."""
    scheme, host, path, parameters = Parts.of(url)
    pairs = sorted((unquote_plus(name), unquote_plus(value)) for name, value in parameters)
    return Parts(scheme, host.lower(), unquote(path), tuple(pairs))
