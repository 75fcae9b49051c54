"""What a crawl puts in its archive."""

import gzip
import os
import resource
import sys

import pytest

from scrapy_visitstate.exceptions import ConfigurationError
from scrapy_visitstate.features.warc import files
from scrapy_visitstate.features.warc.settings import require_extra
from tests.disk.job import LIGHT, QuickCommits, plant_tree
from tests.shared.cluster import Cluster, plant_web, start_together
from tests.support.behaviours import cut_off, failing, page, redirect, respond, robots, status
from tests.support.proxy import proxy_site, with_credentials
from tests.support.runner import on_both_http_clients, slow_after
from tests.support.settings import read_settings, short_waits
from tests.support.spiders import LinkSpider, seed
from tests.together.pages import REVISITS, html

PACKED = gzip.compress(b"<html>packed</html>")


def chunked(exchange):
    head = exchange.head(200, {"Transfer-Encoding": "chunked", "Content-Encoding": "gzip"})
    parts = (b"%x\r\n%s\r\n" % (len(part), part) for part in (PACKED[:9], PACKED[9:], b""))
    exchange.finish(head + b"".join(parts))


@on_both_http_clients
def test_every_response_is_kept_as_it_was_sent(web, crawl, archive):
    routes = {
        "/robots.txt": robots("Disallow: /secret"),
        "/": page("/old#part", "/gone", "/flaky", "/chunked", "/cut", "/secret"),
        "/old": redirect("/new", 301),
        "/gone": status(404),
        "/flaky": failing(1, status(500)),
        "/chunked": chunked,
        "/cut": cut_off(),
    }
    site = web.site("a.test", routes)
    result = crawl(
        [site.url(), "data:,no-web"],
        **archive.settings,
        ROBOTSTXT_OBEY=True,
        DOWNLOAD_FAIL_ON_DATALOSS=False,
        VISITSTATE_FAILURES=short_waits(0.01),
        VISITSTATE_WARC_FILE_MB=0.003,
    )
    responses = archive.records("response")
    assert sorted((each.url, each.status) for each in responses) == sorted(
        (site.url(visit.path), visit.status) for visit in site.visits
    )
    assert result.stats["visitstate/warc/responses"] == len(responses)
    for each in responses:
        assert each.fields["WARC-IP-Address"] == site.address
        assert each.headers["Content-Length"] == str(len(each.body))
        assert "Transfer-Encoding" not in each.headers
    [packed], [cut] = (archive.answers_to(site.url(path)) for path in ("/chunked", "/cut"))
    assert (packed.body, packed.headers["Content-Encoding"]) == (PACKED, "gzip")
    assert (cut.body, cut.fields["WARC-Truncated"]) == (b"<html>", "disconnect")

    assert {each.fields["WARC-Concurrent-To"] for each in archive.records("request")} == {
        each.fields["WARC-Record-ID"] for each in responses
    }
    infos = {each.file: each.fields["WARC-Record-ID"] for each in archive.records("warcinfo")}
    assert len(infos) == len(archive.files) > 1
    assert all(each.fields["WARC-Warcinfo-ID"] == infos[each.file] for each in responses)


def test_cookies_and_credentials_are_left_out(web, crawl, archive):
    given = {"Set-Cookie": "s=SECRET1", "X-Auth-Token": "SECRET2"}
    grant = gzip.compress(b'{"user": "ann", "access_token": "SECRET-of-twenty-bytes"}')
    routes = {
        "/": respond("<a href='/next'>", headers=given | {"Content-Type": "text/html"}),
        "/api?api_key=SECRET3": redirect("/api/?api_key=SECRET3"),
        "/token": respond(grant, headers={"Content-Encoding": "gzip"}),
    }
    site = web.site("a.test", routes)
    proxy = proxy_site(web, credentials="ann:SECRET4")
    seeds = [
        seed(site.url(), headers={"Authorization": "Bearer SECRET5", "X-Odd": "SECRET6"}),
        site.url("/api?api_key=SECRET3"),
        site.url("/user").replace("://", "://ann:SECRET7@"),
        seed(site.url("/token"), method="POST", body="user=ann&password=SECRET8"),
        seed(site.url("/far"), meta={"proxy": with_credentials(proxy, "ann:SECRET4")}),
    ]
    crawl(seeds, **archive.settings, RETRY_ENABLED=False)
    assert site.visits_to("/next")[0].headers["cookie"] == "s=SECRET1"
    assert b"SECRET" not in archive.text
    assert b"Authorization" not in archive.text
    [token], [far] = (archive.answers_to(site.url(path)) for path in ("/token", "/far"))
    assert token.body == b'{"user": "ann", "access_token": "***"}'
    assert "Content-Encoding" not in token.headers
    assert "WARC-IP-Address" not in far.fields


class AddsItsKey(LinkSpider):
    def follow(self, response):
        for request in super().follow(response):
            yield request
            yield request.replace(url=f"{request.url}&api_key=SECRET")


def test_a_url_is_masked_unless_its_page_has_given_it_out(web, crawl, archive):
    site = web.site("a.test", {"/": page("/a?code=US")}, default=html("A country"))
    live = crawl([site.url()], spider=AddsItsKey, **archive.settings)
    urls = {each.url for each in archive.records("response") if "?" in each.url}
    assert urls == {site.url("/a?code=US"), site.url("/a?code=***&api_key=***")}
    assert (b"SECRET" in archive.text, len(live.fetched)) == (False, 3)


def test_an_unchanged_page_is_a_revisit_even_with_no_job(web, crawl, archive):
    site = web.site("a.test", {"/same": html("Same"), "/news": html("Monday")})
    seeds = site.url("/same"), site.url("/news")
    crawl(seeds, **archive.settings)
    site.routes["/news"] = html("Tuesday")
    crawl(seeds, **archive.settings)
    first, second = archive.answers_to(site.url("/same"))
    assert (second.kind, second.status, second.body) == ("revisit", 200, b"")
    assert second.fields["WARC-Profile"].endswith("/1.1/revisit/identical-payload-digest")
    assert_refers_to(second, first)
    assert [each.kind for each in archive.answers_to(site.url("/news"))] == ["response"] * 2


def assert_refers_to(revisit, original):
    assert revisit.fields["WARC-Refers-To"] == original.fields["WARC-Record-ID"]
    assert revisit.fields["WARC-Refers-To-Date"] == original.fields["WARC-Date"]
    assert revisit.fields["WARC-Refers-To-Target-URI"] == original.url
    assert revisit.fields["WARC-Payload-Digest"] == original.fields["WARC-Payload-Digest"]


@pytest.mark.slow
def test_a_304_is_asked_for_only_if_the_archive_has_that_version(web, job, archive):
    site = web.site("a.test", {"/": html("Monday")})
    job([site.url()], **REVISITS, **archive.settings)
    site.routes["/"] = html("Tuesday")
    job(**REVISITS)
    for _ in range(2):
        job(**REVISITS, **archive.settings)
    assert [visit.status for visit in site.visits] == [200, 200, 200, 304]
    _, tuesday, revisit = archive.answers_to(site.url())
    assert b"Tuesday" in tuesday.body
    assert revisit.fields["WARC-Profile"].endswith("/server-not-modified")
    assert_refers_to(revisit, tuesday)

    for path in archive.files:
        path.unlink()
    job(**REVISITS, **archive.settings)
    assert [each.body for each in archive.answers_to(site.url())] == [tuesday.body]


@pytest.mark.slow
def test_a_page_from_the_http_cache_is_archived_once(web, crawl, archive, tmp_path):
    site = web.site("a.test", {"/": chunked})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    crawl([site.url()], **cache)
    for _ in range(2):
        crawl([site.url()], **cache, **archive.settings)
    assert len(site.visits) == 1
    assert [each.body for each in archive.answers_to(site.url())] == [PACKED]


@pytest.mark.parametrize("kills", slow_after(1, 4))
def test_after_kills_every_page_is_in_a_valid_file(web, job, archive, kills):
    site = web.site("a.test")
    urls = plant_tree([site], 60 * kills)
    settings = archive.settings | LIGHT | {"EXTENSIONS": {QuickCommits: 0}}
    for kill in range(kills):
        held = f"/{60 * kill + 40}"
        answer, site.routes[held] = site.routes[held], lambda each: each.wait_for_hang_up()
        running = job.start(urls[:1], **settings)
        running.wait_until(lambda held=held: site.visits_to(held))
        running.kill()
        site.routes[held] = answer
        [left] = archive.folder.glob("*.open")
        with left.open("ab") as file:
            file.write(PACKED[:-3])  # As if the kill had come in a write.
    job(urls[:1], **settings)
    assert {each.url for each in archive.records("response")} == set(urls)


class SmallFiles:
    """An extension after which no file can grow beyond a megabyte."""

    def __init__(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))


@pytest.mark.parametrize("has_job", slow_after(True, False))
def test_a_crawl_stops_when_its_archive_cannot_grow(web, job, crawl, archive, has_job):
    site = web.site("a.test", default=lambda _: respond(os.urandom(300_000)))
    run = job if has_job else crawl
    result = run(site.urls(8), **archive.settings, EXTENSIONS={SmallFiles: 0})
    assert result.reason == "store_error"
    assert len(result.logged(f"archive in {archive.folder} cannot be written", level="ERROR")) == 1
    assert len(archive.records("response")) == 3
    run(site.urls(8), **archive.settings)
    assert {each.url for each in archive.records("response")} == set(site.urls(8))


@pytest.mark.slow
def test_each_worker_has_its_own_files(web, crawl, postgres, archive, tmp_path):
    cluster = Cluster(crawl, postgres)
    sites, urls = plant_web(web, hosts=8, addresses=8, pages=20)
    seeds = [site.url("/0") for site in sites]
    first, second = start_together(
        cluster, tmp_path, seeds, 2, **archive.settings, VISITSTATE_CLAIM_TIME=3
    )
    first.wait_until(lambda: first.items)
    first.kill()
    second.wait()
    assert {each.url for each in archive.records("response")} == set(urls)
    assert len(archive.files) == 2


def test_a_file_is_mended_wherever_it_was_cut_but_not_while_it_is_written(tmp_path):
    living = files.OpenFile(tmp_path, "a/spider", 0)
    living.append(PACKED[:5])
    untouched = set(tmp_path.iterdir())
    whole = tmp_path / "dead-20300101000000-00000-0123abcd.warc.gz"
    for size in range(2 * len(PACKED) + 1):
        whole.with_name(whole.name + files.OPEN).write_bytes((2 * PACKED)[:size])
        files.mend(tmp_path)
        kept = [path.read_bytes() for path in set(tmp_path.iterdir()) - untouched]
        assert kept == ([PACKED * (size // len(PACKED))] if size >= len(PACKED) else [])
    living.append(PACKED[5:])
    living.close()
    assert (tmp_path / living.name).read_bytes() == PACKED


@pytest.mark.parametrize("value", [True, "s3://bucket/archive"])
def test_the_setting_must_be_a_local_path(value):
    with pytest.raises(ConfigurationError, match="a local folder"):
        read_settings({"VISITSTATE_WARC": value})


def test_an_empty_setting_turns_it_off():
    assert read_settings({"VISITSTATE_WARC": ""}) == read_settings({})


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(ConfigurationError, match="must be a folder"):
        files.make_ready(tmp_path / "taken")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "warcio", None)
    with pytest.raises(ConfigurationError, match=r"\[warc\], or run: pip install warcio$"):
        require_extra()
