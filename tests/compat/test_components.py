"""A project's own filters, fingerprinters and downloader middlewares."""

from hashlib import sha1

import pytest
from scrapy import Request, signals
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse

from tests.support.behaviours import failing, page, redirect, respond, robots, status
from tests.support.spiders import LinkSpider, seed
from tests.support.traffic import paths

# With one slot at every level, a lease that leaked would stop the crawl.
ONE_AT_A_TIME = {
    "CONCURRENT_REQUESTS": 1,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    "VISITSTATE_IP_CONCURRENCY": 1,
}


def instead_of(stock, replacement, priority):
    path = f"{stock.__module__}.{stock.__name__}"
    return {"DOWNLOADER_MIDDLEWARES": {path: None, replacement: priority}}


def dropped(crawl):
    return sorted(each.request for each in crawl.signals("request_dropped"))


class CaseBlindFingerprinter:
    def fingerprint(self, request):
        return sha1(request.url.lower().encode()).digest()


@pytest.mark.parametrize(("debug", "lines"), [(False, 1), (True, 3)])
def test_fingerprinter_and_the_reports_of_duplicates(web, both, debug, lines):
    routes = {"/": page("/a", "/A", "/", "/moved"), "/moved": redirect("/a")}
    theirs, ours = both(
        [web.site(routes=routes).url()],
        REQUEST_FINGERPRINTER_CLASS=CaseBlindFingerprinter,
        DUPEFILTER_DEBUG=debug,
    )

    def reports(crawl):
        return [line.split(" ", 2)[2] for line in crawl.logged("Filtered duplicate request")]

    assert dropped(ours) == dropped(theirs)
    assert len(dropped(ours)) == 3
    assert reports(ours) == reports(theirs)
    assert len(reports(ours)) == lines


class TwiceFilter(BaseDupeFilter):
    """Lets each URL through twice, and counts the calls that it gets."""

    def __init__(self, stats):
        self.stats = stats
        self.urls = []

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.stats)

    def open(self):
        self.stats.inc_value("twice/opened")

    def request_seen(self, request):
        self.urls.append(request.url)
        return self.urls.count(request.url) > 2

    def log(self, request, spider):
        self.stats.inc_value("twice/logged")

    def close(self, reason):
        self.stats.inc_value(f"twice/closed/{reason}")


def test_dupefilter_of_the_project_decides(web, both):
    site = web.site(routes={"/": page("/a", "/a", "/a", "/broken"), "/broken": status(500)})
    theirs, ours = both([site.url()], checks=1, DUPEFILTER_CLASS=TwiceFilter)
    assert ours.fetched == [site.url(), site.url("/a"), site.url("/a")]
    assert ours.stats_under("twice/") == {"opened": 1, "logged": 1, "closed/finished": 1}
    assert dropped(ours) == dropped(theirs) == [site.url("/a")]


class InheritedFilter(RFPDupeFilter):
    pass


def test_dupefilter_of_the_project_keeps_its_own_file(web, crawl, tmp_path):
    site = web.site()
    settings = {"DUPEFILTER_CLASS": InheritedFilter, "JOBDIR": str(tmp_path / "job")}
    first = crawl(site.urls(2), **settings)
    second = crawl(site.urls(3), **settings)
    assert (first.fetched, second.fetched) == (site.urls(2), [site.url("/2")])
    assert not first.logged(level="WARNING")


class CaptchaRetry(RetryMiddleware):
    def process_response(self, request, response):
        if response.body == b"captcha":
            return self._retry(request, "captcha") or response
        return super().process_response(request, response)


class OwnRetry:
    """Retries with no help from Scrapy, by returning the very same request."""

    def process_response(self, request, response):
        if response.status == 200 and response.body != b"captcha":
            return response
        request.meta["tries"] = request.meta.get("tries", 0) + 1
        request.dont_filter = True
        return request if request.meta["tries"] < 3 else response


@pytest.mark.parametrize("middleware", [CaptchaRetry, OwnRetry])
def test_retry_middleware_of_the_project(web, both, middleware):
    site = web.site(routes={"/blocked": respond("captcha"), "/broken": status(500)})
    _, ours = both(
        [site.url("/blocked"), site.url("/broken"), site.url("/once")],
        prepare=lambda: site.routes.update({"/once": failing(1, respond("captcha"))}),
        checks=3,  # One, which CaptchaRetry may send twice more.
        except_stats=("retry/", "log_count/ERROR") if middleware is CaptchaRetry else (),
        **instead_of(RetryMiddleware, middleware, 550),
        **ONE_AT_A_TIME,
    )
    assert sorted(paths(ours.visits)) == ["/blocked"] * 3 + ["/broken"] * 3 + ["/once"] * 2


class RetryingSpider(LinkSpider):
    def parse(self, response):
        retry = None
        if not response.body:
            retry = get_retry_request(response.request, spider=self, reason="empty")
        yield retry or {"url": response.url, "retries": response.meta.get("retry_times")}


def test_get_retry_request_from_a_callback(web, both):
    site = web.site(routes={"/empty": respond()})

    def prepare():
        site.routes["/late"] = failing(1, respond())
        site.routes["/mixed"] = failing(1, status(500), respond())
        site.routes["/patient"] = failing(1, status(500), respond())

    # A good page follows each failure, so that the site is not checked.
    urls = [site.url(path) for path in ("/empty", "/mixed", "/late")]
    _, ours = both(
        [seed(site.url("/patient"), meta={"max_retry_times": 4}), *urls],
        spider=RetryingSpider,
        prepare=prepare,
        **ONE_AT_A_TIME,
    )
    retries = {item["url"].rpartition("/")[2]: item["retries"] for item in ours.items}
    assert retries == {"empty": 2, "late": 1, "mixed": 2, "patient": 4}


class Meddler:
    """Does to each request what its path says, in each of the hooks."""

    def __init__(self, crawler):
        self.crawler = crawler
        crawler.signals.connect(self.request_scheduled, signals.request_scheduled)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def request_scheduled(self, request):
        if request.url.endswith("/unscheduled"):
            raise IgnoreRequest

    async def process_request(self, request):
        if request.url.endswith("/request/nest"):
            await self.crawler.engine.download_async(Request(f"{request.url}ed"))
        return self.meddle("request", request)

    def process_response(self, request, response):
        return self.meddle("response", request) or response

    def process_exception(self, request, exception):
        return self.meddle("exception", request)

    def meddle(self, hook, request):
        origin, _, action = request.url.rpartition(f"/{hook}/")
        match action:
            case "swap":
                return request.replace(url=f"{origin}/swapped-in-{hook}")
            case "duplicate":
                return request.replace(url=f"{origin}/seen")
            case "unschedulable":
                return request.replace(url=f"{origin}/unscheduled")
            case "answer":
                return HtmlResponse(request.url, status=203)
            case "ignore":
                raise IgnoreRequest
            case "crash":
                raise ValueError("A bug in the middleware")
            case "nonsense":
                return "neither a request nor a response"
        return None


@pytest.mark.parametrize(
    ("priority", "reactor"), [(1, "asyncio"), (1000, "asyncio"), (500, "twisted"), (500, "none")]
)
def test_middleware_that_swaps_answers_ignores_or_crashes(web, both, priority):
    actions = "swap", "duplicate", "unschedulable", "answer", "ignore", "crash", "nonsense"
    hooks = "request", "response", "exception"
    site = web.site(routes={f"/exception/{action}": respond(b"." * 2000) for action in actions})
    meddled = [site.url(f"/{hook}/{action}") for hook in hooks for action in actions]
    _, ours = both(
        [site.url("/seen"), *meddled, site.url("/request/nest"), site.url("/last")],
        DOWNLOADER_MIDDLEWARES={Meddler: priority},
        DOWNLOAD_MAXSIZE=1000,
        **ONE_AT_A_TIME,
    )
    swapped = {site.url(f"/swapped-in-{hook}") for hook in hooks}
    assert {*swapped, site.url("/request/nest"), site.url("/last")} < set(ours.fetched)
    assert len(ours.failed) == 9
    assert ours.reason == "finished"


class BuggySpider(LinkSpider):
    def parse(self, response):
        yield {"url": response.url}
        raise ValueError("A bug in the callback")

    def failed(self, failure):
        super().failed(failure)
        yield self.request(f"{failure.request.url}/instead")
        raise ValueError("A bug in the errback")


def test_callbacks_and_errbacks_that_crash(web, both):
    site = web.site(routes={"/0": status(404)})
    _, ours = both(site.urls(3), spider=BuggySpider, check=False, **ONE_AT_A_TIME)
    assert ours.fetched == [site.url("/0/instead"), site.url("/1"), site.url("/2")]
    assert ours.reason == "finished"


class LenientRobots(RobotsTxtMiddleware):
    def process_request_2(self, rp, request):
        if not request.url.endswith("/ours"):
            super().process_request_2(rp, request)


def test_subclass_of_the_robots_middleware_stays_in_charge(web, both):
    site = web.site(routes={"/robots.txt": robots("Disallow: /private", "Crawl-delay: 100")})
    _, ours = both(
        [site.url("/private/ours"), site.url("/private/theirs"), site.url("/public")],
        except_stats=["log_count/WARNING"],
        ROBOTSTXT_OBEY=True,
        **instead_of(RobotsTxtMiddleware, LenientRobots, 100),
        **ONE_AT_A_TIME,
    )
    assert ours.fetched == [site.url("/private/ours"), site.url("/public")]
    assert ours.logged("robots.txt is left to LenientRobots", level="WARNING")


def test_robots_middleware_that_is_disabled_stays_disabled(web, both):
    site = web.site(routes={"/robots.txt": robots("Disallow: /")})
    _, ours = both(
        [site.url()],
        except_stats=["log_count/WARNING"],
        ROBOTSTXT_OBEY=True,
        DOWNLOADER_MIDDLEWARES={"scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": None},
    )
    assert paths(ours.visits) == ["/"]
    assert ours.logged("RobotsTxtMiddleware is disabled", level="WARNING")
