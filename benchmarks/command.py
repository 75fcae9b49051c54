"""How long ``scrapy visitstate`` takes beyond Scrapy's start-up, on a job with many hosts.

python -m benchmarks.command --hosts 1000000

The job is written through the store, with no crawl. Every host has a saved state and one request.
One in a thousand has 50, the first has 100,000, and one in a hundred is broken.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scrapy import Request
from scrapy.utils.request import fingerprint

from scrapy_visitstate.frontier.answers import SavedHost
from scrapy_visitstate.frontier.records import QueueKey, Record, seen_key
from scrapy_visitstate.frontier.store import unheard
from scrapy_visitstate.stores.sqlite.files import DATABASE
from scrapy_visitstate.stores.sqlite.store import SQLiteStore

LONGEST_QUEUE = int(os.environ.get("BENCH_LONGEST_QUEUE", "100000"))
#: The last of the longest queue, whose position takes longest to count.
ASKED = f"https://h0.test/{LONGEST_QUEUE - 1}"
COMMANDS = (
    "status",
    f"why {ASKED}",
    "queue h0.test",
    "hosts",
    "hosts --state broken",
    *(f"hosts --sort {sort}" for sort in ("time", "pages", "failures", "name")),
    *(f"hosts --state {state}" for state in ("inactive", "snoozed", "finished", "banned")),
    "hosts 9999",
    "hosts --match *.nowhere",
    "hosts --address 192.0.2.7",
)


def build(folder: Path, hosts: int) -> None:
    store = SQLiteStore(folder, 256 * 2**20)
    now = store.clock()
    for number in range(hosts):
        name = f"h{number}.test"
        queue = QueueKey(name, f"https://{name}")
        for page in range(LONGEST_QUEUE if number == 0 else 50 if number % 1000 == 0 else 1):
            url, serial = f"{queue.origin}/{page}", store.new_id()
            # A real fingerprint would take most of the time.
            key = seen_key(fingerprint(Request(url)) if url == ASKED else url.encode())
            store.add(Record(serial, queue, url, key, bytes(40), sequence=serial), now, unheard)
        store.save([SavedHost(name, saved_state(number, queue.origin, now), {})])
        if number % 20_000 == 0:
            store.commit(now)
    store.close(store.clock())


def saved_state(number: int, origin: str, now: float) -> dict[str, object]:
    visit = {"health": {"answers": 1}, "last_queued": f"{origin}/0", "last_dequeued": f"{origin}/"}
    state = {"address": f"192.0.2.{number % 250}", "pace": [1.0, 8, 0.0], "pages": 1}
    state |= {"last_start": now, "last_end": now, "interval": 1.0, "visits": {origin: visit}}
    if number % 100 == 99:
        visit["health"] = {"failures": 2, "broken_since": now, "reason": "connect: refused"}
        state["trouble"] = "broken"
    return state


def seconds(words: list[str], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "scrapy", *words], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--jobdir", type=Path, help="keep the job here, and use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.jobdir or Path(scratch)
        if not (folder / DATABASE).exists():
            build(folder, options.hosts)
        start_up = seconds(["version"], options.repeats)
        print(f"{start_up:6.2f} s  scrapy version, which is taken off the rest (medians)")
        for command in COMMANDS:
            words = ["visitstate", *command.split(), "--jobdir", str(folder)]
            print(f"{seconds(words, options.repeats) - start_up:6.2f} s  {command}")


if __name__ == "__main__":
    main()
