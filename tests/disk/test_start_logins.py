"""A spider that logs in from ``start()`` stays logged in, however its job is run."""

import time

import pytest
from scrapy import FormRequest, Request
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

from scrapy_visitstate.features.cookies import jars as cookies
from tests.shared.cluster import Cluster
from tests.support.behaviours import failing, page, respond, status, when
from tests.support.runner import on_every_reactor, slow_after
from tests.support.settings import short_waits
from tests.support.shop import LOGINS, Customer, Shop
from tests.support.spiders import LinkSpider, posts, seed
from tests.support.traffic import paths

#: The delay keeps the downloads from running far ahead of the callbacks.
PART = {"CLOSESPIDER_ITEMCOUNT": 8, "DOWNLOAD_DELAY": 0.05}


def customer(shop, login):
    return {"spider": Customer, "arguments": {"origin": shop.site.origin, "login": login}}


def as_member(shop):
    return [{"url": url, "as": "member"} for url in shop.urls]


def in_order(items):
    return sorted(items, key=lambda item: item["url"])


@pytest.mark.parametrize("has_expired", slow_after(True, False))
@pytest.mark.parametrize("login", LOGINS)
def test_a_resumed_job_logs_in_again(web, job, login, has_expired):
    shop = Shop(web, 40)
    first = job(**customer(shop, login), **PART)
    if has_expired:
        shop.end_sessions()
    second = job(**customer(shop, login))
    assert len(first.items) < 20
    assert in_order(first.items + second.items) == as_member(shop)
    assert (shop.logins, second.reason) == (2, "finished")
    assert not second.logged(level="WARNING") + second.logged(level="ERROR")


@on_every_reactor
def test_a_job_that_stopped_in_the_midst_of_its_login(web, job):
    shop = Shop(web, 10)
    assert not job(**customer(shop, "form"), CLOSESPIDER_PAGECOUNT=1, DOWNLOAD_DELAY=1).items
    shop.end_sessions()
    assert in_order(job(**customer(shop, "form")).items) == as_member(shop)


@pytest.mark.parametrize("login", slow_after("plain form", "post", "get"))
def test_a_finished_job_logs_in_again_and_finds_new_pages(web, job, login):
    shop = Shop(web, 2)
    shop.site.routes["/2"] = shop.page
    job(**customer(shop, login))
    shop.size = 4
    second = job(**customer(shop, login))
    assert {item["as"] for item in second.items} == {"member"}
    assert (shop.site.url("/3") in second.fetched, shop.logins) == (True, 2)


@pytest.mark.parametrize("login", slow_after("form", "token"))
def test_a_second_worker_is_logged_in_too(web, crawl, postgres, login):
    shop, cluster = Shop(web, 60), Cluster(crawl, postgres)
    held = when(lambda: first.logged("Closing spider"), shop.page)  # It must leave some pages.
    shop.site.routes |= {f"/{number}": held for number in range(13, 60)}
    first = cluster.add(**customer(shop, login))
    first.wait_until(lambda: first.items)
    second = cluster.add(**customer(shop, login))
    first.wait_until(lambda: cluster.has_members(2))
    first.stop()
    assert second.wait().items
    assert in_order(cluster.items) == as_member(shop)


@pytest.mark.parametrize("part", slow_after(PART, {}))
def test_a_login_that_fails_stops_its_site_until_the_next_run(web, job, part):
    shop = Shop(web, 20)
    first = job(**customer(shop, "form"), **part)
    shop.end_sessions()
    shop.site.routes["/login"] = status(500)
    second = job(**customer(shop, "form"), VISITSTATE_FAILURES=short_waits())
    assert (second.items, second.reason) == ([], "login_failed")
    assert len(second.logged("failed 4 times", "HTTP 500", "/login", level="ERROR")) == 1
    shop.site.routes["/login"] = failing(4, status(503), shop.login)
    third = job(**customer(shop, "form"), VISITSTATE_FAILURES=short_waits())
    assert {item["as"] for item in third.items} == {"member"}
    assert (set(first.fetched + third.fetched), third.reason) == (set(shop.urls), "finished")


class Family(Customer):
    """Crawls the shop with each of three accounts."""

    async def start(self):
        for jar in range(3):
            url = f"{self.origin}/login?time={time.time()}"
            yield Request(url, self.send_form, meta={"cookiejar": jar}, dont_filter=True)

    def send_form(self, response):
        for request in super().send_form(response):
            yield request.replace(meta={"cookiejar": response.meta["cookiejar"]}, dont_filter=True)

    def request(self, url, **options):
        return super().request(url, dont_filter=True, **options)

    def follow(self, response):
        for request in super().follow(response):
            yield request.replace(meta={"cookiejar": response.meta["cookiejar"]})


def test_each_jar_logs_in_again_though_its_seed_is_new_each_time(web, job):
    shop = Shop(web, 13)
    shop.site.default = lambda exchange: (
        shop.login if exchange.visit.path.startswith("/login?") else shop.page
    )
    options = {"spider": Family, "arguments": {"origin": shop.site.origin, "login": "form"}}
    first = job(**options, **PART)
    shop.end_sessions()
    assert in_order(first.items + job(**options).items) == in_order(as_member(shop) * 3)


class Direct(Customer):
    async def start(self):
        form = await self.crawler.engine.download_async(Request(f"{self.origin}/login"))
        [post] = self.send_form(form)
        await self.crawler.engine.download_async(post.replace(headers={"Referer": form.url}))
        yield Request(f"{self.origin}/0", dont_filter=True)


@pytest.mark.parametrize("has_expired", slow_after(True, False))
def test_a_start_that_logs_in_by_itself(web, job, has_expired):
    shop = Shop(web, 30)
    options = {"spider": Direct, "arguments": {"origin": shop.site.origin, "login": "form"}}
    first = job(**options, **PART)
    if has_expired:
        shop.end_sessions()
    assert in_order(first.items + job(**options).items) == as_member(shop)
    assert job(**options).items == [{"url": shop.site.url("/0"), "as": "member"}]


class Elsewhere(Customer):
    def keep_token(self, response):
        self.token = response.text
        yield self.request(self.pages)


def test_a_token_from_another_domain(web, job):
    shop = Shop(web, 30)
    issuer = web.site("id.test", {"/api/token": shop.token})
    arguments = {"origin": issuer.origin, "login": "token", "pages": shop.site.url("/0")}
    first = job(spider=Elsewhere, arguments=arguments, **PART)
    assert in_order(first.items + job(spider=Elsewhere, arguments=arguments).items) == as_member(
        shop
    )


class Ordering(Customer):
    def parse(self, response):
        if response.url.endswith("/0"):
            yield FormRequest(response.urljoin("/order"), self.ordered, formdata={"what": "tea"})
        yield from super().parse(response)

    def ordered(self, response):
        pass


def test_a_post_after_the_login_is_not_repeated(web, job):
    shop = Shop(web, 30)
    shop.site.routes["/order"] = respond(headers={"Set-Cookie": "flash=thanks; Path=/order"})
    options = {"spider": Ordering, "arguments": {"origin": shop.site.origin, "login": "form"}}
    job(**options, **PART, DEPTH_PRIORITY=1)
    job(**options)
    assert (len(shop.site.visits_to("/order")), shop.logins) == (1, 2)


def test_a_fresh_start_has_no_cookies(web, job):
    shop = Shop(web, 3)
    for _ in range(2):
        result = job(**customer(shop, "form"), VISITSTATE_RESTART_FINISHED=True)
        assert in_order(result.items) == as_member(shop)
    assert shop.logins == 2


def test_other_seeds_are_not_sent_again_on_resuming(web, job):
    site = web.site(default=respond(headers={"Set-Cookie": "visitor=1"}))
    plain = web.site("plain.test")
    seeds = [
        *(seed(url, dont_filter=True) for url in site.urls(20)),
        *posts(plain.urls(20), dont_filter=True),
    ]
    first, second = job(seeds, **PART | {"CLOSESPIDER_ITEMCOUNT": 14}), job(seeds)
    assert sorted(first.fetched + second.fetched) == sorted(site.urls(20) + plain.urls(20))
    assert (len(site.visits), len(plain.visits)) == (20 + 3, 20)


class JarReader(LinkSpider):
    async def start(self):
        cookies.DOMAINS_IN_MEMORY = 4
        async for request in super().start():
            yield request

    def parse(self, response):
        jar = self.crawler.get_downloader_middleware(CookiesMiddleware).jars[None]
        yield {"url": response.url, "jar": sorted(cookie.domain for cookie in jar)}
        yield from self.follow(response)


def test_a_callback_sees_recent_cookies_and_the_others_come_back(web, job):
    sites = web.sites(4)
    for site, following in zip(sites, [*(each.url() for each in sites[1:]), "/"], strict=True):
        link = sites[0].url("/last") if following == "/" else following
        headers = {"Set-Cookie": f"of={site.name}", "Content-Type": "text/html"}
        site.routes["/"] = respond(f'<a href="{link}">x</a>', headers=headers)
    sites[0].routes["/last"] = page()
    result = job([sites[0].url()], spider=JarReader)
    assert result.items[3]["jar"] == ["site2.test", "site3.test"]
    assert paths(sites[0].visits) == ["/", "/last"]
    assert sites[0].visits[1].headers["cookie"] == "of=site0.test"
