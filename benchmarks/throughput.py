"""Pages a second, as the server counts them, for this frontier and its peers.

python -m benchmarks.throughput --rounds 3
python -m benchmarks.throughput mixed:ours,stock+1000

Each round runs every side once, so that a slow spell of the machine falls on all of them. A run in
which the server sees a limit broken does not count. The workload "finite" measures the pages that
are lost to a kill -9 instead.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.loopback import process_status
from benchmarks.server import Server
from benchmarks.workloads import WORKLOADS

_STOCK = "stock,stock+fifo+1000+items1+gc"
PLAN = [
    "flat:ours,ours+jobdir,ours+notune,stock,stock+jobdir,stock+items1+gc,crawlee",
    "flat:stock+sqlite,redis",
    f"wide:ours,ours+jobdir,{_STOCK}",
    f"mixed:ours,ours+jobdir,{_STOCK},crawlee",
    f"hostile:ours,ours+jobdir,{_STOCK}",
    "dense:ours+crawlspider,ours+crawlspider+jobdir,stock+crawlspider,crawlee",
    "dense:ours+follow,ours+tasks",
    "heavy:ours+cycles,ours+notune+cycles",
    "finite:ours+jobdir,stock+jobdir,stock+sqlite,redis",
]
PATIENCE = 300


@contextmanager
def running(*command: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def scratch_folder(side: str) -> Iterator[str]:
    """With a Redis server on a socket in it, if the side needs one."""
    with tempfile.TemporaryDirectory() as folder:
        if "redis" not in side:
            yield folder
            return
        command = "redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""
        with running(*command, cwd=folder, stdout=subprocess.DEVNULL):
            time.sleep(0.3)
            yield folder


def crawler(side: str, workload: str, server: Server, folder: str) -> Any:
    return running(
        sys.executable, "-m", "benchmarks.sides", side, workload, f"{server.port}", folder
    )


async def until(condition: Any, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition() and process.poll() is None and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


async def measure_rate(side: str, workload: str, job: argparse.Namespace) -> dict[str, float]:
    seconds = job.seconds or WORKLOADS[workload].seconds
    async with Server(WORKLOADS[workload]).listening() as server:
        with scratch_folder(side) as folder, crawler(side, workload, server, folder) as process:
            await until(server.first_request.is_set, process)
            await asyncio.sleep(server.workload.warm_up if job.warm_up is None else job.warm_up)
            before, began = server.answered, time.monotonic()
            await asyncio.sleep(seconds)
            await until(lambda: server.answered - before >= job.pages, process)
            pages, seconds = server.answered - before, time.monotonic() - began
            if process.poll() is not None:
                raise SystemExit(f"{side} ended early on {workload}")
            return {
                "pages": pages,
                "pages_per_s": pages / seconds,
                "peak_rss_mb": process_status(process.pid, "VmHWM") / 1024,
                "hosts_reached": len(server.under_way),
                "breaches": server.breaches,
            }


async def measure_loss(side: str, workload: str, job: argparse.Namespace) -> dict[str, float]:
    """Kill the crawl halfway, start it again, and let it end."""
    shape = WORKLOADS[workload]
    pages = shape.hosts * shape.pages_per_host
    async with Server(shape).listening() as server:
        with scratch_folder(side) as folder:
            for enough in (lambda: server.answered >= pages / 2, lambda: False):
                with crawler(side, workload, server, folder) as process:
                    await until(enough, process)
    return {"lost": pages - len(server.pages), "fetched_again": server.answered - len(server.pages)}


def summarize(runs: list[dict[str, float]]) -> dict[str, Any]:
    """The least, the median and the most of each figure, over the runs that count."""
    polite = [run for run in runs if not run.get("breaches")]
    summary: dict[str, Any] = {"runs": len(runs), "polite_runs": len(polite)}
    for name in runs[0]:
        values = [run[name] for run in (runs if name == "breaches" else polite)]
        if values:
            summary[name] = [round(pick(values)) for pick in (min, statistics.median, max)]
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plan", nargs="*", default=PLAN, metavar="WORKLOAD:SIDE,SIDE")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm-up", type=float, help="by default, the workload's own")
    parser.add_argument("--seconds", type=float, help="by default, the workload's own")
    parser.add_argument("--pages", type=int, default=0, help="count on until there are so many")
    job = parser.parse_args()
    if any("redis" in entry for entry in job.plan) and not shutil.which("redis-server"):
        parser.error("scrapy-redis needs redis-server on PATH; install it, or name other sides")
    results: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(job.rounds):
        for workload, sides in (entry.split(":") for entry in job.plan):
            measure = measure_loss if WORKLOADS[workload].pages_per_host else measure_rate
            for side in sides.split(","):
                results[workload][side].append(asyncio.run(measure(side, workload, job)))
                print(workload, side, results[workload][side][-1], file=sys.stderr)
    summaries = {
        workload: {side: summarize(runs) for side, runs in sides.items()}
        for workload, sides in results.items()
    }
    print(json.dumps(summaries, indent=2))


if __name__ == "__main__":
    main()
