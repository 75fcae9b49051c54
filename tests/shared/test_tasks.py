"""Tasks whose pages are fetched by several workers."""

import signal

import pytest
from scrapy.utils.defer import deferred_from_coro

from scrapy_visitstate.engine.loop import sleep
from tests.shared.cluster import SHORT_CLAIM, shares, worker_of
from tests.support.behaviours import page, when
from tests.support.web import urls_of
from tests.tasks.graph import Graph
from tests.tasks.support import Reporting, of_kind, reports, task
from tests.tasks.test_graph import SETTINGS, Mortal, check


class Stopper(Reporting):
    """Stops the task that another worker has, and closes at once."""

    async def start(self):
        while not self.gate.exists():
            await sleep(0.02)
        self.get_task("t").stop("enough")
        deferred_from_coro(self.crawler.engine.close_spider_async())
        return
        yield


def in_order(items):
    """The workers' items cannot be told apart by time, so the reports go last."""
    return sorted(items, key=lambda item: item["kind"] == "report")


@pytest.mark.slow
def test_each_task_finds_the_pages_of_the_link_graph(web, cluster):
    graph = Graph(web, seed=1)
    tasks = list(graph.tasks(200))
    cluster(tasks, 3, spider=Reporting, **SETTINGS)
    cluster.wait()
    check(graph, tasks, reports(in_order(cluster.items)))
    assert cluster.total("visitstate/tasks/finished") == 200
    assert len(shares(web.visits)) > 1


@pytest.mark.slow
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


def test_a_slow_page_holds_up_no_other_worker(web, cluster):
    stuck, *sites = web.sites(6)
    stuck.routes["/"] = when(lambda: all(len(site.visits) == 8 for site in sites))
    links = page(stuck.url(), *urls_of(sites, 8))
    start = web.site("start.test", {"/": when(lambda: cluster.has_members(2), links)})
    tasks = [task("t", start.url(), scope="ALL")]
    cluster(tasks, 2, spider=Reporting, DOWNLOAD_DELAY=0.3, DOWNLOAD_TIMEOUT=60, RETRY_TIMES=0)
    [report] = reports(in_order(cluster.items)).values()
    assert (report.downloaded, report.failed) == (42, 0)
    assert {worker_of(site.visits[-1]) for site in sites} == {0, 1}


def test_a_stop_outlasts_its_worker_and_cancels_the_pages_of_others(web, cluster, tmp_path):
    def has_stopper_left():
        return cluster.workers[-1].exit_code == 0

    gate = tmp_path / "gate"
    routes = {"/": page("/slow"), "/slow": when(has_stopper_left, page("/next"))}
    site = web.site(routes=routes)
    owner = cluster.add([task("t", site.url())], spider=Reporting)
    owner.wait_until(lambda: site.visits)
    stopper = cluster.add(spider=Stopper, arguments={"gate": gate})
    owner.wait_until(lambda: site.visits_to("/slow"))
    gate.touch()
    stopper.wait()
    owner.wait()
    [report] = reports(in_order(cluster.items)).values()
    assert (report.reason, report.paths, report.cancelled) == ("enough", ["/"], 1)
    assert not site.visits_to("/next")


def test_a_task_expires_once(web, cluster):
    site = web.site(routes={"/": page(*(f"/{number}" for number in range(100)))})
    cluster([task("t", site.url(), expires_after=3)], 2, spider=Reporting, DOWNLOAD_DELAY=1)
    [report] = of_kind(cluster.items, "report")
    assert report.reason == "expired"
    assert report.cancelled == 101 - len(site.visits) > 80
