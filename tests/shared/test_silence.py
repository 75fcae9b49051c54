"""A database that stops answering does not stop a worker's event loop."""

import pytest
from scrapy import signals
from scrapy.utils.asyncio import create_looping_call

from scrapy_visitstate import Task, TaskSpider
from tests.shared.cluster import pause
from tests.support.behaviours import page, slow
from tests.support.runner import slow_after
from tests.support.settings import HOUR
from tests.support.spiders import LinkSpider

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


def start(web, cluster, spider, **options):
    site = web.site()
    for number in range(30):
        site.routes[f"/{number}"] = slow(0.2, page(*(f"/{(number + n) % 30}" for n in (1, 2, 3))))
    options = READERS | {"EXTENSIONS": {Pulse: 0}, "spider": spider, **options}
    worker = cluster.add([site.url("/0")], **options)
    worker.wait_until(lambda: len(site.visits) > 5)
    return site, worker


@pytest.mark.parametrize("spider", slow_after(LinkSpider, Tasks))
def test_the_worker_waits_and_then_carries_on(web, fragile_cluster, spider):
    # With so long a claim, its end cannot be what frees a blocked event loop.
    site, worker = start(web, fragile_cluster, spider, VISITSTATE_CLAIM_TIME=HOUR)
    with fragile_cluster.server.frozen():
        pause(worker, 1)
        before = len(worker.logged("Pulse"))
        worker.wait_until(lambda: len(worker.logged("Pulse")) > before + 20)
    assert worker.wait().reason == "finished"
    assert sorted(set(worker.fetched)) == sorted(site.urls(30))


@pytest.mark.parametrize("spider", slow_after(LinkSpider, Tasks))
def test_ctrl_c_ends_it(web, fragile_cluster, spider):
    _, worker = start(web, fragile_cluster, spider, VISITSTATE_CLAIM_TIME=3)
    with fragile_cluster.server.frozen():
        pause(worker, 1)
        assert worker.stop().reason == "shutdown"
