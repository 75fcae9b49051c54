"""Telling a ban from forbidden pages, and going on after one."""

import gzip
from collections import Counter
from time import monotonic

import pytest

from scrapy_visitstate import get_frontier
from tests.support.behaviours import drop, failing, page, redirect, respond, status
from tests.support.runner import on_every_reactor
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths

QUICK = {"VISITSTATE_FAILURES": short_waits(0.2), "CONCURRENT_REQUESTS_PER_DOMAIN": 4}
CAPTCHA = respond(gzip.compress(b"Solve this captcha"), headers={"Content-Encoding": "gzip"})


def bans(refusal, *, after=10, seconds=2.0):
    count, until = 0, 0.0

    def behaviour(exchange):
        nonlocal count, until
        count += 1
        if count == after + 1:
            until = monotonic() + seconds
        return refusal if monotonic() < until else page()

    return behaviour


def is_captcha(response):
    return b"captcha" in response.body + response.headers.get("Location", b"")


def fails(response):
    raise KeyError("a mistake")


class Watchful(LinkSpider):
    def parse(self, response):
        if not (is_captcha(response) and get_frontier(self.crawler).refused(response)):
            yield from super().parse(response)


def assert_rode_out(result, site, count):
    assert (result.fetched, result.failed) == (sorted(site.urls(count)), {})
    assert len(result.logged(site.origin, "banned", level="WARNING")) == 1
    assert len(site.visits) < count + 30
    assert "a ban" in result.stats[f"visitstate/learned_pace/{site.name}"]


@pytest.mark.parametrize(
    "refusal",
    [status(403), status(430), drop(), respond(status=403, headers={"cf-mitigated": "challenge"})],
    ids=["403", "430", "dropped", "challenge"],
)
def test_a_ban_costs_no_page(web, crawl, refusal):
    site = web.site(default=bans(refusal, seconds=3))
    assert_rode_out(crawl(site.urls(25), **QUICK), site, 25)


@on_every_reactor
def test_a_ban_on_the_last_page(web, crawl):
    site = web.site(default=bans(status(403), after=3))
    assert_rode_out(crawl(site.urls(4), **QUICK), site, 4)


@pytest.mark.parametrize("refusal", [CAPTCHA, redirect("/captcha")], ids=["page", "redirect"])
def test_a_function_declares_a_refusal(web, crawl, refusal):
    site = web.site(default=bans(refusal))
    result = crawl(site.urls(25), VISITSTATE_IS_REFUSAL=f"{__name__}.is_captcha", **QUICK)
    assert_rode_out(result, site, 25)
    assert {item["status"] for item in result.items} == {200}
    assert "/captcha" not in paths(site.visits)


def test_a_callback_declares_a_refusal(web, job):
    site = web.site(default=bans(CAPTCHA))
    assert_rode_out(job(site.urls(25), spider=Watchful, **QUICK), site, 25)


def test_a_page_that_is_always_declared_a_refusal_reaches_the_spider(web, crawl):
    site = web.site(routes={"/3": CAPTCHA})
    result = crawl(site.urls(10), spider=Watchful, DOWNLOAD_DELAY=0.3, **QUICK)
    assert result.fetched == sorted(site.urls(10))
    assert len(site.visits_to("/3")) <= 4


def test_a_function_that_fails_costs_no_page(web, crawl):
    site = web.site()
    result = crawl(site.urls(2), VISITSTATE_IS_REFUSAL=fails, check=False)
    assert result.fetched == site.urls(2)
    assert result.logged("VISITSTATE_IS_REFUSAL failed", level="ERROR")


def test_forbidden_pages_reach_the_spider(web, crawl):
    site = web.site(routes={f"/{number}": status(403) for number in range(20, 70)})
    result = crawl(site.urls(100), HTTPERROR_ALLOW_ALL=True, CONCURRENT_REQUESTS_PER_DOMAIN=4)
    assert Counter(item["status"] for item in result.items) == {200: 50, 403: 50}
    assert len(site.visits) <= 115
    assert "visitstate/bans" not in result.stats


def test_a_forbidden_last_page_reaches_the_spider(web, crawl):
    site = web.site(routes={"/3": status(403)})
    result = crawl(site.urls(4), CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert (result.failed, len(site.visits)) == ({site.url("/3"): "HttpError"}, 5)


def test_another_account_that_is_refused_is_no_ban(web, crawl):
    site = web.site(default=lambda e: status(403) if "authorization" in e.visit.headers else page())
    wrong = [seed(url, headers={"Authorization": "old"}) for url in site.urls(20)[5:]]
    result = crawl([*site.urls(5), *wrong], CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert (len(result.fetched), set(result.failed.values())) == (5, {"HttpError"})


def test_a_refusal_in_the_http_cache_is_no_ban(web, crawl, tmp_path):
    site = web.site(default=failing(1, CAPTCHA))
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    crawl([site.url()], **cache)
    result = crawl([site.url()], VISITSTATE_IS_REFUSAL=is_captcha, **cache)
    assert (result.fetched, len(site.visits)) == ([site.url()], 2)
    assert "visitstate/bans" not in result.stats


def test_a_site_that_never_let_us_in_is_not_a_ban(web, crawl):
    site = web.site(default=status(403))
    assert crawl(site.urls(8)).failed == dict.fromkeys(site.urls(8), "HttpError")
    assert len(site.visits) == 8


def test_detection_can_be_turned_off(web, crawl):
    site = web.site(default=bans(status(403), seconds=999))
    result = crawl(site.urls(20), VISITSTATE_DETECT_BANS=False)
    assert (len(result.fetched), len(result.failed), len(site.visits)) == (10, 10, 20)


def test_a_ban_that_never_ends_stops_the_site_and_the_next_run_has_its_pages(web, job):
    site = web.site(default=bans(status(403), seconds=999))
    first = job(site.urls(20), VISITSTATE_PATIENCE=2, **QUICK)
    assert (first.reason, set(first.failed.values())) == ("hosts_purged", {"HostPurged"})
    site.default = page()
    job(**QUICK)
    assert job.delivered == sorted(site.urls(20))


def test_a_crawl_that_is_stopped_in_a_ban_loses_no_page(web, job, command):
    site = web.site(default=bans(status(403), seconds=999))
    running = job.start(site.urls(20), **QUICK)
    running.wait_until(lambda: running.logged("seems to have banned"))
    assert running.stop().failed == {}
    assert "banned" in command("hosts")
    site.default = page()
    job(**QUICK)
    assert job.delivered == sorted(site.urls(20))
