"""The links are those that Scrapy's LinkExtractor finds."""

from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.linkextractors import LinkExtractor

from scrapy_visitstate.engine.compat.rules import scan_of
from scrapy_visitstate.features.links import urls
from scrapy_visitstate.features.links.rule_links import find_links
from tests.rules import pages
from tests.rules.pages import html_page, one, seeded

BODY = '<a href="/a">1</a><img src="/b"><a href="/c">2</a>'


def check(extractor, response):
    assert list(find_links(extractor, response)) == extractor.extract_links(response)


def found(extractor):
    return [link.url[13:] for link in find_links(extractor, html_page("http://a.test/", BODY))]


def test_this_version_of_scrapy_is_covered():
    assert not pages.UNTRIED
    assert scan_of(LinkExtractor()).tags in [("a", "area"), ("area", "a")]


def test_same_links_with_each_option():
    body = "".join(element.format(link) for element in pages.ELEMENTS for link in pages.COMMON)
    response = html_page("http://a.test/x/", body)
    for name, value in pages.CHOICES:
        check(LinkExtractor(**{name: value}), response)


def test_a_link_is_stripped_before_it_is_processed():
    response = html_page("http://a.test/", '<a href="/a ">1</a>')
    for strip, url in [(True, "http://a.test/a/"), (False, "http://a.test/a%20/")]:
        extractor = LinkExtractor(strip=strip, process_value="{}/".format)
        assert [link.url for link in find_links(extractor, response)] == [url]
        check(extractor, response)


@seeded(300)
@given(pages.pages, pages.options)
def test_same_links_whatever_the_options(response, options):
    check(LinkExtractor(**options), response)


@seeded(15)
@given(
    one(pages.URLS),
    one(pages.BASES),
    one(pages.ENCODINGS),
    st.lists(one(pages.PARTS), min_size=2, max_size=2),
    one([None, pages.last_segment]),
)
def test_same_urls_however_links_are_spelled(url, base, encoding, parts, process_value):
    rests = ["", *(spelling for part in pages.PARTS for spelling in (part, part.join(parts)))]
    links = (escape(start + rest) for start in pages.STARTS for rest in rests)
    response = html_page(url, "".join(f'<a href="{link}"></a>' for link in links), base, encoding)
    check(LinkExtractor(unique=False, deny_extensions=[], process_value=process_value), response)


def test_plain_links_that_start_alike_are_parsed_once(monkeypatch):
    parsed, parse = [], urls.safe_url_string
    monkeypatch.setattr(urls, "safe_url_string", lambda *a: parsed.append(a) or parse(*a))
    starts = "/", "../", "", "#", "https://b.test/"
    body = "".join(f'<a href="{start}{number}"></a>' for start in starts for number in range(9))
    links = find_links(LinkExtractor(), html_page("http://a.test/x/y/z", body))
    assert (len(list(links)), len(parsed)) == (45, 5)


@pytest.mark.parametrize("name", ["extract_links", "_extract_links", "_process_links"])
def test_a_subclass_has_its_way(name):
    def reverse(self, *arguments):
        return getattr(LinkExtractor, name)(self, *arguments)[::-1]

    assert found(type("Reversing", (LinkExtractor,), {name: reverse})()) == ["/c", "/a"]


def test_an_extractor_may_be_changed_between_pages():
    extractor = LinkExtractor(attrs=["href", "src"], allow_domains="b.test")
    assert found(extractor) == []
    extractor.allow_domains.add("a.test")
    assert found(extractor) == ["/a", "/c"]
    extractor.link_extractor.scan_tag = lambda tag: True
    assert found(extractor) == ["/a", "/b", "/c"]
    extractor._link_allowed = lambda link: link.text == "2"
    assert found(extractor) == ["/c"]
