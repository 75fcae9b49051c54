"""What of one page counts as a change."""

import time

import pytest
from scrapy.http import HtmlResponse

from scrapy_visitstate.features.revisits.lines import lines_of

PAGE = """<html><head><title>Kettle</title><script>token = 1</script><style>p {}</style>
<script type="application/ld+json">{"offers": {"price": "20.00"}}</script>
<meta property="og:price:amount" content="30"><meta name="csrf-token" content="1">
</head><body><!-- 1 -->after<input value="1"><template>1</template><p>Hello  world</p>
<main><a href="/a">more</a><meta itemprop="price" content="40"><img src="/50.png">
<link itemprop="availability" href="https://schema.org/InStock"><img data-src="/60.png"></main>
<iframe src="/frame"></iframe><footer>Made at 09:08:07 in 0.25 s. Call 777</footer></body></html>"""


def said(text, selector=None, url="http://a.test/"):
    return [
        line.said for line in lines_of(HtmlResponse(url, body=text, encoding="utf-8"), selector)
    ]


@pytest.mark.parametrize(
    ("old", "new", "selector", "is_change"),
    [
        ("1", "2", None, False),
        ("p {}", "b {}", None, False),
        ("Hello  world", "Hello\nworld", None, False),
        ("Hello  world", "Hello <b>world</b>", None, False),
        ('"price": ', '"price" :\n', None, False),
        ("09:08:07 in 0.25", "09:08:09 in 0.5", None, False),
        ("777", "778", None, True),
        ("Kettle", "Pot", None, True),
        ("after", "later", None, True),
        ("world", "there", None, True),
        ("/a", "/b", None, True),
        ("/frame", "/other", None, True),
        *((price, "99", None, True) for price in ("20", "30", "40", "50", "60")),
        ("InStock", "SoldOut", None, True),
        ("world", "there", "main", False),
        ("more", "less", "main", True),
        ("40", "99", "main", True),
        ("more", "less", "a::attr(href)", False),
        ("1", "2", "script", True),
        ("world", "there", "#missing", True),
    ],
)
def test_what_counts_as_a_change(old, new, selector, is_change):
    assert (said(PAGE, selector) != said(PAGE.replace(old, new), selector)) is is_change


@pytest.mark.parametrize(
    "markup",
    [
        '<img src="/blank.gif" data-lazy-src="/{}.jpg">',
        '<img src="/blank.gif" data-original="/{}.jpg" height="1">',
        '<source data-srcset="/{}.jpg 1x">',
        '<video poster="/{}.jpg"></video>',
        '<object data="/{}.pdf"></object>',
        '<iframe data-src="/{}"></iframe>',
        '<data itemprop="price" value="{}">Price</data>',
        '<time itemprop="availabilityEnds" datetime="2027-01-0{}">Soon</time>',
        "<header>It ends at 19:3{}:00</header>",
    ],
)
def test_other_things_that_count(markup):
    assert said(markup.format(1)) != said(markup.format(2))


def protected(address, key):
    return "/cdn-cgi/l/email-protection#" + bytes([key, *(c ^ key for c in address.encode())]).hex()


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        (protected("a@a.test", 7), protected("a@a.test", 200), False),
        (protected("a@a.test", 7), protected("b@a.test", 7), True),
        ("/cdn-cgi/l/email-protection#x", "/cdn-cgi/l/email-protection#", True),
        ("/cdn-cgi/content?id=a", "/cdn-cgi/content?id=b", False),
        ("/p;jsessionid=a?x=1", "/p;jsessionid=b?x=1", False),
        ("/p?PHPSESSID=a&x=1", "/p?PHPSESSID=b&x=1", False),
        ("/p?PHPSESSID=a&x=1", "/p?PHPSESSID=a&x=2", True),
        ("/p?_wpnonce=a", "/p?_wpnonce=b", False),
        ("/i?X-Amz-Date=1&X-Amz-Signature=a", "/i?X-Amz-Date=2&X-Amz-Signature=b", False),
        ("/p?policy=privacy", "/p?policy=returns", True),
        ("/story?sid=1", "/story?sid=2", True),
        (f"/forum?sid={'a' * 32}", f"/forum?sid={'b' * 32}", False),
        ("/p?key=a", "/p?key=b", True),
        ("/i?v=1500000000", "/i?v=1500000001", True),
        ("//[", "http://[", True),
    ],
)
@pytest.mark.parametrize("element", ['<a href="{}">x</a>', '<img src="{}">'])
def test_what_counts_of_a_url(element, old, new, is_change):
    assert (said(element.format(old)) != said(element.format(new))) is is_change


def test_present_time_in_a_url_and_counters_do_not_count():
    now = int(time.time())
    page = '<img src="/i?id=a&{}"><img src="/count?{}" width="1" height="1">'.format
    assert said(page(now, 1)) == said(page(now + 5, 2))


def test_relative_links_are_the_same_on_all_pages():
    link = '<a href="{}">x</a>'.format
    assert said(link("a/")) == said(link("../../a/"), url="http://a.test/b/c/")
