"""``scrapy visitstate changes``, run again and again on a site that changes."""

import json
import signal
from threading import Event

import pytest

from tests.spiders.running import html, lines_of
from tests.support.behaviours import page, redirect, respond, status, when

QUICK = "--out", "out", "--delay", "0"


def found(site, tmp_path):
    lines = lines_of(tmp_path / "out/changes.jsonl")
    return sorted((line["change"], line["url"].removeprefix(site.origin)) for line in lines)


def test_it_lists_what_is_new_changed_and_gone(web, start, tmp_path):
    routes = {"/": page("/a", "/b", "/c", "/broken"), "/broken": status(404)}
    site = web.site("a.test", routes | {"/a": html("<p>Now $10</p>")})
    site.routes["/sitemap.xml"] = respond(site.url("/orphan"))
    assert "Noted 5 pages" in start("changes", site.url(), *QUICK).wait().out

    site.routes |= {
        "/a": html('<p>Now $12 \x9b2J</p><a href="/d">more</a>'),
        "/b": status(404),
        "/orphan": status(410),
        "/sitemap.xml": respond(site.url("/listed")),
    }
    run = start("changes", site.url(), *QUICK).wait()
    assert found(site, tmp_path) == [
        ("changed", "/a"),
        ("gone", "/b"),
        ("gone", "/orphan"),
        ("new", "/d"),
        ("new", "/listed"),
    ]
    assert f"changed  {site.url('/a')}\n         + Now $12" in run.out
    assert "2 new, 1 changed, 2 gone" in run.out
    assert ("\x9b" not in run.out, run.err) == (True, "")
    [earlier] = (tmp_path / "out/earlier").iterdir()
    assert len(lines_of(earlier)) == 5


@pytest.mark.slow
def test_a_page_is_gone_once_and_is_new_whenever_it_is_back(web, start, tmp_path):
    site = web.site("a.test", {"/": page("/a", "/later"), "/later": status(404)})
    start("changes", site.url(), *QUICK).wait()
    site.routes["/a"] = status(404)
    for expected in ([("gone", "/a")], [], [], []):
        start("changes", site.url(), *QUICK).wait()
        assert found(site, tmp_path) == expected
    site.routes |= {"/a": page(), "/later": page()}
    answer = json.loads(start("changes", site.url(), *QUICK, "--json").wait().out)
    assert (answer["new"], len(answer["pages"])) == (2, 2)


@pytest.mark.slow
def test_a_page_that_begins_to_redirect_is_gone_once_and_is_new_when_it_is_back(
    web, start, tmp_path
):
    other = web.site("b.test")
    pages = {path: html(f"<p>This is {path}</p>") for path in ("/away", "/home", "/soft")}
    site = web.site("a.test", pages | {"/": page(*pages, "/alias"), "/alias": redirect("/")})
    start("changes", site.url(), *QUICK).wait()
    site.routes |= {
        "/away": redirect(other.url()),
        "/home": redirect("/", 301),
        "/soft": html("", '<meta http-equiv="refresh" content="0; url=/">'),
    }
    run = start("changes", site.url(), *QUICK).wait()
    assert found(site, tmp_path) == [("gone", path) for path in pages]
    assert f"gone     {site.url('/away')}\n         redirects to {other.url()}" in run.out
    start("changes", site.url(), *QUICK).wait()
    assert (found(site, tmp_path), other.connections) == ([], [])
    site.routes |= pages
    start("changes", site.url(), *QUICK).wait()
    assert found(site, tmp_path) == [("new", path) for path in pages]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["closed", 503, 403])
def test_a_site_that_is_down_is_not_gone(web, start, tmp_path, trouble):
    routes = {"/": page("/a", "/b"), "/a": html("<p>One</p>")}
    site = web.site("a.test", routes)
    impatient = {kind: {"wait": 0.1} for kind in ("connect", "unavailable", "banned")}
    words = "changes", site.url(), *QUICK, "-s", f"VISITSTATE_FAILURES={json.dumps(impatient)}"
    words += "-s", "VISITSTATE_MAX_RETRY_WAIT=0.2", "-s", "VISITSTATE_LEARN_PACE=0"
    start(*words).wait()

    working = site.routes, site.default
    if trouble == "closed":
        site.down()
    else:
        site.routes, site.default = {}, status(trouble)
    run = start(*words, "-s", "VISITSTATE_PATIENCE=1").wait(1)
    assert found(site, tmp_path) == []
    assert "3 could not be fetched" in run.out

    site.up()
    site.routes, site.default = working
    site.routes["/a"] = html("<p>Two</p>")
    start(*words).wait()
    assert found(site, tmp_path) == [("changed", "/a")]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_check_that_was_cut_short_goes_on(web, start, tmp_path, number, code):
    names = [f"/{n}" for n in range(10)]
    site = web.site("a.test", {"/": page(*names)} | {n: html(f"<p>Old {n}</p>") for n in names})
    start("changes", site.url(), *QUICK).wait()

    release, seen = Event(), []

    def changed(exchange):
        seen.append(exchange.visit.path)
        answer = html(f"<p>New {exchange.visit.path}</p>")
        return when(release.is_set, answer) if len(seen) >= 5 else answer

    site.routes |= dict.fromkeys(names, changed)
    run = start("changes", site.url(), *QUICK, "--delay", "0.4")
    run.signal_when(lambda: len(seen) >= 5, number)
    release.set()
    run.wait(code)
    start("changes", site.url(), *QUICK).wait()
    assert found(site, tmp_path) == [("changed", name) for name in names]
    assert code == -9 or sorted(seen) == names
