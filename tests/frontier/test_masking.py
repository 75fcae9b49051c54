"""What is masked in a text, and what stays readable."""

import logging
from pathlib import Path

import pytest
from scrapy import Request

import scrapy_visitstate
from scrapy_visitstate.common.logs import get_logger
from scrapy_visitstate.common.masking import Unmasked, masked, masked_data

SECRET_NAMES = """
    key KEY api_key apiKey APIKEY api-key x-api-key hapikey subscription-key AWSAccessKeyId appid
    token ToKeN private_token accessToken csrfmiddlewaretoken X-Amz-Security-Token token2 jwt
    X-Amz-Signature X-Goog-Credential oauth_signature sig api_sig client_secret
    sessionid session_id session PHPSESSID JSESSIONID ASPSESSIONIDQQGG sid code auth_code ticket
    password user[password] user%5Bpassword%5D password_confirmation pwd pass auth SAMLResponse
    accountkey consumerkey passkey rlkey psw auth_tkt
"""
HARMLESS_NAMES = """
    keyword keywords author monkey design zipcode zip_code countryCode sort_key sortKey page_token
    pageToken token_type secretary compass passenger side id q X-Amz-SignedHeaders
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_secret_names(name):
    assert masked(f"http://a.test/?{name}=a/b+c%26d==&n=1") == f"http://a.test/?{name}=***&n=1"


@pytest.mark.parametrize("name", HARMLESS_NAMES.split())
def test_harmless_names(name):
    assert masked(url := f"http://a.test/?{name}=1") == url


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("ftp://{}@a.test/@b", "ann:p@ss"),
        ("https://{}@a.test:8080/", "token"),
        ("s3://{}@bucket/items.csv", "AKIA:a/b?c#d"),
        ("No tunnel to http://{}@proxy:1 today", "u:p"),
        ("Bad proxy '{}@proxy:1'", "u:p@ss"),
        ("ValueError: invalid hostname: {}@a.test", "token"),
        ("No tunnel to http://{}…", "ann:hunt"),
        ("http://a.test/cart;jsessionid={}?page=2", "A1.node2"),
        ("http://a.test/#access_token={}&state=1", "abc"),
        ("http://a.test/#/page?token={}", "a?b"),
        ("http://a.test/?to=http://b.test/?key={}&n=1", "abc"),
        ("http://a.test/?to=http%3A%2F%2Fb.test%2F%3Fkey%3D{}%26n%3D1", "a%2526b"),
        ("http://a.test/?to=%252F%253Fn%253D1%2526key%253D{}&n=1", "abc"),
        ("http://a.test/?to=http%3a%2f%2f{}%40b.test%2f", "ann%3Ap%40ss"),
        ("<GET http://a.test/?key={}> failed", "abc"),
        ("ValueError('http://a.test/?key={}').", "abc"),
        ("Bad headers {{b'Authorization': [b'{}']}}", "Bearer abc"),
        ("{{'authorization': '{}'}}", "Bearer abc"),
        ("Private-Token: {}", "abc"),
        ("http://a.test/?password={};page=2", "ab;cd"),
    ],
)
def test_what_is_masked(form, secret):
    assert masked(form.format(secret)) == form.format("***") == masked(form.format("***"))


@pytest.mark.parametrize(
    "text",
    [
        "No <form> found with //form[@id = 'login-form']",
        "Bad XPath svg:a[@key='x']/@href or child::*[@id]",
        "XPath error in //a[contains(@href,'?code=')]/@href[",
        "Write to ann@b.test, or mailto:ann@b.test",
        "http://a.test:8080/@ann?to=ann@b.test&key=",
        "http://[::1]:8080/@ann",
        '{"site":"http://a.test","mail":"ann@b.test"}',
    ],
)
def test_what_is_left_alone(text):
    assert masked(text) == text


def test_data():
    url = "http://a.test/?key=1"
    shown = masked_data({url: (url, Unmasked(url), 1, None)})
    assert shown == {"http://a.test/?key=***": ["http://a.test/?key=***", url, 1, None]}


def test_log_lines_and_their_tracebacks(caplog):
    request = Request("http://a.test/?key=hunter2")
    try:
        raise ValueError(request.url)
    except ValueError:
        get_logger(__name__).log(logging.ERROR, "%s is 100%% lost", request, exc_info=True)
    assert "<GET http://a.test/?key=***> is 100% lost" in caplog.text
    assert "ValueError: http://a.test/?key=***" in caplog.text
    assert "hunter2" not in caplog.text


def test_every_logger_of_the_package_masks():
    modules = Path(scrapy_visitstate.__file__).parent.rglob("*.py")
    assert [each.name for each in modules if b"getLogger(" in each.read_bytes()] == ["logs.py"]
