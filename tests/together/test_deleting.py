"""Deleting a feature's folder and its line deletes the feature, and nothing else."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import scrapy_visitstate
from scrapy_visitstate.feature_list import FEATURES
from tests.support.behaviours import page, redirect, status
from tests.support.runner import TIMEOUT
from tests.support.traffic import paths

#: For a feature, those that import it.
NEEDED_BY = {
    "features.revisits": ["features.sitemaps"],
    "features.cookies": ["features.logins"],
    "features.links": ["tasks"],
    "workers": ["features.feeds", "tasks"],
}

#: It runs a crawl of its first argument, and then each of the others as a command.
SCRIPT = """
import sys
from contextlib import suppress

from scrapy import Spider
from scrapy.cmdline import execute
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.settings import Settings

import scrapy_visitstate


class Links(Spider):
    name = "links"
    start_urls = sys.argv[1:2]

    def parse(self, response):
        yield from response.follow_all(css="a")


process = AsyncCrawlerProcess(
    {
        "ADDONS": {"scrapy_visitstate.Addon": 0},
        "JOBDIR": "job",
        "LOG_LEVEL": "WARNING",
        "COOKIES_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }
)
crawler = process.create_crawler(Links)
process.crawl(crawler)
process.start()
print(scrapy_visitstate.__file__, crawler.stats.get_value("finish_reason"), sep="\\0", end="\\0")
for words in sys.argv[2:]:
    with suppress(SystemExit):
        execute(["scrapy", "visitstate", *words.split(), "--jobdir", "job", "--json"], Settings())
    print(end="\\0")
"""


def copy_without(features, folder):
    package = folder / "scrapy_visitstate"
    shutil.copytree(Path(scrapy_visitstate.__file__).parent, package)
    listing = package / "feature_list.py"
    for feature in features:
        shutil.rmtree(package.joinpath(*feature.split(".")))
        text, count = re.subn(rf' *"{feature}",\n', "", listing.read_text())
        assert count == 1
        listing.write_text(text)
    return package


@pytest.mark.slow
@pytest.mark.parametrize("feature", FEATURES)
def test_a_crawl_and_the_command_work_without_it(web, tmp_path, feature):
    package = copy_without([feature, *NEEDED_BY.get(feature, ())], tmp_path)
    routes = {"/": page("/old", "/gone"), "/old": redirect("/new"), "/gone": status(404)}
    site = web.site("127.0.0.1", routes, address="127.0.0.1")
    commands = "status", f"why {site.url('/new')}", f"freeze {site.name}", f"why {site.url('/x')}"
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, site.url(), *commands],
        cwd=tmp_path,
        env=environment | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert not re.search("ERROR|Traceback", result.stderr), result.stderr
    imported, reason, *answers, _ = result.stdout.split("\0")
    assert (Path(imported).parent, reason) == (package, "finished")
    assert sorted(paths(site.visits)) == ["/", "/gone", "/new", "/old"]
    summary, fetched, _, frozen = map(json.loads, answers)
    assert (summary["queued"], fetched["status"]) == (0, "fetched")
    assert frozen["queue"]["state"] == "frozen"
