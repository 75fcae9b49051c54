"""What a site says about the use of its content."""

import json

import pytest
from scrapy.http import HtmlResponse

from scrapy_visitstate.spiders.terms import SiteTerms, robots_directives


def page(path="/", head="", headers=None):
    return HtmlResponse(f"http://a.test{path}", body=head, headers=headers, encoding="utf-8")


@pytest.mark.parametrize(
    ("head", "tags", "expected"),
    [
        ('<META NAME="Robots" CONTENT="NoIndex nofollow">', [], {"noindex", "nofollow"}),
        ('<meta name="robots" content="none">', [], {"noindex", "nofollow"}),
        ('<meta name="robots" content="max-image-preview:none, noai">', [], {"noai"}),
        ('<meta name="scrapy-visitstate" content="noindex">', [], {"noindex"}),
        ('<meta name="otherbot" content="noindex">', [], set()),
        ("", ["otherbot: noindex, nofollow", "noarchive"], {"noarchive"}),
        ("", ["otherbot: nofollow, scrapy-visitstate: noindex"], {"noindex"}),
        ("", ["unavailable_after: Friday, 25 Jun 2030 15:00:00 GMT, noindex"], {"noindex"}),
    ],
)
def test_directives_for_all_crawlers_and_for_this_one(head, tags, expected):
    assert robots_directives(page(head=head, headers={"X-Robots-Tag": tags})) == expected


ROBOTS = b"""\xef\xbb\xbfUser-agent: otherbot
Content-Signal: search=no

User-agent: somebot
User-Agent: *
Content-Signal: /blog/*.html$ ai-train=yes
content-signal: Search=yes,ai-train = no  # ai-input=no
"""


@pytest.mark.parametrize(
    ("robots", "path", "expected"),
    [
        (ROBOTS, "/", {"search": "yes", "ai-train": "no"}),
        (ROBOTS, "/blog/a.html", {"search": "yes", "ai-train": "yes"}),
        (
            b"User-agent: scrapy-visitstate\nContent-Signal: search=no\n" + ROBOTS[3:],
            "/",
            {"search": "no", "ai-train": "no"},
        ),
        (b"Content-Signal: ai-train=no", "/", {"ai-train": "no"}),
        (b"", "/", {}),
        (None, "/", None),
    ],
)
def test_content_signals_by_group_and_path(robots, path, expected):
    assert SiteTerms.read(robots, b"").of(page(path))["content_signal"] == expected


RULES = [
    {"location": "/free/*.html", "tdm-reservation": 0},
    {"location": "/", "tdm-reservation": 1, "tdm-policy": "http://a.test/policy"},
    {"location": "/late/", "tdm-reservation": 0},
]


@pytest.mark.parametrize(
    ("path", "header", "meta", "expected"),
    [
        ("/free/a.html", None, None, (False, None)),
        ("/late/", None, None, (True, "http://a.test/policy")),
        ("/free/a.html", "1", None, (True, None)),
        ("/free/a.html", "1", "0", (False, None)),
        ("/free/a.html", "maybe", None, (None, None)),
    ],
)
def test_tdm_reservation_by_file_then_header_then_meta(path, header, meta, expected):
    head = f'<meta name="tdm-reservation" content="{meta}">' if meta else ""
    response = page(path, head, {"TDM-Reservation": header} if header else None)
    fields = SiteTerms.read(b"", json.dumps(RULES).encode()).of(response)
    assert (fields["tdm_reservation"], fields["tdm_policy"]) == expected


@pytest.mark.parametrize("body", [b"<html>", b"\xff", b"7", b'[1, {"location": 2}]', b"[" * 10**5])
def test_a_tdm_file_that_is_none_says_nothing(body):
    assert SiteTerms.read(b"", body).of(page())["tdm_reservation"] is None
