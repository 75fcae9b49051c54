"""Crawl-delay and Request-rate in robots.txt."""

from tests.support.behaviours import gathering, robots, slow
from tests.support.settings import HOUR
from tests.support.traffic import peak_overlap, rests


def test_crawl_delay_is_a_rest_with_one_fetch_at_a_time(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Crawl-delay: 0.3")}, default=slow(0.2))
    result = crawl(site.urls(4), ROBOTSTXT_OBEY=True)
    assert len(site.visits) == 5
    assert min(rests(site.visits)) >= 0.3
    assert len(result.logged("a.test", "Crawl-delay")) == 1


def test_request_rate(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Request-rate: 5/2")})
    crawl(site.urls(3), ROBOTSTXT_OBEY=True)
    assert min(rests(site.visits)) >= 0.4


def test_delay_for_another_agent_is_ignored(web, crawl):
    site = web.site(routes={"/robots.txt": robots(f"Crawl-delay: {HOUR}", agent="snail")})
    crawl(site.urls(2), ROBOTSTXT_OBEY=True)
    assert len(site.visits) == 3


def test_it_can_be_turned_off(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Crawl-delay: 10")}, default=gathering(3))
    crawl(site.urls(3), ROBOTSTXT_OBEY=True, VISITSTATE_OBEY_CRAWL_DELAY=False)
    assert peak_overlap(site.visits) == 3


def test_the_cap_on_rests_does_not_shorten_it(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Crawl-delay: 0.5")})
    result = crawl(site.urls(3), ROBOTSTXT_OBEY=True, VISITSTATE_MAX_REST=0.01)
    assert result.fetched == site.urls(3)
    assert min(rests(site.visits)) >= 0.5
