"""A host's delay, rest and valence."""

from statistics import pstdev

from scrapy.core.downloader import Downloader

from tests.support.behaviours import after_the_first, gathering, redirect, slow
from tests.support.runner import TIMEOUT, on_every_reactor
from tests.support.settings import HOUR, NO_HEARTBEAT
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import assert_at_least, assert_paced, gaps, peak_overlap, rests
from tests.support.web import urls_of


class SideDownloadSpider(LinkSpider):
    """Fetches /side past the scheduler, as a media pipeline would, when it has seen /0."""

    async def parse(self, response):
        if response.url.endswith("/0"):
            await self.crawler.engine.download_async(self.request(response.urljoin("/side")))
        yield {"url": response.url}


class WaitCountingSpider(LinkSpider):
    """Counts the times that Scrapy's downloader holds a request back for its slot's delay."""

    async def start(self):
        def count(downloader, slot):
            if slot.queue:
                self.crawler.stats.inc_value("downloader_waits")
            end_wait(downloader, slot)

        end_wait, Downloader._latercall = Downloader._latercall, count
        async for request in super().start():
            yield request


@on_every_reactor
def test_delay_is_kept_by_the_scheduler_and_not_again_by_the_downloader(web, crawl):
    site = web.site()
    result = crawl(site.urls(10), spider=WaitCountingSpider, DOWNLOAD_DELAY=0.2, **NO_HEARTBEAT)
    assert len(site.visits) == 10
    assert_paced(site.visits, 0.2)
    assert "downloader_waits" not in result.stats


def test_jitter_varies_the_delay(web, crawl):
    site = web.site()
    crawl(site.urls(16), jitter=True, DOWNLOAD_DELAY=0.3)
    assert_paced(site.visits, 0.15)
    assert pstdev(gaps(site.visits)) > 0.03  # About 0.087 is expected.


def test_concurrency_is_reached_and_not_passed(web, crawl):
    site = web.site(default=after_the_first(gathering(3, slow(0.5))))
    crawl(site.urls(8), CONCURRENT_REQUESTS_PER_DOMAIN=3)
    assert peak_overlap(site.visits) == 3


def test_rest_runs_from_the_end_of_a_fetch(web, crawl):
    site = web.site(default=slow(0.2))
    crawl(site.urls(4), CONCURRENT_REQUESTS_PER_DOMAIN=1, VISITSTATE_HOST_REST=0.3)
    assert min(rests(site.visits)) >= 0.3


def test_rest_factor_follows_the_duration_of_each_fetch(web, crawl):
    site = web.site(routes={"/0": slow(0.1), "/1": slow(0.4)})
    crawl(site.urls(3), CONCURRENT_REQUESTS_PER_DOMAIN=1, VISITSTATE_REST_FACTOR=3)
    after_short, after_long = rests(site.visits)
    assert after_short >= 0.3
    assert after_long >= 1.2


def test_max_rest_caps_the_rest_factor(web, crawl):
    site = web.site(default=slow(0.1))
    crawl(
        site.urls(5),  # Under the default cap of a minute, too many for the crawl to end in time.
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_REST_FACTOR=10 * HOUR,
        VISITSTATE_MAX_REST=0.4,
    )
    assert_at_least(rests(site.visits), [0.4] * 4)


def test_visit_states_of_one_host_share_its_limits(web, crawl):
    sites = [web.site("a.test"), web.site("a.test"), web.site("a.test", tls=True)]
    crawl(urls_of(sites, 2), CONCURRENT_REQUESTS_PER_DOMAIN=1, VISITSTATE_HOST_REST=0.2)
    assert len(web.visits) == 6
    assert min(rests(web.visits)) >= 0.2


def test_redirect_obeys_the_limits_of_its_target(web, crawl):
    target = web.site("target.test")
    routes = {f"/{number}": redirect(target.url(f"/{number}")) for number in range(4)}
    source = web.site("source.test", routes)
    result = crawl(
        source.urls(4), VISITSTATE_HOSTS={"target.test": {"rest": 0.3, "concurrency": 1}}
    )
    assert result.fetched == target.urls(4)
    assert min(rests(target.visits)) >= 0.3


def test_overrides_by_name_and_by_pattern(web, crawl):
    delayed = web.site("delayed.test")
    rested = web.site("www.rested.test")
    plain = web.site("unrested.test", default=after_the_first(gathering(3)))
    overrides = {"delayed.test": {"delay": 0.4}, "*.rested.test": {"rest": 0.3, "concurrency": 1}}
    crawl(urls_of([delayed, rested, plain], 4), VISITSTATE_HOSTS=overrides)
    assert_paced(delayed.visits, 0.4)
    assert min(rests(rested.visits)) >= 0.3
    assert peak_overlap(plain.visits) == 3


def test_override_can_be_faster_than_the_default(web, crawl):
    site = web.site()
    crawl(site.urls(4), DOWNLOAD_DELAY=HOUR, VISITSTATE_HOSTS={"a.test": {"delay": 0}})
    assert len(site.visits) == 4


def test_override_can_raise_the_valence(web, crawl):
    site = web.site(default=after_the_first(gathering(4, slow(0.5))))
    overrides = {"a.test": {"concurrency": 4}}
    crawl(site.urls(7), CONCURRENT_REQUESTS_PER_DOMAIN=1, VISITSTATE_HOSTS=overrides)
    assert peak_overlap(site.visits) == 4


def test_download_slots_setting(web, crawl):
    delayed = web.site("delayed.test")
    narrow = web.site("narrow.test", default=after_the_first(gathering(2, slow(0.5))))
    slots = {"delayed.test": {"delay": 0.4}, "narrow.test": {"concurrency": 2}}
    crawl(urls_of([delayed, narrow], 5), DOWNLOAD_SLOTS=slots)
    assert_paced(delayed.visits, 0.4)
    assert peak_overlap(narrow.visits) == 2


def test_download_slot_of_the_user_replaces_the_host_name(web, crawl):
    seeds = [seed(url, meta={"download_slot": "shared"}) for url in urls_of(web.sites(3), 2)]
    result = crawl(seeds, DOWNLOAD_SLOTS={"shared": {"delay": 0.3}})
    assert len(web.visits) == 6
    assert_paced(web.visits, 0.3)
    assert "shared" not in [lookup.name for lookup in result.lookups]


def test_autothrottle_slows_down_for_a_slow_host(web, crawl):
    site = web.site(default=slow(0.3))
    crawl(
        site.urls(5),
        AUTOTHROTTLE_ENABLED=True,
        AUTOTHROTTLE_START_DELAY=0.01,
        AUTOTHROTTLE_TARGET_CONCURRENCY=0.5,
    )
    assert_paced(site.visits[1:], 0.6)


def test_autothrottle_speeds_up_from_its_start_delay(web, crawl):
    site = web.site()
    crawl(
        site.urls(TIMEOUT + 20),  # At a second each, too many for the crawl to end in time.
        AUTOTHROTTLE_ENABLED=True,
        AUTOTHROTTLE_START_DELAY=2,
        AUTOTHROTTLE_TARGET_CONCURRENCY=100,
    )
    assert_paced(site.visits[:2], 1)  # The first answer halves the delay.
    assert len(site.visits) == TIMEOUT + 20


def test_download_past_the_scheduler_takes_its_turn_ahead_of_the_queue(web, crawl):
    site = web.site()
    crawl(
        site.urls(5),
        spider=SideDownloadSpider,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=0.4,
    )
    assert min(rests(site.visits)) >= 0.4
    assert site.visits_to("/side")[0].start < site.visits_to("/2")[0].start


def test_cache_hits_cost_no_wait(web, crawl, tmp_path):
    site = web.site()
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    crawl(site.urls(5), **cache)
    replay = crawl(site.urls(5), DOWNLOAD_DELAY=HOUR, VISITSTATE_HOST_REST=HOUR, **cache)
    assert replay.fetched == site.urls(5)
    assert len(site.visits) == 5
