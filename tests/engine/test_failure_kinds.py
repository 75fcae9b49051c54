"""Each kind of failure, provoked on real sockets, is told apart and has its own retries."""

import pytest

from tests.support.behaviours import cut_off, drop, endless, hang, page, reset, respond, status
from tests.support.runner import on_both_http_clients, scrapy_has
from tests.support.settings import short_waits
from tests.support.spiders import posts, seed
from tests.support.traffic import assert_at_least, gaps, rests


def assert_purged_as(result, url, kind, attempts):
    assert result.stats_under("visitstate/failures/") == {kind: attempts}
    assert result.failed == {url: "HostPurged"}
    assert result.errbacks[0].reason.startswith(kind)


@on_both_http_clients
def test_unknown_name(crawl):
    result = crawl(["http://unknown.test/"], VISITSTATE_FAILURES=short_waits())
    assert_purged_as(result, "http://unknown.test/", "dns", attempts=3)
    assert result.errbacks[0].origin == "http://unknown.test"


@on_both_http_clients
@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_refused_connection(web, crawl, tls):
    site = web.site(up=False, tls=tls)
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits(0.1))
    assert_purged_as(result, site.url(), "connect", attempts=4)
    assert_at_least(gaps(result.dials(site)), [0.1, 0.2, 0.4])


@on_both_http_clients
def test_timeout_of_a_site_that_never_answered(web, crawl):
    site = web.site(default=hang())
    result = crawl([site.url()], DOWNLOAD_TIMEOUT=0.3, VISITSTATE_FAILURES=short_waits())
    assert_purged_as(result, site.url(), "connect", attempts=4)


@on_both_http_clients
def test_broken_handshake(web, crawl):
    site = web.site(tls="broken")
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits())
    assert_purged_as(result, site.url(), "tls", attempts=2)
    assert len(site.connections) == 2


@on_both_http_clients
@pytest.mark.skipif(not scrapy_has("DOWNLOAD_VERIFY_CERTIFICATES"), reason="Needs a newer Scrapy")
def test_untrusted_certificate(web, crawl):
    site = web.site(tls=True)
    result = crawl(
        [site.url()], DOWNLOAD_VERIFY_CERTIFICATES=True, VISITSTATE_FAILURES=short_waits()
    )
    assert_purged_as(result, site.url(), "tls", attempts=2)
    assert not site.visits


@on_both_http_clients
@pytest.mark.parametrize("behaviour", [hang(), endless(interval=0.1)], ids=["silent", "trickling"])
def test_timeout_of_a_site_that_has_answered(web, crawl, behaviour):
    site = web.site(routes={"/": page("/bad"), "/bad": behaviour})
    result = crawl([site.url()], DOWNLOAD_TIMEOUT=0.8, VISITSTATE_FAILURES=short_waits())
    assert result.stats_under("visitstate/failures/") == {"timeout": 3}
    assert len(site.visits_to("/bad")) == 3
    assert "Timeout" in result.failed[site.url("/bad")]


@on_both_http_clients
@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("behaviour", [drop(), reset(), cut_off()], ids=["drop", "reset", "cut"])
def test_dropped_connection(web, crawl, behaviour, tls):
    site = web.site(default=behaviour, tls=tls)
    result = crawl(posts([site.url()]), VISITSTATE_FAILURES=short_waits(0.1))
    assert result.stats_under("visitstate/failures/") == {"dropped": 3}
    assert_at_least(rests(site.visits), [0.1, 0.2])
    (errback,) = result.errbacks
    assert "RequestRefused" not in errback.classes


@pytest.mark.parametrize(
    ("code", "retry_after", "kind", "attempts"),
    [
        (503, None, "unavailable", 3),
        (503, 0, "throttled", 6),
        (429, None, "throttled", 6),
        (500, None, "server", 3),
        (408, None, "server", 3),
    ],
)
def test_error_status(web, crawl, code, retry_after, kind, attempts):
    site = web.site(default=status(code, retry_after=retry_after))
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits(0.02))
    assert result.stats_under("visitstate/failures/") == {kind: attempts}
    assert_at_least(rests(site.visits), [0.02 * 2**n for n in range(attempts - 1)])
    assert [(errback.name, errback.status) for errback in result.errbacks] == [("HttpError", code)]


def test_retry_http_codes_decide_what_is_a_server_failure(web, crawl):
    site = web.site(routes={"/0": status(403), "/1": status(500), "/2": status(404)})
    result = crawl(site.urls(3), RETRY_HTTP_CODES=[403], VISITSTATE_FAILURES=short_waits())
    assert [len(site.visits_to(f"/{number}")) for number in range(3)] == [3, 1, 1]
    assert result.stats_under("visitstate/failures/") == {"server": 3}


@on_both_http_clients
def test_oversized_answer_is_not_a_failure_of_the_site(web, crawl):
    site = web.site(default=respond(b"x" * 5000))
    result = crawl(site.urls(3), check=False, DOWNLOAD_MAXSIZE=1000)
    assert sorted(result.failed) == site.urls(3)
    assert len(site.visits) == 3
    assert not result.stats_under("visitstate/failures/")


@on_both_http_clients
@pytest.mark.parametrize("resolves", [True, False], ids=["refusing", "unknown"])
def test_dead_proxy_is_not_held_against_the_target(web, crawl, resolves):
    site = web.site()
    proxy = web.site("proxy.test", up=False).origin if resolves else "http://unknown.test:3128"
    proxied = [seed(url, meta={"proxy": proxy}) for url in site.urls(3)]
    direct = seed(site.url("/direct"), meta={"visitstate_delay": 2})
    result = crawl([*proxied, direct], VISITSTATE_FAILURES=short_waits())
    assert result.fetched == [site.url("/direct")]
    assert sorted(result.failed) == site.urls(3)
    assert "HostPurged" not in result.failed.values()
    assert not result.signals("visit_state_broken")


def test_malformed_url_fails_alone(web, crawl):
    site = web.site()
    result = crawl(["http://a..test/", site.url()])
    assert result.failed == {"http://a..test/": "MalformedURL"}
    assert result.fetched == [site.url()]
