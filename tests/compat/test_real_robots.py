"""robots.txt and Retry-After as sites really serve them."""

import codecs
import gzip
from collections import Counter
from email.utils import formatdate
from time import time

import pytest

from tests.support.behaviours import endless, failing, page, redirect, respond, robots, status
from tests.support.runner import on_both_http_clients
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths, rests

RULES = "User-agent: *\nDisallow: /private\nDisallow: /café\n"
FILLER = b"# Nothing to see in this line, of which there are very many.\n"
LARGE = RULES.encode() + FILLER * (5 * 2**20 // len(FILLER))
GZIP = {"Content-Encoding": "gzip"}
HTML = {"Content-Type": "text/html"}
YEAR = 365 * 86400

WITH_RULES = {
    "bom": respond(codecs.BOM_UTF8 + RULES.encode()),
    "stray-byte": respond(b"\xef" + RULES.encode()),
    "stray-bytes-in-rules": respond(RULES.encode().replace(b"Dis", b"\xff\xfdDis")),
    "cr": respond(RULES.replace("\n", "\r")),
    "crlf": respond(RULES.replace("\n", "\r\n")),
    "no-final-newline": respond(RULES.rstrip()),
    "latin-1": respond(RULES.encode("latin-1")),
    "utf-16-le": respond(codecs.BOM_UTF16_LE + RULES.encode("utf-16-le")),
    "utf-16-be": respond(codecs.BOM_UTF16_BE + RULES.encode("utf-16-be")),
    "utf-16-no-bom": respond(RULES.encode("utf-16-le")),
    "gzip": respond(gzip.compress(RULES.encode()), headers=GZIP),
    "large": respond(LARGE),
    "large-gzip": respond(gzip.compress(LARGE), headers=GZIP),
    "large-gzip-cut-short": respond(gzip.compress(LARGE, compresslevel=0), headers=GZIP),
    "endless": endless(RULES.encode(), interval=0),
    "called-html": respond(RULES, headers=HTML),
}
WITHOUT_RULES = {
    "empty": respond(),
    "no-content": status(204),
    "html": page("/private"),
    "html-refresh": respond('<meta http-equiv="refresh" content="0; url=/home">', headers=HTML),
    "binary": respond(bytes(range(256)) * 4),
    "not-found-with-rules": respond(RULES, status=404),
    "not-found-and-not-gzip": respond("Not found", status=404, headers=GZIP),
    "redirect-loop": redirect("/robots.txt"),
    "redirect-to-nowhere": status(302),
    "redirect-to-nonsense": redirect("http://[/"),
    "redirect-to-data": redirect("data:,User-agent:*%0ADisallow:/"),
}


def sites_serving(web, files):
    return [web.site(f"{name}.test", {"/robots.txt": file}) for name, file in files.items()]


def urls(sites, *paths):
    return sorted(site.url(path) for site in sites for path in paths)


@on_both_http_clients
def test_files_in_every_shape(web, crawl):
    strict, lenient = sites_serving(web, WITH_RULES), sites_serving(web, WITHOUT_RULES)
    forbidden = "/private", "/caf%C3%A9"
    result = crawl(urls(strict + lenient, "/public", *forbidden), ROBOTSTXT_OBEY=True)
    assert result.failed == dict.fromkeys(urls(strict, *forbidden), "ForbiddenByRobots")
    assert result.fetched == sorted(urls(strict + lenient, "/public") + urls(lenient, *forbidden))
    fetches = {site.name: len(site.visits_to("/robots.txt")) for site in strict + lenient}
    assert fetches == dict.fromkeys(fetches, 1) | {"redirect-loop.test": 6}
    assert all("experimental" in line for line in result.logged(level="WARNING"))
    assert not result.logged(level="ERROR")


class ConfinedSpider(LinkSpider):
    allowed_domains = ("a.test",)


def test_redirect_off_the_allowed_domains_is_followed_for_rules_only(web, crawl):
    cdn = web.site("cdn.test", {"/rules": respond(RULES)})
    site = web.site(routes={"/robots.txt": redirect(cdn.url("/rules")), "/": page(cdn.url())})
    result = crawl([site.url(), site.url("/private")], spider=ConfinedSpider, ROBOTSTXT_OBEY=True)
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
    assert paths(cdn.visits) == ["/rules"]


def test_crawl_delays_of_every_kind(web, crawl):
    def site(name, delay):
        return web.site(f"{name}.test", {"/robots.txt": robots(f"Crawl-delay: {delay}")})

    half, huge = site("half", "0.5"), site("huge", "1e9")
    nonsense = [site(f"n{n}", text) for n, text in enumerate(["nan", "-5", "inf", "0", "soon", ""])]
    result = crawl(urls([half, huge, *nonsense], "/0", "/1"), ROBOTSTXT_OBEY=True)
    assert result.fetched == urls([half, *nonsense], "/0", "/1")
    assert min(rests(half.visits)) >= 0.5
    assert paths(huge.visits) == ["/robots.txt"]
    assert result.failed == dict.fromkeys(huge.urls(2), "AskedToWait")
    assert len(result.logged(huge.name, "Crawl-delay", level="WARNING")) == 1


@pytest.mark.parametrize(("code", "kind_if_garbled"), [(429, "throttled"), (503, "unavailable")])
def test_retry_after_of_every_kind(web, crawl, code, kind_if_garbled):
    def sites(prefix, *values):
        return [
            web.site(f"{prefix}{number}.test", default=failing(1, status(code, retry_after=value)))
            for number, value in enumerate(values)
        ]

    past = sites("past", "0", formatdate(0, usegmt=True), "Sunday, 06-Nov-94 08:49:37 GMT")
    garbled = sites(
        "garbled", "", "soon", "-5", "nan", "1e9", "\xb2", "Mon, 99 Foo 2 9:9", "1 Jan 99999 0:0"
    )
    distant = sites("distant", YEAR, formatdate(time() + YEAR, usegmt=True), "9" * 5000)
    result = crawl(urls(past + garbled + distant, "/"), VISITSTATE_FAILURES=short_waits(0.2))
    assert result.fetched == urls(past + garbled, "/")
    assert all(rests(site.visits)[0] >= 0.2 for site in past + garbled)
    assert result.failed == dict.fromkeys(urls(distant, "/"), "AskedToWait")
    assert all(len(site.visits) == 1 for site in distant)
    expected = Counter(throttled=len(past + distant)) + Counter({kind_if_garbled: len(garbled)})
    assert result.stats_under("visitstate/failures/") == expected


def test_file_that_unpacks_past_the_limit_is_unreachable(web, crawl):
    bomb = gzip.compress(RULES.encode() + b"#" * 65 * 2**20, compresslevel=1)
    site = web.site(routes={"/robots.txt": respond(bomb, headers=GZIP)})
    result = crawl(
        [site.url("/private")], ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES={"robots": {"retries": 0}}
    )
    assert result.failed == {site.url("/private"): "RobotsUnreachable"}
