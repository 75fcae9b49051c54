"""The scheduler alone: its cost per request as hosts multiply, and while they all wait.

python -m benchmarks.scheduler --hosts 1 1000 1000000

Each host gets two requests. Then, with the engine paused, the benchmark takes a request, ends it,
and queues another for the same host, over and over. Requests are built and fingerprinted outside
the timing. For this frontier, ending a request includes the politeness work of a fetch, which stock
Scrapy does in its downloader and is not charged for.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request, Spider, signals
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response

from benchmarks.loopback import crawl_settings, host_name
from benchmarks.server import Server
from benchmarks.workloads import Workload
from scrapy_visitstate.engine.runtime import OPEN
from scrapy_visitstate.frontier.lease import Attempts, FetchResult
from scrapy_visitstate.frontier.outcomes import Ending, Outcome

FETCHED, RESPONSE = Ending(Outcome.SUCCEEDED, "200"), Response("http://a.test/")
OURS = {"SCHEDULER": "scrapy_visitstate.Scheduler"}


class Cycles(Spider):
    name = "cycles"
    job: argparse.Namespace

    async def start(self) -> AsyncIterator[Any]:
        engine, numbers = self.crawler.engine, itertools.count()
        engine.pause()
        scheduler = engine._slot.scheduler
        for host in range(self.job.hosts[0]):
            for _ in range(2):
                scheduler.enqueue_request(Request(f"http://{host_name(host)}/{next(numbers)}"))
        costs = [self._cost(scheduler, numbers) for _ in range(3)]
        print(json.dumps([round(cost) for cost in sorted(costs)]), flush=True)
        os._exit(0)  # Closing would take longer than the benchmark.
        yield

    def _cost(self, scheduler: Any, numbers: Any) -> float:
        spent, count = 0.0, 0
        while spent < self.job.seconds / 10:
            started = time.perf_counter()
            request = scheduler.next_request() or scheduler.next_request()
            self._end(request)
            spent += time.perf_counter() - started
            following = Request(f"{request.url.rpartition('/')[0]}/{next(numbers)}")
            self.crawler.request_fingerprinter.fingerprint(following)
            started = time.perf_counter()
            scheduler.enqueue_request(following)
            spent, count = spent + time.perf_counter() - started, count + 1
        return spent / count * 1e6

    def _end(self, request: Request) -> None:
        if (runtime := OPEN.get(self.crawler)) is not None:
            download = runtime.downloads.find(request)
            lease, download.ending, download.response = download.lease, FETCHED, RESPONSE
            runtime.frontier.try_start(lease)
            runtime.frontier.fetched(lease, FetchResult(responded=True), Attempts())
            runtime.frontier.confirm(lease)
            runtime.internals.request_done(request)


class Waiting(Spider):
    """Its hosts wait a long delay, but for one, whose wake-ups are timed."""

    name = "waiting"
    job: argparse.Namespace

    async def start(self) -> AsyncIterator[Request]:
        self._starts: list[float] = []
        self.crawler.signals.connect(self._started, signals.request_reached_downloader)
        self._watch = asyncio.create_task(self._measure())
        for host in range(1, self.job.hosts[0] + 1):
            for page in range(2):
                yield Request(f"http://{host_name(host)}:{self.job.port}/{page}")

    def parse(self, response: Any) -> None:
        pass

    def _started(self) -> None:
        self._starts.append(time.monotonic())

    async def _measure(self) -> None:
        while len(self._starts) < self.job.hosts[0]:
            await asyncio.sleep(0.1)
        await asyncio.sleep(self.job.seconds / 5)
        before = time.process_time()
        await asyncio.sleep(self.job.seconds)
        busy = (time.process_time() - before) / self.job.seconds
        self._starts.clear()
        for page in range(1000):
            self.crawler.engine.crawl(Request(f"http://{host_name(0)}:{self.job.port}/{page}"))
        await asyncio.sleep(self.job.seconds)
        while len(self._starts) < 3:  # A busy machine may not have a gap to time yet.
            await asyncio.sleep(0.1)
        late = [(b - a - 0.1) * 1000 for a, b in itertools.pairwise(self._starts[1:])]
        figures = {
            "idle_cpu_percent": busy * 100,
            "median_late_ms": statistics.median(late),
            "most_late_ms": max(late),
        }
        print(json.dumps({name: round(value, 2) for name, value in figures.items()}), flush=True)
        os._exit(0)  # Closing would take longer than the benchmark.


def run_child(job: argparse.Namespace) -> None:
    settings = crawl_settings(100) | {"LOG_ENABLED": False}
    if job.child == "waiting":
        slots = {host_name(0): {"delay": 0.1}}
        settings |= OURS | {"DOWNLOAD_DELAY": 3600, "DOWNLOAD_SLOTS": slots, "JOBDIR": job.jobdir}
    elif job.child == "ours":
        settings |= OURS | {"VISITSTATE_IP_ENABLED": False}
    process = AsyncCrawlerProcess(settings)
    process.crawl(Waiting if job.child == "waiting" else Cycles, job=job)
    process.start()


def ask_child(*arguments: object) -> Any:
    command = [sys.executable, "-m", "benchmarks.scheduler", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            return json.loads(child.stdout.readline())
        finally:
            child.kill()


async def measure_waiting(job: argparse.Namespace, *options: str) -> Any:
    async with Server(Workload(job.waiting_hosts, 100)).listening() as server:
        arguments = "--hosts", job.waiting_hosts, "--seconds", job.seconds, "--port", server.port
        return await asyncio.to_thread(ask_child, "--child=waiting", *arguments, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, nargs="+", default=[1, 100, 10_000, 1_000_000])
    parser.add_argument("--waiting-hosts", type=int, default=3000)
    parser.add_argument("--seconds", type=float, default=15)
    for name in ("child", "port", "jobdir"):
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.child:
        run_child(job)
        return
    figures: dict[str, Any] = {"waiting": asyncio.run(measure_waiting(job))}
    with tempfile.TemporaryDirectory() as folder:
        figures["waiting, with JOBDIR"] = asyncio.run(measure_waiting(job, f"--jobdir={folder}"))
    for hosts in job.hosts:
        figures[f"µs per request, {hosts} hosts"] = {
            side: ask_child(f"--child={side}", "--hosts", hosts, "--seconds", job.seconds)
            for side in ("ours", "stock")
        }
    print(json.dumps(figures, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
