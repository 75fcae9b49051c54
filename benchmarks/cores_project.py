"""The settings and the spider of ``benchmarks.cores``. All that is not here is Scrapy's default."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import Any

from scrapy import Spider
from scrapy.http import Response

from benchmarks.loopback import address_of
from benchmarks.workloads import Workload

#: Its limits allow 400 pages a second, which is over twice what two cores can do.
WORKLOAD = Workload(40, 40, latency=0.02, delay=0.1, concurrency=1, warm_up=5, seconds=20)
CALLBACK_CPU = 0.010

SPIDER_MODULES = [__name__]
SCHEDULER = "scrapy_visitstate.Scheduler"
DOWNLOAD_DELAY = WORKLOAD.delay
DOWNLOAD_DELAY_JITTER = 0
CONCURRENT_REQUESTS_PER_DOMAIN = WORKLOAD.concurrency
HTTPPROXY_ENABLED = REMOTE_CONTROL_ENABLED = TELNETCONSOLE_ENABLED = False
LOG_LEVEL = "ERROR"


class Busy(Spider):
    name = "busy"

    def __init__(self, port: str, **arguments: Any) -> None:
        hosts = (address_of(number, WORKLOAD.addresses) for number in range(WORKLOAD.hosts))
        super().__init__(start_urls=[f"http://{host}:{port}/0" for host in hosts], **arguments)

    def parse(self, response: Response) -> Iterator[Any]:
        done = time.thread_time() + CALLBACK_CPU
        while time.thread_time() < done:
            sum(range(2000))
        yield {"url": response.url}
        yield from response.follow_all(re.findall('href="(.*?)"', response.text))
