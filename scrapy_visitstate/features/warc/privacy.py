"""Keeps cookies and credentials out of an archive, in such a way that it can still be replayed."""

import re
import sys
from collections.abc import Iterator
from urllib.parse import quote

from scrapy import Request
from scrapy.http import Headers

from ...common.masking import MASK, is_secret, masked
from ...common.text import printable
from ...engine.meta import IS_LOGIN

Header = tuple[str, str]

#: A key of ``meta``, with the request's URL if the site has given that out. It is stored.
GIVEN_URL = "_visitstate_given_url"

#: How the names of a request's harmless headers begin. Any other might be a credential.
_HARMLESS = "Accept", "Cache-Control", "Content-Type", "If-", "Origin", "Range", "User-Agent"
_COOKIES = "Cookie", "Set-Cookie", "Set-Cookie2", "Authentication-Info", "Proxy-Authentication-Info"
_USER = re.compile(r"(?<=://)[^/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&;])[^?&;#=]+=[^&;#]+")
#: A password's value in a query, a form or JSON, after a group that has its name.
_PASSWORD = re.compile(
    r"""
    ( (?: pass_?(?:word|wd|phrase|code)[\w-]{0,30} | pwd\d? | (?<![a-z])(?:pass|ps?w)\d? )
      (?: ] | %5D )? )
    (?: =[^&]* | "\s*:\s*"(?:[^"\\]|\\.)*" )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LONG_JSON_TEXT = re.compile(rb'"([\w-]{1,80})"(\s*:\s*)"[^"\\]{16,}"')


def without_passwords(request: Request) -> Request:
    """Return the request to fingerprint, since a password could be guessed from a hash of it."""
    if not (request.body or "?" in request.url or "@" in request.url):
        return request
    url = _PASSWORD.sub(r"\1", _without_user(request.url))
    text = "" if IS_LOGIN in request.meta else _PASSWORD.sub(r"\1", _body(request))
    body = text.encode("latin-1")
    is_same = url == request.url and body == request.body
    return request if is_same else request.replace(url=url, body=body)


def is_sign_in(request: Request) -> bool:
    """Whether its answer may grant a credential."""
    return IS_LOGIN in request.meta or bool(request.body and _PASSWORD.search(_body(request)))


def secret_parameters(url: str) -> list[str]:
    return [each for each in _PARAMETER.findall(url) if masked(f"?{each}") != f"?{each}"]


def target_url(request: Request) -> str:
    """Return the URL under which the request is archived."""
    if _is_given(request):
        return printable(_without_user(request.url).partition("#")[0], sys.maxsize)
    return public_url(request.url, is_login=IS_LOGIN in request.meta)


def public_url(url: str, *, is_login: bool = False) -> str:
    """Return the URL with no user, fragment or secret."""
    url = _without_user(url).partition("#")[0]
    if is_login:  # A form may give its password any name.
        url = _PARAMETER.sub(lambda found: _blanked(found[0]), url)
    return printable(masked(url), sys.maxsize)


def request_headers(request: Request) -> list[Header]:
    kept = []
    for name, value in pairs(request.headers):
        if name == "Referer":
            kept.append((name, public_url(value, is_login=IS_LOGIN in request.meta)))
        elif name.startswith(_HARMLESS) and not is_secret(name):
            kept.append((name, value))
    return kept


def response_headers(request: Request, headers: Headers) -> list[Header]:
    """Leave out cookies, and mask tokens and what the site repeats of the URL's secrets."""
    echoes = _echoes(request)
    kept = []
    for name, value in pairs(headers):
        if name in _COOKIES:
            continue
        shown = MASK if is_secret(name) and name != "Access-Control-Allow-Credentials" else value
        for secret, mask in echoes:
            shown = shown.replace(secret, mask)
        if name == "Location":
            shown = masked(shown) if is_sign_in(request) else _without_user(shown)
        kept.append((name, shown))
    return kept


def restore_echoes(request: Request, head: bytes) -> bytes:
    """Put the request's secrets back in archived headers, so that a redirect leads where it did."""
    for secret, mask in _echoes(request):
        head = head.replace(mask.encode(), secret.encode())
    return head


def without_tokens(body: bytes) -> bytes:
    """Mask the tokens that a sign-in's answer has in JSON."""

    def mask(found: re.Match[bytes]) -> bytes:
        is_token = is_secret(found[1].decode()) or found[1] in (b"access", b"refresh")
        return b'"%s"%s"%s"' % (found[1], found[2], MASK.encode()) if is_token else found[0]

    return _LONG_JSON_TEXT.sub(mask, body)


def _echoes(request: Request) -> list[tuple[str, str]]:
    """Each secret parameter of the URL with its mask, plain and as it is inside another URL."""
    if _is_given(request):
        return []
    find = _PARAMETER.findall if IS_LOGIN in request.meta else secret_parameters
    echoes = []
    for parameter in find(request.url):
        mask = _blanked(parameter)
        echoes += [(parameter, mask), (quote(parameter, safe=""), quote(mask, safe=MASK))]
    return echoes


def _is_given(request: Request) -> bool:
    return request.meta.get(GIVEN_URL) == request.url and IS_LOGIN not in request.meta


def _blanked(parameter: str) -> str:
    return f"{parameter.partition('=')[0]}={MASK}"


def _without_user(url: str) -> str:
    return _USER.sub("", url, count=1) if "@" in url else url


def _body(request: Request) -> str:
    return request.body.decode("latin-1")


def pairs(headers: Headers) -> Iterator[Header]:
    for name, values in headers.items():
        for value in values:
            yield name.decode("latin-1"), value.decode("latin-1")
