"""Real crawls of sites with traps, judged by the server's log."""

import pytest

from benchmarks.trap_sites import HOST, Site
from scrapy_visitstate import Task, TaskSpider, get_frontier
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import respond
from tests.support.runner import slow_after
from tests.support.spiders import LinkSpider, seed

SIZE = 40
SKIP = {"VISITSTATE_TRAPS": "skip", "CLOSESPIDER_PAGECOUNT": 900}


class Trapped:
    def __init__(self, web, *kinds):
        self.pages, self.found = Site(kinds, seed=3, size=SIZE), set()
        self.site = web.site(HOST, default=self.answer)
        self.seeds = [self.site.url()]

    def answer(self, exchange):
        page = self.pages.page(self.site.url(exchange.visit.path))
        self.found.add(page.real)
        return respond(page.body, headers={"Content-Type": "text/html"})

    def check(self, most):
        assert self.pages.real <= self.found
        assert len(self.site.page_visits) <= most


class Following(LinkSpider):
    def follow(self, response):
        return get_frontier(self.crawler).follow(response)


class Tasked(TaskSpider):
    name = "tasked"

    def tasks(self):
        yield Task(self.seeds[0])


@pytest.mark.parametrize("spider", [LinkSpider, Following, Tasked])
def test_the_crawl_ends_and_has_every_real_page(web, crawl, spider):
    trapped = Trapped(web, "pagination", "session")
    result = crawl(trapped.seeds, spider=spider, **SKIP)
    trapped.check(most=250)
    assert result.stats["finish_reason"] == "finished"
    assert result.stats["visitstate/traps"] >= 2


class TwoTasks(TaskSpider):
    name = "two"

    def tasks(self):
        yield Task(self.seeds[0], id="first")

    def parse_page(self, response, task):
        yield {"task": task.id, "text": "".join(response.css("p::text").getall())}

    def task_finished(self, report):
        if report.id == "first":
            yield Task(self.seeds[0], id="second")


@pytest.mark.parametrize("kind", slow_after("long_list", "session"))
def test_a_task_is_not_denied_the_pages_that_another_has_read(web, crawl, kind):
    items = crawl(Trapped(web, kind).seeds, spider=TwoTasks, **SKIP).items
    first, second = ({i["text"] for i in items if i["task"] == t} for t in ("first", "second"))
    assert first == second
    assert len(first) > SIZE


def test_a_warning_changes_nothing(web, crawl):
    trapped = Trapped(web, "pagination")
    result = crawl(trapped.seeds, CLOSESPIDER_PAGECOUNT=150)
    assert result.stats["finish_reason"] == "closespider_pagecount"
    assert result.stats["visitstate/traps"] == 1
    assert result.logged("Found a crawler trap", "/blog?page=", 'VISITSTATE_TRAPS = "skip"')


def test_an_allowed_url_is_never_skipped(web, crawl):
    trapped = Trapped(web, "pagination")
    settings = SKIP | {"CLOSESPIDER_PAGECOUNT": 200, "VISITSTATE_TRAPS_ALLOW": "*/blog?page=*"}
    assert crawl(trapped.seeds, **settings).stats["finish_reason"] == "closespider_pagecount"


def test_waiting_behind_others_costs_no_budget(web, crawl):
    trapped = Trapped(web, "pagination")
    crawl(trapped.seeds, VISITSTATE_MAX_PAGES_PER_HOST=90, **SKIP)
    trapped.check(most=90)
    assert len(trapped.site.page_visits) == 90


def assert_skipped_and_brought_back(trapped, run, command):
    result = run(trapped.seeds, **SKIP)
    trapped.check(most=130)
    [rule], [(url, failure)] = command.json("traps"), result.failed.items()
    assert (failure, rule["skipped"]) == ("CrawlerTrap", 1)
    assert rule["id"] in command("why", url)
    assert rule["examples"][0] in command("traps")

    # The rule is known in the next run, and a start request is fetched in spite of it.
    before, start = len(trapped.site.page_visits), trapped.site.url("/blog?page=5000")
    run([seed(start)], **SKIP)
    assert 1 <= len(trapped.site.page_visits) - before <= 3

    command("traps", "--clear", rule["id"])
    assert command.json("retry", "--outcome", "trap") == {"retried": 2}
    run(**SKIP | {"CLOSESPIDER_PAGECOUNT": 30})
    assert len(trapped.site.page_visits) - before > 30
    assert url in [trapped.site.url(visit.path) for visit in trapped.site.page_visits]


def test_a_job_keeps_its_rules_and_what_they_skip(web, job, command):
    assert_skipped_and_brought_back(Trapped(web, "pagination"), job, command)
    assert "no rule 'nope'" in command.error("traps", "--clear", "nope")


@pytest.mark.slow
def test_and_so_does_a_shared_crawl(web, crawl, postgres, capsys):
    cluster = Cluster(crawl, postgres)

    def run(seeds=(), **options):
        return cluster.add(seeds, **options).wait()

    assert_skipped_and_brought_back(Trapped(web, "pagination"), run, SharedCommand(cluster, capsys))


def test_a_confirmed_rule_is_obeyed_by_a_crawl_that_only_warns(web, job, command):
    trapped = Trapped(web, "pagination")
    job(trapped.seeds, CLOSESPIDER_PAGECOUNT=150)
    [rule] = command.json("traps")
    command("traps", "--confirm", rule["id"])
    assert job(CLOSESPIDER_PAGECOUNT=150).stats["finish_reason"] == "finished"
    trapped.check(most=200)
