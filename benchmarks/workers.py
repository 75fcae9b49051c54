"""Many workers on one crawl: their speed, the limits they break, and what the database spends.

python -m benchmarks.workers --rounds 3
python -m benchmarks.workers brisk:postgres:1 --seen 10000000

Each run has a new server. PostgreSQL keeps its default settings, fsync included.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from benchmarks.server import Server
from benchmarks.throughput import crawler, scratch_folder, until
from benchmarks.workloads import WORKLOADS
from scrapy_visitstate.stores.postgres import schema
from scrapy_visitstate.stores.postgres.location import Database, Location
from scrapy_visitstate.stores.postgres.session import Session
from tests.support import postgres_server

PLAN = [
    "latent:postgres+16:1,2,4",
    "latent:redis+16:1,4",
    "latent:ours+16:1",
    "brisk:postgres,ours+jobdir:1",
    "waiting:postgres:4",
]
_SIZE = "SELECT pg_total_relation_size('{0}') / greatest(count(*), 1) FROM {0}"


def cpu_seconds(pid: int) -> float:
    """Of the process and its children, living or not."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if str(pid) in (path.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


class Meter:
    """Reads what a PostgreSQL server has spent on the benchmark's crawl."""

    def __init__(self, server: postgres_server.Server, seen: int) -> None:
        self._server = server
        self._crawl = Location(Database(server.url), "bench")
        if seen:
            with closing(Session(self._crawl.database, self._crawl.schema)) as db:
                schema.prepare(db, self._crawl)
                db.run(
                    "INSERT INTO seen SELECT n, decode(left(md5(n::text), 24), 'hex'), 'fetched' "
                    f"FROM generate_series(1, {seen:d}) AS n"
                )
                db.run("VACUUM ANALYZE seen")
                db.run("CHECKPOINT")

    def totals(self) -> dict[str, float]:
        return {
            "db_cpu": cpu_seconds(self._server.process.pid),
            "commits": self._one("SELECT sum(batch) FROM workers"),
            "log_bytes": self._one("SELECT pg_current_wal_lsn() - '0/0'"),
        }

    def sizes(self) -> dict[str, float]:
        return {f"bytes_per_row_of_{t}": self._one(_SIZE.format(t)) for t in ("requests", "seen")}

    def _one(self, query: str) -> float:
        return float(self._server.run(query, crawl=self._crawl)[0][0])


async def measure(workload: str, side: str, count: int, seen: int) -> dict[str, float]:
    shape = WORKLOADS[workload]

    def totals() -> dict[str, float]:
        own = {"pages": server.answered, "breaches": server.breaches}
        own["worker_cpu"] = sum(cpu_seconds(worker.pid) for worker in workers)
        return own | (meter.totals() if meter else {})

    async with Server(shape).listening() as server:
        with ExitStack() as stack:
            folder, meter = stack.enter_context(scratch_folder(side)), None
            if "postgres" in side:
                database = stack.enter_context(postgres_server.throwaway(fsync="on"))
                os.environ["BENCH_STORE"], meter = database.url, Meter(database, seen)
            workers = [
                stack.enter_context(crawler(side, workload, server, folder)) for _ in range(count)
            ]
            await until(server.first_request.is_set, workers[0])
            await asyncio.sleep(shape.warm_up)
            before = await asyncio.to_thread(totals)
            await asyncio.sleep(shape.seconds)
            after = await asyncio.to_thread(totals)
            if any(worker.poll() is not None for worker in workers):
                raise SystemExit(f"A worker of {side} ended early on {workload}")
            return {
                **{f"{n}_per_s": (after[n] - before[n]) / shape.seconds for n in before},
                "breaches_in_all": server.breaches,
                "fetched_twice": server.answered - len(server.pages),
                **(meter.sizes() if meter else {}),
            }


def print_spreads(results: Mapping[str, Mapping[str, list[float]]]) -> None:
    summary = {
        case: {
            name: [round(pick(values), 3) for pick in (min, statistics.median, max)]
            for name, values in figures.items()
        }
        for case, figures in results.items()
    }
    print(json.dumps(summary, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plan", nargs="*", default=PLAN, metavar="WORKLOAD:SIDES:COUNTS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seen", type=int, default=0, help="keys to put in the seen set first")
    job = parser.parse_args()
    if any("redis" in entry for entry in job.plan) and not shutil.which("redis-server"):
        parser.error("scrapy-redis needs redis-server on PATH; install it, or name other sides")
    if not postgres_server.is_installed():
        parser.error(postgres_server.MISSING)
    cases = [
        (workload, side, int(count))
        for workload, sides, counts in (entry.split(":") for entry in job.plan)
        for side in sides.split(",")
        for count in counts.split(",")
    ]
    results = defaultdict(lambda: defaultdict(list))
    for case in cases * job.rounds:
        figures = asyncio.run(measure(*case, job.seen))
        print(*case, figures, file=sys.stderr)
        for name, value in figures.items():
            results[":".join(map(str, case))][name].append(value)
    print_spreads(results)


if __name__ == "__main__":
    main()
