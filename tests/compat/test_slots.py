"""Download slots, and the requests that are exempt from politeness."""

import pytest

from tests.support.behaviours import failing, page, redirect, robots, slow, status, when
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import assert_paced, paths, peak_overlap
from tests.support.web import urls_of

BYPASS = {"visitstate_bypass": True}


class SlotReportingSpider(LinkSpider):
    def parse(self, response):
        yield {"url": response.url, "slot": response.meta["download_slot"]}


class SlotPlugin:
    def process_request(self, request):
        request.meta["download_slot"] = "service.test"


@pytest.mark.parametrize("by_plugin", [False, True], ids=["by the spider", "by a plugin"])
def test_named_slot_paces_its_hosts_and_is_never_looked_up(web, both, by_plugin):
    sites = web.sites(2)
    meta = {} if by_plugin else {"download_slot": "service.test"}
    pair = both(
        [seed(url, meta=meta) for url in urls_of(sites, 2)],
        spider=SlotReportingSpider,
        DOWNLOADER_MIDDLEWARES={SlotPlugin: 600} if by_plugin else {},
        DOWNLOAD_SLOTS={"service.test": {"delay": 0.3, "concurrency": 1}},
    )
    assert_paced(pair.ours.visits, 0.3)
    assert [item["slot"] for item in pair.ours.items] == ["service.test"] * 4
    assert {lookup.name for lookup in pair.ours.lookups} == {site.name for site in sites}


def test_slot_that_a_plugin_sets_does_not_drain_the_queues_of_all_hosts(web, crawl):
    result = crawl(
        urls_of(web.sites(30)),
        DOWNLOADER_MIDDLEWARES={SlotPlugin: 600},
        DOWNLOAD_SLOTS={"service.test": {"delay": 0.3}},
        CONCURRENT_REQUESTS=2,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        CLOSESPIDER_PAGECOUNT=3,
    )
    assert result.reason == "closespider_pagecount"
    assert 3 <= len(web.visits) < 10


def test_slots_with_odd_names_and_settings_by_host(web, both):
    site, paced = web.site(), web.site("paced.test")
    names = "7", "", "a b/c:99999", "..", site.name
    seeds = [seed(site.url(f"/{n}"), meta={"download_slot": name}) for n, name in enumerate(names)]
    _, ours = both(
        seeds + paced.urls(3),
        spider=SlotReportingSpider,
        DOWNLOAD_SLOTS={"paced.test": {"delay": 0.3}},
    )
    assert {item["slot"] for item in ours.items} == {*names, paced.name}
    assert_paced([visit for visit in ours.visits if visit.host == paced.name], 0.3)


def test_redirect_leaves_the_slot_of_its_host_but_not_one_that_the_spider_chose(web, crawl):
    target = web.site("target.test")
    site = web.site(default=lambda exchange: redirect(target.url(exchange.visit.path)))
    seeds = [site.url("/plain"), seed(site.url("/chosen"), meta={"download_slot": "mine"})]
    result = crawl(seeds, spider=SlotReportingSpider)
    assert {item["url"]: item["slot"] for item in result.items} == {
        target.url("/plain"): "target.test",
        target.url("/chosen"): "mine",
    }


def test_autothrottle(web, both):
    site = web.site(default=slow(0.3))
    _, ours = both(
        site.urls(4),
        AUTOTHROTTLE_ENABLED=True,
        AUTOTHROTTLE_START_DELAY=0.1,
        AUTOTHROTTLE_DEBUG=True,
    )
    assert_paced(ours.visits, 0.3)
    assert len(ours.logged("slot: a.test", "delay:")) == 4


def test_concurrent_requests_per_ip_limits_and_paces_an_address(web, both):
    sites = web.sites(3, address="127.0.0.2", default=slow(0.3))
    _, ours = both(
        urls_of(sites, 2),
        except_stats=["log_count/WARNING"],
        # Scrapy's default queue refuses to work with this setting.
        SCHEDULER_PRIORITY_QUEUE="scrapy.pqueues.ScrapyPriorityQueue",
        CONCURRENT_REQUESTS_PER_IP=2,
        DOWNLOAD_DELAY=0.1,
    )
    assert peak_overlap(ours.visits) <= 2
    assert_paced(ours.visits, 0.1)


def test_bypass_is_exempt_from_politeness_but_not_from_robots_txt(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Disallow: /private", "Crawl-delay: 100")})
    site.default = when(lambda: len(site.page_visits) == 4)
    result = crawl(
        [seed(url, meta=BYPASS) for url in [*site.urls(4), site.url("/private")]],
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_DELAY=100,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_IP_CONCURRENCY=1,
        VISITSTATE_IP_REST=100,
    )
    assert result.fetched == site.urls(4)
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}


def test_bypass_is_retried_as_in_scrapy_with_no_backoff_and_no_purge(web, both):
    site = web.site(routes={"/throttled": status(429, retry_after=10**6)})
    dead = web.site("dead.test", up=False)
    urls = [site.url("/throttled"), site.url("/flaky"), *dead.urls(3)]
    _, ours = both(
        [seed(url, meta=BYPASS) for url in urls],
        prepare=lambda: site.routes.update({"/flaky": failing(2, status(503))}),
        VISITSTATE_FAILURES=short_waits(100),
    )
    assert ours.fetched == [site.url("/flaky")]
    assert len(ours.dials(dead)) == 9
    assert not ours.signals("visit_state_broken")


class FallbackSpider(LinkSpider):
    def failed(self, failure):
        super().failed(failure)
        yield self.request(f"{failure.request.url}/bypassed", meta=BYPASS)


def test_bypass_reaches_a_site_that_was_purged(web, crawl):
    site = web.site(routes={"/0": status(500), "/0/bypassed": page()})
    failures = {"server": {"purge": True, "wait": 0.3}}
    result = crawl(
        site.urls(1), spider=FallbackSpider, VISITSTATE_FAILURES=failures, VISITSTATE_PATIENCE=0.1
    )
    assert result.failed == {site.url("/0"): "HostPurged"}
    assert result.fetched == [site.url("/0/bypassed")]
    assert paths(site.visits) == ["/0", "/0", "/0/bypassed"]
