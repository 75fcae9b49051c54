"""``add``, from the file to the server."""

import gzip
import io
import sys
import time
from pathlib import Path

import pytest
from scrapy import signals

from scrapy_visitstate.control.cli import adding
from scrapy_visitstate.stores.memory import MemoryStore
from scrapy_visitstate.stores.sqlite.inbox import INBOX, InboxFile
from tests.disk.job import LIGHT, QuickCommits, die
from tests.support.behaviours import page, status
from tests.support.memory import peak_memory
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths


@pytest.fixture
def seeds(tmp_path):
    def write(lines):
        (tmp_path / "seeds").write_text("\n".join(lines), encoding="utf-16")
        return tmp_path / "seeds"

    return write


def test_urls_wait_for_the_first_run_and_pass_its_filters(web, job, command, seeds):
    site, offsite = web.sites(2)
    urls = site.urls(150)
    lines = ["# seeds", urls[0], "ftp://a.test/", *urls, offsite.url()]
    result = command.run("add", seeds(lines), "--jobdir", job.folder)
    assert result.out.startswith("Added 152 URLs, and skipped 1 line. The next run")
    assert result.err.startswith("Skipped line 3: the scheme is ftp")
    assert "What has been added waits" in command.error("status")
    assert job(arguments={"allowed_domains": [site.name]}, **LIGHT).fetched == sorted(urls)
    assert offsite.visits == []
    inbox = InboxFile.find(job.folder)
    assert inbox.waiting("urls", MemoryStore()) == 0  # They no longer take up room.
    inbox.close()

    # A new inbox begins its numbers again.
    (job.folder / INBOX).unlink()
    command("add", seeds([site.url("/late")]))
    assert command.json("status")["urls_in_inbox"] == 1
    assert "has yet to take 1 added URL" in command("why", site.url("/late"))
    assert job().fetched == [site.url("/late")]


class CrashingFilter:
    """Lets all through, so that a URL that is taken twice is fetched twice."""

    def __init__(self):
        self.crash = Path("../crashed")

    def request_seen(self, request):
        if request.url.endswith("/130") and not self.crash.exists():
            self.crash.touch()
            die()
        return False

    def open(self):
        pass

    def close(self, reason):
        pass


class Dawdling(LinkSpider):
    """Takes URLs so slowly that commits fall within batches, and fetches none meanwhile."""

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.dawdle, signals.request_scheduled)
        return spider

    def dawdle(self):
        self.crawler.engine.pause()
        time.sleep(0.01)


def test_each_url_is_taken_once_across_a_crash(web, job, command, seeds):
    site = web.site()
    command("add", seeds(site.urls(150)))
    settings = {"DUPEFILTER_CLASS": CrashingFilter, **LIGHT}
    job.crash(spider=Dawdling, EXTENSIONS={QuickCommits: 0}, **settings)
    assert 20 <= command.json("status")["urls_in_inbox"] < 150
    job(**settings)
    assert sorted(paths(site.visits)) == sorted(f"/{number}" for number in range(150))


def test_the_sample_spider_takes_them_as_seeds(web, job, command, seeds, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "sample_project")
    from broadcrawl.spiders.broad import BroadSpider

    other = web.site("other.test")
    site = web.site("a.test", {"/": page("/next", other.url()), "/gone": status(404)})
    command("add", seeds([site.url(), site.url("/gone")]))
    result = job(spider=BroadSpider)
    assert {item["url"]: item["status"] for item in result.items} == {
        site.url(): 200,
        site.url("/next"): 200,
        site.url("/gone"): 404,
    }
    assert not result.logged(level="ERROR")


def test_standard_input_and_json(command, monkeypatch):
    table = "Top sites\nrank;domain\n1;A.test\n2;no domain\n3;b.test\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(table.encode()))))
    result = command.json("add", "-")
    assert (result["added"], [bad["line"] for bad in result["bad_lines"]]) == (2, [4])


def test_files_that_give_nothing_leave_no_folder(command, seeds):
    assert "No such file or directory. Nothing was added." in command.error("add", "missing.txt")
    assert "There is no URL in" in command.error("add", seeds(["# nothing"]))
    assert command("add", seeds(["a.test"]), "--dry-run") == "https://a.test/\nWould add 1 URL.\n"
    assert not command.folder.exists()


def test_a_file_that_is_cut_off_keeps_what_was_read(command, tmp_path):
    whole = gzip.compress("".join(f"h{number}.test\n" for number in range(40_000)).encode())
    (tmp_path / "cut.gz").write_bytes(whole[:-2000])
    message = command.error("add", tmp_path / "cut.gz")
    inbox = InboxFile.find(command.folder)
    assert f"damaged. Added until then: {inbox.waiting('urls', MemoryStore()):,} URLs." in message
    inbox.close()


def test_memory_does_not_grow_with_the_file(command, seeds, monkeypatch):
    monkeypatch.setattr(adding, "_BATCH", 100)

    def peak(lines):
        path = seeds(f"https://a.test/{number:0>1000}" for number in range(lines))
        return peak_memory(lambda: command("add", path))

    assert peak(5000) < peak(1000) + 1_000_000
