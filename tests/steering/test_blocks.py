"""Blocked names and addresses. Crawls use loopback addresses; the rest are only compared."""

import pytest
from scrapy.settings import Settings

from scrapy_visitstate.engine.config.policy import Bounds
from scrapy_visitstate.engine.config.settings import Config
from tests.steering.scripts import note, rows, scripted, until_status
from tests.support.behaviours import doing, redirect
from tests.support.runner import on_both_http_clients
from tests.support.settings import HOUR, short_waits
from tests.support.spiders import seed
from tests.support.traffic import paths

BLOCKS = {
    "name": {"VISITSTATE_BLOCKED_HOSTS": "other.test, *.BAD.test"},
    "range": {"VISITSTATE_BLOCKED_IPS": "127.9.0.0/16"},
}


async def download(spider, frontier):
    note(media=await spider.download(spider.url))


@on_both_http_clients
@pytest.mark.parametrize("block", BLOCKS)
def test_no_way_leads_to_a_blocked_host(web, crawl, block):
    bad = [web.site(f"n{number}.bad.test", address="127.9.0.1") for number in range(5)]
    good = web.site("bad.test", {"/away": redirect(bad[1].url())})
    lure = web.site("lure.test", {"/robots.txt": redirect(bad[2].url("/robots.txt"))})
    bypass = seed(bad[3].url(), meta={"visitstate_bypass": True, "dont_obey_robotstxt": True})
    result = crawl(
        [*bad[0].urls(3), good.url("/away"), lure.url(), bypass],
        **scripted(download, url=bad[4].url()),
        ROBOTSTXT_OBEY=True,
        VISITSTATE_FAILURES=short_waits(0.01),
        **BLOCKS[block],
    )
    assert [site.connections for site in bad] == [[]] * 5
    assert paths(good.visits) == ["/robots.txt", "/away"]
    assert result.failed == {
        **dict.fromkeys([*bad[0].urls(3), bad[1].url(), bad[3].url()], "HostBlocked"),
        lure.url(): "RobotsUnreachable",
    }
    assert rows(result) == {"media": "HostBlocked"}
    assert all("VISITSTATE_BLOCKED_" in errback.reason for errback in result.errbacks)
    assert len(result.logged("is unreachable", level="WARNING")) == 1
    assert {signal.origin for signal in result.signals("visit_state_broken")} == {lure.origin}


@on_both_http_clients
def test_private_blocks_loopback_however_it_is_written(web, crawl):
    site = web.site(address="127.0.0.1")
    web.dns.set("2130706433", site.address)
    names = ["a.test", "A.test.", "127.0.0.1", "2130706433", "::1", "::ffff:127.0.0.1"]
    seeds = [site.url(f"/{number}", name=name) for number, name in enumerate(names)]
    result = crawl(seeds, VISITSTATE_BLOCKED_IPS=["private"], DOWNLOAD_DELAY=600)
    assert list(result.failed.values()) == ["HostBlocked"] * len(names)
    assert not web.connections


@pytest.mark.parametrize("reactor", ["none"])
def test_one_blocked_address_among_several_is_enough(web, crawl):
    site = web.site()
    web.dns.set(site.name, site.address, "127.9.0.1")
    assert crawl([site.url()], **BLOCKS["range"]).failed == {site.url(): "HostBlocked"}


async def one_after_the_other(spider, frontier):
    (first, first_meta), (second, second_meta) = spider.steps
    spider.queue(first, meta=first_meta)
    await until_status(frontier, first, "fetched")
    spider.queue(second, meta=second_meta)


@pytest.mark.parametrize("meta", [{}, {"visitstate_bypass": True}])
def test_name_that_moves_into_a_blocked_range_is_caught_by_the_next_look_up(web, crawl, meta):
    site = web.site(default=doing(lambda: web.dns.set("a.test", "127.9.0.1")))
    steps = [(url, meta) for url in site.urls(2)]
    script = scripted(one_after_the_other, steps=steps)
    result = crawl(**script, VISITSTATE_DNS_TTL=0.001, **BLOCKS["range"])
    assert result.failed == {site.url("/1"): "HostBlocked"}


def test_host_that_was_reached_through_a_proxy_is_checked_when_it_is_not(web, crawl):
    bad, proxy = web.site("bad.test", address="127.9.0.1"), web.site("proxy.test")
    steps = [(bad.url("/0"), {"proxy": proxy.origin}), (bad.url("/1"), {})]
    result = crawl(**scripted(one_after_the_other, steps=steps), **BLOCKS["range"])
    assert (len(proxy.visits), bad.connections) == (1, [])
    assert result.failed == {bad.url("/1"): "HostBlocked"}


@pytest.mark.parametrize("block", BLOCKS)
def test_block_that_is_added_to_a_job_stops_what_is_queued(web, crawl, job, block):
    site = web.site("www.bad.test", address="127.9.0.1")
    crawl(site.urls(4), DOWNLOAD_DELAY=HOUR, CLOSESPIDER_PAGECOUNT=1, **job)
    result = crawl(site.urls(4), **BLOCKS[block], **job)
    assert len(site.visits) == 1
    assert result.failed == dict.fromkeys(site.urls(4)[1:], "HostBlocked")


def test_the_ranges_of_private():
    ban = Bounds(Config.read(Settings({"VISITSTATE_BLOCKED_IPS": "private"}))).address_block
    inside = "0.0.0.0 127.255.0.1 10.1.2.3 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1"
    inside += " 169.254.1.1 :: ::1 fd00::1 fe80::1 fe80::1%lo ::ffff:10.0.0.1"
    outside = "11.0.0.0 172.15.255.255 172.32.0.0 192.0.2.1 2001:db8::1 ::ffff:192.0.2.1"
    assert [address for address in f"{inside} {outside}".split() if ban(address)] == inside.split()
