"""Duplicate filtering, and the stats that Scrapy's scheduler keeps."""

from hashlib import sha1

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_visitstate.engine.compat.process import forget_parsed_url
from tests.support.behaviours import failing, page, redirect, status
from tests.support.settings import short_waits
from tests.support.spiders import posts, seed
from tests.support.traffic import paths


class QueryBlindFingerprinter:
    def fingerprint(self, request):
        return sha1(request.url.partition("?")[0].encode()).digest()


def test_duplicates_are_fetched_once_and_reported(web, crawl):
    site = web.site(routes={"/": page("/", "/a?x=1&y=2", "/a?y=2&x=1", "/a?x=1&y=2#part")})
    result = crawl([site.url()])
    assert len(site.visits) == 2
    assert result.stats["dupefilter/filtered"] == 3
    assert len(result.signals("request_dropped")) == 3
    assert not result.errbacks


def test_dont_filter(web, crawl):
    site = web.site()
    result = crawl([site.url(), *[seed(site.url(), dont_filter=True)] * 2])
    assert result.fetched == [site.url()] * 3


def test_method_tells_requests_apart(web, crawl):
    site = web.site()
    crawl([site.url(), *posts([site.url()] * 2)])
    assert sorted(visit.method for visit in site.visits) == ["GET", "POST"]


def test_fingerprinter_of_the_crawler_decides(web, crawl):
    site = web.site()
    crawl(
        [site.url("/a?1"), site.url("/a?2"), site.url("/b?1")],
        REQUEST_FINGERPRINTER_CLASS=QueryBlindFingerprinter,
    )
    assert sorted(paths(site.visits)) == ["/a?1", "/b?1"]


def test_usual_stats_are_those_of_scrapy(web, crawl):
    site = web.site()

    def run(**options):
        site.routes |= {
            "/": page("/", "/moved", "/flaky", "/broken"),
            "/moved": redirect("/target"),
            "/flaky": failing(1, status(500)),
            "/broken": status(502),
        }
        return crawl([site.url()], **options)

    ours, theirs = run(VISITSTATE_FAILURES=short_waits()), run(stock=True)
    assert (ours.fetched, ours.failed) == (theirs.fetched, theirs.failed)
    for prefix in ("scheduler/", "dupefilter/", "retry/"):
        assert ours.stats_under(prefix) == theirs.stats_under(prefix) != {}


def test_a_queued_request_does_not_keep_its_parsed_url():
    request = Request("http://a.test/")
    parsed = urlparse_cached(request)
    assert urlparse_cached(request) is parsed
    forget_parsed_url(request)
    assert urlparse_cached(request) is not parsed
