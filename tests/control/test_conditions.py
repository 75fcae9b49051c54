"""What the command says of hosts and of the crawl, and how it finds hosts."""

import signal
from time import monotonic

import pytest

from scrapy_visitstate.common.origins import Target
from scrapy_visitstate.control.job import hosts, status
from scrapy_visitstate.control.job import job as job_module
from scrapy_visitstate.frontier.hosts.learning import LearnedRate
from scrapy_visitstate.frontier.hosts.record import Health, HostRecord, LiveQueue
from scrapy_visitstate.frontier.records import Place, QueueKey
from scrapy_visitstate.frontier.states import QueueState, Wait
from scrapy_visitstate.frontier.status.snapshots import queue_snapshots
from tests.control.command import make_job, pages, troubled
from tests.control.test_features import views_of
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
    health = Health()
    for error in ["server"] * 6 + [""] * 30:
        health.note_page(error, 50)
        assert not health.failing
    assert (health.error_share, health.last_error) == (0, "")
    for _ in range(7):
        health.note_page("server", 50)
    assert health.failing


def test_a_host_fails_until_most_of_its_failed_pages_are_mended():
    health = Health()
    for pages_so_far, error in enumerate(["", "500", "500", "500", "500"], 1):
        health.note_page(error, pages_so_far)
    states = []
    for error in "", "500", "":
        health.note_page(error, 5, is_retry=True)
        states.append(health.failing)
    assert states == [True, True, False]


@pytest.mark.parametrize(
    ("live", "place"),
    [
        ((QueueState.SNOOZED, Wait.THROTTLED, 101.0), Place.QUEUE),
        ((QueueState.EMPTY, Wait.NOTHING, None), Place.DELAYED),
    ],
)
def test_a_request_whose_saved_wait_is_over_still_waits_for_the_learned_pace(live, place):
    origin = "https://a.test"
    record = HostRecord(last_start=100.0, learned_rate=LearnedRate(10.0, 0, "HTTP 429", 100.0, 0))
    record.display.live[origin] = LiveQueue(*live, 1, [])
    census = {(QueueKey("a.test", origin), place): 1}
    [queue] = queue_snapshots(record, census, {}, Target("a.test"), 104.0)
    assert (queue.waits_for, round(queue.due_in)) == ("learned pace", 6)


def test_what_people_type_for_a_url_or_an_address(command):
    urls = ["http://shop.test:8080/go?u=http://blog.test/", "http://cafe.de:8080/5"]
    urls += ["http://127.0.0.9:8080/5", "https://127.0.0.8/5"]
    make_job(command.folder, urls, {"cafe.de": {"address": "127.0.0.7"}})
    views = views_of(command.folder)
    for url in urls:
        bare = url.partition("://")[2]
        for text in bare, f'"{url}"', f" \u201c{bare}\u201d", f"<{url}>", f"'{url}'":
            assert views.find({"q": text}) == {"view": "why"}
            assert command.json("why", text)["url"] == url
    for text, found in {
        "127.0.0.7": ["cafe.de"],
        "127.0.0.9": ["127.0.0.9"],
        "127.0.0.4/30": ["cafe.de"],
        "'cafe.de'": ["cafe.de"],
    }.items():
        assert views.find({"q": text}) == {"view": "hosts"}
        assert names(command, text) == found
    assert names(command, "cafe.de:8080/5") == ["cafe.de"]
    assert names(command, "shop.test:8080/go?u=http://blog.test/") == ["shop.test"]


def test_finished_hosts_and_frozen_requests(web, job, command):
    done, frozen = web.sites(2)
    job.queue([done.url(), *frozen.urls(20)])
    command("freeze", frozen.name)
    job()
    words = command("status")
    assert "1 finished, 1 frozen" in words
    assert "ago, with 20 requests left in frozen queues" in words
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
    asked, last_commit = monotonic(), command.json("status")
    assert last_commit["condition"] == "running"
    running.send_signal(signal.SIGSTOP)
    running.wait_until(lambda: "unresponsive for" in command("status"))
    assert "does not respond" in command("why", site.url("/2"))
    running.kill()
    crashed = command.json("status")
    assert crashed["age"] < last_commit["age"] + monotonic() - asked - 1  # Not since that commit.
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
