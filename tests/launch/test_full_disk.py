"""A run that has no room ends with ``disk_full``, and the same command resumes it."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from scrapy_visitstate.stores import folders
from scrapy_visitstate.stores.folders import SERVER, STATS, WorkerFolder
from scrapy_visitstate.workers.launcher import supervisor
from tests.launch.conftest import items_in
from tests.launch.test_run import Chains

FULL = Path("/dev/full")
pytestmark = pytest.mark.skipif(not FULL.exists(), reason="The system has no /dev/full")


@pytest.fixture
def run(project, command, postgres_programs, monkeypatch):
    """The launcher runs in this process, so that a test can fill the disk that it sees."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    def run(url, *more):
        words = "walk", "-a", f"urls={url}", "--workers", "2", "-o", "items.jsonl", "--json"
        return command.run("run", *words, "--jobdir", str(command.folder), *more, **project)

    return run


def fill(patch, folder, when=lambda: True):
    trial = folders.TemporaryFile

    def open_trial(**options):
        return FULL.open("wb") if options["dir"] == folder and when() else trial(**options)

    patch.setattr(folders, "TemporaryFile", open_trial)


def assert_is_full(result, folder):
    totals = json.loads(result.out)
    assert (result.code, totals["finish_reason"], totals["restarts"]) == (1, "disk_full", 0)
    assert f"the disk of {folder} is full" in result.err


@pytest.mark.slow
def test_no_room_for_the_log_or_the_database(run, command, web, monkeypatch):
    chains = Chains(web, 1)
    [site] = chains.sites
    words = site.url("/0"), "-s", "LOG_FILE=logs/crawl.log"
    with monkeypatch.context() as patch:
        fill(patch, Path("logs"), when=lambda: site.visits)
        assert_is_full(run(*words), "logs")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
        assert_is_full(run(*words), command.folder / SERVER)
    urls = chains.end()
    assert run(*words).code == 0
    assert {item["url"] for item in items_in("items-*.jsonl")} == urls


@pytest.mark.slow
def test_worker_that_can_leave_no_stats_has_not_died(run, command, web, monkeypatch):
    url, folder = (
        web.site("127.0.0.1", address="127.0.0.1").url(),
        WorkerFolder(command.folder, 1).path,
    )
    assert run(url).code == 0
    (draft := (folder / STATS).with_suffix(".new")).symlink_to(FULL)
    with monkeypatch.context() as patch:
        patch.setattr(supervisor, "_ROOM_INTERVAL", float("inf"))
        fill(patch, folder)
        assert_is_full(run(url), folder)
    draft.unlink()
    assert run(url).code == 0


def test_database_that_has_no_room_to_start(run, command, monkeypatch):
    (data := command.folder / SERVER / "data").mkdir(parents=True)
    (data / "PG_VERSION").write_text("")
    fill(monkeypatch, data.parent)
    result = run("")
    assert result.code == 1
    assert f"The disk of {data.parent} is full" in result.err
