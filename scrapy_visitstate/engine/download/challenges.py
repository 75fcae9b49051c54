"""The signs by which firewalls and bot filters refuse a request. The manual names the sources."""

import re
from typing import NamedTuple

from scrapy.http import Response

#: Statuses that may be meant for the crawler, or may be the page's own. Akamai challenges with
#: 428, Shopify refuses with 430, and LinkedIn with 999.
BAN_STATUSES = frozenset({403, 428, 430, 999})
#: A challenge is a small page. Larger ones are not searched.
LARGEST_CHALLENGE = 32 * 1024


class Sign(NamedTuple):
    vendor: str
    #: As Scrapy spells it. With none, the pattern is for the body.
    header: bytes | None
    pattern: bytes = b""


#: None of these comes with a page that is served.
SIGNS = (
    Sign("AWS WAF", b"X-Amzn-Waf-Action", rb"(?i)challenge|captcha"),
    Sign("Cloudflare", b"Cf-Mitigated"),
    Sign("Vercel", b"X-Vercel-Mitigated"),
    Sign("DataDome", b"X-Dd-B"),
    Sign("Sucuri", b"X-Sucuri-Block"),
    Sign("SiteGround", b"Sg-Captcha"),
    Sign("Anubis", b"Set-Cookie", rb"^[^=]*anubis-cookie-(verification|test)[^=]*=[^;]"),
    Sign("Anubis", b"Location", rb"/\.within\.website/\?redir="),
    Sign("Anubis", None, rb'<script id="anubis_(challenge|version)"'),
    Sign("Akamai", None, rb'<div id="sec-if-cpt-container"'),
)
_IN_HEADERS = {
    sign.header: (sign.vendor, re.compile(sign.pattern)) for sign in SIGNS if sign.header
}
_IN_BODY = [(sign.vendor, re.compile(sign.pattern)) for sign in SIGNS if not sign.header]


def challenger_by_headers(response: Response) -> str | None:
    for name in _IN_HEADERS.keys() & response.headers.keys():
        vendor, pattern = _IN_HEADERS[name]
        if any(map(pattern.search, response.headers.getlist(name))):
            return vendor
    return None


def challenger_by_body(response: Response) -> str | None:
    """Name the vendor whose challenge this is, if any. The body must have been unpacked."""
    body = response.body
    if len(body) <= LARGEST_CHALLENGE and body[:64].lstrip().startswith(b"<"):
        return next((vendor for vendor, pattern in _IN_BODY if pattern.search(body)), None)
    return None
