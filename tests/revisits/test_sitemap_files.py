"""Sitemaps and feeds as sites serve them."""

import gzip
from datetime import datetime, timezone

import pytest

from scrapy_visitstate.features.sitemaps import parser
from scrapy_visitstate.features.sitemaps.parser import Kind, parse_robots, parse_sitemap, parse_time

BASE = "https://a.test/maps/sitemap.xml"
URLS = ["https://a.test/caf%C3%A9", "https://a.test/b?x=1&y=2"]
NOON = datetime(2026, 5, 1, 12, tzinfo=timezone.utc).timestamp()
XML = """<?xml version="1.0" encoding="UTF-8"?>
<?xml-stylesheet href="map.xsl"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:i="image" xmlns:x="xhtml">
  <url><i:image><i:loc>https://a.test/i.png</i:loc></i:image>
    <loc> https://a.test/café </loc><lastmod>2026-05-01T12:00:00Z</lastmod>
    <x:link rel="alternate" hreflang="de" href="https://a.test/de"/></url>
  <!-- A comment -->
  <url><loc><![CDATA[/b?x=1&y=2]]></loc></url>
</urlset>"""
RSS = """<rss><channel><link>https://a.test/</link><image><link>https://a.test/i</link></image>
<item><link>https://a.test/café</link><pubDate>Fri, 01 May 2026 14:00:00 +0200</pubDate></item>
<item><guid isPermaLink="false">http://id</guid></item><item><guid>https://a.test/b?x=1&amp;y=2</guid></item>
</channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><link href="https://a.test/"/>
<entry><link rel="edit" href="/edit"/><link href="/café"/><updated>2026-05-01T12:00Z</updated>
</entry><entry><link rel="alternate" hreflang="en" href="https://a.test/b?x=1&amp;y=2"/></entry></feed>"""
TEXT = "https://a.test/café\n\n  https://a.test/b?x=1&y=2"
SPELLINGS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
    "blank lines first": lambda text: f"\ufeff\r\n \n{text}".encode(),
    "bare ampersands": lambda text: text.replace("&amp;", "&").encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def urls(sitemap):
    return [entry.url for entry in sitemap.entries]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_format_gives_the_same_urls(spelling):
    for text, kind in ((XML, Kind.PAGES), (RSS, Kind.FEED), (ATOM, Kind.FEED), (TEXT, Kind.PAGES)):
        sitemap = parse_sitemap(SPELLINGS[spelling](text), BASE)
        assert (urls(sitemap), sitemap.kind, sitemap.problem) == (URLS, kind, "")
        assert [each.lastmod for each in sitemap.entries] == [None if text is TEXT else NOON, None]


@pytest.mark.parametrize(
    ("body", "count", "problem"),
    [
        (XML.encode()[:-40], 1, "not well-formed XML"),
        (XML.replace("]]></loc>", "]]>").encode(), 1, "line 8"),
        (f"{XML}<script>track()</script>".encode(), 2, "not well-formed XML"),
        (XML.encode("cp1252"), 0, "not well-formed XML"),
        (gzip.compress(XML.encode())[:-20], 0, "cannot be unpacked"),
        (b"<!DOCTYPE html><html><body>Not found", 0, "begins with <html>"),
        (b"<!doctype html><html>", 0, "not well-formed XML"),
        (f"ftp://a.test/\n{TEXT}\nhttp://[\nword".encode(), 2, "3 lines with no usable URL"),
        (TEXT.encode("cp1252"), 1, "1 line with no usable URL"),
        (b"https://a.test/" + b"a" * 3000, 0, "no usable URL"),
        (b"<urlset><url><lastmod/></url></urlset>", 0, "1 item with no usable URL"),
        (b"\x1b[2J\0", 0, "no usable URL"),
        (b"", 0, "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fault_is_named_and_the_entries_before_it_count(body, count, problem):
    sitemap = parse_sitemap(body, BASE)
    assert (len(sitemap.entries), problem in sitemap.problem) == (count, True), sitemap
    assert sitemap.problem.isprintable()


def test_entities_are_not_expanded(tmp_path):
    (tmp_path / "secret").write_text("secret")
    doctype = f'<!DOCTYPE urlset [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
    body = f"{doctype}<urlset><url><loc>https://a.test/&e;</loc></url></urlset>"
    assert "secret" not in str(parse_sitemap(body.encode(), BASE))


def test_limits(monkeypatch):
    monkeypatch.setattr(parser, "MAX_URLS", 2)
    assert not parse_sitemap(TEXT.encode(), BASE).problem
    long = parse_sitemap(f"{TEXT}\n{TEXT}".encode(), BASE)
    assert (urls(long), long.problem) == (URLS, "it has more than 2 entries")
    bomb = gzip.compress(b" " * 2**20) * 5000
    assert parse_sitemap(bomb, BASE).problem == "it is larger than 50 MB"


def test_robots_names_its_sitemaps_or_leaves_the_usual_one():
    text = "\ufeffSitemap: /a.xml # main\rUser-agent: *\r\n SITEMAP :https://b.test/b\n#Sitemap: /c"
    named, guessed = parse_robots(text.encode(), BASE), parse_robots(b"Sitemap:\nAllow: /", BASE)
    assert (urls(named), named.is_guess) == (["https://a.test/a.xml", "https://b.test/b"], False)
    assert (urls(guessed), guessed.is_guess) == (["https://a.test/sitemap.xml"], True)


def test_times():
    noons = "2026-05-01T12:00", "2026-05-01 12:00:00 UTC", "2026-05-01T06:30:00.000-05:30"
    noons += "2026-05-01T14:00:00+0200", "Fri, 01 May 2026 12:00:00 GMT"
    assert [*map(parse_time, noons)] == [NOON] * 5
    assert parse_time("2026-05-01") == NOON + 86400
    assert [*map(parse_time, ["2026", "0000-00-00", "2026-13-01", "now", "1 May"])] == [None] * 5
