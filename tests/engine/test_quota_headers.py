"""What a response's headers ask of the crawler."""

import pytest
from scrapy.http import Response

from scrapy_visitstate.engine.download.headers import Quotas

DATE = "Tue, 14 Nov 2023 22:13:20 GMT"  # 1,700,000,000 s after 1970.


def response_with(headers):
    return Response("http://a.test/", headers={"Date": DATE, **headers})


def quota_of(headers):
    return Quotas().read(response_with(headers), "a.test", 0, 0)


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
        pair("X-RateLimit", "7", "2023-11-14T22:13:50Z"),
        pair("X-RateLimit", "7", "2023-11-14T22:13:50.000000Z"),
        pair("X-RateLimit", "7", "2023-11-14T23:13:50+01:00"),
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
        pair("RateLimit", "0", "9000000"),
        pair("RateLimit", "0", "1600000000"),
        pair("RateLimit", "0", "30") | {"Age": "12"},
    ],
    ids=["too far", "past", "cached"],
)
def test_a_quota_that_cannot_be_ours_is_ignored(headers):
    assert quota_of(headers) is None


def resets(*readings):
    """The last wait, after responses at these times with these values of X-RateLimit-Reset."""
    quotas = Quotas()
    for time, value in readings:
        response = response_with(pair("X-RateLimit", "0", str(value)))
        quota = quotas.read(response, "a.test", time, time + 0.01)
    return quota.reset_in


@pytest.mark.parametrize(
    ("readings", "seconds"),
    [
        ([(0, 1952)], 1.952),
        ([(0, 1952), (1, 951), (1.9, 45)], 0.045),
        ([(0, 3600), (0.1, 3600)], 3600),
        ([(0, 3600), (2, 3598)], 3598),
        ([(0, 45)], 45),
    ],
)
def test_the_unit_of_a_reset_is_learned_from_how_it_counts_down(readings, seconds):
    assert seconds < resets(*readings) <= seconds + 1
