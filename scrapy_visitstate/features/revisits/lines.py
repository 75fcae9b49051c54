"""Cuts a page into the lines by which it is compared: its text, links, images and product data."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple
from urllib.parse import urljoin

from lxml import etree  # type: ignore[import-untyped]
from scrapy.http import HtmlResponse
from scrapy.utils.response import get_base_url

#: What a line is. Navigation has nothing but links, and data is not shown to a reader.
TEXT, LINKS, NAVIGATION, DATA = range(4)
#: A mark is a hash of a line's place, its kind, and a hash of what it says. Marks are stored.
MARK_BYTES = 6
_SAID_BITS = 24
_LONGEST_LABEL = 200
#: Blocks that are nested deeper are not told apart.
_DEEPEST = 30

_HIDDEN = {"script", "style", "template"}
_INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn", "em"),
    *("font", "i", "img", "ins", "kbd", "link", "mark", "meta", "picture", "q", "s", "samp"),
    *("small", "span", "strike", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr"),
    *("source", *_HIDDEN),
}
_LINK_ATTRIBUTES = {"a": "href", "area": "href", "frame": "src", "iframe": "src"}
_MEDIA = {"img", "source", "video", "audio", "embed", "object", "iframe"}
#: Scripts that load images lazily have many names for the real address.
_MEDIA_ATTRIBUTE = re.compile(r"(?:data-(?:[\w-]*-)?)?(?:src|srcset|original|lazy|poster)|data")
#: The classes of the other elements often say which is the present page.
_NAMED = {"div", "section", "aside", "nav", "header", "footer", "ul", "ol", "table", "td", "p"}
_EDGE = re.compile(r"(?:site[-_]?)?(?:nav|navbar|navigation|header|banner|footer|contentinfo)")
_SIDE = re.compile(r"(?:site[-_]?)?(?:sidebar|aside|complementary)")
#: A name with a digit mostly belongs to one page, unless it is a column's width.
_STEADY_NAME = re.compile(r"\D+|col[\w-]+")
_JSON_VALUE = re.compile(r"[^,{}\[\]]+")
_CLOCK = re.compile(r"\b\d\d?:\d\d:\d\d\b|\b\d+[.,]\d+ ?(?:m?s|secs?|seconds)\b")
_ABSOLUTE = re.compile(r"[/#]|[a-zA-Z][\w+.-]*:")
#: Parameters that belong to one visit, and not to what the URL leads to.
_OF_ONE_VISIT = re.compile(
    r"(?<=[?&;])(?:\w{0,20}(?:sess(?:ion)?_?id|nonce|csrf\w{0,20})|sid(?==\w{16})|sectok"
    r"|x-(?:amz|goog)-[\w-]+"
    r"|signature|expires)=[^&#?]*",
    re.IGNORECASE,
)
_UNIX_TIME = re.compile(r"(?<=[?&=])(\d{10})(?:\d{3})?(?![^&#])")


class Spot(NamedTuple):
    """Where in a page an element stands."""

    #: The blocks round it, from the outside in.
    path: tuple[str, ...] = ()
    #: The path of the innermost header, footer, sidebar or navigation that it is in, if any.
    landmark: tuple[str, ...] = ()
    #: Whether it is in what the page itself calls its content.
    is_in_main: bool = False
    is_in_nav: bool = False
    #: Whether its landmark is no sidebar, where a page's price or downloads may also stand.
    is_at_edge: bool = False


class Line(NamedTuple):
    """The text of one block, with the links and images in it."""

    mark: int
    said: str
    links: tuple[str, ...]
    spot: Spot
    #: Whether it has no words but those of its links.
    is_label: bool = False


def place_of(mark: int) -> int:
    """A number for the line's path and kind, which is the same on all pages of one template."""
    return mark >> _SAID_BITS


def kind_of(place: int) -> int:
    return place & 3


def lines_of(response: HtmlResponse, selector: str | None = None) -> list[Line]:
    """Return the lines of the parts that the CSS selector finds, or else of the whole page."""
    reader = _Reader(get_base_url(response))
    for part in (selector and response.css(selector)) or [response.selector]:
        if isinstance(part.root, str):
            reader.add(Spot(), TEXT, [part.root])
        elif part.root.tag in _HIDDEN:
            reader.add(Spot(), DATA, [part.root.text or ""])
        else:
            reader.read(part.root)
    return reader.lines


class _Reader:
    def __init__(self, base_url: str) -> None:
        self.lines: list[Line] = []
        self._base_url = base_url
        # Of the line that is being read.
        self._texts: list[str] = []
        self._links: list[str] = []
        self._images: list[str] = []
        self._turns_page = False
        self._has_plain_words = False
        #: The link that is being read. It is one line, even if it has blocks in it.
        self._link: etree._Element | None = None

    def read(self, root: etree._Element) -> None:
        spots = [Spot((root.get("lang", ""),))]
        walk = etree.iterwalk(root, events=("start", "end", "comment", "pi"))
        for event, element in walk:
            is_block = (
                event in ("start", "end") and element.tag not in _INLINE and self._link is None
            )
            if is_block:
                self._end_line(spots[-1])
            if event == "start":
                if is_block:
                    spots.append(_within(spots[-1], element))
                self._begin(element)
                if element.tag in _HIDDEN:
                    walk.skip_subtree()
                continue
            if is_block:
                spots.pop()
            if element is self._link:
                self._link = None
            if element is not root:
                self._take(element.tail)
        self._end_line(spots[-1])

    def add(self, spot: Spot, kind: int, texts: list[str], urls: Iterable[str] = ()) -> None:
        words = " ".join(texts)
        if spot.landmark and "footer" in spot.landmark[-1]:
            words = _CLOCK.sub("(time)", words)
        if said := " ".join([*words.split(), *(f"<{url}>" for url in urls)]):
            place = _place_hash(spot.path) & ~3 | kind
            links = tuple(self._links) if kind in (LINKS, NAVIGATION) else ()
            mark = place << _SAID_BITS | _hash(said)
            self.lines.append(Line(mark, said, links, spot, not self._has_plain_words))

    def _begin(self, element: etree._Element) -> None:
        tag = element.tag
        for datum in _data(element):
            self.add(Spot(), DATA, [datum])
        if tag in _LINK_ATTRIBUTES and (link := element.get(_LINK_ATTRIBUTES[tag])) is not None:
            self._links.append(self._steady(link))
            self._turns_page |= element.get("rel") in ("prev", "next")
            if tag == "a" and self._link is None:
                self._link = element
        if tag in _MEDIA:
            is_counter = element.get("height") in ("0", "1")
            self._images += (
                self._steady(url)
                for name, url in element.items()
                if _MEDIA_ATTRIBUTE.fullmatch(name) and not (is_counter and name == "src")
            )
        if tag not in _HIDDEN:
            self._take(element.text)

    def _take(self, text: str | None) -> None:
        if text and not text.isspace():
            self._texts.append(text)
            self._has_plain_words |= self._link is None and any(map(str.isalnum, text))

    def _end_line(self, spot: Spot) -> None:
        if not (self._texts or self._links or self._images):
            return
        if self._links:
            is_a_label = not self._has_plain_words and sum(
                map(len, self._texts)
            ) < _LONGEST_LABEL * len(self._links)
            kind = (
                NAVIGATION
                if is_a_label and (self._turns_page or (spot.is_in_nav and not spot.is_in_main))
                else LINKS
            )
        else:
            kind = DATA if "head" in spot.path[:3] else TEXT
        self.add(spot, kind, self._texts, [*self._links, *self._images])
        self._texts, self._links, self._images = [], [], []
        self._turns_page = self._has_plain_words = False

    def _steady(self, url: str) -> str:
        """Spell a URL so that it is the same on each page and in each response."""
        url = url.strip()
        with suppress(ValueError):
            if "/cdn-cgi/l/email-protection#" in url:  # Cloudflare picks a new key each time.
                key, *scrambled = bytes.fromhex(url.partition("#")[2])
                return "mailto:" + bytes(byte ^ key for byte in scrambled).decode(errors="replace")
            if not _ABSOLUTE.match(url):
                url = urljoin(self._base_url, url)
        if "/cdn-cgi/content?" in url:  # Its hidden link for crawlers is random too.
            return url.partition("?")[0]
        return _UNIX_TIME.sub(_unless_now, _OF_ONE_VISIT.sub("", url))


def _within(outer: Spot, element: etree._Element) -> Spot:
    tag, role = element.tag, element.get("role")
    name = ""
    if tag in _NAMED:
        names = (element.get("id", ""), *element.get("class", "").split()[:1])
        name = next((each for each in names if _STEADY_NAME.fullmatch(each)), "")
    if tag in ("ul", "ol") and outer.landmark:  # A sidebar has several lists.
        name += "+" * len(list(islice(element.itersiblings(tag, preceding=True), 5)))
    path = (*outer.path, f"{tag} {name}" if name else tag)[:_DEEPEST]
    if tag == "main" or role == "main" or (tag == "article" and not outer.landmark):
        return Spot(path, is_in_main=True)
    if tag == "nav" or role == "navigation":
        return Spot(path, path, outer.is_in_main, is_in_nav=True, is_at_edge=not outer.is_in_main)
    # A header or an aside in the content is a part of that content.
    for each in () if outer.is_in_main else (tag, role or "", name):
        if (is_at_edge := bool(_EDGE.fullmatch(each))) or _SIDE.fullmatch(each):
            return Spot(path, path, is_in_nav=outer.is_in_nav, is_at_edge=is_at_edge)
    return outer._replace(path=path)


def _data(element: etree._Element) -> Iterator[str]:
    """Yield what the element tells search engines, in JSON-LD, microdata or Open Graph."""
    if element.tag == "script":
        if "ld+json" in element.get("type", "").lower():
            values = _JSON_VALUE.findall(element.text or "")
            yield from (re.sub(r'"\s*:\s*', '": ', value) for value in values)
    elif name := element.get("itemprop") or element.get("property"):
        attributes = ("href",) if element.tag == "link" else ("content", "value", "datetime")
        value = next(filter(None, map(element.get, attributes)), None)
        if value and "nonce" not in name and "csrf" not in name:
            yield f"{name}: {value}"


def _unless_now(found: re.Match[str]) -> str:
    return "" if abs(int(found[1]) - time.time()) < 60 else found[0]


@lru_cache(maxsize=256)
def _place_hash(path: tuple[str, ...]) -> int:
    return _hash("/".join(path))


def _hash(text: str) -> int:
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=_SAID_BITS // 8).digest()
    return int.from_bytes(digest, "big")
