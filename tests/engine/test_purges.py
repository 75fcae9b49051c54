"""Giving up on a visit state."""

import pytest

from tests.support.behaviours import cut_off, doing, page, sequence, status
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import LinkSpider
from tests.support.web import urls_of


class PersistentSpider(LinkSpider):
    """Asks a site for one more URL when its first has failed."""

    def failed(self, failure):
        super().failed(failure)
        if failure.request.url.endswith("/0"):
            yield self.request(failure.request.url + "/again")


def test_dead_host_with_a_thousand_urls_costs_only_its_retries(web, crawl):
    dead = web.site("dead.test", up=False)
    alive = web.sites(3)
    result = crawl(
        dead.urls(1000) + urls_of(alive, 5),
        VISITSTATE_FAILURES=short_waits(),
        CONCURRENT_ITEMS=2,  # By default Scrapy starts 100 tasks for each errback.
    )
    assert len(result.dials(dead)) == 4
    assert result.failed == dict.fromkeys(dead.urls(1000), "HostPurged")
    assert result.fetched == urls_of(alive, 5)
    assert result.stats["visitstate/refused/HostPurged"] == 1000
    assert result.reason == "finished"


def test_purge_says_why_and_logs_one_line(web, crawl):
    site = web.site(tls="broken")
    result = crawl(site.urls(20), VISITSTATE_FAILURES=short_waits())
    assert len(site.connections) == 2
    assert len(result.errbacks) == 20
    for errback in result.errbacks:
        assert errback.classes[:3] == ["HostPurged", "RequestRefused", "IgnoreRequest"]
        assert errback.origin == site.origin
        assert errback.reason.startswith("tls")
        assert site.origin in errback.message
    assert len(result.logged(site.origin, level="WARNING")) == 1
    assert result.logged(level="ERROR") == result.logged("incomplete (nothing_fetched)")


def test_later_urls_are_refused_without_a_download_or_a_wait(web, crawl):
    site = web.site(up=False)
    result = crawl(
        site.urls(5),
        spider=PersistentSpider,
        DOWNLOAD_DELAY=HOUR,
        VISITSTATE_FAILURES=short_waits(connect={"retries": 0}),
    )
    assert result.failed == dict.fromkeys([*site.urls(5), site.url("/0/again")], "HostPurged")
    assert len(result.dials(site)) == 1


def test_dead_port_does_not_harm_its_host(web, crawl):
    dead, alive = web.site("a.test", up=False), web.site("a.test")
    result = crawl(
        dead.urls(3) + alive.urls(8),
        DOWNLOAD_DELAY=0.1,
        VISITSTATE_FAILURES=short_waits(connect={"retries": 1}),
    )
    assert result.failed == dict.fromkeys(dead.urls(3), "HostPurged")
    assert result.fetched == alive.urls(8)


def test_spellings_of_one_origin_are_one_visit_state(web, crawl):
    site = web.site(up=False)
    urls = [site.url("/0"), site.url("/1", name="A.TEST"), f"http://me:secret@a.test:{site.port}/2"]
    result = crawl(urls, VISITSTATE_FAILURES=short_waits(connect={"retries": 0}))
    assert len(result.dials(site)) == 1
    assert [errback.origin for errback in result.errbacks] == [site.origin] * 3


def test_default_port_is_no_part_of_an_origin(crawl):
    urls = ["https://unknown.test/0", "https://unknown.test:443/1"]
    result = crawl(urls, VISITSTATE_FAILURES=short_waits())
    purges = result.signals("visit_state_purged")
    assert [purge.origin for purge in purges] == ["https://unknown.test"]


def test_site_that_has_answered_is_purged_only_when_patience_runs_out(web, crawl):
    site = web.site()
    site.routes["/0"] = doing(site.down)
    result = crawl(
        site.urls(4),
        VISITSTATE_FAILURES=short_waits(0.02),
        VISITSTATE_MAX_RETRY_WAIT=0.2,
        VISITSTATE_PATIENCE=2,
    )
    (purge,) = result.signals("visit_state_purged")
    assert purge.time - site.visits[0].end >= 2
    assert result.failed == dict.fromkeys(site.urls(4)[1:], "HostPurged")
    assert result.reason == "hosts_purged"


@pytest.mark.parametrize(
    ("kind", "failure"), [("dropped", cut_off()), ("unavailable", status(503))]
)
def test_site_that_stays_broken_is_purged_whatever_the_kind(web, crawl, kind, failure):
    site = web.site(default=sequence(page(), failure))
    result = crawl(site.urls(100), VISITSTATE_FAILURES=short_waits(0.2), VISITSTATE_PATIENCE=1.2)
    (purge,) = result.signals("visit_state_purged")
    assert purge.reason.startswith(kind)
    assert purge.time - site.visits[0].end >= 1.2
    assert len(site.visits) - result.stats["visitstate/ban_checks"] < 20
    assert result.failed == dict.fromkeys(site.urls(100)[1:], "HostPurged")


def test_crawl_that_loses_few_pages_is_finished(web, crawl):
    dying = web.site("dying.test")
    dying.routes["/0"] = doing(dying.down)
    alive = web.site()
    result = crawl(
        [*dying.urls(2), *alive.urls(9)], VISITSTATE_FAILURES=short_waits(), VISITSTATE_PATIENCE=0.5
    )
    assert result.failed == {dying.url("/1"): "HostPurged"}
    assert result.reason == "finished"


def test_kind_can_be_made_serious(web, crawl):
    site = web.site(default=cut_off())
    failures = short_waits(dropped={"purge": True, "retries": 1})
    result = crawl(site.urls(5), VISITSTATE_FAILURES=failures)
    assert len(site.visits) == 2
    assert result.failed == dict.fromkeys(site.urls(5), "HostPurged")


def test_kind_can_be_made_harmless(web, crawl):
    site = web.site(up=False)
    failures = short_waits(connect={"purge": False, "retries": 1})
    result = crawl(site.urls(2), VISITSTATE_FAILURES=failures)
    assert len(result.dials(site)) == 4
    assert ["ConnectionRefused" in name for name in result.failed.values()] == [True, True]
