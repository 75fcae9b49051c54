"""The benchmarks still run. Their figures mean nothing at this size.

Each waits for a count of pages, since a busy machine may fetch none in a given time.
"""

import asyncio
import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.command import COMMANDS
from benchmarks.loopback import address_of, one_port
from benchmarks.server import LAG, Server
from benchmarks.workloads import WORKLOADS, Workload
from scrapy_visitstate.features.traps.site import PATIENCE
from tests.control.command import Command
from tests.support.runner import scrapy_has

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not scrapy_has("TWISTED_DNS_RESOLVER"),
    reason="The benchmarks are for Linux and the newest Scrapy",
)


def run(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)


@pytest.mark.slow
def test_throughput():
    plan = "dense:ours+follow+jobdir,ours+tasks", "mixed:stock"
    more_than_seeds = WORKLOADS["dense"].hosts + 1
    size = "--rounds=1", "--warm-up=0", "--seconds=0.1", f"--pages={more_than_seeds}"
    figures = json.loads(run("throughput", *plan, *size))
    assert figures["dense"]["ours+follow+jobdir"]["pages"][1] >= more_than_seeds
    assert figures["dense"]["ours+tasks"]["pages"][1] >= more_than_seeds
    stock = figures["mixed"]["stock"]
    assert stock["runs"] == 1
    # A run that broke a limit has no other figure.
    assert stock["breaches"][1] > 0 or stock["pages"][1] >= more_than_seeds


@pytest.mark.slow
def test_cores(postgres_programs):
    figures = json.loads(run("cores", "--rounds=1", "--warm-up=0", "--seconds=0.1"))["--workers 2"]
    assert figures["speed_up"][1] > 0
    assert [figures[name][1] for name in ("fetched_twice", "items_missing")] == [0, 0]


def test_server_sees_each_limit_broken():
    hasty, crowded = Server(Workload(1, 1, delay=LAG + 60)), Server(Workload(1, 1, concurrency=1))
    for server in (hasty, crowded):
        server.arrive(0)
        assert server.breaches == 0
        server.arrive(0)
        assert server.breaches == 1


def test_a_port_taken_on_a_later_address_is_passed_over():
    async def listen(addresses, port):
        if port and not taken:
            taken.append(stack.enter_context(socket.create_server((addresses[-1], port))))
        return await asyncio.get_running_loop().create_server(asyncio.Protocol, addresses, port)

    async def connect_to_each():
        async with one_port(listen, 3) as port:
            for number in range(3):
                socket.create_connection((address_of(number, 3), port)).close()
            return port

    taken = []
    with ExitStack() as stack:
        assert asyncio.run(connect_to_each()) != taken[0].getsockname()[1]


@pytest.mark.slow
def test_disk():
    figures = json.loads(run("disk", "--requests=300", "--hosts=20", "--pages=5"))
    assert figures["queue"]["us_per_request"] > 0
    assert figures["bytes_per_request"] > 0
    assert figures["resume"]["pages"] >= 5


@pytest.mark.slow
def test_scheduler():
    figures = json.loads(run("scheduler", "--hosts=3", "--waiting-hosts=2", "--seconds=1.5"))
    for side in ("ours", "stock"):
        assert min(figures["µs per request, 3 hosts"][side]) > 0
    for waiting in (figures["waiting"], figures["waiting, with JOBDIR"]):
        # Starts that were not paced at all would be 100 ms early.
        assert waiting["most_late_ms"] >= waiting["median_late_ms"] > -50


@pytest.mark.slow
def test_tasks():
    figures = json.loads(run("tasks", "--tasks=5", "--pages=3"))
    assert (figures["complete_tasks"], figures["pages"]) == (5, 15)
    assert figures["peak_rss_mb"] > 0


@pytest.mark.slow
def test_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("BENCH_LONGEST_QUEUE", "100")
    output = run("command", "--hosts=10", "--repeats=1", f"--jobdir={tmp_path}")
    start_up, *timed = re.findall(r"^ *(-?[\d.]+) s  (.*)", output, flags=re.MULTILINE)
    assert float(start_up[0]) > 0
    assert len(timed) == len(COMMANDS)
    command = Command(tmp_path, capsys)
    assert command.json("status")["queued"] == 109
    assert command.json("why", "https://h0.test/99")["status"] == "queued"


@pytest.mark.slow
def test_crowded():
    figures = json.loads(run("crowded", "--hosts=100", "--seconds=0.1", "--rounds=1"))
    assert all(side["site_pages_per_s"][1] > 0 for side in figures.values())
    assert figures["behind the crowd"]["first_page_s"][1] > 0


@pytest.mark.slow
def test_endurance():
    tenths = json.loads(run("endurance", "--pages=300"))
    assert (len(tenths), tenths[-1]["pages"] >= 300) == (10, True)


@pytest.mark.slow
def test_pace(nginx):
    [sides] = json.loads(run("pace", "10/s+slow:ours,stock", "--seconds=2")).values()
    assert (sides["ours"]["pages"], sides["ours"]["lost"]) == (20, 0)
    assert sides["stock"]["refused_percent"] > 0


@pytest.mark.slow
def test_log(tmp_path):
    figures = json.loads(run("log", "--rows=2000", "--hosts=10", f"--jobdir={tmp_path}"))
    assert figures["bytes_beyond_url"] > 0
    assert all(answer["lines"] for answer in figures["commands"].values())


@pytest.mark.slow
def test_links(nginx, tmp_path):
    (tmp_path / "index.html").write_text('<a href="gone">x</a><img src="index.html">')
    figures = json.loads(run("links", f"--site={tmp_path}", "--sides=ours", "--rounds=1"))
    assert figures["ours"]["pairs"] == 1


@pytest.mark.slow
def test_crawl_spider(nginx):
    [sides] = json.loads(run("crawl_spider", "dense", "--pages=2", "--rounds=1")).values()
    assert [(side["pages"], side["same_pages"]) for side in sides.values()] == [(40, True)] * 2


@pytest.mark.slow
def test_traps():
    figures = json.loads(run("traps", "subdomains", "--seeds=100"))["subdomains"]
    assert figures["lost"] == [0]
    assert 500 + PATIENCE <= figures["fetches"][0] <= 500 + 2 * PATIENCE


@pytest.mark.slow
def test_nightly():
    figures = json.loads(run("nightly", "--pages=30", "--nights=1", "--changing=0.1"))["honest"]
    assert (figures["freshness"], figures["most_percent"] < 100) == (1, True)


@pytest.mark.slow
def test_priorities():
    figures = json.loads(run("priorities", "order", "--hosts=50", "--sides=ours"))
    assert figures["ours"]["best_percent"] > 50


@pytest.mark.slow
def test_orders():
    figures = json.loads(run("orders", "--hosts=3"))["3"]
    assert figures["retry"]["retried"] == figures["exclude --undo"]["restored"] == 30
    assert figures["delete"]["deleted"] == figures["exclude"]["excluded"] == 30
