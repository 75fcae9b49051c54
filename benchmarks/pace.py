"""Crawls of sites that a real nginx limits, judged by its log.

python -m benchmarks.pace 10/s 10/s+burst+503 connections:ours,hand

A case is a limit and its options, joined by "+", and perhaps the sides to run. Each site has as
many pages as its limit allows in a minute.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.loopback import FIRST_ADDRESS, crawl_settings, host_name
from benchmarks.server import Server
from benchmarks.sides import SETTINGS
from benchmarks.throughput import running
from benchmarks.workloads import Workload
from tests.support.nginx import PROGRAM, nginx

SIDES = "ours", "hand", "stock", "autothrottle", "crawlee"
_LIMITS = [f"{rate}/s{burst}" for rate in (2, 10, 50) for burst in ("", "+burst")]
PLAN = [
    *(f"{limit}{status}" for limit in _LIMITS for status in ("", "+503")),
    *("connections+slow", "10/s+names"),
    *(f"{limit}{status}+slow:ours,hand" for limit in _LIMITS for status in ("", "+503")),
    "10/s+names+slow:ours,hand",
]
BURST, CONNECTIONS, NAMES, LATENCY = 5, 2, 20, 0.1
#: The delay that is set by hand, as a multiple of the limit's. Less than this draws refusals.
MARGIN = 1.03
#: A crawl is ended when it has taken so many times as long as its limit needs.
PATIENCE = 3


@dataclass
class Case:
    name: str
    seconds: float

    def __post_init__(self) -> None:
        limit, *self.options = self.name.split("+")
        self.rate = 0 if limit == "connections" else int(limit.removesuffix("/s"))
        self.latency = LATENCY * ("slow" in self.options)
        self.hosts = NAMES if "names" in self.options else 1
        self.pages = round(self.seconds * (self.rate or CONNECTIONS / self.latency))

    def configuration(self, backend: str) -> dict[str, str]:
        status = 503 if "503" in self.options else 429
        burst = f"burst={BURST} nodelay" if "burst" in self.options else ""
        if self.rate:
            zone = f"limit_req_zone $server_port zone=all:1m rate={self.rate}r/s;"
            limit = f"limit_req zone=all {burst}; limit_req_status {status};"
        else:
            zone = "limit_conn_zone $server_port zone=all:1m;"
            limit = f"limit_conn all {CONNECTIONS}; limit_conn_status {status};"
        proxy = f"proxy_pass http://{backend}; proxy_set_header Host $host;"
        return {"http": zone, "server": f"{limit} location / {{ {proxy} }}"}

    def settings(self, side: str) -> dict[str, Any]:
        by_hand = {"DOWNLOAD_DELAY": MARGIN / self.rate} if self.rate else {}
        by_hand = by_hand or {"CONCURRENT_REQUESTS_PER_DOMAIN": CONNECTIONS}
        return {
            "ours": SETTINGS["ours"],
            "hand": SETTINGS["ours"] | by_hand,
            "stock": {},
            "autothrottle": {"AUTOTHROTTLE_ENABLED": True},
        }[side]


class Backend(Server):
    def latency(self, host: int) -> float:
        return self.workload.latency * random.uniform(0.5, 1.5)


class Listed(Spider):
    name = "bench"
    meta: dict[str, str]

    async def start(self) -> Any:
        async for request in super().start():
            yield request.replace(meta=self.meta)

    def parse(self, response: object) -> None:
        pass


def run_scrapy(case: Case, side: str, port: int) -> None:
    common = {"DOWNLOAD_DELAY": 0, "CONCURRENT_REQUESTS_PER_DOMAIN": 4, "LOG_LEVEL": "CRITICAL"}
    process = AsyncCrawlerProcess(crawl_settings(1) | common | case.settings(side))
    urls = [f"http://{host_name(n % case.hosts)}:{port}/{n}" for n in range(case.pages)]
    meta = {"download_slot": "all"} if side == "hand" and case.hosts > 1 else {}
    process.crawl(Listed, start_urls=urls, meta=meta)
    process.start()


async def run_crawlee(case: Case, port: int) -> None:
    """With the request manager that backs off at a 429."""
    from crawlee import ConcurrencySettings, service_locator
    from crawlee.crawlers import HttpCrawler
    from crawlee.request_loaders import ThrottlingRequestManager
    from crawlee.storage_clients import MemoryStorageClient
    from crawlee.storages import RequestQueue

    service_locator.set_storage_client(MemoryStorageClient())
    crawler = HttpCrawler(
        request_manager=ThrottlingRequestManager(
            await RequestQueue.open(),
            domains=[str(FIRST_ADDRESS)],
            request_manager_opener=RequestQueue.open,
        ),
        concurrency_settings=ConcurrencySettings(1, 4, desired_concurrency=4),
        request_handler=lambda context: asyncio.sleep(0),
        configure_logging=False,
    )
    await crawler.run([f"http://{FIRST_ADDRESS}:{port}/{n}" for n in range(case.pages)])


async def measure(case: Case, side: str, room: asyncio.Semaphore) -> dict[str, float]:
    workload = Workload(case.hosts, 1, latency=case.latency)
    async with room, Backend(workload).listening() as backend:
        address = str(FIRST_ADDRESS)
        with nginx(address=address, **case.configuration(f"{address}:{backend.port}")) as server:
            options = case.name, f"--seconds={case.seconds}", f"--crawl={side}:{server.port}"
            quiet = {"stderr": subprocess.DEVNULL} if side == "crawlee" else {}
            with running(sys.executable, "-m", "benchmarks.pace", *options, **quiet) as process:
                deadline = time.monotonic() + PATIENCE * max(case.seconds, 60)
                while process.poll() is None and time.monotonic() < deadline:
                    await asyncio.sleep(0.2)
            visits = server.visits
    fetched = {visit.path for visit in visits if visit.status == 200}
    figures = {
        "pages": case.pages,
        "lost": case.pages - len(fetched),
        "seconds": round(visits[-1].end - visits[0].end, 1),
        "refused_percent": round(100 * sum(v.status != 200 for v in visits) / len(visits), 1),
    }
    print(case.name, side, figures, file=sys.stderr)
    return figures


async def compare(job: argparse.Namespace) -> dict[str, dict[str, Any]]:
    room, runs = asyncio.Semaphore(job.at_once), {}
    for entry in job.cases:
        name, _, sides = entry.partition(":")
        case = Case(name, job.seconds)
        runs[name] = {
            side: asyncio.create_task(measure(case, side, room))
            for side in (sides.split(",") if sides else SIDES)
            if side != "crawlee" or case.hosts == 1  # It cannot be given the benchmark's resolver.
        }
    return {name: {side: await run for side, run in each.items()} for name, each in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=PLAN)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--at-once", type=int, default=4, help="these crawls mostly wait")
    parser.add_argument("--crawl", help=argparse.SUPPRESS)
    job = parser.parse_args()
    if PROGRAM is None:
        sys.exit("This benchmark needs nginx.")
    if not job.crawl:
        print(json.dumps(asyncio.run(compare(job)), indent=2))
        return
    case, (side, port) = Case(job.cases[0], job.seconds), job.crawl.split(":")
    if side == "crawlee":
        asyncio.run(run_crawlee(case, int(port)))
    else:
        run_scrapy(case, side, int(port))


if __name__ == "__main__":
    main()
