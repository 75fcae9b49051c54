"""Fetching robots.txt and applying its rules."""

from itertools import pairwise

import pytest
from scrapy import signals
from scrapy.robotstxt import RobotParser

from tests.support.behaviours import endless, page, redirect, respond, robots, slow, status, when
from tests.support.runner import TIMEOUT, on_both_http_clients, on_every_reactor
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import seed
from tests.support.traffic import paths, rests
from tests.support.web import urls_of

NO_PRIVATE = robots("Disallow: /private")


class OnlyEvenParser(RobotParser):
    @classmethod
    def from_crawler(cls, crawler, robotstxt_body):
        return cls()

    def allowed(self, url, user_agent):
        return int(url[-1]) % 2 == 0


def redirect_chain(length, destination):
    hops = ["/robots.txt", *(f"/hop{number}" for number in range(length))]
    routes = {source: redirect(target) for source, target in pairwise(hops)}
    return routes | {hops[-1]: destination}


@on_every_reactor
def test_fetched_once_and_first_however_many_requests_wait(web, crawl):
    site = web.site(routes={"/robots.txt": slow(0.3, NO_PRIVATE)})
    private = [site.url(f"/private/{number}") for number in range(10)]
    result = crawl(private + site.urls(10), ROBOTSTXT_OBEY=True)
    assert paths(site.visits).count("/robots.txt") == 1
    assert site.visits[0].path == "/robots.txt"
    assert rests(site.visits)[0] >= 0
    assert len(site.page_visits) == 10
    assert result.fetched == site.urls(10)
    assert result.failed == dict.fromkeys(private, "ForbiddenByRobots")
    assert result.errbacks[0].origin == site.origin
    assert "IgnoreRequest" in result.errbacks[0].classes


def test_not_fetched_unless_obeyed(web, crawl):
    site = web.site(routes={"/robots.txt": NO_PRIVATE})
    crawl([site.url("/private")])
    assert paths(site.visits) == ["/private"]


def test_each_visit_state_has_its_own_rules(web, crawl):
    strict = web.site("a.test", {"/robots.txt": NO_PRIVATE})
    lenient = web.site("a.test", tls=True)
    result = crawl([strict.url("/private"), lenient.url("/private")], ROBOTSTXT_OBEY=True)
    assert paths(strict.visits) == ["/robots.txt"]
    assert paths(lenient.visits) == ["/robots.txt", "/private"]
    assert result.failed == {strict.url("/private"): "ForbiddenByRobots"}


def test_fetch_obeys_the_politeness_of_its_host(web, crawl):
    site = web.site()
    crawl(
        site.urls(1),
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=0.5,
    )
    assert paths(site.visits) == ["/robots.txt", "/0"]
    assert rests(site.visits)[0] >= 0.5


def test_requests_that_wait_for_rules_hold_no_download_slot(web, crawl):
    fast = web.site("fast.test")
    stalled = web.site("stalled.test", {"/robots.txt": when(lambda: len(fast.page_visits) == 5)})
    result = crawl(stalled.urls(10) + fast.urls(5), ROBOTSTXT_OBEY=True, CONCURRENT_REQUESTS=2)
    assert len(result.fetched) == 15
    assert fast.visits[-1].start < stalled.visits[0].end


def test_forbidden_url_costs_no_wait(web, crawl):
    site = web.site(routes={"/robots.txt": NO_PRIVATE})
    # At a second each, too many for the crawl to end in time.
    private = [site.url(f"/private/{number}") for number in range(TIMEOUT + 20)]
    result = crawl([*private, site.url()], ROBOTSTXT_OBEY=True, DOWNLOAD_DELAY=1)
    assert paths(site.visits) == ["/robots.txt", "/"]
    assert len(result.failed) == len(private)


def test_crawl_of_only_forbidden_urls_does_not_wait_out_the_delay(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Disallow: /")})
    result = crawl(site.urls(3), ROBOTSTXT_OBEY=True, DOWNLOAD_DELAY=HOUR)
    assert result.failed == dict.fromkeys(site.urls(3), "ForbiddenByRobots")


def test_redirect_to_a_forbidden_url_is_refused(web, crawl):
    target = web.site("target.test", {"/robots.txt": NO_PRIVATE})
    source = web.site("source.test", {"/": redirect(target.url("/private"))})
    result = crawl([source.url()], ROBOTSTXT_OBEY=True)
    assert paths(target.visits) == ["/robots.txt"]
    assert list(result.failed.values()) == ["ForbiddenByRobots"]


def test_dont_obey_robotstxt(web, crawl):
    site = web.site(routes={"/robots.txt": NO_PRIVATE})
    exempt = seed(site.url("/private/0"), meta={"dont_obey_robotstxt": True})
    result = crawl([site.url("/private/1"), exempt], ROBOTSTXT_OBEY=True)
    assert result.fetched == [site.url("/private/0")]
    assert result.failed == {site.url("/private/1"): "ForbiddenByRobots"}


def test_dont_obey_robotstxt_needs_no_rules(web, crawl):
    site = web.site()
    crawl([seed(site.url(), meta={"dont_obey_robotstxt": True})], ROBOTSTXT_OBEY=True)
    assert paths(site.visits) == ["/"]


@pytest.mark.parametrize(
    ("settings", "headers", "forbidden"),
    [
        pytest.param({}, {}, False, id="another agent"),
        pytest.param({"USER_AGENT": "snail/1.0"}, {}, True, id="USER_AGENT"),
        pytest.param({}, {"User-Agent": "snail/1.0"}, True, id="header"),
        pytest.param({"ROBOTSTXT_USER_AGENT": "snail"}, {"User-Agent": "hare"}, True, id="own"),
    ],
)
def test_user_agent_picks_the_rules(web, crawl, settings, headers, forbidden):
    site = web.site(routes={"/robots.txt": robots("Disallow: /", agent="snail")})
    crawl([seed(site.url(), headers=headers)], ROBOTSTXT_OBEY=True, **settings)
    assert paths(site.visits) == (["/robots.txt"] if forbidden else ["/robots.txt", "/"])


def test_parser_setting(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Allow: /")})
    crawl(site.urls(4), ROBOTSTXT_OBEY=True, ROBOTSTXT_PARSER=OnlyEvenParser)
    assert sorted(paths(site.page_visits)) == ["/0", "/2"]


def test_stats_are_those_of_scrapy(web, crawl):
    site = web.site(routes={"/robots.txt": NO_PRIVATE, "/": page("/private", "/public")})
    seeds = [site.url(), web.site("bare.test").url()]
    ours = crawl(seeds, ROBOTSTXT_OBEY=True)
    theirs = crawl(seeds, ROBOTSTXT_OBEY=True, stock=True)
    assert ours.stats["robotstxt/forbidden"] == 1
    for prefix in ("robotstxt/", "scheduler/", "downloader/request_count"):
        assert ours.stats_under(prefix) == theirs.stats_under(prefix)


@pytest.mark.skipif(not hasattr(signals, "robots_parsed"), reason="Needs a newer Scrapy")
def test_robots_parsed_signal(web, crawl):
    sites = web.sites(2, {"/robots.txt": NO_PRIVATE})
    result = crawl(urls_of(sites, 2), ROBOTSTXT_OBEY=True)
    first, second = sorted(result.signals("robots_parsed"), key=lambda signal: signal.request)
    assert first.request.startswith(sites[0].origin)
    assert second.request.startswith(sites[1].origin)
    assert "ProtegoRobotParser" in first.robotparser


@pytest.mark.parametrize("code", [401, 403, 404, 408, 410])
def test_client_error_allows_everything(web, crawl, code):
    site = web.site(routes={"/robots.txt": respond("User-agent: *\nDisallow: /", status=code)})
    crawl([site.url()], ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits())
    assert paths(site.visits) == ["/robots.txt", "/"]


def test_five_redirects_are_followed_politely(web, crawl):
    site = web.site(routes=redirect_chain(5, NO_PRIVATE))
    result = crawl(
        [site.url("/private")],
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_HOST_REST=0.1,
    )
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
    assert len(site.visits) == 6
    assert min(rests(site.visits)) >= 0.1


def test_sixth_redirect_is_not_followed(web, crawl):
    site = web.site(routes=redirect_chain(6, NO_PRIVATE))
    result = crawl([site.url("/private")], ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits())
    assert site.visits_to("/hop4")
    assert not site.visits_to("/hop5")
    assert result.fetched == [site.url("/private")]


def test_rules_from_another_host_apply_to_the_origin_that_was_asked(web, crawl):
    keeper = web.site("keeper.test", {"/rules.txt": NO_PRIVATE, "/robots.txt": status(404)})
    site = web.site("a.test", {"/robots.txt": redirect(keeper.url("/rules.txt"))})
    result = crawl([site.url("/private"), keeper.url("/private")], ROBOTSTXT_OBEY=True)
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
    assert result.fetched == [keeper.url("/private")]


def test_hosts_that_redirect_to_each_other_for_rules_do_not_deadlock(web, crawl):
    first, second = web.sites(2, {"/rules.txt": NO_PRIVATE}, address="127.0.0.2")
    first.routes["/robots.txt"] = redirect(second.url("/rules.txt"))
    second.routes["/robots.txt"] = redirect(first.url("/rules.txt"))
    urls = [first.url("/private"), second.url("/private")]
    result = crawl(urls, ROBOTSTXT_OBEY=True, VISITSTATE_IP_CONCURRENCY=1, CONCURRENT_REQUESTS=1)
    assert result.failed == dict.fromkeys(urls, "ForbiddenByRobots")


def test_only_the_first_500_kib_count(web, crawl):
    kibibyte = "#" * 1023
    lines = [*[kibibyte] * 499, "Disallow: /early", *[kibibyte] * 2, "Disallow: /late"]
    site = web.site(routes={"/robots.txt": robots(*lines)})
    result = crawl([site.url("/early"), site.url("/late")], ROBOTSTXT_OBEY=True)
    assert result.failed == {site.url("/early"): "ForbiddenByRobots"}
    assert result.fetched == [site.url("/late")]


@on_both_http_clients
def test_endless_file_is_cut_short(web, crawl):
    site = web.site(routes={"/robots.txt": endless(b"User-agent: *\nDisallow: /private\n")})
    result = crawl([site.url(), site.url("/private")], ROBOTSTXT_OBEY=True)
    assert paths(site.visits) == ["/robots.txt", "/"]
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
