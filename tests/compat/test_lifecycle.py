"""How a crawl is fed, and how it ends."""

import signal
from itertools import count

import pytest
from scrapy import signals
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.settings import Settings

from scrapy_visitstate.engine.loop import sleep
from tests.support.behaviours import slow, status, when
from tests.support.runner import on_every_reactor
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths


class PausedStartSpider(LinkSpider):
    async def start(self):
        self.crawler.engine.pause()
        async for request in super().start():
            yield request
        self.crawler.engine.unpause()


def test_start_requests_keep_their_order_within_a_priority(web, both):
    site = web.site()
    seeds = [*site.urls(4), seed(site.url("/urgent"), priority=1)]
    _, ours = both(seeds, spider=PausedStartSpider, ordered=True, CONCURRENT_REQUESTS=1)
    assert paths(ours.visits) == ["/urgent", "/0", "/1", "/2", "/3"]


class FeederSpider(LinkSpider):
    """Takes one seed each time that it is idle."""

    async def start(self):
        self.crawler.signals.connect(self.feed, signals.spider_idle)
        yield {"url": "an item from start()"}

    def feed(self):
        if self.seeds:
            self.crawler.engine.crawl(self.request(self.seeds.pop(0)))
            raise DontCloseSpider


def test_spider_idle_feeder(web, both):
    site = web.site(routes={"/1": status(500)})
    seeds = [site.url(path) for path in ("/0", "/1", "/0", "/2")]
    theirs, ours = both(seeds, spider=FeederSpider, ordered=True, checks=1, DOWNLOAD_DELAY=0.1)
    assert paths(ours.visits) == ["/0", "/1", "/1", "/1", "/2"]
    assert len(ours.signals("spider_idle")) == len(theirs.signals("spider_idle"))


class LazySpider(LinkSpider):
    """Scrapy's recipe for reading start() only as fast as the crawl goes."""

    read = 0

    async def start(self):
        async for request in super().start():
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            self.read += 1
            yield request

    def parse(self, response):
        yield {"url": response.url, "read": self.read}


def test_scheduler_empty_recipe_finishes_but_does_not_hold_start_back(web, both):
    site = web.site(default=slow(0.05))
    site.routes["/0"] = slow(1)
    theirs, ours = both.run(
        site.urls(20), spider=LazySpider, CONCURRENT_REQUESTS=2, CONCURRENT_REQUESTS_PER_DOMAIN=1
    )
    assert ours.fetched == theirs.fetched == sorted(site.urls(20))
    assert theirs.items[0]["read"] < 10
    assert ours.items[0]["read"] == 20


class EndlessSpider(LinkSpider):
    async def start(self):
        for number in count():
            yield self.request(f"{self.seeds[0]}{number}")
            # While it is full or closing, the engine gives the event loop no turn.
            await sleep(0.001)


def test_endless_start(web, both):
    for each in both.run(
        [web.site().url()],
        spider=EndlessSpider,
        CLOSESPIDER_PAGECOUNT=5,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
    ):
        assert each.reason == "closespider_pagecount"
        assert paths(each.visits)[:5] == [f"/{number}" for number in range(5)]


class FaultySpider(LinkSpider):
    def parse(self, response):
        if response.url.endswith("/error"):
            raise ValueError("A bug in the spider")
        if response.url.endswith("/close"):
            raise CloseSpider("enough")
        yield from super().parse(response)


@pytest.mark.parametrize(
    ("first", "settings", "reason"),
    [
        ("/", {"CLOSESPIDER_PAGECOUNT": 1}, "closespider_pagecount"),
        ("/", {"CLOSESPIDER_ITEMCOUNT": 1}, "closespider_itemcount"),
        ("/error", {"CLOSESPIDER_ERRORCOUNT": 1}, "closespider_errorcount"),
        ("/", {"CLOSESPIDER_TIMEOUT": 2}, "closespider_timeout"),
        ("/", {"CLOSESPIDER_TIMEOUT_NO_ITEM": 1}, "closespider_timeout_no_item"),
        ("/close", {}, "enough"),
    ],
    ids=["pages", "items", "errors", "timeout", "no item", "exception"],
)
def test_closing_waits_for_no_delay(web, crawl, first, settings, reason):
    site = web.site()
    seeds = [site.url(first), *site.urls(3)]
    result = crawl(seeds, spider=FaultySpider, check=False, DOWNLOAD_DELAY=HOUR, **settings)
    assert (result.exit_code, result.reason) == (0, reason)
    assert len(result.logged(level="ERROR")) == (first == "/error")
    assert paths(site.visits) == [first]


@on_every_reactor
def test_one_ctrl_c_waits_for_downloads_and_for_nothing_else(web, crawl):
    closing = []
    delayed, obeyed = web.site("delayed.test"), web.site("obeyed.test")
    throttled = web.site("throttled.test", default=status(429, retry_after=HOUR))
    busy = web.site("busy.test", default=when(lambda: closing))
    urls = [*delayed.urls(3), *throttled.urls(3), busy.url()]
    running = crawl.start(
        [*(seed(url, meta={"dont_obey_robotstxt": True}) for url in urls), obeyed.url()],
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_DELAY=HOUR,
        VISITSTATE_FAILURES=short_waits(HOUR),
    )
    running.wait_until(lambda: len(web.visits) == 4)
    running.send_signal(signal.SIGINT)
    running.wait_until(lambda: running.logged("Closing spider (shutdown)"))
    closing.append(True)
    running.wait()
    assert running.reason == "shutdown"
    assert running.fetched == [busy.url(), delayed.url("/0")]
    assert len(web.visits) == 4


class HostSpider(LinkSpider):
    """Runs a second crawler beside its own, and outlives it."""

    async def start(self):
        guest = AsyncCrawlerRunner(Settings(self.settings)).crawl(LinkSpider, seeds=self.seeds)
        async for request in super().start():
            yield request
        await guest
        yield self.request(self.seeds[0] + "after")


def test_two_crawlers_in_one_process_share_nothing(web, both):
    site = web.site()
    _, ours = both(
        site.urls(3),
        spider=HostSpider,
        except_stats=["log_count/"],
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_DELAY=0.1,
    )
    assert sorted(paths(ours.visits)) == sorted(["/robots.txt", "/0", "/1", "/2"] * 2 + ["/0after"])
    assert [each.reason for each in ours.signals("spider_closed")] == ["finished"] * 2
