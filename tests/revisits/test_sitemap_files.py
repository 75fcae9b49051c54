"""Sitemaps and feeds as sites serve them."""

import gzip
import html
import tracemalloc
from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.crawler import Crawler
from scrapy.http import Request, Response
from scrapy.spiders import SitemapSpider

from scrapy_visitstate.features.sitemaps import parser, unpacking
from scrapy_visitstate.features.sitemaps.markup import Kind
from scrapy_visitstate.features.sitemaps.parser import Sitemap
from scrapy_visitstate.features.sitemaps.times import parse_time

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
PHP_WARNING = "<br />\n<b>Warning</b>:  Undefined $x in <b>/srv/map.php</b> on line <b>3</b><br>\n"


def packed(text):
    return gzip.compress(text.encode() if isinstance(text, str) else text, mtime=0)


SPELLINGS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "UTF-16 in name only": lambda text: text.replace("UTF-8", "utf-16").encode(),
    "UTF-32": lambda text: text.encode("utf-32"),
    "blank lines first": lambda text: f"\ufeff\r\n \n{text}".encode(),
    "a BOM after blank lines": lambda text: ("\n" * 40_000 + f"\ufeff{text}").encode(),
    "bare ampersands": lambda text: text.replace("&amp;", "&").encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "gzip": packed,
    "gzip twice": lambda text: packed(packed(text)),
    "gzip in two members": lambda text: packed(text[:30]) + packed(text[30:]),
    "gzip and a newline": lambda text: packed(text) + b"\n",
    "gzip and a comment": lambda text: packed(text) + b"<!-- cached in 0.2 s -->",
    "gzip and padding": lambda text: packed(text) + bytes(512),
}
XML_SPELLINGS = {
    "a PHP warning first": lambda text: f"{PHP_WARNING}{text}".encode(),
    "a plain warning first": lambda text: f"Deprecated: a < b & c\n{text}".encode(),
    "a comment first": lambda text: f"<!-- no <sitemapindex> here -->{text}".encode(),
    "a DTD": lambda text: f'<!DOCTYPE x SYSTEM "x.dtd">{text}'.encode(),
    "a script last": lambda text: f"{text}<script>track()</script>".encode(),
    "HTML's entities": lambda text: text.replace("é", "&eacute;").encode(),
    "numeric references": lambda text: text.replace("é", "&#xE9;").encode(),
    "declared Latin-1": lambda text: (
        '<?xml version="1.0" encoding="ISO-8859-1"?>' + text.rpartition("?>")[2]
    ).encode("latin-1"),
    "an unknown encoding": lambda text: text.replace("UTF-8", "unicode-9").encode(),
}


def parsed(body, *, robots=False):
    sitemap = Sitemap(BASE)
    body = body.encode() if isinstance(body, str) else body
    for _ in sitemap.parse_robots(body) if robots else sitemap.parse(body):
        pass
    return sitemap


def entries(sitemap):
    return [entry for batch in sitemap.batches() for entry in batch]


def urls(sitemap):
    return [entry.url for entry in entries(sitemap)]


def urlset(*contents):
    return f"<urlset>{''.join(f'<url>{content}</url>' for content in contents)}</urlset>"


def read_by_scrapy(body):
    spider = SitemapSpider.from_crawler(Crawler(SitemapSpider), name="stock")
    response = Response(BASE, body=body, request=Request(BASE))
    return [request.url for request in spider._parse_sitemap(response)]


@pytest.mark.parametrize("spelling", SPELLINGS | XML_SPELLINGS)
def test_each_format_gives_the_same_urls(spelling):
    formats = [(XML, Kind.PAGES), (RSS, Kind.FEED), (ATOM, Kind.FEED)]
    for text, kind in [*formats, (TEXT, Kind.PAGES)] if spelling in SPELLINGS else formats:
        sitemap = parsed((SPELLINGS | XML_SPELLINGS)[spelling](text))
        assert (urls(sitemap), sitemap.kind, sitemap.problem) == (URLS, kind, "")
        assert [each.lastmod for each in entries(sitemap)] == [None if text is TEXT else NOON, None]


@pytest.mark.parametrize(
    "text",
    [
        '<s:urlset xmlns:s="x"><s:url><s:loc>/a</s:loc></s:url></s:urlset>',
        "<URLSET xmlns='no URI'><URL><LOC>/a</LOC></URL></URLSET>",
        "<urlset><url><i:image><i:loc>/i.png</i:loc></i:image><loc>/a</loc></url></urlset>",
        '<urlset xmlns:i="i"><url><i:loc>/i.png</i:loc><loc>/a</loc><i:url/></url></urlset>',
        '<urlset xmlns="x"><url xmlns=""><loc>/<!-- c -->a</loc></url></urlset>',
        "<urlset><url><loc>\n  a.test/\na&nbsp;</loc></url></urlset>",
        '<r:RDF xmlns:r="r" xmlns="rss"><item><link>../a</link></item></r:RDF>',
    ],
)
def test_namespaces_and_layouts(text):
    sitemap = parsed(text)
    assert (urls(sitemap), sitemap.problem) == (["https://a.test/a"], "")


@pytest.mark.parametrize(
    ("third", "path", "problem"),
    [
        (b"<loc>/c&nbsp;</loc>", "/c", ""),
        (b"<loc>/caf&eacute;</loc>", "/caf%C3%A9", ""),
        (b"<loc>/c?a=1&b=2&copy=3&reg</loc>", "/c?a=1&b=2&copy=3&reg", ""),
        (b"<loc>/c?a=1&region;b</loc>", "/c?a=1&region;b", "neither XML nor HTML defines"),
        (b"<loc><![CDATA[/c?a&amp;b&#38;<]]></loc>", None, ""),
        (b"<loc>/c</loc><title>1 < 2 & 3</title>", "/c", ""),
        (b"<loc>/c\x0b</loc>", "/c", "control characters"),
        (b"<loc>/c</loc>\0", "/c", "control characters"),
        (b"<loc><![CDATA[/c\x0b]]></loc>", "/c", "control characters"),
        (b"<loc>/c</loc><!-- \x0b -->", "/c", "control characters"),
        (b"<loc>/c</loc><a b='\x0b'/>", "/c", "control characters"),
        (b"<loc>/c</loc><a b='<i>' c='it's'/>", "/c", "line 3"),
        (b"<loc>/c</loc><!-- a -- b -->", "/c", "line 3"),
        (b"<loc>/caf\xe9</loc>", "/caf%C3%A9", "not UTF-8"),
        (b"<loc>/c</loc><br>", "/c", "line 3"),
        (b"<loc>/c</loc></b>", "/c", "line 3"),
        (b"<loc>/c", "/c", "line 3"),
        (b"<loc>/c</loc><a href=x>", "/c", "line 3"),
    ],
)
def test_a_fault_in_one_entry_damages_no_other(third, path, problem):
    paths = [f"/{number}?a=1&b=%C3%A9" for number in range(5000)]
    contents = [f"<loc>/{number}?a=1&amp;b=é</loc>".encode() for number in range(5000)]
    paths[2], contents[2] = path or "/c?a&amp;b&#38;%3C", third
    sitemap = parsed(b"<urlset><url>%b</url></urlset>" % b"</url>\n<url>".join(contents))
    assert urls(sitemap) == [f"https://a.test{path}" for path in paths]
    assert problem in sitemap.problem
    assert bool(sitemap.problem) == bool(problem)


def test_a_tag_left_open_in_every_entry_loses_none():
    assert parsed(urlset(*(f"<loc>/{number}</loc><br>" for number in range(5000)))).count == 5000


def test_an_entry_may_have_several_urls():
    assert urls(parsed(urlset(f"<loc>{URLS[0]}</loc><loc>{URLS[1]}</loc>"))) == URLS


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.text("a&;#<=é3 ]'", max_size=9), st.booleans()), min_size=1, max_size=5),
    st.integers(1, 40),
)
def test_any_well_formed_file_is_read_as_scrapy_reads_it(links, piece):
    links = [(f"https://a.test/?{query}x", is_cdata) for query, is_cdata in links]
    texts = (f"<![CDATA[{url}]]>" if is_cdata else html.escape(url) for url, is_cdata in links)
    body = urlset(*(f"<loc>{text}</loc>" for text in texts)).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unpacking, "PIECE", piece)
        sitemap = parsed(body)
    assert (urls(sitemap), sitemap.problem) == (read_by_scrapy(body), "")


@pytest.mark.parametrize(
    "spoil",
    [
        *(
            lambda body, f=f: body.replace(b"<x/>", b"<x>%b</x>" % f)
            for f in (b"&nbsp;", b"\x01", b"\xe9", b"<b>")
        ),
        lambda body: packed(body) + b"\n",
        lambda body: packed(body)[:-4],
        lambda body: packed(body)[:-8] + bytes(8),
    ],
)
def test_a_faulty_file_gives_all_that_scrapy_gets_from_it(spoil):
    expected = [f"https://a.test/{number}" for number in range(500)]
    text = urlset(*(f"<loc>{url}</loc>" for url in expected)).replace("/2</loc>", "/2</loc><x/>")
    body = spoil(text.encode())
    assert set(read_by_scrapy(body)) <= set(expected)
    assert urls(parsed(body)) == expected


@pytest.mark.parametrize("pack", [str.encode, packed], ids=["plain", "gzip"])
def test_a_file_that_is_cut_anywhere_gives_whole_urls_and_says_so(pack):
    for text in (XML, RSS, ATOM, f"{TEXT}\n") if pack is packed else (XML, RSS, ATOM):
        body, counts = pack(text), set()
        for length in range(2, len(body)):
            sitemap = parsed(body[:length])
            assert urls(sitemap) == URLS[: sitemap.count]
            assert sitemap.problem
            counts.add(sitemap.count)
        assert counts == {0, 1, 2}


@pytest.mark.parametrize(
    ("body", "count", "problem"),
    [
        (XML[:-40], 1, "ends in the middle of its XML"),
        (XML.replace("]]></loc>", "]]>"), 2, "not well-formed XML (line 8"),
        (XML.encode("cp1252"), 2, "not UTF-8"),
        (TEXT.encode("cp1252"), 2, "not UTF-8"),
        (packed(XML)[:-4], 2, "gzip data is damaged"),
        (b"\x1f\x8b\x08" + b"\xff" * 20, 0, "gzip data is damaged"),
        ("<!DOCTYPE html><html><body>Not found", 0, "begins with <html>"),
        ("<!doctype html><html>\nhttps://a.test/\n", 0, "begins with <html>"),
        (f"ftp://a.test/\n{TEXT}\nhttp://[\nword", 2, "3 lines with no usable URL"),
        ("https://a.test/" + "a" * 3000, 0, "no usable URL"),
        (urlset("<lastmod/>"), 0, "1 item with no usable URL"),
        (urlset("<loc>/a<b>c</b></loc>"), 0, "1 item with no usable URL"),
        (urlset("<loc>/a</loc><lastmod>soon</lastmod>"), 1, "cannot be read, such as 'soon'"),
        ("\x1b[2J\0", 0, "no usable URL"),
        ("", 0, "it is empty"),
    ],
    ids=lambda value: "",
)
def test_fault_is_named_and_the_other_entries_count(body, count, problem):
    sitemap = parsed(body)
    assert (sitemap.count, problem in sitemap.problem) == (count, True), sitemap.problem
    assert sitemap.problem.isprintable()


def test_relative_links_go_by_xml_base_or_else_by_the_file():
    atom = """<feed xml:base="https://b.test/blog/"><entry xml:base="2026/"><link href="a"/></entry>
    <entry><link xml:base="/x/" href="b?c=1&amp;d"/></entry>
    <entry><link href="../c"/></entry></feed>"""
    paths = "/blog/2026/a", "/x/b?c=1&d", "/c"
    assert urls(parsed(atom)) == [f"https://b.test{path}" for path in paths]
    rss = "<rss><item><link>a.html</link></item><item><link>//b.test/b</link></item></rss>"
    assert urls(parsed(rss)) == ["https://a.test/maps/a.html", "https://b.test/b"]


def test_entities_are_not_expanded(tmp_path):
    (tmp_path / "file").write_text("secret")
    for entity in (f'SYSTEM "{(tmp_path / "file").as_uri()}"', '"secret"'):
        sitemap = parsed(f"<!DOCTYPE urlset [<!ENTITY e {entity}>]>{urlset('<loc>/&e;x</loc>')}")
        assert urls(sitemap) == ["https://a.test/&e;x"]
        assert "entities" in sitemap.problem


def test_limits(monkeypatch):
    monkeypatch.setattr(parser, "MAX_URLS", 2)
    assert not parsed(TEXT).problem
    long = parsed(f"{TEXT}\n{TEXT}")
    assert (urls(long), long.problem) == (URLS, "it has more than 2 entries")
    monkeypatch.setattr(unpacking, "MAX_BYTES", 2**20)
    bomb = parsed(packed(f"{TEXT}\n") + packed(" " * 2**20) * 5000)
    assert (urls(bomb), bomb.problem) == (URLS, "it is larger than 1 MB")


@pytest.mark.parametrize(
    "flood",
    ["&" * 2**19, "<url>" + "<a>b</a>" * 2**16 + "</url>", f"<url><loc>{'a' * 2**22}</loc></url>"],
    ids=["ampersands", "children", "text"],
)
def test_no_part_of_a_file_is_kept_whole(flood):
    body = packed(f"<urlset>{flood}<url><loc>/last</loc></url></urlset>")
    tracemalloc.start()
    try:
        sitemap = parsed(body)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert urls(sitemap) == ["https://a.test/last"]
    assert peak < 2**20


@pytest.mark.parametrize("token", ["<a><![CDATA[{}]]></a>", "<!--{}-->", "<a b='{}'/>", "<a {}/>"])
def test_a_huge_token_costs_no_entry(token):
    huge = token.format("x " * 2**20 if "'" in token else "x='' " * 2**18)
    text = urlset(f"<loc>{URLS[0]}</loc>{huge}", f"<loc>{URLS[1]}</loc>")
    sitemap = parsed(text.replace("<urlset>", '<urlset xmlns="x">'))
    assert urls(sitemap) == URLS


def test_a_stray_quote_costs_no_entry_of_a_long_file():
    expected = [f"https://a.test/{'a' * 400}/{number}" for number in range(4000)]
    text = urlset(*(f"<loc>{url}</loc>" for url in expected))
    sitemap = parsed(text.replace("/2</loc>", '/2</loc><a size="5""/>'))
    assert urls(sitemap) == expected
    assert "not well-formed" in sitemap.problem


def test_endless_elements_are_refused():
    for flood in ("<a>" * 300_000, "".join(f"<a{number}/>" for number in range(20_000))):
        sitemap = parsed(urlset("<loc>/a</loc>", flood))
        assert (sitemap.count, "too many" in sitemap.problem) == (1, True)


def test_robots_names_its_sitemaps_or_leaves_the_usual_one():
    text = "\ufeffSitemap: /a.xml # main\rUser-agent: *\r\n SITEMAP :https://b.test/b\n#Sitemap: /c"
    named, guessed = parsed(text, robots=True), parsed("Sitemap:\nSitemap of us", robots=True)
    assert (urls(named), named.is_guess) == (["https://a.test/a.xml", "https://b.test/b"], False)
    assert (urls(guessed), guessed.is_guess) == (["https://a.test/sitemap.xml"], True)
    assert not named.problem + guessed.problem

    assert urls(parsed(f"Sitemap: {', '.join(URLS)}", robots=True)) == URLS

    wrong = parsed("Sitemap: ftp://a.test/map", robots=True)
    assert urls(wrong) == ["https://a.test/sitemap.xml"]
    assert "no usable URL, such as 'ftp://a.test/map'" in wrong.problem


@pytest.mark.parametrize(
    "line",
    [
        "Sitemap: index.xml",
        "Sitemap: ./index.xml",
        "Sitemap: //a.test/maps/index.xml",
        "Sitemap: a.test/maps/index.xml",
        "sitemap\thttps://a.test/maps/index.xml",
        'Site-map: "/maps/index.xml"',
        "Sitemaps: <https://a.test/maps/index.xml>",
    ],
)
def test_odd_lines_in_robots(line):
    assert urls(parsed(line, robots=True)) == ["https://a.test/maps/index.xml"]


def test_times():
    noons = "2026-05-01T12:00", "2026-05-01 12:00:00 UTC", "2026-05-01T06:30:00.000-05:30"
    noons += "2026-05-01T14:00:00+0200", "Fri, 01 May 2026 12:00:00 GMT", "2026-05-01t12z"
    noons += "2026-05-01T13:00+01", "2026/5/1 12:00:00,0", "2026-04-30T24:00:00-12:00"
    assert [*map(parse_time, noons)] == [NOON] * 9
    assert parse_time("2026-05-01") == parse_time("2026-05-01+02:00") == NOON + 86400
    assert parse_time("2024-02") == parse_time("2024-02-29")
    assert parse_time("2024") == parse_time("2024-12-31") < NOON
    assert [*map(parse_time, ["0000-00-00", "2026-13-01", "2026-13", "now", "1 May"])] == [None] * 5
