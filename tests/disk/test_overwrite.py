"""``-O`` erases a feed when a round begins, and every other run continues it."""

import json
import secrets
import sqlite3
from contextlib import closing

import pytest
from scrapy import signals

from tests.disk.job import ONE_AT_A_TIME, StoppingSpider, die, plant_tree
from tests.shared.cluster import Cluster
from tests.support.behaviours import page
from tests.support.feed_servers import Bucket, serving
from tests.support.runner import slow_after
from tests.support.spiders import LinkSpider, seed

STALE = '[{"url": "stale"}]'
ALWAYS_DUE = {f"VISITSTATE_REVISIT_{name}": 0.01 for name in ("INTERVAL", "MIN", "MAX")}


class Pages(StoppingSpider):
    """Its items are the same in each run, unless the page has changed."""

    def parse(self, response):
        for output in super().parse(response):
            if isinstance(output, dict):
                yield {"url": response.url, "size": len(response.body)}
            else:
                yield output


class DiesAtOnce(LinkSpider):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        crawler.signals.connect(die, signals.engine_started)
        return super().from_crawler(crawler, **arguments)


def overwriting(*paths):
    feeds = {str(path): {"format": path.suffix[1:], "overwrite": True} for path in paths}
    return {"FEEDS": feeds, "spider": Pages}


def urls_in(path):
    text = path.read_text()
    items = json.loads(text) if path.suffix == ".json" else map(json.loads, text.splitlines())
    return sorted(item["url"] for item in items)


def every_run(url):
    return seed(url, dont_filter=True, meta={"visitstate_every_run": True})


@pytest.fixture
def out(tmp_path):
    (path := tmp_path / "out.json").write_text(STALE)
    return path


def test_resumed_job_and_finished_job_keep_their_31_items(web, job, out, tmp_path):
    paths = [f"/{number}" for number in range(29)]
    links = [*paths[:9], "/stop"]
    site = web.site(routes={"/": page(*links), "/stop": page(*paths[9:])})
    seeds, urls = [every_run(site.url("/"))], sorted(map(site.url, ["/", "/stop", *paths]))
    options = overwriting(out) | ONE_AT_A_TIME | {"DOWNLOAD_DELAY": 0.02}
    options["FEEDS"][str(job.feed)] = {"format": "jsonlines"}
    job(seeds, **options)
    assert 0 < len(urls_in(out)) < 31
    job(seeds, **options)
    assert urls_in(out) == urls

    (new := tmp_path / "new.json").write_text(STALE)
    options["FEEDS"] |= overwriting(new)["FEEDS"]
    again = job(seeds, **options)
    assert (again.fetched, again.logged(level="WARNING")) == ([site.url("/")], [])
    assert (urls_in(out), urls_in(new)) == (urls, [site.url("/")])
    assert job.delivered.count(site.url("/")) == len(site.visits_to("/"))

    site.routes["/"] = page(*links, "/new")
    job(seeds, **options)
    assert urls_in(out) == sorted([*urls, site.url("/"), site.url("/new")])


@pytest.mark.parametrize("name", slow_after("out.json", "out.jl"))
def test_kill_before_the_first_item_leaves_nothing_stale(web, job, tmp_path, name):
    (out := tmp_path / name).write_text(STALE)
    urls = web.site().urls(2)
    job.queue(urls)
    job.crash(**overwriting(out) | {"spider": DiesAtOnce})
    job(**overwriting(out))
    assert urls_in(out) == urls


@pytest.mark.slow
def test_fresh_start_erases(web, job, out, tmp_path):
    first, second = web.site().urls(2)
    options = overwriting(out, lines := tmp_path / "out.jl") | {"VISITSTATE_RESTART_FINISHED": True}
    job([first, second], **options)
    job.crash(**options | {"spider": DiesAtOnce})
    job([second], **options)
    assert urls_in(out) == urls_in(lines) == [second]


@pytest.mark.slow
def test_round_of_revisits_erases_and_its_later_runs_continue(web, job, out):
    site = web.site()
    urls = [site.url("/stop"), *site.urls(3)]
    seeds = [seed(url, meta={"visitstate_revisit": True}) for url in urls]
    options = overwriting(out) | ONE_AT_A_TIME | ALWAYS_DUE
    for _ in range(2):
        assert job(seeds, **options).reason == "stopped"
        assert job(seeds, **options).reason == "finished"
        assert urls_in(out) == sorted(urls)
        for path in ("/stop", "/0", "/1", "/2"):
            site.routes[path] = page("/stop")


@pytest.mark.slow
def test_job_of_an_older_release_keeps_its_items(web, job, out):
    urls = web.site().urls(2)
    job(urls[:1], **overwriting(out))
    with closing(sqlite3.connect(job.folder / "visitstate.sqlite3")) as db, db:
        db.execute("DELETE FROM notes WHERE book = 'begun_feeds' OR key = 'edition'")
    job(urls, **overwriting(out))
    assert urls_in(out) == urls


@pytest.mark.slow
def test_upload_is_replaced_once_and_then_continued(web, job):
    urls = web.site().urls(3)
    with serving("moto.server", "-H", "127.0.0.1", "-p", "PORT") as port:
        bucket = Bucket(port, f"b{secrets.token_hex(4)}")
        feeds = {f"{bucket.prefix}a.json": {"format": "json", "overwrite": True}}

        def run(seeds, **options):
            job(seeds, FEEDS=feeds, **bucket.settings, **options)
            return [item["url"] for item in json.loads(bucket.files()["a.json"])]

        assert run(urls[:1]) == urls[:1]
        assert run(urls[:2]) == urls[:2]
        assert run(urls[2:], VISITSTATE_RESTART_FINISHED=True) == urls[2:]


@pytest.mark.slow
def test_workers_of_a_shared_crawl(web, crawl, postgres, tmp_path):
    cluster, urls = Cluster(crawl, postgres), plant_tree(web.sites(4), 20)
    paths = [tmp_path / f"{number}.jl" for number in range(2)]
    for path in paths:
        path.write_text(STALE)
    for _ in range(2):
        for path in paths:
            cluster.add([every_run(urls[0])], **overwriting(path))
        cluster.wait()
        assert {url for path in paths for url in urls_in(path)} == set(urls)
        delivered = [url for path in paths for url in urls_in(path) if url != urls[0]]
        assert sorted(delivered) == sorted(urls[1:])
    before = [path.read_bytes() for path in paths]
    cluster([every_run(urls[0])], **overwriting(paths[0]))
    assert [path.read_bytes() for path in paths] == before
