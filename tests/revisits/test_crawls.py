"""Revisits in real crawls."""

import itertools
import os
import signal
import time
from dataclasses import asdict

import pytest

from scrapy_visitstate import get_frontier
from tests.support.behaviours import page, redirect, respond, robots, sequence, status
from tests.support.runner import on_every_reactor
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, posts, seed
from tests.support.traffic import assert_paced, gaps, paths

QUICK = {"VISITSTATE_REVISIT_MIN": 0.01, "VISITSTATE_REVISIT_INTERVAL": 0.05}
FOREVER = {**QUICK, "VISITSTATE_REVISIT_FOREVER": True}


def recurring(url, interval=True, **meta):
    return seed(url, dont_filter=True, meta={"visitstate_revisit": interval, **meta})


def html(text, **headers):
    return respond(
        f"<html><body>{text}</body></html>", headers={"Content-Type": "text/html", **headers}
    )


def changing(every=1, template="{}"):
    numbers = itertools.count()
    return lambda exchange: html(template.format(next(numbers) // every))


def validating(header="ETag", condition="if-none-match", value='"v1"'):
    def behaviour(exchange):
        is_fresh = exchange.visit.headers.get(condition) == value
        return status(304) if is_fresh else html("same", **{header: value})

    return behaviour


def main_part(response):
    return response.css("main::text").get()


class Backwards:
    def next_interval(self, history):
        return 1000 if history.changed else 0.02


class CronSpider(LinkSpider):
    """Its links inherit all of their page's meta."""

    def parse(self, response):
        yield {"url": response.url, "changed": response.meta.get("visitstate_changed")}
        for link in response.css("a::attr(href)").getall():
            yield self.request(response.urljoin(link), meta=response.meta)


class AskingSpider(CronSpider):
    async def start(self):
        frontier = get_frontier(self.crawler)
        for name, *arguments in self.calls:
            answer = await getattr(frontier, name)(*arguments)
            is_snapshot = hasattr(answer, "__dataclass_fields__")
            yield {"answer": asdict(answer) if is_snapshot else answer, "text": str(answer)}


class FussySpider(CronSpider):
    """Does what the page says."""

    def parse(self, response):
        if "stop" in response.text:
            response.meta["visitstate_revisit"] = False
        if getattr(self, "fault", None) == "raise":
            raise RuntimeError("A fault in the callback")
        if getattr(self, "fault", None) == "die":
            time.sleep(1)  # So that the next request commits.
            yield self.request("data:,commit")
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGKILL)
        yield from super().parse(response)


@pytest.fixture
def cron(crawl, tmp_path):
    """Runs the same job again, once all that has a short interval is due."""

    def run(seeds=(), *, spider=CronSpider, pause=0.2, **options):
        time.sleep(pause)
        return crawl(seeds, spider=spider, **{"JOBDIR": str(tmp_path / "job"), **QUICK, **options})

    return run


@pytest.fixture
def ask(cron):
    def run(*calls, **options):
        result = cron(spider=AskingSpider, arguments={"calls": calls}, pause=0, **options)
        return [item for item in result.items if "answer" in item]

    return run


def test_intervals_part_and_carry_on_across_a_restart(web, crawl, tmp_path):
    site = web.site(
        routes={"/always": changing(), "/sometimes": changing(every=2), "/never": validating()}
    )
    seeds = [recurring(site.url(path), 0.4) for path in ("/always", "/sometimes", "/never")]
    settings = {**FOREVER, "VISITSTATE_REVISIT_MIN": 0.1, "JOBDIR": str(tmp_path / "job")}
    settings["VISITSTATE_REVISIT_POLICY"] = "scrapy_visitstate.revisits.AdaptiveInterval"
    items = []
    for visits in (3, 5):
        running = crawl.start(seeds, spider=CronSpider, **settings)
        running.wait_until(lambda visits=visits: len(site.visits_to("/never")) >= visits)
        items += running.stop().fetched
    never, sometimes, always = (site.visits_to(f"/{p}") for p in ("never", "sometimes", "always"))
    assert [visit.status for visit in never] == [200, 304, 304, 304, 304]
    assert all(gap >= 0.4 * 1.5**number for number, gap in enumerate(gaps(never)))
    assert len(never) < len(sometimes) < len(always)
    assert min(gaps(always)) >= 0.1
    assert items.count(site.url("/never")) == 1
    assert items.count(site.url("/sometimes")) == (len(sometimes) + 1) // 2
    assert items.count(site.url("/always")) == len(always)


def test_cron_run_fetches_what_is_due_once_and_finishes(web, cron):
    modified = validating("Last-Modified", "if-modified-since", "Tue, 01 Dec 2026 00:00:00 GMT")
    site = web.site(
        routes={
            "/due": changing(template='{}<a href="/link">x</a><a href="/later">x</a>'),
            "/dated": modified,
            "/token": changing(template="<script>{}</script>same"),
        }
    )
    seeds = [*(recurring(site.url(path)) for path in ("/due", "/dated", "/token"))]
    seeds.append(recurring(site.url("/later"), 1000))
    first = cron(seeds)
    assert sorted(paths(site.visits)) == ["/dated", "/due", "/later", "/link", "/token"]
    assert (first.reason, first.stats["visitstate/revisits/added"]) == ("finished", 4)

    second = cron(seeds, pause=0.5)  # Many periods have been missed.
    assert sorted((visit.path, visit.status) for visit in site.visits[5:]) == [
        ("/dated", 304),
        ("/due", 200),
        ("/token", 200),
    ]
    assert second.items == [{"url": site.url("/due"), "changed": True}]
    assert (second.errbacks, second.reason) == ([], "finished")
    assert second.stats_under("visitstate/revisits/") == {"changed": 1, "unchanged": 2}


@on_every_reactor
def test_patterns_need_no_change_to_the_spider_and_gone_pages_end(web, crawl):
    gone = sequence(page(), status(404), page(), status(404), status(410), status(404))
    site = web.site(routes={"/": page("/news/1", "/news/old", "/about"), "/news/1": gone})
    patterns = '{"/old$": false, "/news/": 0.03}'
    result = crawl([site.url()], VISITSTATE_REVISIT_PATTERNS=patterns, **FOREVER)
    assert sorted(paths(site.visits)) == ["/", "/about", *["/news/1"] * 6, "/news/old"]
    assert result.fetched.count(site.url("/news/1")) == 2
    assert [errback.status for errback in result.errbacks] == [404, 404, 410, 404]
    assert result.reason == "finished"


@pytest.mark.parametrize("on_disk", [False, True])
def test_redirect_is_revisited_from_its_first_url_until_a_callback_ends_it(
    web, crawl, tmp_path, on_disk
):
    target = sequence(validating(), status(500), validating(), html("stop"))
    site = web.site(routes={"/old": redirect("/new"), "/new": target})
    result = crawl(
        [recurring(site.url("/old"), 0.3)],
        spider=FussySpider,
        VISITSTATE_FAILURES=short_waits(0.01),
        JOBDIR=str(tmp_path / "job") if on_disk else None,
        **FOREVER,
    )
    assert paths(site.visits) == ["/old", "/new", "/old", "/new", "/new", "/old", "/new"]
    assert [visit.status for visit in site.visits_to("/new")] == [200, 500, 304, 200]
    assert not any("if-none-match" in visit.headers for visit in site.visits_to("/old"))
    assert (result.fetched, result.reason) == ([site.url("/new")] * 2, "finished")


@pytest.mark.parametrize("fault", ["raise", "die"])
def test_change_is_not_known_until_its_callback_has_ended_well(web, cron, fault):
    site = web.site(default=sequence(html("one", ETag='"1"'), html("two", ETag='"2"')))
    seeds = [recurring(site.url())]
    cron(seeds)
    assert cron(seeds, spider=FussySpider, arguments={"fault": fault}, check=False).items == []
    assert cron(seeds).fetched.count(site.url()) == 1
    assert [visit.headers.get("if-none-match") for visit in site.visits] == [None, '"1"', '"1"']


@pytest.mark.parametrize(
    "settings",
    [
        {"VISITSTATE_REVISIT_SELECTOR": "main"},
        {"VISITSTATE_REVISIT_CONTENT": f"{__name__}.main_part"},
    ],
    ids=["selector", "function"],
)
def test_narrowed_digest_and_request_that_wants_unchanged_pages(web, cron, settings):
    template = "<main>same</main><aside>{}</aside>"
    routes = {path: changing(template=template) for path in ("/narrow", "/own")}
    site = web.site(routes={**routes, "/wanted": validating()})
    seeds = [
        recurring(site.url("/narrow")),
        recurring(site.url("/own"), visitstate_revisit_selector="aside"),
        recurring(site.url("/wanted"), visitstate_revisit_unchanged=True),
    ]
    cron(seeds, **settings)
    changed = {item["url"]: item["changed"] for item in cron(seeds, **settings).items}
    assert changed == {site.url("/own"): True, site.url("/wanted"): False}


def test_entry_is_looked_up_moved_only_earlier_and_forgotten(web, cron, ask):
    site = web.site(default=changing())
    url = site.url()
    began = time.monotonic()
    cron([recurring(url, 1000)])
    entry, later, sooner, why, unknown = ask(
        ("revisit", url),
        ("revisit_within", url, 5000),
        ("revisit_within", url, 500),
        ("why", url),
        ("revisit", site.url("/other")),
    )
    assert (entry["answer"]["interval"], entry["answer"]["visits"]) == (1000, 1)
    assert 1000 - (time.monotonic() - began) <= later["answer"]["due_in"] <= 1000
    assert sooner["answer"]["due_in"] == pytest.approx(500)
    assert "revisited every 17 min (86.40 fetches a day), no change seen" in why["text"]
    assert (unknown["answer"], len(site.visits)) == (None, 1)
    ask(("revisit_within", url))
    assert len(site.visits) == 2
    why, forgotten, entry = ask(("why", url), ("forget", url), ("revisit", url))
    assert "last changed" in why["text"]
    assert (forgotten["answer"], entry["answer"]) == (True, None)
    assert cron([recurring(url)]).fetched == [url]


class OnsiteSpider(CronSpider):
    allowed_domains = ["a.test"]


def test_revisits_obey_robots_the_offsite_filter_and_politeness(web, cron):
    site = web.site(routes={"/robots.txt": sequence(robots(), robots("Disallow: /0"))})
    other = web.site("other.test")
    seeds = [recurring(url) for url in (*site.urls(4), other.url())]
    settings = {"spider": OnsiteSpider, "ROBOTSTXT_OBEY": True, "VISITSTATE_ROBOTS_TTL": 0.15}
    cron(seeds, **settings)
    result = cron(seeds, DOWNLOAD_DELAY=0.3, **settings | {"VISITSTATE_ROBOTS_TTL": 100})
    assert result.failed == {site.url("/0"): "ForbiddenByRobots", other.url(): "IgnoreRequest"}
    assert sorted(paths(site.page_visits[4:])) == ["/1", "/2", "/3"]
    assert_paced(site.page_visits[4:], 0.3)
    assert len(other.page_visits) == 1


def test_purged_host_is_tried_again_when_a_revisit_falls_due(web, crawl):
    site = web.site(up=False, default=changing())
    failures = short_waits(connect={"retries": 0})
    running = crawl.start([recurring(site.url(), 0.3)], VISITSTATE_FAILURES=failures, **FOREVER)
    running.wait_until(lambda: len(running.signals("visit_state_purged")) >= 2)
    site.up()
    running.wait_until(lambda: running.items)
    assert {errback.name for errback in running.stop().errbacks} == {"HostPurged"}
    assert len(running.dials(site)) <= len(running.errbacks) + len(site.visits)


def test_new_pages_and_revisits_take_turns(web, cron):
    site = web.site()
    old = [recurring(site.url(f"/old/{number}")) for number in range(5)]
    cron(old)
    new = [seed(site.url(f"/new/{number}"), priority=9) for number in range(5)]
    cron(new, CONCURRENT_REQUESTS_PER_DOMAIN=1, DOWNLOAD_DELAY=0.1)
    kinds = [path[1:4] for path in paths(site.visits[5:])]
    assert sorted(kinds) == ["new"] * 5 + ["old"] * 5
    assert max(len(list(run)) for _, run in itertools.groupby(kinds)) <= 2


def test_policy_of_the_users_own(web, crawl):
    site = web.site(default=sequence(page(), page(), page(), html("new")))
    running = crawl.start([recurring(site.url())], VISITSTATE_REVISIT_POLICY=Backwards, **FOREVER)
    running.wait_until(lambda: len(running.items) == 2)
    time.sleep(0.5)
    running.stop()
    assert len(site.visits) == 4


def test_budget_spaces_the_revisits(web, crawl):
    site = web.site(default=changing())
    seeds = [recurring(url) for url in site.urls(4)]
    running = crawl.start(seeds, VISITSTATE_REVISIT_BUDGET=8 * 86400, **FOREVER)
    running.wait_until(lambda: len(site.visits) >= 16)
    running.stop()
    assert site.visits[15].start - site.visits[0].start > 1.2


def test_what_cannot_recur_is_fetched_once_and_logged(web, crawl):
    site = web.site()
    seeds = [
        *posts([site.url("/post")], meta={"visitstate_revisit": True}),
        recurring(site.url("/wrong"), "daily"),
        recurring(site.url("/soon"), 5),
    ]
    result = crawl(seeds)
    assert sorted(paths(site.visits)) == ["/post", "/soon", "/wrong"]
    assert result.logged("Only GET and HEAD can recur", level="ERROR")
    assert result.logged("meta['visitstate_revisit'] is 'daily'", level="ERROR")
    assert result.logged("No page will be revisited", level="WARNING")
    assert result.logged("interval of 5 s", "VISITSTATE_REVISIT_MIN", level="WARNING")


@pytest.mark.parametrize(
    ("name", "value"),
    [("PATTERNS", {"(": True}), ("MIN", 1e9), ("SELECTOR", "a["), ("POLICY", "builtins.dict")],
)
def test_wrong_setting_stops_the_crawl(crawl, name, value):
    result = crawl(check=False, **{f"VISITSTATE_REVISIT_{name}": value})
    assert result.error.name == "ConfigurationError"
    assert f"VISITSTATE_REVISIT_{name}" in result.error.message
