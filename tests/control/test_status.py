"""``status`` names what bounds a real crawl, and the setting behind it."""

import pytest

from scrapy_visitstate.control.job import status
from tests.support.behaviours import robots, slow
from tests.support.settings import HOUR

SHARED = "127.0.0.77"


def status_when(running, command, condition):
    running.wait_until(lambda: running.items)
    found = {}

    def is_met():
        found.update(command.json("status"))
        return found["bottleneck"] and condition(found)

    running.wait_until(is_met)
    return found


@pytest.mark.parametrize(
    ("settings", "cause", "setting"),
    [
        ({"VISITSTATE_HOSTS": {"slow.*": {"delay": HOUR}}}, "host delay", "VISITSTATE_HOSTS"),
        ({"DOWNLOAD_SLOTS": {"slow.test": {"delay": HOUR}}}, "host delay", "DOWNLOAD_SLOTS"),
        ({"VISITSTATE_HOST_REST": HOUR}, "host rest", "VISITSTATE_HOST_REST"),
        ({"ROBOTSTXT_OBEY": True}, "Crawl-delay", None),
    ],
)
def test_a_slow_host(web, job, command, settings, cause, setting):
    site = web.site("slow.test", {"/robots.txt": robots(f"Crawl-delay: {HOUR}")})
    quick = web.site("quick.test")
    running = job.start(
        [*site.urls(30), quick.url()],
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        LOGSTATS_INTERVAL=0.2,
        **settings,
    )
    running.wait_until(lambda: running.logged(f"limited by {cause}", setting or ""))
    found = status_when(
        running,
        command,
        lambda found: found["bottleneck"]["cause"] == cause and found["queued"] > 28,
    )
    assert (found["state"], found["spider"]) == ("running", "links")
    assert (found["bottleneck"]["name"], found["bottleneck"]["setting"]) == ("slow.test", setting)
    assert 28 * HOUR < found["finish_in"] <= 30 * HOUR
    running.stop()
    stopped = command.json("status")
    assert (stopped["state"], stopped["finish_reason"]) == ("stopped", "shutdown")
    assert (stopped["bottleneck"]["setting"], stopped["conditions"]["inactive"]) == (setting, 1)


def test_a_crowded_address(web, job, command, monkeypatch):
    sites = web.sites(6, address=SHARED)
    running = job.start(
        [url for site in sites for url in site.urls(10)],
        VISITSTATE_IPS={"127.0.0.0/24": {"concurrency": 1, "rest": HOUR}},
    )
    found = status_when(running, command, lambda found: found["bottleneck"]["queued"] == 59)
    assert (found["bottleneck"]["name"], found["bottleneck"]["cause"]) == (SHARED, "address rest")
    assert found["bottleneck"]["advice"] == "Lower the rest in VISITSTATE_IPS"
    assert found["finish_in"] >= 59 * HOUR
    assert f"address {SHARED}" in command("status")
    # In a large job, the hosts in memory are counted by the crawl.
    monkeypatch.setattr(status, "SAMPLE", 2)
    status_when(running, command, lambda found: found["conditions"]["snoozed"] == 6)


def test_a_full_downloader(web, job, command):
    sites = web.sites(10, default=slow(0.2))
    running = job.start([url for site in sites for url in site.urls(30)], CONCURRENT_REQUESTS=2)

    def is_named(found):
        return found["bottleneck"]["advice"] == "Raise CONCURRENT_REQUESTS"

    found = status_when(running, command, lambda f: f["fetched"] > 10 and is_named(f))
    assert 0 < found["pages_per_second"] <= 11
    assert found["queued"] + found["under_way"] + found["fetched"] == 300
