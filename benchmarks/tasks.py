"""Many tasks in a JOBDIR: peak memory, speed and size.

python -m benchmarks.tasks --tasks 100000

Each task crawls a site whose every page links to the same 100 pages, and ``max_pages`` cuts it
short. ``--hosts`` makes tasks share hosts. ``--crawlspider`` crawls the same sites with Scrapy's
CrawlSpider instead; give both ``--pages 100``, since it has no limit.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from benchmarks.loopback import crawl_settings, host_name, one_port
from scrapy_visitstate import Task, TaskSpider

ADDRESSES = 200
BODY = "".join(f'<li><a href="{number}">Article {number}</a></li>' for number in range(100))
ANSWER = (
    "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n"
    f"Content-Length: {len(BODY)}\r\n\r\n{BODY}"
).encode()


def start_urls(job: argparse.Namespace) -> Iterator[str]:
    for number in range(job.tasks):
        yield f"http://{host_name(number % (job.hosts or job.tasks))}:{job.port}/{number}/0"


class Tasks(TaskSpider):
    name = "tasks"
    job: argparse.Namespace
    pages = complete_tasks = report_wait = 0

    def tasks(self) -> Iterator[Task]:
        for url in start_urls(self.job):
            yield Task(url, max_pages=self.job.pages, expires_after=86400)

    def parse_page(self, response: Any, task: Task) -> None:
        self.pages += 1

    def task_finished(self, report: Task) -> None:
        self.complete_tasks += report.downloaded == min(self.job.pages, 100)
        self.report_wait = max(self.report_wait, time.time() - report.ended_at.timestamp())


class Rules(CrawlSpider):
    name = "rules"
    job: argparse.Namespace
    rules = (Rule(LinkExtractor(), "count", follow=True),)
    pages = complete_tasks = report_wait = 0

    async def start(self) -> AsyncIterator[Request]:
        for url in start_urls(self.job):
            yield Request(url)

    def count(self, response: Any) -> None:
        self.pages += 1

    parse_start_url = count


def crawl(job: argparse.Namespace) -> None:
    ours = {"SCHEDULER": "scrapy_visitstate.Scheduler", "JOBDIR": job.folder}
    process = AsyncCrawlerProcess(crawl_settings(ADDRESSES) | ours)
    crawler = process.create_crawler(Rules if job.crawlspider else Tasks)
    process.crawl(crawler, job=job)
    started, cpu_before = time.perf_counter(), time.process_time()
    process.start()
    pages = crawler.spider.pages
    figures = {
        "complete_tasks": crawler.spider.complete_tasks,
        "longest_report_wait_s": crawler.spider.report_wait,
        "pages": pages,
        "seconds": time.perf_counter() - started,
        "cpu_ms_per_page": (time.process_time() - cpu_before) / pages * 1000,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "jobdir_mb": sum(path.stat().st_size for path in Path(job.folder).iterdir()) / 2**20,
    }
    print(json.dumps({name: round(value, 1) for name, value in figures.items()}, indent=2))


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(4096)
    writer.write(ANSWER)
    writer.close()


async def serve_and_crawl() -> None:
    async with one_port(partial(asyncio.start_server, answer), ADDRESSES) as port:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "benchmarks.tasks", *sys.argv[1:]]
            command += [f"--folder={folder}", f"--port={port}"]
            await asyncio.to_thread(subprocess.check_call, command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--pages", type=int, default=3, help="max_pages of each task")
    parser.add_argument("--hosts", type=int, help="by default, one for each task")
    parser.add_argument("--crawlspider", action="store_true")
    for name, kind in {"folder": str, "port": int}.items():
        parser.add_argument(f"--{name}", type=kind, help=argparse.SUPPRESS)
    job = parser.parse_args()
    if job.folder:
        crawl(job)
    else:
        asyncio.run(serve_and_crawl())


if __name__ == "__main__":
    main()
