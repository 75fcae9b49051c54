"""A callback's output is handled as in Scrapy, and the tuning changes no result."""

import asyncio
import gc
import weakref
from collections import deque
from itertools import product
from unittest.mock import Mock

import pytest
from scrapy import Request, Spider, signals
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import RefererMiddleware

from scrapy_visitstate.engine.compat.shortcuts import refer_quickly
from scrapy_visitstate.engine.tuning import THRESHOLDS, ProcessTuning
from tests.support.behaviours import page
from tests.support.runner import on_every_reactor
from tests.support.spiders import LinkSpider


class Busy(Spider):
    name = "busy"

    async def start(self):
        for url in self.seeds:
            yield Request(url)

    async def parse(self, response):
        for number in range(40):
            yield {"number": number}
            if number == 20:
                yield Request(response.urljoin("/next"), self.follow)
                await asyncio.sleep(0.2)
        raise RuntimeError("The items before it still count")

    def follow(self, response):
        yield {"number": "next"}


class Slow:
    """Notes on each item how many were in the pipeline with it, and as which it came."""

    under_way = count = 0

    async def process_item(self, item):
        if item["number"] != "next":
            self.under_way, self.count = self.under_way + 1, self.count + 1
            item |= {"at_once": self.under_way, "place": self.count}
            await asyncio.sleep(0.01 * (item["number"] % 3))
            self.under_way -= 1
        return item


@pytest.mark.parametrize("limit", [1, 4, 100])
def test_pipelines_get_the_same_items_in_order_and_as_many_at_once(web, crawl, limit):
    site, seen = web.site(), []
    for stock in (True, False):
        settings = {"CONCURRENT_ITEMS": limit, "ITEM_PIPELINES": {Slow: 1}}
        result = crawl([site.url()], spider=Busy, stock=stock, check=False, **settings)
        items = [item for item in result.items if "place" in item]
        order = sorted((item["place"], item["number"]) for item in items)
        errors = result.stats["spider_exceptions/count"]
        seen.append((order, max(item["at_once"] for item in items), len(result.items), errors))
    assert seen[0] == seen[1]
    assert seen[1][1:] == (min(limit, 21), 41, 1)


class Introspective(Spider):
    name = "introspective"

    async def start(self):
        yield {"thresholds": gc.get_threshold()[0]}

    def closed(self, reason):
        self.logger.info("Closed with a threshold of %d", gc.get_threshold()[0])


class OwnThresholds:
    def __init__(self):
        gc.set_threshold(1234)


@on_every_reactor
def test_tuning_says_what_it_changes_and_puts_it_back(crawl, reactor):
    result = crawl(spider=Introspective)
    [line] = result.logged("VISITSTATE_TUNE has set the garbage collector's")
    assert ("THREADPOOL_MAXSIZE to 50" in line) == (reactor != "none")
    assert result.items == [{"thresholds": 50_000}]
    assert result.logged(f"Closed with a threshold of {gc.get_threshold()[0]}")


def test_tuning_leaves_alone_what_the_user_has_set(crawl):
    own = {"EXTENSIONS": {OwnThresholds: 0}, "REACTOR_THREADPOOL_MAXSIZE": 10}
    result = crawl(spider=Introspective, **own)
    assert not result.logged("VISITSTATE_TUNE has set")
    assert result.items == [{"thresholds": 1234}]
    assert crawl(spider=Introspective, VISITSTATE_TUNE=False).items[0]["thresholds"] <= 2000


class CountingTimers(Spider):
    name = "timers"

    async def start(self):
        from twisted.internet import reactor

        # The first opens the connection, with a short timer of its own.
        for urls in (self.seeds[:1], self.seeds[1:]):
            for url in urls:
                await self.crawler.engine.download_async(Request(url))
            await asyncio.sleep(1.1)
        yield {"timers": len(reactor._pendingTimedCalls)}


@pytest.mark.slow
def test_cancelled_timers_do_not_pile_up(web, crawl):
    urls = web.site().urls(100)
    untuned, tuned = (
        crawl(urls, spider=CountingTimers, VISITSTATE_TUNE=tune).items[0]["timers"]
        for tune in (False, True)
    )
    assert tuned < 60 < untuned  # Each fetch leaves two, and Twisted lets 50 stay.


@pytest.fixture
def tuned():
    """A tuning, and two crawlers that have begun it."""
    usual, tuning = gc.get_threshold(), ProcessTuning()
    settings = Settings({"TWISTED_REACTOR_ENABLED": False})
    crawlers = [Mock(settings=settings, signals=SignalManager(object())) for _ in range(2)]
    for crawler in crawlers:
        tuning.begin(crawler)
    yield tuning, *crawlers
    for crawler in crawlers:
        tuning.end(crawler)
    gc.set_threshold(*usual)


def test_process_is_put_back_when_the_last_crawl_closes(tuned):
    tuning, first, second = tuned
    tuning.end(first)
    assert gc.get_threshold() == THRESHOLDS
    tuning.end(second)
    assert gc.get_threshold()[0] <= 2000


def test_cycles_that_large_pages_leave_are_collected(tuned):
    class Cycle:
        pass

    alive, held = weakref.WeakSet(), deque(maxlen=2)  # As by a pipeline, so that they grow old.
    response, most = Response("http://a.test/", body=bytes(2**20)), 0
    for _ in range(200):
        cycle = Cycle()
        cycle.itself = cycle
        alive.add(cycle)
        held.append(cycle)
        tuned[1].signals.send_catch_log(signals.response_received, response=response)
        most = max(most, len(alive))
    assert most <= 8 + 2 * 200 // 8 + 2


class Wandering(LinkSpider):
    """Lets itself onto b.test only from its second page on."""

    allowed_domains = ("a.test",)

    def parse(self, response):
        if response.url.endswith("/second"):
            self.allowed_domains = ("a.test", "b.test")
            self.crawler.signals.connect(self.reached, signals.request_reached_downloader)
        yield from super().parse(response)

    def reached(self):
        self.crawler.stats.inc_value("reached")


def test_tuned_components_give_the_same_results(web, crawl):
    a, b = web.site(), web.site("b.test")
    a.routes["/?q=1"] = page(b.url("/early"), "/second", "data:,x", "ftp://c.test/")
    a.routes["/second"] = page(b.url("/late"), "/third#part")
    seen = []
    for tune in (False, True):
        before = len(a.visits), len(b.visits)
        result = crawl([a.url("/?q=1#top")], spider=Wandering, VISITSTATE_TUNE=tune)
        visits = a.visits[before[0] :] + b.visits[before[1] :]
        counts = {
            key: result.stats.get(key)
            for key in ("offsite/filtered", "reached", "item_scraped_count")
        }
        seen.append((sorted((v.path, v.headers.get("referer")) for v in visits), counts))
    assert seen[0] == seen[1]
    assert ("/third", a.url("/second")) in seen[1][0]
    assert seen[1][1]["reached"]
    assert result.logged("short cuts: stats, referrer, offsite, signals, wake_ups, middlewares")


PAGES = ["https://u:p@a.test:443/?q#f", "http://a.test/", "https://a.test/b?c=1", "file:///a"]
LINKS = ["http://b.test/", "https://b.test/", "ftp://b.test/", "data:,"]
OF_PAGES = [{}, {"referrer-policy": "origin"}, {"referrer-policy": ""}]
OF_LINKS = [{}, {"meta": {"referrer_policy": "no-referrer"}}, {"headers": {"referer": "own"}}]


def test_quick_referrer_agrees_with_scrapys():
    usual, quick = RefererMiddleware(Settings()), RefererMiddleware(Settings())
    refer_quickly(quick)
    for url, link, headers, options in product(PAGES, LINKS, OF_PAGES, OF_LINKS):
        response = Response(url, headers=headers)
        expected = usual.get_processed_request(Request(link, **options), response)
        found = quick.get_processed_request(Request(link, **options), response)
        assert found.headers == expected.headers
