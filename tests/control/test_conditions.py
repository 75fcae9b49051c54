"""What the command says of hosts and of the crawl, and how it finds hosts."""

import signal

import pytest

from scrapy_visitstate.control.job import hosts, status
from scrapy_visitstate.control.job import job as job_module
from scrapy_visitstate.frontier.hosts.record import Health
from tests.control.command import make_job, pages, troubled
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import page
from tests.support.behaviours import status as answer
from tests.support.settings import HOUR

LONG_WAITS = {"VISITSTATE_FAILURES": {"connect": {"wait": HOUR}, "server": {"retries": 0}}}


def names(command, *words):
    return [queue["host"] for queue in command.json("hosts", *words)]


@pytest.mark.parametrize("is_shared", [False, True])
def test_each_host_has_one_true_word(web, job, command, crawl, request, capsys, is_shared):
    start = job.start
    if is_shared:
        cluster = Cluster(crawl, request.getfixturevalue("postgres"))
        start, command = cluster.add, SharedCommand(cluster, capsys)
    dead, slow = web.sites(3, prefix="dead", up=False), web.site("slow.test")
    failing = web.site("failing.test", {"/": page()}, default=answer(500))
    seeds = [*(site.url() for site in dead), *slow.urls(5), *failing.urls(4)]
    running = start(seeds, VISITSTATE_HOSTS={"slow.test": {"delay": HOUR}}, **LONG_WAITS)

    def counts():
        return {name: n for name, n in command.json("status")["conditions"].items() if n}

    running.wait_until(lambda: len(running.failed) == 4)
    running.wait_until(lambda: counts() == {"snoozed": 1, "broken": 3, "failing": 1})
    command("freeze", "dead0.test")
    command("freeze", "unmet.test")
    assert names(command, "--state", "frozen", "--sort", "name") == ["dead0.test", "unmet.test"]
    assert "frozen by order" in command("queue", "unmet.test")
    assert counts() == {"snoozed": 1, "broken": 2, "failing": 1, "frozen": 2}
    assert names(command, "--state", "broken", "DEAD") == [site.name for site in dead]
    assert names(command, "--sort", "time")[0] == names(command)[0] == "slow.test"
    assert names(command, "--sort", "failures")[0] == "failing.test"
    assert names(command, "--address", slow.address) == ["slow.test"]
    assert names(command, f"test:{slow.port}") == ["slow.test"]
    limits = command.json("queue", f"slow.test:{slow.port}")["limits"]
    assert limits[0] == {"name": "Delay", "value": "3600 s", "source": "VISITSTATE_HOSTS"}
    assert command.json("why", f"slow.test:{slow.port}/0")["status"] == "fetched"


def test_a_few_bad_pages_are_no_failing_host():
    health = Health(answers=50)
    for error in ["server"] * 6 + [""] * 30:
        health.note_page(error)
        assert not health.failing
    assert health.error_share == 0
    for _ in range(7):
        health.note_page("server")
    assert health.failing


def test_finished_hosts_and_frozen_requests(web, job, command):
    done, frozen = web.sites(2)
    job.queue([done.url(), *frozen.urls(20)])
    command("freeze", frozen.name)
    job()
    words = command("status")
    assert "1 finished, 1 frozen" in words
    assert "20 requests in frozen queues, until scrapy visitstate unfreeze" in words
    [queue] = command.json("hosts", "--state", "finished")
    assert (queue["state"], queue["condition"]) == ("discarded", "finished")


def test_a_suspended_crawl_is_unresponsive_and_one_that_waits_is_not(
    web, job, command, monkeypatch
):
    monkeypatch.setattr(job_module, "_UNRESPONSIVE_AFTER", 3.0)
    site = web.site()
    running = job.start(site.urls(3), DOWNLOAD_DELAY=500)
    running.wait_until(lambda: running.items)
    running.wait_until(lambda: command.json("status")["age"] > 4)
    assert command.json("status")["condition"] == "running"
    running.send_signal(signal.SIGSTOP)
    running.wait_until(lambda: "unresponsive for" in command("status"))
    assert "does not respond" in command("why", site.url("/2"))
    running.kill()
    assert "is not running" in command.json("why", site.url("/2"))["note"]


def test_the_index_picks_the_right_few_of_many(command, monkeypatch):
    monkeypatch.setattr(hosts, "_SPARE", 0)
    monkeypatch.setattr(status, "SAMPLE", 5)
    urls = [url for number in range(60) for url in pages(f"h{number}.test", 1 + number % 20)]
    states = {f"h{n}.test": {"pages": n, "interval": 1 + 99 * (n == 5)} for n in range(60)}
    make_job(command.folder, urls, states | troubled("gone.test", "broken", "connect"))
    assert names(command, "--limit", 2) == ["h19.test", "h39.test"]
    assert names(command, "--limit", 2, "--sort", "pages") == ["h59.test", "h58.test"]
    assert names(command, "--limit", 2, "--sort", "time") == ["h5.test", "h19.test"]
    assert names(command, "--limit", 1, "--state", "broken") == ["gone.test"]
    assert command.json("status")["conditions"]["broken"] == 1
