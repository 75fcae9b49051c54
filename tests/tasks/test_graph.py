"""Many tasks on a web with cycles, shared pages, redirects, an endless calendar and dead hosts."""

import json
import random
import signal

import pytest

from tests.disk.job import QuickCommits, die
from tests.tasks.graph import Graph
from tests.tasks.support import QUICK, Reporting, of_kind, reports

SETTINGS = {
    **QUICK,
    "LOG_LEVEL": "INFO",
    "CONCURRENT_REQUESTS": 64,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
}


def check(graph, tasks, found):
    assert sorted(found) == sorted(each["id"] for each in tasks)
    cut = 0
    for each in tasks:
        report, expected = found[each["id"]], graph.expected(**each)
        if each["max_pages"] and len(expected) > each["max_pages"]:
            cut += 1
            assert (report.queued, report.reason) == (each["max_pages"], "max_pages"), each
            continue
        got = {result["url"]: (result["depth"], result["parent"]) for result in report.results}
        assert got == expected, each
        assert set(report.depths) == {url for url in expected if isinstance(graph.node(url), list)}
        assert report.cancelled == 0
        # Only a fetch can tell that a link which was left out is a redirect to a known page.
        assert not report.stopped or report.queued == each["max_pages"]
    assert len(tasks) / 10 < cut < len(tasks) / 2


def test_each_task_finds_the_pages_of_the_link_graph(web, run):
    graph = Graph(web, seed=1)
    tasks = list(graph.tasks(200))
    result = run(*tasks, **SETTINGS)
    check(graph, tasks, result.reports)
    assert result.stats_under("visitstate/tasks/") == {"added": 200, "finished": 200}


class Mortal(Reporting):
    """Dies at a ``moment`` of its work, when that has come a number of ``times``."""

    moment, times = None, 0

    def tasks(self):
        for each in super().tasks():
            each.link_filters.append(self.any_link)
            yield each
            self.reach("adding")

    def any_link(self, link):
        self.reach("between links")
        return True

    def parse_page(self, response, task):
        yield from super().parse_page(response, task)
        self.reach("in a page")

    def task_finished(self, report):
        self.reach("before a report")
        yield from super().task_finished(report)

    def reach(self, moment):
        self.times -= moment == self.moment
        if moment == self.moment and self.times <= 0:
            die()


@pytest.mark.slow
def test_and_so_it_does_after_kills(web, job):
    graph, rng = Graph(web, seed=2), random.Random(2)
    tasks = list(graph.tasks(80))
    options = {"spider": Mortal, "EXTENSIONS": {QuickCommits: 0}, **SETTINGS}
    moments = {"adding": 50, "between links": 60, "in a page": 40, "before a report": 6}
    for moment in ["adding", *rng.sample([*moments][1:] * 2, 6)]:
        arguments = {"moment": moment, "times": moments[moment]}
        killed = job(tasks, arguments=arguments, check=False, **options)
        assert killed.exit_code == -signal.SIGKILL
        assert not killed.logged("Traceback")
    last = job(tasks, **options)
    items = [json.loads(line) for line in job.feed.read_bytes().splitlines()]
    check(graph, tasks, reports(items, after_crash=True))
    assert 0 < len(of_kind(last.items, "report")) < len(tasks)
    again = job(tasks, **options).items
    assert {item["kind"] for item in again} == {"failure"}  # The dead sites are tried again.
