"""A spider that is run from its archive."""

import pytest
from scrapy import FormRequest, Request

from tests.support.behaviours import failing, page, redirect, respond, robots, status
from tests.support.club import Club, options_for
from tests.support.runner import on_every_reactor
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import LinkSpider, seed
from tests.together.pages import REVISITS, html


class Reader(LinkSpider):
    def parse(self, response):
        yield {"url": response.url, "status": response.status, "body": repr(response.body)}
        yield from self.follow(response)


def items_of(result):
    return sorted(result.items, key=str)


def assert_stayed_offline(result, site):
    assert (result.lookups, result.dials(site), result.reason) == ([], [], "finished")


@on_every_reactor
def test_it_yields_the_same_items_with_no_network_and_no_waits(web, crawl, archive):
    links = "/old", "/gone", "/flaky", "/secret", "/go?code=a", "/go?code=b", "/odd"
    routes = {
        "/robots.txt": redirect("/rules.txt"),
        "/rules.txt": robots("Disallow: /secret"),
        "/": html("Home", *links, packed=True),
        "/old": redirect("/new", 301),
        "/gone": status(404),
        "/flaky": failing(1, status(500)),
        "/go?code=a": redirect("/to?code=a"),
        "/go?code=b": redirect("/to?code=b"),
        "/odd": redirect("/café?a=b".encode().decode("latin-1")),
    }
    site = web.site("a.test", routes, default=lambda each: html(each.visit.path))
    site.routes["/search"] = lambda exchange: respond(exchange.visit.body)
    seeds = [
        site.url(),
        seed(site.url("/uncached"), meta={"dont_cache": True}),
        *(seed(site.url("/search"), method="POST", body=f"q={word}") for word in "ab"),
    ]
    options = {"spider": Reader, "ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.01)}
    live = crawl(seeds, **options, **archive.settings)
    before = archive.text
    site.down()
    again = crawl([*seeds, site.url("/unknown")], **options, **archive.replay, DOWNLOAD_DELAY=HOUR)
    assert len(live.items) == 9
    assert items_of(again) == items_of(live)
    assert again.failed == live.failed | {site.url("/unknown"): "IgnoreRequest"}
    assert again.logged("/unknown> is not in the archive", level="WARNING")
    assert_stayed_offline(again, site)
    assert archive.text == before


@pytest.mark.slow
def test_it_waits_for_no_crawl_delay(web, crawl, archive):
    site = web.site("a.test", {"/robots.txt": robots(f"Crawl-delay: {HOUR}")})
    options = {"seeds": site.urls(3), "ROBOTSTXT_OBEY": True}
    crawl(**options, **archive.settings, VISITSTATE_OBEY_CRAWL_DELAY=False)
    assert crawl(**options, **archive.replay).fetched == site.urls(3)


@pytest.mark.slow
def test_it_gets_the_latest_version_that_was_no_failure(web, job, crawl, archive):
    routes = {"/304": html("Same"), "/same": page(), "/news": html("Old"), "/ill": html("Well")}
    site = web.site("a.test", routes)
    seeds = [site.url(path) for path in routes]
    job(seeds, **REVISITS, **archive.settings)
    site.routes["/news"] = html("New")
    expected = items_of(crawl(seeds, spider=Reader))
    site.routes["/ill"] = status(500)
    job(**REVISITS, **archive.settings, RETRY_ENABLED=False)
    assert len(archive.records("revisit")) == 2
    assert items_of(crawl(seeds, spider=Reader, **archive.replay)) == expected


@pytest.mark.slow
def test_a_declared_login_is_replayed(web, crawl, archive):
    """Its session ends on the way, so a check fetches an earlier page again as a guest."""
    club = Club(web, "a.test", size=8, expires_at=["/p/7"])
    live = crawl(**options_for(club), **archive.settings)
    club.site.down()
    again = crawl(**options_for(club), **archive.replay)
    assert again.fetched == live.fetched == sorted(club.urls)
    assert_stayed_offline(again, club.site)


class Guest(Reader):
    """Logs in on the page that it then reads."""

    async def start(self):
        yield Request(self.seeds[0], self.send_form, dont_filter=True)

    def send_form(self, response):
        assert b"Please log in" in response.body
        yield FormRequest(response.url, formdata={"password": self.password})


@pytest.mark.slow
def test_a_url_that_changes_with_a_login_is_replayed_without_the_password(web, crawl, archive):
    def home(exchange):
        if exchange.visit.method == "POST":
            granted = {"Location": "/?sid=SECRET", "Set-Cookie": "s=SECRET"}
            return respond(status=302, headers=granted)
        return html("Welcome", "/") if "cookie" in exchange.visit.headers else html("Please log in")

    site = web.site("a.test", {}, default=home)
    options = {"seeds": [site.url()], "spider": Guest}
    live = crawl(**options, arguments={"password": "SECRET"}, **archive.settings)
    again = crawl(**options, arguments={"password": "another"}, **archive.replay)
    assert [item["body"] for item in again.items] == [item["body"] for item in live.items]
    assert len(live.items) == 2
    assert b"SECRET" not in archive.text


@pytest.mark.slow
def test_it_works_under_scrapys_own_scheduler(web, crawl, archive):
    site = web.site("a.test", {"/": page("/old"), "/old": redirect("/new")})
    live = crawl([site.url()], **archive.settings)
    site.down()
    assert crawl([site.url()], stock=True, **archive.replay).fetched == live.fetched


@pytest.mark.slow
def test_it_leaves_a_live_crawls_job_alone_and_resumes_its_own(web, job, crawl, archive, tmp_path):
    site = web.site("a.test")
    crawl([site.url("/0")], **archive.settings)
    job.queue([site.url("/1")])
    assert "job of a live crawl" in job(check=False, **archive.replay).error.message
    assert job().fetched == [site.url("/1")]
    own = archive.replay | {"JOBDIR": str(tmp_path / "own")}
    job.queue([site.url("/0")], **own)
    assert job(**own).fetched == [site.url("/0")]


@pytest.mark.slow
def test_it_does_not_wait_for_a_robots_txt_that_had_failed(web, crawl, archive):
    well, ill = web.site("a.test"), web.site("b.test", {"/robots.txt": status(500)})
    options = {"seeds": [well.url(), ill.url()], "ROBOTSTXT_OBEY": True}
    crawl(**options, **archive.settings, VISITSTATE_FAILURES=short_waits(0.01))
    waits = {"VISITSTATE_FAILURES": short_waits(HOUR), "VISITSTATE_MAX_RETRY_WAIT": HOUR}
    assert crawl(**options, **archive.replay, **waits).fetched == [well.url()]


def test_an_empty_folder_is_refused(crawl, archive):
    archive.folder.mkdir()
    result = crawl(["http://a.test/"], check=False, **archive.replay)
    assert result.error.name == "ConfigurationError"
    assert "has nothing to replay" in result.error.message
