"""Limits hold across the workers, whatever befalls them."""

import signal
from time import monotonic

import pytest

from tests.engine.test_pace import at_most
from tests.shared.cluster import (
    SHORT_CLAIM,
    grouped,
    page_urls,
    pause,
    peak,
    plant_web,
    shares,
    start_together,
    worker_of,
)
from tests.support.behaviours import hang, page, robots, sequence, slow, status, when
from tests.support.dns import NameTable
from tests.support.settings import HOUR
from tests.support.traffic import assert_paced, paths, peak_overlap, rests
from tests.support.web import urls_of

HOST_REST, ADDRESS_REST = 0.3, 0.1
POLITE = {
    "ROBOTSTXT_OBEY": True,
    "CONCURRENT_REQUESTS": 50,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    "VISITSTATE_HOST_REST": HOST_REST,
    "VISITSTATE_IP_CONCURRENCY": 1,
    "VISITSTATE_IP_REST": ADDRESS_REST,
}


def assert_polite(visits):
    assert peak(visits, "host", HOST_REST) == 1
    assert peak(visits, "address", ADDRESS_REST) == 1


def test_three_workers_fetch_each_page_once(web, cluster, tmp_path):
    sites, urls = plant_web(web, hosts=200, addresses=20, pages=4)
    start_together(cluster, tmp_path, [site.url("/0") for site in sites[::10]], 3, **POLITE)
    cluster.wait()
    assert page_urls(web.visits) == cluster.fetched == urls
    assert paths(web.visits).count("/robots.txt") == 200
    assert_polite(web.visits)
    assert min(shares(web.visits)[number] for number in range(3)) > 100


@pytest.mark.slow
def test_no_fault_breaks_a_limit_or_loses_a_page(web, fragile_cluster, tmp_path):
    cluster = fragile_cluster
    sites, urls = plant_web(web, hosts=200, addresses=20, pages=12)
    seeds = [site.url("/0") for site in sites[::10]]
    options = {**POLITE, "VISITSTATE_CLAIM_TIME": SHORT_CLAIM}
    killed, stopped, steady = start_together(cluster, tmp_path, seeds, 3, **options)

    def wait_for_pages(count, number):
        target = shares(web.visits)[number] + count
        steady.wait_until(lambda: shares(web.visits)[number] >= target)

    wait_for_pages(60, 0)
    killed.kill()
    wait_for_pages(60, 1)
    stop_between_requests(web, sites, stopped)
    steady.wait_until(lambda: cluster.one("SELECT count(*) FROM workers") == 1)
    wait_for_pages(60, 2)
    stopped.send_signal(signal.SIGCONT)
    cluster.add(seeds, **options)
    wait_for_pages(20, 3)
    cluster.server.crash()
    pause(steady, 1)
    cluster.server.start()
    before_the_restart = len(web.visits)
    cluster.wait()

    assert sorted(set(cluster.fetched)) == urls
    assert not cluster.failed
    assert_polite(web.visits)
    assert len(page_urls(web.visits)) < len(urls) + 200
    assert stopped.stats["visitstate/claims_lost"] >= 1
    assert steady.stats["visitstate/database_outages"] >= 1
    assert set(shares(web.visits[before_the_restart:])) == {1, 2, 3}


def stop_between_requests(web, sites, worker, number=1):
    """Stop it with downloads under way, but with none that it has begun and not yet sent.

    No check can come between a worker's last look at its clock and its write to a socket.
    """
    held, routes = [], [(site, dict(site.routes)) for site in sites]

    def holding(behaviour):
        def hold(exchange):
            if worker_of(exchange.visit) != number:
                return behaviour
            held.append(monotonic())
            return when(lambda: not routes, behaviour)

        return hold

    for site, own in routes:
        site.routes.update({path: holding(behaviour) for path, behaviour in own.items()})
    worker.wait_until(lambda: held and monotonic() > held[-1] + 2 * HOST_REST)
    worker.send_signal(signal.SIGSTOP)
    for site, own in routes:
        site.routes.update(own)
    routes.clear()


def test_a_worker_that_cannot_renew_stops_its_downloads(web, fragile_cluster):
    cluster = fragile_cluster
    stuck = web.site("stuck.test", {"/": sequence(hang(), page())})
    busy = web.site("busy.test")
    seeds = [stuck.url(), *busy.urls(40)]
    [worker] = cluster.start(
        seeds,
        VISITSTATE_CLAIM_TIME=SHORT_CLAIM,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        DOWNLOAD_DELAY=0.1,
        DOWNLOAD_TIMEOUT=HOUR,
    )
    worker.wait_until(lambda: stuck.visits and len(busy.visits) > 3)
    cluster.server.crash()
    worker.wait_until(lambda: worker.logged("The database is out of reach", level="WARNING"))
    before = len(busy.visits)
    worker.wait_until(lambda: stuck.visits[0].end)
    pause(worker, 1)
    assert len(busy.visits) <= before + 1  # One may have been on its way.
    cluster.server.start()
    cluster.wait()
    assert worker.fetched == sorted(seeds)
    assert paths(stuck.visits) == ["/", "/"]
    assert not worker.failed


def test_workers_with_different_dns_answers_agree(web, cluster, tmp_path):
    """To the second worker, each host seems to have an address of its own."""
    sites = web.sites(6, address="127.2.0.1", default=slow(0.05))
    seeds = urls_of(sites, 8)
    first = cluster.add(seeds, **POLITE)
    first.wait_until(lambda: all(site.page_visits for site in sites))
    web.dns = NameTable(tmp_path / "other dns")
    for number, site in enumerate(sites):
        web.site(site.name, address=f"127.2.1.{number + 1}", port=site.port, default=slow(0.05))
    first.stop()
    cluster(seeds, **POLITE)
    assert page_urls(web.visits) == sorted(seeds)
    assert len({visit.address for visit in web.visits}) == 7
    assert peak_overlap(web.visits, ADDRESS_REST) == 1


def test_deadlines_move_with_the_claim(web, cluster):
    throttled = web.site("throttled.test", {"/": sequence(status(429, retry_after=5), page())})
    slow_site = web.site("slow.test", {"/robots.txt": robots("Crawl-delay: 2")})
    seeds = [throttled.url(), *slow_site.urls(2)]
    first = cluster.add(seeds, ROBOTSTXT_OBEY=True)
    first.wait_until(lambda: throttled.page_visits and slow_site.page_visits)
    second = cluster.add(seeds, ROBOTSTXT_OBEY=True)
    first.stop()
    assert second.wait().reason == "finished"
    assert cluster.fetched == sorted(seeds)
    assert [worker_of(visit) for visit in throttled.page_visits] == [0, 1]
    assert rests(throttled.page_visits)[0] >= 5
    assert paths(slow_site.visits).count("/robots.txt") == 1
    assert min(rests(slow_site.visits)) >= 2


@pytest.mark.slow
def test_work_is_rebalanced_as_workers_come_and_go(web, cluster):
    sites = web.sites(8)
    seeds = [url for site in sites for url in site.urls(60)]
    options = {"DOWNLOAD_DELAY": 0.2, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}

    def hosts_of(number, since):
        return {visit.host for visit in web.visits[since:] if worker_of(visit) == number}

    first = cluster.add(seeds, **options)
    first.wait_until(lambda: len(hosts_of(0, 0)) == 8)
    second = cluster.add(seeds, **options)
    first.wait_until(lambda: len(hosts_of(1, 0)) == 4)
    first.stop()
    left_at = len(web.visits)
    second.wait()
    assert len(hosts_of(1, left_at)) == 8
    assert page_urls(web.visits) == sorted(seeds)
    assert first.stats["visitstate/handovers"] == 4
    for visits in grouped(web.visits, "host").values():
        assert_paced(visits, 0.2)


def test_the_next_worker_keeps_the_learned_pace_and_the_ordered_limits(web, cluster, command):
    limited, ordered = web.site("a.test", default=at_most(4)), web.site("b.test")
    first = cluster.add([*limited.urls(100), *ordered.urls(3000)], DOWNLOAD_DELAY=0.05)
    first.wait_until(lambda: len(limited.visits) > 15)
    command("limit", ordered.name, "--delay", 0.3)
    first.stop()
    limited.default = ordered.default
    before = {site: len(site.visits) for site in (limited, ordered)}
    second = cluster.add()
    second.wait_until(lambda: all(len(site.visits) > count + 6 for site, count in before.items()))
    second.stop()
    for site, count in before.items():
        assert_paced(site.visits[count:][:6], 0.15)
