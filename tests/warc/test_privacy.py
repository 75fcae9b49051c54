"""The rules that keep credentials out of an archive."""

import pytest
from scrapy import Request
from scrapy.http import Headers

from scrapy_visitstate.engine.meta import IS_LOGIN
from scrapy_visitstate.features.warc import privacy

URL = "http://a.test/"


def post(body, **options):
    return Request(URL, method="POST", body=body, **options)


def fingerprinted(request):
    shown = privacy.without_passwords(request)
    return shown.url + shown.body.decode()


@pytest.mark.parametrize(
    "asked",
    [
        Request("http://ann:SECRET@a.test/"),
        Request(f"{URL}?pass=SECRET&page=2"),
        post("log=ann&pwd=SECRET"),
        post("user%5Bpassword%5D=SECRET&next=1"),
        post('{"userPassword": "a\\"SECRET", "name": "ann"}'),
        post("odd=SECRET", meta={IS_LOGIN: True}),
    ],
)
def test_no_password_goes_into_a_fingerprint(asked):
    assert "SECRET" not in fingerprinted(asked)


@pytest.mark.parametrize(
    "body", ["passengers=2", "bypass=1", "pass_id=3", '{"key": "a", "passport": "b"}']
)
def test_all_else_does(body):
    assert fingerprinted(post(body)) == URL + body
    assert not privacy.is_sign_in(post(body))


def test_a_logins_query_is_masked_whatever_its_names():
    assert privacy.public_url(f"{URL}?odd=SECRET#top", is_login=True) == f"{URL}?odd=***"


@pytest.mark.parametrize("location", ["/a?key=SECRET&b=1", "/login?next=%2F%3Fkey%3DSECRET"])
def test_a_secret_that_a_redirect_repeats_is_masked_and_put_back(location):
    asked = Request(f"{URL}?key=SECRET")
    [(_, stored)] = privacy.response_headers(asked, Headers({"Location": location}))
    assert stored == location.replace("SECRET", "***")
    assert privacy.restore_echoes(asked, stored.encode()) == location.encode()
