"""The signs by which firewalls and bot filters refuse a request."""

import gzip

import pytest
from scrapy.http import Response

from scrapy_visitstate.engine.download.challenges import challenger_by_body, challenger_by_headers
from tests.engine.test_bans import QUICK, assert_rode_out, bans
from tests.support.behaviours import respond
from tests.support.runner import slow_after

ANUBIS = b'<!doctype html><script id="anubis_challenge" type="application/json">{}</script>'
AWS_CHALLENGE = respond(status=202, headers={"x-amzn-waf-action": "challenge"})
AWS_CAPTCHA = respond(status=405, headers={"x-amzn-waf-action": "captcha"})
PACKED_ANUBIS = respond(gzip.compress(ANUBIS), headers={"Content-Encoding": "gzip"})


def challenger(headers=None, body=b""):
    response = Response("http://a.test/", headers=headers, body=body)
    return challenger_by_headers(response) or challenger_by_body(response)


@pytest.mark.parametrize(
    ("vendor", "headers", "body"),
    [
        ("AWS WAF", {"x-amzn-waf-action": "captcha"}, b""),
        ("Cloudflare", {"cf-mitigated": "challenge"}, b""),
        ("Vercel", {"x-vercel-mitigated": "challenge"}, b""),
        ("DataDome", {"x-dd-b": "1"}, b""),
        (
            "Anubis",
            {"Set-Cookie": ["a=b", "techaro.lol-anubis-cookie-verification=1; Path=/"]},
            b"",
        ),
        ("Anubis", {"Location": "https://gate.test/.within.website/?redir=x"}, b""),
        ("Anubis", {}, ANUBIS),
        ("Akamai", {}, b'\n<html><div id="sec-if-cpt-container" role="main">'),
    ],
)
def test_a_challenge_is_recognised(vendor, headers, body):
    assert challenger(headers, body) == vendor


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Server": "cloudflare", "cf-ray": "1", "x-datadome": "protected"}, b"<html>"),
        ({"Set-Cookie": "techaro.lol-anubis-cookie-verification=; Max-Age=0"}, b"<html>"),
        ({}, b"<p>Anubis sends &lt;script id=&quot;anubis_challenge&quot;&gt;"),
        ({}, b"# The template\n" + ANUBIS),
    ],
)
def test_a_page_from_behind_a_filter_or_about_one_is_no_challenge(headers, body):
    assert challenger(headers, body) is None


@pytest.mark.parametrize("refusal", slow_after(AWS_CHALLENGE, AWS_CAPTCHA, PACKED_ANUBIS))
def test_challenges_are_a_ban_and_reach_no_callback(web, crawl, refusal):
    site = web.site(default=bans(refusal))
    result = crawl(site.urls(25), HTTPERROR_ALLOW_ALL=True, **QUICK)
    assert_rode_out(result, site, 25)
    assert {item["status"] for item in result.items} == {200}


def test_a_page_that_is_always_challenged_goes_to_its_errback(web, crawl):
    site = web.site(routes={"/3": AWS_CHALLENGE})
    result = crawl(site.urls(10), **QUICK)
    assert (len(result.fetched), result.failed) == (9, {site.url("/3"): "Challenged"})
    assert "visitstate/bans" not in result.stats
