"""Cookies that are kept in the store, and within a size."""

import pytest
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

from tests.steering.scripts import note, rows, scripted, until, until_status
from tests.support.behaviours import redirect, slow

PERSIST = {"VISITSTATE_COOKIES_PERSIST": True}


def setting(*cookies, status=200, **headers):
    lines = "\r\nSet-Cookie: ".join(cookies)
    return lambda exchange: exchange.finish(
        exchange.head(status, {"Set-Cookie": lines, **headers}, length=0)
    )


def sent(visit):
    return set(filter(None, visit.headers.get("cookie", "").split("; ")))


async def in_order(spider, frontier):
    """Each step is a URL, or a URL and the options of its request."""
    for step in spider.steps:
        url, options = (step, {}) if isinstance(step, str) else step
        spider.queue(url, **options)
        await until(lambda url=url: frontier.why(url), lambda why: why.status != "queued")
        await until(frontier.in_process, lambda found: not found)
        await until(frontier.count, lambda count: not count)
    jars = spider.crawler.get_downloader_middleware(CookiesMiddleware).jars
    note(in_memory=sum(len(jar) for jar in jars.values()))


def in_jar(url, jar):
    return url, {"meta": {"cookiejar": jar}}


@pytest.mark.parametrize("settings", [{}, PERSIST, {"VISITSTATE_COOKIES_MAX_BYTES": 4096}])
def test_cookies_behave_as_in_scrapy(web, crawl, settings):
    routes = {
        "/in": setting("own=1", "all=1; Domain=shop.test", "deep=1; Path=/deep", "gone=1"),
        "/hop": setting("hop=1", "gone=; Max-Age=0", status=302, Location="/0"),
        "/other": setting("own=2"),
    }
    www = web.site("www.shop.test", routes)
    sibling, stranger = web.site("img.shop.test"), web.site("stranger.test")
    steps = [
        *(www.url("/in"), www.url("/hop"), www.url("/deep/1"), sibling.url(), stranger.url()),
        *(in_jar(www.url("/other"), 7), in_jar(www.url("/2"), 7)),
        (www.url("/3"), {"meta": {"dont_merge_cookies": True}}),
        *((stranger.url("/4"), {"cookies": {"mine": "1"}}), stranger.url("/5")),
    ]
    result = crawl(**scripted(in_order, steps=steps), **settings)
    assert [sent(visit) for visit in web.visits] == [
        set(),
        {"own=1", "all=1", "gone=1"},
        {"own=1", "all=1", "hop=1"},
        {"own=1", "all=1", "hop=1", "deep=1"},
        {"all=1"},
        *(set(), set(), {"own=2"}, set(), {"mine=1"}, {"mine=1"}),
    ]
    assert rows(result)["in_memory"] == 6


@pytest.mark.parametrize("persist", [False, None, True])
def test_cookies_survive_a_restart_unless_turned_off(web, crawl, job, persist):
    routes = {"/in": setting("own=1", "all=1; Domain=shop.test"), "/other": setting("own=2")}
    www, sibling = web.site("www.shop.test", routes), web.site("img.shop.test")
    for steps in (
        [www.url("/in"), in_jar(www.url("/other"), ("user", 2))],
        [www.url("/0"), in_jar(www.url("/1"), ("user", 2)), sibling.url()],
    ):
        crawl(**scripted(in_order, steps=steps), VISITSTATE_COOKIES_PERSIST=persist, **job)
    expected = [{"own=1", "all=1"}, {"own=2"}, {"all=1"}] if persist is not False else [set()] * 3
    assert [sent(visit) for visit in web.visits[2:]] == expected


async def side_by_side(spider, frontier):
    spider.queue(*spider.together)
    for url in spider.together:
        await until_status(frontier, url, "fetched")
    spider.queue(spider.last)


def test_fetches_side_by_side_lose_no_cookie(web, crawl, job):
    routes = {f"/{n}": slow(0.05 * (n % 3), setting(f"c{n}=1")) for n in range(9)}
    site = web.site(routes={**routes, "/last": redirect("/end")})
    script = scripted(side_by_side, together=site.urls(9), last=site.url("/last"))
    crawl(**script, CONCURRENT_REQUESTS_PER_DOMAIN=4, **PERSIST, **job)
    assert sent(site.visits[-1]) == {f"c{n}=1" for n in range(9)}


@pytest.mark.parametrize("persist", [False, True])
def test_cookies_are_cut_to_the_longest_prefix_that_fits(web, crawl, persist):
    # With the 9 bytes of a host's name and the 1 of the path, "a=1" takes 12.
    fits = web.site("fits.test", {"/in": setting("a=1", "b=2", "c=3")})
    over = web.site("over.test", {"/in": setting("a=1", "b=2", "c=34")})
    wide = web.site("wide.test", {"/in": setting("a=1", "b=" + "x" * 99, "c=3")})
    steps = [site.url(path) for site in (fits, over, wide) for path in ("/in", "/0")]
    script = scripted(in_order, steps=steps)
    crawl(**script, VISITSTATE_COOKIES_MAX_BYTES=36, VISITSTATE_COOKIES_PERSIST=persist)
    assert [sent(site.visits[1]) for site in (fits, over, wide)] == [
        {"a=1", "b=2", "c=3"},
        {"a=1", "b=2"},
        {"a=1"},
    ]


def test_cookie_from_a_sibling_cannot_take_a_host_over_the_size(web, crawl):
    www = web.site("www.shop.test", {"/in": setting("own=1")})
    sibling = web.site("img.shop.test", default=setting("all=1; Domain=shop.test"))
    steps = [www.url("/in"), sibling.url(), www.url("/0")]
    crawl(**scripted(in_order, steps=steps), VISITSTATE_COOKIES_MAX_BYTES=20)
    assert sent(www.visits[1]) == {"all=1"}


def test_settings_that_can_do_nothing_draw_a_warning(crawl):
    assert crawl(COOKIES_ENABLED=False, **PERSIST).logged("cookies are off", level="WARNING")
