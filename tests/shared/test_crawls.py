"""Workers behave as one crawl."""

import signal
import time
from time import monotonic

import psycopg
import pytest
from scrapy import signals
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_visitstate import get_frontier
from scrapy_visitstate.engine.loop import sleep
from scrapy_visitstate.stores.postgres.store import MAX_WAITING
from tests.disk.test_full_disk import LosingDisk
from tests.shared.cluster import page_urls, pause, plant_web, shares, start_together
from tests.steering.scripts import note, rows, scripted
from tests.steering.test_pacing import LazySpider
from tests.support.behaviours import page, respond, robots, slow, status, when
from tests.support.runner import on_every_reactor
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import assert_paced, paths
from tests.support.web import urls_of


class Rules(CrawlSpider):
    name = "rules"
    rules = (Rule(LinkExtractor(), callback="parse_page", follow=True),)

    def __init__(self, seeds):
        super().__init__(start_urls=seeds)

    def parse_page(self, response):
        yield {"url": response.url}


class OrdersAtOpening(LinkSpider):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.opened, signals.spider_opened)
        return spider

    async def opened(self):
        frontier = get_frontier(self.crawler)
        await frontier.set_delay(self.own, 0.1)
        (self.folder / self.own).touch()
        while not (self.folder / self.other).exists():
            await sleep(0.02)
        await frontier.set_delay(self.other, 0.1)


class Flood(LinkSpider):
    async def start(self):
        while not self.gate.exists():
            await sleep(0.02)
        for number in range(2 * MAX_WAITING):
            if number % 100 == 0:
                note(yielded=number)
            yield self.request(self.seeds[0] + str(number))


@on_every_reactor
def test_workers_that_start_together_fetch_their_seeds_once(web, cluster):
    sites, urls = plant_web(web, hosts=6, addresses=3, pages=5)
    start = web.site("start.test", {"/": page(*(site.url("/0") for site in sites))})
    cluster([start.url()], 3, spider=Rules)
    cluster.wait()
    assert page_urls(web.visits) == sorted([*urls, start.url()])
    assert cluster.fetched == urls


def test_no_worker_finishes_while_another_may_find_more(web, cluster, tmp_path):
    sites, released = web.sites(6, default=slow(0.1)), []
    links = urls_of(sites, 6)
    first = web.site("first.test", {"/": when(lambda: released, page(*links))})
    workers = start_together(cluster, tmp_path, [first.url()], 2, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    workers[0].wait_until(lambda: first.visits)
    pause(workers[0], 2)
    assert [worker.exit_code for worker in workers] == [None, None]
    released.append(True)
    cluster.wait()
    assert cluster.fetched == sorted([first.url(), *links])
    assert set(shares(web.visits[1:])) == {0, 1}


def test_a_worker_outlasts_the_claims_of_a_dead_one(web, cluster):
    site = web.site(default=slow(0.2))
    options = {"VISITSTATE_CLAIM_TIME": 2, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    dead = cluster.add(site.urls(5), **options)
    dead.wait_until(lambda: site.visits)
    dead.kill()
    cluster(**options)
    assert sorted(set(cluster.fetched)) == site.urls(5)


def test_request_dropped_is_sent_once_for_each_duplicate(web, cluster):
    site = web.site(routes={"/": page("/new", "/new", "/old")})
    cluster([site.url("/old")])
    [worker] = cluster([site.url()])
    assert paths(site.visits) == ["/old", "/", "/new"]
    dropped = sorted(each.request for each in worker.signals("request_dropped"))
    assert dropped == [site.url("/new"), site.url("/old")]
    assert worker.stats["dupefilter/filtered"] == 2


def test_frozen_requests_leave_room_for_the_rest_of_start(web, cluster):
    frozen, site = web.sites(2)
    seeds = frozen.urls(10) + site.urls(8)
    cluster(seeds, 2, spider=LazySpider, arguments={"frozen": [frozen.name]})
    assert cluster.fetched == page_urls(web.visits) == site.urls(8)


def test_workers_may_give_each_other_orders_as_they_open(web, cluster, tmp_path):
    sites = web.sites(2)
    for own, other in (sites, sites[::-1]):
        arguments = {"own": own.name, "other": other.name, "folder": tmp_path}
        cluster.add(urls_of(sites, 2), spider=OrdersAtOpening, arguments=arguments)
    cluster.wait()
    assert cluster.fetched == sorted(urls_of(sites, 2))


def test_a_closing_worker_keeps_only_the_hosts_that_it_waits_for(web, cluster):
    site = web.site()
    stuck = web.site("stuck.test", {"/": when(lambda: len(site.visits) == 30)})
    options = {"DOWNLOAD_DELAY": 0.2, "DOWNLOAD_TIMEOUT": 60, "RETRY_TIMES": 0}
    first = cluster.add([stuck.url(), *site.urls(30)], **options)
    first.wait_until(lambda: stuck.visits and site.visits)
    first.send_signal(signal.SIGINT)
    claimed = "SELECT array_agg(name) FROM hosts WHERE worker <> 0"
    first.wait_until(lambda: cluster.one(claimed) == [stuck.name])
    second = cluster.add(**options)
    assert first.wait().reason == "shutdown"
    second.wait()
    assert cluster.fetched == sorted([stuck.url(), *site.urls(30)])
    assert_paced(site.visits, 0.2)


def test_a_late_worker_revisits_only_what_was_due_when_the_run_began(web, cluster):
    released = []
    site, stuck = web.site(), web.site("stuck.test", {"/": when(lambda: released)})
    seeds = [stuck.url(), seed(site.url(), meta={"visitstate_revisit": 0.2})]
    first = cluster.add(seeds, VISITSTATE_REVISIT_MIN=0.2)
    first.wait_until(lambda: first.fetched)
    pause(first, 1)
    cluster.add(seeds, VISITSTATE_REVISIT_MIN=0.2)
    first.wait_until(lambda: cluster.has_members(2))
    pause(first, 2)
    released.append(True)
    cluster.wait()
    assert len(site.visits) == 1
    cluster(VISITSTATE_REVISIT_MIN=0.2)
    assert len(site.visits) == 2


@pytest.mark.slow
def test_start_is_held_back_while_the_database_lags(web, cluster, tmp_path):
    site, gate = web.site(), tmp_path / "gate"
    worker = cluster.add([site.url()], spider=Flood, arguments={"gate": gate}, DOWNLOAD_DELAY=500)
    worker.wait_until(lambda: cluster.has_members(1))
    with psycopg.connect(cluster.server.url) as db:
        db.execute(f"LOCK {cluster.location.schema}.seen")
        gate.touch()
        worker.wait_until(lambda: rows(worker))
        still_since, count = monotonic(), None
        while monotonic() < still_since + 1:
            time.sleep(0.1)
            if count != (count := rows(worker)["yielded"]):
                still_since = monotonic()
        assert count < 1.5 * MAX_WAITING
    worker.wait_until(lambda: cluster.one("SELECT count(*) FROM seen") == 2 * MAX_WAITING)


@pytest.mark.slow
def test_a_domain_has_one_budget_across_the_workers(web, cluster, tmp_path):
    sites = [web.site(f"w{number}.shop.test", default=slow(0.1)) for number in range(6)]
    options = {"VISITSTATE_MAX_PAGES_PER_DOMAIN": 40, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    start_together(cluster, tmp_path, urls_of(sites, 10), 2, **options)
    cluster.wait()
    assert len(web.visits) == len(cluster.fetched) == 40
    assert list(cluster.failed.values()) == ["BudgetExhausted"] * 20
    assert set(shares(web.visits)) == {0, 1}


def test_one_worker_s_backoff_and_robots_rules_hold_for_the_next(web, cluster):
    dead = web.site("dead.test", up=False)
    strict = web.site("strict.test", {"/robots.txt": robots("Disallow: /private")})
    options = {"ROBOTSTXT_OBEY": True, "VISITSTATE_FAILURES": short_waits(0.01)}
    cluster([dead.url(), strict.url()], **options)
    [second] = cluster([dead.url("/2"), strict.url("/2"), strict.url("/private")], **options)
    assert second.failed == {
        dead.url(): "HostPurged",
        dead.url("/2"): "HostPurged",
        strict.url("/private"): "ForbiddenByRobots",
    }
    assert len(second.dials(dead)) == 1
    assert paths(strict.visits) == ["/robots.txt", "/", "/2"]


def test_a_page_recurs_once_in_each_interval_whichever_worker_has_it(web, cluster, tmp_path):
    def validating(exchange):
        is_known = "if-none-match" in exchange.visit.headers
        return status(304) if is_known else respond("text", headers={"ETag": '"1"'})

    sites = web.sites(4, default=validating)
    seeds = [seed(site.url(), meta={"visitstate_revisit": 1}) for site in sites]
    options = {f"VISITSTATE_REVISIT_{name}": 1 for name in ("MIN", "MAX", "FOREVER")}
    first, second = start_together(cluster, tmp_path, seeds, 2, **options)
    first.wait_until(lambda: all(len(site.visits) >= 2 for site in sites))
    first.stop()
    counts = [len(site.visits) for site in sites]
    second.wait_until(lambda: all(len(s.visits) > n for s, n in zip(sites, counts, strict=True)))
    second.stop()
    for site in sites:
        assert [visit.status for visit in site.visits] == [200] + [304] * (len(site.visits) - 1)
        assert_paced(site.visits, 0.9)


async def freeze_and_ask(spider, frontier):
    [frozen] = await frontier.freeze(spider.site.name)
    await sleep(1)
    note(state=frozen.state, at=monotonic(), why=await frontier.why(spider.site.origin + "/0"))
    await sleep(1)
    note(until=monotonic())
    await frontier.unfreeze(spider.site.name)


def test_an_order_reaches_the_worker_that_has_the_host(web, cluster):
    site = web.site()
    owner = cluster.add(site.urls(2000), DOWNLOAD_DELAY=0.1)
    owner.wait_until(lambda: site.visits)
    other = cluster.add(**scripted(freeze_and_ask, site=site))
    other.wait_until(lambda: "until" in rows(other))
    seen = rows(other)
    other.wait_until(lambda: site.visits[-1].start > seen["until"])
    assert not [visit for visit in site.visits if seen["at"] < visit.start < seen["until"]]
    assert (seen["state"], seen["why"]["status"]) == ("frozen", "fetched")


@pytest.mark.slow
def test_no_page_is_done_before_its_archive_is_on_the_disk(web, cluster, tmp_path):
    site = web.site()
    options = {"VISITSTATE_WARC": str(tmp_path / "warc"), "VISITSTATE_CLAIM_TIME": 2}
    first = cluster.add(site.urls(1), EXTENSIONS={LosingDisk: 0}, **options).wait(check=False)
    assert first.logged("Input/output error", level="ERROR")
    cluster(site.urls(1), **options)
    assert len(site.visits) == 2
