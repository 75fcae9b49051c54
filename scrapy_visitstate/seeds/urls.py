"""Turn a URL or a domain, as a person typed it, into a URL that can be requested."""

import re
from ipaddress import IPv4Address, IPv6Address

from ..common.origins import normalize_host

# With the invisible characters that come along when text is copied or files are joined.
PADDING = " \t\n\f\v\x1a\xa0\u200b\u200e\u200f\u202f\u3000\ufeff"

_QUOTES = {'"': '"', "'": "'", "`": "`", "<": ">", "\u201c": "\u201d", "\u2018": "\u2019"}
_TRAILING_COMMENT = re.compile(r"\s#")
_UNWRITABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ufffd]")
_URL = re.compile(
    r"""
    (?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://)?
    (?P<credentials>[^/?\#]*@)?
    (?P<host>\[[^\]/]*\]|[^/?\#:]*)
    (?::(?P<port>[^/?\#]*))?
    (?P<rest>[/?\#].*)?
    """,
    re.VERBOSE,
)
_HOST_NAME = re.compile(r"(?:(?!-)[a-z0-9_-]{1,63}\.)*(?!-)[a-z0-9_-]{1,63}\.?")
_TOP_LEVEL_DOMAIN = re.compile(r"[a-z]{2,}|xn--.+")
_MAX_HOST_LENGTH = 253


def seed_url(text: str) -> str:
    """Return the absolute URL that `text` stands for, or raise `ValueError` with the cause."""
    text = unwrap(text)
    if not text:
        raise ValueError("no URL")
    if found := _UNWRITABLE.search(text):
        if found[0] == "\ufffd":
            raise ValueError("it has bytes that are not UTF-8; save the file as UTF-8")
        if found[0] == " ":
            raise ValueError("not a URL: it contains a space (in a URL, write %20)")
        raise ValueError(f"not a URL: it contains the character U+{ord(found[0]):04X}")
    parts = _URL.fullmatch(text)
    if parts is None:
        raise ValueError("not a URL or a domain")
    scheme, credentials, host, port, rest = parts.groups("")
    # Letter by letter, or a capital sigma at the end of a word would become another letter.
    scheme, host = scheme.lower(), "".join(map(str.lower, host))

    if scheme not in {"", "http", "https"}:
        raise ValueError(f"the scheme is {scheme}, not http or https")
    ascii_host = _checked_host(host)
    # Without a scheme, any word or e-mail address would pass for a host.
    if not scheme and (credentials or not _stands_alone(ascii_host)):
        raise ValueError("not a URL or a domain")
    if not credentials.isascii() or "[" in credentials or "]" in credentials:
        raise ValueError("the user name or password needs percent-encoding")
    if port and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError("the port is not a number from 1 to 65535")

    authority = f"{credentials}{host}:{port}" if port else f"{credentials}{host}"
    return f"{scheme or 'https'}://{authority}/{rest.removeprefix('/')}"


def unwrap(text: str) -> str:
    """Remove the padding, quotes and trailing comment around a value."""
    return unquoted(_TRAILING_COMMENT.split(text, maxsplit=1)[0])


def unquoted(text: str) -> str:
    text = text.strip(PADDING)
    if len(text) > 1 and _QUOTES.get(text[0]) == text[-1]:
        return text[1:-1].strip(PADDING)
    return text


def _checked_host(host: str) -> str:
    """Return the host as DNS spells it, or raise `ValueError`."""
    try:
        if host.startswith("[") and host.endswith("]"):
            IPv6Address(host[1:-1])
            return host
        name = host if host.isascii() else normalize_host(host)
        if _last_label(name).isdigit():
            return str(IPv4Address(name))
        if len(name) <= _MAX_HOST_LENGTH and _HOST_NAME.fullmatch(name):
            return name
    except ValueError:
        pass
    raise ValueError("no valid host name or IP address")


def _stands_alone(host: str) -> bool:
    """Return whether a valid host is recognisable as one even with no scheme before it."""
    last = _last_label(host)
    if host == "localhost" or host.startswith("[") or last.isdigit():
        return True
    return "." in host.rstrip(".") and _TOP_LEVEL_DOMAIN.fullmatch(last) is not None


def _last_label(name: str) -> str:
    return name.rstrip(".").rpartition(".")[2]
