"""A robots.txt that cannot be had, and rules that expire."""

import pytest

from tests.support.behaviours import cut_off, failing, hang, robots, sequence, slow, status
from tests.support.runner import on_both_http_clients
from tests.support.settings import short_waits
from tests.support.spiders import seed
from tests.support.traffic import assert_at_least, paths, rests

NO_PRIVATE = robots("Disallow: /private")
OVERRIDE = "VISITSTATE_ROBOTS_UNREACHABLE"


@pytest.mark.parametrize("failure", [status(503), status(429)], ids=["503", "429"])
def test_pages_are_held_until_the_rules_arrive(web, crawl, failure):
    site = web.site(routes={"/robots.txt": failing(3, failure, NO_PRIVATE)})
    result = crawl(
        [site.url(), site.url("/private")],
        ROBOTSTXT_OBEY=True,
        VISITSTATE_FAILURES=short_waits(0.01, robots={"wait": 0.15}),
    )
    assert paths(site.visits) == ["/robots.txt"] * 4 + ["/"]
    assert_at_least(rests(site.visits)[:3], [0.15, 0.3, 0.6])
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}


def test_failures_are_counted_as_a_kind_of_their_own(web, crawl):
    site = web.site(routes={"/robots.txt": sequence(status(500), cut_off(), NO_PRIVATE)})
    result = crawl([site.url()], ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits())
    assert result.stats_under("visitstate/failures/") == {"robots": 2}


def test_retry_after_is_obeyed(web, crawl):
    site = web.site(routes={"/robots.txt": failing(1, status(429, retry_after=1), NO_PRIVATE)})
    result = crawl([site.url()], ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits())
    assert rests(site.visits)[0] >= 1
    assert result.fetched == [site.url()]


@on_both_http_clients
@pytest.mark.parametrize("failure", [status(500), cut_off()], ids=["500", "cut"])
def test_requests_fail_when_the_retries_run_out(web, crawl, failure):
    site = web.site(routes={"/robots.txt": failure})
    result = crawl(site.urls(5), ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits(0.02))
    assert paths(site.visits) == ["/robots.txt"] * 5
    assert result.failed == dict.fromkeys(site.urls(5), "RobotsUnreachable")
    assert result.errbacks[0].origin == site.origin
    assert len(result.logged(site.origin, OVERRIDE, level="WARNING")) == 1
    assert result.stats["visitstate/refused/RobotsUnreachable"] == 5


def test_timeout_on_a_site_that_has_answered(web, crawl):
    site = web.site(routes={"/robots.txt": sequence(status(500), hang())})
    result = crawl(
        [site.url()],
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_TIMEOUT=0.7,
        VISITSTATE_FAILURES=short_waits(robots={"retries": 2}),
    )
    assert paths(site.visits) == ["/robots.txt"] * 3
    assert result.failed == {site.url(): "RobotsUnreachable"}


def test_override_allows_everything(web, crawl):
    site = web.site(routes={"/robots.txt": status(500)})
    result = crawl(
        site.urls(3),
        ROBOTSTXT_OBEY=True,
        VISITSTATE_FAILURES=short_waits(0.02),
        VISITSTATE_ROBOTS_UNREACHABLE="allow",
    )
    assert result.fetched == site.urls(3)


@on_both_http_clients
def test_dead_host_is_purged_at_no_extra_cost(web, crawl):
    site = web.site(up=False)
    result = crawl(site.urls(5), ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits())
    assert len(result.dials(site)) == 4
    assert result.failed == dict.fromkeys(site.urls(5), "HostPurged")


def test_refreshed_rules_apply_to_requests_already_queued(web, crawl):
    routes = {"/robots.txt": sequence(robots("Allow: /"), NO_PRIVATE), "/outlast": slow(1.2)}
    site = web.site(routes=routes)
    result = crawl(
        [site.url("/outlast"), site.url("/private"), site.url("/public")],
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_ROBOTS_TTL=1,
    )
    assert paths(site.visits) == ["/robots.txt", "/outlast", "/robots.txt", "/public"]
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}


@pytest.mark.parametrize("failure", [status(500), cut_off()], ids=["500", "cut"])
def test_old_rules_stay_when_a_refresh_fails(web, crawl, failure):
    site = web.site(routes={"/robots.txt": sequence(NO_PRIVATE, failure), "/outlast": slow(1.2)})
    later = {"visitstate_delay": 1.5}
    result = crawl(
        [site.url("/outlast"), seed(site.url("/private"), meta=later), site.url("/public")],
        ROBOTSTXT_OBEY=True,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        VISITSTATE_ROBOTS_TTL=1,
        VISITSTATE_FAILURES=short_waits(),
    )
    assert len(site.visits_to("/robots.txt")) >= 2
    assert result.fetched == [site.url("/outlast"), site.url("/public")]
    assert result.failed == {site.url("/private"): "ForbiddenByRobots"}
