"""The limits of a task and of its pages."""

import gzip
import random

import pytest

from tests.support.behaviours import endless, hang, page, redirect, respond, robots, status
from tests.support.runner import on_every_reactor
from tests.support.traffic import assert_paced, paths
from tests.tasks.support import of_kind, task

LINK = b'<html><a href="/next">next</a>'


def stalling(beginning):
    async def behaviour(exchange):
        head = exchange.head(200, {"Content-Type": "text/html"}, length=10_000)
        await exchange.send(head + beginning)
        await exchange.wait_for_hang_up()

    return behaviour


def test_max_pages_is_reached_and_never_overshot(web, run):
    wide = web.site("wide.test", default=page(*(f"/{number}" for number in range(100))))
    wasteful = web.site("wasteful.test", {"/robots.txt": robots("Disallow: /no")})
    wasteful.routes |= {"/": page("/no", "/home", "/gone", "/a", "/b"), "/home": redirect("/")}
    wasteful.routes["/gone"] = status(404)
    exact = web.site("exact.test", default=page("/", "/a"))
    found = run(
        task("wide", wide.url(), max_pages=7),
        task("wasteful", wasteful.url(), max_pages=3),
        task("exact", exact.url(), max_pages=2),
        ROBOTSTXT_OBEY=True,
    ).reports
    assert len(wide.page_visits) == found["wide"].downloaded == 7
    assert (found["wide"].reason, found["exact"].reason) == ("max_pages", None)
    assert found["wasteful"].paths == ["/", "/a"]
    assert found["wasteful"].by_path["/gone"].status == 404
    assert "robots.txt" in found["wasteful"].by_path["/no"].error


def test_expiry_counts_from_arrival_even_if_the_task_never_starts(web, run):
    site = web.site(default=page("/a", "/b"))
    result = run(
        task("first", site.url(), expires_after=3),
        task("never", web.site("b.test").url(), expires_after=1, meta={"visitstate_delay": 600}),
        task("in time", web.site("c.test").url(), expires_after=600),
        DOWNLOAD_DELAY=600,
    )
    first, never = result.reports["first"], result.reports["never"]
    assert (first.reason, first.downloaded, first.cancelled) == ("expired", 1, 2)
    assert (never.reason, never.cancelled, never.times[1]) == ("expired", 1, None)
    assert first.times[2] - first.times[0] >= 2.99
    assert never.times[2] - never.times[0] >= 0.9
    assert not result.reports["in time"].stopped
    assert len(web.visits) == 2


@on_every_reactor
def test_size_and_time_limits_keep_the_bytes_so_far(web, run):
    noise = random.Random(0).randbytes(500_000).hex().encode()
    headers = {"Content-Type": "text/html", "Content-Encoding": "gzip"}
    behaviours = {
        "endless": (endless(LINK), {"max_page_size": 1000}),
        "declared": (respond(LINK + noise * 3), {"max_page_size": 1000}),
        "packed": (respond(gzip.compress(LINK + noise), headers=headers), {"max_page_size": 1000}),
        "exact": (respond(LINK.ljust(1000)), {"max_page_size": 1000, "max_download_time": 30}),
        "trickle": (endless(LINK, chunk=b" ", interval=0.05), {"max_download_time": 1.5}),
        "stalled": (stalling(LINK), {"max_download_time": 1.5}),
        "silent": (hang(), {"max_download_time": 0.1}),
    }
    tasks = [
        task(name, web.site(f"{name}.test", {"/": behaviour}).url(), **limits)
        for name, (behaviour, limits) in behaviours.items()
    ]
    result = run(*tasks, DOWNLOAD_MAXSIZE=2_000_000, RETRY_ENABLED=False)
    assert result.reports.pop("silent").failed == 1
    assert result.reports.keys() == behaviours.keys() - {"silent"}
    for name, report in result.reports.items():
        first = of_kind(result.items, "page", name)[0]
        assert report.paths == ["/", "/next"], name
        assert ("truncated" in first.flags) == (name != "exact"), name
        assert first.size == 1000 or "max_page_size" not in behaviours[name][1], name
    assert result.stats_under("visitstate/failures/").keys() <= {"timeout", "connect"}
    assert sum(result.stats_under("visitstate/failures/").values()) == 1


def test_head_only(web, run):
    def answer(exchange):
        exchange.finish(exchange.head(200, {"Content-Type": "text/html"}, length=1000))

    site = web.site(routes={"/": redirect("/new"), "/new": answer})
    report = run(task("t", site.url(), head_only=True)).reports["t"]
    assert [(visit.method, visit.path) for visit in site.visits] == [
        ("HEAD", "/"),
        ("HEAD", "/new"),
    ]
    assert report.by_path["/new"].status == 200


@pytest.mark.parametrize("setting", [True, False])
def test_obey_robots_overrides_the_setting(web, run, setting):
    site = web.site(routes={"/robots.txt": robots("Disallow: /no"), "/": page("/no")})
    choices = (True, False, None)
    tasks = (task(str(choice), site.url(), obey_robots=choice) for choice in choices)
    found = run(*tasks, ROBOTSTXT_OBEY=setting).reports
    assert [found[str(choice)].failed for choice in choices] == [1, 0, int(setting)]
    assert len(site.visits_to("/no")) == 2 - setting


def test_tasks_share_politeness_and_a_large_one_does_not_starve_a_small_one(web, run):
    site = web.site(routes={"/large": page(*(f"/large/{number}" for number in range(30)))})
    site.routes |= {f"/small/{number}": page(f"/small/{number + 1}") for number in range(3)}
    result = run(
        task("large", site.url("/large")),
        task("small", site.url("/small/0")),
        DOWNLOAD_DELAY=0.05,
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
    )
    assert_paced(site.visits, 0.05)
    assert paths(site.visits).index("/small/3") < 25
    assert list(result.reports) == ["small", "large"]
