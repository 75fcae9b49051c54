"""``scrapy visitstate limit``."""

import pytest

from tests.control.command import make_job, pages
from tests.support.behaviours import slow
from tests.support.traffic import assert_paced, peak_overlap


def test_limits_are_kept_for_later_runs_until_they_are_cleared(web, job, command):
    site = web.site(default=slow(0.3))
    job.queue(site.urls(30))
    command("limit", site.name, "--concurrency", 1)
    assert command.json("limit", site.url(), "--delay", "0.5")["limits"] == {
        "delay": 0.5,
        "concurrency": 1,
    }
    for _ in range(2):
        before = len(site.visits)
        job(CLOSESPIDER_PAGECOUNT=4)
        assert_paced(site.visits[before:], 0.5)
    assert peak_overlap(site.visits) == 1
    assert "scrapy visitstate limit" in command("status")
    assert command.json("limit", site.name, "--clear")["limits"] == {}
    job()
    assert peak_overlap(site.visits) > 1


def test_a_running_crawl_is_sped_up_and_slowed_down(web, job, command):
    site = web.site(default=slow(0.05))
    running = job.start(site.urls(3000), DOWNLOAD_DELAY=500)
    running.wait_until(lambda: site.visits)
    command("limit", site.name, "--delay", 0)
    running.wait_until(lambda: len(site.visits) > 10)
    command("limit", site.name, "--delay", "0.3s")
    before = len(site.visits) + 8  # Those that were on their way.
    running.wait_until(lambda: len(site.visits) > before + 4)
    running.stop()
    assert_paced(site.visits[before:], 0.3)


def test_a_host_that_the_crawl_has_yet_to_meet(web, job, command):
    known, site = web.sites(2)
    job.queue(known.urls(1))
    command("limit", site.name, "--delay", 0.4)
    job(site.urls(4))
    assert_paced(site.visits, 0.4)


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--delay", "1", "--clear"],
        ["--delay", "-1"],
        ["--delay", "nan"],
        ["--concurrency", "0"],
        ["--concurrency", "1.5"],
    ],
)
def test_mistakes(command, words):
    make_job(command.folder, pages("a.test", 1))
    assert "--" in command.error("limit", "a.test", *words, code=2)
