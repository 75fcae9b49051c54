"""The sub-command ``links`` on sites, judged by its report and by the servers' logs."""

import json
import signal
from itertools import pairwise

import pytest

from tests.link_checking.support import QUICK, anchors
from tests.support.behaviours import (
    doing,
    endless,
    hang,
    page,
    redirect,
    respond,
    robots,
    sequence,
    status,
)
from tests.support.traffic import paths
from tests.tasks.support import html

EVERY_KIND = """
    <link rel=stylesheet href=/static/a.css><style>p { background: url(no-style) }</style>
    <a href=no-page></a><a href=#no-here></a><a href=two#no-there></a>
    <script src=no-script></script><a href=moved#no-moved></a>
    <img src=no-image srcset="fine.png 1x, no-srcset 2x"><p style="background: url('no-inline')">
    <video src=no-video poster=no-poster><source src=no-source><track src=no-track></video>
    <audio src=no-audio></audio><object data=no-object></object><embed src=no-embed>
    <form method=post action=no-form><input name=q value=1></form><form action=post-only></form>
    <a id=here href=#here></a><a href=two#there></a><a href=moved#there></a>
    <a href=renamed#old></a><a href=fine.png#x></a><a href="mailto:a@a.test"></a><a href="http://[">
"""


def css(text):
    return respond(text, headers={"Content-Type": "text/css"})


def test_every_kind_of_link(web, links):
    site = web.site(default=status(404))
    site.routes |= {
        "/": html(EVERY_KIND),
        "/two": html("<p id=there>"),
        "/moved": redirect("/two"),
        "/renamed": redirect("/two#there"),
        "/post-only": status(405),
        "/fine.png": endless(),
        "/static/a.css": css("@import 'b.css'; @import 'no-import';"),
        "/static/b.css": css("@import 'a.css'; @font-face { src: url(no-font) }"),
    }
    result = links.json(site.url())
    kinds = """style page here there script image srcset inline video poster source track audio
        object embed form moved import font"""
    assert sorted(link.rpartition("no-")[2] for link in result.broken) == sorted(
        [*kinds.split(), "http://["]
    )
    assert (result.code, result.unchecked, result.err) == (1, {}, "")
    assert {visit.method for visit in site.visits} == {"GET"}
    assert len(site.visits) == len(set(paths(site.visits)))
    assert "/static/no-font" in paths(site.visits)


def test_the_report_is_by_page_and_the_pace_is_polite(web, links):
    other = web.site("other.test", {"/1": page("/deeper")})
    site = web.site(routes={"/b": page("/gone", "/gone", "#\x1b[2Jx"), "/gone": status(410)})
    site.routes["/"] = page("/b", "/gone", other.url("/1"))
    result = links(site.url())
    *lines, summary = result.out.splitlines()
    assert lines == [
        *(f"Broken on {site.url()}", "  /gone  HTTP 410", ""),
        f"Broken on {site.url('/b')}",
        *("  /gone  HTTP 410", r"  #\x1b[2Jx  the page has no such anchor", ""),
    ]
    assert summary.startswith("Checked 5 links on 2 pages in ")
    assert paths(other.visits) == ["/robots.txt", "/1"]
    for each, delay in ((site, 0.2), (other, 1)):
        assert min(b.start - a.start for a, b in pairwise(each.visits)) > delay / 2
    assert all("scrapy-visitstate" in visit.headers["user-agent"] for visit in web.visits)


def test_what_could_not_be_checked_does_not_fail(web, links):
    challenge = {"cf-mitigated": "challenge"}
    routes = {
        "/429": status(429),
        "/wait": status(429, retry_after=7200),
        "/challenge": respond(status=403, headers=challenge),
        "/waf": respond(status=202, headers={"x-amzn-waf-action": "challenge"}),
        "/login": status(401),
        "/private": page(),
    }
    site = web.site(routes=routes | {"/robots.txt": robots("Disallow: /private")})
    shy = web.site("shy.test", default=status(403))
    scripted = web.site("scripted.test", default=html("<script></script>"))
    hrefs = [*routes, shy.url(), scripted.url("/#made-by-script")]
    site.routes["/"] = page(*hrefs)
    result = links.json(site.url())
    assert (result.code, result.broken, sorted(result.unchecked)) == (0, {}, sorted(hrefs))
    assert "/private" not in paths(site.visits)


@pytest.mark.slow
@pytest.mark.parametrize("out", [[], ["--out", "out"]])
def test_whole_sites_that_refuse_do_not_fail(web, links, out):
    others = [
        web.site("busy.test", default=status(429)),
        web.site("later.test", default=status(429, retry_after=7200)),
        web.site("walled.test", default=respond(status=503, headers={"cf-mitigated": "challenge"})),
        web.site("norules.test", {"/robots.txt": status(500)}),
        web.site("silent.test", default=hang()),
    ]
    hrefs = [url for other in others for url in other.urls(3)]
    site = web.site(routes={"/": page(*hrefs)})
    settings = "-s", "DOWNLOAD_TIMEOUT=2", "-s", "VISITSTATE_PATIENCE=1"
    result = links.json(site.url(), *out, *settings)
    assert (result.code, result.broken, sorted(result.unchecked)) == (0, {}, sorted(hrefs))


def test_links_to_other_sites(web, links):
    other = web.site("other.test", {"/gone": status(404), "/": html("<p id=a><img src=/no>")})
    closed = web.site("closed.test", up=False)
    broken = [other.url("/gone"), other.url("/#b"), closed.url(), "http://unknown.test/", "/loop"]
    site = web.site(routes={"/loop": redirect("/loop2"), "/loop2": redirect("/loop")})
    site.routes["/"] = html(anchors(other.url("/#a"), *broken) + "<img src=/out>")
    site.routes["/out"] = redirect(other.url("/gone"))
    offline = links.json(site.url(), "--offline")
    assert (list(offline.broken), offline.data["left_out"], other.visits) == (["/loop"], 6, [])
    assert sorted(links.json(site.url()).broken) == sorted([*broken, "/out"])
    assert sorted(paths(other.page_visits)) == ["/", "/gone"]


@pytest.mark.parametrize(
    "seed",
    [
        status(404),
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (status(429), redirect("http://unknown.test/"), "closed", "elsewhere")
        ),
    ],
)
def test_a_seed_that_cannot_be_read_does_not_pass(web, links, seed):
    routes = {"/": redirect(web.site("other.test").url()) if seed == "elsewhere" else seed}
    site = web.site(routes=routes, up=seed != "closed")
    result = links(site.url(), *QUICK, "-s", "VISITSTATE_PATIENCE=1")
    assert result.code == 2
    assert f"No links were checked at {site.url()}: " in result.err.splitlines()[-1]


def test_seeds_of_one_site_share_one_crawl_of_their_folders(web, links):
    site = web.site(default=status(404))
    site.routes |= {
        "/a": redirect("/a/"),
        "/a/": page("/b/", "/c/#x", "no-a", "no-skipped"),
        "/b/": page("/a/", "no-b"),
        "/c/": html("<a id=x href=no-c></a>"),
    }
    result = links.json(site.url("/a"), site.url("/b/"), "--exclude", "skipped")
    assert sorted(result.broken) == ["no-a", "no-b"]
    assert sorted(paths(site.page_visits)) == ["/a", "/a/", "/a/no-a", "/b/", "/b/no-b", "/c/"]


@pytest.mark.slow
@pytest.mark.parametrize("flag", [("--depth", 1), ("--max-pages", 2), ("--include", "/1$")])
def test_bounds(web, links, flag):
    site = web.site(routes={"/": page("/1"), "/1": page("/2"), "/2": status(404)})
    result = links.json(site.url(), *flag)
    assert (result.code, result.data["links"], result.data["left_out"]) == (0, 1, 1)
    assert paths(site.page_visits) == ["/", "/1"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_and_then_begins_afresh(web, links, tmp_path, stop):
    site = web.site(routes={"/": page("/gone", "/1#no"), "/1": page("/2"), "/gone": status(404)})
    site.routes["/2"] = sequence(doing(lambda: links.send(stop), page("/3")), page("/3"))
    site.routes["/3"] = page("/4")
    words = site.url(), "--out", "out"
    assert links(*words, "--delay", "0.5").code in (130, -signal.SIGKILL)
    assert sorted(links.json(*words).broken) == ["/1#no", "/gone"]
    assert paths(site.visits).count("/") == 1
    saved = (tmp_path / "out/links.jsonl").read_text().splitlines()
    assert [json.loads(line)["verdict"] for line in saved] == ["broken", "broken"]
    site.routes |= {"/gone": page(), "/1": html("<p id=no>")}
    assert links.json(*words).code == 0
    assert (tmp_path / "out/links.jsonl").read_text() == ""
