"""The order in which requests leave."""

import pytest

from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths

FIFO = {"SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}


class BatchSpider(LinkSpider):
    """Schedules all its seeds, as ordinary requests, before the engine can take any."""

    async def start(self):
        for each in self.seeds:
            self.crawler.engine.crawl(self.request(**each))
        return
        yield


@pytest.mark.parametrize("stock", [False, True], ids=["frontier", "scrapy"])
@pytest.mark.parametrize(
    ("settings", "expected"), [({}, "ebdafc"), (FIFO, "beadcf")], ids=["lifo", "fifo"]
)
def test_priority_comes_first_and_then_the_queue_setting(web, crawl, stock, settings, expected):
    site = web.site()
    priorities = {"a": 0, "b": 5, "c": -5, "d": 0, "e": 5, "f": -5}
    seeds = [seed(site.url(f"/{name}"), priority=value) for name, value in priorities.items()]
    crawl(seeds, spider=BatchSpider, stock=stock, CONCURRENT_REQUESTS=1, **settings)
    assert paths(site.visits) == [f"/{name}" for name in expected]


def test_start_requests_leave_in_the_order_given(web, crawl):
    site = web.site()
    crawl(site.urls(6), CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert paths(site.visits) == [f"/{number}" for number in range(6)]


def test_hosts_take_turns_whatever_their_priorities(web, crawl):
    urgent, humble = web.sites(2, address="127.0.0.2")
    seeds = [seed(url, priority=100) for url in urgent.urls(6)] + humble.urls(6)
    crawl(seeds, VISITSTATE_IP_CONCURRENCY=1, VISITSTATE_IP_REST=0.1)
    assert humble.visits[2].start < urgent.visits[5].start
    assert urgent.visits[2].start < humble.visits[5].start
