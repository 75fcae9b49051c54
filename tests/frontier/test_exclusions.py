"""Shapes, and the rules that are made of patterns."""

from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request

from scrapy_visitstate.common.masking import masked
from scrapy_visitstate.common.patterns import matches, spell_url_pattern
from scrapy_visitstate.features.exclusions.rules import Rules, read_pattern

#: For each shape: the URLs that it matches, and some that it does not. "/" is on https://a.test.
SHAPES = {
    "http://a.test:8080/wiki/{any}/{any}.json?action=edit&title={any}": (
        (
            "http://a.test:8080/wiki/x/y.z.json?title=a/b&action=edit "
            "http://a.test:8080/wiki/x/y.json?action=edit&title=&title=2#top "
            "http://a.test:8080/wiki/x;title=1/y.json?action=edit "
            "http://me@a.test:8080/wiki/x/y.json?title&&action=edit"
        ),
        (
            "http://a.test/wiki/x/y.json?action=edit&title=1 "
            "http://a.test:8080/wiki/x/y/z.json?action=edit&title=1 "
            "http://a.test:8080/wiki/x/y.jsonp?action=edit&title=1 "
            "http://a.test:8080/wiki/x/y.json?action=edit "
            "http://a.test:8080/wiki/x/y.json?action=edits&title=1 "
            "http://a.test:8080/wiki/x/y.json?action=edit&subtitle=1 "
            "http://a.test:8080/wiki/x/y.json?action=edit&title=1&x=1"
        ),
    ),
    "https://{any}.a.test/": (
        "https://www.a.test/ https://x.y.a.test",
        "/ https://www.a.test/x https://www.a.test/?x=1 https://b.test/x.a.test/",
    ),
    "https://{any}.bücher.example/café/{any}": ("https://www.bücher.example/café/1", "/café/1"),
    "/list?*": ("/list?a /list?a=1&b=2 /list;a=1", "/list /list? /lists?a=1"),
    "/a/{any}/b/*": ("/a/1/b/ /a/1/b/c/d", "/a/1/b /a/1/2/b/c /a/1/b/c?x=1 /a/1/b/c;x=1"),
    "/a/{any}/*?x={any}": ("/a/1/2/3?x=1", "/a/1/2/3 /a/1/2?x=1&y=1"),
    "/doku.php?do=index&id=start": (
        "/doku.php?id=start&do=index /doku.php?do=index&id=start",
        "/doku.php?do=index /doku.php?do=index&id=start&id=end /doku.php?do=index&id=started",
    ),
    "/p/{any}": ("/p/1 /p/a;b /p/1.html", "/p/ /p/1/ /p/1?x /p/1;x=1"),
    "/p?print=": ("/p?print /p?print=", "/p /p?print=1"),
    "/cart;jsessionid={any}": ("/cart;jsessionid=1 /cart?jsessionid=1", "/cart"),
    "/s?page={any}&q=*&sid=***": ("/s?sid=abc&q=*&page=2", "/s?page=2&q=*&x=1&sid=abc"),
    "/a/*": ("/a/b/c?x=1", "/b/a/"),
}


def whole(url):
    return f"https://a.test{url}" if url.startswith("/") else url


def cases(shape):
    """Its spelled pattern, the URLs that match, and those that do not."""
    urls = ([Request(whole(url)).url for url in each.split()] for each in SHAPES[shape])
    return spell_url_pattern(whole(shape)), *urls


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_matches_its_own_urls_and_no_others(shape):
    pattern, wanted, others = cases(shape)
    assert [url for url in wanted + others if matches(pattern, url)] == wanted
    assert [url for url in wanted + others if Rules([pattern]).rule_for(url)] == wanted


parameters = st.lists(st.tuples(st.sampled_from(["a", "b", "ab"]), st.sampled_from(["", "1", "a"])))


@given(parameters, parameters)
def test_a_shape_wants_exactly_its_names(ours, theirs):
    def url(pairs):
        return f"https://a.test/x?{'&'.join(map('='.join, pairs))}".rstrip("?")

    shape = url(sorted({(name, "{any}") for name, _ in ours}))
    assert matches(shape, url(theirs)) == (dict(ours).keys() == dict(theirs).keys())


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("shape", "url"),
    [
        ("/" + "{any}a" * 40 + "b", "/" + "a" * 2000),
        ("/{any}" * 40 + "/b", "/a;a" * 41),
        ("/{any}/*?a={any}", "/a;a=1" * 1000 + "?b"),
        ("/?" + "a={any}&a=1&" * 20, "/?" + "a=1&" * 1000 + "b"),
        ("/?{any}={any}&b=1", "/?" + "b=1&&" * 1000 + "#\n" * 10),
    ],
    ids=range(5),
)
def test_a_shape_with_many_ways_to_match_takes_no_long_time(shape, url):
    assert matches(whole(shape), whole(url)) == bool(urlsplit(url).fragment)


def test_masking_leaves_a_shape_whole():
    shape = "https://a.test/?sid={any}&token="
    assert masked(f"{shape}abc") == f"{shape}***"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (" ", "is empty"),
        ("/calendar/*", r"as '\*/calendar/\*' would"),
        ("a.test/*", "whole URL"),
        ("*/wiki/{any}", "must be a whole URL"),
        ("https://a.test/{any}#top", "no fragment"),
        ("https://bü*.example/", "cannot match a host"),
    ],
)
def test_a_pattern_that_could_match_nothing_is_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        read_pattern(text)


def test_a_fragment_hides_no_url_and_robots_txt_is_spared():
    rules = Rules(["*.txt", "*#print"])
    assert rules.rule_for("https://a.test/a.txt#top") == "*.txt"
    assert rules.rule_for("https://a.test/a#print") == "*#print"
    assert rules.rule_for("https://a.test/a/robots.txt") == "*.txt"
    assert rules.rule_for("https://a.test/robots.txt") is None
