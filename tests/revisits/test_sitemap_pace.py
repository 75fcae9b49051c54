"""Large sitemaps in real crawls, with every bound made small."""

import gzip
import json
import sys
from collections import Counter
from itertools import count

import pytest
from scrapy import Request, signals
from scrapy.exceptions import CloseSpider

from benchmarks.nightly import DAY, Later
from scrapy_visitstate import get_frontier
from scrapy_visitstate.features.sitemaps import listings, pace, parser
from scrapy_visitstate.frontier.records import FILES_AT_ONCE
from tests.disk.job import LIGHT, QuickCommits, die
from tests.revisits.test_sitemaps import index, pages_of, urlset
from tests.shared.cluster import Cluster
from tests.support.behaviours import page, respond, when
from tests.support.runner import on_every_reactor
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths
from tests.test_benchmarks import run

BATCH, ROOM, ENDLESS = 5, 10, 3000


class Small(QuickCommits):
    """An extension that shrinks the bounds, and counts the most requests that were queued."""

    @classmethod
    def from_crawler(cls, crawler):
        parser.BATCH, listings.BATCHES_PER_BOOKMARK = BATCH, 2
        pace.Pace.room, pace.POLL = ROOM, 0.01
        extension = cls()
        extension.crawler = crawler
        crawler.signals.connect(extension.note_queue, signals.request_scheduled)
        return extension

    def note_queue(self):
        self.crawler.stats.max_value("most_queued", len(self.crawler.engine._slot.scheduler))


SMALL = {"VISITSTATE_SITEMAPS": True, "EXTENSIONS": {Small: 0}, **LIGHT}
NO_TRAPS = SMALL | {"VISITSTATE_TRAPS": "off"}


class EndingSpider(LinkSpider):
    """Ends the run in the callback of its 40th page."""

    pages = 0

    def parse(self, response):
        yield from super().parse(response)
        self.pages += 1
        if self.pages == 40:
            if self.ending == "kill":
                die()
            raise CloseSpider("stopped")


class FreezingSpider(LinkSpider):
    async def parse(self, response):
        if "/p/" in response.url:
            await get_frontier(self.crawler).freeze("b.test")


class PassingSpider(LinkSpider):
    """Queues a page behind all others."""

    def parse(self, response):
        if response.url.endswith("/"):
            yield Request(response.urljoin("/p/listed"), priority=-1)
        yield from super().parse(response)


def keep_queue_long(site, until):
    """Have each page link to another, until those paths have been fetched or ENDLESS pages have."""
    numbers = count()

    def linked(exchange):
        is_over = set(until) <= set(paths(site.visits)) or len(site.visits) > ENDLESS
        return page() if is_over else page(f"/linked/{next(numbers)}")

    site.routes |= {f"/linked/{number}": linked for number in range(2 * ENDLESS)}
    site.routes["/"] = page(*(f"/linked/{next(numbers)}" for _ in range(4 * ROOM)))


def big_site(web, files, size, name="a.test"):
    listed = {f"/map/{n}": [f"/p/{n}/{m}" for m in range(size)] for n in range(files)}
    routes = {path: urlset(*pages) for path, pages in listed.items()}
    site = web.site(name, routes={"/sitemap.xml": index(*routes), **routes})
    return site, [path for pages in listed.values() for path in pages]


@on_every_reactor
@pytest.mark.parametrize("on_disk", [False, True])
def test_files_are_read_as_the_queue_has_room(web, crawl, job, on_disk):
    site, listed = big_site(web, 4, 60)
    # Each file would fill the scraper, which must not stop the crawl that it waits for.
    result = (job if on_disk else crawl)([site.url()], SCRAPER_SLOT_MAX_ACTIVE_SIZE=2000, **SMALL)
    assert sorted(pages_of(site.visits)) == sorted(listed)
    assert max(Counter(paths(site.page_visits)).values()) == 1
    assert result.stats["most_queued"] < 60
    order = paths(site.visits)
    later_file = [n for n, path in enumerate(order) if path.startswith("/map/")][FILES_AT_ONCE]
    assert len(pages_of(site.visits[:later_file])) > 20


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_run_that_ends_in_the_middle_of_a_file_is_resumed_there(web, job, ending):
    site, listed = big_site(web, 1, 120)
    first = job.crash if ending == "kill" else job
    first([site.url()], spider=EndingSpider, arguments={"ending": ending}, **SMALL)
    assert len(pages_of(site.visits)) < 100
    second = job([site.url()], **SMALL)
    assert set(job.delivered) == {*map(site.url, ["/", *listed])}
    if ending == "stop":
        assert sorted(pages_of(site.visits)) == sorted(listed)
        assert 0 < second.stats["visitstate/sitemaps/urls"] < 90


def test_a_half_read_file_that_changes_is_read_afresh_and_its_lost_pages_wait_no_more(web, job):
    site, listed = big_site(web, 1, 120)
    job([site.url()], spider=EndingSpider, arguments={"ending": "stop"}, **SMALL)
    site.routes["/map/0"] = urlset(*listed[20:], "/p/new")
    job([site.url()], **SMALL)
    assert set(job.delivered) == {*map(site.url, ["/", "/p/new", *listed])}
    before = len(site.visits)
    job([site.url()], **SMALL | {"EXTENSIONS": {Later: 0}, "BENCH_LATER": 1.5 * DAY})
    assert set(listed[:20]) <= set(pages_of(site.visits[before:]))


def test_a_nightly_run_reads_all_files_of_known_pages(web, job):
    site, listed = big_site(web, 5, 20)
    settings = SMALL | {"VISITSTATE_REVISIT_MIN": 0.01}
    job([site.url()], **settings)
    before, edited = len(site.visits), listed[19::20]
    for number in range(5):
        pages = listed[number * 20 :][:20]
        lastmods = [*["2020-01-01"] * 19, "2099-01"]
        entries = map("<url><loc>{}</loc><lastmod>{}</lastmod></url>".format, pages, lastmods)
        text = f"<urlset>{''.join(entries)}</urlset>"
        site.routes[f"/map/{number}"] = respond(gzip.compress(text.encode()))
    job([site.url()], **settings)
    assert sorted(pages_of(site.visits[before:])) == edited


def test_a_file_does_not_wait_for_a_frozen_site(web, crawl):
    frozen = web.site("b.test")
    site = web.site(routes={"/sitemap.xml": urlset(*(frozen.url(f"/p/{n}") for n in range(100)))})
    result = crawl([site.url()], spider=FreezingSpider, **SMALL)
    assert result.stats["visitstate/sitemaps/urls"] == 100
    assert len(frozen.page_visits) < 100


def test_a_file_does_not_wait_for_a_long_queue_of_links(web, crawl):
    site, listed = big_site(web, 1, 20)
    keep_queue_long(site, until=listed)
    crawl([site.url()], SCHEDULER_MEMORY_QUEUE="scrapy.squeues.FifoMemoryQueue", **NO_TRAPS)
    assert sorted(pages_of(site.visits)) == sorted(listed)
    assert len(site.visits) < ENDLESS


def test_a_queued_link_goes_ahead_when_a_later_edition_lists_it(web, job):
    site = web.site(routes={"/sitemap.xml": urlset("/p/first")})
    settings = NO_TRAPS | {"VISITSTATE_REVISIT_MIN": 0.01}
    job([site.url("/start")], **settings)
    keep_queue_long(site, until=["/p/listed"])
    edition = urlset("/p/first", "/p/listed")
    site.routes["/sitemap.xml"] = when(
        lambda: any("/linked/" in path for path in paths(site.visits)), edition
    )
    job([site.url()], spider=PassingSpider, **settings)
    assert len(site.visits_to("/p/listed")) == 1
    assert len(site.visits) < ENDLESS


@pytest.mark.slow
def test_workers_read_all_files(web, crawl, postgres):
    site, listed = big_site(web, 5, 20)
    Cluster(crawl, postgres)([site.url()], 2, VISITSTATE_SITEMAPS=True, **LIGHT)
    assert sorted(pages_of(site.visits)) == sorted(listed)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks are for Linux")
def test_the_benchmark_runs():
    figures = json.loads(run("sitemaps", "index", "--files=3", "--urls=50", "--seconds=0.1"))
    for store in ("memory", "jobdir"):
        assert figures[store]["index"]["files"] >= 2
        assert figures[store]["index"]["big_pages"] > 1
