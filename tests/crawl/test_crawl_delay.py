"""Crawl-delay and Request-rate in robots.txt."""

from tests.support.behaviours import robots, slow
from tests.support.traffic import peak_overlap, rests, span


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
    assert span(site.visits) < 5


def test_delay_for_another_agent_is_ignored(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Crawl-delay: 10", agent="snail")})
    crawl(site.urls(2), ROBOTSTXT_OBEY=True)
    assert len(site.visits) == 3
    assert span(site.visits) < 8


def test_it_can_be_turned_off(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Crawl-delay: 10")}, default=slow(0.5))
    crawl(site.urls(3), ROBOTSTXT_OBEY=True, VISITSTATE_OBEY_CRAWL_DELAY=False)
    assert peak_overlap(site.visits) == 3


def test_it_is_capped_and_the_cap_is_logged_once(web, crawl):
    site = web.site(routes={"/robots.txt": robots("Crawl-delay: 3600")})
    result = crawl(
        site.urls(5), ROBOTSTXT_OBEY=True, VISITSTATE_MAX_REST=0.3, VISITSTATE_ROBOTS_TTL=0.7
    )
    assert result.fetched == site.urls(5)
    assert min(rests(site.visits)) >= 0.3
    assert len(result.logged("a.test", "VISITSTATE_MAX_REST")) == 1
