"""Scrapy's one-off commands leave a job alone, even with JOBDIR in the project's settings."""

import os
import subprocess
import sys

import pytest

from scrapy_visitstate.stores.sqlite.files import DATABASE
from tests.support.runner import BASE_SETTINGS, TIMEOUT, slow_after
from tests.support.traffic import paths

PROJECT = '''
import scrapy

class Links(scrapy.Spider):
    name = "links"

    def parse(self, response):
        """
        @url {url}
        @returns items 1
        """
        yield {{"url": response.url}}

    def failed(self, failure):
        pass
'''


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    slow_after(
        "shell --spider links {url} -c __import__('time').sleep(1)",
        "fetch --spider links {url}",
        "parse --spider links {url}",
        "check links",
    ),
    ids=lambda command: command.split()[0],
)
def test_command_never_opens_the_store(web, job, tmp_path, command):
    # These processes have the real resolver, so the site goes by its address.
    site = web.site("127.0.0.1", address="127.0.0.1")
    url = site.url("/asked")
    job.queue([url, *site.urls(3)])
    before = (job.folder / DATABASE).read_bytes()
    settings = BASE_SETTINGS | {
        "SCHEDULER": "scrapy_visitstate.Scheduler",
        "JOBDIR": str(job.folder),
        "SPIDER_MODULES": ["project"],
    }
    lines = [f"{name} = {value!r}" for name, value in settings.items()]
    (tmp_path / "project.py").write_text("\n".join([PROJECT.format(url=url), *lines]))
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    subprocess.run(
        [sys.executable, "-m", "scrapy", *command.format(url=url).split()],
        cwd=tmp_path,
        env=environment
        | {"SCRAPY_SETTINGS_MODULE": "project", "PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
        timeout=TIMEOUT,
    )
    assert paths(site.visits) == ["/asked"]
    assert (job.folder / DATABASE).read_bytes() == before


def test_setting_called_keep_alive_does_not_turn_the_store_off(web, job):
    site = web.site()
    job.queue([site.url()], KEEP_ALIVE=True)
    assert job().fetched == [site.url()]
