"""The CPU time of the orders that go through a whole job, for more and more hosts.

python -m benchmarks.orders --hosts 1000 10000

Each host has ten requests that have failed, and the hosts take turns as they do in a crawl. The
job is written through the store, and no crawl runs. Each order works on what the last has left.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.log import url_of
from benchmarks.loopback import host_name
from scrapy_visitstate.frontier.answers import SavedHost
from scrapy_visitstate.frontier.crawl_log import LogEntry
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.frontier.records import Place, QueueKey, Record, seen_key
from scrapy_visitstate.frontier.store import unheard
from scrapy_visitstate.stores.sqlite.store import SQLiteStore

PAGES = 10


def write(folder: Path, hosts: int, ending: Ending) -> None:
    store = SQLiteStore(folder)
    for number in range(PAGES * hosts):
        page, host = divmod(number, hosts)
        name, url, serial = host_name(host), url_of(host, page), store.new_id()
        queue = QueueKey(name, f"https://{name}")
        record = Record(serial, queue, url, seen_key(url.encode()), bytes(40), sequence=serial)
        store.add(record, store.clock(), unheard)
        store.finish(record, ending, LogEntry(url, name, ending.outcome, time.time() - 1))
        if not page:
            state = {"visits": {queue.origin: {"health": {"answers": PAGES}}}, "pages": PAGES}
            store.save([SavedHost(name, state, {})])
    store.close(store.clock())


def measure(folder: Path, *words: str) -> dict[str, object]:
    """Return the command's answer, with its CPU time."""
    command = sys.executable, "-m", "scrapy", "visitstate", *words, "--jobdir", folder, "--json"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        answer = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert not status, f"{words} has failed"
    counts = {name: value for name, value in json.loads(answer).items() if type(value) is int}
    return {**counts, "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2)}


def measure_all(scratch: Path, hosts: int) -> dict[str, object]:
    failed, excluded, seeds = scratch / "failed", scratch / "excluded", scratch / "seeds.txt"
    write(failed, hosts, Ending(Outcome.GIVEN_UP, kept_in=Place.FAILED))
    write(excluded, hosts, Ending(Outcome.EXCLUDED, kept_in=Place.EXCLUDED))
    seeds.write_text("\n".join(url_of(n % hosts, -n) for n in range(PAGES * hosts)))
    measure(excluded, "exclude", "*.html")
    return {
        "start-up": measure(failed, "forget", "https://nowhere.test/"),
        "retry": measure(failed, "retry"),
        "exclude --undo": measure(excluded, "exclude", "--undo", "*.html"),
        "exclude": measure(excluded, "exclude", "*.html"),
        "delete": measure(failed, "delete", "*.html"),
        "add": measure(failed, "add", str(seeds)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, nargs="+", default=[1000, 10_000])
    figures = {}
    for hosts in parser.parse_args().hosts:
        with tempfile.TemporaryDirectory() as scratch:
            figures[hosts] = measure_all(Path(scratch), hosts)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
