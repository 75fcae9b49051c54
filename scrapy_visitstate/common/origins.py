"""Finds the visit state that a URL belongs to."""

import ipaddress
import json
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from w3lib.url import safe_url_string

from .text import digest_of, printable

_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
_LOCAL_SCHEMES = ("data", "file", "about")

#: A longer download slot is known by its digest.
MAX_SLOT_BYTES = 300
_SCHEME_AND_AUTHORITY = re.compile(r"[^:/?#]*:(?://[^/?#]*)?")
#: Most URLs begin with an origin that needs no change, and this is much quicker than parsing it.
_PLAIN_ORIGIN = re.compile(
    r"https?://(?=[^/]{1,253}/)((?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63})"
    r"(?::(?!80/|443/)(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}))?(?=/)"
)


class Target(NamedTuple):
    """What an order or a question is about."""

    host: str
    #: None means all the host's origins, those that it has yet to get included.
    origin: str | None = None

    def covers(self, origin: str) -> bool:
        return self.origin in (None, origin)

    def __str__(self) -> str:
        return self.origin or self.host


def has_scheme(text: str) -> bool:
    """Whether it begins with one. A URL in its query does not count."""
    return re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]*://", text) is not None


def parse_target(text: str) -> Target:
    """Read a bare host name or address, an origin, or any URL of an origin."""
    try:
        if not isinstance(text, str):
            raise ValueError("it is not text")
        if has_scheme(text):
            host, origin = split_origin(text.strip())
            if not host:
                raise ValueError("it has no host name")
            return Target(host, origin)
        if re.search(r"[/@*?#]", text) or text.count(":") == 1 or "]:" in text:
            raise ValueError("write a bare name with no port, or begin with http:// or https://")
        return Target(normalize_host(text.strip().strip("[]")))
    except ValueError as error:
        raise ValueError(f"{text!r} is neither a host name nor an origin: {error}.") from None


def target_of_url(url: str) -> Target:
    try:
        return Target(*split_origin(url))
    except ValueError:
        return Target("", "")  # Where malformed URLs are queued.


def split_origin(url: str) -> tuple[str, str]:
    """Return the URL's host and origin. The host is empty if no network is involved.

    Raise ValueError if the URL is malformed.
    """
    if plain := _PLAIN_ORIGIN.match(url):
        return plain[1], plain[0]
    match = _SCHEME_AND_AUTHORITY.match(url)
    if match is None:
        raise ValueError("it has no scheme")
    return _split(match[0])


@lru_cache(maxsize=4096)
def _split(prefix: str) -> tuple[str, str]:
    parts = urlsplit(prefix if prefix.isascii() else safe_url_string(prefix))
    scheme = parts.scheme
    if len(scheme) > 64:
        raise ValueError("its scheme is too long")
    if scheme in _LOCAL_SCHEMES or (not parts.netloc and scheme not in _DEFAULT_PORTS):
        return "", f"{scheme}:"
    host = normalize_host(parts.hostname or "")
    port = parts.port
    authority = f"[{host}]" if ":" in host else host
    if port is not None and port != _DEFAULT_PORTS.get(scheme):
        authority += f":{port}"
    return host, f"{scheme}://{authority}"


def normalize_host(name: str) -> str:
    """Spell a name as ``Request`` does, in lower case with no final dot, or raise ValueError."""
    if ":" in name:
        if not re.fullmatch(r"[^%]*(%[\w.~-]{1,32})?", name, re.ASCII):
            raise ValueError("its address has a zone that cannot be an interface's name")
        return str(ipaddress.IPv6Address(name))
    if not name.isascii():  # First, since other scripts have dots of their own.
        name = urlsplit(safe_url_string(f"http://{name}")).netloc
        if not name.isascii() or "%" in name:
            raise ValueError("its host name is not a valid international name")
    name = name.lower().removesuffix(".")
    if not name:
        raise ValueError("it has no host name")
    if len(name) > 253 or not all(0 < len(label) < 64 for label in name.split(".")):
        raise ValueError("its host name has a part that is empty or too long")
    if re.search(r"[\x00-\x20\x7f]", name):
        raise ValueError("its host name has a space or a control character")
    return name


def slot_key(slot: object) -> str:
    """A name for a download slot that every store can keep."""
    name = str(slot)
    if name.isprintable() and len(json.dumps(name)) <= MAX_SLOT_BYTES:
        return name
    return f"{printable(name, 20)} {digest_of(name)}"
