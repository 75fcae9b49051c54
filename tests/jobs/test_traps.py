"""Real crawls of sites with traps, judged by the server's log."""

import re
from datetime import datetime, timezone
from itertools import count

import pytest

from benchmarks.trap_sites import HOST, Site
from scrapy_visitstate import Task, TaskSpider, get_frontier
from tests.disk.job import LIGHT, ONE_AT_A_TIME
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import respond
from tests.support.runner import slow_after
from tests.support.spiders import seed
from tests.support.traffic import paths
from tests.support.traps import IMPATIENT, Cramped, Plain

SIZE = 40
SKIP = {"CLOSESPIDER_PAGECOUNT": 900, **IMPATIENT, **LIGHT}
#: A crawl that nothing ends, but for this limit.
ENDLESS = SKIP | {"CLOSESPIDER_PAGECOUNT": 150}
BREADTH_FIRST = {"DEPTH_PRIORITY": 1, "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}


class Trapped:
    def __init__(self, web, *kinds):
        self.pages, self.found = Site(kinds, seed=3, size=SIZE), []
        self.site = web.site(HOST, default=self.answer)
        self.seeds = [self.site.url()]

    def answer(self, exchange):
        page = self.pages.page(self.site.url(exchange.visit.path))
        self.found.append(page.real)
        return respond(page.body, headers={"Content-Type": "text/html"})

    def check(self, most):
        assert self.pages.real <= set(self.found)
        assert len(self.site.page_visits) <= most


def html(markup, *links, headers=None):
    anchors = "".join(f'<a href="{link}">More</a>' for link in links)
    return respond(markup + anchors, headers={"Content-Type": "text/html", **(headers or {})})


def number_in(text):
    return int(re.findall(r"\d+", text)[-1])


def empty_list(web, *, links=True):
    """A site whose list has no last page, and nothing on any."""

    def answer(exchange):
        following = f"/list?page={number_in(exchange.visit.path) + 1}"
        return html("<title>List</title>Nothing was found", *[following] * links)

    return web.site(routes={"/": html("Welcome", "/list?page=1")}, default=answer)


class Following(Plain):
    def follow(self, response):
        return get_frontier(self.crawler).follow(response, errback=self.failed)


class Tasked(TaskSpider):
    name = "tasked"

    def tasks(self):
        yield Task(self.seeds[0])


@pytest.mark.parametrize("spider", [Plain, Following, Tasked])
def test_the_crawl_ends_and_has_every_real_page(web, crawl, spider):
    trapped = Trapped(web, "pagination", "session")
    result = crawl(trapped.seeds, spider=spider, **SKIP)
    trapped.check(most=400)
    assert result.reason == "finished"
    assert result.stats["visitstate/traps"] >= 2


@pytest.mark.parametrize("order", slow_after({}, BREADTH_FIRST), ids=["default", "breadth first"])
def test_with_nothing_set_the_crawl_ends(web, crawl, order):
    trapped = Trapped(web, "filters")
    result = crawl(trapped.seeds, spider=Following, timeout=180, **order, **LIGHT)
    trapped.check(most=1200)
    assert (result.reason, set(result.failed.values())) == ("finished", {"CrawlerTrap"})
    assert result.logged(f"Skipped as crawler traps: {len(result.failed):,} requests")
    assert result.stats["scheduler/enqueued"] == len(trapped.found) + len(result.failed)


@pytest.mark.slow
def test_a_site_that_wastes_nothing_keeps_its_order(web, crawl):
    links = [f"/story/{n}" if n % 2 else f"/view?id={n}&as=page" for n in range(40)]
    site = web.site(routes={"/": html("Welcome", *links)})
    site.routes |= {link: html("z" * (n + 2)) for n, link in enumerate(links)}
    crawl([site.url()], spider=Plain, **BREADTH_FIRST, **ONE_AT_A_TIME)
    assert paths(site.visits) == ["/", *links]


class Extracting(Plain):
    """It finds something on pages that look alike, as from a header."""

    def parse(self, response):
        yield {"url": response.url, "price": response.url.count("=") and number_in(response.url)}
        yield from self.follow(response)


class Stamping(Plain):
    def parse(self, response):
        referer = response.request.headers.get("Referer", b"").decode()
        title = response.css("title::text").get()
        yield {
            "url": response.url,
            "from": referer,
            "title": title,
            "at": datetime.now(timezone.utc),
        }
        yield from self.follow(response)


class Counting(Plain):
    """It makes up each next URL."""

    def follow(self, response):
        yield self.request(response.urljoin(f"/list?page={number_in(response.url) + 1}"))


class Unfiltered(Plain):
    def request(self, url, **options):
        return super().request(url, dont_filter=True, **options)


class Eager(Plain):
    def request(self, url, **options):
        return super().request(url, priority=1, **options)


@pytest.mark.parametrize(
    ("spider", "settings"),
    [
        (Extracting, {}),
        (Counting, {}),
        (Unfiltered, {}),
        (Eager, {}),
        (Plain, {"VISITSTATE_TRAPS": "off"}),
        (Plain, {"VISITSTATE_TRAPS_ALLOW": "*/list?page=*"}),
    ],
    ids=["new items", "made up", "dont_filter", "priority", "off", "allowed"],
)
def test_what_is_never_set_aside(web, crawl, spider, settings):
    site = empty_list(web, links=spider is not Counting)
    result = crawl([site.url("/list?page=1")], spider=spider, **ENDLESS, **settings)
    assert (result.reason, result.failed) == ("closespider_pagecount", {})


def test_an_items_url_and_time_are_nothing_new(web, crawl):
    result = crawl([empty_list(web).url()], spider=Stamping, **ENDLESS)
    assert (result.reason, list(result.failed.values())) == ("finished", ["CrawlerTrap"])


def test_items_that_differ_only_in_their_titles_are_all_fetched(web, crawl):
    def answer(exchange):
        number = number_in(exchange.visit.path)
        return html(f"<title>Product {number}</title>", f"/product/{(number + 1) % 100}")

    result = crawl([web.site(default=answer).url("/product/0")], spider=Stamping, **SKIP)
    assert (len(result.items), result.failed) == (100, {})


class Unprintable:
    def __str__(self):
        raise RuntimeError("as planned")


class Odd(Plain):
    def parse(self, response):
        yield {"url": response.url, "odd": Unprintable()}
        yield from self.follow(response)


class Tidy:
    def process_item(self, item):
        return {"url": item["url"]}


def test_an_item_that_cannot_be_compared_is_kept_and_counts_as_new(web, crawl):
    result = crawl([empty_list(web).url()], spider=Odd, ITEM_PIPELINES={Tidy: 0}, **ENDLESS)
    assert (result.reason, result.failed) == ("closespider_pagecount", {})
    assert len(result.items) >= 150


@pytest.mark.slow
def test_more_sites_than_memory_holds_all_end(web, crawl):
    def answer(exchange):
        number = number_in(exchange.visit.path)
        return html(f"Served in {next(clock)} ms", f"/list?page={number + 1}")

    clock = count(1000)
    sites = [web.site(f"site{n}.test", default=answer) for n in range(40)]
    settings = {**LIGHT, "EXTENSIONS": {Cramped: 0}, "CLOSESPIDER_PAGECOUNT": 5000}
    result = crawl(
        [site.url("/list?page=0") for site in sites], spider=Plain, timeout=180, **settings
    )
    assert (result.reason, len(result.failed)) == ("finished", len(sites))


class TwoTasks(TaskSpider):
    name = "two"

    def tasks(self):
        yield Task(self.seeds[0], id="first")

    def parse_page(self, response, task):
        self.crawler.stats.inc_value(f"pages/{task.id}")

    def task_finished(self, report):
        if report.id == "first":
            yield Task(self.seeds[0], id="second")


def test_a_task_is_not_denied_the_pages_that_another_has_read(web, crawl):
    result = crawl(Trapped(web, "long_list").seeds, spider=TwoTasks, timeout=240, **SKIP)
    assert result.stats_under("pages/") == {"first": 301, "second": 301}


def test_a_warning_changes_nothing(web, crawl):
    result = crawl([empty_list(web).url()], spider=Plain, VISITSTATE_TRAPS="warn", **ENDLESS)
    assert (result.reason, result.failed) == ("closespider_pagecount", {})
    assert result.logged("Found a crawler trap", "/list?page={any}", level="WARNING")


@pytest.mark.parametrize(("budget", "order"), [("HOST", BREADTH_FIRST), ("DOMAIN", {})])
def test_the_real_pages_come_first_and_waiting_costs_no_budget(web, crawl, budget, order):
    trapped = Trapped(web, "filters")
    settings = {f"VISITSTATE_MAX_PAGES_PER_{budget}": 120, **ONE_AT_A_TIME, **LIGHT, **order}
    # Scrapy 2.14 holds a callback for 0.1 s, in which dozens of fetches would overtake its links.
    settings["SCRAPER_SLOT_MAX_ACTIVE_SIZE"] = 1
    crawl(trapped.seeds, spider=Following, CLOSESPIDER_PAGECOUNT=120, timeout=180, **settings)
    trapped.check(most=120)
    assert len(trapped.site.page_visits) == 120


def assert_set_aside_and_brought_back(site, run, command):
    result = run([site.url()], spider=Plain, **SKIP)
    [rule], [(url, failure)] = command.json("traps"), result.failed.items()
    assert (failure, rule["skipped"]) == ("CrawlerTrap", 1)
    assert rule["id"] in command("why", url)
    assert rule["examples"][0] in command("traps")

    command("traps", "--clear", rule["id"])
    assert command.json("retry", "--outcome", "trap") == {"retried": 1}
    assert run(spider=Plain, **ENDLESS).reason == "closespider_pagecount"
    assert url.removeprefix(site.origin) in paths(site.visits)


def assert_they_return_by_themselves(site, run):
    [url] = run([site.url()], spider=Plain, **SKIP).failed
    site.routes["/list?page=9000"] = html("At last there is a story")
    site.routes[url.removeprefix(site.origin)] = html("And here is another")
    result = run([seed(site.url("/list?page=9000"))], spider=Plain, **SKIP)
    assert (result.reason, result.failed) == ("finished", {})
    assert url in result.fetched


def test_a_job_keeps_its_rules_and_what_they_skip(web, job, command):
    assert_set_aside_and_brought_back(empty_list(web), job, command)
    assert "no rule 'nope'" in command.error("traps", "--clear", "nope")


def test_requests_return_when_their_shape_brings_something_new(web, job):
    assert_they_return_by_themselves(empty_list(web), job)


@pytest.mark.slow
@pytest.mark.parametrize("is_by_order", [True, False])
def test_and_so_they_do_in_a_shared_crawl(web, crawl, postgres, capsys, is_by_order):
    cluster = Cluster(crawl, postgres)

    def run(seeds=(), **options):
        return cluster.add(seeds, **options).wait()

    if is_by_order:
        assert_set_aside_and_brought_back(empty_list(web), run, SharedCommand(cluster, capsys))
    else:
        assert_they_return_by_themselves(empty_list(web), run)


def test_a_confirmed_rule_is_obeyed_by_a_crawl_that_only_warns(web, job, command):
    site, options = empty_list(web), {"spider": Plain, "VISITSTATE_TRAPS": "warn", **ENDLESS}
    job([site.url()], **options)
    [rule] = command.json("traps")
    command("traps", "--confirm", rule["id"])
    before = len(site.visits)
    assert job(**options).reason == "finished"
    assert len(site.visits) == before


class Prioritized(Following):
    def parse(self, response):
        yield {"url": response.url, "priority": response.request.priority}
        yield from self.follow(response)


def test_a_flood_is_shown_survives_a_restart_and_can_be_excluded(web, job, command):
    trapped = Trapped(web, "filters")
    options = {"spider": Prioritized, "CLOSESPIDER_PAGECOUNT": 400, **LIGHT}
    first = job.start(trapped.seeds, **options).wait(180)
    assert {item["priority"] for item in first.items} == {0}
    assert first.logged("is exploding", "/shop?*", level="WARNING")

    shapes, status = command.json("patterns", "--limit", 0), command.json("status")
    assert sum(shape["fetched"] for shape in shapes) == len(trapped.found)
    assert sum(shape["queued"] for shape in shapes) == status["queued"]
    assert (shapes[0]["pattern"], shapes[0]["state"]) == (trapped.site.url("/shop?*"), "exploding")
    assert status["finish_in"] is None
    assert "visitstate patterns" in command("status")
    assert shapes[0]["example"] in command("patterns", "--host", HOST)
    assert command.json("patterns", "--host", "other.test") == []
    assert command.json("report")["patterns"][0] == shapes[0]

    for shape in shapes:
        if shape["queued"]:
            command("exclude", shape["pattern"])
    before = len(trapped.found)
    assert job.start(**options).wait(180).reason == "finished"
    assert len(trapped.found) == before


@pytest.mark.parametrize("is_binding", [True, False])
def test_nofollow_binds_only_those_who_ask(web, crawl, is_binding):
    marked = '<a rel="ugc NoFollow" href="/{}">More</a>'.format
    starts = "/meta", "/header", "/other-agent", "/preview"
    site = web.site(default=html("The end"))
    site.routes |= {
        "/": html(marked("marked?b=é&a=1") + marked("both"), "/both", *starts),
        "/meta": html('<META NAME="Robots" content="NONE">', "/by-meta"),
        "/header": html("", "/by-header", headers={"X-Robots-Tag": "noindex, nofollow"}),
        "/other-agent": html("", "/free-1", headers={"X-Robots-Tag": "otherbot: nofollow"}),
        "/preview": html('<meta name="robots" content="max-image-preview: none">', "/free-2"),
    }
    crawl([site.url()], spider=Plain, VISITSTATE_OBEY_NOFOLLOW=is_binding)
    held_back = set() if is_binding else {"/marked?b=%C3%A9&a=1", "/by-meta", "/by-header"}
    assert set(paths(site.visits)) == {"/", "/both", *starts, "/free-1", "/free-2"} | held_back
