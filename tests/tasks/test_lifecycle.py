"""Tasks are added, stopped and reported once, however their requests end."""

import asyncio

from scrapy import Request
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest

from scrapy_visitstate import Task, get_frontier, signals
from tests.support.behaviours import failing, page, redirect, status, when
from tests.support.runner import on_every_reactor
from tests.support.traffic import paths
from tests.tasks.support import Reporting, of_kind, task


class Meddler:
    """A downloader middleware."""

    def process_request(self, request):
        if request.url.endswith("/ignored") or request.url.startswith("data:"):
            raise IgnoreRequest("by a middleware")
        if request.url.endswith("/replaced") and "again" not in request.meta:
            return request.replace(meta={**request.meta, "again": True})
        return None


class Listening(Reporting):
    signalled = ()

    async def start(self):
        self.crawler.signals.connect(self.on_signal, signals.task_finished)
        async for output in super().start():
            yield output

    def on_signal(self, report, spider):
        spider.crawler.stats.inc_value(f"signalled/{report.id}")

    def parse_page(self, response, task):
        if response.url.endswith("/again") and "retry_times" not in response.meta:
            yield get_retry_request(response.request, spider=self)
            return
        yield from super().parse_page(response, task)
        if response.url.endswith("/bug"):
            raise RuntimeError("as planned")


@on_every_reactor
def test_one_report_however_the_requests_end(web, run):
    site = web.site(routes={"/flaky": failing(2, status(500)), "/down": status(500)})
    site.routes |= {"/moved": redirect("/new"), "/bug": page("/beyond")}
    ends = {"flaky": 1, "down": 0, "moved": 1, "ignored": 0, "replaced": 1, "again": 1, "bug": 2}
    result = run(
        *(task(name, site.url(f"/{name}")) for name in ends),
        task("dead", web.site("dead.test", up=False).url()),
        spider=Listening,
        check=False,
        DOWNLOADER_MIDDLEWARES={Meddler: 1},
    )
    ends["dead"] = 0
    assert {name: report.downloaded for name, report in result.reports.items()} == ends
    assert result.stats_under("signalled/") == dict.fromkeys(ends, 1)
    failed = sorted(each.task for each in of_kind(result.items, "failure"))
    assert failed == ["dead", "down", "ignored"]
    assert result.reports["down"].by_path["/down"].error == "HTTP 500"
    checks = result.stats.get("visitstate/ban_checks", 0)  # A success in between spares a check.
    assert 2 <= len(site.visits_to("/again")) <= 2 + checks
    assert len(result.logged("Traceback")) == 1


class HostControls(Reporting):
    async def tasks(self):
        for each in super().tasks():
            yield each

    async def parse_page(self, response, task):
        frontier = get_frontier(self.crawler)
        if response.url.endswith("/0"):
            yield {
                "kind": "view",
                "task": task.id,
                "open": sorted(task.open_urls),
                "looked_up": [response.urljoin(path) in task.open_urls for path in ("1", "/", "x")],
                "why": (await frontier.why(response.urljoin("1"))).status,
            }
            if task.id == "stop":
                self.get_task("stop").stop("enough")
                task.stop("twice")
            elif task.id == "purge":
                await frontier.purge(response.url)
            elif task.id == "delete":
                await frontier.delete(lambda request: True, response.url)
            else:
                await frontier.set_aside(lambda request: True, response.url)
                await frontier.restore(host=response.url)
            await asyncio.sleep(0.1)
        for item in super().parse_page(response, task):
            yield item


def test_stop_and_the_frontiers_orders(web, run):
    names = ("stop", "purge", "delete", "aside")
    sites = {name: web.site(f"{name}.test", {"/": page("/2", "/1", "/0")}) for name in names}
    hosts = {f"{name}.test": {"delay": 1.5} for name in names}
    result = run(
        *(task(name, site.url()) for name, site in sites.items()),
        spider=HostControls,
        VISITSTATE_HOSTS=hosts,
    )
    assert {
        name: (each.downloaded, each.failed, each.cancelled, each.reason)
        for name, each in result.reports.items()
    } == {
        "stop": (2, 0, 2, "enough"),
        "purge": (2, 2, 0, None),
        "delete": (2, 0, 2, None),
        "aside": (4, 0, 0, None),
    }
    assert paths(sites["stop"].visits) == ["/", "/0"]
    [view] = of_kind(result.items, "view", "stop")
    assert (view.open, view.looked_up) == (sites["stop"].urls(3), [True, False, False])
    assert view.why == "queued"


class Impatient(Reporting):
    def parse_page(self, response, task):
        yield from super().parse_page(response, task)
        if response.url.endswith("/quick"):
            task.stop()
            self.logger.info("Told to stop")


def test_stopped_task_waits_for_what_is_under_way_and_starts_nothing(web, crawl, run):
    def once_stopped(then):
        return when(lambda: crawl.crawls[0].logged("Told to stop"), then)

    site = web.site(routes={"/": page("/page", "/moved", "/error", "/quick")})
    site.routes |= {"/page": once_stopped(page("/more")), "/moved": once_stopped(redirect("/more"))}
    site.routes |= {"/error": once_stopped(status(500))}
    site.routes |= {"/quick": when(lambda: len(site.visits) == 5)}
    report = run(task("t", site.url()), spider=Impatient).reports["t"]
    assert (report.paths, report.cancelled, report.reason) == (
        ["/", "/page", "/quick"],
        2,
        "stopped",
    )
    assert len(site.visits) == 5


class Growing(Reporting):
    def parse_page(self, response, task):
        yield from super().parse_page(response, task)
        if task.id == "first":
            url = response.urljoin("/other")
            added = [self.add_task(Task(url)), self.add_task(Task(url))]
            added[1].link_filters.append(lambda link: False)
            yield Task(url, depth=1)
            yield Task(url, id="first")
            yield Request(response.urljoin("/plain"), self.plain, meta=response.meta)

    def plain(self, response):
        yield {"kind": "plain", "task": None}

    def task_finished(self, report):
        yield from super().task_finished(report)
        if report.id == "first":
            yield Task(report.url, id="last", depth=0)


def test_tasks_are_added_during_the_crawl_and_each_gets_a_shared_page(web, run):
    site = web.site(routes={"/other": page("/a")})
    result = run(task("first", site.url()), spider=Growing)
    assert {name: report.paths for name, report in result.reports.items()} == {
        "first": ["/"],
        site.url("/other"): ["/other"],
        site.url("/other") + " (2)": ["/a", "/other"],
        "last": ["/"],
    }
    assert len(of_kind(result.items, "plain")) == 1
    assert len(result.logged("Another task has the id 'first'", level="WARNING")) == 1


def test_it_needs_our_scheduler(web, run):
    result = run(task("t", web.site().url()), stock=True)
    assert result.logged("TaskSpider needs SCHEDULER", level="CRITICAL")
    assert (result.reason, web.visits) == ("start_error", [])
