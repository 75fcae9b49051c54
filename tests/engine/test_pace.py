"""Learned paces and quotas in real crawls. The frontier's tests have the arithmetic."""

import math
from time import monotonic

import pytest

from tests.support.behaviours import page, respond, status
from tests.support.traffic import assert_paced

FAST = {"DOWNLOAD_DELAY": 0, "CONCURRENT_REQUESTS_PER_DOMAIN": 4}


def at_most(rate):
    """A behaviour like nginx's limit_req, with no burst."""
    last = -math.inf

    def behaviour(exchange):
        nonlocal last
        if monotonic() < last + 1 / rate:
            return status(429)
        last = monotonic()
        return page()

    return behaviour


def refusals(visits):
    return sum(visit.status != 200 for visit in visits)


@pytest.mark.slow
@pytest.mark.parametrize(("code", "burst"), [(429, ""), (503, "burst=5 nodelay")])
def test_the_limit_of_an_nginx_is_found(nginx, crawl, code, burst):
    zone = "limit_req_zone $server_port zone=all:1m rate=10r/s;"
    with nginx(http=zone, server=f"limit_req zone=all {burst}; limit_req_status {code};") as server:
        urls = [f"http://127.0.0.1:{server.port}{path}" for path in server.plant(100)]
        result = crawl(urls, **FAST)
        assert refusals(server.visits) <= 20
    assert result.fetched == sorted(urls)
    assert result.stats[f"visitstate/slowed/HTTP {code}"] == 1
    assert f"HTTP {code}" in result.stats["visitstate/learned_pace/127.0.0.1"]


@pytest.mark.slow
def test_names_on_one_address_learn_together(web, nginx, crawl):
    zone = "limit_req_zone $server_port zone=all:1m rate=10r/s;"
    for number in range(10):
        web.dns.set(f"site{number}.test", "127.0.0.1")
    with nginx(http=zone, server="limit_req zone=all; limit_req_status 429;") as server:
        paths = server.plant(100)
        urls = [f"http://site{path[-1]}.test:{server.port}{path}" for path in paths]
        result = crawl(urls, **FAST)
        assert refusals(server.visits) <= 30
    assert result.fetched == sorted(urls)
    assert "visitstate/learned_pace/127.0.0.1" in result.stats


def test_learning_can_be_turned_off(web, crawl):
    site = web.site(default=at_most(1))
    waits = {"throttled": {"wait": 0.3}}
    result = crawl(site.urls(3), VISITSTATE_LEARN_PACE=False, VISITSTATE_FAILURES=waits, **FAST)
    assert result.stats["visitstate/failures/throttled"] >= 2
    assert result.stats_under("visitstate/slowed/") == {}


def test_a_stated_quota_is_kept(web, crawl):
    used, ends = 0, 0.0

    def window(exchange):
        nonlocal used, ends
        if monotonic() >= ends:
            used, ends = 0, monotonic() + 2
        used += 1
        field = f'"a";r={max(0, 10 - used)};t={math.ceil(ends - monotonic())}'
        return respond(status=200 if used <= 10 else 429, headers={"RateLimit": field})

    site = web.site(default=window)
    result = crawl(site.urls(25), **FAST)
    assert (len(result.fetched), refusals(site.visits)) == (25, 0)
    assert result.stats["visitstate/quotas_spent"] >= 1


@pytest.mark.slow
def test_a_resumed_crawl_starts_at_the_learned_pace(web, job, command):
    site = web.site(default=at_most(4))
    job(site.urls(100), CLOSESPIDER_ITEMCOUNT=20, **FAST)
    [queue] = command.json("hosts")
    assert 0.2 < queue["learned_delay"] < 1
    queued = command.queued()[0]
    for words in (["hosts"], ["status"], ["why", queued], ["queue", site.name]):
        assert "(HTTP 429)" in command(*words), words
    site.default, before = page(), len(site.visits)
    job(CLOSESPIDER_ITEMCOUNT=8, **FAST)
    assert_paced(site.visits[before:][:8], 0.15)


def test_a_stop_just_after_the_first_refusal_does_not_leave_the_host_slow(web, job, command):
    site = web.site(default=at_most(40))
    running = job.start(site.urls(500), **FAST)
    running.wait_until(lambda: running.logged("Retrying", "429"))
    running.stop()
    job(site.urls(500), CLOSESPIDER_ITEMCOUNT=60, **FAST)
    [queue] = command.json("hosts")
    assert queue["learned_delay"] < 0.1  # Its first guess is 0.6 s.
