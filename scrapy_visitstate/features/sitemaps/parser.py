"""Reads a sitemap, a sitemap index, a list of URLs, or an RSS or Atom feed."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import urljoin

from lxml import etree  # type: ignore[import-untyped]
from w3lib.encoding import html_to_unicode
from w3lib.url import safe_url_string

from ...common.origins import split_origin
from ...common.text import plural, printable

#: The limits of the protocol at sitemaps.org.
MAX_URLS = 50_000
MAX_BYTES = 50 * 2**20
MAX_URL_LENGTH = 2048
#: A bare date has ended in every time zone this long after it began in Greenwich.
_END_OF_DAY = 36 * 3600
_CHUNK = 2**16
_PREAMBLE = re.compile(rb"\A(?:\xef\xbb\xbf|\s|<!--[^>]*-->){1,1000}")
_BARE_AMPERSAND = re.compile(rb"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!#?\w{1,20};)", re.DOTALL)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ]\s*(\d\d:\d\d(?::\d\d)?)([.,]\d+)?)? ?(.*)")
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)?|Z|UTC|GMT|")


class Kind(Enum):
    #: It lists other files.
    INDEX = auto()
    PAGES = auto()
    #: It lists only the latest pages.
    FEED = auto()


#: By the name of the root: the kind, and the names of an entry, of its URL and of its times.
_FORMATS = {
    "sitemapindex": (Kind.INDEX, "sitemap", "loc", ()),
    "urlset": (Kind.PAGES, "url", "loc", ("lastmod",)),
    "rss": (Kind.FEED, "item", "link", ("updated", "pubdate", "date")),
    "rdf": (Kind.FEED, "item", "link", ("date",)),
    "feed": (Kind.FEED, "entry", "link", ("updated", "published")),
}


class Entry(NamedTuple):
    url: str
    #: In seconds since 1970.
    lastmod: float | None = None


@dataclass
class Sitemap:
    kind: Kind = Kind.PAGES
    entries: list[Entry] = field(default_factory=list)
    #: What is wrong with the file. The entries before the fault still count.
    problem: str = ""
    #: Whether its entry is only the usual place of a sitemap, which no robots.txt has named.
    is_guess: bool = False
    has_known_root: bool = False


class _Malformed(Exception):
    pass


def parse_sitemap(body: bytes, url: str) -> Sitemap:
    sitemap = Sitemap()
    try:
        if body.startswith(b"\x1f\x8b"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        if len(body) > MAX_BYTES:
            raise _Malformed(f"it is larger than {MAX_BYTES // 2**20} MB")
        if not body.strip():
            raise _Malformed("it is empty")
        if _text(body[:1024]).lstrip().startswith("<"):
            _collect(sitemap, _xml_entries(body, sitemap), url)
        else:
            lines = (line.strip() for line in io.StringIO(_text(body), newline=None))
            _collect(sitemap, ((line, "") for line in lines if line and line[0] != "#"), "")
    except (OSError, EOFError, zlib.error) as error:
        sitemap.problem = f"it cannot be unpacked ({error})"
    except etree.XMLSyntaxError as error:
        sitemap.problem = f"it is not well-formed XML ({printable(error.msg, 200)})"
    except _Malformed as error:
        sitemap.problem = str(error)
    return sitemap


def parse_robots(body: bytes, url: str) -> Sitemap:
    """The sitemaps that a robots.txt names, or else the usual one."""
    named = re.findall(r"(?im)(?:^|\r)[ \t]*sitemap[ \t]*:[ \t]*([^\r\n#]*[^\s#])", _text(body))
    sitemap = Sitemap(Kind.INDEX, is_guess=not named)
    with suppress(_Malformed):
        _collect(sitemap, ((each, "") for each in named or ["/sitemap.xml"]), url)
    return sitemap


def parse_time(text: str) -> float | None:
    """The latest moment that a W3C or an RFC 822 time can stand for. With no zone, it is UTC."""
    with suppress(ValueError, OverflowError):
        if (found := _DATE.fullmatch(text)) is None:
            moment = parsedate_to_datetime(text)
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
        day, time, fraction, zone = found.groups()
        if offset := _OFFSET.fullmatch(zone):
            start = datetime.fromisoformat(f"{day}T{time or '00:00'}+00:00").timestamp()
            if time is None:
                return start + _END_OF_DAY
            ahead = int(offset[2] or 0) * 3600 + int(offset[3] or 0) * 60
            start += ahead if offset[1] == "-" else -ahead
            return start + float(f"0.{(fraction or '.0')[1:7]}")
    return None


def _collect(sitemap: Sitemap, found: Iterator[tuple[str, str]], base: str) -> None:
    bad = 0
    example = ""
    for number, (text, time) in enumerate(found):
        if number == MAX_URLS:
            raise _Malformed(f"it has more than {MAX_URLS:,} entries")
        if (url := _usable(text, base)) is not None:
            sitemap.entries.append(Entry(url, parse_time(time) if time else None))
        else:
            bad += 1
            example = example or text
    if bad:
        what = plural(bad, "line" if not base else "item")
        raise _Malformed(f"it has {what} with no usable URL, such as {printable(example, 80)!r}")


def _usable(text: str, base: str) -> str | None:
    if not text or len(text) > MAX_URL_LENGTH or re.search("[\0-\x1f\ufffd]", text):
        return None
    with suppress(ValueError):
        url = safe_url_string(urljoin(base, text) if text[0] == "/" else text)
        host, origin = split_origin(url)
        return url if host and origin.startswith(("http://", "https://")) else None
    return None


def _xml_entries(body: bytes, sitemap: Sitemap) -> Iterator[tuple[str, str]]:
    """Yield each entry's URL and time, and set the sitemap's kind. One is in memory at a time."""
    events = _xml_events(body)
    _, root = next(events)
    if _name(root) not in _FORMATS:
        raise _Malformed(f"it is not a sitemap, but begins with <{printable(_name(root), 40)}>")
    sitemap.kind, entry, link, times = _FORMATS[_name(root)]
    sitemap.has_known_root = True
    is_in_entry = False
    for event, element in events:
        is_entry = _name(element) == entry
        if event == "start":
            is_in_entry = is_in_entry or is_entry
        elif is_entry or not is_in_entry:
            if is_entry:
                texts = _texts(element)
                if link in texts or sitemap.kind is not Kind.FEED:
                    yield texts.get(link, ""), next((texts[t] for t in times if t in texts), "")
            is_in_entry = False
            if (parent := element.getparent()) is not None:
                element.clear()
                del parent[: parent.index(element)]


def _xml_events(body: bytes) -> Iterator[tuple[str, Any]]:
    if b"\0" not in body[:4]:  # Two faults are so common that Scrapy's own parser bears them.
        body = _BARE_AMPERSAND.sub(lambda found: found[1] or b"&amp;", _PREAMBLE.sub(b"", body, 1))
    parser = etree.XMLPullParser(("start", "end"), resolve_entities=False, remove_comments=True)
    try:
        for start in range(0, len(body), _CHUNK):
            parser.feed(body[start : start + _CHUNK])
            yield from parser.read_events()
        parser.close()
    except etree.XMLSyntaxError:
        yield from parser.read_events()
        raise
    yield from parser.read_events()


def _texts(entry: Any) -> dict[str, str]:
    texts: dict[str, str] = {}
    for child in entry:
        if child.get("rel", "alternate") == "alternate" and child.get("isPermaLink") != "false":
            text = child.get("href") or child.text or ""
            texts.setdefault(_name(child), text.strip())
    if texts.get("guid", "").startswith("http"):
        texts.setdefault("link", texts["guid"])
    return texts


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].lower()


def _text(body: bytes) -> str:
    return html_to_unicode("charset=utf-8", body)[1]
