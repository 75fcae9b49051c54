"""What a response's headers ask of the crawler."""

import pytest
from scrapy.http import Response

from scrapy_visitstate.crawl.download.headers import quota

DATE = "Tue, 14 Nov 2023 22:13:20 GMT"  # 1,700,000,000 s after 1970.


def quota_of(headers):
    return quota(Response("http://a.test/", headers={"Date": DATE, **headers}))


def pair(prefix, remaining, reset):
    return {f"{prefix}-Remaining": remaining, f"{prefix}-Reset": reset}


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": '"default";r=7;t=30'},
        {"RateLimit": '"day";r=900;t=8000, "minute";r=7;t=30;pk=:YQ==:'},
        {"RateLimit": ['"day";r=900;t=8000', '"minute"; r=7; t=30']},
        {"ratelimit": "limit=10, remaining=7, reset=30"},
        pair("RateLimit", "7", "30"),
        pair("x-ratelimit", "7.0", " 30 "),
        pair("X-RateLimit", "7", "1700000030"),
        pair("X-Rate-Limit", "7", "1700000030000"),
        pair("X-RateLimit", "7", "Tue, 14 Nov 2023 22:13:50 GMT"),
        pair("X-RateLimit", "7", "soon") | {"X-RateLimit-Reset-After": "30"},
    ],
)
def test_each_form_of_one_quota(headers):
    assert quota_of(headers) == (7, 31)  # With a second for servers that round down.


@pytest.mark.parametrize("garbled", ["", "-1", "nan", "inf", "1e9", "9" * 400, "7 pages", "٧"])  # noqa: RUF001
def test_garbled_values_are_ignored(garbled):
    assert quota_of(pair("RateLimit", garbled, "30")) is None
    assert quota_of(pair("RateLimit", "7", garbled)) is None
    assert quota_of({"RateLimit": f'"a";r={garbled};t=30'}) is None


@pytest.mark.parametrize(
    "headers",
    [
        pair("RateLimit", "0", "90000"),
        pair("RateLimit", "0", "1600000000"),
        pair("RateLimit", "0", "30") | {"Age": "12"},
    ],
    ids=["too far", "past", "cached"],
)
def test_a_quota_that_cannot_be_ours_is_ignored(headers):
    assert quota_of(headers) is None
