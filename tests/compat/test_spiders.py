"""Spiders of the usual kinds, unchanged."""

import gzip
from urllib.parse import parse_qs

import pytest
from scrapy import FormRequest, Request
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider, Spider

from tests.support.behaviours import failing, page, redirect, respond, robots, status
from tests.support.recorder import record_failure
from tests.support.runner import on_every_reactor
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths

HTML = {"Content-Type": "text/html"}
BREADTH_FIRST = {
    "DEPTH_PRIORITY": 1,
    "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
}


class PlainSpider(Spider):
    name = "plain"
    allowed_domains = ("a.test", "b.test")

    def parse(self, response):
        meta = response.meta
        yield {
            "url": response.url,
            **{key: meta.get(key) for key in ("depth", "retry_times", "redirect_urls")},
        }
        yield from response.follow_all(css="a", errback=record_failure)


@on_every_reactor
def test_spider_on_a_site_with_a_bit_of_everything(web, both):
    other, offsite = web.site("b.test"), web.site("offsite.test")
    links = "/", "/moved", "/refresh", "/loop", "/gone", "/broken", "/flaky", "/private", "/deep"
    refresh = '<meta http-equiv="refresh" content="0; url=/refreshed">'
    routes = {
        "/robots.txt": robots("Disallow: /private"),
        "/": page(*links, offsite.url()),
        "/moved": redirect(other.url("/arrived"), 301),
        "/refresh": respond(refresh, headers=HTML),
        "/loop": redirect("/loop"),
        "/gone": status(404),
        "/broken": status(500),
        "/deep": page("/deeper"),
        "/deeper": page("/too-deep"),
    }
    site = web.site(routes=routes)
    _, ours = both(
        spider=PlainSpider,
        arguments={"start_urls": [site.url("/"), site.url("/again"), site.url("/again")]},
        prepare=lambda: site.routes.update({"/flaky": failing(1, status(502))}),
        checks=3,
        ROBOTSTXT_OBEY=True,
        DEPTH_LIMIT=2,
    )
    assert {other.url("/arrived"), site.url("/refreshed"), site.url("/flaky")} < set(ours.fetched)
    assert ours.fetched.count(site.url("/again")) == 2
    assert ours.failed == {
        site.url("/gone"): "HttpError",
        site.url("/broken"): "HttpError",
        site.url("/private"): "ForbiddenByRobots",
    }
    assert not offsite.visits
    assert not site.visits_to("/too-deep")


class ShopSpider(CrawlSpider):
    name = "shop"
    rules = (
        Rule(LinkExtractor(allow="/list")),
        Rule(LinkExtractor(allow="/product"), "product", errback="failed", cb_kwargs={"tax": 5}),
    )

    def product(self, response, tax):
        yield {"url": response.url, "tax": tax, "text": response.meta["link_text"]}

    def failed(self, failure):
        record_failure(failure)


@pytest.mark.parametrize("on_disk", [False, True], ids=["memory", "jobdir"])
def test_crawl_spider(web, both, on_disk):
    routes = {
        "/": page("/list1", "/about"),
        "/list1": page("/product1", "/product2", "/list2"),
        "/list2": page("/product2", "/product3", "/list1"),
        "/product3": status(404),
    }
    site = web.site(routes=routes)
    _, ours = both(
        spider=ShopSpider,
        arguments={"start_urls": [site.url()]},
        JOBDIR="job" if on_disk else None,
    )
    assert ours.fetched == [site.url("/product1"), site.url("/product2")]
    assert ours.failed == {site.url("/product3"): "HttpError"}


class MappedSpider(SitemapSpider):
    name = "mapped"

    def parse(self, response):
        yield {"url": response.url}


def sitemap(root, entry, urls):
    entries = "".join(f"<{entry}><loc>{url}</loc></{entry}>" for url in urls)
    return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


def test_sitemap_spider_that_starts_from_robots_txt(web, both):
    site = web.site()
    pages = sitemap("urlset", "url", [*site.urls(3), site.url("/private")])
    site.routes |= {
        "/robots.txt": robots("Disallow: /private", f"Sitemap: {site.url('/index.xml')}"),
        "/index.xml": respond(sitemap("sitemapindex", "sitemap", [site.url("/pages.xml.gz")])),
        "/pages.xml.gz": respond(gzip.compress(pages.encode())),
    }
    _, ours = both(
        spider=MappedSpider,
        arguments={"sitemap_urls": [site.url("/robots.txt")]},
        ROBOTSTXT_OBEY=True,
    )
    assert ours.fetched == site.urls(3)


class LoginSpider(LinkSpider):
    """Logs in as two users, each with a cookie jar."""

    async def start(self):
        for user in ("ann", "bob"):
            yield Request(self.seeds[0], self.log_in, meta={"cookiejar": user}, dont_filter=True)

    def log_in(self, response):
        user = response.meta["cookiejar"]
        form = {"user": user, "token": response.css("input::attr(value)").get()}
        url = response.urljoin(response.css("form::attr(action)").get())
        yield FormRequest(url, formdata=form, meta={"cookiejar": user}, dont_filter=True)

    def parse(self, response):
        yield {"jar": response.meta["cookiejar"], "greeting": response.text}


def test_form_login_with_cookies_and_redirects(web, both):
    def log_in(exchange):
        form = parse_qs(exchange.visit.body.decode())
        if form["token"] != ["t0"] or exchange.visit.headers.get("cookie") != "form=1":
            return status(403)
        headers = {"Location": "/welcome", "Set-Cookie": f"user={form['user'][0]}"}
        return respond(status=303, headers=headers)

    form = '<form action="/session" method="post"><input name="token" value="t0"></form>'
    routes = {
        "/login": respond(form, headers=HTML | {"Set-Cookie": "form=1"}),
        "/session": log_in,
        "/welcome": redirect("/account"),
        "/account": lambda exchange: respond(exchange.visit.headers["cookie"], headers=HTML),
    }
    _, ours = both([web.site(routes=routes).url("/login")], spider=LoginSpider)
    assert {item["jar"]: item["greeting"] for item in ours.items} == {
        "ann": "form=1; user=ann",
        "bob": "form=1; user=bob",
    }


class GatheringSpider(LinkSpider):
    """Fills one list from several callbacks, through arguments that cannot be serialized."""

    def parse(self, response):
        parts = []
        links = response.css("a")
        shared = {"parts": parts, "is_complete": lambda: len(parts) == len(links)}
        yield from response.follow_all(links, self.gather, cb_kwargs=shared)

    def gather(self, response, parts, is_complete):
        parts.append(response.url)
        if is_complete():
            yield {"parts": sorted(parts)}


@pytest.mark.parametrize("on_disk", [False, True], ids=["memory", "jobdir"])
def test_cb_kwargs_shared_between_requests(web, both, on_disk):
    site = web.site(routes={"/": page("/0", "/moved", "/2"), "/moved": redirect("/1")})
    _, ours = both(
        [site.url()],
        spider=GatheringSpider,
        prepare=lambda: site.routes.update({"/2": failing(1, status(500))}),
        JOBDIR="job" if on_disk else None,
        except_stats=["log_count/WARNING"],
    )
    assert ours.items == [{"parts": site.urls(3)}]
    assert len(ours.logged("cannot be stored", level="WARNING")) == on_disk


class StepwiseSpider(LinkSpider):
    """Schedules all the links of a page before the engine can take another request."""

    def parse(self, response):
        engine = self.crawler.engine
        yield {"url": response.url}
        yield from self.follow(response)
        engine.unpause()
        engine.crawl(Request("data:,", self.ignore, dont_filter=True, priority=-100))

    def ignore(self, response):
        pass


class PauseAfterDownload:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_response(self, request, response):
        if response.url != "data:,":
            self.crawler.engine.pause()
        return response


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "/ /b /b2 /b1 /a /a2 /a1"),
        ({"DEPTH_PRIORITY": 1}, "/ /b /a /a2 /a1 /b2 /b1"),
        (BREADTH_FIRST, "/ /a /b /a1 /a2 /b1 /b2"),
        (BREADTH_FIRST | {"JOBDIR": "job"}, "/ /a /b /a1 /a2 /b1 /b2"),
    ],
    ids=["depth first", "depth priority", "breadth first", "breadth first on disk"],
)
def test_order_of_a_crawl(web, both, settings, expected):
    routes = {"/": page("/a", "/b"), "/a": page("/a1", "/a2"), "/b": page("/b1", "/b2")}
    _, ours = both(
        [web.site(routes=routes).url()],
        spider=StepwiseSpider,
        ordered=True,
        CONCURRENT_REQUESTS=1,
        DOWNLOADER_MIDDLEWARES={PauseAfterDownload: 100},
        **settings,
    )
    assert paths(ours.visits) == expected.split()
