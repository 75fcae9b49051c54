"""A crawl that is built to have a bottleneck is told of it, and is faster for taking the advice."""

import math
import time
from time import monotonic

import pytest

from scrapy_visitstate.engine.loop import sleep
from scrapy_visitstate.engine.reporting import limits
from tests.control.test_status import status_when
from tests.support.behaviours import page, slow, status
from tests.support.runner import slow_after
from tests.support.settings import HOUR
from tests.support.traffic import peak_overlap
from tests.support.web import urls_of

SHARED = "127.0.0.78"
PER_HOST, SLOT_SIZE = "CONCURRENT_REQUESTS_PER_DOMAIN", "SCRAPER_SLOT_MAX_ACTIVE_SIZE"
#: At 0.7 s each, too many for a crawl to fetch in the time that it is given.
PAGES = 300
THROTTLED = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.7}
WITH_SHORT_WAITS = {"VISITSTATE_FAILURES": {"server": {"wait": 0.05}}}


class NeverShortOfACore:
    def __init__(self):
        limits.BUSY_SHARE = math.inf


#: On a busy machine any crawl may wait for a core, which would then rightly be named.
SPARE_CORES = {"EXTENSIONS": {NeverShortOfACore: 0}}


class Remote:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.seconds = crawler.settings.getfloat("REMOTE_SECONDS", 0.5)
        return pipeline

    async def process_item(self, item):
        await sleep(self.seconds)
        return item


class Laborious:
    def process_item(self, item):
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        return item


def quick(web):
    return web.site().urls(PAGES)


def brisk(web):
    return web.site(default=slow(0.02)).urls(PAGES)


def sluggish(count, **options):
    return lambda web: urls_of(web.sites(count, default=slow(0.5), **options), 400 // count)


def hard_to_look_up(web):
    sites = web.sites(60)
    for site in sites:
        web.dns.set(site.name, site.address, latency=0.5)
    return urls_of(sites)


#: The cause, the web, the setting with its bad and its good value, and other settings.
CASES = [
    ("host delay", quick, "DOWNLOAD_DELAY", 0.7, 0.01, {}),
    ("host rest", quick, "VISITSTATE_HOST_REST", 0.7, 0.01, {PER_HOST: 1}),
    ("host concurrency", sluggish(1), PER_HOST, 1, 12, {}),
    ("address concurrency", sluggish(10, address=SHARED), "VISITSTATE_IP_CONCURRENCY", 1, 12, {}),
    (
        *("address rest", lambda web: urls_of(web.sites(10, address=SHARED), PAGES // 10)),
        *("VISITSTATE_IP_REST", 0.7, 0.01, {"VISITSTATE_IP_CONCURRENCY": 1}),
    ),
    ("CONCURRENT_REQUESTS", sluggish(10), "CONCURRENT_REQUESTS", 1, 12, {}),
    ("turn", sluggish(20), "VISITSTATE_MAX_ACTIVE_HOSTS", 1, 12, {PER_HOST: 1}),
    ("look-up", hard_to_look_up, "REACTOR_THREADPOOL_MAXSIZE", 2, 20, {}),
    (
        *("callbacks and pipelines", quick, SLOT_SIZE, 1, 10**6),
        {"ITEM_PIPELINES": {Remote: 1}, "CONCURRENT_REQUESTS": 1},
    ),
    ("host delay", quick, "VISITSTATE_HOSTS", {"*": {"delay": 0.7}}, {"*": {"delay": 0.01}}, {}),
    (
        "host delay",
        quick,
        "DOWNLOAD_SLOTS",
        {"a.test": {"delay": 0.7}},
        {"a.test": {"delay": 0}},
        {},
    ),
    ("host delay", brisk, "AUTOTHROTTLE_TARGET_CONCURRENCY", 0.03, 100, THROTTLED),
    ("host rest", brisk, "VISITSTATE_REST_FACTOR", 35, 0.01, {PER_HOST: 1}),
    (
        *("address concurrency", sluggish(10, address=SHARED), "VISITSTATE_IPS"),
        *({SHARED: {"concurrency": 1}}, {SHARED: {"concurrency": 12}}, {}),
    ),
]


def is_relieved(cause, run, visits):
    """Whether the run has done what the bad value rules out, on a machine of any speed."""
    if cause in ("host delay", "host rest", "address rest"):
        return run.reason == "finished"
    if cause == "look-up":
        return peak_overlap(run.lookups) > 4
    if cause == "callbacks and pipelines":
        return len(visits) - len(run.items) > 24
    return peak_overlap(visits) > 4


@pytest.mark.parametrize(
    ("cause", "plant", "setting", "bad", "good", "others"),
    slow_after(*CASES),
    ids=[case[2] for case in CASES],
)
def test_taking_the_advice_helps(web, job, command, cause, plant, setting, bad, good, others):
    running = job.start(plant(web), **others, **{setting: bad}, **SPARE_CORES)
    running.wait_until(lambda: len(web.visits) > 6)
    found = status_when(running, command, lambda found: found["bottleneck"]["cause"] == cause)
    assert setting in found["bottleneck"]["advice"]
    running.stop()
    assert command.json("status")["bottleneck"]["cause"] == cause
    assert not is_relieved(cause, running, web.visits)
    first = len(web.visits)
    advised = job.start(**others, **{setting: good}, REMOTE_SECONDS=HOUR)
    advised.wait_until(lambda: is_relieved(cause, advised, web.visits[first:]))


@pytest.mark.parametrize("cause", ["snooze", "backoff"])
def test_waking_a_host_helps(web, job, command, cause):
    site = web.site(default=slow(0.1))
    waits = {"unavailable": {"wait": HOUR}}
    running = job.start(site.urls(300), VISITSTATE_FAILURES=waits, VISITSTATE_LEARN_PACE=False)
    running.wait_until(lambda: len(running.items) > 2)
    if cause == "snooze":
        command("snooze", site.name, "1h")
    else:
        site.default = status(503)
    found = status_when(running, command, lambda found: found["bottleneck"]["cause"] == cause)
    assert "scrapy visitstate wake" in found["bottleneck"]["advice"]
    site.default = page()
    before = len(running.items)
    command("wake", site.name)
    running.wait_until(lambda: len(running.items) > before + 20)


def test_a_crawl_that_its_core_bounds(web, job, command):
    running = job.start(urls_of(web.sites(30), 50), ITEM_PIPELINES={Laborious: 1})
    found = status_when(running, command, lambda found: "core" in found["bottleneck"]["cause"])
    advice = found["bottleneck"]["advice"]
    assert "workers" in advice
    assert "CONCURRENT_ITEMS" not in advice


@pytest.mark.parametrize("hosts", [1, 40])
def test_a_crawl_that_stopped_early_blames_nothing_that_it_lacks(web, job, command, hosts):
    job(urls_of(web.sites(hosts), 400 // hosts), CLOSESPIDER_PAGECOUNT=20)
    words = command("status")
    assert "queued" in words
    assert "MAX_ACTIVE_HOSTS" not in words
    assert "wait on their own" not in words


def test_a_host_that_fails_is_not_to_be_asked_more(web, job, command):
    site = web.site(routes={"/good": page()}, default=slow(0.1, status(500)))
    options = WITH_SHORT_WAITS | SPARE_CORES | {PER_HOST: 1}
    running = job.start([site.url("/good"), *site.urls(500)], **options)
    running.wait_until(lambda: len(site.visits) > 15)
    # The command reads the last commit, which may be well behind the site's log.
    running.wait_until(lambda: command.json("hosts", "--state", "failing"))
    deadline = monotonic() + 2
    while monotonic() < deadline:
        assert command.json("status")["bottleneck"]["cause"] == "its failures"
    [queue] = command.json("hosts", "--state", "failing")
    assert (queue["condition"], queue["reason"]) == ("failing", "server: HTTP 500")


@pytest.mark.parametrize("budget", ["HOST", "DOMAIN"])
def test_requests_beyond_a_budget_take_no_time(web, job, command, budget):
    site = web.site()
    settings = {f"VISITSTATE_MAX_PAGES_PER_{budget}": 5, "DOWNLOAD_DELAY": HOUR}
    job(site.urls(500), CLOSESPIDER_PAGECOUNT=1, **settings)
    left = 5 - len(site.visits)
    found = command.json("status")
    assert (found["to_be_refused"], found["bottleneck"]["queued"]) == (found["queued"] - left, left)
    assert found["finish_in"] <= 5 * HOUR
    assert f"of 5 pages  VISITSTATE_MAX_PAGES_PER_{budget}" in command("queue", site.name)
