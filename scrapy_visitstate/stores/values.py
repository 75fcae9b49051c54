"""Writes the values that spiders put in requests as JSON, with their types.

What JSON holds exactly is written as it is, except for a list. Every array is a tag and its parts,
such as ``["tuple", 1, 2]`` or ``["list", "tuple", 1, 2]``, so no value can pass for a tag. The
tags are stored, and cannot be changed.

Unlike a pickle, this form cannot name a function to call. It can name an enum, a named tuple or an
item class, whose instance is then filled in directly, with no constructor or setter.
"""

import math
import re
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from functools import lru_cache
from importlib import import_module
from itertools import chain
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from types import MemberDescriptorType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from itemadapter import ItemAdapter

#: It also ends the walk through a value that contains itself.
_MAX_DEPTH = 100
#: JSON would join these into one character.
_SURROGATES = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")
_FACTORIES = {each.__name__: each for each in (dict, float, int, list, set, str)}


class UnknownValue(Exception):
    """The value has no tagged form, or the form has no value."""


class _Form(NamedTuple):
    split: Callable[[Any], Iterable[Any]]
    #: It takes the parts as its arguments.
    build: Callable[..., Any]


def _collection(cls: type) -> _Form:
    return _Form(iter, lambda *items: cls(items))


def _mapping(cls: type) -> _Form:
    return _Form(_flatten, lambda *parts: cls(_pair_up(parts)))


def _text(write: Callable[[Any], str], read: Callable[[str], Any]) -> _Form:
    return _Form(lambda value: [write(value)], read)


def _flatten(mapping: Mapping[Any, Any]) -> Iterable[Any]:
    return chain.from_iterable(mapping.items())


def _pair_up(parts: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _split_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if factory is value.default_factory:
            return [name, dict(value)]
    raise UnknownValue("the defaultdict has a factory of its own")


def _moment(cls: type[datetime] | type[time]) -> _Form:
    return _Form(
        lambda value: [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold],
        lambda text, zone, fold: cls.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    )


def _split_timezone(zone: timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


#: The tag of each is the name of its class.
_FORMS: dict[type, _Form] = {
    **{cls: _collection(cls) for cls in (list, tuple, set, frozenset)},
    **{cls: _mapping(cls) for cls in (dict, OrderedDict, Counter)},
    **{cls: _text(str, cls) for cls in (float, Decimal, UUID)},
    **{cls: _text(str, cls) for cls in (PosixPath, PurePosixPath, WindowsPath, PureWindowsPath)},
    defaultdict: _Form(
        _split_defaultdict, lambda name, pairs: defaultdict(_FACTORIES[name], pairs)
    ),
    deque: _Form(lambda value: [list(value), value.maxlen], deque),
    bytes: _text(lambda value: b64encode(value).decode(), b64decode),
    int: _text(hex, lambda text: int(text, 16)),
    str: _Form(list, lambda *characters: "".join(characters)),
    date: _text(date.isoformat, date.fromisoformat),
    time: _moment(time),
    datetime: _moment(datetime),
    timedelta: _Form(lambda value: [value.days, value.seconds, value.microseconds], timedelta),
    timezone: _Form(_split_timezone, timezone),
    ZoneInfo: _Form(lambda zone: [zone.key], ZoneInfo),
}
_BUILDERS = {cls.__name__: form.build for cls, form in _FORMS.items()}


class ValueCodec:
    def __init__(self, *, allows_pickle: bool) -> None:
        self._allows_pickle = allows_pickle

    def encode(self, value: Any) -> Any:
        """Return the tagged form. Raise UnknownValue if the value would not come back from it."""
        tagged = self._tag(value, 0)
        try:
            self.decode(tagged)
        except Exception as error:  # As for an item class that extends one written in C.
            raise UnknownValue(str(error)) from error
        return tagged

    def decode(self, tagged: Any) -> Any:
        if type(tagged) is dict:
            return {key: self.decode(item) for key, item in tagged.items()}
        if type(tagged) is not list:
            return tagged
        tag, *parts = map(self.decode, tagged)
        if tag == "instance":
            return _build_instance(self._find_class(parts[0]), *parts[1:])
        return _BUILDERS[tag](*parts)

    def _tag(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls not in (dict, list) and is_json(value):
            return value
        if depth > _MAX_DEPTH:
            raise UnknownValue("it is nested too deeply")
        if cls is dict and all(map(_is_text, value)):
            return {key: self._tag(item, depth + 1) for key, item in value.items()}
        if cls is datetime and not self._allows_pickle:
            value = _with_standard_zone(value)
        if cls in _FORMS:
            tag, parts = cls.__name__, _FORMS[cls].split(value)
        else:
            tag, parts = "instance", [self._name_of(cls), *_split_instance(value)]
        return [tag, *(self._tag(part, depth + 1) for part in parts)]

    def _name_of(self, cls: type) -> str:
        name = f"{cls.__module__}:{cls.__qualname__}"
        if cls.__module__ not in sys.modules or self._find_class(name) is not cls:
            raise UnknownValue(f"{name} cannot be found by its name")
        return name

    def _find_class(self, name: str) -> type:
        module, _, path = name.partition(":")
        # Importing a module runs it, and so may asking it for an attribute.
        found: Any = import_module(module) if self._allows_pickle else sys.modules.get(module)
        if found is None:
            raise UnknownValue(f"{module} is not imported. Import it in the spider's module")
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if not (isinstance(found, type) and _holds_only_data(found)):
            raise UnknownValue(f"{name} is not an enum, a named tuple or an item class")
        return found


def is_json(value: Any, depth: int = 0) -> bool:
    """Whether the value would come back from JSON with the very same types, and needs no tags."""
    cls = type(value)
    if depth > _MAX_DEPTH:
        return False
    if cls is dict:
        return all(_is_text(key) and is_json(item, depth + 1) for key, item in value.items())
    if cls is list:
        return all(is_json(item, depth + 1) for item in value)
    if cls is int:
        return bool(value.bit_length() < 1000)
    if cls is float:
        return math.isfinite(value)
    return value is None or cls is bool or _is_text(value)


def _is_text(value: object) -> bool:
    return type(value) is str and (value.isascii() or not _SURROGATES.search(value))


def _with_standard_zone(moment: datetime) -> datetime:
    """Replace a zone of pytz or dateutil, which would need a pickle, with its offset."""
    offset, name = moment.utcoffset(), moment.tzname()
    if offset is None or type(moment.tzinfo) in _FORMS:
        return moment
    return moment.replace(tzinfo=timezone(offset, name) if name else timezone(offset))


def _holds_only_data(cls: type) -> bool:
    # With these, an instance could act on forged attributes though no spider had a use for it.
    if any("__del__" in vars(base) or "__call__" in vars(base) for base in cls.__mro__):
        return False
    return _is_named_tuple(cls) or issubclass(cls, Enum) or ItemAdapter.is_item_class(cls)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _split_instance(value: Any) -> list[Any]:
    if isinstance(value, Enum):
        return [value.value if isinstance(value, Flag) else value.name]
    cls: type = type(value)
    state = dict(getattr(value, "__dict__", {}))
    for name, slot in _slots_of(cls).items():
        with suppress(AttributeError):  # It has not been set.
            state[name] = slot.__get__(value)
    return [state, *value] if isinstance(value, tuple) else [state]


def _build_instance(cls: Any, state: Any, *items: Any) -> Any:
    if issubclass(cls, Enum):
        return cls(int(state)) if issubclass(cls, Flag) else cls.__members__[state]
    if _is_named_tuple(cls):
        if len(items) != len(cls._fields):
            raise UnknownValue(f"{cls.__name__} now has other fields")
        instance: object = tuple.__new__(cls, items)
    else:
        instance = object.__new__(cls)
    slots = _slots_of(cls)
    for name, value in state.items():
        if name in slots:
            slots[name].__set__(instance, value)
        else:
            vars(instance)[name] = value
    return instance


@lru_cache(maxsize=256)
def _slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    return {
        name: attribute
        for base in reversed(cls.__mro__)
        for name, attribute in vars(base).items()
        if isinstance(attribute, MemberDescriptorType)
    }
