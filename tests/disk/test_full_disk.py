"""A crawl that cannot write stops with a reason, and loses nothing."""

import errno
import os
import resource
from pathlib import Path

import pytest

from scrapy_visitstate.stores.sqlite import files
from tests.disk.job import LIGHT, QuickCommits, plant_tree
from tests.support.runner import on_every_reactor
from tests.support.spiders import LinkSpider


class SmallDisk:
    """An extension that gives the database little room. SQLite fails as on a full disk."""

    def __init__(self):
        connect = files.connect

        def connect_with_limit(*arguments, **options):
            db = connect(*arguments, **options)
            [pages] = db.execute("PRAGMA page_count").fetchone()
            db.execute(f"PRAGMA max_page_count = {pages + 20}")
            return db

        files.connect = connect_with_limit


class SmallFiles:
    """An extension that has the system cut off any write past the first 500 kB of a file."""

    def __init__(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))


class LosingDisk:
    """An extension whose disk takes each write, and then fails to store it."""

    def __init__(self):
        def fail(descriptor):
            raise OSError(errno.EIO, "Input/output error")

        os.fsync = fail


class BulkyRequests(LinkSpider):
    def request(self, url):
        return super().request(url, meta={"padding": "x" * 8000})


class BulkyItems(LinkSpider):
    """Its items are too large for a file's buffer, so a failed write leaves nothing to flush."""

    def parse(self, response):
        yield {"url": response.url, "padding": "x" * 150_000}
        yield from self.follow(response)


@on_every_reactor
def test_full_disk_closes_the_crawl_and_it_resumes(web, job):
    urls = plant_tree(web.sites(3), 60, branches=8)
    first = job(urls[:1], spider=BulkyRequests, EXTENSIONS={SmallDisk: 0, QuickCommits: 0})
    assert first.reason == "disk_full"
    assert len(first.logged(level="ERROR")) == 1
    assert first.logged(str(job.folder), "once there is room", level="ERROR")
    assert job(urls[:1]).reason == "finished"
    assert set(job.delivered) == set(urls)


def test_write_error_in_a_commit_closes_the_crawl_and_it_resumes(web, job):
    urls = plant_tree(web.sites(3), 60, branches=8)
    extensions = {SmallFiles: 0, QuickCommits: 0}
    first = job(urls[:1], spider=BulkyRequests, EXTENSIONS=extensions, DOWNLOAD_DELAY=0.1, **LIGHT)
    assert first.reason == "store_error"
    job(urls[:1])
    assert set(job.delivered) == set(urls)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="The system has no /dev/full")
@pytest.mark.parametrize("spider", [LinkSpider, BulkyItems])
def test_no_page_is_done_while_its_feed_has_no_room(web, job, spider):
    site = web.site()
    job.feed.symlink_to("/dev/full")
    first = job(site.urls(8), spider=spider, check=False, DOWNLOAD_DELAY=0.5, **LIGHT)
    assert first.reason == "disk_full"
    assert first.logged("a feed cannot be written", level="ERROR")
    job.feed.unlink()
    job(site.urls(8))
    assert job.delivered == site.urls(8)


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["jsonlines", "json"])
def test_no_page_is_done_before_its_items_are_on_the_disk(web, crawl, tmp_path, feed):
    site = web.site()
    options = {"JOBDIR": str(tmp_path / "job"), "FEEDS": {tmp_path / "items": {"format": feed}}}
    first = crawl(site.urls(1), EXTENSIONS={LosingDisk: 0}, check=False, **options)
    assert first.logged("Input/output error", level="ERROR")
    crawl(site.urls(1), **options)
    assert len(site.visits) == 2
