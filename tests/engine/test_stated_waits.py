"""Waits that a site states are never cut short, in this run or the next."""

import math
import time
from datetime import datetime, timezone

import pytest

from tests.disk.test_hosts import WrongDate
from tests.shared.cluster import Cluster
from tests.support.behaviours import failing, page, respond, robots, sequence, status
from tests.support.runner import slow_after
from tests.support.settings import HOUR, short_waits
from tests.support.traffic import paths

DAY = 24 * HOUR
QUICK = {"VISITSTATE_FAILURES": short_waits()}


def closed_for(seconds, code, headers):
    """From its first request on. *headers* are made from the seconds that are left."""
    opens = None

    def behaviour(exchange):
        nonlocal opens
        opens = opens or math.ceil(time.time() + seconds)
        left = opens - time.time()
        return respond(status=code, headers=headers(left)) if left > 0 else page()

    return behaviour


def spent(reset):
    return {"x-ratelimit-remaining": "0", "x-ratelimit-reset": reset}


def in_iso(left):
    return datetime.fromtimestamp(time.time() + left, timezone.utc).isoformat()


REFUSALS = {
    "retry-after": (403, lambda left: {"Retry-After": math.ceil(left)}),
    "epoch": (403, lambda left: spent(round(time.time() + left))),
    "milliseconds": (429, lambda left: spent(math.ceil(1000 * left))),
    "iso": (429, lambda left: spent(in_iso(left).replace("+00:00", "Z"))),
}


def test_each_form_of_a_wait_is_kept_from_the_first_request_on(web, crawl):
    sites = [
        web.site(f"{name}.test", default=closed_for(2, *how)) for name, how in REFUSALS.items()
    ]
    result = crawl([url for site in sites for url in site.urls(20)], **QUICK)
    assert (len(result.fetched), result.failed) == (80, {})
    for site in sites:
        assert sum(visit.status != 200 for visit in site.visits) == 1, site.name


def test_a_wait_of_an_hour_is_sat_out_and_outlasts_the_run(web, job):
    site = web.site(default=status(429, retry_after=HOUR))
    for _ in range(2):
        running = job.start(site.urls(5), **QUICK)
        running.wait_until(lambda r=running: r.logged("a.test", "until", "The crawl waits for it"))
        assert running.stop().failed == {}
        assert len(site.visits) == 2  # The second has shown that the wait is for the whole site.


def test_in_memory_a_wait_of_a_day_sends_the_pages_to_their_errbacks(web, crawl):
    site, other = web.site(default=status(503, retry_after=DAY)), web.site("other.test")
    result = crawl([*site.urls(5), *other.urls(5)], **QUICK)
    assert result.failed == dict.fromkeys(site.urls(5), "AskedToWait")
    assert (result.fetched, len(site.visits)) == (other.urls(5), 2)
    assert len(result.logged("a.test", "until", level="WARNING")) == 1


@pytest.mark.parametrize("is_shared", slow_after(False, True))
def test_a_wait_of_a_day_leaves_the_pages_in_the_job(web, job, crawl, request, is_shared):
    start = Cluster(crawl, request.getfixturevalue("postgres")).add if is_shared else job.start
    site = web.site(default=status(429, retry_after=DAY))
    slow = web.site("slow.test", {"/robots.txt": robots(f"Crawl-delay: {DAY}")})
    lone = web.site("lone.test", {"/1": status(429, retry_after=HOUR)})
    site.routes["/robots.txt"] = robots()
    seeds, sent = [*site.urls(5), *slow.urls(2), *lone.urls(3)], []
    for fetched in ([lone.url("/0"), lone.url("/2")], []):
        result = start(seeds, ROBOTSTXT_OBEY=True, CONCURRENT_REQUESTS_PER_DOMAIN=1, **QUICK).wait()
        assert (result.fetched, result.failed) == (fetched, {})
        sent.append(len(web.visits))
    assert sent[0] == sent[1]
    assert (len(site.visits), paths(slow.visits)) == (3, ["/robots.txt"])


def test_a_later_run_fetches_what_had_to_wait(web, job):
    site = web.site(default=sequence(status(429, retry_after=DAY), page()))
    closed = web.site("closed.test", default=failing(2, status(429, retry_after=DAY)))
    assert job([*site.urls(3), *closed.urls(3)], **QUICK).fetched == site.urls(3)[1:]
    later = job(EXTENSIONS={WrongDate: 0}, JUMP=DAY + 1, REBOOTED=True, **QUICK)
    assert later.fetched == [site.url("/0"), *closed.urls(3)]
