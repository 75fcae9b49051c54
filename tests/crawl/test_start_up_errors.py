"""What ``scrapy crawl`` shows of a setting that cannot be used."""

import os
import subprocess
import sys

import pytest

from tests.support.runner import BASE_SETTINGS, TIMEOUT

SPIDER = """
import scrapy, scrapy_visitstate

class Plain({base}):
    name = "plain"
"""
OURS = {"SCHEDULER": "scrapy_visitstate.Scheduler"}
POLL = {"TWISTED_REACTOR": "twisted.internet.pollreactor.PollReactor"}
MIDDLEWARE = {"DOWNLOADER_MIDDLEWARES": {"scrapy_visitstate.DownloaderMiddleware": 999}}


@pytest.mark.parametrize(
    ("base", "settings", "culprit"),
    [
        ("scrapy.Spider", OURS | {"VISITSTATE_HOST_REST": "soon"}, "VISITSTATE_HOST_REST"),
        ("scrapy.Spider", OURS | POLL | {"DUPEFILTER_CLASS": "no.Such"}, "DUPEFILTER_CLASS"),
        ("scrapy.Spider", OURS | {"JOBDIR": "settings.py"}, "JOBDIR"),
        ("scrapy.Spider", MIDDLEWARE, "needs SCHEDULER"),
        ("scrapy_visitstate.TaskSpider", {}, "TaskSpider needs SCHEDULER"),
    ],
)
def test_it_is_the_last_line_and_the_exit_code_is_1(tmp_path, base, settings, culprit):
    settings = BASE_SETTINGS | settings | {"SPIDER_MODULES": ["plain"]}
    (tmp_path / "settings.py").write_text("\n".join(f"{k} = {v!r}" for k, v in settings.items()))
    (tmp_path / "plain.py").write_text(SPIDER.format(base=base))
    path = os.pathsep.join([str(tmp_path), *sys.path])
    ended = subprocess.run(
        [sys.executable, "-m", "scrapy", "crawl", "plain"],
        cwd=tmp_path,
        env=os.environ | {"SCRAPY_SETTINGS_MODULE": "settings", "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    assert "CRITICAL: The crawl cannot start." in ended.stderr.splitlines()[-1]
    assert culprit in ended.stderr.splitlines()[-1]
