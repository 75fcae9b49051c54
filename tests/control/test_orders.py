"""Steering a crawl from outside, as its server sees it."""

import json
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

import pytest
from scrapy import Request
from scrapy.utils.request import fingerprint

from scrapy_visitstate.common.origins import Target
from scrapy_visitstate.control.job import editor
from scrapy_visitstate.control.job.job import open_job
from scrapy_visitstate.frontier.orders.catalog import Freeze
from scrapy_visitstate.stores.sqlite import locks
from scrapy_visitstate.stores.sqlite.backend import FolderBackend
from scrapy_visitstate.stores.sqlite.inbox import INBOX, InboxFile
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.control.command import in_second_process, make_job, pages
from tests.disk.job import wait_for_commit
from tests.support.runner import on_every_reactor
from tests.support.traffic import paths


def states(result):
    return [queue["state"] for queue in result["queues"]]


@pytest.mark.slow
def test_freeze_unfreeze_purge_and_revive_from_a_second_process(web, job, command):
    site, other = web.sites(2)
    urls = site.urls(400)
    running = job.start([*urls, *other.urls(1000)], DOWNLOAD_DELAY=0.2)

    def goes_on():
        before = len(site.visits)
        running.wait_until(lambda: len(site.visits) >= before + 2)

    def stands_still():
        running.wait_until(lambda: not command.json("queue", site.name)["queues"][0]["in_process"])
        before, until = len(site.visits), len(other.visits) + 6
        running.wait_until(lambda: len(other.visits) >= until)
        assert len(site.visits) == before

    goes_on()
    in_second_process(job.folder, "freeze", site.name)
    stands_still()
    assert [queue["host"] for queue in command.json("hosts", "--state", "frozen")] == [site.name]
    in_second_process(job.folder, "unfreeze", site.name)
    goes_on()
    in_second_process(job.folder, "purge", site.origin)
    running.wait_until(lambda: len(running.failed) + len(site.visits) == len(urls))
    stands_still()
    assert set(running.failed.values()) == {"HostPurged"}
    assert command.json("why", urls[-1])["status"] == "purged"
    [queue] = in_second_process(job.folder, "revive", site.name)["queues"]
    assert queue["queued"] > 100
    goes_on()
    assert stat.S_IMODE((job.folder / INBOX).stat().st_mode) == 0o600
    running.stop()
    assert len(set(paths(site.visits))) == len(site.visits)
    assert len(running.logged("Order from scrapy visitstate")) == 4


@on_every_reactor
def test_a_crawl_that_only_waits_takes_orders(web, job, command, tmp_path):
    site, late = web.sites(2)
    urls = site.urls(5)
    running = job.start(urls, DOWNLOAD_DELAY=500)
    running.wait_until(lambda: running.items)
    began = monotonic()
    assert states(command.json("snooze", site.name, "1h")) == ["snoozed"]
    due_in = command.json("queue", site.name)["queues"][0]["due_in"]
    assert 3600 - (monotonic() - began) <= due_in <= 3600
    assert command.json("wake", site.name)["queues"][0]["waits_for"] == "host delay"
    assert command.json("forget", urls[0]) == {"forgotten": True}
    assert command.json("why", urls[0])["status"] == "never_seen"
    (tmp_path / "seeds").write_text(late.url())
    assert "The crawl is taking them" in command("add", tmp_path / "seeds")
    running.wait_until(lambda: late.visits)
    assert command.json("delete", f"{site.origin}/*") == {"deleted": 4}
    assert running.wait().reason == "finished"
    assert len(site.visits) == 1


def test_orders_given_at_once_are_all_carried_out(web, job, command):
    sites = web.sites(13)
    running = job.start([url for site in sites for url in site.urls(2)], DOWNLOAD_DELAY=500)
    running.wait_until(lambda: len(running.items) == len(sites))

    def freeze(site):
        with open_job(FolderBackend(job.folder)) as opened:
            opened.give(Freeze(Target(site.name)), 60, lambda _: None)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(freeze, sites[:6]))
        assert len(running.stop().logged("Order from")) == 6
        list(pool.map(freeze, sites[6:12]))
    assert command.json("status")["conditions"]["frozen"] == 12


def test_orders_for_a_stopped_crawl_hold_when_it_resumes(web, job, command):
    frozen, purged, snoozed, trimmed = sites = web.sites(4)
    job.queue([url for site in sites for url in site.urls(3)])
    assert states(command.json("freeze", frozen.name)) == ["frozen"]
    assert states(command.json("purge", purged.name)) == ["purged"]
    command("snooze", snoozed.name, "1d")
    command("wake", snoozed.name)
    assert command("delete", "*/1", "--host", trimmed.name) == "Deleted 1 request.\n"
    assert command("forget", trimmed.url("/2")) == f"Forgot {trimmed.url('/2')}.\n"
    assert command.json("status")["run"] == 1
    result = job()
    assert result.fetched == sorted([*snoozed.urls(3), trimmed.url("/0")])
    assert result.failed == dict.fromkeys(purged.urls(3), "HostPurged")
    command("unfreeze", frozen.name)
    command("revive", purged.name)
    assert job().fetched == sorted([*frozen.urls(3), *purged.urls(3)])


def test_an_order_outlives_a_crash_and_is_carried_out_once(web, job, command):
    site = web.site()
    running = job.start(site.urls(3), DOWNLOAD_DELAY=500)
    running.wait_until(lambda: running.items)
    command("delete", "*/1")
    running.send_signal(signal.SIGSTOP)
    assert "The order stands" in command.error("snooze", site.name, "1d", "--timeout", "0.2")
    running.kill()
    found = command.json("status")
    assert (found["state"], found["orders_in_inbox"]) == ("crashed", 1)
    resumed = job.start(DOWNLOAD_DELAY=500)
    resumed.wait_until(lambda: command.json("hosts")[0]["waits_for"] == "snooze")
    resumed.kill()
    assert [line.split(": ")[-1] for line in resumed.logged("Order from")] == [
        f"snooze {site.name}"
    ]
    assert command.json("status")["orders_in_inbox"] == 0


def test_a_command_takes_over_from_a_crawl_that_dies(web, job, command):
    site = web.site()
    running = job.start(site.urls(3), DOWNLOAD_DELAY=500)
    running.wait_until(lambda: running.items)
    wait_for_commit(running)
    running.send_signal(signal.SIGSTOP)
    killer = threading.Timer(0.5, running.send_signal, [signal.SIGKILL])
    killer.start()
    assert states(command.json("freeze", site.name)) == ["frozen"]
    killer.join()


def test_orders_left_in_the_inbox_go_first_and_a_bad_one_stops_none(command):
    make_job(command.folder, pages("a.test", 1))
    inbox = InboxFile.make(command.folder)
    for order in ["of a later version", "", None], ["delete", "", "("], ["freeze", "a.test", None]:
        inbox.post_order(json.dumps(order))
    inbox.close()
    command("unfreeze", "a.test")
    command("delete", "*/none")
    found = command.json("status")
    assert (found["orders_in_inbox"], found["conditions"]["frozen"]) == (0, 0)


def test_editing_keeps_the_limits_that_the_crawl_saved(command):
    saved = {"pace": [7.5, 2, 3.0], "delay": 7.5, "stretch": 1.2, "interval": 9.0}
    make_job(command.folder, [*pages("a.test", 2), *pages("new.test", 1)], {"a.test": saved})
    command("freeze", "a.test")
    assert command.json("freeze", "new.test")["queues"][0]["concurrency"] is None
    store = SQLiteStore(command.folder)
    state = store.host("a.test", 0).saved.state
    store.abandon()
    assert {key: state[key] for key in saved} == saved


def test_dry_runs_change_nothing(command):
    make_job(command.folder, pages("a.test", 12))
    assert command.json("purge", "a.test", "--dry-run")["refused"] == 12
    assert "Would delete 3 requests:\n  https://a.test/1\n" in command(
        "delete", "*/1*", "--dry-run"
    )
    assert command.json("forget", "a.test/3", "--dry-run")["forgotten"] is True
    assert command.queued() == sorted(pages("a.test", 12))
    assert command.json("hosts")[0]["state"] == "inactive"


@pytest.mark.parametrize(
    ("words", "deleted"),
    [
        (["*?a[]=1"], ["/p?a[]=1"]),
        (["https://a.test/p"], ["/p"]),
        (["/p"], []),
        (["*.pdf"], ["/x.pdf"]),
        (["--regex", r"p[xd]"], ["/px", "/x.pdf"]),
    ],
)
def test_delete_patterns(command, words, deleted):
    urls = {
        path: Request(f"https://a.test{path}").url for path in ("/p", "/p?a[]=1", "/px", "/x.pdf")
    }
    make_job(command.folder, urls.values())
    assert command.json("delete", *words) == {"deleted": len(deleted)}
    assert command.queued() == [url for path, url in urls.items() if path not in deleted]


def test_deleting_from_more_hosts_than_stay_in_memory(web, job, command, monkeypatch):
    monkeypatch.setattr(editor, "_HOSTS_IN_MEMORY", 2)
    sites = web.sites(8)
    job.queue([url for site in sites for url in site.urls(2)])
    assert command.json("delete", "*/0") == {"deleted": 8}
    assert job().fetched == sorted(site.url("/1") for site in sites)


def test_an_interrupted_edit_changes_nothing(command, monkeypatch):
    urls = [*pages("a.test", 2), *pages("b.test", 2)]
    make_job(command.folder, urls)

    def finish(self, record, *rest):
        if record.queue.host == "b.test":
            raise KeyboardInterrupt
        real(self, record, *rest)

    real = SQLiteStore.finish
    monkeypatch.setattr(SQLiteStore, "finish", finish)
    assert command.error("delete", "*", code=130) == "Interrupted."
    assert command.queued() == urls


def test_a_starting_crawl_waits_for_an_edit(web, job):
    site = web.site()
    job.queue([site.url()])
    with locks.editing(job.folder):
        store = SQLiteStore(job.folder, new_run=False)
        running = job.start()
        running.wait_until(lambda: running.logged("Waiting for a scrapy visitstate command"))
        released = monotonic()
        store.abandon()
    assert running.wait().fetched == [site.url()]
    assert site.visits[0].start > released


class Caseless:
    def fingerprint(self, request):
        return fingerprint(request.replace(url=request.url.lower()))


def test_urls_are_told_apart_as_the_job_does(web, job, command):
    site = web.site()
    name = f"{__name__}.Caseless"
    job([site.url("/page")], REQUEST_FINGERPRINTER_CLASS=name)
    setting = f"REQUEST_FINGERPRINTER_CLASS={name}"
    assert f"add -s {setting}" in command.error("why", site.url("/page"))
    assert f"add -s {setting}" in command.error("forget", site.url("/page"))
    assert command.json("why", site.url("/PAGE"), "-s", setting)["status"] == "fetched"
