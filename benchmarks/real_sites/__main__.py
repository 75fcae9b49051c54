"""Crawls real web programs, which it installs, fills and serves on 127.0.0.1.

python -m benchmarks.real_sites
python -m benchmarks.real_sites dokuwiki mediawiki --orders breadth -s VISITSTATE_TRAPS=off
python -m benchmarks.real_sites --serve dokuwiki --port 8101

It needs Debian, root and this project's git history. A site is built once, and kept in --cache.
While --serve runs, crawls of that site use its server. Each crawl prints a line of JSON.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.real_sites.hosting import Home
from benchmarks.real_sites.relay import Fetch, relay
from benchmarks.real_sites.site import RealPage, SetupError
from benchmarks.real_sites.sites import HELD_OUT, SITES, TUNED_ON

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "visitstate-real-sites")
OURS = {"SCHEDULER": "scrapy_visitstate.Scheduler"}
ORDERS: dict[str, dict[str, Any]] = {
    "default": {},
    "breadth": {
        "DEPTH_PRIORITY": 1,
        "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
        "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    },
}


def first_fetches(pages: list[RealPage], fetches: list[Fetch]) -> list[int]:
    """For each real page that came, the number of the fetch that first brought it."""
    good = [
        (number, fetch.path)
        for number, fetch in enumerate(fetches, 1)
        if (fetch.method, fetch.status) == ("GET", 200)
    ]
    firsts = (next((number for number, path in good if page.is_at(path)), 0) for page in pages)
    return [number for number in firsts if number]


def measure(home: Home, port: int, order: str, job: argparse.Namespace) -> dict[str, Any]:
    began = time.monotonic()
    with relay(port) as (origin, fetches):
        plan = {
            "origin": origin,
            "start": home.site.start,
            "logs_in": home.site.logs_in,
            "titles": not job.url_only,
            "cap": job.cap,
            "settings": ({} if job.stock else OURS) | ORDERS[order] | dict(job.settings),
        }
        command = sys.executable, "-m", "benchmarks.real_sites.crawl", json.dumps(plan)
        stats = json.loads(subprocess.check_output(command).splitlines()[-1])
    if job.trace:
        job.trace.mkdir(parents=True, exist_ok=True)
        lines = (f"{fetch.method}\t{fetch.status}\t{fetch.path}\n" for fetch in fetches)
        (job.trace / f"{home.name}-{order}.tsv").write_text("".join(lines), encoding="utf-8")
    pages = home.real_pages()
    firsts = first_fetches(pages, fetches)
    last = max(firsts, default=0)
    return {
        "site": home.name,
        "order": order,
        "real_pages": len(pages),
        "real_fetched": len(firsts),
        "last_real_at": last,
        "multiple": round(last / len(pages), 2),
        "fetches": len(fetches),
        "ended_by_itself": stats.get("finish_reason") == "finished" and len(fetches) <= job.cap,
        "finish_reason": stats.get("finish_reason"),
        "server_errors": sum(fetch.status >= 500 for fetch in fetches),
        "seconds": round(time.monotonic() - began),
        "trap_stats": {
            name: value
            for name, value in stats.items()
            if name.startswith("visitstate/") and "trap" in name
        },
    }


def setting(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sites", nargs="*", metavar="SITE", help=f"default: {' '.join(TUNED_ON)}")
    add("--held-out", action="store_true", help=f"the same as naming {' '.join(HELD_OUT)}")
    add("--orders", type=lambda text: text.split(","), default=[*ORDERS], help=",".join(ORDERS))
    add("--cap", type=int, default=4000, help="the fetches after which a crawl is stopped")
    add("--stock", action="store_true", help="use Scrapy's own scheduler")
    add("--url-only", action="store_true", help="yield no title")
    add("-s", dest="settings", type=setting, action="append", default=[], metavar="NAME=VALUE")
    add("--trace", type=Path, metavar="FOLDER", help="list each crawl's fetches there")
    add("--serve", choices=SITES, help="serve one site until SIGTERM, and crawl nothing")
    add("--port", type=int, default=0, help="for --serve")
    add("--rebuild", action="store_true")
    add("--cache", type=Path, default=CACHE, metavar="FOLDER", help="default: %(default)s")
    job = parser.parse_args()
    if job.held_out:
        job.sites = [*job.sites, *HELD_OUT]
    for names, known in ((job.sites, SITES), (job.orders, ORDERS)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if job.port and not job.serve:
        parser.error("--port is for --serve. A crawl finds a served site by itself")
    return job


def main() -> None:
    job = arguments()
    # Unwind, so that the servers are stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if job.serve else "Stopped"))
    if job.serve:
        home = Home(job.cache, job.serve)
        with home.shared(job.port, job.rebuild) as port:
            print(f"http://127.0.0.1:{port}{home.site.start}", home.list_file, flush=True)
            signal.pause()
        return
    for name in job.sites or TUNED_ON:
        home = Home(job.cache, name)
        with home.visited(job.rebuild) as port:
            for order in job.orders:
                print(json.dumps(measure(home, port, order, job)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
