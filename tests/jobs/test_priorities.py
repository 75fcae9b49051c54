"""Priorities across hosts, in real crawls."""

import pytest
from scrapy.utils.defer import deferred_from_coro

from scrapy_visitstate import get_frontier
from tests.disk.job import ONE_AT_A_TIME
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import page, slow
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths

ON = {"VISITSTATE_PRIORITY_ACROSS_HOSTS": True, "VISITSTATE_IP_ENABLED": False, **ONE_AT_A_TIME}


class ScoringSpider(LinkSpider):
    """A link's fragment is its priority."""

    def parse(self, response):
        yield {"url": response.url, "priority": response.request.priority}
        for link in response.css("a::attr(href)").getall():
            url, _, priority = response.urljoin(link).partition("#")
            yield self.request(url, priority=int(priority))


class AskingSpider(ScoringSpider):
    async def parse(self, response):
        for output in super().parse(response):
            yield output
        if response.url.endswith("/ask"):
            frontier, url = get_frontier(self.crawler), self.lesser
            why = str(await frontier.why(url))
            yield {"why": why, "raised": [await frontier.prioritize(url, n) for n in (99, 50)]}


class ClosingSpider(LinkSpider):
    """Only queues its seeds."""

    closes = True

    async def start(self):
        if self.closes:
            self.crawler.engine.pause()
            for each in self.seeds:
                self.crawler.engine.crawl(self.request(**each))
            deferred_from_coro(self.crawler.engine.close_spider_async(reason="queued"))
        for nothing in ():
            yield nothing


def order_of(*sites):
    return paths(sorted((v for site in sites for v in site.visits), key=lambda v: v.start))


@pytest.mark.parametrize("place", ["memory", "folder", "database"])
def test_link_that_is_found_again_moves_up(web, crawl, tmp_path, request, place):
    a, b = web.site(), web.site("b.test")
    a.routes["/"] = page(
        "/low#1", b.url("/first#8"), b.url("/middle#5"), "/best#9", b.url("/late#0")
    )
    a.routes["/best"] = page(b.url("/late#7"), b.url("/middle#2"))
    options = {**ON, "VISITSTATE_RAISE_PRIORITY": True, "spider": ScoringSpider}
    options["VISITSTATE_HOSTS"] = {"b.test": {"delay": 1.5}}
    if place == "database":
        cluster = Cluster(crawl, request.getfixturevalue("postgres"))
        cluster([a.url()], **options)
        items = cluster.items
    else:
        folder = str(tmp_path / "job") if place == "folder" else None
        items = crawl([a.url()], JOBDIR=folder, **options).items
    priorities = {item["url"]: item["priority"] for item in items}
    assert (priorities[b.url("/late")], priorities[b.url("/middle")]) == (7, 5)
    assert paths(b.visits) == ["/first", "/late", "/middle"]


def test_scrapys_priority_queue_turns_it_on_and_why_says_what_is_ahead(web, crawl):
    a, b = web.site(default=slow(0.3)), web.site("b.test")
    seeds = [seed(a.url("/ask"), priority=9), *(seed(url, priority=5) for url in a.urls(4))]
    settings = ON | {"VISITSTATE_PRIORITY_ACROSS_HOSTS": None}
    result = crawl(
        [*seeds, b.url("/lesser"), seed(b.url("/least"), priority=-1)],
        spider=AskingSpider,
        arguments={"lesser": b.url("/lesser")},
        SCHEDULER_PRIORITY_QUEUE="scrapy.pqueues.ScrapyPriorityQueue",
        **settings,
    )
    [answer] = (item for item in result.items if "why" in item)
    assert "behind better requests: its priority is 0" in answer["why"]
    assert answer["raised"] == [True, False]
    order = order_of(a, b)
    assert (order.index("/lesser") < 4, order[-1]) == (True, "/least")
    assert not result.logged("", level="WARNING")


@pytest.mark.parametrize("is_shared", [False, True])
def test_stopped_job_takes_priorities_from_outside(
    web, job, crawl, command, request, capsys, is_shared, tmp_path
):
    sites = [web.site(f"{name}.test") for name in "abcde"]
    urls = [site.url(f"/{name}") for site, name in zip(sites, "abcde", strict=True)]
    if is_shared:
        job = Cluster(crawl, request.getfixturevalue("postgres"))
        command = SharedCommand(job, capsys)
    job([seed(url, priority=2) for url in urls], spider=ClosingSpider, **ON)
    (seeds := tmp_path / "seeds.txt").write_text(f"{urls[3]}\n")
    assert "a priority of -5." in command("limit", "a.test", "--priority", "-5")
    assert "now has priority 30" in command("prioritize", urls[4], 30)
    assert "has that priority, or a higher one" in command("prioritize", urls[4], 3)
    assert "has not been seen" in command("prioritize", sites[0].url("/other"), 3)
    command("add", seeds, "--priority", 40)
    sites[4].routes["/e"] = slow(1.5)  # Meanwhile the inbox is read.
    job(
        spider=ClosingSpider,
        arguments={"closes": False},
        **ON,
        VISITSTATE_HOSTS={"c.*": {"priority": 9}},
    )
    order = order_of(*sites)
    assert (sorted(order[:2]), order[2:]) == (["/d", "/e"], ["/c", "/b", "/a"])


def test_priority_of_a_host_that_would_do_nothing_is_warned_of(crawl):
    result = crawl(VISITSTATE_HOSTS={"a.test": {"priority": 1}})
    assert result.logged("VISITSTATE_PRIORITY_ACROSS_HOSTS", level="WARNING")
