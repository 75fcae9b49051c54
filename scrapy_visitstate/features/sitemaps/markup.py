"""Finds the entries in the XML of a sitemap or a feed, with no tree, and past any faults."""

import html
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from html.entities import html5
from typing import Any, NamedTuple
from urllib.parse import urljoin

from lxml import etree  # type: ignore[import-untyped]

from ...common.text import printable
from .unpacking import TooLarge

#: More of an element's text than this is not kept. No usable URL is so long.
_MAX_TEXT = 20_000
#: The parser holds a tag, a comment or CDATA whole, so one that is longer than this is passed over.
_MAX_TOKEN = 2**20
#: It also holds the names of all elements, and those that are open. No real file has so many.
_MAX_NAMES = 10_000
_MAX_DEPTH = 200_000
#: The most ``xml:base`` attributes that count at once.
_MAX_BASES = 10
#: The file is parsed inside so many elements. What a server prints around it is then mere content,
#: and an end tag too many does not end the document.
_WRAPPERS = 100
#: A ``<`` that begins no tag, comment or CDATA, as in a declaration or a DTD, or by mistake.
_BARE_BRACKET = re.compile(r"<(?!/?[A-Za-z_]|!--|!\[CDATA\[)")
_LONGEST_OPENER = len("<![CDATA[")
_REFERENCE = re.compile(r"&(#\d{1,8}|#[xX][0-9a-fA-F]{1,8}|\w+);")
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"


class Kind(Enum):
    #: It lists other files.
    INDEX = auto()
    PAGES = auto()
    #: It lists only the latest pages.
    FEED = auto()


class Format(NamedTuple):
    kind: Kind
    #: The names of an entry, and of its children that may have its URL and its time, best first.
    entries: tuple[str, ...]
    links: tuple[str, ...]
    times: tuple[str, ...] = ()


#: By the name of the root.
FORMATS = {
    "sitemapindex": Format(Kind.INDEX, ("sitemap", "url"), ("loc",)),
    "urlset": Format(Kind.PAGES, ("url", "sitemap"), ("loc",), ("lastmod",)),
    "rss": Format(Kind.FEED, ("item",), ("link", "guid"), ("updated", "pubdate", "date")),
    "rdf": Format(Kind.FEED, ("item",), ("link",), ("date",)),
    "feed": Format(Kind.FEED, ("entry",), ("link",), ("updated", "published")),
}


class RawEntry(NamedTuple):
    link: str
    time: str = ""
    #: What a relative link is resolved against. With none, the link must be absolute.
    base: str = ""


class _Field(NamedTuple):
    """A child of an entry."""

    text: str
    base: str


class Markup:
    """The target of an lxml parser, which calls ``start``, ``data`` and ``end``.

    The parser recovers from faults, but it drops a bare ``&`` with the word after it, and from its
    first fault on every ``&amp;`` too. Either would turn a URL into another. So it is given each
    ``&`` as a numeric reference, which it keeps, and the texts that matter are unescaped here. It
    thus never sees an entity or a DTD, and can neither expand nor fetch one.
    """

    def __init__(self, url: str, complain: Callable[[str], None]) -> None:
        self._complain = complain
        #: None until a known root has begun.
        self.format: Format | None = None
        #: The name of the file's first element.
        self._first = ""
        self._is_complete = False
        self._found: list[RawEntry] = []
        #: By tag, the name with no namespace or prefix.
        self._names: dict[str, str] = {}
        #: How many characters the parser has taken since it last called.
        self._held = 0
        self._depth = 0
        #: The URLs that relative links go by, each with the depth of the element that has set it.
        self._bases = [(-math.inf, url)]
        #: The open entry's tag and depth, and its fields by name and by whether they are foreign.
        self._entry: tuple[str, int] | None = None
        self._fields: dict[tuple[str, bool], _Field] = {}
        #: The open field, and its text so far.
        self._field: tuple[str, bool] | None = None
        self._text = ""

    def read(self, pieces: Iterable[str]) -> Iterator[list[RawEntry]]:
        """Yield the entries that each piece completes."""
        parser = first_parser = self._new_parser()
        rest = ""
        for piece in pieces:
            text, rest = _split_at_opener(rest + piece)
            text = _escaped(text)
            self._held += len(text)
            parser.feed(text)
            yield self._take_found()
            if self._depth > _MAX_DEPTH or len(self._names) > _MAX_NAMES:
                raise TooLarge("it has too many different or unclosed elements")
            if self._held > _MAX_TOKEN:
                self._complain("it has a tag, a comment or CDATA of over 1 MB, which is skipped")
                parser = self._new_parser()
        # The parser is not closed, since it would then pass off half a URL as a whole one.
        parser.feed(_escaped(rest))
        if self._fields:
            self._end_entry()
        yield self._take_found()
        # What a later parser finds wrong may only be due to its late start.
        self._judge(
            first_parser.feed_error_log.filter_from_fatals(), has_seen_all=parser is first_parser
        )

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        self._held = 0
        if (name := self._names.get(tag)) is None:
            name = self._names[tag] = tag.rpartition("}")[2].rpartition(":")[2].lower()
        if attributes and _XML_BASE in attributes and len(self._bases) < _MAX_BASES:
            with suppress(ValueError):
                base = urljoin(self._bases[-1][1], self._unescaped(attributes[_XML_BASE]))
                self._bases.append((self._depth, base[:_MAX_TEXT]))
        if self.format is None:
            self.format = FORMATS.get(name)
            if self._depth > 0 and not self._first:
                self._first = name
        elif self._entry is None:
            if name in self.format.entries:
                self._entry = tag, self._depth
        elif name in self.format.entries and tag in (self._entry[0], name) and self._fields:
            self._end_entry()  # It has not been closed.
            self._entry = tag, self._depth
        elif self._field is not None:
            self._text += "\ufffd"  # With a tag in its midst, it is no URL.
        elif self._depth == self._entry[1] + 1 and name in self.format.links + self.format.times:
            is_foreign = self._namespace(tag) != self._namespace(self._entry[0])
            self._start_field((name, is_foreign), attributes)

    def data(self, text: str) -> None:
        self._held = 0
        if self._field is not None and len(self._text) < _MAX_TEXT:
            self._text = (self._text + text).lstrip()

    def end(self, tag: str) -> None:
        if self._entry is None:
            self._is_complete = self._is_complete or self._names.get(tag) in FORMATS
        elif self._depth == self._entry[1]:
            self._end_entry()
        elif self._field is not None and self._depth == self._entry[1] + 1:
            self._keep(self._field, self._text)
            self._field = None
        if self._bases[-1][0] == self._depth:
            self._bases.pop()
        self._depth -= 1

    def close(self) -> None:
        """lxml asks this of every target."""

    def _judge(self, faults: Any, *, has_seen_all: bool) -> None:
        if self.format is None and self._first:
            self._complain(f"it is not a sitemap, but begins with <{printable(self._first, 40)}>")
        elif faults:
            message = printable(faults[0].message.strip(), 200)
            self._complain(f"it is not well-formed XML (line {faults[0].line}: {message})")
        elif has_seen_all and not self._is_complete:
            self._complain("it ends in the middle of its XML")

    def _new_parser(self) -> Any:
        """The innermost wrappers stand for any elements that are open."""
        parser = etree.XMLParser(target=self, recover=True)
        self._depth -= _WRAPPERS
        parser.feed("<_>" * _WRAPPERS)
        return parser

    def _namespace(self, tag: str) -> str:
        return tag[: -len(self._names[tag])]

    def _start_field(self, field: tuple[str, bool], attributes: Mapping[str, str]) -> None:
        if attributes.get("rel", "alternate") != "alternate":
            return
        if "href" in attributes:
            self._keep(field, attributes["href"][:_MAX_TEXT])
        elif attributes.get("isPermaLink") != "false":
            self._field, self._text = field, ""

    def _keep(self, field: tuple[str, bool], text: str) -> None:
        text = self._unescaped(text).strip()
        if not text or (field[0] == "guid" and not text.startswith(("http:", "https:"))):
            return
        if field == ("loc", False) and field in self._fields:  # One entry may have several.
            self._give_entry()
        self._fields.setdefault(field, _Field(text, self._bases[-1][1]))

    def _end_entry(self) -> None:
        self._give_entry()
        self._entry = self._field = None

    def _give_entry(self) -> None:
        assert self.format is not None
        link, time = self._best(self.format.links), self._best(self.format.times)
        if link.text or self.format.kind is not Kind.FEED:  # A feed's item needs no link.
            self._found.append(RawEntry(link.text, time.text, link.base))
        self._fields.clear()

    def _best(self, names: tuple[str, ...]) -> _Field:
        for name in names:
            if field := self._fields.get((name, False)) or self._fields.get((name, True)):
                return field
        return _Field("", "")

    def _take_found(self) -> list[RawEntry]:
        found, self._found = self._found, []
        return found

    def _unescaped(self, text: str) -> str:
        """Unlike ``html.unescape``, this leaves ``?a=1&copy=2`` alone."""
        return _REFERENCE.sub(self._character, text) if "&" in text else text

    def _character(self, reference: re.Match[str]) -> str:
        if reference[1].startswith("#") or f"{reference[1]};" in html5:
            return html.unescape(reference[0])
        self._complain("it has entities that neither XML nor HTML defines, which are left as text")
        return reference[0]


def _escaped(text: str) -> str:
    return _BARE_BRACKET.sub("&#60;", text.replace("&", "&#38;"))


def _split_at_opener(text: str) -> tuple[str, str]:
    """Split off a ``<`` near the end, since only the next piece will show what it begins."""
    index = text.rfind("<", -_LONGEST_OPENER)
    return (text, "") if index < 0 else (text[:index], text[index:])
