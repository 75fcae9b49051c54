"""Looking at a stopped job."""

import csv
import io
import json
import pickle
import random
from pathlib import Path

import pytest

from scrapy_visitstate.control.job import status
from scrapy_visitstate.frontier.status.summary import POINTS, Point, ProgressHistory, recent_rate
from scrapy_visitstate.stores.sqlite import backend as overview
from tests.control.command import HOSTILE, make_job, pages, plant_tasks_and_revisits, troubled
from tests.support.behaviours import page


@pytest.fixture
def small_job(command):
    urls = [
        *pages("big.test", 9),
        *pages("slow.test", 4),
        *pages("ill.test", 2),
        "http://big.test/",
    ]
    states = {
        "big.test": {"pace": [1, 8, 0], "address": "192.0.2.1", "pages": 5},
        "slow.test": {"pace": [60, 8, 0], "address": "198.51.100.1", "pages": 7},
        **troubled("ill.test", "broken", HOSTILE),
        **troubled("dead.test", "purged", "dns: no such name"),
    }
    make_job(command.folder, urls, states)
    return sorted(urls)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "https://big https://slow https://ill http://big https://dead"),
        ("--limit 2", "https://big https://slow"),
        ("--sort time --limit 1", "https://slow"),
        ("--sort pages --limit 2", "https://slow http://big"),
        ("--sort failures --limit 2", "https://dead https://ill"),
        ("--sort name --limit 3", "http://big https://big https://dead"),
        ("--state purged", "https://dead"),
        ("--state broken --state purged", "https://ill https://dead"),
        ("--state inactive --match *L*", "https://slow https://ill"),
        ("--address 198.51.100.0/24", "https://slow"),
        ("--state busy", ""),
    ],
)
def test_hosts_are_filtered_and_sorted(command, small_job, words, expected):
    found = command.json("hosts", *words.split())
    assert " ".join(queue["origin"].removesuffix(".test") for queue in found) == expected


def test_many_hosts_are_paged_through_and_sampled(command, monkeypatch):
    monkeypatch.setattr(overview, "_PAGE", 7)
    monkeypatch.setattr(status, "SAMPLE", 20)
    sizes = dict(zip(range(60), random.Random(1).sample(range(1, 61), 60), strict=True))
    urls = [url for n, size in sizes.items() for url in pages(f"h{n}.test", size)]
    make_job(command.folder, urls, {f"h{n}.test": {"pace": [1, 1, 0]} for n in sizes})
    assert [q["queued"] for q in command.json("hosts", "--limit", 3)] == [60, 59, 58]
    assert len(command.json("hosts", "--limit", 0)) == 60
    found = command.json("status")
    assert (found["conditions"]["inactive"], found["hosts_are_estimated"]) == (60, True)
    assert [bound["queued"] for bound in found["bounds"]] == [60, 59, 58, 57, 56]


def test_status_names_the_slowest_host_and_not_the_longest_queue(command, small_job):
    found = command.json("status")
    assert (found["state"], found["queued"]) == ("stopped", 16)
    conditions = {name: n for name, n in found["conditions"].items() if n}
    assert conditions == {"inactive": 3, "broken": 1, "purged": 1}
    assert [(b["name"], b["queued"], b["seconds"]) for b in found["bounds"]] == [
        ("slow.test", 4, 180),
        ("big.test", 10, 9),
    ]
    text = command("status")
    assert "in about 3 min after it resumes" in text
    assert "host delay (DOWNLOAD_DELAY), on slow.test" in text
    assert "Revisits" not in text
    command("freeze", "slow.test")
    found = command.json("status")
    assert (found["frozen"], found["bottleneck"]["name"]) == (4, "big.test")


def test_queue_and_why(command, small_job):
    detail = command.json("queue", "https://BIG.test", "--limit", 2)
    assert [request["url"] for request in detail["requests"]] == pages("big.test", 2)
    assert (detail["queues"][0]["queued"], detail["has_more"]) == (9, True)
    assert "It has https://slow.test." in command.error("queue", "http://slow.test")
    assert "nothing for typo.test" in command.error("unfreeze", "typo.test")
    assert command.json("why", "slow.test/2#top")["position"] == 3
    assert command("why", "slow.test/2").endswith(". The crawl is not running.\n")
    assert command("why", "https://slow.test/9").startswith("https://slow.test/9 has not been")


def test_why_names_the_rule_that_may_have_dropped_a_link(web, job, command):
    site = web.site(routes={"/": page("/1", "http://b.test/"), "/1": page("/2")})
    job([site.url()], arguments={"allowed_domains": [site.name]}, DEPTH_LIMIT=1)
    offsite, deep = command("why", "http://b.test/"), command("why", site.url("/2"))
    assert ("allowed_domains" in offsite, "DEPTH_LIMIT" in offsite) == (True, False)
    assert "do not have ::1" in command("why", "http://[::1]/")
    assert ("allowed_domains" in deep, "DEPTH_LIMIT" in deep) == (False, True)


def test_export(command, small_job, tmp_path):
    path = tmp_path / "left.csv"
    assert command.json("export", "-o", path) == {"exported": 16}
    assert "exists" in command.error("export", "-o", path)
    *urls, _ = command("add", path, "--dry-run").splitlines()
    assert sorted(urls) == small_job
    lines = command("export", "--json", "--host", "ill.test").splitlines()
    assert [json.loads(line)["url"] for line in lines] == pages("ill.test", 2)
    command("export", "hosts", "-o", path, "--overwrite")
    rows = {row["origin"]: row for row in csv.DictReader(io.StringIO(path.read_text("utf-8")))}
    assert len(rows) == 5
    assert rows["https://dead.test"]["state"] == "purged"


def test_text_from_the_web_stays_text(command, small_job):
    escaped = r"=1+1 <img src=x onerror=alert(1)> [bold]x[/nope] \x1b[2J\x9b\u202e"
    assert escaped in command("hosts")
    assert escaped in command("queue", "ill.test")
    assert f"'{escaped}" in command("export", "hosts")
    assert command("hosts", "--json").rstrip().isprintable()
    assert command.json("queue", "ill.test")["queues"][0]["reason"] == HOSTILE
    assert command.error("why", HOSTILE, code=2).isprintable()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(command, tmp_path):
    make_job(command.folder, pages("a.test", 3), payload=pickle.dumps(Trap(tmp_path / "sprung")))
    for words in "status", "queue a.test", "why a.test/0", "export", "forget a.test/0", "delete *1":
        command(*words.split())
    assert command.queued() == ["https://a.test/2"]
    assert not (tmp_path / "sprung").exists()


def test_revisits_and_tasks_are_shown(command):
    plant_tasks_and_revisits(command.folder)
    assert "1,200 pages, 0 not due, about 48 fetches a day" in command("status")
    assert "1 running, 1 finished" in command("status")
    [task] = command.json("tasks", "--state", "running")["tasks"]
    assert (task["id"], task["open"]) == ("running", 4)
    assert command("tasks").count("https://a.test/") == 2


def test_history_of_a_week_is_bounded_and_keeps_its_rates():
    history = ProgressHistory(Point(0, 0, 0))
    for second in range(3, 7 * 86400 + 1, 3):
        history.add(Point(second, 5 * second, 0))
    points = history.points()
    assert len(points) <= 2 * POINTS + 1
    assert (points[0].time, points[-1].time - points[-100].time) == (0, 297)
    assert recent_rate(points, 30) == 5
