"""SIGKILL costs repeats, and never a page."""

import asyncio
import json
import random
import signal
import time

import pytest
from scrapy import signals
from scrapy.exporters import BaseItemExporter

from tests.disk.job import LIGHT, ONE_AT_A_TIME, QuickCommits, die, plant_tree, wait_for_commit
from tests.support.behaviours import hang, page, redirect, sequence
from tests.support.runner import on_every_reactor
from tests.support.spiders import LinkSpider, posts
from tests.support.traffic import paths

MOMENTS = ("callback begins", "after the item", "between links", "item exported", "from outside")


class MortalSpider(LinkSpider):
    """Dies at a ``moment`` of its work, once it has had a number of ``pages``."""

    moment, pages = None, 0

    async def start(self):
        self.crawler.signals.connect(self.item_scraped, signals.item_scraped)
        async for request in super().start():
            yield request

    def parse(self, response):
        self.pages -= 1
        self.reach("callback begins")
        yield {"url": response.url}
        self.reach("after the item")
        for request in self.follow(response):
            yield request
            self.reach("between links")

    def item_scraped(self):
        self.reach("item exported")

    def reach(self, moment):
        if moment == self.moment and self.pages <= 0:
            die()


@pytest.mark.slow
def test_every_page_survives_two_kills_at_each_moment(web, job):
    urls = plant_tree(web.sites(10), 600)
    rng = random.Random(1)
    for moment in rng.sample(MOMENTS * 2, 10):
        pages = rng.randint(1, 45)
        running = job.start(
            urls[:1],
            spider=MortalSpider,
            arguments={"moment": moment, "pages": pages},
            EXTENSIONS={QuickCommits: 0},
            **LIGHT,
        )
        if moment == "from outside":
            enough = len(web.visits) + pages
            running.wait_until(lambda enough=enough: len(web.visits) >= enough)
            time.sleep(rng.uniform(0, 0.03))
            running.kill()
        assert running.wait(check=False).exit_code == -signal.SIGKILL
        assert not running.logged(level="ERROR")
    last = job(urls[:1], **LIGHT)
    assert sorted(set(job.delivered)) == sorted(urls)
    assert last.reason == "finished"
    assert last.logged("did not stop cleanly")
    assert len(last.fetched) < len(urls), "The runs that were killed saved nothing"


@on_every_reactor
def test_kill_repeats_only_what_was_under_way_even_a_post(web, job):
    done = web.site("done.test")
    busy = web.site("busy.test", {"/old": redirect("/new", 307), "/new": sequence(hang(), page())})
    seeds = [*done.urls(5), *posts([busy.url("/old")])]
    running = job.start(seeds)
    running.wait_until(lambda: len(running.items) == 5 and busy.visits_to("/new"))
    wait_for_commit(running)
    running.kill()
    assert job.delivered == done.urls(5)
    job(seeds)
    assert job.delivered == [busy.url("/new"), *done.urls(5)]
    assert len(done.visits) == 5
    assert paths(busy.visits) == ["/old", "/new", "/new"]
    assert {(visit.method, visit.body) for visit in busy.visits} == {("POST", b"data")}


class StuckPipeline:
    async def process_item(self, item):
        await asyncio.sleep(600)


def test_page_is_not_done_while_its_item_is_in_a_pipeline(web, job):
    site = web.site()
    running = job.start([site.url()], ITEM_PIPELINES={StuckPipeline: 0})
    running.wait_until(lambda: site.visits)
    wait_for_commit(running)
    running.kill()
    job()
    assert job.delivered == [site.url()]


def test_line_with_no_end_harms_no_other_item(web, job, tmp_path):
    site = web.site()
    job.queue(site.urls(2))
    job.feed.write_text('{"url": "earlier"}\n{"url": "ht')
    whole, table, batch = (tmp_path / name for name in ("whole.jsonl", "items.csv", "2.jsonl"))
    whole.write_text('{"url": "lacks only its newline"}')
    table.write_text("url\r\nht")
    batch.write_text("{")
    feeds = {str(path): {"format": "jsonlines"} for path in (job.feed, whole)}
    feeds[str(table)] = {"format": "csv", "fields": ["url"]}
    feeds[f"{tmp_path}/%(batch_id)d.jsonl"] = {"format": "jsonlines", "batch_item_count": 1}
    result = job(FEEDS=feeds)
    earlier, half, *lines = job.feed.read_text().splitlines()
    assert (earlier, half) == ('{"url": "earlier"}', '{"url": "ht')
    assert sorted(json.loads(line)["url"] for line in lines) == site.urls(2)
    assert len([json.loads(line) for line in whole.read_text().splitlines()]) == 3
    assert sorted(table.read_text().split()) == ["ht", *site.urls(2), "url"]
    assert json.loads(batch.read_text().removeprefix("{\n"))["url"] in site.urls(2)
    assert not result.logged(level="WARNING")


class OwnExporter(BaseItemExporter):
    def __init__(self, file, **options):
        super().__init__(**options)

    def export_item(self, item):
        pass


def test_what_a_crash_or_a_resume_would_harm_gets_a_warning(web, job, tmp_path):
    result = job(
        [web.site().url()],
        FEEDS={str(tmp_path / "items.txt"): {"format": "own"}},
        FEED_EXPORTERS={"own": OwnExporter},
    )
    assert len(result.logged("loses items of the feed", "items.txt", level="WARNING")) == 1


@pytest.mark.parametrize(
    "setting", ["VISITSTATE_MAX_PAGES_PER_HOST", "VISITSTATE_MAX_PAGES_PER_DOMAIN"]
)
def test_a_page_that_a_crash_repeats_counts_once_toward_its_budget(web, job, setting):
    site = web.site(default=sequence(page(), hang(), page()))
    options = {setting: 3, **ONE_AT_A_TIME}
    running = job.start(site.urls(6), **options)
    running.wait_until(lambda: len(site.visits) == 2)
    wait_for_commit(running)
    running.kill()
    assert list(job(**options).failed.values()) == ["BudgetExhausted"] * 3
    assert len(set(job.delivered)) == 3
