"""Keep-alive bursts, rotation, and seed lists that are read as they are needed."""

from itertools import count, groupby, pairwise

from scrapy_visitstate import get_frontier
from tests.steering.scripts import ONE_AT_A_TIME, note, rows
from tests.support.behaviours import page, robots, slow, when
from tests.support.runner import on_every_reactor
from tests.support.spiders import LinkSpider
from tests.support.traffic import peak_overlap, rests
from tests.support.web import urls_of


def runs(visits):
    return [(host, len(list(run))) for host, run in groupby(visit.host for visit in visits)]


@on_every_reactor
def test_burst_uses_one_connection_and_skips_the_rests(web, crawl):
    site = web.site(tls=True, routes={"/5": page("/found")})
    result = crawl(
        site.urls(6),
        ROBOTSTXT_OBEY=True,
        VISITSTATE_HOST_REST=600,
        VISITSTATE_IP_REST=600,
        VISITSTATE_IP_CONCURRENCY=1,
        VISITSTATE_KEEPALIVE_TIME=30,
        **ONE_AT_A_TIME,
    )
    assert (len(result.fetched), len(site.connections)) == (7, 1)


def test_hosts_of_one_address_take_turns_in_bursts_with_a_rest_between(web, crawl):
    sites = web.sites(2, address="127.2.0.1", default=slow(0.15))
    crawl(
        urls_of(sites, 6),
        VISITSTATE_IP_REST=0.4,
        VISITSTATE_IP_CONCURRENCY=1,
        VISITSTATE_KEEPALIVE_TIME=0.7,
        **ONE_AT_A_TIME,
    )
    assert 2 <= max(length for _, length in runs(web.visits)) <= 5
    changes = [pair for pair in pairwise(web.visits) if pair[0].host != pair[1].host]
    assert min(later.start - earlier.end for earlier, later in changes) >= 0.4


def test_no_burst_with_a_crawl_delay(web, crawl):
    asking = web.site("asking.test", {"/robots.txt": robots("Crawl-delay: 0.1")})
    crawl(
        asking.urls(3),
        ROBOTSTXT_OBEY=True,
        VISITSTATE_HOST_REST=0.3,
        VISITSTATE_KEEPALIVE_TIME=30,
        **ONE_AT_A_TIME,
    )
    assert min(rests(asking.visits)) >= 0.3


@on_every_reactor
def test_no_burst_on_a_server_that_closes_its_connections(web, crawl):
    site = web.site(keep_alive=False)
    crawl(site.urls(3), VISITSTATE_HOST_REST=0.2, VISITSTATE_KEEPALIVE_TIME=30, **ONE_AT_A_TIME)
    assert min(rests(site.visits)) >= 0.2


class EagerSpider(LinkSpider):
    """Queues all its seeds before the first is fetched."""

    async def start(self):
        for url in self.seeds[1:]:
            self.crawler.engine.crawl(self.request(url))
        yield self.request(self.seeds[0])


def test_hosts_rotate_after_their_shares(web, crawl, store):
    sites = web.sites(3)
    settings = {"VISITSTATE_MAX_ACTIVE_HOSTS": 1, "VISITSTATE_ACTIVE_SHARE": 3}
    crawl(urls_of(sites, 7), spider=EagerSpider, **settings, **store)
    turns = runs(web.visits)
    assert [length for _, length in turns] == [3] * 6 + [1] * 3
    assert [host for host, _ in turns] == [host for host, _ in turns[:3]] * 3


def test_no_more_hosts_are_active_than_the_limit(web, crawl, store):
    sites = web.sites(6, default=when(lambda: len(web.visits) > 1, slow(0.05)))
    settings = {"VISITSTATE_MAX_ACTIVE_HOSTS": 2, "ROBOTSTXT_OBEY": True}
    result = crawl(urls_of(sites, 3), **settings, **ONE_AT_A_TIME, **store)
    assert len(result.fetched) == 18
    assert peak_overlap([visit for visit in web.visits if visit.path != "/robots.txt"]) == 2


class LazySpider(LinkSpider):
    frozen = ()

    async def start(self):
        frontier, most = get_frontier(self.crawler), 0
        for host in self.frozen:
            await frontier.freeze(host)
        for url in self.seeds or (f"{self.origin}/{number}" for number in count()):
            await frontier.wait_for_room(5)
            most = max(most, await frontier.count())
            note(most=most)
            yield self.request(url)


@on_every_reactor
def test_endless_start_is_read_as_needed_and_lets_the_crawl_close(web, crawl):
    site = web.site(default=slow(0.03))
    options = {"spider": LazySpider, "arguments": {"origin": site.origin}}
    result = crawl(**options, CLOSESPIDER_PAGECOUNT=20, **ONE_AT_A_TIME)
    assert result.reason == "closespider_pagecount"
    assert 4 <= rows(result)["most"] < 15


@on_every_reactor
def test_ctrl_c_ends_a_start_that_waits_for_room(web, crawl):
    site = web.site()
    running = crawl.start(site.urls(50), spider=LazySpider, DOWNLOAD_DELAY=600)
    running.wait_until(lambda: running.fetched and rows(running).get("most") == 4)
    assert running.stop().stats["scheduler/enqueued"] <= 7
    assert not running.logged(level="ERROR")


class PatientSpider(LinkSpider):
    async def parse(self, response):
        note(waiting=True)
        await get_frontier(self.crawler).wait_for_room(1)
        yield {"url": response.url}


def test_callback_that_waits_for_room_does_not_hold_up_a_stop(web, crawl):
    site = web.site()
    running = crawl.start(site.urls(3), spider=PatientSpider, DOWNLOAD_DELAY=600)
    running.wait_until(lambda: rows(running))
    assert running.stop().fetched == site.urls(1)


def test_frozen_requests_leave_room_for_a_full_queue(web, crawl, store):
    frozen = web.site("frozen.test")
    site = web.site(default=slow(0.1))
    options = {"spider": LazySpider, "arguments": {"frozen": [frozen.name]}}
    result = crawl(frozen.urls(10) + site.urls(12), **options, **ONE_AT_A_TIME, **store)
    assert result.fetched == sorted(site.urls(12))
    assert rows(result)["most"] == 10 + 4
