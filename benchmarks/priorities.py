"""Measures how well priorities order a crawl of many hosts, by the server's log.

python -m benchmarks.priorities order --hosts 5000
python -m benchmarks.priorities urgent --hosts 100000

"order" queues 10 pages of each host with random priorities, and stops after a tenth. No host has a
delay and none has many of the best, so politeness allows just the best tenth. "urgent" adds one
request for a new host to a crawl whose downloader is full, several times, and times its start.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.loopback import crawl_settings, host_name, raise_file_limit
from benchmarks.server import Server
from benchmarks.sides import SETTINGS
from benchmarks.workloads import Workload

PAGES, ADDRESSES, URGENT = 10, 500, 5
BY_PRIORITY = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}
SIDES = "ours", "ours+jobdir", "stock", "stock+jobdir"


def priorities(hosts: int) -> dict[tuple[int, int], int]:
    rng = random.Random(0)
    return {(host, page): rng.randrange(1000) for host in range(hosts) for page in range(PAGES)}


class Queued(Spider):
    name = "queued"

    async def start(self):
        engine = self.crawler.engine
        engine.pause()
        even = {(host, 0): 0 for host in range(self.hosts)}
        for number, (page, priority) in enumerate(
            (even if self.is_urgent else priorities(self.hosts)).items()
        ):
            engine.crawl(Request(self.url(*page), priority=priority))
            if number % 1000 == 0:
                await asyncio.sleep(0)
        engine.unpause()
        yield Request(self.url(0, 0))
        for number in range(URGENT * self.is_urgent):
            await asyncio.sleep(3.3)
            print(time.monotonic(), flush=True)
            yield Request(self.url(self.hosts + number, 0), priority=1)

    def url(self, host: int, page: int) -> str:
        return f"http://{host_name(host)}:{self.port}/{page}"

    def parse(self, response):
        pass


def crawl(side: str, hosts: str, port: str, mode: str) -> None:
    raise_file_limit()
    settings = crawl_settings(ADDRESSES) | BY_PRIORITY | {"CONCURRENT_REQUESTS": 16}
    for part in side.split("+"):
        settings |= SETTINGS[part]
    with tempfile.TemporaryDirectory() as folder:
        process = AsyncCrawlerProcess(settings | ({"JOBDIR": folder} if "jobdir" in side else {}))
        process.crawl(Queued, hosts=int(hosts), port=port, is_urgent=mode == "urgent")
        process.start()


class Recorder(Server):
    def __init__(self, latency: float) -> None:
        super().__init__(Workload(0, ADDRESSES, latency=latency))
        self.arrivals: dict[int, float] = {}

    def arrive(self, host: int) -> None:
        self.arrivals.setdefault(host, time.monotonic())
        super().arrive(host)

    def latency(self, host: int) -> float:
        return self.workload.latency * random.uniform(0.5, 1.5)


async def measure(mode: str, side: str, hosts: int) -> dict[str, object]:
    budget = hosts * PAGES // 10
    async with Recorder(0.5 if mode == "urgent" else 0.01).listening() as server:
        words = "-m", __spec__.name, mode, "--crawl", side, str(hosts), str(server.port)
        process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=-1)

        def is_done() -> bool:
            if mode == "urgent":
                return all(hosts + number in server.arrivals for number in range(URGENT))
            return len(server.pages) >= budget

        while not is_done():
            assert process.returncode is None, "The crawl has ended early"
            await asyncio.sleep(0.01)
        process.terminate()
        output, _ = await process.communicate()
    if mode == "urgent":
        times = enumerate(map(float, output.split()), hosts)
        return {"seconds": [round(server.arrivals[host] - added, 2) for host, added in times]}
    ranks = priorities(hosts)
    least = sorted(ranks.values())[-budget]
    best = sum(ranks[host, int(page)] >= least for host, page in list(server.pages)[:budget])
    return {"best_percent": round(100 * best / budget, 1), "breaches": server.breaches}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=("order", "urgent"))
    parser.add_argument("--hosts", type=int, default=5000)
    parser.add_argument("--sides", default=",".join(SIDES))
    parser.add_argument("--crawl", nargs=3, help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.crawl:
        crawl(*job.crawl, job.mode)
    else:
        sides = job.sides.split(",")
        print(json.dumps({side: asyncio.run(measure(job.mode, side, job.hosts)) for side in sides}))


if __name__ == "__main__":
    main()
