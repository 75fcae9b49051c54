"""Idle connections are bounded over all hosts."""

import resource

from tests.support.behaviours import page
from tests.support.runner import on_both_http_clients
from tests.support.spiders import LinkSpider


class FrugalSpider(LinkSpider):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))


@on_both_http_clients
def test_broad_crawl_has_more_hosts_than_file_descriptors(web, crawl):
    site = web.site()
    names = [f"host{number}.test" for number in range(200)]
    for name in names:
        web.dns.set(name, site.address)
    result = crawl([site.url(name=name) for name in names], spider=FrugalSpider, CONCURRENT_ITEMS=2)
    assert len(result.fetched) == len(site.visits) == 200
    assert result.stats_under("visitstate/failures/") == {}


@on_both_http_clients
def test_connection_is_reused_unless_none_may_be_kept(web, crawl):
    kept, closed = web.sites(2, {"/": page("/1"), "/1": page("/2")})
    crawl([kept.url()], VISITSTATE_MAX_IDLE_CONNECTIONS=1)
    crawl([closed.url()], VISITSTATE_MAX_IDLE_CONNECTIONS=0)
    assert (len(kept.connections), len(closed.connections)) == (1, 3)
