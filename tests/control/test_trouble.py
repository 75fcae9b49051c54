"""Which hosts are in trouble, and what a pause holds: in a folder, and on two workers."""

import signal

import pytest

from scrapy_visitstate.frontier.status.live import TROUBLES
from tests.control.command import Command
from tests.control.places import PLACES, Place
from tests.launch.conftest import launch, project, wait_until  # noqa: F401
from tests.shared.cluster import pause as let_pass
from tests.support.behaviours import failing, page, redirect, status
from tests.support.settings import short_waits
from tests.support.spiders import seed
from tests.support.web import urls_of

pytestmark = pytest.mark.slow
SETTINGS = {
    "VISITSTATE_FAILURES": short_waits(0.01),
    "VISITSTATE_PATIENCE": 2,
    "VISITSTATE_LEARN_PACE": False,
}


@pytest.fixture(params=PLACES)
def place(request, tmp_path):
    return Place(request.param, request, tmp_path)


def in_trouble(place):
    rows = place.command.json("hosts", "--limit", 0)
    return {row["origin"]: row for row in rows if row["condition"] in TROUBLES}


def leading_to(site):
    return lambda exchange: redirect(site.url(exchange.visit.path), 301)


def test_all_bad_hosts_are_listed_until_they_are_mended_and_no_others(web, place):
    target = web.site("target.test", tls=True)
    healthy = [
        *(web.site(f"one-{code}.test", {"/7": status(code)}) for code in (404, 429, 500)),
        web.site("short.test", {"/7": status(404)}, default=leading_to(target)),
    ]
    bad = [
        web.site("down.test", up=False),
        web.site("all-500.test", default=status(500), tls=True),
        web.site("later-500.test", default=failing(2, page(), status(500))),
    ]
    moved = web.site("moved.test", default=status(500), tls=True)
    old = web.site("moved.test", default=leading_to(moved))
    seeds = urls_of([*healthy, *bad, old], 8)

    def run():
        for each in place.start_all(seeds, CONCURRENT_REQUESTS_PER_DOMAIN=1, **SETTINGS):
            each.wait(check=False)

    run()
    assert in_trouble(place).keys() == {site.origin for site in (*bad, moved)}
    for site in *bad, moved:
        site.default = page()
        site.up()
    place.command("retry")
    run()
    assert in_trouble(place) == {}
    assert place.command.json("status")["failed"] == len(healthy)


def test_a_recurring_page_that_has_failed_says_so(web, job, command):
    site = web.site(default=status(500), tls=True)
    job([seed(site.url(), meta={"visitstate_revisit": 86400})], check=False, **SETTINGS)
    assert "at its last visit (failed 3 times with HTTP 500)" in command("why", site.url())
    assert [row["next_try"] for row in command.json("hosts")] == ["at its next revisit"]


def test_a_recurring_page_counts_as_failed_only_until_its_next_visit(web, place):
    site = web.site(tls=True)
    seeds = [seed(url, meta={"visitstate_revisit": 86400}) for url in site.urls(4)]
    for bad in {"/1": 500, "/2": 404}, {"/1": 500, "/3": 404}, {}:
        site.routes = {path: status(code) for path, code in bad.items()}
        place.run(seeds, **SETTINGS)
        failed = place.views().failed({})["entries"]
        assert sorted(entry.url for entry in failed) == [*map(site.url, bad)]
        assert place.command.json("status")["failed"] == len(bad)
        assert place.command.json("retry", "--outcome", "failed") == {"retried": 0}
        place.command("revisit")


def test_a_pause_holds_all_workers_and_outlasts_ctrl_c(web, place):
    seeds = urls_of(web.sites(4, tls=True), 10)
    crawls = place.start_all(seeds, DOWNLOAD_DELAY=500)
    crawls[0].wait_until(lambda: len(web.visits) == 4)
    place.command("pause")
    for each in crawls:
        each.wait_until(lambda each=each: each.logged("The crawl is paused"))
    assert {each.stop().reason for each in crawls} == {"shutdown"}

    crawls = place.start_all(seeds)
    for each in crawls:
        each.wait_until(lambda each=each: each.logged("The crawl is paused"))
    let_pass(crawls[0], 1)
    assert len(web.visits) == 4
    place.command("resume")
    assert {each.wait().reason for each in crawls} == {"finished"}
    assert sorted(visit.origin + visit.path for visit in web.visits) == sorted(seeds)


def test_a_pause_holds_the_workers_of_run(web, launch, tmp_path, capsys):  # noqa: F811
    site = web.site("127.3.0.1", address="127.3.0.1")
    command = Command(tmp_path / "job", capsys)
    urls = " ".join(site.urls(400))
    words = "walk", "-a", f"urls={urls}", "--jobdir", command.folder, "--workers", 2
    words += "-s", "DOWNLOAD_DELAY=0.5"
    launcher = launch(*words)
    wait_until(lambda: site.visits)
    command("pause")
    launcher.process.send_signal(signal.SIGINT)
    launcher.wait()
    before = len(site.visits)

    launcher = launch(*words)
    wait_until(lambda: sum(w["age"] > 2 for w in command.json("status")["workers"]) == 2)
    assert len(site.visits) == before
    command("resume")
    wait_until(lambda: len(site.visits) > before)
    launcher.process.send_signal(signal.SIGINT)
    assert "The crawl is paused" in launcher.wait().err
