"""Writes requests as bytes, and reads them back.

The record beside the bytes has the URL and the priority. The bytes are a JSON array, with
trailing zeros left out::

    [flags, depth + 1, callback, errback, referer, {all that a plain request does not have}]

If JSON cannot hold that last part exactly, it is 0, and its tagged form from ``values.py`` follows
it. If it has no such form either, the bytes are a pickle of the array.
"""

import base64
import json
import marshal
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.misc import load_object

from ..frontier.records import Record
from .errors import Unreadable, Unstorable
from .values import UnknownValue, ValueCodec, is_json

_DONT_FILTER, _START_REQUEST = 1, 2
_FIELDS = 7
_DEFAULTS = {"method": "GET", "encoding": "utf-8"}
_WRITTEN_APART = {"url", "callback", "errback", "dont_filter", "headers", "meta", "priority"}
_encode_json = json.JSONEncoder(separators=(",", ":")).encode


class RequestCodec:
    def __init__(
        self, spider: Spider, *, on_pickle: Callable[[Request, str], None] | None = None
    ) -> None:
        """With ``on_pickle``, read no pickles, and tell it of each that is written, and why."""
        self._spider = spider
        self._on_pickle = on_pickle
        self._values = ValueCodec(allows_pickle=on_pickle is None)
        self._proven_classes: set[type] = {Request}
        self._last = b"", b""
        #: The package's own callbacks, by their ``__name__``. These names are stored.
        self.internal_callbacks: dict[str, Callable[..., Any]] = {}

    def encode(self, record: Record) -> bytes:
        """Return the request as bytes. Raise Unstorable if a part cannot be stored or read back."""
        try:
            payload = self._encode(record)
            if type(record.payload) not in self._proven_classes:
                self._prove_class(record, payload)
        except Unstorable:
            raise
        except Exception as error:  # What pickle or a subclass raises is up to the user's code.
            raise Unstorable(f"{type(error).__name__}: {error}") from error
        return payload

    def decode(self, record: Record) -> Request:
        """Make the request again. Raise Unreadable if a callback or a class no longer exists."""
        if self._on_pickle and not record.payload.startswith(b"["):
            raise Unreadable("it is pickled, and VISITSTATE_ALLOW_PICKLE is off")
        return self._read(record)

    def _read(self, record: Record) -> Request:
        try:
            return self._decode(record)
        except Unreadable:
            raise
        except Exception as error:
            raise Unreadable(f"{type(error).__name__}: {error}") from error

    def _prove_class(self, record: Record, payload: bytes) -> None:
        cls = type(record.payload)
        try:
            copy = self._read(replace(record, payload=payload))
        except Unreadable as error:
            raise Unstorable(f"its class {cls.__qualname__} cannot be rebuilt: {error}") from error
        if type(copy) is not cls:
            raise Unstorable(f"its class {cls.__qualname__} cannot be imported")
        self._proven_classes.add(cls)

    def _encode(self, record: Record) -> bytes:
        request: Request = record.payload
        meta, headers = dict(request.meta), dict(request.headers)
        flags = _DONT_FILTER if request.dont_filter else 0
        if meta.get("is_start_request") is True:
            del meta["is_start_request"]
            flags |= _START_REQUEST
        if isinstance(meta.get("link_text"), str):  # CrawlSpider's may be a class of lxml's.
            meta["link_text"] = str(meta["link_text"])
        depth = meta.pop("depth") + 1 if _is_depth(meta.get("depth")) else 0
        referer = _short_referer(headers, record.queue.origin)
        rest = _rest_of(request, record, meta, headers)
        callbacks = self._name_of(request, "callback"), self._name_of(request, "errback")
        fields = [flags, depth, *callbacks, referer, rest]
        if not rest:
            return _plain_payload(flags, depth, *callbacks, referer)
        # The links of one page are mostly alike. Unlike ==, marshal tells 1 from True.
        try:
            spelled = marshal.dumps(fields, 2)
        except ValueError:
            spelled = b""
        if spelled and spelled == self._last[0]:
            return self._last[1]
        if is_json(rest):
            self._last = spelled, _encode_json([field or 0 for field in fields]).encode()
            return self._last[1]
        with suppress(UnknownValue):
            tagged = [*fields[:-1], 0, self._values.encode(rest)]
            return _encode_json([field or 0 for field in tagged]).encode()
        pickled = pickle.dumps(fields, protocol=4)
        pickle.loads(pickled)  # Some objects, such as many exceptions, fail only on the way back.
        if self._on_pickle:
            self._on_pickle(request, self._part_that_needs_pickle(rest))
        return pickled

    def _part_that_needs_pickle(self, rest: dict[str, Any]) -> str:
        name = next(name for name in rest if self._needs_pickle({name: rest[name]}))
        if type(rest[name]) is dict:
            for key, value in rest[name].items():
                if self._needs_pickle({name: {key: value}}):
                    return f"{name}[{key!r}], of type {type(value).__name__}"
        return name

    def _needs_pickle(self, value: Any) -> bool:
        try:
            self._values.encode(value)
        except UnknownValue:
            return True
        return False

    def _decode(self, record: Record) -> Request:
        payload: bytes = record.payload
        fields = json.loads(payload) if payload.startswith(b"[") else pickle.loads(payload)
        fields += [0] * (_FIELDS - len(fields))
        flags, depth, callback, errback, referer, rest, tagged = fields
        rest = self._values.decode(tagged) if tagged else rest or {}
        cls = load_object(rest.pop("_class", Request))
        if not issubclass(cls, Request):
            raise Unreadable(f"{cls.__name__} is not a Request class")
        meta = _whole_meta(rest, flags, depth)
        headers = {
            name.encode("latin-1"): [value.encode("latin-1") for value in values]
            for name, values in rest.pop("headers", {}).items()
        }
        if referer:
            prefix = record.queue.origin if referer.startswith("/") else ""
            headers[b"Referer"] = [(prefix + referer).encode("latin-1")]
        if "body" in rest:
            rest["body"] = base64.b64decode(rest["body"])
        rest.setdefault("priority", record.priority)
        request: Request = cls(
            url=rest.pop("url", record.url),
            callback=self._method(callback),
            errback=self._method(errback),
            dont_filter=bool(flags & _DONT_FILTER),
            headers=headers,
            meta=meta,
            **rest,
        )
        if cls is not Request:  # Its constructor may have added headers that had been removed.
            request.headers.clear()
            request.headers.update(headers)
        return request

    def _name_of(self, request: Request, role: str) -> str | None:
        function = getattr(request, role)
        if function is None:
            return None
        name: str = getattr(function, "__name__", "")
        if getattr(function, "__self__", None) and self._find(name) == function:
            return name
        try:  # Scrapy's slower search finds aliases and private names.
            return str(request.to_dict(spider=self._spider)[role])
        except ValueError as error:
            raise Unstorable("its callback or errback is not a method of the spider") from error

    def _method(self, name: str | None) -> Any:
        if not name:
            return None
        method = self._find(name)
        if not callable(method):
            raise Unreadable(f"{type(self._spider).__name__} has no method {name!r}")
        return method

    def _find(self, name: str) -> Any:
        return self.internal_callbacks.get(name) or getattr(self._spider, name, None)


@lru_cache(maxsize=64)  # The links of one page mostly share theirs.
def _plain_payload(*fields: object) -> bytes:
    written = [field or 0 for field in fields]
    while written and not written[-1]:
        written.pop()
    return _encode_json(written).encode()


@lru_cache(maxsize=64)
def _other_attributes(attributes: tuple[str, ...]) -> tuple[tuple[str, str | None], ...]:
    return tuple((name, _DEFAULTS.get(name)) for name in attributes if name not in _WRITTEN_APART)


def plain_meta(payload: bytes) -> dict[str, Any] | None:
    """Return the request's meta, or None if only decoding the request can give that."""
    if not payload.startswith(b"[") or len(fields := json.loads(payload)) == _FIELDS:
        return None
    flags, depth, *_, rest = fields + [0] * (_FIELDS - 1 - len(fields))
    return _whole_meta(rest or {}, flags, depth)


def _whole_meta(rest: dict[str, Any], flags: int, depth: int) -> dict[str, Any]:
    meta: dict[str, Any] = rest.pop("meta", {})
    if flags & _START_REQUEST:
        meta["is_start_request"] = True
    if depth:
        meta["depth"] = depth - 1
    return meta


def may_have_user_agent(payload: bytes) -> bool:
    """Whether the request may have its own User-Agent. This is much cheaper than decoding."""
    return b"User-Agent" in payload


def _rest_of(
    request: Request, record: Record, meta: dict[str, Any], headers: dict[bytes, Any]
) -> dict[str, Any]:
    cls = type(request)
    rest: dict[str, Any] = {}
    for name, default in _other_attributes(tuple(request.attributes)):
        value = getattr(request, name)
        # A subclass may have other defaults.
        if cls is not Request or (value and value != default):
            rest[name] = value
    if "body" in rest:
        rest["body"] = base64.b64encode(request.body).decode()
    if cls is not Request:
        rest["_class"] = f"{cls.__module__}.{cls.__name__}"
    if meta:
        rest["meta"] = meta
    if headers:
        rest["headers"] = {
            name.decode("latin-1"): [value.decode("latin-1") for value in values]
            for name, values in headers.items()
        }
    if request.url != record.url:
        rest["url"] = request.url
    if isinstance(request.priority, int) and request.priority != record.priority:
        rest["priority"] = request.priority
    return rest


def _short_referer(headers: dict[bytes, Any], origin: str) -> str:
    """Take out the Referer, if it is an ordinary one, less its origin if that is the same."""
    values = headers.get(b"Referer", ())
    if len(values) != 1 or not values[0].startswith(b"http"):
        return ""
    referer: str = headers.pop(b"Referer")[0].decode("latin-1")
    return referer[len(origin) :] if origin and referer.startswith(f"{origin}/") else referer


def _is_depth(value: object) -> bool:
    return type(value) is int and value >= 0
