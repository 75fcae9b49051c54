"""Tasks whose pages are fetched by several workers."""

import signal

from tests.shared.cluster import SHORT_CLAIM, shares
from tests.support.behaviours import page
from tests.tasks.graph import Graph
from tests.tasks.support import Reporting, of_kind, reports, task
from tests.tasks.test_graph import SETTINGS, Mortal, check


def in_order(items):
    """The workers' items cannot be told apart by time, so the reports go last."""
    return sorted(items, key=lambda item: item["kind"] == "report")


def test_each_task_finds_the_pages_of_the_link_graph(web, cluster):
    graph = Graph(web, seed=1)
    tasks = list(graph.tasks(200))
    cluster(tasks, 3, spider=Reporting, **SETTINGS)
    cluster.wait()
    check(graph, tasks, reports(in_order(cluster.items)))
    assert cluster.total("visitstate/tasks/finished") == 200
    assert len(shares(web.visits)) > 1


def test_and_so_it_does_when_workers_die(web, cluster):
    graph = Graph(web, seed=2)
    tasks = list(graph.tasks(200))
    options = {"spider": Mortal, "VISITSTATE_CLAIM_TIME": SHORT_CLAIM, **SETTINGS}
    moments = {"adding": 120, "between links": 150, "in a page": 60, "before a report": 10}
    for moment, times in moments.items():
        cluster.add(tasks, arguments={"moment": moment, "times": times}, **options)
    cluster.workers[0].wait(check=False)
    cluster.add(tasks, **options).wait()
    assert sum(worker.exit_code == -signal.SIGKILL for worker in cluster.workers) >= 2
    cluster.wait()
    check(graph, tasks, reports(in_order(cluster.items), after_crash=True))


def test_a_task_expires_once(web, cluster):
    site = web.site(routes={"/": page(*(f"/{number}" for number in range(100)))})
    cluster([task("t", site.url(), expires_after=3)], 2, spider=Reporting, DOWNLOAD_DELAY=1)
    [report] = of_kind(cluster.items, "report")
    assert report.reason == "expired"
    assert report.cancelled == 101 - len(site.visits) > 80
