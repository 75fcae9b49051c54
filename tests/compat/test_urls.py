"""URLs in all their forms."""

import pytest
from scrapy import Request

from scrapy_visitstate.common.origins import split_origin
from tests.support.behaviours import page, redirect, robots
from tests.support.runner import on_both_http_clients
from tests.support.settings import IPV6_RESOLVER
from tests.support.spiders import LinkSpider
from tests.support.traffic import assert_paced, paths

RULES = {"/robots.txt": robots("Disallow: /private")}


def test_local_urls_need_no_lookup_no_robots_txt_and_no_wait(both, tmp_path):
    file = tmp_path / "a page.html"
    file.write_text("<html></html>")
    missing = (tmp_path / "missing").as_uri()
    urls = ["data:,one", "data:text/html;base64,PHA+", file.as_uri(), missing, "data:garbled"]
    _, ours = both(urls, ROBOTSTXT_OBEY=True)
    assert ours.fetched == sorted(urls[:3])
    assert ours.failed == {missing: "FileNotFoundError", "data:garbled": "ValueError"}
    assert not ours.lookups


def test_local_urls_ignore_the_download_delay(crawl):
    assert len(crawl([f"data:,{n}" for n in range(3)], DOWNLOAD_DELAY=100).fetched) == 3


@on_both_http_clients
def test_addresses_and_international_names(web, both, reactor):
    sites = [
        web.site("127.0.0.2", RULES, address="127.0.0.2"),
        web.site("::1", RULES, address="::1"),
        web.site("six.test", RULES, address="::1"),
        web.site("bücher.test", RULES),
        web.site("UPPER.test", RULES),
    ]
    for site in sites:
        site.routes["/"] = page("/private", "/public")
    resolver = {} if reactor == "none" else IPV6_RESOLVER
    _, ours = both([site.url() for site in sites], ROBOTSTXT_OBEY=True, **resolver)
    assert len(ours.fetched) == 2 * len(sites)
    assert list(ours.failed.values()) == ["ForbiddenByRobots"] * len(sites)


@on_both_http_clients
def test_credentials_in_the_url_are_left_to_the_download_handler(web, both, reactor):
    site = web.site()
    with_credentials = site.url("/secret").replace("//", "//ann:secret@")
    _, ours = both([with_credentials, site.url()])
    sent = {visit.path: visit.headers.get("authorization") for visit in ours.visits}
    if reactor == "none":
        assert sent == {"/secret": "Basic YW5uOnNlY3JldA==", "/": None}
    else:  # Twisted takes them for a part of the host name.
        assert sent == {"/": None}
        assert list(ours.failed) == [with_credentials]


def test_robots_txt_is_asked_for_without_credentials_or_a_final_dot(web, crawl):
    site = web.site(routes=RULES)
    url = f"http://ann:secret@a.test.:{site.port}/private"
    assert crawl([url], ROBOTSTXT_OBEY=True).failed == {url: "ForbiddenByRobots"}
    (visit,) = site.visits
    assert visit.host == "a.test"
    assert "authorization" not in visit.headers


def test_final_dot(web, both):
    site = web.site()
    _, ours = both([site.url(), site.url(name="a.test.")])
    assert sorted(visit.host for visit in ours.visits) == ["a.test", "a.test."]


def test_spellings_of_a_name_share_its_rules_and_its_delay(web, crawl):
    site = web.site("bücher.test", RULES)
    names = "bücher.test", "BÜCHER.test", "xn--bcher-kva.test", "xn--bcher-kva.test."
    urls = [site.url(f"/{number}", name=name) for number, name in enumerate(names)]
    result = crawl(urls, ROBOTSTXT_OBEY=True, DOWNLOAD_DELAY=0.2)
    assert len(result.fetched) == 4
    assert paths(site.visits).count("/robots.txt") == 1
    assert_paced(site.visits, 0.2)


class VerbatimRequest(Request):
    """A plain Request rejects some malformed URLs before any scheduler sees them."""

    def _set_url(self, url):
        self._url = url


class VerbatimSpider(LinkSpider):
    def request(self, url):
        return VerbatimRequest(url, errback=self.failed)


@pytest.mark.parametrize(
    ("obey", "reactor"), [(False, "asyncio"), (True, "asyncio"), (True, "none")]
)
def test_bad_urls_fail_alone_through_their_errbacks(web, crawl, obey):
    routes = {
        "/to-empty-label": redirect("http://b..test/"),
        "/to-bad-port": redirect("http://a.test:99999/"),
    }
    site = web.site(routes=routes)
    hosts = "a.test:99999", "a.test:x", "a..test", ".test", f"{'a' * 64}.test", "a b.test", ""
    malformed = [f"http://{host}/x" for host in hosts]
    unsupported = ["gopher://a.test/", "about:blank"]
    seeds = [*malformed, *unsupported, *map(site.url, routes), site.url()]
    result = crawl(seeds, spider=VerbatimSpider, ROBOTSTXT_OBEY=obey, CONCURRENT_REQUESTS=1)
    assert result.fetched == [site.url()]
    assert result.failed == {
        **dict.fromkeys([*malformed, "http://b..test/"], "MalformedURL"),
        site.url("/to-bad-port"): "ValueError",  # From Scrapy's RedirectMiddleware.
        **dict.fromkeys(unsupported, "NotSupported"),
    }


@pytest.mark.parametrize(
    ("url", "host", "origin"),
    [
        ("HTTP://A.Test:80/x", "a.test", "http://a.test"),
        ("https://a.test.:443", "a.test", "https://a.test"),
        ("http://a.test:443/", "a.test", "http://a.test:443"),
        ("http://a.test:/?q", "a.test", "http://a.test"),
        ("http://a.test:0080/", "a.test", "http://a.test"),
        ("http://ann:p%40ss@a.test:81/", "a.test", "http://a.test:81"),
        ("http://a.test?to=ann@b.test/", "a.test", "http://a.test"),
        ("http://[0:0::1]:80/", "::1", "http://[::1]"),
        ("http://bücher.test/", "xn--bcher-kva.test", "http://xn--bcher-kva.test"),
        ("http://bücher。test。/", "xn--bcher-kva.test", "http://xn--bcher-kva.test"),
        ("ftp://a.test:21/", "a.test", "ftp://a.test"),
        ("s3://bucket/key", "bucket", "s3://bucket"),
        ("file://localhost/etc", "", "file:"),
        ("data:,http://a.test/", "", "data:"),
    ],
)
def test_origin_of_a_url(url, host, origin):
    assert split_origin(url) == (host, origin)
