"""Patterns for URLs and host names, in which ``*`` stands for any text.

A pattern for URLs may also be a *shape*, such as ``https://a.test/{any}.json?id={any}``. There
``{any}`` stands for text within one part of the URL, and the parameters may come in any order. A
pattern with no ``{any}`` may be of both kinds, and then matches what either does.

A pattern from a user is spelled first, since the URLs and names that it is tried on are spelled as
``Request`` spells them.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote

from w3lib.url import safe_url_string

from .masking import ANY, MASK
from .origins import normalize_host

_URL_PARTS = re.compile(
    r"""
    (?: (?P<scheme>[^/?\#:]*://) (?P<user>[^/?\#]*@)? (?P<host>\[[^/?\#\]]*\]|[^/?\#:]*) )?
    (?P<path>[^?\#]*) (?P<query>\?[^\#]*)? (?P<fragment>\#.*)?
    """,
    re.VERBOSE | re.DOTALL,
)
#: A run of asterisks that is not a mask.
_STARS = re.compile(r"(?<!\*)(?:\*{1,2}|\*{4,})(?!\*)")
#: What a mask can stand for. A secret ends with its parameter.
_SECRET = "[^&]*"

_SHAPE = re.compile(
    r"""
    (?P<scheme>[a-z][a-z0-9+.-]*://) (?P<host>[^/?\#]+) (?P<path>/[^?\#]*)?
    (?: \? (?P<query>[^\#]+) )?
    """,
    re.VERBOSE,
)
#: A mask is one too, and so is an asterisk that the shape's URLs have.
_WILDCARD = re.compile(rf"{re.escape(ANY)}|\*+")
_PATH_PARAMETER = re.compile(r";([^/;=]+=[^/;]*)")
#: A character of a host name or a segment. A semicolon is one unless it begins a parameter.
_IN_PATH = "(?:[^/;?#]|;(?![^/;=?#]+=))"

#: Makes a regular expression that is never tried again once it has matched.
_Atomic = Callable[[str], str]


class _Shape(NamedTuple):
    scheme: str
    host: str
    path: str
    #: Whether further segments follow.
    has_more: bool
    #: Each is ``name=value``. None stands for one or more of any name.
    parameters: list[str] | None


def spell_host_pattern(pattern: str) -> str:
    """Spell a pattern for host names as ``normalize_host`` spells a name, or raise ValueError."""
    if "*" not in pattern or pattern.isascii():
        return normalize_host(pattern)
    # The encoding of a label depends on all of it, so no pattern can stand for a part.
    labels = re.split("[.\u3002\uff0e\uff61]", pattern)
    if any("*" in label and not label.isascii() for label in labels):
        raise ValueError("an international part of a name cannot have a * in it")
    return normalize_host(".".join(s if s.isascii() else normalize_host(s) for s in labels))


def spell_url_pattern(pattern: str) -> str:
    """Spell a pattern for whole URLs as ``Request`` spells a URL, or raise ValueError.

    Its host name is what follows ``://``.
    """
    parts = _URL_PARTS.fullmatch(pattern)
    assert parts is not None
    scheme, user, host, path, query, fragment = parts.groups("")
    spelled = (
        _escaped(scheme.lower(), "/")
        + _escaped(user, "/")
        + _spell_host_of_url(host)
        + _escaped(path, "/")
        + _escaped(query, "?")
        + fragment[:1]
        + _escaped(fragment[1:], "#")
    )
    if ANY in spelled and not is_shape(spelled):
        raise ValueError(f"A pattern with {ANY} must be a whole URL, with no fragment.")
    return spelled


def is_shape(pattern: str) -> bool:
    return _shape_of(pattern) is not None


def matches(pattern: str, text: str, *, has_masks: bool = False) -> bool:
    """Return whether the pattern matches the whole text."""
    return _compiled(pattern, has_masks).match(text) is not None


def regex_of(*patterns: str, has_masks: bool = False) -> str:
    """Return a regular expression for the whole texts that any of the patterns matches.

    With ``has_masks``, ``***`` stands for no more than a mask hides.

    Each wildcard takes as little as it can, and is never tried again once what follows it has been
    found. Otherwise the time to fail would grow exponentially with the number of wildcards.
    """
    numbers = count()

    def atomic(regex: str) -> str:  # Python has (?>...) only from 3.11.
        name = f"part{next(numbers)}"
        return f"(?=(?P<{name}>{regex}))(?P={name})"

    alternatives = [_translate(pattern, has_masks, atomic) for pattern in patterns]
    return rf"\A(?s:{'|'.join(alternatives)})"


def sql_regex_of(pattern: str) -> str:
    """Like ``regex_of``, for PostgreSQL, whose matching needs no guard against backtracking."""
    return rf"\A(?:{_translate(pattern, False, '(?:{})'.format)})"


def _translate(pattern: str, has_masks: bool, atomic: _Atomic) -> str:
    regexes = [] if ANY in pattern else [_translate_stars(pattern, has_masks, atomic)]
    if shape := _shape_of(pattern):
        regexes.append(_translate_shape(shape, atomic))
    return "|".join(regexes) or "(?!)"


def _translate_stars(pattern: str, has_masks: bool, atomic: _Atomic) -> str:
    stretches = _STARS.split(pattern) if has_masks else re.split(r"\*+", pattern)
    regexes = []
    for number, stretch in enumerate(stretches, 1):
        texts = [re.escape(text) for text in stretch.split(MASK)]
        if number == len(stretches):
            texts[-1] += r"\Z"
        regexes.append(texts[0] + "".join(atomic(f"{_SECRET}?{text}") for text in texts[1:]))
    return regexes[0] + "".join(atomic(f".*?{regex}") for regex in regexes[1:])


def _shape_of(pattern: str) -> _Shape | None:
    """Read a pattern as a shape, if it has the form of one, and a parameter or an ``{any}``."""
    if (found := _SHAPE.fullmatch(pattern)) is None:
        return None
    scheme, host, path, query = found.groups("")
    parameters = [*_PATH_PARAMETER.findall(path), *filter(None, query.split("&"))]
    if not (parameters or ANY in pattern):
        return None
    path = _PATH_PARAMETER.sub("", path)
    stem = path.removesuffix("/*")
    return _Shape(scheme, host, stem, stem != path, None if query == "*" else parameters)


def _translate_shape(shape: _Shape, atomic: _Atomic) -> str:
    def part(text: str, character: str) -> str:
        """Match a part of the URL to its end. Each wildcard takes as little as it can."""
        texts = [re.escape(each) for each in _WILDCARD.split(text)]
        texts[-1] += f"(?!{character})"
        return texts[0] + "".join(atomic(f"{character}*?{each}") for each in texts[1:])

    def segment(text: str) -> str:
        return f"(?={_IN_PATH}){part(text, _IN_PATH)}" if text else f"(?!{_IN_PATH})"

    def one_of(parameters: list[str] | None, ends: str) -> str:
        if parameters is None:
            return atomic(f"[^{ends}]+")
        regexes = [
            f"{part(name, f'[^{ends}=]')}(?:=|(?!=)){part(value, f'[^{ends}]')}"
            for name, _, value in (each.partition("=") for each in parameters)
        ]
        return atomic("|".join(regexes) or "(?!)")

    def in_path(parameters: list[str] | None) -> str:
        return f";(?=[^/;=?#]+=){one_of(parameters, '/;?#')}"

    def somewhere(parameters: list[str] | None) -> str:
        in_query = rf"[^?#]*\?(?:[^#]*&)?{one_of(parameters, '&#')}"
        return f"(?=[^?#]*{in_path(parameters)}|{in_query})"

    allowed = shape.parameters
    regex = re.escape(shape.scheme) + ("" if "@" in shape.host else "(?:[^/?#]*@)?")
    regex += segment(shape.host)
    regex += somewhere(None) if allowed is None else "".join(somewhere([p]) for p in allowed)
    if shape.path in ("", "/") and not shape.has_more:
        regex += f"(?:/(?:{in_path(allowed)})*)?"
    else:
        for text in shape.path.split("/")[1:]:
            regex += f"/{segment(text)}(?:{in_path(allowed)})*"
    if shape.has_more:
        regex += f"(?:/{part(ANY, _IN_PATH)}(?:{in_path(allowed)})*)+"
    return regex + rf"(?:\?(?:&|{one_of(allowed, '&#')})*)?(?:#.*)?\Z"


@lru_cache(maxsize=1024)
def _compiled(pattern: str, has_masks: bool) -> re.Pattern[str]:
    return re.compile(regex_of(pattern, has_masks=has_masks))


def _spell_host_of_url(host: str) -> str:
    if host.isascii():
        # What follows a * may be meant for the path, where case matters.
        name, star, rest = host.partition("*")
        return name.lower() + star + _escaped(rest, "/")
    subdomain, dot, name = host.rpartition(f"{ANY}.")
    try:
        return subdomain + dot + spell_host_pattern(name)
    except ValueError as error:
        raise ValueError(f"{host!r} cannot match a host: {error}.") from None


def _escaped(text: str, lead: str) -> str:
    """Percent-encode a text as for the part of a URL that begins with ``lead``."""
    return ANY.join(quote(s, safe=_unescaped(lead), errors="replace") for s in text.split(ANY))


@cache
def _unescaped(lead: str) -> str:
    """Return the punctuation that ``Request`` leaves alone. It varies with w3lib's version."""
    urls = {mark: f"http://host/x{lead}x{mark}x" for mark in punctuation}
    return "".join(mark for mark, url in urls.items() if safe_url_string(url) == url)
