"""``scrapy visitstate run``, with real workers that are killed and stopped."""

import json
import math
import os
import signal
from pathlib import Path

import pytest

from scrapy_visitstate.stores.folders import WorkerFolder, has_undelivered_items, numbered
from scrapy_visitstate.stores.postgres import programs
from tests.control.command import Command, make_job
from tests.launch.conftest import items_in, server_runs, wait_until
from tests.launch.project import DELAY
from tests.support.behaviours import page
from tests.support.traffic import assert_paced, peak_overlap


class Chains:
    """Sites on bare addresses, whose pages lead on and on until ``end`` is called."""

    def __init__(self, web, count):
        self.last = math.inf
        self._web = web
        addresses = [f"127.3.0.{number + 1}" for number in range(count)]
        self.sites = [web.site(each, address=each, default=self._page) for each in addresses]

    async def _page(self, exchange):
        number = int(exchange.visit.path[1:])
        return page(*(f"/{n}" for n in (number + 1, number + 2) if n <= self.last))

    def wait_for_more(self, count=40):
        goal = len(self._web.visits) + count
        wait_until(lambda: len(self._web.visits) >= goal)

    def end(self):
        self.last = 2 + max(int(visit.path[1:]) for visit in self._web.visits)
        return {url for site in self.sites for url in site.urls(self.last + 1)}


@pytest.mark.slow
def test_nothing_is_lost_whatever_is_killed(launch, project, web, crawl, tmp_path, capsys):
    # Too long for the path of a socket, and with what libpq and a shell would trip over.
    folder = tmp_path / f"my job, 'no. 1' {'x' * 100}"
    command, chains = Command(folder, capsys), Chains(web, 4)
    added, *seeds = (site.url("/0") for site in chains.sites)
    Path("seeds.txt").write_text(added)
    command("add", "seeds.txt")
    for number in (1, 3):
        Path(f"items-worker{number}.jsonl").write_text('{"url": "of an earlier job"}\n')
    words = "walk", "-a", f"urls={' '.join(seeds)}", "--jobdir", folder, "-O", "items.jsonl"
    words += "-s", 'FEEDS={"all.json": {"format": "json"}}', "-s", "PICKLES=1"

    def wait_for_both_workers(but=None):
        def working():
            rows = command.json("status")["workers"]
            pids = [int(row["name"].rpartition(":")[2]) for row in rows if row["fetched"] > 4]
            return len(pids) == 2 and but not in pids and pids

        chains.wait_for_more()
        return wait_until(working)

    launcher = launch(*words, "--workers", 2)
    victim, _ = wait_for_both_workers()
    assert "Another scrapy visitstate run" in command.run(*("run", *words), **project).err
    assert "is running" in command.error("drop", "--yes")
    os.kill(victim, signal.SIGKILL)
    wait_for_both_workers(but=victim)
    assert "killed by signal 9 (Killed), and is started again" in launcher.kill().err
    wait_until(lambda: not server_runs(folder))
    assert command.json("status")["finish_reason"] == "shutdown"

    launcher = launch(*words, "--workers", 2)
    wait_for_both_workers()
    assert "Resuming the crawl" in launcher.kill(with_workers=True).err
    assert has_undelivered_items(WorkerFolder(folder, 2).path)

    urls = chains.end()
    result = launch(*words, "--workers", 1, "--json").wait()
    totals = json.loads(result.out)
    assert (result.code, totals["finish_reason"], totals["queued"]) == (0, "finished", 0)
    assert totals["items"] == totals["pages"] == totals["stats"]["response_received_count"] > 0
    assert not server_runs(folder)
    assert {item["url"] for item in items_in("items-*.jsonl")} == urls
    assert {item["url"] for item in items_in("all-*.json")} == urls
    for site in chains.sites:
        assert_paced(site.visits, DELAY)
        assert peak_overlap(site.visits) == 1
    assert command.json("status")["fetched"] == len(urls)
    assert "succeeded" in command("why", added)
    assert not server_runs(folder)

    alone = crawl(JOBDIR=str(folder), check=False)
    assert alone.logged("Resume it with: scrapy visitstate run links --jobdir")
    assert not (folder / "visitstate.sqlite3").exists()


@pytest.mark.slow
def test_overwrite_holds_once_in_each_round(launch, web, postgres, location):
    site = web.site("127.3.0.1", address="127.3.0.1")
    store = "-s", f"VISITSTATE_STORE={postgres.url}", "--crawl", location.crawl
    revisits = ["-s", 'VISITSTATE_REVISIT_PATTERNS={"news": true}']
    for name in ("INTERVAL", "MIN", "MAX"):
        revisits += ["-s", f"VISITSTATE_REVISIT_{name}=0.01"]

    def run(path):
        words = "walk", "-a", f"urls={site.url(path)}", "-O", "items.json", "--workers", 2
        assert launch(*words, *store, *revisits).wait().code == 0
        return sorted(item["url"] for item in items_in("items-*.json"))

    Path("items-worker2.json").write_text('[{"url": "of an earlier job"}]')
    assert run("/a") == [site.url("/a")]
    assert run("/news") == [site.url("/a"), site.url("/news")]
    site.routes["/news"] = page("/b")
    assert run("/news") == [site.url("/b"), site.url("/news")]


@pytest.mark.slow
def test_ways_for_a_run_to_end(launch, web, postgres, location):
    chains = Chains(web, 1)
    [site] = chains.sites
    site.routes |= {"/crash": page(), "/close": page()}
    store = "-s", f"VISITSTATE_STORE={postgres.url}", "--crawl", location.crawl

    def start(path, *more, workers=1):
        return launch("walk", "-a", f"urls={site.url(path)}", "--workers", workers, *store, *more)

    result = start("/0", "-s", "VISITSTATE_HOST_REST=soon", "-s", "LOG_FILE=crawl.log").wait()
    cause, last = result.err.splitlines()[-2:]
    assert (result.code, result.out) == (1, "")
    assert "VISITSTATE_HOST_REST" in cause
    assert last.endswith("Worker 1 cannot start. Its log is crawl-worker1.log.")

    result = start("/0", "-s", 'ITEM_PIPELINES={"tests.launch.project.BrokenPipeline": 1}').wait()
    assert result.code == 1
    assert result.err.splitlines()[-2] == "  ValueError: There is nowhere to put items"

    launcher = start("/0", workers=2)
    chains.wait_for_more(5)
    launcher.process.send_signal(signal.SIGINT)
    result = launcher.wait()
    assert result.code == 130
    assert result.out.split()[:2] == ["Ended", "shutdown,"]
    assert len(items_in("own/walk-worker*.json")) == len(site.visits)

    chains.end()
    result = start("/0").wait()
    assert (result.code, result.out.split()[1]) == (0, "finished,")
    assert sorted(visit.path for visit in site.visits) == sorted({v.path for v in site.visits})

    result = start("/close", "-s", "VISITSTATE_RESTART_FINISHED=True").wait()
    assert (result.code, result.out.split()[1]) == (0, "enough,")
    assert "Starting the crawl" in result.err
    assert postgres.run("SELECT count(*) FROM seen", crawl=location) == [(1,)]

    result = start("/crash").wait()
    assert result.code == 1
    assert "Worker 1 has died 3 times in a row, and was killed by signal 9" in result.err
    assert len(site.visits_to("/crash")) == 3


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("wakl", 2, "no spider 'wakl'. Did you mean walk?"),
        ("walk -a urls", 2, "-a takes NAME=VALUE"),
        ("walk -o items.what", 2, "Unrecognized output format"),
        ("walk --crawl name", 2, "--crawl needs VISITSTATE_STORE"),
        ("walk --jobdir jobs/%(shop)s", 1, "as with -a shop=VALUE"),
        ("walk -s SCHEDULER=scrapy.Spider", 1, "Workers need SCHEDULER"),
        ("walk -s LOGSTATS_INTERVAL=often", 1, "LOGSTATS_INTERVAL must be a number"),
        ("walk --jobdir job", 1, "scrapy visitstate copy --jobdir job --to job-workers"),
        ("walk --jobdir elsewhere", 1, "have kept their crawl in a database"),
        ("walk", 1, "apt-get install postgresql"),
    ],
)
def test_refusals_leave_nothing_behind(project, command, monkeypatch, words, code, message):
    monkeypatch.setattr(programs, "installed_programs", dict)
    make_job(command.folder, ["https://a.test/"])
    WorkerFolder(Path("elsewhere"), 1).path.mkdir(parents=True)
    before = sorted(Path().rglob("*"))
    result = command.run("run", *words.split(), **project)
    [line] = result.err.splitlines()
    assert (result.code, message in line) == (code, True), line
    assert sorted(Path().rglob("*")) == before


def test_a_workers_number_goes_before_the_extension():
    assert [numbered(name, 2) for name in ("a.b/items", "s3://b/a.com.csv.gz", "%(time)s.jl")] == [
        "a.b/items-worker2",
        "s3://b/a.com-worker2.csv.gz",
        "%(time)s-worker2.jl",
    ]
