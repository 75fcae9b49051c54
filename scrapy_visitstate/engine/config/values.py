"""Checks the values of settings, which may come as text from the command line."""

import inspect
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from parsel import Selector
from scrapy.utils.misc import load_object

from ...common.patterns import regex_of, spell_url_pattern
from ...exceptions import ConfigurationError

#: Takes the name to show in an error, and the raw value.
Parser = Callable[[str, Any], Any]


def reject(name: str, value: Any, allowed: str) -> NoReturn:
    raise ConfigurationError(f"{name} is {value!r}, but must be {allowed}.")


def _number(name: str, value: Any, allowed: str, is_allowed: Callable[[float], bool]) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        if math.isfinite(number) and not isinstance(value, bool) and is_allowed(number):
            return number
    reject(name, value, allowed)


def non_negative(name: str, value: Any) -> float:
    return _number(name, value, "a number, 0 or more", lambda number: number >= 0)


def positive(name: str, value: Any, allowed: str = "a number above 0") -> float:
    return _number(name, value, allowed, lambda number: number > 0)


def between(least: float, most: float) -> Parser:
    allowed = f"a number from {least:g} to {most:g}"
    return lambda name, value: _number(name, value, allowed, lambda n: least <= n <= most)


def whole(least: int) -> Parser:
    allowed = f"a whole number, {least} or more"
    return lambda name, value: int(_number(name, value, allowed, lambda n: least <= n == int(n)))


def integer(name: str, value: Any) -> int:
    allowed = "a whole number between -10**15 and 10**15"
    return int(_number(name, value, allowed, lambda n: n == int(n) and abs(n) <= 10**15))


def boolean(name: str, value: Any) -> bool:
    word = str(value).lower()
    if word not in {"true", "false", "1", "0"}:
        reject(name, value, "True or False")
    return word in {"true", "1"}


def switch_or_seconds(name: str, value: Any) -> bool | float:
    allowed = "True, False or a number of seconds above 0"
    return value if isinstance(value, bool) else positive(name, value, allowed)


def switch_or_name(name: str, value: Any) -> bool | str:
    if str(value).lower() in {"true", "false", "1", "0"}:
        return boolean(name, value)
    if not (isinstance(value, str) and value.isidentifier()):
        reject(name, value, "True, False or the name of a method of the spider")
    return value


def switch_or_age(name: str, value: Any) -> bool | float:
    """Read True, False or seconds. As on a command line, 0 and 1 are False and True."""
    if str(value).strip().lower() in ("0", "1", "true", "false"):
        return boolean(name, value)
    return switch_or_seconds(name, value)


def url_patterns(name: str, value: Any) -> re.Pattern[str] | None:
    """One expression for a list of patterns for whole URLs."""
    patterns = value.split(",") if isinstance(value, str) else value
    if not isinstance(patterns, list | tuple) or not all(isinstance(p, str) for p in patterns):
        reject(name, value, 'a list of patterns such as ["*/events/*"]')
    try:
        spelled = [spell_url_pattern(each.strip()) for each in patterns if each.strip()]
    except ValueError as error:
        reject(name, value, f"a list of patterns for URLs ({str(error).rstrip('.')})")
    return re.compile(regex_of(*spelled)) if spelled else None


def by_regex(parser: Parser) -> Parser:
    """A dict whose keys are regular expressions."""

    def parse(name: str, value: Any) -> dict[re.Pattern[str], Any]:
        parsed = {}
        for key, raw in mapping(name, value).items():
            try:
                regex = re.compile(key)
                regex.search("")
            except (re.error, TypeError) as error:
                reject(f"A key of {name}", key, f"a regular expression ({error})")
            parsed[regex] = parser(f"{name}[{key!r}]", raw)
        return parsed

    return parse


def css(name: str, value: Any) -> str:
    try:
        Selector(text="").css(value)
    except Exception as error:  # cssselect and lxml each have errors of their own.
        reject(name, value, f"a CSS selector ({error})")
    return str(value)


def plain_function(name: str, value: Any) -> Callable[..., Any]:
    if inspect.iscoroutinefunction(loaded := function(name, value)):
        reject(name, value, "a plain function, which is not async")
    return loaded


def function(name: str, value: Any) -> Callable[..., Any]:
    """Load a function or a class, which may be given by its import path."""
    try:
        loaded: Callable[..., Any] = load_object(value)
    except (ImportError, NameError, TypeError, ValueError) as error:
        reject(name, value, f"a class, a function or an import path ({error})")
    if not callable(loaded):
        reject(name, value, "a class, a function or an import path")
    return loaded


def text(name: str, value: Any) -> str:
    return str(value)


def one_of(*choices: str) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if value not in choices:
            reject(name, value, " or ".join(map(repr, choices)))
        return value

    return parse


def mapping(name: str, value: Any) -> dict[Any, Any]:
    parsed = value
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except ValueError:
            parsed = None
    if not isinstance(parsed, Mapping):
        reject(name, value, "a dict (in JSON, on the command line)")
    return dict(parsed)


def listing(parser: Callable[[str, Any], Collection[Any]]) -> Parser:
    """A list, or text that is separated by commas. Each item may stand for several."""

    def parse(name: str, value: Any) -> list[Any]:
        items = value
        if isinstance(value, str):
            try:
                items = json.loads(value)
            except ValueError:
                items = [item.strip() for item in value.split(",") if item.strip()]
        if not isinstance(items, list | tuple | set | frozenset):
            reject(name, value, "a list (separated by commas, on the command line)")
        return [each for item in items for each in parser(f"An item of {name}", item)]

    return parse


def class_with(method: str) -> Parser:
    def parse(name: str, value: Any) -> type:
        loaded = function(name, value)
        if not (isinstance(loaded, type) and callable(getattr(loaded, method, None))):
            reject(name, value, f"a class that has a {method}() method")
        return loaded

    return parse


def overrides(key_parser: Parser, **options: Parser) -> Parser:
    """A dict that maps keys to dicts of some of the options."""

    def parse(name: str, value: Any) -> dict[Any, dict[str, Any]]:
        parsed = {}
        for key, raw in mapping(name, value).items():
            where = f"{name}[{key!r}]"
            chosen = mapping(where, raw)
            for option in chosen.keys() - options.keys():
                reject(f"A key of {where}", option, "one of " + ", ".join(options))
            parsed[key_parser(f"A key of {name}", key)] = {
                option: options[option](f"{where}[{option!r}]", option_value)
                for option, option_value in chosen.items()
            }
        return parsed

    return parse


def argument(parser: Parser, name: str, value: Any) -> Any:
    """Check an argument of a call. A ConfigurationError is only for start-up."""
    try:
        return parser(name, value)
    except ValueError as error:
        raise ValueError(str(error)) from None
