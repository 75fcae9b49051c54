"""``follow`` crawls the pages that ``follow_all`` would."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse
from scrapy.utils.request import fingerprint

from scrapy_visitstate import get_frontier
from scrapy_visitstate.features.links.known import Spelling
from tests.support.behaviours import page, respond
from tests.support.runner import slow_after
from tests.support.spiders import LinkSpider
from tests.support.traffic import paths

JUNK = ["javascript:go()", "mailto:a@a.test", "tel:1", "http://[", "http://a..test/", "//:x"]


def count_requests_built(stats):
    follow = HtmlResponse.follow

    def counted(response, *arguments, **options):
        stats.inc_value("built")
        return follow(response, *arguments, **options)

    HtmlResponse.follow = counted


class FollowSpider(LinkSpider):
    fast = True

    async def start(self):
        count_requests_built(self.crawler.stats)
        yield self.request(self.seeds[0])

    def follow(self, response):
        if self.fast:
            return get_frontier(self.crawler).follow(response)
        return response.follow_all(css="a")


class ForgetfulSpider(FollowSpider):
    async def parse(self, response):
        if response.url.endswith("/3"):
            await get_frontier(self.crawler).forget(response.urljoin("/nav"))
        for request in self.follow(response):
            yield request


class ByReferer:
    def fingerprint(self, request):
        return fingerprint(request, include_headers=["Referer"] if "/nav" in request.url else [])


def tree(exchange):
    """Pages that spell the same links alike, with different meanings."""
    path = exchange.visit.path
    links = ["/nav", "/nav#top", "x", "../y", "?page=2", "", "/é", *(f"/n/{n}" for n in range(9))]
    if path.count("/") < 3:
        links += ["a/", "b/"]
    base = '<base href="/elsewhere/deep/">' if path.startswith("/b/") else ""
    anchors = "".join(
        f'<a href=" {link}">x</a>' for link in links if not (base and "/" in link[1:])
    )
    return respond(f"{base}{anchors}", headers={"Content-Type": "text/html; charset=utf-8"})


@pytest.mark.parametrize(
    "options",
    slow_after(
        {}, {"JOBDIR": "job"}, {"DEPTH_LIMIT": 2}, {"REQUEST_FINGERPRINTER_CLASS": ByReferer}
    ),
    ids=lambda options: next(iter(options), "plain"),
)
def test_same_pages_as_follow_all(web, crawl, options):
    sites = web.sites(2, default=tree)
    breadth_first = {"DEPTH_PRIORITY": 1, "CONCURRENT_REQUESTS": 1, "CONCURRENT_ITEMS": 2}
    fast, slow = (
        crawl(
            [site.url()], spider=FollowSpider, arguments={"fast": fast}, **breadth_first, **options
        )
        for site, fast in zip(sites, (True, False), strict=True)
    )
    assert Counter(paths(sites[0].visits)) == Counter(paths(sites[1].visits))
    assert len(sites[0].visits) > 20
    if options.keys() <= {"JOBDIR"}:
        assert fast.stats["dupefilter/filtered"] == slow.stats["dupefilter/filtered"]
        assert fast.stats["built"] < slow.stats["built"] / 2


def test_link_that_the_depth_limit_dropped_is_followed_from_a_shallower_page(web, crawl):
    routes = {"/": page("/late", "/1"), "/1": page("/2"), "/2": page("/end", "/end")}
    site = web.site(routes={**routes, "/late": page("/end")})
    crawl(
        [site.url()], spider=FollowSpider, DEPTH_LIMIT=2, CONCURRENT_REQUESTS=1, DOWNLOAD_DELAY=0.2
    )
    assert paths(site.visits) == ["/", "/1", "/2", "/late", "/end"]


def test_forgotten_link_is_followed_again(web, crawl):
    site = web.site(routes={f"/{n}": page(f"/{n + 1}", "/nav") for n in range(4)})
    crawl([site.url("/0")], spider=ForgetfulSpider, CONCURRENT_REQUESTS=1, DOWNLOAD_DELAY=0.1)
    assert len(site.visits_to("/nav")) == 2


def test_link_recurs_although_it_is_known_with_a_fragment(web, job):
    routes = {f"/{n}": page(f"/{n + 1}", "/nav#top" if n < 3 else "/nav") for n in range(6)}
    site = web.site(routes=routes)
    result = job([site.url("/0")], spider=FollowSpider, VISITSTATE_REVISIT_PATTERNS={"/nav$": True})
    assert result.stats["visitstate/revisits/added"] == 1


def test_arguments_and_links_that_are_skipped():
    crawler = Crawler(LinkSpider, {"SCHEDULER": "scrapy_visitstate.Scheduler"})
    follow = get_frontier(crawler).follow
    anchors = "".join(f'<a href="{link}">x</a>' for link in JUNK)
    body = f'{anchors}<a>x</a><p><a href="/1">x</a></p><map><area href="2"></map>'
    response = HtmlResponse("http://a.test/", body=body, encoding="utf-8")
    assert [request.url for request in follow(response)] == ["http://a.test/1", "http://a.test/2"]
    for choice in ({"css": "p a"}, {"xpath": "//p/a/@href"}, {"urls": ["1", None]}):
        [request] = follow(response, callback=print, priority=3, meta={"n": 1}, **choice)
        assert (request.url, request.callback) == ("http://a.test/1", print)
        assert (request.priority, request.meta) == (3, {"n": 1})
    with pytest.raises(ValueError, match="at most one"):
        follow(response, css="a", xpath="//a")
    with pytest.raises(TypeError, match="prio"):
        list(follow(response, prio=1))


_BASES = ["http://a.test", "http://a.test/", "https://a.test/", "http://b.test/x/y?q=/1"]
_BASES += ["http://b.test/x/y?q=/2", "http://b.test/x/z", "http://b.test/x/z;p", "http://b.test/x/"]
_PARTS = ["/", "/", ".", "a", "?", "#", ":", ";", "http:", "http://", " ", "\t", "\n", "é"]


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(_PARTS), max_size=4).map("".join))
def test_links_that_share_a_key_lead_to_the_same_page(link):
    meanings = {}
    for base in _BASES:
        response = HtmlResponse(base, body=b"", encoding="utf-8")
        try:
            meaning = fingerprint(Request(response.urljoin(link)))
        except ValueError:
            meaning = None
        assert meanings.setdefault(Spelling(base, "utf-8").key(link), meaning) == meaning
