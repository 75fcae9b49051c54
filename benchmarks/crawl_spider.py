"""Scrapy's CrawlSpider under its own scheduler and under this one, on pages with many links.

python -m benchmarks.crawl_spider
python -m benchmarks.crawl_spider /usr/share/doc/git-doc --sides stock,ours,ours+jobdir

A site is a folder of HTML, or "dense": the workload of that name, cut to a tree of --pages pages on
each host so that a crawl ends. nginx serves it, and the pages are those in its log. The time runs
from the first request to the spider's closing.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from scrapy import Request, signals, spiders
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.loopback import crawl_settings, host_name
from benchmarks.sides import SETTINGS
from benchmarks.workloads import WORKLOADS
from tests.support.nginx import nginx

DENSE = WORKLOADS["dense"]
PYTHON_DOCS = "/usr/share/doc/python3/html"


def crawl(side: str, *seeds: str) -> None:
    """Print the seconds that it took, on the clock and of the CPU."""
    parts = side.split("+")
    times: list[tuple[float, float]] = []

    def note_time() -> None:
        times.append((time.monotonic(), time.process_time()))

    class Site(spiders.CrawlSpider):
        name = "bench"
        allowed_domains = [host_name(number) for number in range(len(seeds))]
        rules = (spiders.Rule(callback="parse_page", follow=True),)

        async def start(self):
            note_time()
            for url in seeds:
                yield Request(url)

        def parse_page(self, response):
            yield {"url": response.url}

    settings = crawl_settings(1) | {"CONCURRENT_REQUESTS_PER_DOMAIN": DENSE.concurrency}
    del settings["CONCURRENT_ITEMS"]
    for part in parts:
        settings |= SETTINGS[part]
    process = AsyncCrawlerProcess(settings)
    crawler = process.create_crawler(Site)
    crawler.signals.connect(note_time, signals.spider_closed)
    process.crawl(crawler)
    process.start()
    print(json.dumps([downloaded - began for began, downloaded in zip(*times, strict=True)]))


def plant_dense(folder: Path, pages: int) -> None:
    names = ["index.html", *(f"{number}.html" for number in range(1, pages))]
    shared = names[: DENSE.navigation]
    for number, name in enumerate(names):
        targets = shared + names[5 * number + 1 : 5 * number + 6]
        links = "".join(f'<a href="/{target}">A link</a>\n' for target in targets)
        (folder / name).write_text(f"<html><body>{links}</body></html>")


def measure(side: str, site: Path, hosts: int) -> tuple[Counter[Any], float, float]:
    """The visits that the server logged, and the seconds on the clock and of the CPU."""
    types = "types { text/html html; } default_type application/octet-stream;"
    location = f'location / {{ root "{site.resolve()}"; {types} }}'
    with nginx(server=location, address="127.2.0.1") as server:
        seeds = [f"http://{host_name(number)}:{server.port}/index.html" for number in range(hosts)]
        command = sys.executable, "-m", "benchmarks.crawl_spider", "--crawl", side, *seeds
        seconds, cpu = json.loads(subprocess.check_output(command))
        return Counter((visit.host, visit.path) for visit in server.visits), seconds, cpu


def compare(site: Path, hosts: int, job: argparse.Namespace) -> dict[str, Any]:
    runs = defaultdict(list)
    for side in job.sides.split(",") * job.rounds:
        runs[side].append(measure(side, site, hosts))
    expected = next(iter(runs.values()))[0][0]
    return {
        side: {
            "pages": results[0][0].total(),
            "same_pages": all(visits == expected for visits, _, _ in results),
            "pages_per_s": spread([visits.total() / seconds for visits, seconds, _ in results]),
            "cpu_ms_per_page": spread([1000 * cpu / visits.total() for visits, _, cpu in results]),
        }
        for side, results in runs.items()
    }


def spread(values: list[float]) -> list[float]:
    return [round(pick(values), 2) for pick in (min, statistics.median, max)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", nargs="*", default=["dense", PYTHON_DOCS], metavar="SITE")
    parser.add_argument("--sides", default="stock,ours", help="the first gives the true pages")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pages", type=int, default=150, help="on each host of dense")
    parser.add_argument("--crawl", nargs="+", help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.crawl:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            crawl(*job.crawl)
        return
    figures = {}
    for site in job.sites:
        if site == "dense":
            with tempfile.TemporaryDirectory() as folder:
                plant_dense(Path(folder), job.pages)
                figures[site] = compare(Path(folder), DENSE.hosts, job)
        elif Path(site, "index.html").exists():
            figures[site] = compare(Path(site), 1, job)
        else:
            parser.error(f"{site} has no index.html")
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
