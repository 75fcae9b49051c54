"""Limits on an IP address, whatever names lead to it."""

import pytest

from tests.support.behaviours import (
    after_the_first,
    cut_off,
    failing,
    gathering,
    robots,
    slow,
    status,
)
from tests.support.runner import on_every_reactor
from tests.support.settings import IPV6_RESOLVER, short_waits
from tests.support.traffic import peak_overlap, rests
from tests.support.web import urls_of

SHARED = "127.0.0.2"


@on_every_reactor
def test_names_on_one_address_never_overlap_and_always_rest(web, crawl):
    routes = {"/robots.txt": slow(0.01, robots("Allow: /"))}
    sites = web.sites(6, routes, address=SHARED, default=slow(0.01))
    result = crawl(
        urls_of(sites), ROBOTSTXT_OBEY=True, VISITSTATE_IP_CONCURRENCY=1, VISITSTATE_IP_REST=0.1
    )
    assert result.fetched == sorted(urls_of(sites))
    assert len(web.visits) == 12
    assert min(rests(web.visits)) >= 0.1


def test_concurrency_is_reached_and_not_passed(web, crawl):
    sites = web.sites(6, address=SHARED, default=gathering(3, slow(0.6)))
    crawl(urls_of(sites), VISITSTATE_IP_CONCURRENCY=3)
    assert peak_overlap(web.visits) == 3


def test_default_never_slows_a_host_that_is_alone(web, crawl):
    site = web.site(default=after_the_first(gathering(12, slow(1))))
    crawl(site.urls(14), CONCURRENT_REQUESTS_PER_DOMAIN=12)
    assert peak_overlap(site.visits) == 12


@pytest.mark.parametrize("failure", [cut_off(), status(500)], ids=["cut off", "500"])
def test_address_rests_after_failed_fetches_too(web, crawl, failure):
    sites = [web.site(f"{name}.test", default=failing(1, failure), address=SHARED) for name in "ab"]
    crawl(
        urls_of(sites),
        VISITSTATE_IP_CONCURRENCY=1,
        VISITSTATE_IP_REST=0.4,
        VISITSTATE_FAILURES=short_waits(),
    )
    assert len(web.visits) == 4
    assert min(rests(web.visits)) >= 0.4


def test_overrides_by_address_and_by_range(web, crawl):
    rested = web.sites(3, prefix="rested", address="127.0.0.2")
    network = web.sites(5, prefix="network", address="127.0.7.1", default=gathering(4, slow(0.7)))
    overrides = {"127.0.0.2": {"rest": 0.5}, "127.0.7.0/24": {"concurrency": 4, "rest": 0}}
    crawl(
        urls_of(rested + network),
        VISITSTATE_IP_CONCURRENCY=1,
        VISITSTATE_IP_REST=0.1,
        VISITSTATE_IPS=overrides,
    )
    assert min(rests([each for each in web.visits if each.address == "127.0.0.2"])) >= 0.5
    assert peak_overlap([each for each in web.visits if each.address == "127.0.7.1"]) == 4


def test_literal_address_shares_limits_with_its_names(web, crawl):
    sites = [web.site("a.test", address=SHARED), web.site(SHARED, address=SHARED)]
    crawl(urls_of(sites, 2), VISITSTATE_IP_CONCURRENCY=1, VISITSTATE_IP_REST=0.2)
    assert len(web.visits) == 4
    assert min(rests(web.visits)) >= 0.2


def test_ipv6_address(web, crawl):
    try:
        sites = [*web.sites(2, address="::1"), web.site("::1", address="::1")]
    except OSError:
        pytest.skip("No IPv6 loopback")
    crawl(
        urls_of(sites),
        VISITSTATE_IP_CONCURRENCY=1,
        VISITSTATE_IP_REST=0.2,
        **IPV6_RESOLVER,
    )
    assert len(web.visits) == 3
    assert min(rests(web.visits)) >= 0.2


def test_grouping_can_be_turned_off(web, crawl):
    sites = web.sites(4, address=SHARED, default=gathering(4))
    result = crawl(urls_of(sites), VISITSTATE_IP_ENABLED=False, VISITSTATE_IP_CONCURRENCY=1)
    assert peak_overlap(web.visits) == 4
    assert "visitstate/lookups" not in result.stats
