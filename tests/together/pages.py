"""Pages for sites on which a function may look for what a page lacks."""

import gzip
import zlib

from tests.support.behaviours import respond

SIGN_OUT, FOOTER = '<b id="sign-out">Sign out</b>', "<footer>The shop</footer>"
PDF = respond(b"%PDF-1.4\n\x00\x01\x02", headers={"Content-Type": "application/pdf"})
IMAGE = respond(b"\x89PNG\r\n\x1a\n\x00\x00", headers={"Content-Type": "image/png"})
#: Every page is due again in the next run, however soon that comes.
ALWAYS_DUE = {"VISITSTATE_REVISIT_INTERVAL": 0.001, "VISITSTATE_REVISIT_MIN": 0.001}
REVISITS = {"VISITSTATE_REVISIT_PATTERNS": {".": True}, **ALWAYS_DUE}


def lacks_sign_out(response):
    return not response.css("#sign-out")


def lacks_footer(response):
    return b"<footer>" not in response.body


def html(text, *links, status=200, packed=False, headers=None):
    """A page with an ETag, for which a success gives a 304."""
    anchors = "".join(f'<a href="{link}">more</a>' for link in links)
    body = f"<html><body>{text}{anchors}</body></html>".encode()
    etag = f'"{zlib.crc32(body)}"'
    headers = {"Content-Type": "text/html", "ETag": etag, **(headers or {})}
    if packed:
        body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}

    def behaviour(exchange):
        if status == 200 and exchange.visit.headers.get("if-none-match") == etag:
            return respond(status=304, headers={"ETag": etag})
        sent = b"" if exchange.visit.method == "HEAD" else body
        return respond(sent, status=status, headers=headers)

    return behaviour


def sitemap(lastmods):
    """*lastmods* has a date for each path."""
    urls = (
        f"<url><loc>{path}</loc><lastmod>{day}</lastmod></url>" for path, day in lastmods.items()
    )
    return respond(f"<urlset>{''.join(urls)}</urlset>", headers={"Content-Type": "text/xml"})


def listing(*paths):
    return sitemap(dict.fromkeys(paths, "2020-01-01"))
