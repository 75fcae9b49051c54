"""Hides the credentials in a URL, or in a text that quotes URLs or headers."""

import re
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

MASK = "***"
#: Stands for a part of a URL in a shape. It is no secret.
ANY = "{any}"

# What comes before a host's name. An ellipsis is where a text has been cut short.
_USER = re.compile(
    r"""(?<=://)(?:
        [^/?#\s:@\[]*:(?![\d*]*[/?#\s…])[^\s"<>@…]{1,256}(?:@[^/?#\s"<>]*)?(?=[@…])  # Any password.
        | [^/?#\s"<>]+(?=@)
    )""",
    re.VERBOSE,
)
_ENCODED_USER = re.compile(
    r"(%(?:25)?3A(?:%(?:25)?2F){2})(?:(?!%(?:25)?[23]F)[^/?#&\s])+(?=%(?:25)?40|@)", re.IGNORECASE
)
# With no scheme, it takes a password or Twisted's wording to tell it from an e-mail address.
_BARE_USER = re.compile(
    r"""(?<![^\s'"])(?!mailto:)[\w.%~-]+:[^\s/'"\[(:][^\s/'"\[(]*(?=@[\w\[])"""
    r"|(?<=invalid hostname: )\S+(?=@)"
)
_HEADER = re.compile(
    r"""\b((?:Authorization|Cookie|\w[\w-]{0,40}-(?:Key|Token))['"]?: \[?(?:b?['"])?)[^'"\r\n]+""",
    re.IGNORECASE,
)

# A URL that is the value of a parameter has its own separators percent-encoded, perhaps twice.
_PARAMETER = re.compile(
    r"(?P<lead>[?&;#]|%(?:25)?(?:3F|26|3B|23))"
    r"(?P<name>(?:[\w.\[\]$-]|%(?:25)?5[BD]){1,80})(?:=|%(?:25)?3D)",
    re.IGNORECASE,
)
# A quote at once is that of an XPath, and a semicolon ends a value only before another parameter.
_VALUE = re.compile(r"""(?=')|(?:[^&;#\s"<>]|;(?![\w.-]+=|\s|$))*""")
_PATH_VALUE = re.compile(r'[^?&;#\s"<>]*')
_ENCODED_VALUE = re.compile(r'(?:(?!%26|%23)[^&;#\s"<>])*')
#: At the end of a value, these belong to the sentence that quotes the URL.
_PUNCTUATION = ".,:')]}"

_BRACKET = re.compile(r"%(?:25)?5[BD]", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# The next two are for a name's words, in lower case and joined by underscores.
_SECRET_NAME = re.compile(
    r"""
    (?:
        # These mean one thing, whatever comes before them.
        token | secret | signature | credentials? | authorization | assertion | jwt | hmac | nonce
        | pass_?(?:word|wd|phrase|code) | pwd | sess(?:ion)?_?id | saml_?re(?:quest|sponse)
        | (?:account|api|app|access|auth|client|consumer|license|pass|private|rl|secret|service
            |sess|session|user|ws)key
        | (?:access|activation|auth|authorization|confirmation|device|login|oob|reset|security
            |verification)_?code
        # These must be whole words: "monkey" is no key.
        | (?:^|_)(?:key|sig|o?auth|pass|ps?w|sid|sess|session|ticket|tkt|otp|bearer|csrf|xsrf
            |verifier)
        # These must be the whole name: "country_code" is harmless.
        | ^(?:code|appid|hdnts|hdnea)
    )
    (?:_?(?:id|value|hash|string|confirm|confirmation|v))?$
    | ^aspsessionid
    """,
    re.VERBOSE,
)
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:page|paging|pagination|next|continuation|cursor)_?token$"
    r"|(?:^|_)(?:sort|order|group|filter|search|cache|page|row|partition|primary|foreign|product"
    r"|category|item|project|issue)_key$"
)


class Unmasked(str):
    """A text that is shown whole, since it is of no use without its secret."""

    __slots__ = ()


def masked(text: str) -> str:
    """Return the text with its credentials hidden. It may be masked already."""
    if isinstance(text, Unmasked):
        return text
    # Most URLs have none of these marks, and looking for them is far quicker than a search.
    if "@" in text or "…" in text:
        text = _BARE_USER.sub(MASK, _USER.sub(MASK, text))
    if "%" in text:
        text = _ENCODED_USER.sub(rf"\1{MASK}", text)
    if "=" in text or "%" in text:
        text = _mask_parameters(text)
    if ": " in text:
        text = _HEADER.sub(rf"\1{MASK}", text)
    return text


def masked_data(data: Any) -> Any:
    """Return a copy with all its texts masked, in which dataclasses have become dicts."""
    if isinstance(data, str):
        return masked(data)
    if data is None or isinstance(data, int | float):
        return data
    if isinstance(data, dict):
        return {masked_data(key): masked_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [masked_data(each) for each in data]
    if is_dataclass(data):
        return {field.name: masked_data(getattr(data, field.name)) for field in fields(data)}
    return data


def _mask_parameters(text: str) -> str:
    pieces = []
    done = 0
    for parameter in _PARAMETER.finditer(text):
        if parameter.start() < done or not is_secret(parameter["name"]):
            continue
        start = parameter.end()
        value = _value_at(text, start, parameter["lead"])
        if value and value != ANY.rstrip(_PUNCTUATION):
            pieces += [text[done:start], MASK]
            done = start + len(value)
    return "".join(pieces) + text[done:]


def _value_at(text: str, start: int, lead: str) -> str:
    if lead.startswith("%"):
        found = _ENCODED_VALUE.match(text, start)
    else:
        found = (_PATH_VALUE if lead == ";" else _VALUE).match(text, start)
    assert found is not None
    return found[0].rstrip(_PUNCTUATION)


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Whether a parameter, a header or a field of this name holds a credential."""
    words = "_".join(_WORD.findall(_BRACKET.sub("_", name))).lower()
    # A name in an odd case, such as "ToKeN", has no words to go by.
    found = _SECRET_NAME.search(words) or _SECRET_NAME.search(name.lower())
    return bool(found) and not _HARMLESS_NAME.search(words)
