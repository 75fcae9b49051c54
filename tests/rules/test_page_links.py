"""The links that ``page_links`` finds in pages and stylesheets."""

import pytest
from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_visitstate import page_links

SITE = "http://site.test/"


def found(response):
    return [f"{link.kind} {link.url.removeprefix(SITE)}" for link in page_links(response)]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<a href=" a#b ">x</a><area href=c><a name=d>', ["page a", "page c"]),
        ("<iframe src=a></iframe>", ["frame a"]),
        (
            '<img src=a srcset="b 1x,c,d 2x, e,, f">',
            [f"image {x}" for x in ["a", "b", "c,d", *"ef"]],
        ),
        ('<img srcset="data:image/gif;base64,AAAA 1x, a 2x">', ["image a"]),
        ("<picture><source srcset=a></picture>", ["image a"]),
        ("<video src=a poster=b><source src=c></video>", ["media a", "image b", "media c"]),
        ("<audio src=a><track src=b></audio>", ["media a", "media b"]),
        ("<object data=a></object><embed src=b>", ["object a", "object b"]),
        ("<form action=a><input type=image src=b></form><form></form>", ["form a", "image b"]),
        ('<svg><use xlink:href="a#b"/><image href="c"/></svg>', ["image a", "image c"]),
        (
            '<link rel="Alternate StyleSheet" href=a><link rel=next href=b>',
            ["stylesheet a", "related b"],
        ),
        ("<link rel=preload as=font href=a><link rel=icon href=b>", ["font a", "image b"]),
        ('<link rel="preconnect dns-prefetch" href="http://other.test">', []),
        ("<script src=a></script>", ["script a"]),
        ("<style>@import 'a';</style><p style='background: url(b)'>", ["stylesheet a", "image b"]),
        ("<a href=a></a><base target=x><base href=in/><base href=no/>", ["page in/a"]),
        ('<a href="mailto:a@b.test"></a><a href="http://["></a><a href="https://"></a>', []),
        ('<a href="é b"></a>', ["page %C3%A9%20b"]),
    ],
)
def test_a_page(html, expected):
    assert found(HtmlResponse(SITE, body=html, encoding="utf-8")) == expected


@pytest.mark.parametrize(
    ("css", "expected"),
    [
        ("""a { b: URL( a ), url("b)"), url('c') }""", ["image a", "image b)", "image c"]),
        (
            '@import url(a) print; @import "b"; a { b: url(c) }',
            ["stylesheet a", "stylesheet b", "image c"],
        ),
        ('@font-face { src: url(a?#iefix) format("eot") } a { b: url(c) }', ["font a", "image c"]),
        ('a { b: image-set("a" type("image/png"), url(b) 2x) }', ["image a", "image b"]),
        ('/* url(a) */ a { content: "url(b)"; fill: url(#c); d: url() }', []),
        ("@namespace url(http://other.test/); @media print { a { b: url(a) } }", ["image a"]),
        (r"a { b: url(a\(1\).png) }", ["image a(1).png"]),
        pytest.param("{" * 5000 + "url(a)", ["image a"], id="deep"),
    ],
)
def test_a_stylesheet(css, expected):
    headers = {"Content-Type": "text/css; charset=utf-8"}
    assert found(TextResponse(SITE, body=css.encode(), headers=headers)) == expected


def test_a_link_has_its_text_and_tag():
    html = b'<a href=a rel="NoFollow">one\n <b>two</b></a><img src=b alt=three>'
    links = page_links(HtmlResponse(SITE, body=html))
    assert [(link.text, link.tag, link.nofollow) for link in links] == [
        ("one two", "a", True),
        ("three", "img", False),
    ]


@pytest.mark.parametrize("cls", [Response, TextResponse])
def test_other_files_have_none(cls):
    assert page_links(cls(SITE, body=b"<a href=a>url(b)")) == []
