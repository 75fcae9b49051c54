"""However a job is stopped and run again, its feed has the items of one run of Scrapy's own."""

import csv
import gzip
import json
import random
import signal
from xml.etree import ElementTree

import pytest

from tests.support.behaviours import doing
from tests.support.runner import slow_after
from tests.support.shop import LOGINS, Customer, Shop

GZIP = {"postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"]}
#: The options of a feed, and what reads its items.
FEEDS = [
    ({"format": "json"}, json.loads),
    ({"format": "json", "indent": 2, **GZIP}, lambda data: json.loads(gzip.decompress(data))),
    ({"format": "jsonlines"}, lambda data: map(json.loads, data.splitlines())),
    ({"format": "jl", **GZIP}, lambda data: map(json.loads, gzip.decompress(data).splitlines())),
    ({"format": "csv"}, lambda data: csv.DictReader(data.decode().splitlines())),
    (
        {"format": "csv", "encoding": "utf-16"},
        lambda data: csv.DictReader(data.decode("utf-16").splitlines()),
    ),
    (
        {"format": "xml"},
        lambda data: ({f.tag: f.text for f in item} for item in ElementTree.fromstring(data)),
    ),
]


class Interrupter:
    """Sends a crawl a signal when the site gets a certain request, just before it answers."""

    def __init__(self, site):
        self.crawl, self.signal, self.left = None, None, 0
        site.default = doing(self.count, site.default)
        site.routes = {path: doing(self.count, then) for path, then in site.routes.items()}

    def count(self):
        self.left -= 1
        if self.left == 0:
            self.crawl.send_signal(self.signal)


@pytest.mark.parametrize("seed", slow_after(*range(12)))
def test_the_items_are_those_of_one_clean_run(web, crawl, tmp_path, seed):
    draw = random.Random(seed)
    shop = Shop(web, draw.randint(20, 80), pause=draw.choice([0.0, 0.03, 0.08]))
    arguments = {
        "origin": shop.site.origin,
        "login": draw.choice([*LOGINS, None]),
        "reports_failures": draw.random() < 0.5,
    }
    (feed, read), overwrite = draw.choice(FEEDS), draw.random() < 0.5
    print(arguments, feed, overwrite)

    def start(path, **options):
        feeds = {str(path): feed | {"overwrite": overwrite}}
        return crawl.start(spider=Customer, arguments=arguments, FEEDS=feeds, **options)

    def items_in(path):
        return {(item["url"], item["as"]) for item in read(path.read_bytes())}

    start(tmp_path / "clean", stock=True).wait()
    interrupter, job = Interrupter(shop.site), {"JOBDIR": str(tmp_path / "job")}
    for _ in range(draw.randint(1, 3)):
        interrupter.signal = draw.choice([signal.SIGINT, signal.SIGKILL])
        interrupter.left = draw.choice([1, 2, 3, draw.randint(4, shop.size)])
        print(interrupter.signal, "at request", interrupter.left)
        interrupter.crawl = start(tmp_path / "feed", **job)
        interrupter.crawl.wait(check=False)
        if draw.random() < 0.5:
            shop.end_sessions()
    interrupter.left = 0
    for _ in range(draw.randint(1, 2)):
        assert start(tmp_path / "feed", **job).wait().reason == "finished"
    assert len(items_in(tmp_path / "clean")) >= shop.size
    assert items_in(tmp_path / "feed") == items_in(tmp_path / "clean")
