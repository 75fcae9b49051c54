"""Names are looked up ahead of the fetch, only to group hosts by address."""

from tests.support.behaviours import doing
from tests.support.runner import on_both_http_clients
from tests.support.settings import IPV6_RESOLVER, short_waits
from tests.support.traffic import rests
from tests.support.web import urls_of


def test_one_lookup_serves_a_name_and_its_downloads(web, crawl):
    sites = [web.site("a.test", keep_alive=False), web.site("a.test"), web.site("b.test")]
    result = crawl(urls_of(sites, 5))
    assert sorted(lookup.name for lookup in result.lookups) == ["a.test", "b.test"]
    assert result.stats["visitstate/lookups"] == 2


def test_lookup_leaves_no_wrong_port_in_the_cache_of_the_resolver(web, crawl):
    # In Scrapy 2.14 this resolver remembers the port of the first look-up along with the address.
    site = web.site()
    result = crawl([site.url()], VISITSTATE_FAILURES=short_waits(), **IPV6_RESOLVER)
    assert result.fetched == [site.url()]


@on_both_http_clients
def test_address_limits_hold_when_names_resolve_at_different_times(web, crawl):
    sites = web.sites(4, address="127.0.0.2")
    for number, site in enumerate(sites):
        web.dns.set(site.name, site.address, latency=0.1 * number)
    crawl(urls_of(sites), VISITSTATE_IP_CONCURRENCY=1, VISITSTATE_IP_REST=0.4)
    assert len(web.visits) == 4
    assert min(rests(web.visits)) >= 0.4


def test_slow_lookup_holds_no_download_slot(web, crawl):
    slow_to_find, fast = web.sites(2)
    web.dns.set(slow_to_find.name, slow_to_find.address, latency=3)
    crawl([slow_to_find.url(), *fast.urls(3)], CONCURRENT_REQUESTS=1)
    assert fast.visits[2].start < slow_to_find.visits[0].start


def test_lookups_do_not_time_out_waiting_for_each_other(web, crawl):
    # Started all at once, the last would wait 4 s for one of Twisted's ten threads.
    sites = web.sites(80)
    for site in sites:
        web.dns.set(site.name, site.address, latency=0.5)
    result = crawl(urls_of(sites), DNS_TIMEOUT=2.5)
    assert len(result.fetched) == 80
    assert "visitstate/lookups/failed" not in result.stats


def test_lookups_expire(web, crawl):
    site = web.site()
    result = crawl(site.urls(8), DOWNLOAD_DELAY=0.3, VISITSTATE_DNS_TTL=0.7)
    assert result.fetched == site.urls(8)
    assert 2 <= len(result.lookups) < 8


def test_failed_refresh_loses_nothing(web, crawl):
    site = web.site(routes={"/0": doing(lambda: web.dns.set("a.test"))})
    result = crawl(site.urls(5), DOWNLOAD_DELAY=0.3, VISITSTATE_DNS_TTL=0.3)
    # The connection that is already open serves the rest.
    assert result.fetched == site.urls(5)
    assert result.stats["visitstate/lookups/failed"] >= 1
    assert not result.stats_under("visitstate/failures/")


def test_failed_lookup_is_no_failure_if_the_download_succeeds(web, crawl, tmp_path):
    site = web.site()
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    crawl(site.urls(3), **cache)
    web.dns.set(site.name)
    replay = crawl(site.urls(3), **cache)
    assert replay.fetched == site.urls(3)
    assert replay.stats["visitstate/lookups/failed"] == 1
    assert not replay.stats_under("visitstate/failures/")
