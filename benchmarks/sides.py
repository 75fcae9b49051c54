"""The crawlers that are compared. Each runs in a process of its own, until it is killed."""

from __future__ import annotations

import asyncio
import gc
import os
import re
import resource
import sys
from collections.abc import AsyncIterator, Iterator
from operator import methodcaller
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

import scrapy_visitstate
from benchmarks.loopback import address_of, crawl_settings, host_name, raise_file_limit
from benchmarks.workloads import FAST_DELAY, WORKLOADS, Workload

_LINK = re.compile('href="(.*?)"')
_OURS = {"SCHEDULER": "scrapy_visitstate.Scheduler"}
_ON_DISK = {"JOBDIR": "job"}
_MANY = {"CONCURRENT_REQUESTS": 1000}
#: A side's name is some of these, joined by "+".
SETTINGS: dict[str, dict[str, Any]] = {
    "stock": {},
    "ours": _OURS,
    "1000": _MANY,
    "fifo": {
        "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
        "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    },
    "ranked": {"VISITSTATE_PRIORITY_ACROSS_HOSTS": True},
    "jobdir": _ON_DISK,
    "warc": {"VISITSTATE_WARC": "archive"},
    "nolog": {"VISITSTATE_LOG": False},
    "notraps": {"VISITSTATE_TRAPS": "off"},
    "sqlite": {
        **_ON_DISK,
        "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleLifoSQLiteQueue",
        "SCHEDULER_START_DISK_QUEUE": "scrapy.squeues.PickleFifoSQLiteQueue",
    },
    "redis": {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.FifoQueue",
        "SCHEDULER_PERSIST": True,
        "REDIS_PARAMS": {"unix_socket_path": "redis.sock"},
    },
    "postgres": {**_OURS, "VISITSTATE_STORE": os.environ.get("BENCH_STORE")},
    "16": {"CONCURRENT_REQUESTS": 16},
    "items1": {"CONCURRENT_ITEMS": 1},
    "notune": {"VISITSTATE_TUNE": False},
    "uvloop": {"ASYNCIO_EVENT_LOOP": "uvloop.Loop"},
    "noreactor": {"TWISTED_REACTOR_ENABLED": False},
    "threads50": {"REACTOR_THREADPOOL_MAXSIZE": 50},
    "gc": {},
    "files1024": {},
}


class Links(Spider):
    name = "bench"
    seeds: list[str]

    async def start(self) -> AsyncIterator[Any]:
        # All are queued before the first is fetched.
        for number, url in enumerate(self.seeds):
            self.crawler.engine.crawl(Request(url))
            if number % 1000 == 0:
                self.crawler.engine.pause()
                await asyncio.sleep(0)
        self.crawler.engine.unpause()
        yield Request(self.seeds[0])

    def parse(self, response: Response) -> Iterator[Request]:
        # As cheap as a spider can be, so that the scheduler's share of the time is large.
        for link in _LINK.findall(response.text):
            yield Request(response.urljoin(link))


class Cycles(Links):
    """Leaves each page's text and tree in a cycle, which only the garbage collector frees."""

    async def parse(self, response: Response) -> AsyncIterator[Request]:
        node: dict[str, Any] = {"text": response.text.upper(), "links": response.css("a")}
        node["itself"] = node
        await asyncio.sleep(0.01)
        for request in super().parse(response):
            yield request


class FollowAll(Links):
    def parse(self, response: Response) -> Iterator[Request]:
        yield from response.follow_all(css="a")


class Follow(Links):
    def parse(self, response: Response) -> Iterator[Request]:
        yield from scrapy_visitstate.get_frontier(self.crawler).follow(response)


class Rules(CrawlSpider):
    name = "bench"
    rules = (Rule(LinkExtractor()),)
    seeds: list[str]

    async def start(self) -> AsyncIterator[Request]:
        for url in self.seeds:
            yield Request(url)


class OurRules(Rules, scrapy_visitstate.CrawlSpider):
    pass


def task_spider() -> type[Spider]:
    class Tasks(scrapy_visitstate.TaskSpider):
        name = "bench"

        def tasks(self) -> Iterator[Any]:
            for url in self.seeds:
                yield scrapy_visitstate.Task(url, depth=1000)

    return Tasks


SPIDERS = {
    "cycles": lambda: Cycles,
    "follow": lambda: Follow,
    "followall": lambda: FollowAll,
    "crawlspider": lambda: Rules,
    "rules": lambda: OurRules,
    "tasks": task_spider,
}


def run_scrapy(parts: list[str], workload: Workload, port: int) -> None:
    settings = crawl_settings(workload.addresses) | {
        "BENCH_LOOKUP_TIME": workload.lookup_time,
        "CONCURRENT_REQUESTS_PER_DOMAIN": workload.concurrency,
        "DOWNLOAD_DELAY": workload.delay,
        "DOWNLOAD_SLOTS": {host_name(n): {"delay": FAST_DELAY} for n in range(workload.fast_hosts)},
        "DOWNLOAD_TIMEOUT": workload.timeout,
        "LOG_LEVEL": "CRITICAL",
    }
    del settings["CONCURRENT_ITEMS"]
    spider = Links
    for part in parts:
        if part in SPIDERS:
            spider = SPIDERS[part]()
        else:
            settings |= SETTINGS[part]
    name = host_name
    if "noreactor" in parts:  # It would not use the benchmark's resolver.
        del settings["TWISTED_DNS_RESOLVER"]
        name = workload_addresses(workload).__getitem__
    if "gc" in parts:
        gc.set_threshold(50_000, 20, 100)
    if "files1024" in parts:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    seeds = [
        f"http://{name(host)}:{port}/{page}"
        for host in range(workload.hosts)
        for page in range(workload.seeds_per_host)
    ]
    process = AsyncCrawlerProcess(settings)
    process.crawl(spider, seeds=seeds)
    process.start()


def workload_addresses(workload: Workload) -> list[str]:
    assert workload.hosts == workload.addresses, "Addresses cannot stand for these hosts"
    return [address_of(host, workload.addresses) for host in range(workload.hosts)]


async def run_crawlee(workload: Workload, port: int) -> None:
    """It has no limit on the fetches under way at a host, so only delays are set."""
    from crawlee import ConcurrencySettings, service_locator
    from crawlee.crawlers import HttpCrawler, ParselCrawler
    from crawlee.request_loaders import ThrottlingRequestManager
    from crawlee.storage_clients import MemoryStorageClient
    from crawlee.storages import RequestQueue

    service_locator.set_storage_client(MemoryStorageClient())
    addresses = workload_addresses(workload)
    manager = ThrottlingRequestManager(
        await RequestQueue.open(), domains=addresses, request_manager_opener=RequestQueue.open
    )
    seeds = [f"http://{address}:{port}/0" for address in addresses]
    for host, url in enumerate(seeds):
        if workload.delay:
            manager.set_crawl_delay(url, workload.delay_of(host))

    async def add_links(context: Any) -> None:
        links = _LINK.findall((await context.http_response.read()).decode())
        await context.add_requests([urljoin(context.request.url, link) for link in links])

    crawler = (ParselCrawler if workload.navigation else HttpCrawler)(
        request_manager=manager,
        concurrency_settings=ConcurrencySettings(100, 100, desired_concurrency=100),
        request_handler=methodcaller("enqueue_links") if workload.navigation else add_links,
        configure_logging=False,
    )
    await crawler.run(seeds)


def main(side: str, workload: str, port: str, folder: str) -> None:
    raise_file_limit()
    os.chdir(folder)
    if side == "crawlee":
        asyncio.run(run_crawlee(WORKLOADS[workload], int(port)))
    else:
        run_scrapy(side.split("+"), WORKLOADS[workload], int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
