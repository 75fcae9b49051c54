"""``copy`` and ``drop``."""

import gzip
import io
import json
import pickle
from contextlib import closing
from pathlib import Path

import pytest

from scrapy_visitstate.common.origins import parse_target
from scrapy_visitstate.stores.folders import SPOOLS, WORKERS
from scrapy_visitstate.stores.postgres import copying
from scrapy_visitstate.stores.postgres.store import PostgresStore
from scrapy_visitstate.stores.sqlite.files import DATABASE
from scrapy_visitstate.stores.sqlite.inbox import InboxFile
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.control.command import make_job, pages
from tests.disk.test_modes import open_to_others
from tests.frontier.simulation import STATE_ORDERS
from tests.launch.conftest import items_in, server_runs
from tests.launch.project import Walk
from tests.recorded import record
from tests.recorded.job import SETTINGS, RecordedSpider
from tests.recorded.test_versions import check
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import page, status


@pytest.fixture
def cluster(crawl, postgres):
    return Cluster(crawl, postgres)


@pytest.fixture
def shared(cluster, capsys):
    return SharedCommand(cluster, capsys)


@pytest.mark.parametrize("version", range(1, record.SQLITE_VERSION + 1))
def test_a_job_of_each_format_is_copied_whole(command, shared, cluster, crawl, version):
    def facts(of):
        status = of.json("status")
        names = "spider state run queued frozen fetched outcomes dormant tasks conditions"
        log = [json.loads(line) | {"id": 0} for line in of("log", "--json").splitlines()]
        return [status[name] for name in names.split()], of.queued(), log, of("tasks").split()[:6]

    recorded = gzip.decompress(record.sqlite_file(version).read_bytes())
    command.folder.mkdir()
    (command.folder / DATABASE).write_bytes(recorded)
    assert "scrapy visitstate run recorded --crawl" in shared("copy", "--jobdir", command.folder)
    is_unchanged = (command.folder / DATABASE).read_bytes() == recorded
    assert is_unchanged == (version == record.SQLITE_VERSION)  # An older one is migrated first.
    assert facts(shared) == facts(command)
    settings = SETTINGS | cluster.settings | {"VISITSTATE_ALLOW_PICKLE": True}
    check(crawl(spider=RecordedSpider, **settings))


def test_a_job_goes_on_with_workers_in_a_new_folder(launch, project, command, crawl, web):
    routes = {
        "/0": page("/1", "/gone"),
        "/1": page("/close"),
        "/close": page(),
        "/gone": status(404),
    }
    site, other = (web.site(each, routes, address=each) for each in ("127.3.0.1", "127.3.0.2"))
    urls = {"urls": site.url("/0")}
    crawl(spider=Walk, arguments=urls, JOBDIR=str(command.folder), CONCURRENT_REQUESTS=1)
    assert pickle.loads((command.folder / "spider.state").read_bytes()) == {"pages": 2}
    Path("seeds.txt").write_text(f"{site.url('/1')}\n{site.url('/added')}")
    command("add", "seeds.txt")
    with closing(InboxFile.make(command.folder)) as inbox:
        inbox.post_order(STATE_ORDERS["freeze"](parse_target(other.name)).to_json())

    command("copy", "--to", "new")
    command.folder = Path("new")
    assert open_to_others(command.folder) == set()
    (command.folder / WORKERS).mkdir(0o755)  # As an earlier release made it.
    assert not server_runs(command.folder)
    assert command.json("retry", "--status", "404")["retried"] == 1
    seeds = f"urls={site.url('/0')} {other.url('/0')}"
    assert launch("walk", "-a", seeds, "--jobdir", "new", "--workers", 1).wait().code == 0
    assert items_in("own/walk-worker1.json") == [{"url": site.url("/added"), "count": 3}]
    assert open_to_others(command.folder) == set()
    assert [len(site.visits_to(path)) for path in ("/0", "/1", "/gone")] == [1, 1, 2]
    assert (other.visits, command.queued()) == ([], [other.url("/0")])


def test_copy_is_all_or_nothing(command, shared, cluster, project, monkeypatch):
    def refusal(*words):
        result = shared.run("copy", "--jobdir", command.folder, *words)
        assert result.code, result.out
        return result.err

    make_job(command.folder, pages("a.test", 3))
    make_job(command.folder, ["https://b.test/only-in-memory"], payload=object())
    make_job(command.folder, ["https://b.test/large"], payload=b"x" * 1000)
    with monkeypatch.context() as patch:
        patch.setattr(copying, "MAX_REQUEST_BYTES", 500)
        assert "The request for https://b.test/large takes over" in refusal()
        assert "takes over" in refusal("--to", "new")
    assert not Path("new").exists()
    assert "There is no crawl" in shared.run("status").err

    assert "--to takes a URL" in refusal("--to", f"host=db password={cluster.server.url}")
    assert "already has a job" in refusal("--to", command.folder)
    (spool := command.folder / SPOOLS / "left.json").parent.mkdir()
    spool.touch()
    assert "has items that its feeds have yet to get" in refusal()
    spool.unlink()
    result = shared.run("run", "walk", **project, JOBDIR=str(command.folder))
    assert "run scrapy visitstate copy first" in result.err
    running = SQLiteStore(command.folder)
    assert "A crawl is running" in refusal()
    running.close(running.clock())

    make_job(command.folder, ["https://c.test/only-in-memory"], payload=object())
    copied = shared.json("copy", "--jobdir", command.folder)
    assert [copied[name] for name in ("requests", "seen", "hosts", "lost")] == [4, 6, 3, 1]
    assert shared.queued() == [*pages("a.test", 3), "https://b.test/large"]
    assert shared.json("status")["outcomes"]["lost"] == 2
    assert "There is already a crawl" in refusal()


class Keyboard(io.StringIO):
    def isatty(self):
        return True


def test_drop_asks_first_and_spares_a_running_crawl(command, shared, cluster, monkeypatch):
    make_job(command.folder, pages("a.test", 3))
    assert "delete the folder" in command.error("drop", "--yes")
    shared("copy", "--jobdir", command.folder)
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n"))
    result = shared.run("drop")
    assert (result.code, "add --yes" in result.err) == (2, True)
    monkeypatch.setattr("sys.stdin", Keyboard("no\nyes\n"))
    result = shared.run("drop")
    assert (result.code, "its 3 queued requests" in result.err) == (1, True)
    for is_editor in (False, True):
        worker = PostgresStore(cluster.location, is_editor=is_editor)
        assert "The crawl is running" in shared.run("drop", "--yes").err
        worker.close(worker.clock())
    assert len(shared.queued()) == 3
    assert "Dropped" in shared("drop")
    assert "There is no crawl" in shared.run("drop", "--yes").err
