"""scrapy-splash swaps each request for one to the service, which goes through the scheduler again.

It cannot be imported on the newest Scrapy, so these tests run on the oldest. Even there its default
slot policy, "per_domain", calls a method that is gone.
"""

import pytest
from scrapy_splash import SplashRequest

from tests.plugins.services import splash_site, target_of
from tests.support.behaviours import failing, page, robots, slow, status
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import assert_paced, peak_overlap, rests
from tests.support.web import urls_of

RULES = {"/robots.txt": robots("Disallow: /private")}


class SplashSpider(LinkSpider):
    slot_policy = "scrapy_default"

    def request(self, url, **options):
        return SplashRequest(url, errback=self.failed, slot_policy=self.slot_policy, **options)

    def follow(self, response):
        for link in response.css("a::attr(href)").getall():
            yield self.request(response.urljoin(link))


def using(splash):
    return {
        "spider": SplashSpider,
        "SPLASH_URL": splash.origin,
        "DOWNLOADER_MIDDLEWARES": {
            "scrapy_splash.SplashCookiesMiddleware": 723,
            "scrapy_splash.SplashMiddleware": 725,
            "scrapy.downloadermiddlewares.httpcompression.HttpCompressionMiddleware": 810,
        },
        "REQUEST_FINGERPRINTER_CLASS": "scrapy_splash.SplashRequestFingerprinter",
    }


def test_same_crawl_as_in_scrapy(web, both):
    splash, dead = splash_site(web), web.site("dead.test", up=False)
    site = web.site(routes=RULES | {"/": page("/0", "/1", "/0", "/private")})
    seeds = [site.url(), seed(dead.url(), meta={"dont_obey_robotstxt": True})]
    _, ours = both(
        seeds,
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS=1,
        SPLASH_USER="user",
        SPLASH_PASS="secret",
        **using(splash),
    )
    assert ours.fetched == [site.url(), *site.urls(2)]
    assert sorted(ours.failed.values()) == ["ForbiddenByRobots", "HttpError"]
    assert not ours.signals("visit_state_broken")
    assert {"authorization" in visit.headers for visit in splash.visits} == {True}
    assert {"authorization" in visit.headers for visit in site.visits} == {False}


def test_default_slot_policy_fails_as_in_scrapy(web, both):
    site = web.site()
    options = {"arguments": {"slot_policy": "per_domain"}, **using(splash_site(web))}
    options["except_stats"] = "finish_reason", "log_count/ERROR"
    _, ours = both(site.urls(3), CONCURRENT_REQUESTS_PER_DOMAIN=1, **options)
    assert ours.failed == dict.fromkeys(site.urls(3), "AttributeError")
    assert ours.reason == "nothing_fetched"


def test_slot_named_after_the_target_keeps_its_limits(web, crawl, tmp_path):
    splash = splash_site(web)
    sites = web.sites(3, default=slow(0.3))
    seeds = [seed(url, meta={"download_slot": site.name}) for site in sites for url in site.urls(3)]
    result = crawl(
        seeds,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=0.2,
        JOBDIR=str(tmp_path / "job"),
        **using(splash),
    )
    assert result.fetched == urls_of(sites, 3)
    for site in sites:
        assert min(rests(site.visits)) >= 0.2
    assert peak_overlap(splash.visits) > 1


@pytest.mark.parametrize("policy", ["scrapy_default", "single_slot"])
def test_without_slots_all_targets_share_one_delay(web, crawl, policy):
    splash, sites = splash_site(web), web.sites(2)
    options = {"arguments": {"slot_policy": policy}, **using(splash)}
    result = crawl(urls_of(sites, 3), DOWNLOAD_DELAY=0.2, **options)
    assert result.fetched == urls_of(sites, 3)
    assert_paced(splash.visits, 0.2)


def test_bypass_lifts_the_limits_and_the_backoff_but_not_robots(web, crawl):
    splash, site = splash_site(web), web.site(routes=RULES, default=slow(0.5))
    render = splash.routes["/render.html"]
    splash.routes["/render.html"] = failing(2, status(503, retry_after=300), render)
    urls = [*site.urls(4), site.url("/private")]
    result = crawl(
        [seed(url, meta={"visitstate_bypass": True}) for url in urls],
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_DELAY=300,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        **using(splash),
    )
    assert result.fetched == site.urls(4)
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
    assert set(map(target_of, splash.visits)) == set(site.urls(4))
    assert peak_overlap(site.page_visits) > 1


@pytest.mark.parametrize("bypass", [False, True])
def test_dead_service_is_not_held_against_the_target(web, crawl, bypass):
    splash, site = splash_site(web, up=False), web.site()
    seeds = [seed(url, meta={"visitstate_bypass": bypass}) for url in site.urls(5)]
    result = crawl(seeds, VISITSTATE_FAILURES=short_waits(), **using(splash))
    assert len(result.errbacks) == 5
    purged = [signal.origin for signal in result.signals("visit_state_purged")]
    assert purged == ([] if bypass else [splash.origin])
