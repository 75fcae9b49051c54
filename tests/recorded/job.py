"""A small job with some of everything that a store keeps. It uses no network.

The recordings of released versions hold the names in this module, so those may never change.
"""

from datetime import date
from pathlib import Path

from scrapy import FormRequest, Request
from scrapy.http import HtmlResponse

from scrapy_visitstate import Task, TaskSpider, get_frontier

HERE = Path(__file__).parent


class Handler:
    """Answers for every site."""

    lazy = False

    async def download_request(self, request):
        path = request.url.split("/", 3)[3]
        body = {
            "robots.txt": "User-agent: *\nDisallow: /private",
            "start": '<a href="/second">x</a>',
        }.get(path, "A page")
        headers = {"Set-Cookie": "session=1", "ETag": '"1"'} if path == "done" else {}
        status = 304 if b"If-None-Match" in request.headers else 200
        return HtmlResponse(request.url, status, headers, body.encode())

    async def close(self):
        pass


SETTINGS = {
    "SCHEDULER": "scrapy_visitstate.Scheduler",
    "DOWNLOAD_HANDLERS": {"http": "tests.recorded.job.Handler"},
    "ROBOTSTXT_OBEY": True,
    "VISITSTATE_IP_ENABLED": False,
    "VISITSTATE_COOKIES_PERSIST": True,
    "VISITSTATE_REVISIT_MIN": 0.001,
    "VISITSTATE_ROBOTS_TTL": 1e10,
}


class RecordedSpider(TaskSpider):
    name = "recorded"
    recording = False

    async def start(self):
        frontier = get_frontier(self.crawler)
        if self.recording:
            await frontier.purge("purged.test")
            yield Request("http://purged.test/", self.note)
            yield Request("http://a.test/done", self.first, meta={"visitstate_revisit": 0.001})
            self.add_task(Task("http://task.test/start", id="task"))
            return
        for url in ("http://a.test/plain", "http://a.test/aside", "http://purged.test/"):
            yield {"why": url, "status": (await frontier.why(url)).status}
        await frontier.restore()
        await frontier.revive("purged.test")
        for host in ("a.test", "task.test"):
            await frontier.unfreeze(host)
        yield Request("http://a.test/done", self.note)

    async def first(self, response):
        frontier = get_frontier(self.crawler)
        await frontier.freeze("a.test")
        for request in (
            response.follow("/plain", self.note),
            response.follow("/private", self.note),
            response.follow("/aside", self.note),
            response.follow("/later", self.note, meta={"visitstate_delay": 0.001}),
            response.follow("/pickled", self.note, cb_kwargs={"day": date(2026, 1, 2)}),
            FormRequest("http://a.test/form", self.note, formdata={"q": "é"}, priority=5),
        ):
            self.crawler.engine.crawl(request)
        await frontier.set_aside(lambda request: request.url.endswith("/aside"))

    def note(self, response, day=None):
        request = response.request
        yield {
            "url": response.url,
            "class": type(request).__name__,
            "body": request.body.decode(),
            "day": day and day.isoformat(),
            "cookie": (request.headers.get("Cookie") or b"").decode(),
        }

    async def parse_page(self, response, task):
        if self.recording:
            await get_frontier(self.crawler).freeze("task.test")

    def task_finished(self, report):
        yield {"task": report.id, "pages": sorted(report.results)}
