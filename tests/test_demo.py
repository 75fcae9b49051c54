"""The demo, run as a user runs it, and judged by its server's log and its items."""

import json
import re
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.runner import slow_after

PROJECT = Path(__file__).parent.parent / "sample_project"
PAGES = {
    "news.test": 20,
    "blog-a.test": 5,
    "blog-b.test": 5,
    "blog-c.test": 5,
    "shop.test": 5,
    "library.test": 5,
    "flaky.test": 6,
    "busy.test": 6,
    "strict.test": 16,
}
CLOCK_TOLERANCE = 0.01


def run_module(*arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, check=False)


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def host_of(item):
    return urlsplit(item["url"]).hostname


def having(hits, **fields):
    return [hit for hit in hits if fields.items() <= hit.items()]


def rests(hits):
    """Each request, with the time from its end to the start of the next."""
    return [(hit, after["start"] - hit["end"]) for hit, after in pairwise(hits)]


# One test for each run: with a shared fixture, every xdist worker would crawl again.
@pytest.mark.parametrize(
    "options", slow_after([], ["--one-address"]), ids=["default", "one address"]
)
def test_demo(tmp_path, options):
    result = run_module("demo", "--output", str(tmp_path), *options)
    assert result.returncode == 0, result.stderr
    hits = sorted(read_json_lines(tmp_path / "server.jsonl"), key=lambda hit: hit["start"])
    items = read_json_lines(tmp_path / "items.jsonl")

    check_every_url_ends_once(items)
    check_only_allowed_urls_are_fetched(hits)
    check_politeness(hits)
    check_summary(result.stdout)
    assert "Traceback" not in (tmp_path / "crawl.log").read_text(encoding="utf-8")


def check_every_url_ends_once(items):
    assert len({item["url"] for item in items}) == len(items)
    forum = [item for item in items if host_of(item) == "forum.test"]
    assert Counter(urlsplit(item["url"]).query for item in forum) == {"": 5, "view=print": 5}
    items = [item for item in items if item not in forum]
    assert Counter(host_of(item) for item in items if "error" not in item) == PAGES
    assert Counter((host_of(item), item["error"]) for item in items if "error" in item) == {
        ("shop.test", "ForbiddenByRobots"): 2,
        ("dead.test", "HostPurged"): 25,
        ("gone.test", "HostPurged"): 1,
    }


def check_only_allowed_urls_are_fetched(hits):
    assert {hit["host"] for hit in hits} == {*PAGES, "forum.test"}
    assert not [hit for hit in hits if hit["path"].startswith("/private/")]
    for host in PAGES:
        assert having(hits, host=host, path="/robots.txt") == having(hits, host=host)[:1]


def check_politeness(hits):
    for address in {hit["address"] for hit in hits}:
        assert min(rest for _, rest in rests(having(hits, address=address))) > 0.1 - CLOCK_TOLERANCE
    for host in PAGES:
        assert min(rest for _, rest in rests(having(hits, host=host))) > 0.25 - CLOCK_TOLERANCE
    assert min(rest for _, rest in rests(having(hits, host="library.test"))) > 1 - CLOCK_TOLERANCE
    assert len(having(hits, host="flaky.test", status=None)) == 3
    (wait,) = [rest for hit, rest in rests(having(hits, host="busy.test")) if hit["status"] == 429]
    assert wait > 3 - CLOCK_TOLERANCE


def check_summary(text):
    assert re.search(r"news\.test .* 20/20 .* all fetched", text)
    assert re.search(r"flaky\.test .* 6/6 .* 3 dropped", text)
    assert re.search(r"busy\.test .* 6/6 .* 1 answered 429", text)
    assert re.search(r"dead\.test .* 0/25 .* 25 HostPurged", text)
    assert re.search(r"forum\.test.*\?view=.*\n  \d fetched, 0 new", text)
    assert re.search(r"purged +26", text)
    assert re.search(r"\.test: one request in", text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No seeds: give -a seeds=FILE"),
        (["-a", "seeds=absent.txt"], "Cannot read absent.txt"),
        (["-a", "urls=oops,"], "Skipped seed 'oops': not a URL or a domain"),
    ],
    ids=["none", "missing file", "bad URL"],
)
def test_spider_says_what_is_wrong_with_its_seeds(arguments, message):
    log = run_module("scrapy", "crawl", "broad", *arguments).stderr
    assert message in log
    assert "Traceback" not in log
