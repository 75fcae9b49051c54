"""Requests come back from their bytes as they were, or are known not to."""

import threading
from collections import OrderedDict
from datetime import date
from http import HTTPStatus

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scrapy import FormRequest, Request, Spider
from scrapy.http import JsonRequest, XmlRpcRequest

from scrapy_visitstate.frontier.records import QueueKey, Record
from scrapy_visitstate.stores.codec import RequestCodec, may_have_user_agent
from scrapy_visitstate.stores.errors import Unreadable, Unstorable

ORIGIN = "https://a.test"
URL = f"{ORIGIN}/page"


class Shop(Spider):
    name = "shop"

    class NestedRequest(Request):
        pass

    def item(self, response):
        pass

    def failed(self, failure):
        pass

    def __private(self, response):
        pass

    def private(self):
        return self.__private


class TaggedRequest(Request):
    attributes = (*Request.attributes, "tag")

    def __init__(self, *args, tag="default", method="PUT", **kwargs):
        super().__init__(*args, method=method, **kwargs)
        self.tag = tag


class DemandingRequest(Request):
    def __init__(self, url, token):
        super().__init__(url, headers={"Token": token})


class OneWayError(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


SPIDER = Shop()


def encode(request, spider=SPIDER):
    return RequestCodec(spider).encode(Record(1, QueueKey("a.test", ORIGIN), URL, b"", request))


def decode(payload, url=URL, spider=SPIDER):
    return RequestCodec(spider).decode(Record(1, QueueKey("a.test", ORIGIN), url, b"", payload))


def typed(value):
    """A form in which 1, 1.0 and True differ, and NaN equals itself."""
    if isinstance(value, dict):
        return type(value), {(type(key), key): typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [typed(item) for item in value]
    return type(value), value if callable(value) else ascii(value)


def facts(request):
    return type(request), {name: typed(getattr(request, name)) for name in request.attributes}


def assert_comes_back(request):
    before = facts(request)
    copy = decode(encode(request), request.url)
    assert facts(copy) == facts(request) == before


text = st.text('aZ"\\\0\n\xe9\U0001f600' + chr(0xD83D) + chr(0xDE00), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text | st.binary(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(text | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)
referers = st.sampled_from([ORIGIN, f"{ORIGIN}/", f"{ORIGIN}.evil.test/", "/relative", "http", ""])
requests = st.builds(
    lambda cls, **options: cls(**options),
    st.sampled_from([Request, Request, FormRequest, JsonRequest, TaggedRequest]),
    url=st.text("a%2 #&\xe9", max_size=6).map(lambda tail: f"{URL}?{tail}"),
    method=st.sampled_from(["GET", "POST", "HEAD"]),
    body=st.binary(max_size=8),
    headers=st.dictionaries(
        st.just(b"Referer") | st.binary(max_size=4),
        st.lists(referers | st.binary(max_size=4), max_size=2),
        max_size=2,
    ),
    cookies=st.dictionaries(text, text, max_size=2),
    meta=st.dictionaries(st.sampled_from(["depth", "is_start_request"]) | text, values, max_size=3),
    cb_kwargs=st.dictionaries(text, values, max_size=2),
    flags=st.lists(text, max_size=2),
    priority=st.integers(),
    dont_filter=st.booleans(),
    callback=st.sampled_from([None, SPIDER.item]),
    errback=st.sampled_from([None, SPIDER.failed]),
)


@given(requests)
@settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
def test_any_request_comes_back(request):
    assert_comes_back(request)


@pytest.mark.parametrize(
    "value",
    [
        (1, 2),
        {1: "one"},
        {"a"},
        OrderedDict(a=1),
        HTTPStatus.OK,
        date(2020, 1, 1),
        float("inf"),
        -0.0,
        2**2000,
        chr(0xD83D) + chr(0xDE00),
        {chr(0xD83D) + chr(0xDE00): 1},
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_value_that_json_would_change_comes_back(value):
    assert_comes_back(Request(URL, meta={"value": value}))


@pytest.mark.parametrize(
    "example",
    [
        FormRequest(URL, formdata={"name": "é"}),
        JsonRequest(URL, data={"a": 1}, dumps_kwargs={"indent": 1}),
        XmlRpcRequest(URL, params=(1,), methodname="add"),
        TaggedRequest(URL, tag="", method="GET"),
        Request(f"{URL}/é?é", body="é", encoding="latin-1"),
        Request(URL, cookies=[{"name": "a", "value": "b", "path": "/"}]),
        Request(URL, headers={"User-Agent": None}),
        Request(URL, callback=SPIDER.private()),
    ],
)
def test_unusual_request_comes_back(example):
    assert_comes_back(example)


def test_header_that_was_removed_from_a_subclass_stays_removed():
    request = JsonRequest(URL)
    del request.headers["Accept"]
    assert_comes_back(request)


def test_meta_that_contains_itself_comes_back():
    loop = []
    loop.append(loop)
    copy = decode(encode(Request(URL, meta={"loop": loop}))).meta["loop"]
    assert copy[0] is copy


def test_plain_requests_have_a_compact_form_that_stays_readable():
    link = Request(URL, SPIDER.item, headers={"Referer": f"{ORIGIN}/list"}, meta={"depth": 2})
    assert encode(Request(URL)) == b"[]"
    assert encode(link) == b'[0,3,"item",0,"/list"]'
    assert facts(decode(b'[0,3,"item",0,"/list"]')) == facts(link)


def test_ordinary_post_needs_no_pickle():
    request = FormRequest(URL, formdata={"a": "é"}, cookies={"b": "é"}, meta={"c": [1.5, None]})
    assert encode(request).startswith(b"[")


def test_user_agent_is_noticed_in_every_form():
    headers = {"user-agent": "bot"}
    assert may_have_user_agent(encode(Request(URL, headers=headers)))
    assert may_have_user_agent(encode(Request(URL, headers=headers, meta={"pair": (1, 2)})))
    assert may_have_user_agent(encode(Request(URL, headers=headers, meta={"span": range(2)})))
    assert not may_have_user_agent(encode(Request(URL)))


@pytest.mark.parametrize(
    ("example", "why"),
    [
        (Request(URL, callback=lambda response: None), "not a method of the spider"),
        (Request(URL, errback=print), "not a method of the spider"),
        (Request(URL, meta={"lock": threading.Lock()}), "lock"),
        (Request(URL, cb_kwargs={"error": OneWayError("a", "b")}), "second"),
        (Shop.NestedRequest(URL), "Shop.NestedRequest"),
        (type("Request", (Request,), {"__module__": __name__})(URL), "cannot be imported"),
        (DemandingRequest(URL, "secret"), "DemandingRequest"),
    ],
)
def test_request_that_would_not_come_back_is_unstorable(example, why):
    with pytest.raises(Unstorable, match=why):
        encode(example)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (b"item", b"gone", "Shop has no method 'gone'"),
        (b"item", b"name", "Shop has no method 'name'"),
        (b"TaggedRequest", b"Gone", "Gone"),
        (b"TaggedRequest", b"Shop", "Shop is not a Request class"),
        (b"]", b"", "JSONDecodeError"),
    ],
)
def test_request_that_the_code_has_outgrown_is_unreadable(old, new, why):
    payload = encode(TaggedRequest(URL, callback=SPIDER.item))
    with pytest.raises(Unreadable, match=why):
        decode(payload.replace(old, new))
