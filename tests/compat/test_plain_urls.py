"""The quick functions for URLs give what Scrapy's own do."""

from urllib.parse import urljoin

import scrapy.http.request
import scrapy.http.response.text
from hypothesis import given, settings
from hypothesis import strategies as st
from w3lib.url import safe_url_string

from scrapy_visitstate.engine.compat import plain_urls
from scrapy_visitstate.engine.compat.plain_urls import quick_safe_url_string, quick_urljoin

STARTS = [
    *("", "/", "//", "http://a.test", "http://a.test/", "https://a-.b.test:8443/", "http://1.2/"),
    *("http://A.test/", "http://a.test:80/", "https://a.test:080/", "http://u@a.test/"),
    *("http://xn--a.test/", "http://a.test./", "ftp://a.test/", "http://a.test:99999/"),
]
PIECES = [*"aZ0_-~,+=&/?.#%;: \né", "..", "a/", "/b", "?q=1", "%2e", "a.html"]
links = st.builds(
    lambda start, pieces: start + "".join(pieces),
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(PIECES), max_size=6),
)
many = settings(max_examples=800, derandomize=True, deadline=None)


def result_of(function, *arguments):
    try:
        return function(*arguments)
    except ValueError as error:
        return type(error)


@many
@given(links, st.sampled_from(["utf-8", "cp1252", "utf-16", "shift_jis"]))
def test_escaping(url, encoding):
    expected = result_of(safe_url_string, url, encoding)
    assert result_of(quick_safe_url_string, url, encoding) == expected


@many
@given(links, links)
def test_joining(base, link):
    assert result_of(quick_urljoin, base, link) == result_of(urljoin, base, link)


def test_plain_urls_are_not_parsed_and_scrapy_gets_its_own_functions_back(monkeypatch):
    undoings = plain_urls.take_url_shortcuts()
    try:
        with monkeypatch.context() as patch:
            for name in ("safe_url_string", "urljoin"):
                patch.delattr(plain_urls, name)
            response = scrapy.http.HtmlResponse("https://a.test/b/c", body=b"<html>")
            assert response.follow("/d/e.html?f=1").url == "https://a.test/d/e.html?f=1"
    finally:
        for undo in undoings:
            undo()
    assert scrapy.http.request.safe_url_string is safe_url_string
    assert scrapy.http.response.text.urljoin is urljoin
