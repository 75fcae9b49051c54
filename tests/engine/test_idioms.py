"""What spiders do that works on Scrapy's own scheduler."""

import asyncio

import pytest
from scrapy import Request, signals

from scrapy_visitstate import Login
from scrapy_visitstate.engine.intake.backpressure import READ_AHEAD
from tests.support.behaviours import robots, sequence, slow, status
from tests.support.recorder import record_failure
from tests.support.runner import on_every_reactor, slow_after
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider
from tests.support.traffic import peak_overlap


@pytest.fixture(params=slow_after("memory", "disk"))
def place(request, tmp_path):
    return {"JOBDIR": str(tmp_path / "job")} if request.param == "disk" else {}


class Insisting(LinkSpider):
    most = 100

    def failed(self, failure):
        record_failure(failure)
        tries = failure.request.meta.get("tries", 0) + 1
        if tries < self.most:
            yield self.request(failure.request.url, dont_filter=True, meta={"tries": tries})


def test_an_errback_that_insists_waits_out_the_backoff(web, crawl, place):
    site = web.site(up=False)
    running = crawl.start(
        site.urls(3), spider=Insisting, VISITSTATE_FAILURES=short_waits(0.02), **place
    )
    running.wait_until(lambda: len(running.signals("visit_state_purged")) >= 3)
    site.up()
    assert (running.wait().fetched, running.reason) == (site.urls(3), "finished")
    first, second, third, *_ = (each.time for each in running.signals("visit_state_purged"))
    assert (second - first >= 0.16, third - second >= 0.32) == (True, True)
    assert len(running.errbacks) == 3 * len(running.signals("visit_state_purged"))


def test_it_also_waits_for_a_robots_txt_that_is_unreachable(web, crawl):
    site = web.site(routes={"/robots.txt": sequence(*[status(500)] * 5, robots())})
    settings = {"VISITSTATE_FAILURES": short_waits(0.01), "VISITSTATE_MAX_RETRY_WAIT": 1}
    result = crawl([site.url()], spider=Insisting, ROBOTSTXT_OBEY=True, **settings)
    assert (result.failed, result.fetched) == ({site.url(): "RobotsUnreachable"}, [site.url()])


def test_it_does_not_spin_on_a_refusal_that_lasts(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Disallow: /")})
    options = {"ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.1)}
    result = crawl([site.url()], spider=Insisting, arguments={"most": 4}, **options)
    assert result.errbacks[3].time - result.errbacks[0].time >= 0.1 + 0.2 + 0.4


class Lazy(LinkSpider):
    """The recipe of Scrapy's manual, for so many pages of each of the seeds in turn."""

    async def start(self):
        for origin in self.seeds:
            for number in range(self.pages):
                if self.crawler.engine.needs_backout():
                    await self.crawler.signals.wait_for(signals.scheduler_empty)
                self.crawler.stats.inc_value("read")
                yield self.request(f"{origin}/{number}")


@on_every_reactor
def test_a_lazy_start_is_held_back(web, crawl):
    site = web.site(default=slow(0.3))
    options = {"CLOSESPIDER_ITEMCOUNT": 8, "CONCURRENT_REQUESTS_PER_DOMAIN": 1, "LOG_LEVEL": "INFO"}
    # On Twisted's reactor, Scrapy logs the end of a start() that waits as an error.
    result = crawl([site.origin], spider=Lazy, arguments={"pages": 10**6}, check=False, **options)
    assert result.reason == "closespider_itemcount"
    assert result.stats["read"] <= READ_AHEAD + 20


@pytest.mark.slow
def test_a_lazy_start_is_read_to_its_end(web, crawl, place):
    site, pages = web.site(), READ_AHEAD + 100
    result = crawl(
        [site.origin], spider=Lazy, arguments={"pages": pages}, LOG_LEVEL="INFO", **place
    )
    assert result.fetched == sorted(site.urls(pages))


@pytest.mark.slow
def test_a_lazy_start_finds_the_hosts_of_a_broad_crawl(web, crawl):
    sites = web.sites(8, default=slow(0.5))
    origins = [site.origin for site in sites]
    options = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "LOG_LEVEL": "INFO"}
    running = crawl.start(origins, spider=Lazy, arguments={"pages": 300}, **options)
    running.wait_until(lambda: len(sites[-1].visits) > 1 and peak_overlap(web.visits) == 8)
    assert len(sites[0].visits) < 100
    running.stop()


class Cancelling:
    async def process_item(self, item):
        await asyncio.sleep(0)
        if item["url"].endswith("/1"):
            raise asyncio.CancelledError
        return item


def test_a_pipeline_that_is_cancelled_costs_only_its_item(web, crawl):
    site = web.site()
    result = crawl(site.urls(3), ITEM_PIPELINES={Cancelling: 0}, check=False)
    assert (result.reason, result.fetched) == ("finished", [site.url("/0"), site.url("/2")])


class CancelledLogin(LinkSpider):
    def visitstate_logins(self):
        yield Login(self.seeds[0], Request(f"{self.seeds[0]}login", self.send_form))

    async def send_form(self, response):
        raise asyncio.CancelledError


def test_a_login_that_is_cancelled_has_failed(web, crawl):
    result = crawl(
        [web.site().url()], spider=CancelledLogin, VISITSTATE_FAILURES=short_waits(), check=False
    )
    assert result.signals("spider_closed")[0].reason == result.reason == "login_failed"
    assert result.logged("has failed 4 times", "CancelledError", level="ERROR")
