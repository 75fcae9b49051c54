"""Changes of pages and of their boilerplate, in real crawls."""

from collections import Counter
from itertools import count

import pytest

from benchmarks.nightly import DAY, Later
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import page, respond, status
from tests.support.runner import slow_after
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths

EVERYTHING = {"VISITSTATE_REVISIT_PATTERNS": {".": True}}


class DifferenceSpider(LinkSpider):
    def parse(self, response):
        yield {"url": response.url, "difference": response.meta.get("visitstate_difference")}
        yield from self.follow(response)


class Blog:
    """Each page links to all, in a menu, and to the next."""

    def __init__(self, web):
        self.texts = {f"/{number}": f"Post {number}" for number in range(12)}
        self.footer, self.visitors = "", count()
        self.site = web.site(default=self.answer)

    def answer(self, exchange):
        order, path = list(self.texts), exchange.visit.path
        if path not in order:
            return status(404)
        menu = "".join(f'<li><a href="{each}">{each}</a></li>' for each in order)
        following = order[(order.index(path) + 1) % len(order)]
        return respond(
            f"<html><body><nav><ul>{menu}</ul></nav><main><p>{self.texts[path]}</p>"
            f'<a rel="next" href="{following}">Next</a></main>'
            f"{self.footer.format(count=next(self.visitors))}</body></html>",
            headers={"Content-Type": "text/html"},
        )

    def differences(self, items):
        return {item["url"].removeprefix(self.site.url("")): item["difference"] for item in items}


@pytest.mark.parametrize("store", ["job", "shared"])
def test_new_link_in_the_menu_is_followed_and_reported_once(
    web, crawl, job, command, capsys, request, store
):
    blog, run = Blog(web), job
    if store == "shared":
        run = Cluster(crawl, request.getfixturevalue("postgres"))
        command = SharedCommand(run, capsys)

    def night():
        before = len(blog.site.visits)
        if before:
            command("revisit")
        result = run([blog.site.url("/0")], spider=DifferenceSpider, **EVERYTHING)
        assert set(Counter(paths(blog.site.visits[before:])).values()) == {1}
        return blog.differences((result[0] if store == "shared" else result).items)

    assert night() == dict.fromkeys(blog.texts)
    blog.texts |= {"/11": "Edited", "/new": "Fresh"}
    del blog.texts["/5"]
    edit = {"added": ["Edited"], "removed": 1, "boilerplate": False}
    assert night() == {"/11": edit, "/new": None}
    changes = command.json("report", "--run", "last")["changes"]
    assert changes == {"new": 1, "changed": 1, "unchanged": 10, "gone": 1}
    listed = command("log", "--run", "last", "--change", "changed", "--format", "csv")
    assert "1 line added and 1 removed: Edited" in listed

    blog.texts["/newer"] = "Fresher"
    found = night()
    assert found.pop("/newer") is None
    assert list(found.values()) == [
        {"added": ["/newer </newer>"], "removed": 0, "boilerplate": True}
    ]


@pytest.mark.parametrize("store", slow_after("job", "shared"))
def test_count_of_visitors_is_no_change(web, crawl, job, command, capsys, request, store):
    blog, run = Blog(web), job
    blog.footer = "<footer>You are visitor {count}</footer>"
    if store == "shared":
        run = Cluster(crawl, request.getfixturevalue("postgres"))
        command = SharedCommand(run, capsys)
    run([blog.site.url("/0")], spider=DifferenceSpider, **EVERYTHING)
    blog.texts["/3"] = "Edited"
    command("revisit")
    result = run([blog.site.url("/0")], spider=DifferenceSpider, **EVERYTHING)
    assert list(blog.differences((result[0] if store == "shared" else result).items)) == ["/3"]
    changes = command.json("report", "--run", "last")["changes"]
    assert changes == {"new": 0, "changed": 1, "unchanged": 11, "gone": 0}
    assert max(Counter(paths(blog.site.visits)).values()) == 3


def test_change_that_was_taken_for_noise_is_not_lost_to_an_etag(web, job, command):
    visitors, price = count(), ["$1"]

    def answer(exchange):
        aside = price[0] if exchange.visit.path == "/2" else f"Tip {next(visitors)}"
        headers = {"Content-Type": "text/html", "ETag": f'"{aside}"'}
        if exchange.visit.headers.get("if-none-match") == headers["ETag"]:
            return status(304)
        return respond(f"<main>{exchange.visit.path}</main><aside>{aside}</aside>", headers=headers)

    site = web.site(default=answer)
    urls, delivered = [site.url(f"/{number}") for number in range(5)], []
    settings = {**EVERYTHING, "CONCURRENT_REQUESTS": 1}
    job(urls, spider=DifferenceSpider, **settings)
    price[0] = "$2"
    for _ in range(2):
        command("revisit")
        delivered += job(urls, spider=DifferenceSpider, **settings).items
    assert [item["url"] for item in delivered] == [urls[2]]


@pytest.mark.parametrize("store", slow_after("job", "shared"))
def test_page_that_was_gone_for_good_is_found_again(
    web, crawl, job, command, capsys, request, store
):
    site, run = web.site(routes={"/": page("/a"), "/a": page()}), job
    if store == "shared":
        run = Cluster(crawl, request.getfixturevalue("postgres"))
        command = SharedCommand(run, capsys)

    def night(routes):
        site.routes |= routes
        before = len(site.visits)
        if before:
            command("revisit")
        run([site.url()], VISITSTATE_REVISIT_MISSES=1, **EVERYTHING)
        return sorted(paths(site.visits[before:]))

    assert night({}) == night({"/": page(), "/a": status(404)}) == ["/", "/a"]
    assert "404" in command("why", site.url("/a"))
    assert night({"/": status(404)}) == ["/"]
    assert night({"/": page("/a"), "/a": page()}) == ["/", "/a"]


def test_crawl_in_memory_that_is_always_on_reports_the_menu_once(web, crawl):
    blog = Blog(web)
    intervals = {"VISITSTATE_REVISIT_MIN": 0.2, "VISITSTATE_REVISIT_MAX": 0.2}
    settings = {**EVERYTHING, **intervals, "VISITSTATE_REVISIT_FOREVER": True}
    running = crawl.start([blog.site.url("/0")], spider=DifferenceSpider, **settings)

    def wait_for_rounds(rounds):
        seen = len(blog.site.visits)
        running.wait_until(
            lambda: all(paths(blog.site.visits[seen:]).count(p) >= rounds for p in blog.texts)
        )

    wait_for_rounds(2)
    blog.texts = {"/new": "Fresh"} | blog.texts
    wait_for_rounds(3)
    later = running.stop().items[12:]
    assert blog.site.url("/new") in [item["url"] for item in later]
    assert len(later) in (2, 3)  # The start page may come before the link has been followed.


def test_log_of_a_recurring_job_keeps_a_month_and_its_failures(web, job, command):
    site = web.site(routes={"/broken": status(404)})

    def logged(day, **settings):
        settings |= {"EXTENSIONS": {Later: 0}, "BENCH_LATER": day * DAY}
        seeds = [site.url("/broken")] * (not day) + [site.url("/page")]
        job(seeds, VISITSTATE_REVISIT_PATTERNS={"/page": True}, **settings)
        listed = command("log", "--format", "csv")
        return listed.count("/page,"), listed.count("/broken,")

    assert logged(0) == (1, 1)
    assert logged(40, VISITSTATE_LOG=True) == (2, 1)
    assert logged(60) == (2, 1)
    assert "1 request" in command("retry", "--status", 404, "--dry-run")
