"""What the package writes is its owner's alone, whatever the umask."""

import os
import stat
from pathlib import Path

import pytest

from scrapy_visitstate import Task, TaskSpider
from scrapy_visitstate.stores.folders import SPOOLS, private
from tests.compat.test_components import InheritedFilter
from tests.control.command import make_job, pages, spawn
from tests.support.behaviours import when

OUTPUTS = [("export", "-o"), ("export", "hosts", "-o"), ("report", "--html")]


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def open_to_others(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if mode(path) & 0o077}


@pytest.mark.parametrize("words", OUTPUTS)
def test_exports_and_reports(command, tmp_path, words):
    make_job(command.folder, pages("a.test", 1))
    command(*words, path := tmp_path / "out")
    assert mode(path) == 0o600
    path.chmod(0o644)
    assert "exists" in command.error(*words, path)
    assert mode(path) == 0o644
    command(*words, path, "--overwrite")
    assert mode(path) == 0o600


def test_a_file_is_private_from_its_creation(tmp_path, monkeypatch):
    def refuse(descriptor, mode):
        raise PermissionError

    monkeypatch.setattr(os, "fchmod", refuse)
    with open(tmp_path / "new", "w", opener=private):
        assert mode(tmp_path / "new") == 0o600


def test_an_export_to_a_pipe(command, tmp_path):
    make_job(command.folder, pages("a.test", 1))
    words = "export", "--format", "urls", "--overwrite", "-o"
    os.mkfifo(pipe := tmp_path / "pipe", 0o644)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        command(*words, pipe)
        assert (reader.read(), mode(pipe)) == ("https://a.test/0\n", 0o644)
    with spawn(command.folder, *words, "/dev/stdout") as process:
        assert process.stdout.read().startswith("https://a.test/0\n")
    assert process.returncode == 0


class Reporting(TaskSpider):
    name = "reporting"

    def tasks(self):
        os.umask(0)  # The harness may have forked this process long ago.
        return map(Task, self.urls)

    def task_finished(self, report):
        yield {"url": report.url}


def test_the_files_of_a_crawl(web, job, tmp_path):
    quick, endless = web.site("quick.test"), web.site("slow.test", default=when(lambda: False))
    feeds = {str(tmp_path / name): {"format": name} for name in ("json", "jsonlines")}
    options = {"spider": Reporting, "FEEDS": feeds, "DUPEFILTER_CLASS": InheritedFilter}
    job(arguments={"urls": [quick.url("/1")]}, **options)
    running = job.start(arguments={"urls": [quick.url("/2"), endless.url()]}, **options)
    running.wait_until(lambda: len(running.items) > 0)
    running.wait_until(lambda: any((job.folder / SPOOLS).glob("*.json")))
    running.kill()
    names = {path.name for path in job.folder.iterdir()}
    assert names >= {"visitstate-admitted", "visitstate-reports", "visitstate-feed-ends"}
    assert "spider.state.previous" in names
    assert open_to_others(job.folder) <= {"spider.state", "requests.seen"}  # Scrapy makes these.
    assert [mode(path) for path in feeds] == [0o666, 0o666]
