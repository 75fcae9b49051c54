"""What spiders put in requests comes back with no pickle, and forged values run nothing."""

import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta, timezone, tzinfo
from enum import Enum, Flag
from http import HTTPStatus
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scrapy import Field, Item, Request

from scrapy_visitstate.frontier.records import QueueKey, Record
from scrapy_visitstate.stores.codec import RequestCodec
from scrapy_visitstate.stores.errors import Unreadable
from tests.stores.test_codec import ORIGIN, SPIDER, URL, text

Pair = namedtuple("Pair", "first second")
calls = []


class Point(NamedTuple):
    x: object
    y: object


class Colour(Enum):
    RED = object()
    BLUE = (0, 0, 255)


class Access(Flag):
    READ = 1
    WRITE = 2


class Product(Item):
    offer = Field()
    unset = Field()


@dataclass
class Offer:
    price: object

    @dataclass(frozen=True, slots=True)
    class Terms:
        text: object


@attrs.define
class Review:
    _stars: object


@dataclass
class Watched:
    price: int
    doubled: int = field(init=False)

    def __post_init__(self):
        calls.append("init")
        self.doubled = 2 * self.price

    def __setattr__(self, name, value):
        calls.append(name)
        super().__setattr__(name, value)


@dataclass
class Scratch:
    def __del__(self):
        calls.append("del")


@dataclass
class Action:
    def __call__(self):
        calls.append("call")


@dataclass
class Problem(Exception):
    code: int = 0


class ForeignZone(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=2)

    def tzname(self, moment):
        return "EET"


def record_of(payload):
    return Record(1, QueueKey("a.test", ORIGIN), URL, b"", payload)


def codec(*, allows_pickle=False):
    return RequestCodec(SPIDER, on_pickle=None if allows_pickle else lambda *_: None)


def encode(value, **options):
    return codec(**options).encode(record_of(Request(URL, cb_kwargs={"value": value})))


def decode(payload, **options):
    return codec(**options).decode(record_of(payload)).cb_kwargs["value"]


def forge(tagged):
    return json.dumps([0, 0, 0, 0, 0, 0, {"cb_kwargs": {"value": tagged}}]).encode()


def exactly(value):
    """A form that shows the type of every part, and in which NaN equals itself."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(ascii, map(exactly, value)))
    if isinstance(value, dict | Item):
        parts = value.items()
    elif isinstance(value, list | tuple | deque):
        parts = value
    elif isinstance(value, Offer | Offer.Terms | Review):
        parts = [getattr(value, name) for name in value.__match_args__]
    else:
        return type(value), ascii(value)
    options = getattr(value, "default_factory", None), getattr(value, "maxlen", None)
    return type(value), options, [exactly(part) for part in parts]


zones = st.sampled_from(
    [None, timezone.utc, timezone(timedelta(hours=-3), "BRT"), ZoneInfo("Europe/Paris")]
)
keys = st.one_of(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    st.sampled_from(["tuple", "list", "instance", 2**2000, Path("a/b"), PureWindowsPath("C:/a")]),
    st.sampled_from([*Colour, Access(0), Access.READ | Access.WRITE, HTTPStatus.OK]),
    st.binary(max_size=4) | st.decimals(allow_nan=False) | st.uuids() | st.timedeltas(),
    st.dates() | st.times(timezones=zones) | st.datetimes(timezones=zones),
)


def containers(inner):
    mappings = st.dictionaries(keys | st.tuples(keys), inner, max_size=2)
    return st.one_of(
        *(st.lists(inner, max_size=3).map(cls) for cls in (list, tuple, deque)),
        *(mappings.map(cls) for cls in (dict, OrderedDict, lambda pairs: defaultdict(list, pairs))),
        *(st.lists(keys, max_size=3).map(cls) for cls in (set, frozenset, Counter)),
        *(st.builds(cls, inner, inner) for cls in (Pair, Point)),
        *(inner.map(cls) for cls in (Offer, Offer.Terms, Review)),
        st.builds(Product, offer=inner),
    )


@given(st.recursive(keys | st.floats(), containers, max_leaves=6))
@settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
def test_any_value_comes_back(value):
    assert exactly(decode(encode(value))) == exactly(value)


@pytest.mark.parametrize(
    "value",
    [
        ["tuple", 1, 2],
        ["instance", f"{__name__}:Offer", {"price": 1}],
        {"tuple": ["list"]},
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        time(1, tzinfo=timezone(timedelta(seconds=1))),
        deque([1], maxlen=2),
        urlsplit(URL),
    ],
    ids=ascii,
)
def test_unusual_value_comes_back_alone_and_among_tags(value):
    for each in (value, (value,)):
        assert exactly(decode(encode(each))) == exactly(each)


def test_the_stored_forms_stay_readable():
    assert encode([1]) == b'[0,0,0,0,0,{"cb_kwargs":{"value":[1]}}]'
    assert encode((1, [2])) == b'[0,0,0,0,0,0,{"cb_kwargs":{"value":["tuple",1,["list",2]]}}]'
    assert decode(forge(["instance", f"{__name__}:Offer", {"price": 1}])) == Offer(1)


def test_an_item_is_rebuilt_without_running_its_code():
    item = Watched(2)
    item.note = "not a field"
    calls.clear()
    assert vars(decode(encode(item))) == {"price": 2, "doubled": 4, "note": "not a field"}
    assert not calls


def test_a_foreign_zone_becomes_its_offset_only_where_pickles_are_refused():
    moment = datetime(2026, 1, 2, tzinfo=ForeignZone())
    copy = decode(encode(moment))
    assert (copy, copy.tzname(), copy.utcoffset()) == (moment, "EET", timedelta(hours=2))
    copy = decode(encode(moment, allows_pickle=True), allows_pickle=True)
    assert type(copy.tzinfo) is ForeignZone


@pytest.mark.parametrize(
    "value", [range(2), Action(), Problem(), defaultdict(Counter), Offer(range(2)), Offer], ids=repr
)
def test_any_other_value_is_pickled(value):
    payload = encode(value)
    assert repr(decode(payload, allows_pickle=True)) == repr(value)
    with pytest.raises(Unreadable, match="it is pickled"):
        decode(payload)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("builtins:print", "is not an enum"),
        ("subprocess:Popen", "is not an enum"),
        (f"{__name__}:Scratch", "is not an enum"),
        (f"{__name__}:Action", "is not an enum"),
        (f"{__name__}:Gone", "is not an enum"),
        (f"{__name__}:Point", "now has other fields"),
    ],
)
def test_a_name_that_is_not_of_a_fitting_class_is_unreadable(name, why):
    with pytest.raises(Unreadable, match=why):
        decode(forge(["instance", name, {}]))


def test_a_module_is_imported_only_where_pickles_are_read(tmp_path, monkeypatch):
    (tmp_path / "late_items.py").write_text("import enum\nSize = enum.Enum('Size', 'BIG')\n")
    monkeypatch.syspath_prepend(tmp_path)
    payload = forge(["instance", "late_items:Size", "BIG"])
    with pytest.raises(Unreadable, match="late_items is not imported"):
        decode(payload)
    assert "late_items" not in sys.modules
    assert decode(payload, allows_pickle=True) is sys.modules.pop("late_items").Size.BIG
