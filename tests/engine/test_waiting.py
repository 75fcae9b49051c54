"""A host or a request that waits holds up nothing else."""

from scrapy import signals
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro

from tests.support.behaviours import failing, page, redirect, slow, status
from tests.support.runner import on_every_reactor
from tests.support.settings import HOUR, NO_HEARTBEAT, short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths
from tests.support.web import urls_of


class PollCountingSpider(LinkSpider):
    async def start(self):
        self.crawler.signals.connect(self.count, signals.scheduler_empty)
        async for request in super().start():
            yield request

    def count(self):
        self.crawler.stats.inc_value("empty_polls")


class MetaCopyingSpider(LinkSpider):
    """Notes the delay that each request asks for as it comes to the scheduler."""

    async def start(self):
        self.crawler.stats.set_value("delays", [])
        self.crawler.signals.connect(self.note, signals.request_scheduled)
        async for request in super().start():
            yield request

    def note(self, request):
        self.crawler.stats.get_value("delays").append(request.meta.get("visitstate_delay"))

    def follow(self, response):
        for request in super().follow(response):
            yield request.replace(meta=response.meta)


def test_hosts_on_a_long_delay_do_not_slow_a_fast_one(web, crawl):
    delayed = web.sites(8)
    fast = web.site("fast.test")
    running = crawl.start(
        urls_of(delayed, 5) + fast.urls(40),
        CONCURRENT_REQUESTS=4,
        DOWNLOAD_DELAY=HOUR,
        DOWNLOAD_SLOTS={"fast.test": {"delay": 0}},
    )
    running.wait_until(lambda: len(fast.visits) == 40 and all(site.visits for site in delayed))
    assert [len(site.visits) for site in delayed] == [1] * 8


@on_every_reactor
def test_engine_is_woken_without_polling(web, crawl):
    site = web.site()
    result = crawl(site.urls(2), spider=PollCountingSpider, DOWNLOAD_DELAY=2.5, **NO_HEARTBEAT)
    assert result.fetched == site.urls(2)
    assert result.stats["empty_polls"] < 20


def test_spider_is_not_idle_while_a_host_waits(web, crawl):
    site = web.site()
    result = crawl(site.urls(3), DOWNLOAD_DELAY=0.5)
    assert result.signals("spider_idle")[0].time > site.visits[2].end


def test_delayed_request_waits_and_its_host_does_not(web, crawl):
    site = web.site()
    delayed = [
        seed(site.url(path), meta={"visitstate_delay": delay}, priority=10)
        for path, delay in [("/much-later", HOUR), ("/later", 2)]
    ]
    running = crawl.start(delayed + site.urls(3), CONCURRENT_REQUESTS_PER_DOMAIN=1, **NO_HEARTBEAT)
    running.wait_until(lambda: len(running.items) >= 4)
    running.stop()
    assert sorted(paths(site.visits)) == ["/0", "/1", "/2", "/later"]
    assert site.visits_to("/later")[0].start - running.opened_at >= 2


def test_copies_of_a_delayed_request_do_not_inherit_the_wait(web, crawl):
    routes = {"/": failing(1, status(500), redirect("/moved")), "/moved": page("/child")}
    site = web.site(routes=routes)
    result = crawl(
        [seed(site.url(), meta={"visitstate_delay": 2})],
        spider=MetaCopyingSpider,
        VISITSTATE_FAILURES=short_waits(),
    )
    assert paths(site.visits) == ["/", "/", "/moved", "/child"]
    assert site.visits[0].start - result.opened_at >= 2
    assert result.stats["delays"] == [2, None, None, None]


class ManySeeds(LinkSpider):
    async def start(self):
        turns = []
        yield self.request(self.seeds[0])
        for number in range(1000):
            call_later(0, turns.append, number)
            yield self.request(self.seeds[0])
        yield {"turns": len(turns)}


def test_long_start_lets_the_downloads_of_a_full_engine_go_on(web, crawl):
    site = web.site(default=slow(1))
    result = crawl([site.url()], spider=ManySeeds, CONCURRENT_REQUESTS=1, LOG_LEVEL="INFO")
    assert next(item["turns"] for item in result.items if "turns" in item) > 700


class ClosingEarly(LinkSpider):
    async def start(self):
        for number in range(1000):
            if number == 150:
                deferred_from_coro(self.crawler.engine.close_spider_async(reason="early"))
            yield self.request(f"{self.seeds[0]}{number}")


def test_job_that_closes_during_a_long_start_has_all_of_it(web, job, command):
    site = web.site(default=slow(0.5))
    result = job([site.url()], spider=ClosingEarly, CONCURRENT_REQUESTS=1, LOG_LEVEL="INFO")
    assert (result.reason, len(command.queued()) + len(result.fetched)) == ("early", 1000)
