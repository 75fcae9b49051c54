"""What the command does with a job of an older format."""

import gzip
import json
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from scrapy_visitstate.common.patterns import matches
from scrapy_visitstate.common.text import digest_of
from scrapy_visitstate.stores import log_columns, migrations
from scrapy_visitstate.stores.backend import StoreOptions
from scrapy_visitstate.stores.errors import StoreFailed, StoreRefused
from scrapy_visitstate.stores.postgres.backend import PostgresBackend
from scrapy_visitstate.stores.postgres.session import Session
from scrapy_visitstate.stores.sqlite import locks, schema
from scrapy_visitstate.stores.sqlite.backend import FolderBackend
from scrapy_visitstate.stores.sqlite.files import DATABASE
from tests.control.command import Command
from tests.recorded import record
from tests.recorded.job import SETTINGS, RecordedSpider
from tests.recorded.test_versions import check
from tests.support.postgres_server import PASSWORD

each_old_format = pytest.mark.parametrize("version", [1, 2])
only_format = partial(pytest.mark.parametrize, "version")
QUEUED = ["form", "later", "pickled", "plain", "private"]
NOBODY = 65534


class OldFolder:
    newest = record.SQLITE_VERSION

    def __init__(self, version, folder, capsys):
        self.path = folder / DATABASE
        self.recorded = gzip.decompress(record.sqlite_file(version).read_bytes())
        folder.mkdir()
        self.path.write_bytes(self.recorded)
        self.settings = {"JOBDIR": str(folder)}
        self.run = partial(Command(None, capsys).run, **self.settings)

    def backend(self):
        return FolderBackend(self.path.parent)

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as db:
            return db.execute(statement).fetchall()

    def version(self):
        return self.sql("PRAGMA user_version")[0][0]


class OldSchema:
    newest = record.POSTGRES_VERSION

    def __init__(self, version, postgres, location, capsys):
        dump = gzip.decompress(record.postgres_file(version).read_bytes())
        postgres.run(dump.replace(f"version{version}".encode(), location.crawl.encode()))
        self.location = location
        self.settings = record.postgres_settings(postgres, version)
        self.settings["VISITSTATE_CRAWL"] = location.crawl
        self.run = partial(Command(None, capsys).run, **self.settings)

    def backend(self):
        return PostgresBackend(self.location.database, self.location.crawl)

    def sql(self, statement):
        with closing(Session(self.location.database, self.location.schema)) as db:
            return db.run(statement)

    def version(self):
        return self.sql("SELECT version FROM crawl")[0][0]

    def join(self, version, expires):
        """Do as a worker of that format does when it starts, or comes back."""
        columns = "name, session, is_editor, joined, renewed, expires, batch"
        values = f"'old:1', '', false, 0, 0, {expires}, 0"
        if version > 1:
            columns, values = f"{columns}, format", f"{values}, {version}"
        self.sql(f"INSERT INTO workers ({columns}) VALUES ({values})")


@pytest.fixture
def folder(version, tmp_path, capsys):
    return OldFolder(version, tmp_path / "job", capsys)


@pytest.fixture
def shared(version, postgres, location, capsys):
    return OldSchema(version, postgres, location, capsys)


@pytest.fixture(params=["folder", "shared"])
def old(request, version):
    return request.getfixturevalue(request.param)


@pytest.fixture
def seeds(tmp_path):
    (tmp_path / "seeds.txt").write_text("http://new.test/")
    return tmp_path / "seeds.txt"


def output(job, *words):
    result = job.run(*words)
    assert result.code == 0, result.err
    return result.out


def refusal(result):
    assert (result.code, result.out) == (1, "")
    [line] = result.err.splitlines()
    return line


@each_old_format
def test_status_migrates_the_job_and_says_so_once(old):
    first, second = old.run("status", "--json"), old.run("status", "--json")
    assert old.version() == old.newest
    assert "Older releases now refuse it" in first.err
    assert second.err == ""
    assert json.loads(first.out)["state"] == "stopped"
    urls = output(old, "export", "--format", "urls").split()
    assert {f"http://a.test/{path}" for path in QUEUED} <= set(urls)


@pytest.mark.slow
@each_old_format
def test_a_job_that_the_command_has_migrated_resumes_whole(old, crawl):
    output(old, "status")
    check(crawl(spider=RecordedSpider, **SETTINGS, **old.settings))


@each_old_format
def test_hosts_can_be_searched(old):
    def names(*words):
        return sorted(row["host"] for row in json.loads(output(old, "hosts", "--json", *words)))

    assert names("--state", "frozen") == ["a.test", "task.test"]
    assert names("--state", "purged") == ["purged.test"]
    assert names("task") == ["task.test"]
    [busiest] = json.loads(output(old, "hosts", "--json", "--sort", "queued", "--limit", 1))
    assert busiest["host"] == "a.test"


@only_format([1])
def test_a_job_from_before_the_log_says_what_its_log_lacks(old):
    assert "earliest pages" in output(old, "report")
    assert json.loads(output(old, "retry", "--dry-run", "--json"))["retried"] == 0
    output(old, "delete", "*/plain")
    [entry] = map(json.loads, output(old, "log", "--json").splitlines())
    assert entry["outcome"] == "deleted"
    assert "earliest pages" in output(old, "report")


@only_format([1])
def test_a_task_gets_the_counters_that_it_lacks(old):
    def task():
        [(text,)] = old.sql("SELECT text FROM notes WHERE book = 'tasks'")
        return json.loads(text)

    before = task()
    assert "reachable" not in before["counters"]
    output(old, "status")
    assert task() == before | {"counters": before["counters"] | {"reachable": 0, "redirected": 0}}


@only_format([2])
def test_log_entries_are_masked_anew_and_found_by_their_urls(old, monkeypatch):
    for module in ("sqlite", "postgres"):
        monkeypatch.setattr(f"scrapy_visitstate.stores.{module}.schema.PAGE", 2)
    rest = "/cart?PHPSESSID=hunter2&page=2"
    url = f"https://a.test{rest}"
    others = f"SELECT {log_columns.COLUMNS} FROM log WHERE start > 1000 ORDER BY id"
    before = old.sql(others)
    old.sql(f"""
        INSERT INTO log (start, final, {migrations.LOG_TEXTS}) VALUES (
            1000, true, NULL, 'a.test', '{rest}', {log_columns.url_hash(url)},
            '/?jwt=hunter2', 'https://b.test/?code=hunter2', 'Cookie: hunter2'
        )
    """)
    [attempt] = json.loads(output(old, "why", url, "--json"))["attempts"]
    assert attempt["url"] == "https://a.test/cart?PHPSESSID=***&page=2"
    assert attempt["found_on"] == "https://a.test/?jwt=***"
    assert "hunter2" not in str(old.sql("SELECT * FROM log"))
    assert old.sql(others) == before != []


@only_format([2])
def test_rules_for_traps_keep_their_counts_and_verdicts(old):
    rules = [
        ["chain", "a.test/cal…", 130, ["https://a.test:8443/cal/2417/3"], 7, 1],
        ["copies", "a.test/…/print?lang&x", 40, ["https://a.test/a/print?lang=de&x=1"], 5, 0],
        ["parameter", "sid", 4, ["https://www.a.test/a?b=1&sid=7"], 0, 0],
    ]
    verdicts = {digest_of("a.test chain a.test/cal…")[:6]: "cleared"}
    for table, value in ("traps", {"rules": rules}), ("trap verdicts", verdicts):
        row = f"'{table}', 'a.test', '{json.dumps(value)}'"
        old.sql(f"INSERT INTO notes (book, key, text) VALUES ({row})")
    found = json.loads(output(old, "traps", "--json"))
    assert [(r["skipped"], r["verdict"]) for r in found] == [(7, "cleared"), (5, None), (0, None)]
    for rule in found:
        assert matches(rule["pattern"], rule["example"])
        assert not matches(rule["pattern"], "https://a.test/about")


@each_old_format
def test_add_migrates_the_job(old, seeds):
    output(old, "add", seeds)
    assert old.version() == old.newest
    with closing(old.backend().inspect()) as archive:
        assert archive.inbox_size("urls") == 1


@each_old_format
def test_commands_that_start_together_all_find_the_job_migrated(old):
    def count_queued(_):
        with closing(old.backend().inspect()) as archive:
            return archive.meta()["unfinished"]

    with ThreadPoolExecutor(4) as pool:
        [queued] = set(pool.map(count_queued, range(4)))
    assert queued > len(QUEUED)
    assert old.version() == old.newest


@each_old_format
def test_a_folder_that_an_older_release_is_running_on_is_left_alone(folder, seeds, tmp_path):
    with closing(locks.lock(folder.path.parent)):
        for words in (["status"], ["add", seeds], ["copy", "--to", tmp_path / "new"]):
            assert "an older scrapy-visitstate is running" in refusal(folder.run(*words))
    assert folder.path.read_bytes() == folder.recorded
    with closing(folder.backend().inspect()) as archive:
        assert archive.inbox_size("urls") == 0


@each_old_format
def test_a_crawl_that_has_older_workers_is_left_alone(shared, seeds, version):
    shared.join(version, expires=time.time() + 3600)
    for words in (["status"], ["add", seeds], ["freeze", "a.test"], ["drop", "--yes"]):
        assert "has workers of an older scrapy-visitstate" in refusal(shared.run(*words))
    assert shared.version() == version
    assert shared.sql("SELECT * FROM urls") == []


@each_old_format
def test_an_older_worker_that_was_suspended_cannot_come_back(shared, version):
    shared.join(version, expires=0)
    output(shared, "status")
    with pytest.raises(StoreFailed, match="upgrade scrapy-visitstate"):
        shared.sql("UPDATE workers SET expires = 1e12")
    with pytest.raises(StoreFailed, match="upgrade scrapy-visitstate"):
        shared.join(version, expires=0)


@each_old_format
def test_the_row_of_a_killed_older_worker_does_not_stop_the_launcher(shared, version, monkeypatch):
    shared.join(version, expires=0)
    output(shared, "status")
    monkeypatch.setattr("socket.gethostname", lambda: "old")
    shared.backend().end_claims(1)
    assert shared.sql("SELECT expires FROM workers") == [(0,)]


@each_old_format
def test_a_role_that_may_only_read_is_told_why_it_must_wait(shared, postgres, version):
    role, space = f"reader_{shared.location.crawl}", shared.location.schema
    shared.sql(f"""
        CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';
        GRANT USAGE ON SCHEMA {space} TO {role};
        GRANT SELECT ON ALL TABLES IN SCHEMA {space} TO {role};
        ALTER DEFAULT PRIVILEGES IN SCHEMA {space} GRANT SELECT ON TABLES TO {role};
    """)
    status = partial(shared.run, "status", VISITSTATE_STORE=postgres.url.replace("crawler", role))
    assert "takes the role that owns its tables" in refusal(status())
    assert shared.version() == version
    output(shared, "status")
    assert status().code == 0


@each_old_format
def test_a_read_only_folder_is_refused_with_the_reason(folder, monkeypatch):
    monkeypatch.chdir(folder.path.parent)
    folder.path.chmod(0o444)
    folder.path.parent.chmod(0o555)
    user = os.geteuid()
    try:
        if user == 0:  # Root may write anywhere.
            os.seteuid(NOBODY)
        with pytest.raises(StoreRefused, match="takes the right to write to the folder"):
            FolderBackend(Path()).inspect()
    finally:
        os.seteuid(user)
        folder.path.parent.chmod(0o755)
    assert folder.path.read_bytes() == folder.recorded


@each_old_format
def test_an_interrupted_migration_leaves_the_job_as_it_was(folder, monkeypatch):
    def interrupt(rows):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(schema, "complete_task_rows", interrupt)
        assert folder.run("status").code == 130
    assert folder.path.read_bytes() == folder.recorded
    output(folder, "status")


@each_old_format
def test_a_crawl_of_another_spider_does_not_migrate_the_job(folder):
    options = StoreOptions(print, 2**20, 30, 30, ["other"], keeps_log=True, restarts=False)
    with pytest.raises(StoreRefused, match="belongs to the spider 'recorded'"):
        folder.backend().open(options)
    assert folder.path.read_bytes() == folder.recorded


@pytest.mark.slow
@each_old_format
def test_a_feed_with_overwrite_keeps_the_items_of_the_older_release(folder, crawl, tmp_path):
    # A new round of revisits would rightly erase the feed.
    no_revisits = "json_set(value, '$.revisit_pages', 0)"
    folder.sql(f"UPDATE meta SET value = {no_revisits} WHERE name = 'counters'")
    feed = tmp_path / "earlier.jsonl"
    feed.write_text('{"earlier": true}\n')
    feeds = {str(feed): {"format": "jsonlines", "overwrite": True}}
    result = crawl(spider=RecordedSpider, FEEDS=feeds, **SETTINGS, **folder.settings)
    first, *others = map(json.loads, feed.read_text().splitlines())
    assert first == {"earlier": True}
    assert len(others) == len(result.items) > 0
