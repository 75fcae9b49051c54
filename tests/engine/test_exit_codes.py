"""What ``scrapy crawl`` tells a supervisor."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import scrapy

from tests.support.runner import BASE_SETTINGS, TIMEOUT, slow_after

SPIDER = """
import scrapy, scrapy_visitstate

class Plain({base}):
    name = "plain"
    start_urls = ["data:,"]

    def parse(self, response):
        yield {{"text": "x"}}
{more}
"""
OURS = {"SCHEDULER": "scrapy_visitstate.Scheduler"}
POLL = {"TWISTED_REACTOR": "twisted.internet.pollreactor.PollReactor"}
MIDDLEWARE = {"DOWNLOADER_MIDDLEWARES": {"scrapy_visitstate.DownloaderMiddleware": 999}}


def scrapy_crawl(tmp_path, settings, base="scrapy.Spider", more=""):
    settings = BASE_SETTINGS | settings | {"SPIDER_MODULES": ["plain"]}
    (tmp_path / "settings.py").write_text("\n".join(f"{k} = {v!r}" for k, v in settings.items()))
    (tmp_path / "plain.py").write_text(SPIDER.format(base=base, more=more))
    path = os.pathsep.join([str(tmp_path), *sys.path])
    return subprocess.run(
        [sys.executable, "-m", "scrapy", "crawl", "plain"],
        cwd=tmp_path,
        env=os.environ | {"SCRAPY_SETTINGS_MODULE": "settings", "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )


@pytest.mark.parametrize(
    ("base", "settings", "culprit"),
    slow_after(
        ("scrapy.Spider", OURS | {"VISITSTATE_HOST_REST": "soon"}, "VISITSTATE_HOST_REST"),
        ("scrapy.Spider", OURS | POLL | {"DUPEFILTER_CLASS": "no.Such"}, "DUPEFILTER_CLASS"),
        ("scrapy.Spider", OURS | {"JOBDIR": "settings.py"}, "JOBDIR"),
        ("scrapy.Spider", MIDDLEWARE, "needs SCHEDULER"),
        ("scrapy_visitstate.TaskSpider", {}, "TaskSpider needs SCHEDULER"),
    ),
)
def test_a_wrong_setting_is_the_last_line(tmp_path, base, settings, culprit):
    downloaded = scrapy_crawl(tmp_path, settings, base)
    assert (downloaded.returncode, "Traceback" in downloaded.stderr) == (1, False)
    assert "CRITICAL: The crawl cannot start." in downloaded.stderr.splitlines()[-1]
    assert culprit in downloaded.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="The system has no /dev/full")
@pytest.mark.parametrize(
    ("feed", "settings", "reason", "code"),
    [
        ("items.jsonl", {"JOBDIR": "job"}, "finished", 0),
        ("/dev/full", {"JOBDIR": "job"}, "disk_full", 1),
        ("settings.py/items.jsonl", {"JOBDIR": "job"} | POLL, "store_error", 1),
        ("settings.py/items.jsonl", {}, "feed_error", 1),
        ("ftp://127.0.0.1:1/items.jsonl", {}, "feed_error", 1),
    ],
)
def test_a_crawl_that_could_not_save_its_items_fails(tmp_path, feed, settings, reason, code):
    downloaded = scrapy_crawl(
        tmp_path, OURS | settings | {"FEEDS": {feed: {"format": "jsonlines"}}}
    )
    assert f"'finish_reason': '{reason}'" in downloaded.stderr
    assert downloaded.returncode == code


@pytest.mark.slow
@pytest.mark.skipif(scrapy.version_info < (2, 19), reason="This Scrapy may not report the error")
def test_a_crawl_whose_start_raises_fails(tmp_path):
    start = "    async def start(self): yield scrapy.Request('data:,'); raise KeyError"
    result = scrapy_crawl(tmp_path, OURS, more=start)
    assert (result.returncode, "Spider closed (start_error)" in result.stderr) == (1, True)


def test_a_crawl_that_is_incomplete_fails(tmp_path):
    downloaded = scrapy_crawl(tmp_path, OURS | {"DOWNLOAD_HANDLERS": {"data": None}})
    assert (downloaded.returncode, "Spider closed (nothing_fetched)" in downloaded.stderr) == (
        1,
        True,
    )
