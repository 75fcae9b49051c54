"""The frontier's own requests take the project's headers to no other origin."""

import pytest
from scrapy import FormRequest

from scrapy_visitstate import Login, Task, TaskSpider
from tests.support.behaviours import page, redirect, respond, robots, status
from tests.support.runner import on_both_http_clients
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider

SECRETS = {
    "DEFAULT_REQUEST_HEADERS": {
        "Authorization": "Bearer sesame",
        "X-Api-Key": "sesame",
        "Accept-Language": "cy",
    },
    "USER_AGENT": "tester",
    "ROBOTSTXT_OBEY": True,
    "VISITSTATE_FAILURES": short_waits(0.01),
}
HARMLESS = {"host", "user-agent", "accept", "accept-language", "accept-encoding", "content-length"}


@pytest.fixture
def other(web):
    return web.site("other.test")


def assert_only_at_home(site, other, count, harmless=HARMLESS):
    assert {visit.headers.get("x-api-key") for visit in site.visits} == {"sesame"}
    assert len(other.visits) >= count
    for visit in other.visits:
        assert visit.headers.keys() <= harmless
        assert (visit.headers["user-agent"], visit.headers["accept-language"]) == ("tester", "cy")


class AtHome(LinkSpider):
    allowed_domains = ("a.test",)


@on_both_http_clients
@pytest.mark.parametrize("name", ["other.test", "a.test"])
def test_a_redirect_of_robots_txt(web, crawl, name):
    other = web.site(name, {"/rules": robots("Disallow: /no")})
    site = web.site(routes={"/robots.txt": redirect(other.url("/rules"))})
    result = crawl([site.url(), site.url("/no")], spider=AtHome, **SECRETS)
    assert result.failed == {site.url("/no"): "ForbiddenByRobots"}
    assert_only_at_home(site, other, 1)


def test_sitemaps_elsewhere(web, crawl, other):
    site = web.site(routes={"/moved.xml": redirect(other.url("/second.xml"))})
    maps = other.url("/first.xml"), site.url("/moved.xml")
    site.routes["/robots.txt"] = robots(*(f"Sitemap: {url}" for url in maps))
    other.default = respond(f"<urlset><url><loc>{site.url('/listed')}</loc></url></urlset>")
    assert site.url("/listed") in crawl([site.url()], VISITSTATE_SITEMAPS=True, **SECRETS).fetched
    assert_only_at_home(site, other, 3)


class Checking(TaskSpider):
    name = "checking"

    def tasks(self):
        yield Task(self.seeds[0], check_external=True)


def test_link_checks_and_the_checks_of_their_site(web, crawl, other):
    other.routes |= {f"/{number}": status(500) for number in range(1, 6)}
    site = web.site(routes={"/": page(*other.urls(6), "/out"), "/out": redirect(other.url("/in"))})
    result = crawl([site.url()], spider=Checking, **SECRETS)
    assert result.stats["visitstate/ban_checks"]
    assert other.visits_to("/in")
    assert_only_at_home(site, other, 8)


class SigningOn(AtHome):
    def visitstate_logins(self):
        yield Login(self.seeds[0], FormRequest(f"{self.seeds[0]}login", formdata={"name": "ann"}))


def test_a_login_that_passes_through_another_site(web, crawl, other):
    site = web.site(routes={"/login": redirect(other.url("/sign-on"))})
    other.routes["/sign-on"] = respond(status=302, headers={"Set-Cookie": "a=1", "Location": "/on"})
    other.routes["/on"] = redirect(site.url("/back"))
    assert crawl([site.url()], spider=SigningOn, **SECRETS).fetched == [site.url()]
    assert other.visits_to("/on")[0].headers["cookie"] == "a=1"
    assert_only_at_home(site, other, 2, HARMLESS | {"cookie"})
