"""``scrapy visitstate crawl``, judged by its files and by the server's log."""

import gzip
import json
import os
import signal
from threading import Event

import pytest
from warcio import ArchiveIterator

from tests.spiders.running import html, lines_of
from tests.support.behaviours import page, redirect, respond, robots, status, when
from tests.support.runner import slow_after
from tests.support.traffic import paths

TDM = "/.well-known/tdmrep.json"
PROSE = "The kettle boils a litre of water in two minutes, and it switches itself off. " * 5
QUICK = "--out", "out", "--delay", "0"


def archived(folder):
    urls = set()
    for path in folder.glob("warc/*.warc.gz"):
        with path.open("rb") as file:
            records = (each for each in ArchiveIterator(file) if each.rec_type == "response")
            urls.update(each.rec_headers["WARC-Target-URI"] for each in records)
    return urls


def test_it_saves_a_site_with_its_parts_and_terms_and_asks_no_other(web, start, tmp_path):
    other = web.site("b.test")
    links = "kettle", "shy", "gone", "away", "private", "skip.pdf", "/outside", other.url()
    home = "".join(f'<a href="{link}">x</a>' for link in links)
    home += f'<a rel="nofollow" href="reply">x</a><img src="{other.url("/a.png")}">'
    sitemap = "\n".join([other.url("/listed"), "{0}/docs/orphan", "{0}/listed-outside"])
    site = web.site("www.a.test")
    site.routes |= {
        "/robots.txt": robots(
            "Disallow: /docs/private",
            "Content-Signal: ai-train=no",
            f"Sitemap: {site.url('/map.txt')}",
            f"Sitemap: {other.url('/map.txt')}",
        ),
        "/map.txt": respond(sitemap.format(site.origin)),
        TDM: respond('[{"location": "/docs/kettle", "tdm-reservation": 1}]'),
        "/docs/": html(home, '<link rel="stylesheet" href="/a.css">'),
        "/a.css": respond("@font-face {src: url(a.woff)}", headers={"Content-Type": "text/css"}),
        "/a.woff": respond(b"\0font"),
        "/docs/kettle": html(f"<nav>Menu</nav><main><p>{PROSE}</p></main>", "<title> Café</title>"),
        "/docs/shy": html('<a href="hidden">x</a><img src="/i">', headers={"X-Robots-Tag": "none"}),
        "/i": html('<img src="/error-page.png">'),
        "/docs/gone": status(404),
        "/docs/away": redirect(other.url("/away")),
    }
    bare = web.site("a.test", {"/docs": redirect(site.url("/docs/"), 301)})
    # The project that it is run in has no effect.
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = around")
    (tmp_path / "around.py").write_text(
        "USER_AGENT = 'Mozilla'\nSPIDER_MODULES = ['none']\nITEM_PIPELINES = {'none.None': 1}"
    )

    run = start("crawl", bare.url("/docs"), *QUICK, "--exclude", r"\.pdf$").wait()

    assert other.connections == []
    pages = ["/docs/", "/docs/gone", "/docs/kettle", "/docs/orphan", "/docs/shy"]
    others = [TDM, "/a.css", "/a.woff", "/i", "/docs/away", "/map.txt"]
    assert sorted(paths(site.page_visits)) == sorted(pages + others)
    assert {v.headers["user-agent"].split("/")[0] for v in web.visits} == {"scrapy-visitstate"}
    assert {visit.headers["accept-encoding"] for visit in site.page_visits} == {"gzip"}
    assert archived(tmp_path / "out") >= set(map(site.url, pages + others))
    lines = {line.pop("url"): line for line in lines_of(tmp_path / "out/pages.jsonl")}
    assert sorted(lines) == list(map(site.url, pages))
    kettle = lines[site.url("/docs/kettle")]
    assert kettle.pop("time").endswith("Z")
    assert kettle == {
        "status": 200,
        "type": "text/html",
        "title": "Café",
        "text": PROSE.strip(),
        "noindex": False,
        "robots": [],
        "content_signal": {"ai-train": "no"},
        "tdm_reservation": True,
        "tdm_policy": None,
    }
    assert lines[site.url("/docs/shy")]["noindex"]
    assert lines[site.url("/docs/gone")]["status"] == 404
    assert "Saved 4 pages and 3 other files" in run.out
    assert "\x1b" not in run.out + run.err


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_the_same_command_resumes(web, start, tmp_path, number, code):
    release = Event()
    names = [f"/{n}" for n in range(12)]
    routes = {"/": page(*names), "/6": when(release.is_set, page("/last"))}
    site = web.site("www.a.test", routes | {"/robots.txt": robots("Content-Signal: search=no")})
    words = "crawl", web.site("a.test", {"/": redirect(site.url())}).url(), "--out", "out"
    run = start(*words, "--delay", "0.3").signal_when(lambda: site.visits_to("/6"), number)
    release.set()
    run.wait(code)
    assert ("The same command resumes it" in run.err) == (code == 130)

    start(*words, "--delay", "0").wait()
    lines = lines_of(tmp_path / "out/pages.jsonl")
    urls = {site.url(path) for path in ("/", "/last", *names)}
    assert {line["url"] for line in lines} == urls <= archived(tmp_path / "out")
    assert all(line["content_signal"] == {"search": "no"} for line in lines)
    assert len(lines) == len(urls)

    run = start(*words).wait()
    assert "This crawl had finished" in run.out
    assert (run.err, lines_of(tmp_path / "out/pages.jsonl")) == ("", lines)


@pytest.mark.slow
def test_limits_count_pages_alone_and_the_page_limit_can_be_raised(web, start, tmp_path):
    home = '<img src="1.png"><img src="2.png"><a href="a1">x</a><a href="a2">x</a><a href="b">x</a>'
    image = respond(b"\0", headers={"Content-Type": "image/png"})
    routes = {
        "/": redirect("/home"),
        "/home": html(home),
        "/a1": html('<a href="a3">x</a><img src="3.png">'),
    }
    site = web.site("a.test", routes | {f"/{n}.png": image for n in (1, 2, 3)})
    (tmp_path / "seeds.csv").write_text(f"rank;url\n1;{site.url()}\n2;no url\n")
    words = "crawl", "--seeds", "seeds.csv", *QUICK, "--depth", "1", "--include", r"/a\d", "--json"

    run = start(*words, "--max-pages", "2").wait()
    assert "Skipped line 3" in run.err
    assert json.loads(run.out).items() >= {"pages": 2, "parts": 3, "over_limit": 1}.items()
    start(*words).wait()
    urls = [line["url"] for line in lines_of(tmp_path / "out/pages.jsonl")]
    assert urls == [site.url(path) for path in ("/home", "/a1", "/a2")]


@pytest.mark.slow
def test_it_is_polite_with_no_flags_and_shows_progress_in_a_terminal(web, start):
    site = web.site("a.test", {"/": page("/a"), "/robots.txt": robots("Disallow: /sitemap")})
    screen, terminal = os.openpty()
    run = start("crawl", site.url(), "--out", "out", terminal=os.ttyname(terminal))
    os.set_blocking(screen, False)
    shown = bytearray()

    def has_shown_progress():
        with open(screen, "rb", buffering=0, closefd=False) as file:
            shown.extend(file.read(4096) or b"")
        return b"queued" in shown and site.visits_to("/a")

    run.signal_when(has_shown_progress, 0).wait()
    os.close(screen)
    os.close(terminal)
    assert site.visits[-1].start - site.visits[0].start >= len(site.visits) - 2 >= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("routes", "cause"),
    [
        ({"/": status(404)}, "HTTP 404"),
        ({"/robots.txt": robots("Disallow: /")}, "robots.txt"),
        ({"/": redirect("http://b.test/")}, "give its URL: http://b.test/"),
    ],
)
def test_a_seed_that_gives_nothing_is_an_error(web, start, routes, cause):
    run = start("crawl", web.site("a.test", routes).url(), *QUICK).wait(1)
    assert cause in run.err
    assert "No page could be fetched" in run.err


@pytest.mark.slow
def test_a_run_after_the_end_tries_again_what_has_failed(web, start, tmp_path):
    site = web.site("a.test", {"/": status(404), "/a": status(500), "/b": status(404)})
    words = "crawl", site.url(), *QUICK, "-s", "RETRY_TIMES=0"
    start(*words).wait(1)
    site.routes["/"] = page("/a", "/b", "/c")
    start(*words).wait()
    assert "This crawl had finished" in start(*words).wait().out
    site.routes["/a"] = page()
    start(*words).wait()
    lines = lines_of(tmp_path / "out/pages.jsonl")
    answers = sorted((line["url"].removeprefix(site.origin), line["status"]) for line in lines)
    failures = [("/", 404), ("/a", 500), ("/b", 404)]
    assert answers == sorted([*failures, ("/", 200), ("/a", 200), ("/c", 200)])


@pytest.mark.slow
def test_ctrl_c_writes_no_line_without_its_terms(web, start, tmp_path):
    release = Event()
    rules = respond('[{"location": "/", "tdm-reservation": 1}]')
    site = web.site("a.test", {"/": when(release.is_set, page("/a")), TDM: rules})
    run = start("crawl", site.url(), "--out", "out")
    run.signal_when(lambda: site.visits_to("/"), signal.SIGINT)
    release.set()
    run.wait(130)
    start("crawl", site.url(), *QUICK).wait()
    assert [line["tdm_reservation"] for line in lines_of(tmp_path / "out/pages.jsonl")] == [
        True
    ] * 2


@pytest.mark.parametrize(
    ("name", "code"),
    slow_after(("VISITSTATE_PATIENCE", 1), ("DOWNLOAD_TIMEOUT", 2), ("ITEM_PIPELINES", 2)),
)
def test_a_wrong_setting_gets_one_line(web, start, name, code):
    run = start("changes", web.site().url(), *QUICK, "-s", f"{name}=soon").wait(code)
    [line] = run.err.splitlines()
    assert name in line


@pytest.mark.slow
def test_the_urls_that_the_site_gives_out_are_archived_whole(web, start, tmp_path):
    site = web.site("a.test", {}, default=html(""))
    given = ["/a?x=1&code=US", "/i?key=caf%C3%A9", "/b?code=FR", "/c?key=soft", "/d?code=DE"]
    listed = f"<urlset><url><loc>{site.url(given[4])}</loc></url></urlset>"
    links = '<a href="a?x=1&amp;code=US">x</a><img src="i?key=café"><a href=r>x</a><a href=s>x</a>'
    site.routes |= {
        "/?token=SECRET": html(links),
        "/r": redirect(given[2]),
        "/s": html("", '<meta http-equiv="refresh" content="0; url=c?key=soft">'),
        "/robots.txt": robots(f"Sitemap: {site.url('/map.xml.gz')}"),
        "/map.xml.gz": respond(gzip.compress(listed.encode())),
    }
    start("crawl", site.url("/?token=SECRET"), *QUICK).wait()
    urls = {url for url in archived(tmp_path / "out") if "?" in url}
    assert urls == {site.url(path) for path in ("/?token=***", *given)}


@pytest.mark.slow
def test_a_page_that_refreshes_after_a_while_is_a_page(web, start, tmp_path):
    home = html('<a href="a">x</a>', '<meta http-equiv="refresh" content="60; url=/later">')
    site = web.site("a.test", {"/": home})
    start("crawl", site.url(), *QUICK).wait()
    urls = {line["url"] for line in lines_of(tmp_path / "out/pages.jsonl")}
    assert urls == {site.url(path) for path in ("/", "/a", "/later")}
