"""The benchmarks still run. Their figures mean nothing at this size.

Each waits for a count of pages, since a busy machine may fetch none in a given time.
"""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.loopback import address_of, one_port
from benchmarks.server import LAG, Server
from benchmarks.workloads import WORKLOADS, Workload
from tests.support.runner import scrapy_has

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not scrapy_has("TWISTED_DNS_RESOLVER"),
    reason="The benchmarks are for Linux and the newest Scrapy",
)


def run(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)


def test_throughput():
    plan = "dense:ours+follow+jobdir,ours+tasks", "mixed:stock"
    more_than_seeds = WORKLOADS["dense"].hosts + 1
    size = "--rounds=1", "--warm-up=0", "--seconds=0.1", f"--pages={more_than_seeds}"
    figures = json.loads(run("throughput", *plan, *size))
    assert figures["dense"]["ours+follow+jobdir"]["pages"][1] >= more_than_seeds
    assert figures["dense"]["ours+tasks"]["pages"][1] >= more_than_seeds
    assert figures["mixed"]["stock"]["runs"] == 1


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


def test_disk():
    figures = json.loads(run("disk", "--requests=300", "--hosts=20", "--pages=5"))
    assert figures["resume"]["pages"] >= 5


def test_scheduler():
    figures = json.loads(run("scheduler", "--hosts=3", "--waiting-hosts=2", "--seconds=1.5"))
    assert figures["µs per request, 3 hosts"].keys() == {"ours", "stock"}


def test_tasks():
    assert "peak_rss_mb" in run("tasks", "--tasks=5")


def test_command():
    assert "status" in run("command", "--hosts=10", "--repeats=1")
