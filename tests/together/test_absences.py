"""A project's function that looks for what a page lacks is asked only about the site's pages."""

import pytest
from scrapy import Request

from scrapy_visitstate import Login, get_frontier
from tests.support.behaviours import failing, redirect, robots, sequence, status
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths
from tests.together.pages import (
    FOOTER,
    IMAGE,
    PDF,
    REVISITS,
    SIGN_OUT,
    html,
    lacks_footer,
    lacks_sign_out,
    listing,
)

QUICK = {"VISITSTATE_FAILURES": short_waits(0.01)}
PAGE = html(SIGN_OUT + FOOTER)


class Member(LinkSpider):
    def visitstate_logins(self):
        yield Login("a.test", Request(self.login), self.is_logged_out)

    def is_logged_out(self, response):
        return lacks_sign_out(response)


class Precise(Member):
    def is_logged_out(self, response):
        return response.status == 401


@pytest.fixture
def site(web):
    site = web.site(default=PAGE)
    site.routes |= {
        "/robots.txt": robots("Disallow:", f"Sitemap: {site.url('/map.xml')}"),
        "/map.xml": listing("/0", "/1", "/2"),
    }
    return site


@pytest.fixture
def member(site):
    return {"spider": Member, "arguments": {"login": site.url("/in")}, **QUICK}


def failures(result):
    return result.stats_under("visitstate/failures/")


def test_robots_txt_and_sitemaps_are_not_logged_out(site, crawl, member):
    result = crawl(site.urls(1), VISITSTATE_SITEMAPS=True, **member)
    assert (result.fetched, result.reason) == (site.urls(3), "finished")
    assert sorted(paths(site.visits)) == ["/0", "/1", "/2", "/in", "/map.xml", "/robots.txt"]


def test_the_error_page_for_a_missing_robots_txt_is_not_logged_out(site, crawl, member):
    site.routes |= {"/robots.txt": html("Not found", status=404), "/sitemap.xml": listing("/1")}
    assert crawl(site.urls(1), VISITSTATE_SITEMAPS=True, **member).fetched == site.urls(2)
    assert paths(site.visits) == ["/in", "/0", "/robots.txt", "/sitemap.xml", "/1"]


@pytest.mark.parametrize(("times", "pages"), [(1, 3), (9, 1)])
def test_a_sitemap_with_a_plain_sign_of_a_logout_gets_one_login(site, crawl, member, times, pages):
    site.routes["/map.xml"] = failing(times, status(401), site.routes["/map.xml"])
    result = crawl(site.urls(1), VISITSTATE_SITEMAPS=True, **member | {"spider": Precise})
    assert (result.fetched, result.reason) == (site.urls(pages), "finished")
    assert len(site.visits_to("/in")) == len(site.visits_to("/map.xml")) == 2


def test_a_304_is_not_logged_out(site, job, member):
    job(site.urls(3), **REVISITS, **member)
    before = len(site.visits)
    result = job(**REVISITS, **member)
    assert (result.fetched, result.failed, result.reason) == ([], {}, "finished")
    assert [visit.status for visit in site.visits[before:]] == [200, 304, 304, 304]
    assert result.stats["visitstate/revisits/unchanged"] == 3


@pytest.mark.parametrize(
    ("answer", "method", "arrives", "kinds"),
    [
        pytest.param(redirect("/new"), "GET", "/new", {}, id="redirect"),
        pytest.param(PDF, "GET", "/it", {}, id="pdf"),
        pytest.param(IMAGE, "GET", "/it", {}, id="image"),
        pytest.param(status(204), "GET", "/it", {}, id="204"),
        pytest.param(PAGE, "HEAD", "/it", {}, id="head"),
        pytest.param(html("Back soon", status=503), "GET", "/it", {"unavailable": 1}, id="503"),
        pytest.param(html("Slow down", status=429), "GET", "/it", {"throttled": 1}, id="429"),
    ],
)
def test_a_response_with_no_page_is_not_logged_out(
    site, crawl, member, answer, method, arrives, kinds
):
    site.routes["/it"] = failing(1, answer, PAGE) if kinds else answer
    result = crawl([seed(site.url("/it"), method=method)], **member)
    assert (result.fetched, result.reason) == ([site.url(arrives)], "finished")
    assert (len(site.visits_to("/in")), failures(result)) == (1, kinds)


def test_a_page_with_no_sign_out_link_is_logged_out(site, crawl, member):
    site.routes["/0"] = html(SIGN_OUT, "/1")
    site.routes["/1"] = failing(1, html("Please log in"), PAGE)
    assert crawl(site.urls(1), **member).fetched == site.urls(2)
    assert paths(site.visits) == ["/in", "/0", "/1", "/0", "/in", "/1"]


def test_a_packed_403_is_a_logout_if_the_function_says_so(site, crawl, member):
    site.routes["/0"] = html(SIGN_OUT, "/1")
    site.routes["/1"] = failing(1, html("Please log in", status=403, packed=True), PAGE)
    result = crawl(site.urls(1), **member)
    assert (result.fetched, failures(result)) == (site.urls(2), {})
    assert paths(site.visits) == ["/in", "/0", "/1", "/0", "/in", "/1"]


def test_another_packed_403_can_be_a_ban(site, crawl, member):
    site.routes["/0"] = html(SIGN_OUT, "/1")
    ban = failing(6, html(SIGN_OUT, status=403, packed=True), PAGE)
    site.routes |= {"/0": sequence(site.routes["/0"], ban), "/1": ban}
    site.routes["/robots.txt"] = site.default = ban
    site.routes["/in"] = PAGE
    result = crawl(site.urls(1), **member)
    assert (result.fetched, result.failed, result.reason) == (site.urls(2), {}, "finished")
    assert (len(site.visits_to("/in")), set(failures(result))) == (1, {"banned"})


def test_a_packed_403_for_one_page_reaches_its_errback(site, crawl, member):
    site.routes |= {"/0": html(SIGN_OUT, "/1"), "/1": html(SIGN_OUT, status=403, packed=True)}
    result = crawl(site.urls(1), **member)
    assert (result.failed, result.reason) == ({site.url("/1"): "HttpError"}, "finished")
    assert (len(site.visits_to("/in")), failures(result)) == (1, {})


def test_robots_txt_sitemaps_redirects_and_304s_are_no_refusals(site, job):
    site.routes["/old"] = redirect("/0")
    settings = {"VISITSTATE_IS_REFUSAL": lacks_footer, "VISITSTATE_SITEMAPS": True}
    settings |= {"ROBOTSTXT_OBEY": True, **REVISITS, **QUICK}
    first = job([site.url("/old"), site.url("/3")], **settings)
    assert (sorted(set(first.fetched)), failures(first)) == (site.urls(4), {})
    second = job(**settings)
    assert (second.fetched, failures(second), second.reason) == ([], {}, "finished")
    assert [visit.status for visit in site.visits_to("/3")] == [200, 304]
    assert len(site.visits_to("/map.xml")) == 2


class Wary(LinkSpider):
    def parse(self, response):
        if not (lacks_footer(response) and get_frontier(self.crawler).refused(response)):
            yield {"url": response.url, "new": response.meta["visitstate_new"]}


def test_what_a_callback_declares_a_refusal_is_no_visit(site, job):
    site.routes["/0"] = failing(2, html("Are you human?"), PAGE)
    result = job(site.urls(1), spider=Wary, **REVISITS, **QUICK)
    assert result.items == [{"url": site.url("/0"), "new": True}]
    assert result.stats_under("visitstate/revisits/") == {"added": 1, "new": 1}


class Trusting(LinkSpider):
    def parse(self, response):
        yield {key: response.meta[f"visitstate_{key}"] for key in ("new", "changed")}


def test_a_recurring_page_that_is_always_refused_has_its_meta_keys(site, job):
    site.routes["/1"] = html("Are you human?")
    settings = {"VISITSTATE_IS_REFUSAL": lacks_footer, **REVISITS, **QUICK}
    result = job(site.urls(2), spider=Trusting, **settings)
    assert result.items == [{"new": True, "changed": True}] * 2
