"""Nightly runs and sitemaps in real crawls. Each night's run has its date moved on."""

import time
from collections import Counter

import pytest
from scrapy import Request
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from benchmarks import nightly
from benchmarks.nightly import DAY, Later, Site
from tests.disk.job import LIGHT, QuickCommits
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import page, redirect, respond, robots, status, when
from tests.support.spiders import LinkSpider
from tests.support.traffic import assert_paced, paths

RECIPE = {
    "VISITSTATE_REVISIT_PATTERNS": {".": True},
    "VISITSTATE_REVISIT_POLICY": "scrapy_visitstate.revisits.BalancedInterval",
}


class NewsSpider(LinkSpider):
    def parse(self, response):
        yield {"url": response.url, "new": response.meta.get("visitstate_new")}
        yield from self.follow(response)


class OnsiteSpider(LinkSpider):
    allowed_domains = ["a.test"]

    def listed(self, response):
        yield {"url": response.url, "listed": True}


class StockSpider(SitemapSpider):
    name = "stock"
    sitemap_rules = [("/p/", "product")]

    def product(self, response):
        yield {"url": response.url}


class RuledSpider(CrawlSpider):
    name = "ruled"
    rules = [
        Rule(LinkExtractor(restrict_css="nav")),
        Rule(LinkExtractor(allow="/p/", deny="/p/no"), "product"),
    ]

    async def start(self):
        yield Request(self.seeds[0])

    def product(self, response):
        yield {"url": response.url}


def serve(web, model):
    def behaviour(exchange):
        etag = exchange.visit.headers.get("if-none-match")
        code, headers, body = model.answer(site.url(""), exchange.visit.path, etag)
        return respond(body, status=code, headers=headers)

    site = web.site(routes={"/robots.txt": behaviour}, default=behaviour)
    return site


def index(*urls):
    files = "".join(f"<sitemap><loc>{url}</loc></sitemap>" for url in urls)
    return respond(f"<sitemapindex>{files}</sitemapindex>")


def urlset(*paths, lastmod="2020-01-01"):
    urls = "".join(f"<url><loc>{path}</loc><lastmod>{lastmod}</lastmod></url>" for path in paths)
    return respond(f"<urlset>{urls}</urlset>")


def news(result):
    return sorted((int(item["url"].rpartition("/")[2]), item["new"]) for item in result.items)


def pages_of(visits):
    return [path for path in paths(visits) if path.startswith("/p/")]


@pytest.fixture
def night(job):
    def run(number, site, seed="/p/0", **settings):
        before = len(site.visits)
        options = {"EXTENSIONS": {Later: 0}, "BENCH_LATER": number * DAY, **LIGHT, **settings}
        result = job([site.url(seed)], spider=NewsSpider, **options)
        result.visits = site.visits[before:]
        assert max(Counter(pages_of(result.visits)).values(), default=1) == 1
        return result

    return run


def test_each_run_delivers_the_difference_and_tells_of_it(web, night, command):
    model = Site(12)
    site = serve(web, model)
    assert news(night(0.05, site, **RECIPE)) == [(number, True) for number in range(12)]
    for start, edited in ((0.95, 3), (2.05, 4)):
        model.edit([edited])
        model.add(1)
        site.routes["/p/7"] = status(404)
        result = night(start, site, **RECIPE)
        assert news(result) == [(0, False), (edited, False), (len(model.versions) - 1, True)]
    assert result.logged("Recurring pages: 1 new, 2 changed, 10 unchanged, 0 gone")
    report = command.json("report", "--run", 2)
    assert report["changes"] == {"new": 1, "changed": 2, "unchanged": 9, "gone": 1}
    assert {each["url"]: each["change"] for each in report["differences"]} == {
        site.url(f"/p/{number}"): change
        for number, change in ((0, "changed"), (3, "changed"), (7, "gone"), (12, "new"))
    }
    assert "/p/13  (new)" in command("log", "--run", "last", "--change", "new")
    assert "/p/12" not in command("log", "--run", "last", "--change", "new,gone")
    assert "runs 1 to 3" in command.error("report", "--run", 4)

    assert command.json("revisit", "--dry-run")["due"] == 14
    assert "Made 5 pages due" in command("revisit", "--match", "*/p/1*")
    assert "has had nothing for b.test" in command.error("revisit", "--host", "b.test")
    again = night(2.1, site, **RECIPE)
    assert sorted(paths(again.visits)) == ["/p/1", "/p/10", "/p/11", "/p/12", "/p/13"]


def test_sitemaps_spare_the_unchanged_pages_until_they_lie(web, night, command, monkeypatch):
    monkeypatch.setattr(nightly, "PER_SITEMAP", 50)
    model, settings = Site(100), {**RECIPE, "VISITSTATE_SITEMAPS": True}
    site = serve(web, model)
    assert len(night(0, site, **settings).items) == 100
    model.now += 1.5 * DAY
    model.edit([60, 61])
    second = night(1, site, **settings)
    assert news(second) == [(60, False), (61, False)]
    assert len(pages_of(second.visits)) < 60
    files = {visit.path: visit.status for visit in second.visits if "/p/" not in visit.path}
    assert files == {"/robots.txt": 200, "/index": 304, "/map/0": 304, "/map/50": 200}
    assert "when its sitemap says" in command("why", site.url("/p/60"))
    assert command.json("report", "--run", "last")["outcomes"].keys() == {"succeeded"}

    model.versions = [version + 1 for version in model.versions]
    third = night(3, site, **settings)
    assert len(third.items) == 100
    assert third.logged("sitemaps of a.test are not trusted", "pages change with no new time")


def test_pages_return_to_the_policy_when_nothing_speaks_for_them(web, night):
    ones, twos = ([f"/p/{n}" for n in numbers] for numbers in (range(60), range(60, 120)))
    routes = {"/sitemap.xml": index("/one", "/two"), "/one": urlset(*ones), "/two": urlset(*twos)}
    site, on = web.site(routes=routes), {"VISITSTATE_SITEMAPS": True, "RETRY_ENABLED": False}
    assert len(night(0, site, "/", **on).items) == 121
    site.routes |= {"/sitemap.xml": index("/one"), "/one": urlset(*ones[5:])}
    second = set(paths(night(1, site, "/", **on).visits))
    assert set(ones[:5]) <= second
    assert not set(ones) <= second

    site.routes["/one"] = status(500)
    third = night(3, site, "/", **on)
    assert {*ones, *twos} - second <= set(paths(third.visits))
    assert "/two" not in paths(third.visits)
    site.routes["/one"] = urlset(*ones)
    night(3.1, site, "/", **on)
    off = night(30, site, "/")
    assert sorted(paths(off.visits)) == sorted(ones + twos)
    assert not off.logged("", level="WARNING") + off.logged("", level="ERROR")


def test_listed_urls_pass_the_filters_and_each_fault_costs_one_warning(web, crawl):
    other = web.site("other.test")
    names = "/loop", "/broken", "/missing", "/feed", "/deep/1", "/secret.xml", other.url("/map")
    site = web.site(routes={"/": page("/linked"), "/feed": redirect("/rss")})
    site.routes |= {f"/deep/{n}": index(f"/deep/{n + 1}") for n in range(9)}
    site.routes |= {
        "/robots.txt": robots("Disallow: /secret", *(f"Sitemap: {name}" for name in names)),
        "/loop": index("/loop", "/list"),
        "/list": respond("\n".join([*map(site.url, ["/a", "/secret", "/a", "/"]), other.url()])),
        "/broken": respond("<urlset><url><loc>/b</loc></url><url><loc>/c</urlset>"),
        "/missing": status(404),
        "/rss": respond("<rss><channel><item><link>/news</link></item></channel></rss>"),
    }
    settings = {"ROBOTSTXT_OBEY": True, "DOWNLOAD_DELAY": 0.05, "DEPTH_LIMIT": 1}
    result = crawl([site.url()], spider=OnsiteSpider, VISITSTATE_SITEMAPS="listed", **settings)
    listed = sorted(item["url"] for item in result.items if "listed" in item)
    assert listed == [*map(site.url, ["/a", "/b", "/c", "/news"])]
    assert (other.visits, site.visits_to("/secret"), site.visits_to("/deep/5")) == ([], [], [])
    assert max(Counter(paths(site.page_visits)).values()) == 1
    assert_paced(site.visits, 0.05)
    assert len(result.logged("The sitemap ", level="WARNING")) == 6
    for fault in (
        "leads back to it",
        "well-formed",
        "HTTP 404",
        "4 deep",
        "disallows",
        "allowed_domains",
    ):
        assert result.logged("The sitemap ", fault, level="WARNING")
    assert result.logged("6 pages succeeded")


def test_listed_pages_go_to_the_rules_of_a_crawl_spider(web, crawl):
    site = web.site(routes={"/sitemap.xml": urlset("/p/1", "/p/no", "/p/2.zip", "/about")})
    result = crawl([site.url()], spider=RuledSpider, VISITSTATE_SITEMAPS=True)
    assert (result.fetched, pages_of(site.visits)) == ([site.url("/p/1")], ["/p/1"])
    assert result.logged("takes links by where they stand", level="WARNING")


def test_redirects_a_moved_sitemap_and_a_page_that_returns_lose_and_repeat_nothing(web, night):
    site = web.site(routes={"/": page("/old", "/old2", "/soft", "/p/1", "/moved")})
    site.routes |= {"/old": redirect("/p/1", 301), "/old2": redirect("/p/1", 308)}
    site.routes |= {"/soft": redirect("/"), "/moved": redirect("/p/4", 301), "/p/2": status(404)}
    site.routes |= {"/sitemap.xml": index("/a", "/b"), "/a": index("/c"), "/b": index()}
    site.routes["/c"], settings = urlset("/p/2"), {**RECIPE, "VISITSTATE_SITEMAPS": True}
    assert sorted(night(0, site, "/", **settings).fetched) == [
        *map(site.url, ("/", "/p/1", "/p/4"))
    ]
    site.routes |= {"/a": index(), "/b": index("/c"), "/p/1": page("/")}
    assert night(1, site, "/", **settings).fetched == [site.url("/p/1")]
    night(2, site, "/", **settings)
    site.routes |= {"/c": urlset("/p/2", "/p/3", lastmod="2099-01-01"), "/p/2": page()}
    assert sorted(night(3, site, "/", **settings).fetched) == [site.url("/p/2"), site.url("/p/3")]


def test_crawl_killed_in_the_middle_of_an_index_has_every_url(web, job):
    released = []
    files = {f"/map/{n}": urlset(*(f"/p/{n}/{m}" for m in range(20))) for n in range(6)}
    site = web.site(routes={"/sitemap.xml": index(*files), **files})
    site.routes["/map/3"] = when(lambda: released, files["/map/3"])
    settings = {"VISITSTATE_SITEMAPS": True, "EXTENSIONS": {QuickCommits: 0}, **LIGHT}
    running = job.start([site.url()], **settings)
    running.wait_until(lambda: len(running.items) > 30)
    running.kill()
    released.append(True)
    job([site.url()], **settings)
    assert len(set(job.delivered)) == 121


def test_shared_crawl_follows_a_sitemap_and_takes_the_order(web, crawl, postgres, capsys):
    model, cluster = Site(60), Cluster(crawl, postgres)
    site = serve(web, model)
    intervals = {"VISITSTATE_REVISIT_MIN": 0.1, "VISITSTATE_REVISIT_INTERVAL": 1000}
    settings = {**RECIPE, **intervals, **LIGHT, "VISITSTATE_SITEMAPS": True, "spider": NewsSpider}
    cluster([site.url("/p/0")], 2, **settings)
    assert Counter(pages_of(site.visits)) == {f"/p/{number}": 1 for number in range(60)}
    model.now, before, command = time.time(), len(site.visits), SharedCommand(cluster, capsys)
    model.edit([5])
    assert command.json("revisit", "--match", "*/p/9")["due"] == 1
    cluster(**settings)
    assert sorted(pages_of(site.visits[before:])) == ["/p/5", "/p/9"]
    changes = command.json("report", "--run", "last")["changes"]
    assert changes == {"new": 0, "changed": 1, "unchanged": 1, "gone": 0}


def test_scrapys_own_spider_is_left_alone_and_a_wrong_name_is_refused(web, crawl):
    site = serve(web, Site(5))
    arguments = {"sitemap_urls": [site.url("/robots.txt")]}
    result = crawl(spider=StockSpider, arguments=arguments, VISITSTATE_SITEMAPS=True)
    assert (len(result.items), len(site.visits)) == (5, 8)
    assert "has no such method" in crawl(check=False, VISITSTATE_SITEMAPS="prase").error.message
