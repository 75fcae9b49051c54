"""scrapy-zyte-api keeps the target's URL, and gives the request a download slot of its own."""

import zyte_api

from tests.plugins.services import zyte_api_site
from tests.support.behaviours import failing, page, robots, slow, status
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import seed
from tests.support.traffic import assert_paced, paths, peak_overlap, rests
from tests.support.web import urls_of

RULES = {"/robots.txt": robots("Disallow: /private")}


class _NoRetries(zyte_api.RetryFactory):
    def stop(self, retry_state):
        return True


NO_RETRIES = _NoRetries().build()


def using(api):
    return {
        "ADDONS": {"scrapy_zyte_api.Addon": 500},
        "ZYTE_API_KEY": "not-a-key",
        "ZYTE_API_URL": api.url(),
        "ZYTE_API_RETRY_POLICY": f"{__name__}.NO_RETRIES",
    }


def test_same_crawl_as_in_scrapy(web, both):
    api, dead = zyte_api_site(web), web.site("dead.test", up=False)
    site = web.site(routes=RULES | {"/": page("/0", "/1", "/missing", "/private")})
    site.routes["/missing"] = status(404)
    _, ours = both(
        [site.url(), seed(dead.url(), meta={"dont_obey_robotstxt": True})],
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS=1,
        except_stats=["scrapy-zyte-api/mean_"],
        **using(api),
    )
    assert ours.fetched == [site.url(), *site.urls(2)]
    assert sorted(ours.failed.values()) == ["ForbiddenByRobots", "HttpError", "RequestError"]
    assert not ours.dials(site)
    assert not [lookup for lookup in ours.lookups if "@" in lookup.name]


def test_limits_of_the_target_hold(web, crawl, tmp_path):
    api = zyte_api_site(web)
    delayed = web.site("delayed.test")
    asking = web.site("asking.test", {"/robots.txt": robots("Crawl-delay: 0.5")})
    throttling = web.site("throttling.test", {"/0": failing(1, status(429))})
    sites = [delayed, asking, throttling]
    result = crawl(
        urls_of(sites, 4),
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_DELAY=0.2,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_FAILURES=short_waits(1),
        JOBDIR=str(tmp_path / "job"),
        **using(api),
    )
    assert result.fetched == sorted(urls_of(sites, 4))
    assert_paced(delayed.visits, 0.2)
    assert min(rests(asking.visits)) >= 0.5
    assert rests(throttling.page_visits)[0] >= 0.3  # The learned pace, which begins at 0.6 s.
    assert result.stats["visitstate/failures/throttled"] == 1
    assert len(throttling.visits_to("/0")) == 2


def test_limits_are_set_by_the_name_of_the_slot(web, crawl):
    site = web.site()
    crawl(
        site.urls(4),
        DOWNLOAD_SLOTS={f"zyte-api@{site.name}": {"delay": 0.3}},
        VISITSTATE_HOSTS={site.name: {"delay": 300}},
        **using(zyte_api_site(web)),
    )
    assert len(site.visits) == 4
    assert_paced(site.visits, 0.3)


def test_plugin_may_take_its_slot_out_of_autothrottle(web, crawl):
    site = web.site()
    throttle = {
        "AUTOTHROTTLE_ENABLED": True,
        "AUTOTHROTTLE_START_DELAY": HOUR,
        "AUTOTHROTTLE_MAX_DELAY": HOUR,
    }
    result = crawl(site.urls(4), **throttle, **using(zyte_api_site(web)))
    assert result.fetched == site.urls(4)


def test_bypass_lifts_the_limits_and_the_lookup(web, crawl):
    site = web.site(default=slow(0.5))
    result = crawl(
        [seed(url, meta={"visitstate_bypass": True}) for url in site.urls(4)],
        DOWNLOAD_DELAY=300,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        **using(zyte_api_site(web)),
    )
    assert result.fetched == site.urls(4)
    assert peak_overlap(site.visits) > 1
    assert site.name not in [lookup.name for lookup in result.lookups]


def test_dead_service_purges_the_target_unless_bypassed(web, crawl):
    api, (plain, bypassed) = zyte_api_site(web), web.sites(2)
    api.down()
    seeds = [*plain.urls(5), *(seed(u, meta={"visitstate_bypass": True}) for u in bypassed.urls(5))]
    result = crawl(seeds, VISITSTATE_FAILURES=short_waits(), **using(api))
    assert sorted(result.failed) == urls_of([plain, bypassed], 5)
    assert [signal.origin for signal in result.signals("visit_state_purged")] == [plain.origin]


def test_sessions_start_at_a_concurrency_of_one(web, crawl):
    # The plugin opens a session by a download of its own, while the page waits in its middleware.
    site = web.site()
    result = crawl(
        site.urls(3),
        ZYTE_API_SESSION_ENABLED=True,
        ZYTE_API_SESSION_POOL_SIZE=1,
        CONCURRENT_REQUESTS=1,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=0.2,
        **using(zyte_api_site(web)),
    )
    assert result.fetched == site.urls(3)
    assert paths(site.visits) == ["/0", "/0", "/1", "/2"]
    assert min(rests(site.visits)) >= 0.2
