"""A database that stops answering does not stop a worker's event loop."""

import time
import traceback
from contextlib import contextmanager

import pytest
from scrapy import signals
from scrapy.utils.asyncio import create_looping_call

from scrapy_visitstate import Task, TaskSpider
from scrapy_visitstate.engine.runtime import runtime_of
from scrapy_visitstate.stores.postgres.tables import RowCache
from tests.shared.cluster import pause
from tests.support.behaviours import page, slow, status, when
from tests.support.runner import slow_after
from tests.support.settings import HOUR
from tests.support.spiders import LinkSpider
from tests.tasks.support import Reporting, of_kind, task

#: Each of these reads from the database as it goes.
READERS = {
    "DOWNLOAD_DELAY": 0.05,
    "VISITSTATE_COOKIES_PERSIST": True,
    "VISITSTATE_MAX_PAGES_PER_DOMAIN": 1000,
    "VISITSTATE_REVISIT_PATTERNS": {".": True},
}


class Pulse:
    """An extension that logs a line whenever the event loop lets it."""

    @classmethod
    def from_crawler(cls, crawler):
        extension = cls()
        crawler.signals.connect(extension.start, signals.spider_opened)
        return extension

    def start(self):
        create_looping_call(lambda: print("Pulse", flush=True)).start(0.1)


class Tasks(TaskSpider):
    name = "tasks"

    def tasks(self):
        return map(Task, self.seeds)

    def parse_page(self, response, task):
        yield {"url": response.url}


@contextmanager
def frozen_in_mid_crawl(web, cluster, spider, **options):
    site, has_frozen = web.site(), False
    for number in range(30):
        site.routes[f"/{number}"] = slow(0.2, page(*(f"/{(number + n) % 30}" for n in (1, 2, 3))))
    site.routes["/29"] = when(lambda: has_frozen, site.routes["/29"])  # It must not end before.
    options = READERS | {"EXTENSIONS": {Pulse: 0}, "spider": spider, **options}
    worker = cluster.add([site.url("/0")], **options)
    worker.wait_until(lambda: len(site.visits) > 5)
    with cluster.server.frozen():
        has_frozen = True
        pause(worker, 1)
        yield site, worker


@pytest.mark.parametrize("spider", slow_after(LinkSpider, Tasks))
def test_the_worker_waits_and_then_carries_on(web, fragile_cluster, spider):
    # With so long a claim, its end cannot be what frees a blocked event loop.
    options = {"VISITSTATE_CLAIM_TIME": HOUR}
    with frozen_in_mid_crawl(web, fragile_cluster, spider, **options) as (site, worker):
        before = len(worker.logged("Pulse"))
        worker.wait_until(lambda: len(worker.logged("Pulse")) > before + 20)
    assert worker.wait().reason == "finished"
    assert sorted(set(worker.fetched)) == sorted(site.urls(30))


@pytest.mark.parametrize("spider", slow_after(LinkSpider, Tasks))
def test_ctrl_c_ends_it(web, fragile_cluster, spider):
    with frozen_in_mid_crawl(web, fragile_cluster, spider, VISITSTATE_CLAIM_TIME=3) as (_, worker):
        assert worker.stop().reason == "shutdown"


class LateRead:
    """An extension. The first read of a row within the function ``LATE_IN`` times out."""

    @classmethod
    def from_crawler(cls, crawler):
        read = RowCache.read

        def read_or_time_out(cache, key):
            if any(each.name == crawler.settings["LATE_IN"] for each in traceback.extract_stack()):
                RowCache.read = read
                # Commits are late too, so the request goes on before the worker starts afresh.
                runtime_of(crawler).store._connections[0].submit(lambda _: time.sleep(1))
                raise TimeoutError
            return read(cache, key)

        RowCache.read = read_or_time_out
        return cls()


@pytest.mark.parametrize(
    "function", slow_after("_task_page", "_task_failure", "_task_report", "_regain")
)
def test_a_read_that_times_out_is_no_fault_of_a_task_or_its_spider(web, cluster, function):
    site = web.site(routes={"/": page("/gone"), "/gone": status(404)})
    options = {"spider": Reporting, "EXTENSIONS": {LateRead: 0}, "LATE_IN": function}
    [worker] = cluster([task("t", site.url())], **options)
    assert (worker.reason, worker.stats["visitstate/claims_lost"]) == ("finished", 1)
    assert not worker.signals("spider_error")
    assert {each.url for each in of_kind(worker.items, "failure")} == {site.url("/gone")}
    assert {(each.downloaded, each.failed) for each in of_kind(worker.items, "report")} == {(1, 1)}
