"""A site on an idle address, queued behind very many hosts that share one slow address.

python -m benchmarks.crowded --hosts 100000

Each round crawls the site alone and then behind the crowd, with a JOBDIR and Scrapy's default
limits. The crowd answers in 1 s, and each of the site's pages links to five more.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.loopback import crawl_settings, host_name, process_status
from benchmarks.server import Server
from benchmarks.sides import SETTINGS, Links
from benchmarks.throughput import running, until
from benchmarks.workloads import Workload

#: Of two addresses, the even hosts have the first and the odd ones the second.
SITE = 1


class Crowded(Links):
    job: argparse.Namespace

    async def start(self) -> AsyncIterator[Request]:
        for number in range(self.job.hosts):
            yield Request(f"http://{host_name(2 * number)}:{self.job.port}/0", self.ignore)
        Path(self.job.folder, "queued").write_text(repr(time.monotonic()))
        yield Request(f"http://{host_name(SITE)}:{self.job.port}/0")

    def ignore(self, response: object) -> None:
        pass


class CrowdServer(Server):
    first_page = 0.0
    site_pages = 0

    def latency(self, host: int) -> float:
        return self.workload.latency if host == SITE else 1.0

    def page(self, host: int, path: bytes) -> bytes:
        if host == SITE:
            self.first_page = self.first_page or time.monotonic()
            self.site_pages += 1
        return super().page(host, path)


async def measure(hosts: int, job: argparse.Namespace) -> dict[str, float]:
    async with CrowdServer(Workload(2, 2, latency=job.latency)).listening() as server:
        with tempfile.TemporaryDirectory() as folder:
            options = f"--hosts={hosts}", f"--port={server.port}", f"--folder={folder}"
            with running(sys.executable, "-m", "benchmarks.crowded", *options) as process:
                await until(lambda: server.first_page, process)
                began, site, total = time.monotonic(), server.site_pages, server.answered
                await asyncio.sleep(job.seconds)
                await until(lambda: server.site_pages > site, process)
                seconds, site = time.monotonic() - began, server.site_pages - site
                return {
                    "first_page_s": server.first_page - float(Path(folder, "queued").read_text()),
                    "site_pages_per_s": site / seconds,
                    "crowd_pages_per_s": (server.answered - total - site) / seconds,
                    "peak_rss_mb": process_status(process.pid, "VmHWM") / 1024,
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=100_000)
    parser.add_argument("--latency", type=float, default=0.05, help="of the site")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    for name in ("port", "folder"):
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.port:
        own = {"JOBDIR": job.folder, "CONCURRENT_REQUESTS": 16}
        process = AsyncCrawlerProcess(crawl_settings(2) | SETTINGS["ours"] | own)
        process.crawl(Crowded, job=job)
        process.start()
        return
    runs: dict[str, list[Any]] = {"alone": [], "behind the crowd": []}
    for _ in range(job.rounds):
        for name, hosts in zip(runs, (0, job.hosts), strict=True):
            runs[name].append(asyncio.run(measure(hosts, job)))
    picks = min, statistics.median, max
    figures = {
        name: {key: [round(pick(r[key] for r in each), 2) for pick in picks] for key in each[0]}
        for name, each in runs.items()
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
