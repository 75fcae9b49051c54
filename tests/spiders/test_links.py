"""The sub-command ``links`` on sites, judged by its report and by the servers' logs."""

import json
import signal
import threading
from functools import partial

import pytest

from tests.spiders.links import QUICK, anchors, checked
from tests.support.behaviours import (
    endless,
    hang,
    page,
    redirect,
    respond,
    robots,
    status,
    when,
)
from tests.support.runner import slow_after
from tests.support.tls import key_and_certificate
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


def test_every_kind_of_link(web, start):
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
    result = checked(start, site.url())
    kinds = """style page here there script image srcset inline video poster source track audio
        object embed form moved import font"""
    assert sorted(link.rpartition("no-")[2] for link in result.broken) == sorted(
        [*kinds.split(), "http://["]
    )
    assert (result.unchecked, result.err) == ([], "")
    assert {visit.method for visit in site.visits} == {"GET"}
    assert len(site.visits) == len(set(paths(site.visits)))
    assert "/static/no-font" in paths(site.visits)


@pytest.mark.parametrize("authority", slow_after("trusted", "unknown", "not asked"))
def test_certificates_are_verified(web, start, tmp_path, authority):
    right, misnamed = (web.site(name, tls=True).url() for name in ("loopback.test", "other.test"))
    site = web.site(routes={"/": page(right, misnamed)})
    if authority == "trusted":
        (tmp_path / "authority.pem").write_bytes(key_and_certificate())
        start = partial(start, environment={"SSL_CERT_FILE": "authority.pem"})
    words = ["-s", "DOWNLOAD_VERIFY_CERTIFICATES=False"] * (authority == "not asked")
    expected = {"trusted": [misnamed], "unknown": [right, misnamed], "not asked": []}[authority]
    result = checked(start, site.url(), *words, code=1 if expected else 0)
    assert (result.broken, result.unchecked) == (expected, [])
    assert all("certificate" in each["reason"] for each in result.data["broken"])


def test_a_seed_with_a_bad_certificate_is_told_the_way_out(web, start):
    seed = web.site("loopback.test", tls=True).url()
    result = checked(start, seed, code=2)
    assert "DOWNLOAD_VERIFY_CERTIFICATES=False" in result.data["failed_seeds"][seed]


def test_the_report_is_by_page_and_the_pace_is_polite(web, start):
    other = web.site("other.test", {"/1": page("/deeper")})
    site = web.site(routes={"/b": page("/gone", "/gone", "#\x1b[2Jx"), "/gone": status(410)})
    site.routes["/"] = page("/b", "/gone", other.url("/1"), other.url("/2"))
    result = start("links", site.url()).wait(1)
    *lines, summary = result.out.splitlines()
    assert lines == [
        *(f"Broken on {site.url()}", "  /gone  HTTP 410", ""),
        f"Broken on {site.url('/b')}",
        *("  /gone  HTTP 410", r"  #\x1b[2Jx  the page has no such anchor", ""),
    ]
    assert summary.startswith("Checked 6 links on 2 pages in ")
    assert sorted(paths(other.visits)) == ["/1", "/2", "/robots.txt"]
    for each, least in ((site, 2 * 0.2), (other, 1)):
        assert each.visits[-1].start - each.visits[0].start >= least
    assert all("scrapy-visitstate" in visit.headers["user-agent"] for visit in web.visits)


def test_what_could_not_be_checked_does_not_fail(web, start):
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
    result = checked(start, site.url(), code=0)
    assert (result.broken, sorted(result.unchecked)) == ([], sorted(hrefs))
    assert "/private" not in paths(site.visits)


@pytest.mark.slow
@pytest.mark.parametrize("out", [[], ["--out", "out"]])
def test_whole_sites_that_refuse_do_not_fail(web, start, out):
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
    result = checked(start, site.url(), *out, *settings, code=0)
    assert (result.broken, sorted(result.unchecked)) == ([], sorted(hrefs))


def test_links_to_other_sites(web, start):
    other = web.site("other.test", {"/gone": status(404), "/": html("<p id=a><img src=/no>")})
    closed = web.site("closed.test", up=False)
    broken = [other.url("/gone"), other.url("/#b"), closed.url(), "http://unknown.test/", "/loop"]
    site = web.site(routes={"/loop": redirect("/loop2"), "/loop2": redirect("/loop")})
    site.routes["/"] = html(anchors(other.url("/#a"), *broken) + "<img src=/out>")
    site.routes["/out"] = redirect(other.url("/gone"))
    offline = checked(start, site.url(), "--offline")
    assert (offline.broken, offline.data["left_out"], other.visits) == (["/loop"], 6, [])
    assert sorted(checked(start, site.url()).broken) == sorted([*broken, "/out"])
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
def test_a_seed_that_cannot_be_read_does_not_pass(web, start, seed):
    routes = {"/": redirect(web.site("other.test").url()) if seed == "elsewhere" else seed}
    site = web.site(routes=routes, up=seed != "closed")
    result = start("links", site.url(), *QUICK, "-s", "VISITSTATE_PATIENCE=1").wait(2)
    assert f"No links were checked at {site.url()}: " in result.err.splitlines()[-1]


def test_seeds_of_one_site_share_one_crawl_of_their_folders(web, start):
    site = web.site(default=status(404))
    site.routes |= {
        "/a": redirect("/a/"),
        "/a/": page("/b/", "/c/#x", "no-a", "no-skipped"),
        "/b/": page("/a/", "no-b"),
        "/c/": html("<a id=x href=no-c></a>"),
    }
    result = checked(start, site.url("/a"), site.url("/b/"), "--exclude", "skipped")
    assert sorted(result.broken) == ["no-a", "no-b"]
    assert sorted(paths(site.page_visits)) == ["/a", "/a/", "/a/no-a", "/b/", "/b/no-b", "/c/"]


@pytest.mark.slow
@pytest.mark.parametrize("flag", [("--depth", 1), ("--max-pages", 2), ("--include", "/1$")])
def test_bounds(web, start, flag):
    site = web.site(routes={"/": page("/1"), "/1": page("/2"), "/2": status(404)})
    result = checked(start, site.url(), *flag, code=0)
    assert (result.data["links"], result.data["left_out"]) == (1, 1)
    assert paths(site.page_visits) == ["/", "/1"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_and_then_begins_afresh(web, start, tmp_path, stop):
    site = web.site(routes={"/": page("/gone", "/1#no"), "/1": page("/2"), "/gone": status(404)})
    is_stopped = threading.Event()
    site.routes["/2"] = when(is_stopped.is_set, page("/3"))
    site.routes["/3"] = page("/4")
    words = site.url(), "--out", "out"
    first = start("links", *words, "--delay", "0.5")
    first.signal_when(lambda: "/2" in paths(site.visits), stop)
    is_stopped.set()
    first.wait(130 if stop == signal.SIGINT else -stop)
    assert sorted(checked(start, *words).broken) == ["/1#no", "/gone"]
    if stop == signal.SIGINT:  # A kill may come before the first commit.
        assert paths(site.visits).count("/") == 1
    saved = (tmp_path / "out/links.jsonl").read_text().splitlines()
    assert [json.loads(line)["verdict"] for line in saved] == ["broken", "broken"]
    site.routes |= {"/gone": page(), "/1": html("<p id=no>")}
    checked(start, *words, code=0)
    assert (tmp_path / "out/links.jsonl").read_text() == ""
