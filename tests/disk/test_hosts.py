"""What a job remembers of its hosts from run to run."""

import time
from types import SimpleNamespace

import pytest

from scrapy_visitstate.stores import clock
from tests.disk.job import die, wait_for_commit
from tests.steering.scripts import note, rows, scripted
from tests.support.behaviours import doing, page, robots, sequence, status
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths, rests

WAIT = 4
YEAR = 365 * 86400


class WrongDate:
    """An extension that moves the date, as the store reads it, and may pretend a reboot."""

    @classmethod
    def from_crawler(cls, crawler):
        jump = crawler.settings["JUMP"]
        clock.time = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + jump})
        if crawler.settings["REBOOTED"]:
            clock._BOOT = ""
        return cls()


class SuddenSpider(LinkSpider):
    def parse(self, response):
        die()


async def note_waits(spider, frontier):
    note(waits=[queue.due_in for name in spider.names for queue in await frontier.queues(name)])


@pytest.mark.parametrize(
    ("ending", "jump", "rebooted"),
    [
        ("kill", 0, False),
        ("stop", -YEAR, True),
        pytest.param(
            "stop",
            YEAR,
            False,
            marks=pytest.mark.skipif(not clock._BOOT, reason="The system does not name its boots"),
        ),
    ],
)
def test_every_kind_of_wait_carries_over(web, job, ending, jump, rebooted):
    resting = web.site("resting.test")
    throttled = web.site("busy.test", default=sequence(status(429, retry_after=WAIT), page()))
    slow = web.site("slow.test", {"/robots.txt": robots(f"Crawl-delay: {WAIT}")})
    neighbours = web.sites(2, address="127.2.0.1")
    unruled = [*resting.urls(2), throttled.url(), *(site.url() for site in neighbours)]
    seeds = [slow.url(), *(seed(url, meta={"dont_obey_robotstxt": True}) for url in unruled)]
    settings = {
        "ROBOTSTXT_OBEY": True,
        "VISITSTATE_HOSTS": {"resting.test": {"rest": WAIT, "concurrency": 1}},
        "VISITSTATE_IPS": {"127.2.0.1": {"rest": WAIT, "concurrency": 1}},
        "VISITSTATE_FAILURES": short_waits(),
    }
    running = job.start(seeds, **settings)
    running.wait_until(lambda: len(web.visits) >= 4)
    if ending == "kill":
        wait_for_commit(running)
    getattr(running, ending)()
    script = scripted(
        note_waits, names=[each.name for each in (resting, throttled, slow, *neighbours)]
    )
    resumed = job(
        seeds, **script, EXTENSIONS={WrongDate: 0}, JUMP=jump, REBOOTED=rebooted, **settings
    )
    # Some hosts have no figure yet. If their waits followed the date, the run would not end.
    assert max(wait or 0 for wait in rows(resumed)["waits"]) <= WAIT
    assert job.delivered == sorted([slow.url(), *unruled])
    shared = [visit for visit in web.visits if visit.address == "127.2.0.1"]
    for visits in (resting.visits, throttled.visits, slow.visits, shared):
        (rest,) = rests(visits)
        assert rest >= WAIT


def test_rest_is_kept_after_a_fetch_that_no_commit_recorded(web, job):
    site = web.site()
    job.crash([site.url()], spider=SuddenSpider, VISITSTATE_HOST_REST=2)
    job([site.url()], VISITSTATE_HOST_REST=2)
    (rest,) = rests(site.visits)
    assert rest >= 2


def test_backoff_and_attempts_carry_over(web, job):
    site = web.site(default=status(503))
    failures = {"unavailable": {"wait": 3, "retries": 1}}
    running = job.start([site.url()], VISITSTATE_FAILURES=failures)
    running.wait_until(lambda: site.visits)
    running.stop()
    assert job(VISITSTATE_FAILURES=failures).failed == {site.url(): "HttpError"}
    (rest,) = rests(site.visits)
    assert rest >= 3


def test_robots_rules_last_until_they_expire(web, job):
    site = web.site(routes={"/robots.txt": robots("Disallow: /private")})
    job([site.url("/0")], ROBOTSTXT_OBEY=True)
    site.routes["/robots.txt"] = robots()
    second = job([site.url("/1"), site.url("/private/1")], ROBOTSTXT_OBEY=True)
    assert second.failed == {site.url("/private/1"): "ForbiddenByRobots"}
    later = {"EXTENSIONS": {WrongDate: 0}, "JUMP": YEAR, "REBOOTED": True}
    job([site.url("/private/2")], ROBOTSTXT_OBEY=True, **later)
    assert paths(site.visits) == ["/robots.txt", "/0", "/1", "/robots.txt", "/private/2"]


def test_each_run_tries_a_purged_site_again(web, job):
    never, once = web.site("never.test", up=False), web.site("once.test")
    once.routes["/0"] = doing(once.down)
    settings = {"VISITSTATE_FAILURES": short_waits(), "VISITSTATE_PATIENCE": 0.5}
    first = job([*never.urls(2), *once.urls(4)], **settings)
    assert first.failed == dict.fromkeys([*never.urls(2), *once.urls(4)[1:]], "HostPurged")

    still_down = job(VISITSTATE_FAILURES=short_waits())
    assert still_down.dials(once)
    assert still_down.failed == first.failed

    never.up()
    once.up()
    assert job([never.url("/new")], **settings).failed == {}
    assert job.delivered == sorted([*never.urls(2), never.url("/new"), *once.urls(4)])
