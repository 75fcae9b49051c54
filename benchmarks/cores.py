"""What ``scrapy visitstate run`` gains over one process, with callbacks that take 10 ms of CPU.

python -m benchmarks.cores --rounds 3
python -m benchmarks.cores 2 4

The server counts the pages and the limits that are broken. It shares the cores with the crawl, as
does PostgreSQL. Times of CPU are in milliseconds for each page.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.cores_project import WORKLOAD
from benchmarks.server import Server
from benchmarks.throughput import running, until
from benchmarks.workers import cpu_seconds, print_spreads
from scrapy_visitstate.stores.folders import SERVER

ONE_PROCESS = "one process"


async def measure(workers: int | None, job: argparse.Namespace) -> dict[str, float]:
    """With no number of workers, it is ``scrapy crawl`` with a JOBDIR."""

    def totals() -> dict[str, float]:
        database = Path(folder, "job", SERVER, "data/postmaster.pid")
        return {
            "time": time.monotonic(),
            "pages": server.answered,
            "crawl_cpu": cpu_seconds(crawl.pid),
            "database_cpu": cpu_seconds(int(database.read_text().split()[0])) if workers else 0,
            "server_cpu": time.process_time(),
        }

    words = ["visitstate", "run", f"--workers={workers}"] if workers else ["crawl"]
    environment = os.environ | {"SCRAPY_SETTINGS_MODULE": "benchmarks.cores_project"}
    async with Server(WORKLOAD).listening() as server:
        with tempfile.TemporaryDirectory() as folder:
            words += ["busy", "-a", f"port={server.port}", "-s", f"JOBDIR={folder}/job"]
            command = sys.executable, "-m", "scrapy", *words, "-o", f"{folder}/items.jsonl"
            with running(*command, env=environment, stdout=subprocess.DEVNULL) as crawl:
                await until(server.first_request.is_set, crawl)
                await asyncio.sleep(job.warm_up)
                before = totals()
                await asyncio.sleep(job.seconds)
                await until(lambda: server.answered > before["pages"], crawl)
                if crawl.poll() is not None:
                    raise SystemExit("The crawl has ended early")
                spent = {name: value - before[name] for name, value in totals().items()}
                crawl.terminate()
                await until(lambda: False, crawl)
            items = sum(path.read_bytes().count(b"\n") for path in Path(folder).glob("*.jsonl"))
    pages = spent.pop("pages")
    return {
        "pages_per_s": pages / spent.pop("time"),
        **{f"{name}_ms": 1000 * seconds / pages for name, seconds in spent.items()},
        "breaches": server.breaches,
        "fetched_twice": server.answered - len(server.pages),
        "items_missing": len(server.pages) - items,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workers", nargs="*", type=int, default=[2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm-up", type=float, default=WORKLOAD.warm_up)
    parser.add_argument("--seconds", type=float, default=WORKLOAD.seconds)
    job = parser.parse_args()
    results = defaultdict(lambda: defaultdict(list))
    for workers in [None, *job.workers] * job.rounds:
        side = f"--workers {workers}" if workers else ONE_PROCESS
        figures = asyncio.run(measure(workers, job))
        if workers:  # Against the same round, so that a slow spell of the machine falls on both.
            figures["speed_up"] = figures["pages_per_s"] / results[ONE_PROCESS]["pages_per_s"][-1]
        print(side, figures, file=sys.stderr)
        for name, value in figures.items():
            results[side][name].append(value)
    print_spreads(results)


if __name__ == "__main__":
    main()
