"""Patterns for URLs and host names, in which ``*`` stands for any text and nothing else is special.

A pattern from a user is spelled first, since the URLs and names that it is tried on are spelled as
``Request`` spells them.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count
from string import punctuation
from urllib.parse import quote

from w3lib.url import safe_url_string

from .masking import MASK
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
    return (
        _escaped(scheme.lower(), "/")
        + _escaped(user, "/")
        + _spell_host_of_url(host)
        + _escaped(path, "/")
        + _escaped(query, "?")
        + fragment[:1]
        + _escaped(fragment[1:], "#")
    )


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


def _translate(pattern: str, has_masks: bool, atomic: Callable[[str], str]) -> str:
    stretches = _STARS.split(pattern) if has_masks else re.split(r"\*+", pattern)
    regexes = []
    for number, stretch in enumerate(stretches, 1):
        texts = [re.escape(text) for text in stretch.split(MASK)]
        if number == len(stretches):
            texts[-1] += r"\Z"
        regexes.append(texts[0] + "".join(atomic(f"{_SECRET}?{text}") for text in texts[1:]))
    return regexes[0] + "".join(atomic(f".*?{regex}") for regex in regexes[1:])


@lru_cache(maxsize=1024)
def _compiled(pattern: str, has_masks: bool) -> re.Pattern[str]:
    return re.compile(regex_of(pattern, has_masks=has_masks))


def _spell_host_of_url(host: str) -> str:
    if host.isascii():
        # What follows a * may be meant for the path, where case matters.
        name, star, rest = host.partition("*")
        return name.lower() + star + _escaped(rest, "/")
    try:
        return spell_host_pattern(host)
    except ValueError as error:
        raise ValueError(f"{host!r} cannot match a host: {error}.") from None


def _escaped(text: str, lead: str) -> str:
    """Percent-encode a text as for the part of a URL that begins with ``lead``."""
    return quote(text, safe=_unescaped(lead), errors="replace")


@cache
def _unescaped(lead: str) -> str:
    """Return the punctuation that ``Request`` leaves alone. It varies with w3lib's version."""
    urls = {mark: f"http://host/x{lead}x{mark}x" for mark in punctuation}
    return "".join(mark for mark, url in urls.items() if safe_url_string(url) == url)
