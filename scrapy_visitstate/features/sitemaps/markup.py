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
#: The parser holds a tag, a comment or CDATA whole, so a new parser takes over after so much.
_MAX_TOKEN = 2**20
#: It also holds the names of all elements, and those that are open. No real file has so many.
_MAX_NAMES = 10_000
_MAX_DEPTH = 200_000
#: The most ``xml:base`` attributes that count at once.
_MAX_BASES = 10
#: The file is parsed inside so many elements. What a server prints around it is then mere content,
#: and an end tag too many does not end the document.
_WRAPPERS = 100
_WRAPPER = "_"
#: A ``<`` that begins no tag, comment or CDATA, as in a declaration or a DTD, or by mistake.
_BARE_BRACKET = re.compile(r"<(?!/?[A-Za-z_]|!--|!\[CDATA\[)")
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
#: A URL that has this character is not used.
_SPOILER = "\ufffd"
_USUAL_TAG = 256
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
            text, rest = _split_at_last_tag(rest + piece)
            self._feed(parser, text)
            yield self._take_found()
            if self._depth > _MAX_DEPTH or len(self._names) > _MAX_NAMES:
                raise TooLarge("it has too many different or unclosed elements")
            if self._held > _MAX_TOKEN:
                self._complain("it has a tag, a comment or CDATA that does not end within 1 MB")
                parser.close()  # This parses what it holds, which may be all after a stray quote.
                parser = self._new_parser()
        self._feed(parser, rest + _SPOILER)  # Some versions end an element that is cut off.
        was_sound = parser is first_parser and not _faults(parser)
        parser.close()
        if self._fields:
            self._end_entry()
        yield self._take_found()

        if self.format is None and self._first:
            self._complain(f"it is not a sitemap, but begins with <{printable(self._first, 40)}>")
        elif was_sound and not self._is_complete:
            self._complain("it ends in the middle of its XML")
        elif faults := _faults(first_parser):  # A later one's may be due to its late start.
            message = printable(faults[0].message.strip(), 200)
            self._complain(f"it is not well-formed XML (line {faults[0].line}: {message})")

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        self._held = 0
        if tag == _WRAPPER:
            return
        if (name := self._names.get(tag)) is None:
            name = self._names[tag] = tag.rpartition("}")[2].rpartition(":")[2].lower()
        if attributes and _XML_BASE in attributes and len(self._bases) < _MAX_BASES:
            with suppress(ValueError):
                base = urljoin(self._bases[-1][1], self._unescaped(attributes[_XML_BASE]))
                self._bases.append((self._depth, base[:_MAX_TEXT]))
        if self.format is None:
            self.format = FORMATS.get(name)
            self._first = self._first or name
        elif self._entry is None:
            if name in self.format.entries:
                self._entry = tag, self._depth
        elif name in self.format.entries and tag in (self._entry[0], name) and self._fields:
            self._end_entry()  # It has not been closed.
            self._entry = tag, self._depth
        elif self._field is not None:
            self._text += _SPOILER  # With a tag in its midst, it is no URL.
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

    def _feed(self, parser: Any, text: str) -> None:
        text, dropped = _CONTROL.subn("", text)  # In CDATA, one would cost the URL.
        if dropped:
            self._complain("it has control characters, which are dropped")
        text = _BARE_BRACKET.sub("&#60;", text.replace("&", "&#38;"))
        self._held += len(text)
        parser.feed(text)

    def _new_parser(self) -> Any:
        """The innermost wrappers stand for any elements that are open."""
        parser = etree.XMLParser(target=self, recover=True)
        self._depth -= _WRAPPERS
        parser.feed(f"<{_WRAPPER}>" * _WRAPPERS)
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


def _faults(parser: Any) -> list[Any]:
    """Its errors, but for that the wrappers are never closed."""
    unclosed = etree.ErrorTypes.ERR_TAG_NOT_FINISHED, etree.ErrorTypes.ERR_DOCUMENT_END
    return [
        each for each in parser.feed_error_log.filter_from_fatals() if each.type not in unclosed
    ]


def _split_at_last_tag(text: str) -> tuple[str, str]:
    """Keep a tag near the end for the next piece, which may have the rest of it."""
    index = text.rfind("<", -_USUAL_TAG)
    return (text, "") if index < 0 else (text[:index], text[index:])
