"""``exclude``, from a spider and from the command, judged by what the server is asked for."""

import json
import time

import pytest
from scrapy import Request

from scrapy_visitstate import Login, get_frontier
from tests.control.command import make_job
from tests.disk.job import Job
from tests.shared.cluster import Cluster, GatedSpider, SharedCommand, start_together
from tests.steering.scripts import FIFO, note, rows, scripted, until, until_status
from tests.support.behaviours import page, redirect, robots, status, when
from tests.support.settings import HOUR, NO_HEARTBEAT, short_waits
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths
from tests.tasks.support import Reporting, reports, task
from tests.together.pages import ALWAYS_DUE, REVISITS, html, listing


@pytest.fixture
def on_disk(crawl, tmp_path):
    return Job(crawl, tmp_path)


@pytest.fixture
def cluster(crawl, postgres):
    return Cluster(crawl, postgres)


def visited(site):
    return sorted(paths(site.visits))


async def exclude_and_undo(spider, frontier):
    origin = spider.site.origin
    await frontier.freeze(origin)
    spider.queue(*(origin + path for path in ("/a/1", "/a/2.pdf", "/old", "/b")))
    note(matching=[await frontier.exclude(each) for each in (origin + "/a/{any}", "*.pdf")])
    note(rules=await frontier.exclusions(), early=str(await frontier.why(f"{origin}/a/1")))
    await frontier.unfreeze(origin)

    async def is_idle():
        return not (await frontier.count() or await frontier.in_process())

    await until(is_idle)
    note(direct=await spider.download(f"{origin}/a/4"))
    note(restored=await frontier.undo_exclude(origin + "/a/{any}"))
    note(left=str(await frontier.why(f"{origin}/a/2.pdf")))


def test_a_spider_excludes_and_undoes(web, crawl, store):
    site = web.site(routes={"/old": redirect("/a/3")})
    result = crawl(**scripted(exclude_and_undo, site=site), VISITSTATE_LOG=False, **store)
    shape = site.origin + "/a/{any}"
    assert rows(result) == {
        "matching": [2, 1],
        "rules": ["*.pdf", shape],
        "early": f"{site.url('/a/1')} is excluded by the rule {shape}.",
        "direct": "URLExcluded",
        "restored": 2,
        "left": f"{site.url('/a/2.pdf')} is excluded by the rule *.pdf.",
    }
    assert sorted(paths(site.visits)[:2]) == ["/b", "/old"]
    assert sorted(paths(site.visits)[2:]) == ["/a/1", "/a/3"]
    assert result.failed == dict.fromkeys(
        map(site.url, ["/a/1", "/a/2.pdf", "/a/3"]), "URLExcluded"
    )
    assert result.reason == "finished"
    assert result.logged("Excluded by rules: 3 requests")
    assert result.logged("and 0 failed")


async def exclude_what_waits(spider, frontier):
    origin = spider.site.origin
    spider.queue(*(f"{origin}/{name}" for name in ("first", "x1", "x2")))
    await until_status(frontier, f"{origin}/first", "fetched")
    await frontier.exclude("*/x*")


def test_what_is_excluded_waits_for_no_delay(web, crawl):
    site = web.site()
    result = crawl(
        **scripted(exclude_what_waits, site=site), DOWNLOAD_DELAY=HOUR, **FIFO, **NO_HEARTBEAT
    )
    assert (visited(site), len(result.failed)) == (["/first"], 2)


class Regretful(LinkSpider):
    async def start(self):
        await get_frontier(self.crawler).exclude("*")
        yield self.request(self.seeds[0])

    async def failed(self, failure):
        await get_frontier(self.crawler).undo_exclude("*")


def test_an_undo_reaches_a_request_whose_errback_is_running(web, crawl, store):
    site = web.site()
    assert crawl(site.urls(1), spider=Regretful, **store).fetched == site.urls(1)


def test_a_stopped_job_keeps_its_rules_through_a_fresh_start(web, on_disk, command):
    site = web.site()
    seeds = [site.url(path) for path in ("/x?a=1&b=2", "/x?b=3&a=1", "/1", "/2")]
    shape = site.origin + "/x?a=1&b={any}"
    budget = {"VISITSTATE_HOSTS": {site.name: {"max_pages": 2}}, **FIFO}
    on_disk.queue(seeds, **budget)
    assert command.json("exclude", shape, "--dry-run")["examples"] == seeds[:2]
    assert command("exclude") == "No URL is excluded.\n"
    assert command("exclude", shape) == f"Excluded {shape}, which matches 2 queued requests.\n"
    assert command.json("exclude") == [{"pattern": shape}]
    assert f"excluded by the rule {shape}" in command("why", site.url("/x?a=1&b=9"))

    assert on_disk(**budget).reason == "finished"
    assert visited(site) == ["/1", "/2"]
    entries = map(json.loads, command("log", "--match", shape, "--format", "jsonl").splitlines())
    assert [(each["outcome"], each["detail"]) for each in entries] == [
        ("excluded", f"by the rule {shape}")
    ] * 2
    assert command.json("retry")["retried"] == 0
    assert "2 excluded" in command("status")
    assert "excluded" in command("report")

    command("reset")
    assert on_disk(seeds[:2]).reason == "finished"
    assert command.json("exclude", "--undo", shape) == {"pattern": shape, "restored": 2}
    assert on_disk().fetched == seeds[:2]
    assert len(site.visits) == 4


def test_a_live_crawl_obeys_at_once_and_a_kill_loses_no_rule(web, on_disk, command):
    is_given = []
    site = web.site(routes={"/": when(lambda: is_given, page("/x1", "/flaky", "/stuck"))})
    site.routes["/stuck"] = when(lambda: len(is_given) > 1, page("/x2"))
    site.routes["/flaky"] = when(lambda: len(is_given) > 1, status(500))
    running = on_disk.start([site.url()], **FIFO)
    running.wait_until(lambda: site.visits)
    is_given.append(command("exclude", "*/x*"))
    running.wait_until(lambda: site.visits_to("/stuck") and site.visits_to("/flaky"))
    command("exclude", "*/flaky")
    running.kill()
    is_given.append(True)
    assert on_disk().reason == "finished"
    assert set(visited(site)) == {"/", "/flaky", "/stuck"}
    assert len(site.visits_to("/flaky")) == 1
    assert command.json("why", site.url("/x2"))["status"] == "excluded"


def test_a_retry_is_not_sent(web, on_disk, command):
    is_given = []
    site = web.site(routes={"/flaky": when(lambda: is_given, status(500))})
    running = on_disk.start([site.url("/flaky")], VISITSTATE_FAILURES=short_waits(0.01))
    running.wait_until(lambda: site.visits)
    is_given.append(command("exclude", "*/flaky"))
    assert running.wait().failed == {site.url("/flaky"): "URLExcluded"}
    assert len(site.visits_to("/flaky")) == 1


class Member(LinkSpider):
    def visitstate_logins(self):
        yield Login(self.origin, Request(f"{self.origin}/login.txt"))

    async def start(self):
        await get_frontier(self.crawler).exclude("*.txt")
        yield self.request(f"{self.origin}/")


def test_robots_txt_and_a_login_are_not_affected(web, crawl):
    site = web.site(routes={"/": page("/login.txt", "/no"), "/robots.txt": robots("Disallow: /no")})
    result = crawl(spider=Member, arguments={"origin": site.origin}, ROBOTSTXT_OBEY=True)
    assert visited(site) == ["/", "/login.txt", "/robots.txt"]
    assert sorted(result.failed.values()) == ["ForbiddenByRobots", "URLExcluded"]


def test_a_recurring_page_pauses_and_keeps_its_history(web, on_disk, command):
    site = web.site(default=html("The same"))
    on_disk(site.urls(2), **REVISITS)
    command("exclude", "*/1")
    assert on_disk(**REVISITS).failed == {site.url("/1"): "URLExcluded"}
    assert on_disk(**REVISITS).failed == {}
    assert command.json("exclude", "--undo", "*/1")["restored"] == 1
    on_disk(**REVISITS)
    on_disk(**REVISITS)
    assert [visit.status for visit in site.visits_to("/1")] == [200, 304, 304]


def test_a_sitemap_is_read_only_after_the_undo(web, on_disk, command):
    site = web.site(routes={"/map.xml": listing("/1")})
    site.routes["/robots.txt"] = robots(f"Sitemap: {site.url('/map.xml')}")
    make_job(command.folder, [])
    command("exclude", "*.xml")
    assert on_disk(site.urls(1), VISITSTATE_SITEMAPS=True, **ALWAYS_DUE).reason == "finished"
    assert visited(site) == ["/0", "/robots.txt"]
    command("exclude", "--undo", "*.xml")
    assert on_disk(VISITSTATE_SITEMAPS=True, **ALWAYS_DUE).fetched == [site.url("/1")]


def test_a_task_ends_without_its_excluded_pages_and_goes_on_after_an_undo(web, on_disk, command):
    site = web.site(routes={"/": page("/x"), "/x": page()})
    other = web.site("b.test", {"/": page("/x", "/1"), "/1": page("/2")})
    make_job(command.folder, [])
    for pattern in site.url("/x"), other.url("/x"), "*data:*":  # A report has such a URL.
        command("exclude", pattern)
    tasks = [task("a", site.url(), depth=2), task("b", other.url(), depth=2, max_pages=3)]
    found = reports(on_disk(tasks, spider=Reporting).items)
    assert (found["a"].by_path["/x"].failure, visited(site)) == ("excluded", ["/"])
    assert found["b"].paths == ["/", "/1", "/2"]
    command("exclude", "--undo", site.url("/x"))
    again = on_disk(spider=Reporting).items
    assert [each["downloaded"] for each in again if each["kind"] == "report"] == [2]


def test_mistakes_and_secrets(command):
    make_job(command.folder, ["https://a.test/?key=sesame", "https://a.test/?key=other"])
    assert "whole URL" in command.error("exclude", "/calendar/*", code=2)
    assert "Give a pattern" in command.error("exclude", "--undo", code=2)
    assert "no rule *?key=***" in command.error("exclude", "--undo", "*?key=sesame")
    assert command.json("exclude", "*?key=sesame") == {"pattern": "*?key=***", "excluded": 1}
    assert command("exclude") == "*?key=***\n"
    assert "sesame" not in command("why", "https://a.test/?key=sesame")
    command("exclude", "--undo", "*?key=***")
    assert command.json("exclude") == []


class Stalling(GatedSpider):
    """Its errback holds up its whole worker, which so hears of nothing, until a file is gone."""

    def failed(self, failure):
        self.stall.touch()
        while self.stall.exists():
            time.sleep(0.01)


def test_an_undo_reaches_what_a_worker_refuses_before_it_hears(web, cluster, capsys, tmp_path):
    command, site, stall = SharedCommand(cluster, capsys), web.site(), tmp_path / "stall"
    cluster()
    command("exclude", "*")
    options = {"spider": Stalling, "arguments": {"stall": stall}, **NO_HEARTBEAT}
    first, _ = start_together(cluster, tmp_path, site.urls(1), 2, **options)
    first.wait_until(stall.exists)
    command("exclude", "--undo", "*")
    stall.unlink()
    cluster.wait()
    assert visited(site) == ["/0"]


def wait_for_commits(cluster, count):
    def batches():
        return dict(cluster.server.run("SELECT id, batch FROM workers", crawl=cluster.location))

    before = batches()
    cluster.workers[0].wait_until(lambda: all(n >= before[k] + count for k, n in batches().items()))


def test_every_worker_obeys_from_its_first_request(web, cluster, capsys, tmp_path):
    command = SharedCommand(cluster, capsys)
    is_given, is_undone = [], []
    sites = web.sites(4)
    for site in sites:
        site.routes["/"] = when(lambda: is_given, page("/x", "/y"))
    keeper = web.site("keeper.test", default=when(lambda: is_undone))
    seeds = [keeper.url(), *(site.url() for site in sites)]
    first, _ = start_together(cluster, tmp_path, seeds, 2)
    first.wait_until(lambda: all(site.visits for site in sites))
    command("exclude", "*/x")
    command("exclude", "*/y")
    wait_for_commits(cluster, 4)  # One tells a worker of a change, and a later one brings it.
    is_given.append(True)
    first.wait_until(lambda: len(cluster.failed) == 8)
    assert [visited(site) for site in sites] == [["/"]] * 4
    command("exclude", "--undo", "*/x")
    is_undone.append(True)
    cluster.wait()
    assert [visited(site) for site in sites] == [["/", "/x"]] * 4

    command("reset")
    late = web.site("late.test")
    cluster([late.url("/y"), late.url("/z")], 2)
    assert visited(late) == ["/z"]
    assert command.json("exclude", "--undo", "*/y")["restored"] == 1
    cluster()
    assert visited(late) == ["/y", "/z"]
