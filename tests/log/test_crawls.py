"""What real crawls log, and retrying what they lost."""

import json
import time

import pytest
from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from scrapy_visitstate import Task, TaskSpider, get_frontier
from scrapy_visitstate.engine.loop import in_background
from tests.control.command import spawn
from tests.disk.job import QuickCommits
from tests.log.troubled import OPTIONS, Fragile, TroubledWeb, entries_of
from tests.shared.cluster import Cluster, SharedCommand, page_urls
from tests.support.behaviours import failing, page, respond, slow, status
from tests.support.runner import on_every_reactor
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed

MENDED = OPTIONS | {"arguments": {"is_mended": True}}


def assert_only_the_failed_are_fetched(troubled, web, command, run):
    troubled.mend()
    assert command.json("retry", "--dry-run")["retried"] == len(troubled.retryable)
    assert command.json("retry") == {"retried": len(troubled.retryable)}
    before = len(web.visits)
    items = run().items
    assert page_urls(web.visits[before:]) == troubled.retryable
    assert sorted((i["url"], i["label"]) for i in items) == [
        (url, f"for {url}") for url in troubled.retryable
    ]
    troubled.outcomes |= dict.fromkeys(troubled.retryable, "succeeded")
    final = entries_of(command, "--final")
    assert sorted((e["url"], e["outcome"]) for e in final) == sorted(troubled.outcomes.items())
    assert {entry["attempt"] for entry in final} == {1}
    assert command.json("retry") == {"retried": 0}


@on_every_reactor
def test_every_ending_is_logged_and_the_failures_are_retried(web, job, command):
    troubled = TroubledWeb(web)
    [site] = troubled.sites
    began = time.time()
    result = job(troubled.seeds, check=False, **OPTIONS)
    troubled.check(entries_of(command))
    assert result.stats["visitstate/outcomes/given_up"] == 2
    assert result.logged("7 pages succeeded", "7 failed")
    assert result.logged("Failed by cause", "given_up (HTTP 500) 1", "given_up (timeout) 1")
    assert result.logged("lost most: site0.test 6, dead.test 1")
    assert result.logged(f"scrapy visitstate retry --jobdir {job.folder}")

    why = command.json("why", site.url("/gone"))
    assert why["found_via"] == [site.url("/moved"), site.url("/list"), site.url()]
    attempts = command.json("why", site.url("/error"))["attempts"]
    assert [(a["attempt"], a["outcome"], a["failure"]) for a in attempts] == [
        *((1, "retried", "server"), (2, "retried", "server"), (3, "given_up", "server"))
    ]
    assert "its callback raised ValueError: no price" in command("why", site.url("/raises"))
    [entry] = entries_of(command, "--match", "*/list")
    assert began < entry["start"] < time.time()
    assert (entry["address"], entry["content_type"], entry["depth"]) == (
        site.address,
        "text/html",
        1,
    )
    assert entry["bytes"] > 300
    broken = {link["url"]: link["found_on"] for link in command.json("report")["broken_links"]}
    assert broken[site.url("/gone")] == broken[troubled.dead.url("/lost")] == site.url("/list")

    assert_only_the_failed_are_fetched(troubled, web, command, lambda: job(**MENDED))
    assert command.json("retry", "--status", "4xx") == {"retried": 1}


@pytest.mark.slow
def test_three_kills(web, job, command):
    troubled = TroubledWeb(web, sites=3, pages=40, latency=0.1)
    options = OPTIONS | {"EXTENSIONS": {QuickCommits: 0}, "CONCURRENT_REQUESTS": 6}
    for visits in (20, 60, 100):
        running = job.start(troubled.seeds, **options)
        running.wait_until(lambda least=visits: len(web.visits) >= least)
        running.kill()
    job(troubled.seeds, check=False, **options)
    troubled.check(entries_of(command), repeats=60)


@pytest.mark.slow
def test_three_workers_of_which_one_is_killed(web, crawl, postgres, capsys):
    cluster = Cluster(crawl, postgres)
    command = SharedCommand(cluster, capsys)
    troubled = TroubledWeb(web, sites=6, pages=25, latency=0.2)
    options = OPTIONS | {"VISITSTATE_CLAIM_TIME": 4, "CONCURRENT_REQUESTS": 3}
    first, *others = cluster.start(troubled.seeds, 3, **options)
    first.wait_until(lambda: len(first.items) > 5 or len(web.visits) > 100)
    first.kill()
    for worker in others:
        worker.wait(check=False)
    entries = entries_of(command)
    troubled.check(entries, repeats=40)
    assert len({entry["worker"] for entry in entries}) > 1
    assert command.json("report")["outcomes"]["given_up"] == 12
    assert_only_the_failed_are_fetched(troubled, web, command, lambda: cluster(**MENDED)[0])
    sizes = command.json("compact")
    assert 0 < sizes["bytes_after"] < sizes["bytes_before"]


class RetriesOnce(Fragile):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def idle(self):
        if not self.is_mended:
            self.is_mended = True
            in_background(self.retry())
            raise DontCloseSpider

    async def retry(self):
        frontier, stats = get_frontier(self.crawler), self.crawler.stats
        stats.set_value("dry", await frontier.retry(status=[404, "5xx"], dry_run=True))
        stats.set_value("retried", await frontier.retry("a.test"))


@pytest.mark.parametrize("has_jobdir", [False, True])
def test_a_spider_retries_with_fresh_attempts(web, crawl, job, has_jobdir):
    site = web.site(routes={"/flaky": failing(5, status(500)), "/gone": status(404)})
    urls = [site.url(path) for path in ("/flaky", "/raises", "/gone")]
    run = job if has_jobdir else crawl
    result = run(urls, spider=RetriesOnce, VISITSTATE_FAILURES=short_waits(), check=False)
    assert (result.stats["dry"], result.stats["retried"]) == (2, 2)
    assert result.fetched == urls[:2]


class RetriesByPattern(RetriesOnce):
    async def retry(self):
        retried = await get_frontier(self.crawler).retry(status=404, match="*/café/*")
        self.crawler.stats.set_value("retried", retried)


@pytest.mark.parametrize("has_jobdir", [False, True])
def test_a_spider_spells_a_pattern_as_the_command_does(web, crawl, job, has_jobdir):
    site = web.site(default=status(404))
    run = job if has_jobdir else crawl
    result = run([site.url("/café/1"), site.url("/tea/1")], spider=RetriesByPattern, check=False)
    assert result.stats["retried"] == 1


@pytest.mark.slow
def test_a_running_crawl_is_followed_and_takes_a_retry(web, job, command):
    site, other = web.site(default=status(500)), web.site("b.test", default=slow(0.1))
    options = {"RETRY_TIMES": 0, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    running = job.start([site.url(), *other.urls(3000)], **options)
    running.wait_until(lambda: running.failed and entries_of(command, "--outcome", "given_up"))
    assert "running" in command.error("compact")
    with spawn(job.folder, "log", "--follow", "--json", "--host", site.name) as follower:
        assert json.loads(follower.stdout.readline())["outcome"] == "given_up"
        site.default = page()
        assert command.json("retry") == {"retried": 1}
        assert json.loads(follower.stdout.readline())["outcome"] == "succeeded"
        running.stop()
        assert (follower.stdout.read(), follower.wait()) == ("", 0)


def test_no_secret_is_logged(web, job, command):
    site = web.site(default=respond("a body", headers={"Set-Cookie": "session=hunter2"}))
    secret = site.url("/?page=2&api_key=hunter2").replace("://", "://ann:hunter2@")
    site.routes["/start"] = page(secret)
    job([seed(site.url("/start"), headers={"Referer": "http://hunter2.test/"})])
    assert "hunter2" not in command("log", "--json") + command("report")
    [attempt] = command.json("why", secret)["attempts"]
    assert attempt["url"] == site.url("/?page=2&api_key=***").replace("://", "://***@")


def test_the_source_of_a_link_does_not_depend_on_the_referer(web, job, command):
    site = web.site(routes={"/": page("/next")})
    job([site.url()], REFERER_ENABLED=False)
    assert command.json("why", site.url("/next"))["found_via"] == [site.url()]


def test_the_log_can_be_off_or_bounded_in_age(web, job, command):
    site = web.site(routes={"/1": status(404)})
    job(site.urls(2), VISITSTATE_LOG="False")
    assert "VISITSTATE_LOG off" in command.run("log", JOBDIR=str(job.folder)).err
    site.routes["/3"] = status(404)
    job(site.urls(4))
    assert [entry["url"] for entry in entries_of(command, "--status", 404)] == [site.url("/3")]
    job(VISITSTATE_LOG=0.001)
    assert entries_of(command) == []
    assert command.json("why", site.url("/3"))["status"] == "fetched"


def test_orders_that_end_requests_are_logged(web, job, command):
    site, other = web.sites(2)
    job.queue([*site.urls(2), other.url()])
    command("delete", "*/0")
    command("purge", other.name)
    job()
    assert command.json("retry") == {"retried": 0}
    command("revive", other.name)
    job()
    assert [(e["outcome"], e["final"]) for e in entries_of(command, "--host", other.origin)] == [
        *(("purged", False), ("succeeded", True))
    ]
    assert [e["url"] for e in entries_of(command, "--outcome", "deleted")] == [site.url("/0")]


class TwoTasks(TaskSpider):
    name = "tasks"

    def tasks(self):
        return [Task(url, id=f"task {number}") for number, url in enumerate(self.seeds)]


class Direct(LinkSpider):
    async def parse(self, response):
        await self.crawler.engine.download_async(Request(response.urljoin("/image")))


def test_tasks_are_named(web, job, command):
    site = web.site()
    job(site.urls(2), spider=TwoTasks)
    assert [e["url"] for e in entries_of(command, "--task", "task 1")] == [site.url("/1")]
    assert len(entries_of(command)) == 2


def test_downloads_that_bypass_the_queues_count_toward_the_audit(web, job, command):
    site = web.site()
    job([site.url()], spider=Direct, DOWNLOAD_DELAY=0.3, ROBOTSTXT_OBEY=True)
    assert [e["outcome"] for e in entries_of(command)] == ["robots_txt", "direct", "succeeded"]
    [host] = command.json("report")["hosts"]
    assert (host["fetches"], host["shortest_gap"] >= 0.299) == (3, True)
