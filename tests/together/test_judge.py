"""The order in which a response's verdicts are tried."""

from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse, TextResponse

from scrapy_visitstate.engine.download.download import Owner, Verdict
from scrapy_visitstate.engine.download.judge import Judge, holds_for
from scrapy_visitstate.engine.download.processors import Chain, Processor
from scrapy_visitstate.frontier.lease import FetchResult, Purpose

#: A page for which every check that reads it holds.
ALL = "challenge refusal logout unchanged"


class Reader(Processor):
    """Each check holds for a page that has its word."""

    def challenge_in_body(self, response, lease):
        return FetchResult(responded=True) if "challenge" in response.text else None

    def is_refusal(self, response):
        return "refusal" in response.text

    def is_logged_out(self, download, response):
        return "logout" in response.text

    def is_unchanged(self, download, response):
        return "unchanged" in response.text


def verdict(status, words, kind=None, *, can_read=True, may_be_ban=False, purpose=None, **facts):
    reader, chain, request = Reader(), Chain(), Request("http://a.test/")
    chain.add(reader)
    download = SimpleNamespace(
        request=request,
        lease=SimpleNamespace(limiters=["host"], exempt=False, purpose=purpose),
        result=FetchResult(True, kind and SimpleNamespace(kind=kind), may_be_ban=may_be_ban),
        **{"owner": Owner.SPIDER, "has_login": False} | facts,
    )
    response = HtmlResponse(request.url, status=status, body=words, encoding="utf-8")
    return Judge(reader, reader, chain).verdict(download, response, can_read=can_read)


@pytest.mark.parametrize(
    ("status", "words", "kind", "expected"),
    [
        (304, "refusal logout", "banned", Verdict.CHALLENGE),
        (429, ALL, "throttled", Verdict.THROTTLED),
        (304, ALL, None, Verdict.NOT_MODIFIED),
        (200, ALL, None, Verdict.CHALLENGE),
        (503, ALL, "unavailable", Verdict.CHALLENGE),
        (200, "refusal logout unchanged", None, Verdict.DECLARED_REFUSAL),
        (302, "refusal logout", None, Verdict.DECLARED_REFUSAL),
        (200, "logout unchanged", None, Verdict.LOGGED_OUT),
        (302, "logout", None, Verdict.LOGGED_OUT),
        (500, "refusal logout", "server", Verdict.LOGGED_OUT),
        (500, "refusal unchanged", "server", Verdict.FAILURE),
        (302, "", "server", Verdict.FAILURE),
        (302, "unchanged", None, Verdict.REDIRECT),
        (200, "unchanged", None, Verdict.UNCHANGED),
        (200, "", None, Verdict.PAGE),
        (404, "", None, Verdict.PAGE),
    ],
)
def test_the_first_check_that_holds_decides(status, words, kind, expected):
    assert verdict(status, words, kind) is expected


def test_a_page_that_is_still_packed_is_not_read():
    assert verdict(200, ALL, can_read=False) is Verdict.PAGE


@pytest.mark.parametrize(
    ("words", "can_read", "has_login", "expected"),
    [
        ("logout", False, False, Verdict.FAILURE),
        ("logout", False, True, Verdict.PAGE),
        ("logout", True, True, Verdict.LOGGED_OUT),
        ("", True, True, Verdict.FAILURE),
    ],
)
def test_a_403_behind_a_login_is_no_failure_until_it_is_read(words, can_read, has_login, expected):
    assert verdict(403, words, can_read=can_read, may_be_ban=True, has_login=has_login) is expected


@pytest.mark.parametrize(
    ("owner", "status", "expected"),
    [
        (Owner.ROBOTS, 200, Verdict.PAGE),
        (Owner.SITEMAP, 404, Verdict.PAGE),
        (Owner.SITEMAP, 200, Verdict.DECLARED_REFUSAL),
        (Owner.CHECK, 200, Verdict.DECLARED_REFUSAL),
    ],
)
def test_whose_html_may_be_declared_a_refusal(owner, status, expected):
    assert verdict(status, "refusal", owner=owner) is expected


def test_the_robots_txt_that_tests_the_network_is_no_refusal():
    probe = {"owner": Owner.CHECK, "purpose": Purpose.NETWORK_PROBE}
    assert verdict(200, "refusal", **probe) is Verdict.PAGE


def test_a_function_that_cannot_read_a_blank_page_is_believed():
    request = Request("http://a.test/")
    response = TextResponse(request.url, status=500, body=b'{"error": "no session"}')
    assert holds_for(lambda each: each.json()["error"] == "no session", request, response)
