"""The size of a long crawl log, and the time and memory that the command takes to read it.

python -m benchmarks.log --rows 10000000

The log is written straight to a JOBDIR, as of a crawl of 500 pages a second. Each page was found on
another of its host, and 6 in 100 are redirects or errors.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.loopback import address_of, host_name
from scrapy_visitstate.frontier.crawl_log import LogEntry
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.stores.sqlite.files import DATABASE
from scrapy_visitstate.stores.sqlite.store import SQLiteStore

RATE = 500
_ENDS = [
    *[(Outcome.SUCCEEDED, 200)] * 94,
    *[(Outcome.REDIRECTED, 301), (Outcome.HTTP_ERROR, 404), (Outcome.GIVEN_UP, 500)] * 2,
]


def url_of(host: int, page: int) -> str:
    return f"https://{host_name(host)}/catalogue/products/item-{page}.html"


def entries(rows: int, hosts: int) -> Iterator[LogEntry]:
    rng, began = random.Random(0), time.time() - rows / RATE
    for number in range(rows):
        page, host = divmod(number, hosts)
        outcome, status = rng.choice(_ENDS)
        yield LogEntry(
            *(url_of(host, page), host_name(host), outcome, began + number / RATE),
            method="GET",
            duration=rng.expovariate(3),
            address=address_of(host, 1 + hosts // 3),
            status=status,
            bytes=rng.randrange(100_000),
            content_type="text/html",
            attempt=1,
            depth=page.bit_length(),
            found_on=url_of(host, page // 2) if page else None,
            redirect=url_of(host, -page) if status == 301 else None,
        )


def write(folder: Path, rows: int, hosts: int) -> dict[str, float]:
    store, url_bytes = SQLiteStore(folder), 0
    for number, entry in enumerate(entries(rows, hosts)):
        store.write_log([entry])
        url_bytes += len(entry.url)
        if not number % 10_000:
            store.commit(store.clock())
    store.close(store.clock())
    return {"bytes_beyond_url": round(((folder / DATABASE).stat().st_size - url_bytes) / rows)}


def measure(folder: Path, words: str) -> dict[str, float]:
    command = sys.executable, "-m", "scrapy", "visitstate", *words.split(), "--jobdir", folder
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        lines = sum(1 for _ in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    assert not status, f"{words} has failed"
    seconds = round(time.monotonic() - began, 2)
    return {"seconds": seconds, "peak_rss_mb": usage.ru_maxrss // 1024, "lines": lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--jobdir", type=Path, help="to keep the job, or to use one again")
    job = parser.parse_args()
    commands = [
        "log --help",  # Scrapy's start-up, which the others include.
        f"why {url_of(1, job.rows // job.hosts - 1)}",
        f"log --host {host_name(1)} --limit 0",
        f"log --host {host_name(1)} --status 4xx --limit 0",
        "log --outcome failed",
        "log --status 418",
        "log --task none",
        f"log --until {job.rows // RATE // 2}s",
        f"log --match {url_of(1, 1)}*",
        "log --match */nowhere",
        "report",
        f"report --until {job.rows // RATE // 2}s",
        f"report --host {host_name(1)}",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = job.jobdir or Path(scratch)
        size = {} if (folder / DATABASE).exists() else write(folder, job.rows, job.hosts)
        timed = {words: measure(folder, words) for words in commands}
    print(json.dumps({**size, "commands": timed}, indent=2))


if __name__ == "__main__":
    main()
