"""Tasks in a JOBDIR."""

import asyncio
import gc
import time
from contextlib import closing

import pytest
from scrapy.exceptions import CloseSpider

from scrapy_visitstate import Task
from scrapy_visitstate.frontier.outcomes import Ending, Outcome
from scrapy_visitstate.stores.sqlite.backend import FolderBackend
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from scrapy_visitstate.tasks.progress import TaskTotals, list_tasks, task_totals
from tests.disk.job import COMMITTED, QueueOnly, QuickCommits, die
from tests.support.behaviours import hang, page, slow
from tests.support.traffic import paths
from tests.tasks.support import QUICK, Reporting, of_kind, reports, task


def is_not_secret(link):
    return "secret" not in link.url


class Pausing(Reporting):
    """Closes the crawl at /pause, with that page's links queued."""

    def parse_page(self, response, task):
        yield from super().parse_page(response, task)
        if response.url.endswith("/pause"):
            if hasattr(self, "is_not_private"):
                task.link_filters.append(self.is_not_private)
            raise CloseSpider("paused")


class Filtering(Pausing):
    def is_not_private(self, link):
        return "private" not in link.url


def progress(job):
    async def wait(ask):
        answers = []
        ask(answers.append)
        return answers[0]

    async def read(archive):
        totals = task_totals(archive.meta()["counters"])
        return {each.id: each async for each in list_tasks(archive, wait)}, totals

    with closing(FolderBackend(job.folder).inspect()) as archive:
        return asyncio.run(read(archive))


def test_options_chains_and_progress_are_stored(web, job):
    site = web.site(routes={"/pause": page("/a"), "/a": page("/b", "/secret", "/private")})
    site.routes["/b"] = page("/too-deep")
    later = {"meta": {"visitstate_delay": 600}, "expires_after": 3}
    tasks = [
        task("t", site.url("/pause"), depth=2, link_filters=[is_not_secret]),
        task("late", site.url("/late"), **later),
        task("nameless", site.url("/never"), link_filters=[bool.__call__]),
    ]
    first = job(tasks, spider=Filtering, **QUICK)
    assert first.logged("<Task nameless> is not added", "a method of the spider", level="ERROR")
    assert first.logged("Unfinished tasks: 2", level="WARNING")
    listed, totals = progress(job)
    assert totals == TaskTotals(waiting=1, running=1)
    assert (listed["t"].state, listed["t"].downloaded, listed["t"].open) == ("running", 1, 1)

    renamed = job(tasks, spider=Pausing, **QUICK)
    assert renamed.logged("is_not_private, which is gone", level="CRITICAL")
    assert paths(site.visits) == ["/pause"]

    found = reports(first.items + job([], spider=Filtering, **QUICK).items)
    assert (found["t"].paths, found["late"].reason) == (["/a", "/b", "/pause"], "expired")
    listed, totals = progress(job)
    assert totals == TaskTotals(finished=2, stopped=1)
    assert (listed["late"].stop_reason, listed["late"].url) == ("expired", site.url("/late"))


def test_requests_deleted_from_a_stopped_job_are_cancelled(web, job):
    site = web.site(routes={"/pause": page("/a", "/b")})
    tasks = [task("t", site.url("/pause")), task("reported", site.url("/last/pause"))]
    first = job(tasks[:1], spider=Pausing, **QUICK)
    delete(job, "requests.url LIKE '%/a'")
    second = job(tasks, spider=Pausing, **QUICK)
    assert delete(job, "queues.grp = 'task reports'") >= 1
    found = reports(first.items + second.items + job(tasks, spider=Pausing, **QUICK).items)
    assert (found["t"].paths, found["t"].cancelled) == (["/b", "/pause"], 1)
    assert found["reported"].downloaded == 1


def delete(job, condition):
    store = SQLiteStore(job.folder, new_run=False)
    records = store.records(condition)
    for record in records:
        store.finish(record, Ending(Outcome.DELETED), None)
    store.close(store.clock())
    return len(records)


def test_purged_requests_are_fetched_in_a_later_run(web, job):
    dead = web.site("dead.test", up=False)
    site = web.site(routes={"/": page(*dead.urls(5))})
    tasks = [task("t", site.url(), scope="all")]
    assert reports(job(tasks, spider=Reporting, **QUICK).items)["t"].failed == 5
    dead.up()
    again = job(tasks, spider=Reporting, **QUICK)
    [report] = of_kind(again.items, "report")
    assert (len(dead.visits), report.failed) == (5, 0)


class StoppingAndDying(Reporting):
    async def parse_page(self, response, task):
        if response.url.endswith("/last"):
            task.stop("enough")
            await asyncio.sleep(COMMITTED)
            die()
        return list(super().parse_page(response, task))


def test_stop_survives_a_kill(web, job):
    site = web.site(routes={"/": page("/hangs", "/last"), "/hangs": hang()})
    tasks = [task("t", site.url())]
    first = job.crash(tasks, spider=StoppingAndDying, **QUICK)
    visits = len(site.visits)
    report = reports(first.items + job(tasks, spider=StoppingAndDying, **QUICK).items)["t"]
    assert (report.reason, report.downloaded, report.cancelled) == ("enough", 1, 2)
    assert len(site.visits) == visits


class Counting(Reporting):
    """Its tasks come one after another."""

    def task_finished(self, report):
        if report.meta["left"]:
            left = report.meta["left"] - 1
            yield Task(report.url, id=left, meta={"left": left}, link_filters=[is_not_secret])
        else:
            gc.collect()
            alive = sum(isinstance(each, Task) for each in gc.get_objects())
            first = self.get_task("first").results[report.url]
            yield {"alive": alive, "status": first.status}


def test_finished_tasks_leave_memory_and_can_still_be_read(web, job):
    result = job([task("first", web.site().url(), meta={"left": 20})], spider=Counting, **QUICK)
    item = result.items[-1]
    assert item["alive"] < 5
    assert item["status"] == 200


@pytest.mark.slow
def test_reports_do_not_wait_for_the_other_hosts(web, job):
    tasks = [task(site.name, site.url()) for site in web.sites(300)]
    job(tasks, spider=Reporting, EXTENSIONS={QueueOnly: 0}, **QUICK, LOG_LEVEL="INFO")
    result = job([], spider=Reporting, CONCURRENT_REQUESTS=2, **QUICK, LOG_LEVEL="INFO")
    kinds = [item["kind"] for item in result.items]
    assert kinds.count("report") == 300
    assert kinds[:200].count("report") > 75


class Dawdling(Reporting):
    """So slow between links that a commit falls due there."""

    dies = False

    def tasks(self):
        for each in super().tasks():
            each.link_filters.append(self.dawdle)
            yield each

    def dawdle(self, link):
        if self.dies:
            time.sleep(0.4)
            if link.url.endswith("/3"):
                die()
        return True


def test_kill_between_the_links_of_a_page_counts_none_twice(web, job):
    site = web.site(routes={"/": slow(0.5, page("/0", "/1", "/2", "/3"))})
    options = {"spider": Dawdling, "EXTENSIONS": {QuickCommits: 0}, **QUICK}
    job.crash([task("t", site.url())], arguments={"dies": True}, **options)
    report = reports(job([], **options).items)["t"]
    assert (report.checked, report.queued, report.downloaded) == (5, 5, 5)
