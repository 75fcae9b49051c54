"""Strategies for awkward pages, and for the options of link extractors."""

import inspect
import re
from html import escape

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor

one = st.sampled_from


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


URLS = ["http://a.test", "http://a.test/x/y;p?q=/1", "https://b.a.test:8443/x/", "file:///x/y"]
BASES = ["", "", "/in/", "../up/x?q#f", "https://c.test", "//c.test//x/", "ftp://c.test/", "x:y"]
ENCODINGS = ["utf-8", "cp1252", "shift_jis", "utf-16"]
STARTS = ["", "", "/", "../", "./../../", "#", "?", "//c.test/", "http://a.test/", "http:", " "]
STARTS += ["https://B.a.test:443/", "HTTP://u:p@é.test/", "http://a.test:x/", "//[", "mailto:"]
PARTS = ["a", "a", "b.html", "c.PDF", "/", "/", ".", "..", "?", "#", "?q=1", "#top", "&", "~", "+"]
PARTS += ["%2e", "%2F", "%7e", "%", ";", ":", "@", "(", "'", "\\", " ", "\t", "é", "日"]

odd_links = st.builds(
    lambda start, parts: start + "".join(parts), one(STARTS), st.lists(one(PARTS), max_size=4)
)
#: Few, so that they recur within a page and across pages.
COMMON = ["/a", "/a#top", "a", "/b?y=1&x=2", "/b?x=2&y=1", "/c.pdf", "/c.pdf;v", "/d;v.pdf", "/é?é"]
COMMON += ["http://b.a.test/a", "http://ba.test/a", "ftp://a.test/c.pdf", " /a ", ""]
ELEMENTS = [
    '<a href="{}">next</a>',
    '<a href="{}">other</a>',
    '<a rel="me, NoFollow" href="{}">next</a>',
    '<a href="{}"> ne<!-- no --><b>xt</b> é</a> tail',
    '<div id="in"><a data-to="/to" href="{}"></a></div>',
    '<p><area href="{}"><a href>none</a></p>',
    '<img src="{}">',
]


def html_page(url, body="", base="", encoding="utf-8"):
    head = f'<base href="{base}">' if base else ""
    text = f"<html><head>{head}</head><body>{body}</body></html>"
    return HtmlResponse(url, body=text.encode(encoding, "xmlcharrefreplace"), encoding=encoding)


_elements = st.builds(str.format, one(ELEMENTS), (one(COMMON) | odd_links).map(escape))
_bodies = st.lists(_elements, min_size=3, max_size=10).map("".join)
pages = st.builds(html_page, one(URLS), _bodies, one(BASES), one(ENCODINGS))


def last_segment(url):
    return None if "b" in url else url.rpartition("/")[2]


def with_no_query(url):
    return url.partition("?")[0]


_OPTIONS = {
    "allow": ["/a", ["top$", re.compile("/B", re.IGNORECASE)]],
    "deny": ["#", r"\?y"],
    "allow_domains": ["A.test", ["b.a.test", "c.test"]],
    "deny_domains": ["b.a.test", "b.a.test:8443"],
    "deny_extensions": [[], "html"],
    "restrict_xpaths": ["//div", ["//p", "//body"], "//table"],
    "restrict_css": ["#in, a"],
    "restrict_text": ["next", "^$"],
    "tags": ["a", ["img", "a"], "*", []],
    "attrs": [["src", "href", "data-to"], "*"],
    "deny_tags": ["area"],
    "deny_attrs": ["href"],
    "canonicalize": [True],
    "unique": [False],
    "strip": [False],
    "process_value": [last_segment, with_no_query, str.encode],
}
ARGUMENTS = inspect.signature(LinkExtractor).parameters
CHOICES = [(name, value) for name in ARGUMENTS for value in _OPTIONS.get(name, ())]
UNTRIED = ARGUMENTS.keys() - _OPTIONS.keys()
options = st.lists(one(CHOICES), max_size=3).map(dict)
