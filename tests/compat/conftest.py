"""Differential tests: the same crawl on Scrapy's scheduler and on ours must look the same."""

import json
import re
from collections import Counter
from typing import NamedTuple

import pytest

from tests.support.runner import Crawl
from tests.support.settings import short_waits

IGNORE_REQUEST = "scrapy.exceptions.IgnoreRequest"
# Prefixes of the stats that measure time or the process, or that only one side keeps.
UNSTEADY_STATS = (
    "elapsed_time_seconds",
    "finish_time",
    "items_per_minute",
    "log_count/DEBUG",
    "log_count/INFO",
    "memusage/",
    "responses_per_minute",
    "start_time",
    "visitstate/",
)


class Pair(NamedTuple):
    """Two ended crawls. Each also has ``visits``, the requests that the server saw from it."""

    theirs: Crawl
    ours: Crawl


class Both:
    """The ``both`` fixture. It takes what ``crawl`` takes, and shortens the waits of retries."""

    def __init__(self, web, crawl):
        self._web = web
        self._crawl = crawl

    def __call__(self, seeds=(), *, ordered=False, except_stats=(), checks=0, **options):
        """Run both crawls and check that they agree.

        With *ordered*, the server must see the requests in the same order too. *except_stats* are
        the prefixes of stats that may differ. Ours may ask *checks* times for a page that has
        worked, to see whether a failure is the site's. Those are left out of its ``visits``.
        """
        theirs, ours = pair = self.run(seeds, **options)
        assert _items(ours) == _items(theirs)
        assert _errbacks(ours) == _errbacks(theirs)
        if checks:
            ours.visits = _without_checks(ours, theirs, checks)
            except_stats += ("downloader/re", "response_received_count")
        arrange = list if ordered else sorted
        assert arrange(_requests(ours)) == arrange(_requests(theirs))
        assert _stats(ours, except_stats) == _stats(theirs, except_stats)
        return pair

    def run(self, seeds=(), *, prepare=lambda: None, **options):
        """Run both crawls and compare nothing. *prepare* is called before each, to reset sites."""
        options.setdefault("VISITSTATE_FAILURES", short_waits())
        crawls = []
        for stock in (True, False):
            prepare()
            earlier = len(self._web.visits)
            crawls.append(self._crawl(seeds, stock=stock, **options))
            crawls[-1].visits = self._web.visits[earlier:]
        return Pair(*crawls)


@pytest.fixture
def both(web, crawl):
    return Both(web, crawl)


def _without_checks(ours, theirs, most):
    left, visits = Counter((visit.origin, visit.path) for visit in theirs.visits), []
    for visit in ours.visits:
        left[visit.origin, visit.path] -= 1
        if left[visit.origin, visit.path] >= 0 or visit.status != 200:
            visits.append(visit)
    assert len(ours.visits) - len(visits) <= most
    return visits


def _items(crawl):
    return sorted(json.dumps(item | {"time": None}, sort_keys=True) for item in crawl.items)


def _errbacks(crawl):
    """A refusal counts as the exception of Scrapy's that it derives from."""
    return sorted(
        (each.url, "IgnoreRequest" if "RequestRefused" in each.classes else each.name, each.status)
        for each in crawl.errbacks
    )


def _requests(crawl):
    return [
        (visit.origin, visit.method, visit.path, sorted(visit.headers.items()), visit.body)
        for visit in crawl.visits
    ]


def _stats(crawl, excepted):
    """Here too, a refusal counts as an IgnoreRequest."""
    stats = {}
    for key, value in crawl.stats.items():
        if not key.startswith((*UNSTEADY_STATS, *excepted)):
            name = re.sub(r"scrapy_visitstate\.exceptions\.\w+", IGNORE_REQUEST, key)
            stats[name] = stats[name] + value if name in stats else value
    return stats
