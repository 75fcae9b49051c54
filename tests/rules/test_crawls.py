"""Real crawls with this CrawlSpider and with Scrapy's, judged by the server's log."""

from collections import Counter

import parsel.selector
import pytest
from scrapy import Request, signals, spiders
from scrapy.dupefilters import BaseDupeFilter
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spiders import Rule

from scrapy_visitstate import CrawlSpider, get_frontier
from scrapy_visitstate.engine.compat.shortcuts import receivers_of
from tests.disk.job import ONE_AT_A_TIME
from tests.engine.test_follow import ByReferer
from tests.jobs.test_traps import SKIP, Trapped
from tests.shared.cluster import Cluster, page_urls, plant_web
from tests.support.behaviours import page, respond, status
from tests.support.traffic import paths

LIGHT = {"LOG_LEVEL": "INFO", "CONCURRENT_ITEMS": 2}


class Shop:
    name = "shop"
    allowed_domains = ["shop.test"]
    rules = (
        Rule(LinkExtractor(allow="/item"), "parse_page", {"kind": "item"}, errback="failed"),
        Rule(LinkExtractor(restrict_css=".cart"), "parse_page", process_request="post"),
        Rule(LinkExtractor(deny="/cart"), "parse_page", {"kind": "list"}, follow=True),
    )

    async def start(self):
        for url in self.seeds:
            yield Request(url)

    def parse_start_url(self, response):
        yield {"url": response.url, "kind": "start", "text": ""}

    def parse_page(self, response, kind="cart"):
        yield {"url": response.url, "kind": kind, "text": response.meta["link_text"]}

    def post(self, request, response):
        return request.replace(method="POST", body=response.url[-1])

    def failed(self, failure):
        yield {"url": failure.request.url, "kind": "failure", "text": ""}


class Stock(Shop, spiders.CrawlSpider):
    pass


class Ours(Shop, CrawlSpider):
    pass


class Forgetful(Ours):
    async def parse_page(self, response, **arguments):
        if response.url.endswith("/3"):
            await get_frontier(self.crawler).forget(response.urljoin("/item"))


class Unfiltering(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        return request.replace(dont_filter=True) if request.url.endswith("/item/0") else request


class SparesOne(BaseDupeFilter):
    def __init__(self):
        self.urls = set()

    def request_seen(self, request):
        is_seen = request.url in self.urls and not request.url.endswith("/item/0")
        self.urls.add(request.url)
        return is_seen


def catalogue(exchange):
    links = ["/", "/1", "/2#top", "3", "/item/0", "/item/nav", "/item/gone", "/item/é?é", "/a.pdf"]
    links += [f"/item{exchange.visit.path}x", "http://other.test/", "mailto:a@a.test"]
    anchors = "".join(f'<a href="{link}">à {link}</a>' for link in links)
    body = f'{anchors}<p class="cart"><a href="/cart">Buy</a></p>'.encode("cp1252")
    return respond(body, headers={"Content-Type": "text/html; charset=windows-1252"})


def shop(web):
    return web.site("shop.test", {"/item/gone": status(404)}, default=catalogue)


def outcome(site, *results):
    visits = Counter((visit.method, visit.path) for visit in site.visits)
    items = (item for result in results for item in result.items)
    return visits, Counter((each["url"], each["kind"], each["text"]) for each in items)


@pytest.mark.parametrize(
    "options",
    [
        {"stock": True},
        {},
        {"REQUEST_FINGERPRINTER_CLASS": ByReferer},
        {"DUPEFILTER_CLASS": SparesOne},
        {"SPIDER_MIDDLEWARES": {Unfiltering: 500}},
    ],
    ids=["other scheduler", "plain", "fingerprinter", "dupefilter", "middleware"],
)
def test_same_pages_and_callbacks_as_stock_scrapy(web, crawl, options):
    site = shop(web)
    stock = crawl([site.url()], spider=Stock, **LIGHT | options | {"stock": True})
    expected = outcome(site, stock)
    web.visits.clear()
    ours = crawl([site.url()], spider=Ours, **LIGHT | options)
    assert outcome(site, ours) == expected
    assert {kind for _, kind, _ in expected[1]} == {"start", "list", "item", "cart", "failure"}
    for stat in ("dupefilter/filtered", "offsite/filtered"):
        assert ours.stats.get(stat) == stock.stats.get(stat)
    is_early = len(ours.signals("request_dropped")) < len(stock.signals("request_dropped"))
    assert is_early == (not options)
    assert bool(ours.logged("may want them: Unfiltering")) == ("SPIDER_MIDDLEWARES" in options)


class Deaf:
    """Takes the tests' own handlers off the signals that a duplicate sends."""

    @classmethod
    def from_crawler(cls, crawler):
        for signal in (signals.request_scheduled, signals.request_dropped):
            for receiver in receivers_of(crawler.signals, signal):
                if receiver.__module__.startswith("tests."):
                    crawler.signals.disconnect(receiver, signal)
        return cls()


class OwnRules(Stock):
    def _requests_to_follow(self, response):
        yield from super()._requests_to_follow(response)


def test_scrapys_own_class_drops_known_links_early_unless_something_may_want_them(web, crawl):
    site, deaf = shop(web), {"EXTENSIONS": {Deaf: 2000}}

    def run(spider=Stock, **options):
        web.visits.clear()
        result = crawl([site.url()], spider=spider, DEPTH_STATS_VERBOSE=True, **LIGHT | options)
        built = sum(result.stats_under("request_depth_count/").values())
        return outcome(site, result), result.stats["dupefilter/filtered"], built

    *expected, all_links = run(stock=True)
    *found, built = run(**deaf)
    assert (found, built < all_links) == (expected, True)
    for options in ({}, deaf | {"VISITSTATE_TUNE": False}, deaf | {"spider": OwnRules}):
        assert run(**options) == (*expected, all_links)


class CountingParses:
    @classmethod
    def from_crawler(cls, crawler):
        parse = parsel.selector.create_root_node

        def counted(*arguments, **named):
            crawler.stats.inc_value("parses")
            return parse(*arguments, **named)

        parsel.selector.create_root_node = counted
        return cls()


class Titles(Stock):
    def parse_page(self, response, **_):
        yield {"url": response.url, "text": response.css("a::text").get()}


def whole_page(response):
    return response.css("body").get()


@pytest.mark.parametrize("content", [None, f"{__name__}.whole_page"])
def test_one_parse_serves_the_spider_the_links_the_order_and_the_change_test(web, job, content):
    site = web.site("shop.test", default=page(*(f"/{n}" for n in range(30))))
    result = job(
        [site.url()],
        spider=Titles,
        EXTENSIONS={CountingParses: 0},
        VISITSTATE_REVISIT_PATTERNS={".": True},
        VISITSTATE_REVISIT_CONTENT=content,
        VISITSTATE_OBEY_NOFOLLOW=True,
    )
    assert result.stats["parses"] == len(site.visits) == 31


def test_link_that_the_depth_limit_dropped_is_followed_from_a_nearer_page(web, crawl):
    routes = {"/": page("/late", "/1"), "/1": page("/2"), "/2": page("/end", "/end#x")}
    site = web.site("shop.test", {**routes, "/late": page("/end")})
    crawl([site.url()], spider=Ours, DEPTH_LIMIT=2, DOWNLOAD_DELAY=0.2, **ONE_AT_A_TIME)
    assert paths(site.visits) == ["/", "/1", "/2", "/late", "/end"]


def test_forgotten_link_is_followed_again(web, crawl):
    site = web.site("shop.test", {f"/{n}": page(f"/{n + 1}", "/item") for n in range(4)})
    crawl([site.url("/0")], spider=Forgetful, **LIGHT, **ONE_AT_A_TIME)
    assert len(site.visits_to("/item")) == 2


def test_link_recurs_although_it_is_known_with_a_fragment(web, job):
    routes = {f"/{n}": page(f"/{n + 1}", "/item#top" if n < 3 else "/item") for n in range(6)}
    site = web.site("shop.test", routes)
    result = job([site.url("/0")], spider=Ours, VISITSTATE_REVISIT_PATTERNS={"/item$": True})
    assert result.stats["visitstate/revisits/added"] == 1
    assert len(site.visits_to("/item")) == 2


def test_it_resumes_a_job_that_scrapys_class_began(web, crawl, job):
    site = shop(web)
    expected = outcome(site, crawl([site.url()], spider=Stock, stock=True, **LIGHT))
    web.visits.clear()
    first = job([site.url()], spider=Stock, CLOSESPIDER_PAGECOUNT=3, **LIGHT, **ONE_AT_A_TIME)
    second = job([site.url()], spider=Ours, **LIGHT)
    assert outcome(site, first, second) == expected
    assert min(len(first.items), len(second.items)) >= 3


def test_traps_are_skipped_and_no_real_page_is_lost(web, crawl):
    trapped = Trapped(web, "pagination", "session")
    result = crawl(trapped.seeds, spider=Ours, arguments={"allowed_domains": []}, **SKIP)
    trapped.check(most=400)
    assert (result.reason, result.stats["visitstate/traps"] >= 2) == ("finished", True)


def test_workers_fetch_each_page_once(web, crawl, postgres):
    sites, urls = plant_web(web, hosts=4, addresses=2, pages=4)
    cluster = Cluster(crawl, postgres)
    cluster([sites[0].url("/0")], 2, spider=Ours, arguments={"allowed_domains": []})
    assert page_urls(web.visits) == cluster.fetched == urls
