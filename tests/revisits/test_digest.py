import pytest
from scrapy.http import HtmlResponse, Response

from scrapy_visitstate.engine.page_text import page_digest

PAGE = """<html><head><script>token = 1</script><style>p {}</style></head>
<body><!-- 1 --><input value="1"><p>Hello  world</p><main><a href="/a">more</a></main>
<iframe src="/frame"></iframe></body></html>"""


def digest(text, selector=None):
    return page_digest(HtmlResponse("http://a.test/", body=text, encoding="utf-8"), selector)


@pytest.mark.parametrize(
    ("old", "new", "selector", "is_change"),
    [
        ("1", "2", None, False),
        ("p {}", "b {}", None, False),
        ("Hello  world", "Hello\nworld", None, False),
        ("world", "there", None, True),
        ("/a", "/b", None, True),
        ("/frame", "/other", None, True),
        ("world", "there", "main", False),
        ("more", "less", "main", True),
        ("more", "less", "a::attr(href)", False),
        ("world", "there", "#missing", True),
    ],
)
def test_what_counts_as_a_change(old, new, selector, is_change):
    assert (digest(PAGE, selector) != digest(PAGE.replace(old, new), selector)) is is_change


def test_other_content_counts_byte_for_byte():
    assert digest('{"a": 1}') != digest('{"a": 2}')
    first, second = (Response("http://a.test/", body=body) for body in (b"\0\1", b"\0\2"))
    assert page_digest(first) != page_digest(second)
