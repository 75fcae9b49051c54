"""The harness itself, on Scrapy's own scheduler: other tests are only as good as its measures."""

import signal
from types import SimpleNamespace

import pytest

from tests.support.behaviours import (
    cut_off,
    doing,
    drop,
    endless,
    failing,
    gathering,
    hang,
    page,
    redirect,
    reset,
    slow,
    status,
)
from tests.support.runner import on_both_http_clients, on_every_reactor
from tests.support.settings import IPV6_RESOLVER
from tests.support.spiders import posts
from tests.support.traffic import gaps, paths, peak_overlap, rests


def test_measures():
    times = [(0, 2), (1, 3), (4, 5)]
    visits = [SimpleNamespace(start=start, end=end) for start, end in times]
    assert gaps(visits) == [1, 3]
    assert rests(visits) == [-1, 1]
    assert peak_overlap(visits) == 2
    assert peak_overlap(visits, rest=2.5) == 3


@on_every_reactor
def test_crawl_is_logged_on_both_sides(web, crawl):
    secure = web.site("b.test", tls=True)
    routes = {
        "/": page("/old"),
        "/old": redirect("/new"),
        "/new": failing(2, status(500), page(secure.url())),
    }
    site = web.site("a.test", routes)
    result = crawl([site.url()], stock=True)
    assert result.fetched == [site.url(), site.url("/new"), secure.url()]
    assert result.reason == "finished"
    assert paths(site.visits) == ["/", "/old", "/new", "/new", "/new"]
    assert [visit.status for visit in site.visits] == [200, 302, 500, 500, 200]
    assert len(site.connections) == len(result.dials(site)) == 1
    assert [lookup.name for lookup in result.lookups] == ["a.test", "b.test"]


@on_both_http_clients
def test_every_misbehaviour_fails_a_download(web, crawl):
    routes = {"/0": drop(), "/1": reset(), "/2": cut_off(), "/3": hang(), "/4": endless()}
    site = web.site("a.test", routes)
    urls = [
        *site.urls(5),
        web.site("refusing.test", up=False).url(),
        web.site("handshake.test", tls="broken").url(),
        "http://unknown.test/",
    ]
    result = crawl(posts(urls), stock=True, RETRY_ENABLED=False, DOWNLOAD_TIMEOUT=1.5)
    assert sorted(result.failed) == sorted(urls)
    assert [visit.body for visit in site.visits] == [b"data"] * 5


def test_overlap_is_seen(web, crawl):
    site = web.site(default=gathering(3, slow(0.5)))
    # Scrapy may exceed its limit for a domain when two downloads end at once, but not this one.
    crawl(site.urls(6), stock=True, CONCURRENT_REQUESTS=3)
    assert peak_overlap(site.visits) == 3


def test_site_comes_back_on_its_port(web, crawl):
    site = web.site(routes={"/": doing(lambda: site.down(0.5), page("/next"))})
    result = crawl([site.url()], stock=True, RETRY_TIMES=100, DOWNLOAD_DELAY=0.05)
    assert result.fetched == [site.url(), site.url("/next")]
    assert rests(site.visits)[0] >= 0.45


def test_names_change_during_a_crawl(web, crawl):
    late = web.site("late.test")
    web.dns.set(late.name)
    running = crawl.start([late.url()], stock=True, RETRY_TIMES=1000, DOWNLOAD_DELAY=0.05)
    running.wait_until(lambda: running.lookups)
    assert not late.connections
    web.dns.set(late.name, late.address)
    assert running.wait().fetched == [late.url()]


def test_ipv6(web, crawl):
    try:
        site = web.site(address="::1")
    except OSError:
        pytest.skip("No IPv6 loopback")
    result = crawl([site.url()], stock=True, **IPV6_RESOLVER)
    assert result.fetched == [site.url()]


def test_records_survive_sigkill(web, crawl):
    site = web.site(routes={"/": page("/hang"), "/hang": hang()})
    running = crawl.start([site.url()], stock=True)
    running.wait_until(lambda: running.items)
    assert running.kill().exit_code == -signal.SIGKILL
    assert running.fetched == [site.url()]


@on_every_reactor
def test_start_up_error_is_reported(crawl):
    result = crawl(stock=True, check=False, DOWNLOADER_MIDDLEWARES={"missing.Middleware": 1})
    assert result.exit_code == 1
    assert "ImportError" in result.error.classes
