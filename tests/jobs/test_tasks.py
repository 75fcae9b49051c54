"""The recipes with tasks, and tasks that account for every URL."""

import csv
import io
import json
import os
import signal

import pytest

from scrapy_visitstate import SafeCsvItemExporter, Scope, Task, TaskSpider
from tests.disk.job import LIGHT, QuickCommits, die, wait_for_commit
from tests.jobs.recipes import code_of, module_of
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.behaviours import doing, endless, page, redirect, respond, robots, status
from tests.support.runner import on_both_http_clients, slow_after
from tests.support.settings import short_waits
from tests.support.traffic import paths

HTML = {"Content-Type": "text/html"}


def feed_of(job):
    return [json.loads(line) for line in job.feed.read_bytes().splitlines()]


def test_a_links_text_is_no_formula(web, job, tmp_path, monkeypatch):
    formula = '=HYPERLINK("http://a.test/?"&A1, "Click")'
    site = web.site(default=status(404))
    site.routes["/"] = respond(f'<a href="@gone">{formula}</a>', headers=HTML)
    spider = module_of(code_of("tasks.md", 2), tmp_path, monkeypatch).LinksSpider
    table = tmp_path / "broken.csv"
    feeds = {str(table): {"format": "csv"}, str(job.feed): {"format": "jsonlines"}}
    job(spider=spider, arguments={"url": site.url()}, FEEDS=feeds)
    [row], [item] = csv.DictReader(table.read_text().splitlines()), feed_of(job)
    assert (row["link"], row["text"]) == ("'@gone", f"'{formula}")
    assert (item["link"], item["text"]) == ("@gone", formula)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1", "+1", "-1", "@a", "\ta", "\ra", " \n=1")),
        (b"=1", "'=1"),
        (["=1", "2"], "'=1,2"),
        (-1, "-1"),
        ("a=1", "a=1"),
        (None, ""),
    ],
)
def test_the_cells_of_a_safe_csv(value, cell):
    exporter = SafeCsvItemExporter(file := io.BytesIO())
    exporter.export_item({"text": value})
    assert list(csv.reader(io.StringIO(file.getvalue().decode(), newline=""))) == [["text"], [cell]]


@on_both_http_clients
def test_the_link_checker(web, job, tmp_path, monkeypatch):
    code = code_of("tasks.md", 2)
    assert len(code.splitlines()) < 30
    outside = web.site("other.test", {"/big": endless(), "/gone": status(404), "/": page("/no")})
    home = f"""
        <link rel="stylesheet" href="lost.css"><link rel="preconnect" href="http://nowhere.test">
        <script src="/fine.js"></script><img src="/thumb?id=1" alt="Logo">
        <a href="two">2</a><a href="moved#top">Moved</a><a href="/private">p</a>
        <a href="mailto:ann@a.test">m</a><a href="http://[bad">Bad</a>
        <a href="{outside.url("/big")}">b</a><a href="/out">Out</a><a href="{outside.url()}">o</a>
    """
    site = web.site(default=status(404))
    site.routes |= {
        "/": respond(home, headers=HTML),
        "/two": page("/missing", "http://[bad", outside.url("/big")),
        "/fine.js": endless(),
        "/moved": redirect("/missing"),
        "/out": redirect(outside.url("/gone")),
        "/robots.txt": robots("Disallow: /private"),
    }
    spider = module_of(code, tmp_path, monkeypatch).LinksSpider
    result = job(spider=spider, arguments={"url": site.url()}, ROBOTSTXT_OBEY=True)
    assert sorted((i["page"], i["link"], i["text"]) for i in result.items) == [
        (site.url(), "/out", "Out"),
        (site.url(), "/thumb?id=1", "Logo"),
        (site.url(), "http://[bad", "Bad"),
        (site.url(), "lost.css", ""),
        (site.url(), "moved#top", "Moved"),
        (site.url("/two"), "/missing", "link"),
        (site.url("/two"), "http://[bad", "link"),
    ]
    assert sorted(paths(outside.page_visits)) == ["/", "/big", "/gone"]


class Accounts(TaskSpider):
    name = "accounts"
    options = {}

    def tasks(self):
        yield {"from": "tasks()"}
        for url in self.seeds:
            yield Task(url, **self.options)

    def task_finished(self, report):
        urls = {
            url: [r.outcome, r.failure, r.status, r.redirects] for url, r in report.urls.items()
        }
        counts = {"downloaded": report.downloaded, "failed": report.failed}
        yield {"urls": urls, "is_repeat": report.is_repeat, **counts}
        if self.settings.getbool("DIES"):
            die()


def reports_of(result):
    return [item for item in result.items if "urls" in item]


def test_every_url_has_one_outcome(web, crawl):
    routes = {"/": page("/a", "/b", "/away", "/private", "/404", "/login"), "/404": status(404)}
    routes |= {"/a": redirect("/b"), "/b": redirect("/login"), "/away": redirect("http://x.test/")}
    site = web.site(routes=routes | {"/robots.txt": robots("Disallow: /private")})
    [report] = reports_of(crawl([site.url()], spider=Accounts, ROBOTSTXT_OBEY=True))
    assert report["urls"].pop(site.url("/a"))[3][-1] == site.url("/login")
    assert report["urls"] == {
        site.url(): ["downloaded", None, 200, []],
        site.url("/b"): ["redirected", None, 302, [site.url("/login")]],
        site.url("/away"): ["redirected", None, 302, ["http://x.test/"]],
        site.url("/private"): ["failed", "forbidden", None, []],
        site.url("/404"): ["failed", "http_error", 404, []],
        site.url("/login"): ["downloaded", None, 200, []],
    }


def test_what_is_no_url_fails_and_the_rest_go_on(web, crawl):
    result = crawl(["", float("nan"), "ftp://a.test/", web.site().url()], spider=Accounts)
    failures = [outcome[1] for report in reports_of(result) for outcome in report["urls"].values()]
    assert sorted(failures, key=str) == [None, "malformed", "malformed", "malformed"]


def test_the_scope_of_a_domain(web, crawl):
    inside, outside = web.site("blog.shop.co.uk"), web.site("other.co.uk")
    site = web.site("www.shop.co.uk", {"/": page(inside.url(), outside.url())})
    crawl([site.url()], spider=Accounts, arguments={"options": {"scope": Scope.DOMAIN}})
    assert (len(inside.visits), outside.visits) == (1, [])


@pytest.mark.parametrize("is_shared", slow_after(False, True))
def test_a_task_recovers_with_its_site(web, job, command, crawl, request, capsys, is_shared):
    site = web.site()
    site.routes["/"] = doing(site.down, page(*(f"/{number}" for number in range(20))))
    site.routes |= {"/0": page("/deeper"), "/1": status(500)}
    options = {"spider": Accounts, "VISITSTATE_FAILURES": short_waits(), "VISITSTATE_PATIENCE": 1}
    options["CONCURRENT_REQUESTS"] = 1
    cluster = Cluster(crawl, request.getfixturevalue("postgres")) if is_shared else None
    command = SharedCommand(cluster, capsys) if is_shared else command

    def run():
        result = cluster([site.url()], **options)[0] if is_shared else job([site.url()], **options)
        return [(i.get("downloaded"), i.get("failed"), i.get("is_repeat")) for i in result.items]

    assert run() == [(None, None, None), (1, 20, False)]
    assert run() == []
    site.up()
    assert run() == [(21, 1, True)]
    site.routes["/1"] = page()
    assert command.json("retry", "--task", site.url()) == {"retried": 1}
    assert run() == [(22, 0, True)]
    assert command.json("tasks")["totals"] == {
        "waiting": 0,
        "running": 0,
        "finished": 1,
        "stopped": 0,
    }


def test_a_report_that_a_crash_repeats_is_marked(web, job):
    site = web.site()
    job.crash([site.url()], spider=Accounts, DIES=True)
    job([site.url()], spider=Accounts)
    assert [item["is_repeat"] for item in feed_of(job) if "urls" in item] == [True]


@pytest.mark.parametrize("is_edited", [False, True])
def test_only_the_jobs_own_uncommitted_items_are_taken_back(web, job, is_edited):
    site = web.site()
    running = job.start(site.urls(3), DOWNLOAD_DELAY=500)
    running.wait_until(lambda: running.items)
    wait_for_commit(running)
    running.kill()
    job.crash(EXTENSIONS={DiesBeforeCommit: 0})
    assert len(job.delivered) > 1
    if is_edited:
        with job.feed.open("a") as file:
            file.write('{"url": "mine"}\n')
    job()
    assert (job.delivered == site.urls(3)) != is_edited
    assert ("mine" in job.delivered) == is_edited


class DiesBeforeCommit:
    def __init__(self):
        from scrapy_visitstate.features.feeds.local import LocalFeed

        def append_and_die(*arguments, append=LocalFeed.append):
            append(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        LocalFeed.append = append_and_die


@pytest.mark.slow
def test_each_row_has_one_result_through_three_kills(web, job, tmp_path, monkeypatch):
    about = [f"/about{number}" for number in range(8)]
    site, rows = web.site(default=page(*about, "/contact")), 200
    cells = {0: "", 1: "n/a", 2: "see notes", 3: site.url("/same")}
    table = [f"Firm {n},{cells.get(n % 50, site.url(f'/firm{n}'))}" for n in range(rows)]
    (seeds := tmp_path / "firms.csv").write_text("\n".join(["Name,Website", *table]))
    spider = module_of(code_of("tasks.md", 1), tmp_path, monkeypatch).Contacts
    options = {"spider": spider, "EXTENSIONS": {QuickCommits: 0}, **LIGHT}
    options |= {"arguments": {"seeds": str(seeds)}, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}
    for share in (0.3, 1, 1.6):
        running = job.start(**options)
        running.wait_until(lambda least=share * rows: len(site.visits) > least)
        running.kill()
    job(**options)
    results = feed_of(job)
    assert sorted(each["Name"] for each in results) == sorted(f"Firm {n}" for n in range(rows))
    for each in results:
        is_junk = each["Website"] in ("", "n/a", "see notes")
        assert (bool(each["error"]), each["contact"]) == (
            is_junk,
            site.url("/contact") * (not is_junk),
        )
