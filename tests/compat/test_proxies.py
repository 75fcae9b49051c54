"""Through a proxy, the limits and the rules are still the target's."""

from itertools import cycle

import pytest

from tests.support.behaviours import after_the_first, gathering, page, redirect, robots, slow
from tests.support.proxy import proxy_site, with_credentials
from tests.support.runner import on_both_http_clients
from tests.support.settings import short_waits
from tests.support.spiders import seed
from tests.support.traffic import assert_paced, paths, peak_overlap, rests
from tests.support.web import urls_of

CREDENTIALS = "user:secret"
RULES = {"/robots.txt": robots("Disallow: /private")}


class RotatingProxies:
    def __init__(self, proxies):
        self._proxies = cycle(proxies)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings.getlist("PROXIES"))

    def process_request(self, request):
        request.meta["proxy"] = next(self._proxies)


def rotating(*proxies):
    origins = [proxy.origin for proxy in proxies]
    return {"DOWNLOADER_MIDDLEWARES": {RotatingProxies: 610}, "PROXIES": origins}


def through(proxy_url, urls, **options):
    return [seed(url, meta={"proxy": proxy_url}, **options) for url in urls]


def looked_up(result):
    return {lookup.name for lookup in result.lookups}


def routes(visits):
    return [visit.headers.get("via") for visit in visits]


@on_both_http_clients
def test_proxy_in_meta(web, crawl):
    proxy = proxy_site(web, credentials=CREDENTIALS)
    plain, secure = web.site("a.test", RULES), web.site("b.test", RULES, tls=True)
    allowed, private = urls_of([plain, secure], 3), [plain.url("/private"), secure.url("/private")]
    result = crawl(
        through(with_credentials(proxy, CREDENTIALS), allowed + private),
        ROBOTSTXT_OBEY=True,
        VISITSTATE_HOST_REST=0.2,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
    )
    assert result.fetched == allowed
    assert result.failed == dict.fromkeys(private, "ForbiddenByRobots")
    assert looked_up(result) == {proxy.name}
    assert {visit.method for visit in proxy.visits} == {"GET", "CONNECT"}
    for site in (plain, secure):
        assert paths(site.visits) == ["/robots.txt", "/0", "/1", "/2"]
        assert min(rests(site.visits)) >= 0.2
        assert not result.dials(site)
    assert not any("proxy-authorization" in visit.headers for visit in secure.visits)
    assert "secret" not in result.log


def test_proxy_in_the_environment(web, both):
    proxy = proxy_site(web, credentials=CREDENTIALS)
    secure, direct = web.site("b.test", RULES, tls=True), web.site("direct.test", RULES)
    links = [secure.url("/0"), secure.url("/private"), direct.url("/0"), "/moved", "/private"]
    plain = web.site("a.test", RULES | {"/": page(*links), "/moved": redirect(secure.url("/1"))})
    url = with_credentials(proxy, CREDENTIALS)
    environment = {"http_proxy": url, "https_proxy": url, "no_proxy": direct.name}
    _, ours = both(
        [plain.url()], environment=environment, ROBOTSTXT_OBEY=True, CONCURRENT_REQUESTS=1
    )
    assert ours.fetched == [plain.url(), direct.url("/0"), *secure.urls(2)]
    assert looked_up(ours) == {proxy.name, direct.name}
    assert not ours.dials(plain) + ours.dials(secure)
    assert set(routes(direct.visits)) == {None}


def test_targets_behind_one_proxy_keep_limits_of_their_own(web, crawl):
    proxy = proxy_site(web)
    sites, crowd = web.sites(3), gathering(6, slow(0.4))
    for site in sites:
        site.default = after_the_first(crowd)
    seeds = through(proxy.origin, urls_of(sites, 5))
    crawl(seeds, CONCURRENT_REQUESTS_PER_DOMAIN=2, VISITSTATE_IP_CONCURRENCY=2)
    assert [peak_overlap(site.visits) for site in sites] == [2, 2, 2]
    assert peak_overlap(proxy.visits) > 2


@pytest.mark.parametrize("by_address", [True, False])
def test_rotating_proxies_share_the_delay_of_the_target(web, crawl, by_address):
    proxies = [proxy_site(web, f"proxy{number}.test") for number in range(3)]
    site = web.site(routes=RULES)
    result = crawl(
        site.urls(5),
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_DELAY=0.2,
        VISITSTATE_DNS_TTL=0.1,
        VISITSTATE_IP_ENABLED=by_address,
        **rotating(*proxies),
    )
    assert result.fetched == site.urls(5)
    assert routes(site.visits) == [proxy.name for proxy in proxies] * 2
    assert_paced(site.visits, 0.2)
    # Until its first fetch, nothing says that the host is proxied.
    assert [lookup.name for lookup in result.lookups].count(site.name) == int(by_address)


@on_both_http_clients
def test_dead_proxy_in_a_rotation_costs_no_page(web, crawl):
    dead, live = proxy_site(web, "dead.test", up=False), proxy_site(web)
    sites = [web.site("a.test", RULES), web.site("b.test", RULES, tls=True)]
    result = crawl(
        urls_of(sites, 4),
        ROBOTSTXT_OBEY=True,
        RETRY_TIMES=30,
        VISITSTATE_MAX_RETRY_WAIT=0.05,
        VISITSTATE_FAILURES=short_waits(robots={"retries": 30}),
        **rotating(dead, live),
    )
    assert result.fetched == urls_of(sites, 4)
    assert result.stats["visitstate/failures/proxy"] >= 4
    assert not result.signals("visit_state_purged")


def test_failures_at_the_proxy_end_as_in_scrapy(web, both):
    live, dead = proxy_site(web), proxy_site(web, "dead.test", up=False)
    locked = proxy_site(web, "locked.test", credentials=CREDENTIALS)
    plain, secure = web.site("a.test"), web.site("b.test", tls=True)
    gone, gone_secure = web.site("c.test", up=False), web.site("d.test", tls=True, up=False)
    unreached = [web.site("e.test"), web.site("f.test", tls=True)]
    seeds = [
        *through(dead.origin, [site.url("/dead") for site in unreached]),
        *through(locked.origin, [site.url("/locked") for site in unreached]),
        *through(live.origin, urls_of([plain, secure, gone, gone_secure])),
    ]
    _, ours = both(seeds)
    assert ours.fetched == urls_of([plain, secure])
    assert len(ours.failed) == 6
    assert not ours.signals("visit_state_broken")


def test_dead_proxy_of_many_hosts_purges_nothing_and_ends_the_crawl(web, crawl):
    dead = proxy_site(web, up=False)
    sites = web.sites(12)
    result = crawl(
        through(dead.origin, urls_of(sites)),
        ROBOTSTXT_OBEY=True,
        VISITSTATE_FAILURES=short_waits(),
    )
    assert sorted(result.failed) == sorted(urls_of(sites))
    assert not result.signals("visit_state_purged")
    assert result.reason == "nothing_fetched"
    assert not any(result.dials(site) for site in sites)


@pytest.mark.parametrize("fault", ["dead", "locked"])
def test_bad_proxy_of_one_request_does_not_settle_the_rules_for_others(web, crawl, fault):
    bad = proxy_site(web, "bad.test", up=fault != "dead", credentials=CREDENTIALS)
    good = proxy_site(web)
    site = web.site(routes=RULES)
    seeds = [
        *through(bad.origin, [site.url("/unlucky")], priority=1),
        *through(good.origin, [*site.urls(2), site.url("/private")]),
    ]
    result = crawl(seeds, ROBOTSTXT_OBEY=True, VISITSTATE_FAILURES=short_waits())
    assert paths(site.visits) == ["/robots.txt", "/0", "/1"]
    assert result.failed.keys() == {site.url("/unlucky"), site.url("/private")}
    assert result.failed[site.url("/private")] == "ForbiddenByRobots"
