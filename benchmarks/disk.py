"""The store on disk at scale: cost per request, memory, size, stalls, and the time to resume.

python -m benchmarks.disk --requests 1000000 --hosts 100000

One process queues the requests through the scheduler, with the engine paused. A second resumes
the job and crawls for a while, at a delay long enough to fill its memory with waiting hosts. Once
every host has a request, one in a hundred goes to a dead host, which the second process purges.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.loopback import crawl_settings, host_name, one_port
from scrapy_visitstate.frontier.frontier import Frontier
from scrapy_visitstate.stores.sqlite.background import BackgroundCommits

ADDRESSES = 200
TICK = 0.005


class Bench(Spider):
    name = "disk"
    job: argparse.Namespace

    async def start(self) -> AsyncIterator[Any]:
        self.figures = {"longest_stall_ms": 0.0, "longest_gc_ms": 0.0, "refused": 0}
        self._gc_time = self._gc_began = 0.0
        gc.callbacks.append(self._time_gc)
        self._time_calls(Frontier, "save", "commit")
        self._time_calls(BackgroundCommits, "commit", "commit")
        for name in ("add", "next_lease", "fetched", "finish", "advance"):
            self._time_calls(Frontier, name, "frontier_call")
        self._watch = asyncio.create_task(self._watch_for_stalls())
        if self.job.phase == "queue":
            await self._queue()
        return
        yield

    async def _queue(self) -> None:
        engine, job = self.crawler.engine, self.job
        engine.pause()
        scheduler, rng = engine._slot.scheduler, random.Random(0)
        started = time.perf_counter()
        for number in range(job.requests):
            host = host_name(number if number < job.hosts else rng.randrange(job.hosts))
            if number == 0 or (number >= job.hosts and number % 100 == 0):
                host = "dead.test"
            site = f"http://{host}:{job.port}"
            request = Request(
                f"{site}/articles/{number}",
                errback=self.failed,
                headers={"Referer": f"{site}/articles/{number // 7}"},
                meta={"depth": 3} | ({"visitstate_revisit": True} if job.recurring else {}),
            )
            scheduler.enqueue_request(request)
            if number % 50 == 0:
                await asyncio.sleep(0)
        self.figures["us_per_request"] = (time.perf_counter() - started) / job.requests * 1e6
        self._closing = asyncio.create_task(engine.close_spider_async(reason="queued"))
        self._watch.cancel()

    async def _watch_for_stalls(self) -> None:
        """Python's garbage collections are taken out of the stalls, and reported apart."""
        while True:
            before = time.perf_counter() - self._gc_time
            await asyncio.sleep(TICK)
            self._note_longest("stall", time.perf_counter() - self._gc_time - before - TICK)

    def _time_calls(self, cls: type, name: str, what: str) -> None:
        """A stall is a whole turn of the event loop, Scrapy's work included. These are ours."""
        method = getattr(cls, name)
        self.figures[f"longest_{what}_ms"] = 0.0

        def timed(*arguments: Any) -> Any:
            before = time.perf_counter() - self._gc_time
            result = method(*arguments)
            self._note_longest(what, time.perf_counter() - self._gc_time - before)
            return result

        setattr(cls, name, timed)

    def _time_gc(self, phase: str, _: object) -> None:
        if phase == "start":
            self._gc_began = time.perf_counter()
        else:
            took = time.perf_counter() - self._gc_began
            self._gc_time += took
            self._note_longest("gc", took)

    def _note_longest(self, what: str, seconds: float) -> None:
        name = f"longest_{what}_ms"
        self.figures[name] = max(self.figures[name], seconds * 1000)

    def parse(self, response: Any) -> None:
        self.figures.setdefault("first_fetch_s", time.time() - self.job.launched)
        self.figures["pages"] = self.figures.get("pages", 0) + 1

    def failed(self, failure: Any) -> None:
        self.figures["refused"] += 1


def run_phase(job: argparse.Namespace) -> None:
    settings = crawl_settings(ADDRESSES) | {
        "SCHEDULER": "scrapy_visitstate.Scheduler",
        "JOBDIR": job.folder,
        "DOWNLOAD_DELAY": 60,
        "VISITSTATE_FAILURES": {"dns": {"retries": 0}},
        "CLOSESPIDER_TIMEOUT": job.seconds if job.phase == "resume" else 0,
        "CLOSESPIDER_PAGECOUNT": job.pages,
        "LOG_LEVEL": "CRITICAL",
    }
    process = AsyncCrawlerProcess(settings)
    crawler = process.create_crawler(Bench)
    process.crawl(crawler, job=job)
    process.start()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(crawler.spider.figures | {"peak_rss_mb": peak / 1024}))


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(4096)
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")
    writer.close()


async def measure(job: argparse.Namespace) -> dict[str, Any]:
    figures: dict[str, Any] = {"requests": job.requests, "hosts": job.hosts}
    async with one_port(partial(asyncio.start_server, answer), ADDRESSES) as port:
        with tempfile.TemporaryDirectory() as folder:
            for phase in ("queue", "resume"):
                command = [sys.executable, "-m", "benchmarks.disk", *sys.argv[1:]]
                command += [f"--phase={phase}", f"--folder={folder}", f"--port={port}"]
                command += [f"--launched={time.time()}"]
                output = await asyncio.to_thread(subprocess.check_output, command)
                figures[phase] = {
                    name: round(value, 1) for name, value in json.loads(output).items()
                }
                if phase == "queue":
                    size = sum(path.stat().st_size for path in Path(folder).iterdir())
                    figures["bytes_per_request"] = round(size / job.requests)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--hosts", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=60, help="how long the resumed job crawls")
    parser.add_argument("--pages", type=int, default=0, help="end it sooner, at so many pages")
    parser.add_argument("--recurring", action="store_true", help="make every request recur")
    for name, kind in {"phase": str, "folder": str, "port": int, "launched": float}.items():
        parser.add_argument(f"--{name}", type=kind, help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.phase:
        run_phase(job)
    else:
        print(json.dumps(asyncio.run(measure(job)), indent=2))


if __name__ == "__main__":
    main()
