"""Reads a sitemap, a sitemap index, a list of URLs, an RSS or Atom feed, or a robots.txt."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple
from urllib.parse import urljoin

from w3lib.url import safe_url_string

from ...common.origins import split_origin, target_of_url
from ...common.text import digest_of, plural, printable
from ...engine.compat.plain_urls import is_plain_url
from .markup import FORMATS, Kind, Markup, RawEntry
from .times import parse_time
from .unpacking import Text, TooLarge

#: Ten times what the protocol at sitemaps.org allows, since sites do exceed that.
MAX_URLS = 500_000
#: Scrapy's own default.
MAX_URL_LENGTH = 2083
#: The entries are kept, and applied, in batches of so many.
BATCH = 200
_BLANK = " \t\n\ufeff"
_XML = re.compile(rf"\A<|<(?:\?xml|(?:\w+:)?(?:{'|'.join(FORMATS)})[\s>])", re.IGNORECASE)
_SITEMAP_LINE = re.compile(r"site-?maps?(?:\s*:|\s+(?=http))([^#]*)", re.IGNORECASE)
_BETWEEN_URLS = re.compile(r"[ \t](?=https?://)")
_UNUSABLE = re.compile("[\0-\x1f\ufffd]")


class Entry(NamedTuple):
    url: str
    #: In seconds since 1970.
    lastmod: float | None = None


class Sitemap:
    """What a file lists. The entries are kept compressed, since they may wait for hours.

    ``parse`` and ``parse_robots`` fill it in short steps, and yield after each.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self.kind = Kind.PAGES
        #: How many entries it has.
        self.count = 0
        #: Whether its entry is only the usual place of a sitemap, which no robots.txt has named.
        self.is_guess = False
        self.has_known_root = False
        self._problems: dict[str, None] = {}
        self._packed: list[bytes] = []
        self._unpacked: list[Entry] = []
        self._unusable = 0
        self._first_unusable = ""
        self._odd_time = ""

    @property
    def problem(self) -> str:
        """What is wrong with the file. The entries that could be read still count."""
        return "; ".join(self._problems)

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return sum(map(len, self._packed))

    @property
    def digest(self) -> str:
        return digest_of(b"".join(self._packed))

    def complain(self, problem: str) -> None:
        self._problems[problem] = None

    def batches(self, skip: int = 0) -> Iterator[list[Entry]]:
        for packed in self._packed[skip:]:
            yield [Entry(*each) for each in json.loads(zlib.decompress(packed))]

    def parse(self, body: bytes) -> Iterator[None]:
        return self._collect(self._entries(Text(body, self.complain)))

    def parse_robots(self, body: bytes) -> Iterator[None]:
        """Take the sitemaps that a robots.txt names, or else the usual one."""
        self.kind = Kind.INDEX
        # A fault in its text is most likely in another line, and is not worth a warning.
        lines = _lines(Text(body, lambda problem: None), lambda: True)
        yield from self._collect(map(self._named, lines))
        if not self.count:
            self.is_guess = True
            self._add(RawEntry("/sitemap.xml", base=self._url))
            self._pack()

    def _named(self, lines: list[str]) -> list[RawEntry]:
        found = filter(None, map(_SITEMAP_LINE.match, lines))
        links = (link.strip("\"'<>, \t") for each in found for link in _BETWEEN_URLS.split(each[1]))
        return [RawEntry(link, base=self._url) for link in links if link]

    def _entries(self, text: Text) -> Iterator[list[RawEntry]]:
        pieces = iter(text)
        for head in pieces:
            if head.strip(_BLANK):
                break
            yield []
        else:
            if text.is_whole:
                self.complain("it is empty")
            return
        if _XML.search(head.lstrip(_BLANK)):
            yield from self._xml_entries(chain([head], pieces))
        else:
            for lines in _lines(chain([head], pieces), lambda: text.is_whole):
                yield [RawEntry(line) for line in lines if not line.startswith("#")]

    def _xml_entries(self, pieces: Iterable[str]) -> Iterator[list[RawEntry]]:
        markup = Markup(self._url, self.complain)
        for entries in markup.read(pieces):
            if markup.format is not None:
                self.kind = markup.format.kind
                self.has_known_root = True
            yield entries

    def _collect(self, steps: Iterable[list[RawEntry]]) -> Iterator[None]:
        try:
            for entries in steps:
                for entry in entries:
                    self._add(entry)
                yield
        except TooLarge as error:
            self.complain(str(error))
        self._pack()
        if self._unusable:
            what = plural(self._unusable, "item" if self.has_known_root else "line")
            example = printable(self._first_unusable, 80)
            self.complain(f"it has {what} with no usable URL, such as {example!r}")
        if self._odd_time:
            example = printable(self._odd_time, 40)
            self.complain(f"it has times that cannot be read, such as {example!r}")

    def _add(self, entry: RawEntry) -> None:
        if self.count + self._unusable == MAX_URLS:
            raise TooLarge(f"it has more than {MAX_URLS:,} entries")
        if (url := _usable(entry.link, entry.base)) is None:
            self._unusable += 1
            self._first_unusable = self._first_unusable or entry.link
            return
        lastmod = parse_time(entry.time) if entry.time else None
        if lastmod is None:
            self._odd_time = self._odd_time or entry.time
        self.count += 1
        self._unpacked.append(Entry(url, lastmod))
        if len(self._unpacked) == BATCH:
            self._pack()

    def _pack(self) -> None:
        if self._unpacked:
            self._packed.append(zlib.compress(json.dumps(self._unpacked).encode()))
            self._unpacked = []


def _lines(pieces: Iterable[str], is_whole: Callable[[], bool]) -> Iterator[list[str]]:
    """Yield the lines that each piece completes, but for the blank ones."""
    rest = ""
    for piece in pieces:
        *lines, rest = (rest + piece).split("\n")
        rest = rest.lstrip()[: 2 * MAX_URL_LENGTH]
        yield _stripped(lines)
    if is_whole():  # Or the last line may be half a URL.
        yield _stripped([rest])


def _stripped(lines: list[str]) -> list[str]:
    return [stripped for line in lines if (stripped := line.strip().strip(_BLANK))]


def _usable(link: str, base: str) -> str | None:
    if len(link) > MAX_URL_LENGTH:
        return None
    with suppress(ValueError):
        url = link if is_plain_url(link) else _resolved(link, base)
        host, origin = split_origin(url)
        return url if host and origin.startswith(("http://", "https://")) else None
    return None


def _resolved(link: str, base: str) -> str:
    link = link.replace("\n", "").replace("\t", "")  # As browsers do.
    if not link or _UNUSABLE.search(link):
        raise ValueError(link)
    first_part = re.split("[/:]", link.lower())[0].removeprefix("www.")
    if base and first_part == target_of_url(base).host.removeprefix("www."):
        link = f"//{link}"  # Only its scheme is missing.
    is_absolute = link.lower().startswith(("http://", "https://"))
    return safe_url_string(link if is_absolute else urljoin(base, link))
